import numpy as np

from jaxsct.sct.training.spill_cache import SpillCache


def test_trees_come_back_from_disk_whole_with_their_holes_and_in_any_order():
    gappy = np.zeros(3_000_000, np.float16)
    gappy[[5, 1_600_000]] = 7
    trees = [
        {"gappy": gappy, "turned": np.arange(12.0).reshape(3, 4).T, "none": None},
        {"empty": np.zeros((0, 2)), "flag": np.array(True), "last": np.zeros(5000, np.int8)},
    ]
    cache = SpillCache(0)
    first = cache.put(trees[0])
    early = first()
    second = cache.put(trees[1])
    for found, tree in (second(), trees[1]), (first(), trees[0]), (early, trees[0]):
        for name, array in tree.items():
            np.testing.assert_array_equal(found[name], array, strict=True)
            assert array is None or not np.shares_memory(found[name], array)
