import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

import jaxsct
from jaxsct import Gaussian, Independent, InputError, InputWarning, Mixture, Voxels

VOXELS = 20_000
WEIGHTS = np.array([0.2, 0.3, 0.5])


@pytest.fixture
def truth(gaussian):
    return lambda: Mixture(gaussian(), Independent(WEIGHTS))


def draw(model, count=VOXELS):
    return np.asarray(model.sample(jax.random.key(1), count)[0])


def assert_never_falls(history, rounding=2e-5):
    assert np.isfinite(history).all()
    assert np.diff(history).min() > -rounding * max(np.abs(history).max(), 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_twenty_steps_agree_with_scikit_learn(float64, truth, key):
    data = draw(truth())
    start = jaxsct.gmm(data, classes=3, key=key)
    peer = GaussianMixture(
        3,
        max_iter=20,
        tol=0,
        reg_covar=0,
        weights_init=start.prior.weights,
        means_init=start.emission.means,
        precisions_init=np.linalg.inv(start.emission.covariances),
    ).fit(data)
    result = jaxsct.fit(start, data, max_steps=20, tol=0)
    model = result.value
    np.testing.assert_allclose(model.prior.weights, peer.weights_, rtol=1e-9)
    np.testing.assert_allclose(model.emission.means, peer.means_, rtol=1e-9)
    np.testing.assert_allclose(model.emission.covariances, peer.covariances_, rtol=1e-9)
    np.testing.assert_allclose(model.posterior(data), peer.predict_proba(data), atol=1e-9)
    assert result.history[-1] == pytest.approx(peer.lower_bound_, rel=1e-12)
    assert model.log_likelihood(data) == pytest.approx(peer.score(data) * VOXELS, rel=1e-12)
    assert model.bic(data) == pytest.approx(peer.bic(data), rel=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["diag", "tied"])
def test_covariance_types_agree_with_scikit_learn(kind, float64, truth, key):
    data = draw(truth())
    start = jaxsct.gmm(data, 3, key=key, covariance_type=kind)

    def packed(matrices):
        return np.diagonal(matrices, 0, 1, 2) if kind == "diag" else matrices[0]

    given = {"weights_init": start.prior.weights, "means_init": start.emission.means}
    given["precisions_init"] = packed(np.linalg.inv(start.emission.covariances))
    peer = GaussianMixture(3, covariance_type=kind, max_iter=10, tol=0, reg_covar=0, **given).fit(data)
    model = jaxsct.fit(start, data, max_steps=10, tol=0).value
    np.testing.assert_allclose(model.emission.means, peer.means_, rtol=1e-8)
    np.testing.assert_allclose(packed(np.asarray(model.emission.covariances)), peer.covariances_, rtol=1e-8)
    assert model.bic(data) == pytest.approx(peer.bic(data), rel=1e-12)


def test_known_parameters_are_recovered_by_the_best_of_several_starts(truth, key):
    result = jaxsct.fit_best(jaxsct.gmm, draw(truth()), 3, key=key, restarts=3)
    order = np.argsort(result.value.emission.means[:, 0])
    assert result.converged
    np.testing.assert_allclose(result.value.prior.weights[order], WEIGHTS, atol=0.015)
    np.testing.assert_allclose(result.value.emission.means[order], truth().emission.means, atol=0.08)
    np.testing.assert_allclose(
        result.value.emission.covariances[order], truth().emission.covariances, atol=0.1
    )


def test_gradients_agree_with_finite_differences_and_with_the_statistics(float64, truth):
    data = draw(truth())
    model = truth().with_parameters(truth().parameters() + 0.2)
    gradient = jax.grad(lambda model: model.log_likelihood(data))(model)

    stepped, _ = jaxsct.em_step(model, data)
    counts, moves = stepped.prior.weights * VOXELS, stepped.emission.means - model.emission.means
    expected = counts[:, None] * np.linalg.solve(model.emission.covariances, moves[..., None])[..., 0]
    np.testing.assert_allclose(gradient.emission.means, expected, rtol=1e-8)
    np.testing.assert_allclose(gradient.prior.weights, counts / model.prior.weights, rtol=1e-8)

    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape) * (leaf.shape != (2,)), model)
    ahead, behind = (jax.tree.map(lambda a, b, h=h: a + h * b, model, direction) for h in (1e-6, -1e-6))
    slope = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient, direction)))
    assert slope == pytest.approx(
        float(ahead.log_likelihood(data) - behind.log_likelihood(data)) / 2e-6, rel=1e-6
    )


def test_a_weight_counts_as_repeats_and_zero_hides_anything(truth):
    data = draw(truth()).copy()
    repeats = np.resize([0, 1, 2, 1], VOXELS)
    expected, expected_mean = jaxsct.em_step(truth(), np.repeat(data, repeats, axis=0))
    data[repeats == 0] = np.nan
    weighted, mean = jaxsct.em_step(truth(), Voxels(data, repeats))
    assert eqx.tree_equal(weighted, expected, rtol=1e-4, atol=1e-5)
    assert mean == pytest.approx(float(expected_mean), rel=1e-6)


