import equinox as eqx
import jax
import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.boosting import (
    Boosting,
    BoostingRound,
    Oversampler,
    Rows,
    Undersampler,
    adaboost,
    calibrate,
    rusboost,
    smoteboost,
)

KEY = jax.random.key(0)
OPTIONS = {"rounds": 20, "depth": 2, "bins": 32}
PREVALENCE = 0.05


def skewed(seed, count=6000):
    """The rare class is shifted by 1.5 on two features. Bayes's balanced accuracy is Φ(1.06) = 0.856."""
    random = np.random.default_rng(seed)
    labels = random.permutation(count) < PREVALENCE * count
    return random.normal(size=(count, 3)) + labels[:, None] * [1.5, 1.5, 0], labels


def balanced_accuracy(ensemble, features, labels):
    predicted = np.asarray(ensemble.predict(features))
    return (predicted[labels].mean() + 1 - predicted[~labels].mean()) / 2


@pytest.fixture(scope="module")
def ensemble():
    return rusboost(*skewed(0), key=KEY, **OPTIONS).value


def test_a_round_matches_a_worked_example():
    """A stump cuts the labels 0 0 1 | 1 2 2, so h is (2/3, 1/3, 0) left and (0, 1/3, 2/3) right.

    Over the twelve mislabels, h(own) − h(wrong) is 1/3 six times, 2/3 four times and −1/3 twice. It sums
    to 4, so the pseudo-loss is (12 − 4) / 24 = 1/3 and α = 1/2.
    """
    bins, labels = np.array([[0], [0], [0], [1], [1], [1]], np.uint8), np.array([0, 0, 1, 1, 2, 2])
    step = eqx.filter_jit(BoostingRound(KEY, bins=2))
    state, info = step(Boosting.start(labels, classes=3, rounds=1, depth=1), (bins, labels))
    lead = np.array([[0, 1, 2], [0, 1, 2], [-1, 0, 1], [1, 0, -1], [2, 1, 0], [2, 1, 0]]) / 3
    expected = np.where(lead == 0, 0, 0.5 ** ((1 + lead) / 2))
    assert info.objective == pytest.approx(1 / 3)
    assert state.say[0] == pytest.approx(np.log(2))
    np.testing.assert_allclose(state.mislabel.T, expected / expected.sum(), rtol=1e-5)


def test_three_classes_are_learned_within_the_bound_of_freund_and_schapire():
    features = np.random.default_rng(0).normal(size=(6000, 3))
    labels = np.digitize(features[:, 0] + features[:, 1], [-0.7, 0.7])
    result = adaboost(features, labels, **OPTIONS)
    error = np.mean(result.value.predict(features) != labels)
    assert error < 0.15
    assert error <= 2 * np.prod(2 * np.sqrt(result.history * (1 - result.history)))
    chances = calibrate(result.value, features, labels).probabilities(features)
    np.testing.assert_allclose(chances.mean(0), np.bincount(labels) / 6000, atol=2e-3)
    votes = np.asarray(result.value.votes(features), float)
    np.testing.assert_allclose((chances - np.eye(3)[labels]).T @ votes / 6000, 0, atol=5e-4)  # the optimum


def test_resampling_finds_the_rare_class(ensemble):
    assert balanced_accuracy(ensemble, *skewed(1)) > 0.82
    assert balanced_accuracy(smoteboost(*skewed(0), key=KEY, **OPTIONS).value, *skewed(1)) > 0.82


def test_calibration_gives_the_true_posterior_where_votes_overstate(ensemble):
    features, _ = skewed(2)
    odds = PREVALENCE / (1 - PREVALENCE) * np.exp(1.5 * features[:, :2].sum(1) - 2.25)
    chances = np.asarray(calibrate(ensemble, *skewed(1)).probabilities(features))[:, 1]
    assert ensemble.votes(features)[:, 1].mean() > 3 * PREVALENCE
    assert chances.mean() == pytest.approx(PREVALENCE, abs=0.005)
    assert np.abs(chances - odds / (1 + odds)).mean() < 0.02


def test_separable_classes_give_finite_votes_and_probabilities():
    features, labels = skewed(0)
    features[:, 2] = labels
    fitted = calibrate(rusboost(features, labels, key=KEY, **OPTIONS).value, features, labels)
    np.testing.assert_allclose(fitted.probabilities(features)[:, 1], labels, atol=0.01)


