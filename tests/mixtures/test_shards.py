import jax
import numpy as np
import pytest

import jaxsct
from jaxsct import Independent, Markov, Mixture, Potts, Voxels

PRIORS = {
    "gmm": lambda: Independent([0.3, 0.3, 0.4]),
    "hmm": lambda: Markov.from_weights(np.array([0.3, 0.3, 0.4])),
    "hmrf": lambda: Potts(np.zeros(3), np.full(3, 0.2)),
}


@pytest.fixture(scope="module")
def parts():
    rng, centres = np.random.default_rng(0), np.array([[-3.0, 0.0], [0.0, 2.5], [3.0, -0.5]])
    labels = [
        np.kron(rng.integers(3, size=(side, 8, 8)), np.ones((2, 1, 1), int)) for side in (8, 5, 7, 3, 9)
    ]
    return [Voxels.from_volume(rng.normal(centres[each]), rng.random(each.shape) < 0.9) for each in labels]


@pytest.mark.parametrize("kind", PRIORS)
def test_streamed_shards_give_the_fit_of_the_whole_and_resume(kind, parts, gaussian, key):
    model, fetched, seen = Mixture(gaussian(), PRIORS[kind]()), [], []

    def keep(tree):
        return lambda: fetched.append(1) or tree

    options = {"max_steps": 12, "tol": 0, "key": key}
    whole = jaxsct.fit(model, Voxels.concatenate(parts), **options)
    streamed = jaxsct.fit_shards(model, parts, shard_voxels=1500, keep=keep, callback=seen.append, **options)
    resumed = jaxsct.fit_shards(model, parts, shard_voxels=1500, resume=seen[4], **options)
    assert len(fetched) == 3 * 12 and resumed.steps == 12
    np.testing.assert_array_equal(resumed.history[:5], streamed.history[:5])
    for result in streamed, resumed:  # a field's last step has the noise of one sample of 3,700 labels
        for ours, theirs in zip(jax.tree.leaves(result.value), jax.tree.leaves(whole.value), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.12 if kind == "hmrf" else 1e-4)


def test_a_subset_has_the_lattice_of_the_smaller_mask():
    rng = np.random.default_rng(0)
    volume, mask, kept = rng.random((6, 7, 5, 1)), rng.random((6, 7, 5)) < 0.9, rng.random((6, 7, 5)) < 0.7
    voxels = Voxels.from_volume(volume, mask)
    subset, direct = voxels.subset(kept.take(voxels.lattice.sites)), Voxels.from_volume(volume, mask & kept)
    np.testing.assert_array_equal(subset.values, direct.values)
    np.testing.assert_array_equal(subset.lattice.neighbours, direct.lattice.neighbours)
    assert (subset.lattice.starts >= direct.lattice.starts).all()