def test_patients_of_different_sizes_are_fitted_side_by_side(truth):
    patients = [Voxels(draw(truth())[:count]) for count in (VOXELS, 900)]
    together = jax.vmap(lambda data: jaxsct.fit(truth(), data, max_steps=5, tol=0))(Voxels.stack(patients))
    alone = jaxsct.fit(truth(), patients[1], max_steps=5, tol=0)
    np.testing.assert_allclose(together.value.emission.means[1], alone.value.emission.means, atol=1e-4)


def test_float32_resolves_a_narrow_class_far_from_the_rest(key):
    rng = np.random.default_rng(0)
    air = rng.normal([-1000, 0], [3, 2], (VOXELS // 4, 2))
    rest = rng.normal([[40, 600], [900, 200], [300, 900]], 150, (VOXELS // 4, 3, 2)).reshape(-1, 2)
    data = np.concatenate([air, rest]).astype(np.float32)
    model = jaxsct.fit(jaxsct.gmm(data, 4, key=key), data, max_steps=5).value
    narrow = np.argmin(model.emission.means[:, 0])
    np.testing.assert_allclose(np.diag(model.emission.covariances[narrow]), air.var(0), rtol=1e-3)
    laws = zip(model.prior.weights, model.emission.means, model.emission.covariances, strict=True)
    exact = np.log(sum(float(w) * multivariate_normal(mean, cov).pdf(data) for w, mean, cov in laws)).sum()
    assert model.log_likelihood(data) == pytest.approx(exact, rel=1e-6)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([1e-6, 1.0, 1e6]), st.sampled_from([0, 100]))
def test_the_likelihood_never_falls(seed, scale, offset):
    rng = np.random.default_rng(seed)
    data = scale * (offset + rng.standard_t(4, (VOXELS, 2)) + 3 * rng.integers(0, 3, (VOXELS, 2)))
    start = jaxsct.gmm(data, 3, key=jax.random.key(seed))
    assert_never_falls(jaxsct.fit(start, data, max_steps=30, tol=0).history)


@pytest.mark.parametrize(
    "fault", ["constant channel", "zero channel", "same channel twice", "zero background"]
)
def test_degenerate_data_gives_a_finite_fit(fault, truth, key):
    data = draw(truth()).copy()
    match fault:
        case "constant channel":
            data[:, 1] = 731.7
        case "zero channel":
            data[:, 1] = 0
        case "same channel twice":
            data[:, 1] = data[:, 0]
        case "zero background":
            data[: VOXELS * 3 // 5] = 0
    result = jaxsct.fit(jaxsct.gmm(data, 3, key=key), data, max_steps=30, tol=0)
    assert_never_falls(result.history, 2e-2 if fault == "same channel twice" else 2e-5)
    emission = result.value.emission
    unit = np.sqrt(np.outer(emission.floor, emission.floor))
    assert np.linalg.eigvalsh(emission.covariances / unit).min() == pytest.approx(1, abs=0.05)


def test_an_emptied_class_is_restarted_and_finds_voxels(truth):
    data = draw(truth())
    start = eqx.tree_at(
        lambda model: model.emission.means, truth(), replace_fn=lambda means: means.at[2].set(1e4)
    )
    with pytest.warns(InputWarning, match="lost all its voxels"):
        result = jaxsct.fit(start, data)
    assert_never_falls(result.history)
    np.testing.assert_allclose(np.sort(result.value.prior.weights), WEIGHTS, atol=0.02)


def test_a_rare_value_still_counts_as_distinct(key):
    data = np.zeros((100_000, 2), np.float32)
    data[5], data[77_777] = 1, 2
    np.testing.assert_allclose(
        np.sort(jaxsct.gmm(data, 3, key=key).emission.means[:, 0]), [0, 1, 2], atol=1e-4
    )
    with pytest.raises(InputError, match="4 classes to data with only 3 distinct values"):
        jaxsct.gmm(data, 4, key=key)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones(9), r"\[voxels, channels\], not \[9\]"),
        (np.ones((9, 3)), "expects 2 channels, but the data has 3"),
        (np.array([[1, np.nan], [np.inf, 2], [3, 4]]), "NaN or infinity in 2 voxels"),
        (np.ones((9, 2), complex), "must be real"),
    ],
)
def test_bad_data_is_refused(data, message, truth):
    with pytest.raises(InputError, match=message):
        jaxsct.fit(truth(), data)


def test_bad_settings_are_refused(truth, key):
    data = draw(truth())
    with pytest.raises(InputError, match="from 1 to 127, not 0"):
        jaxsct.gmm(data, 0, key=key)
    with pytest.raises(InputError, match="one of full, diag, tied, not 'diagonal'"):
        jaxsct.gmm(data, 3, key=key, covariance_type="diagonal")
    with pytest.raises(InputError, match="floor"):
        jaxsct.gmm(data, 3, key=key, floor=0)
    with pytest.raises(InputError, match="weights must be finite and not negative"):
        jaxsct.gmm(Voxels(data, -np.ones(VOXELS)), 3, key=key)
    with pytest.raises(InputError, match="3 classes, but the label prior 2"):
        Mixture(truth().emission, Independent(jnp.ones(2) / 2))
    with pytest.raises(InputError, match="means and covariances need"):
        Gaussian(np.zeros((3, 2)), np.ones((3, 2)))
