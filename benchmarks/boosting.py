"""RUSBoost against imbalanced-learn and LightGBM, on simulated rows of which 15% are of the rare class."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
from sklearn.metrics import balanced_accuracy_score

from benchmarks.timing import measure, options, print_table
from benchmarks.voxels import simulate_rows
from jaxsct.boosting import rusboost

ROWS, HELD_OUT, FEATURES, DEPTH, ROUNDS = 500_000, 100_000, 28, 8, 20
KEY = jax.random.key(0)


def against_imbalanced_learn() -> Iterator[Sequence[object]]:
    from imblearn.ensemble import RUSBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    table, labels = simulate_rows(ROWS + HELD_OUT, FEATURES)
    train = table[:ROWS], labels[:ROWS]
    peer = RUSBoostClassifier(DecisionTreeClassifier(max_depth=DEPTH), n_estimators=ROUNDS, random_state=0)
    theirs = measure(lambda: len(peer.fit(*train).estimators_), repeats=0)
    fits = [("imbalanced-learn", peer, theirs.value, theirs)]
    # The peer stops early once a tree is no better than chance, so ours also runs with as few trees.
    for rounds in dict.fromkeys([theirs.value, ROUNDS]):
        ours = measure(lambda rounds=rounds: rusboost(*train, key=KEY, rounds=rounds, depth=DEPTH).value)
        fits.append(("jaxsct", ours.value, rounds, ours))
    for name, model, trees, timing in fits:
        predicted = measure(partial(model.predict, table[ROWS:]), repeats=1)
        accuracy = balanced_accuracy_score(labels[ROWS:], predicted.value)
        yield name, trees, timing.best, timing.first, theirs.best / timing.best, predicted.best, accuracy


def against_lightgbm(rows: int, features: int) -> Sequence[object]:
    """Both times include binning. LightGBM gets as many rows as an undersample has, and the same bins."""
    import lightgbm

    table, labels = simulate_rows(rows, features)
    sample = 2 * int(labels.sum())
    settings = {"objective": "binary", "max_depth": DEPTH, "num_leaves": 2**DEPTH, "verbose": -1}
    ours = measure(lambda: rusboost(table, labels, key=KEY, rounds=ROUNDS, depth=DEPTH), repeats=2)
    theirs = measure(
        lambda: lightgbm.train(
            settings, lightgbm.Dataset(table[:sample], labels[:sample]), ROUNDS
        ).num_trees(),
        2,
    )
    return (
        rows,
        features,
        sample,
        1e3 * ours.best / ROUNDS,
        1e3 * theirs.best / ROUNDS,
        ours.best / theirs.best,
    )


def main() -> None:
    sections = options(__doc__, ["imbalanced-learn", "lightgbm"]).sections
    if "imbalanced-learn" in sections:
        header = "library", "trees", "fit s", "first fit s", "speed-up", "predict s", "balanced accuracy"
        print_table(f"{ROWS:,} rows, {FEATURES} features, depth {DEPTH}", header, against_imbalanced_learn())
    if "lightgbm" in sections:
        header = "rows", "features", "rows a tree", "jaxsct ms a tree", "LightGBM ms a tree", "ratio"
        shapes = (50_000, FEATURES), (ROWS, FEATURES), (ROWS // 2, 120)
        print_table("Time a tree", header, (against_lightgbm(*shape) for shape in shapes))


if __name__ == "__main__":
    main()