def test_votes_equal_a_walk_down_each_tree_also_under_jit(ensemble):
    features = skewed(3)[0].astype(np.float32)
    expected = np.zeros((len(features), 2))
    trees = jax.device_get(ensemble.trees)
    for feature, threshold, shares, say in zip(
        *jax.tree.leaves(trees), np.asarray(ensemble.say), strict=True
    ):
        node = np.zeros(len(features), int)
        for _ in range(2):
            node = 2 * node + 1 + (features[np.arange(len(node)), feature[node]] > threshold[node])
        expected += say * shares[:, node - 3].T
    features[7, 0], expected[7] = np.nan, np.nan
    votes = jax.jit(lambda model, rows: model.votes(rows))(ensemble, features)
    np.testing.assert_allclose(votes, expected / expected.sum(1, keepdims=True), atol=1e-5)
    with pytest.raises(InputError, match="NaN, first in row 7"):
        ensemble.votes(features)


def test_progress_changes_nothing_and_compiles_nothing(ensemble, count_compilations):
    seen = []
    with count_compilations() as compiled:
        again = rusboost(*skewed(0), key=KEY, progress=lambda *step: seen.append(step), **OPTIONS).value
    assert seen == [(done, 20) for done in range(1, 21)]
    assert eqx.tree_equal(again, ensemble)
    assert not compiled


def test_masked_rows_are_left_out(ensemble):
    features, labels = skewed(0)
    masked = np.ma.concatenate([features, np.ma.array(np.full((50, 3), 9.0), mask=np.tile([0, 1, 0], 50))])
    assert eqx.tree_equal(
        rusboost(masked, np.append(labels, [False] * 50), key=KEY, **OPTIONS).value, ensemble
    )


def test_an_undersample_is_balanced_distinct_and_fair():
    labels = np.repeat([0, 1, 2], [15, 10, 37])
    rows = jax.device_put(Rows(np.arange(62, dtype=np.uint8)[:, None], labels, np.arange(62.0)))
    sampler = Undersampler(rows)
    drawn = jax.device_get(jax.jit(jax.vmap(lambda key: sampler(rows, key)))(jax.random.split(KEY, 2000)))
    index = drawn.bins[..., 0]
    assert (labels[index] == np.repeat([0, 1, 2], 10)).all()
    assert (np.diff(np.sort(index)) > 0).all()
    np.testing.assert_array_equal(drawn.weights, index)
    np.testing.assert_allclose(np.bincount(index.ravel()) / 2000, 10 / np.bincount(labels)[labels], atol=0.04)


def test_synthetic_rows_lie_between_neighbours():
    rare = [10, 20, 200, 240]
    labels = np.repeat([0, 1], [204, 4])
    rows = jax.device_put(Rows(np.array([100] * 204 + rare, np.uint8)[:, None], labels, np.ones(208)))
    drawn = jax.device_get(eqx.filter_jit(Oversampler(rows, neighbours=1))(rows, KEY))
    new = drawn.bins[208:, 0]
    np.testing.assert_array_equal(np.bincount(drawn.labels), [204, 204])
    assert ((new >= 10) & (new <= 20)).sum() == ((new >= 200) & (new <= 240)).sum() == 100
    assert len(set(new)) > 35


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        ([[0.0], [np.nan]], [0, 1], {}, "row 1, column 0"),
        ([[0.0], [1.0]], [0, 1, 1], {}, r"not \(2, 1\) and \(3,\)"),
        ([[0.0], [1.0]], [1, 1], {}, "every label is 1"),
        ([[0.0], [1.0]], [-1, 1], {}, "whole numbers"),
        ([[0.0], [1.0]], [0, 0.5], {}, "whole numbers"),
        ([[0.0], [1.0]], [0, 1], {"criterion": "mse"}, "gini, entropy, error, twoing"),
        ([[0.0], [1.0]], [0, 1], {"bins": 300}, "from 2 to 256"),
        ([[0.0], [1.0]], [0, 1], {"rounds": 0}, "rounds must"),
        ([[0.0], [1.0]], [0, 1], {"resampler": Undersampler}, "pass key"),
    ],
)
def test_bad_input_is_refused(features, labels, options, message):
    with pytest.raises(InputError, match=message):
        adaboost(features, labels, **options)


def test_an_ensemble_refuses_other_features_and_uncalibrated_probabilities(ensemble):
    with pytest.raises(InputError, match=r"\[rows, 3\]"):
        ensemble.votes(np.zeros((5, 2)))
    with pytest.raises(InputError, match="calibrate"):
        ensemble.probabilities(np.zeros((5, 3)))
