"""The intercept, scaled columns and inclusion probabilities, on real data and against enumeration."""

import jax
import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LinearRegression

from benchmarks.sparse_problems import batch, enumerated_posterior, uncertain_problem
from jaxsct import InputError, Status
from jaxsct.inverse import Identity, aadmm, inclusion_probabilities, spike_slab_posterior

KEY = jax.random.key(0)


@pytest.mark.parametrize("scaled", [True, False])
def test_the_diabetes_data_get_a_sparse_fit_with_an_intercept(scaled):
    matrix, y = load_diabetes(return_X_y=True, scaled=scaled)
    fit, full = aadmm(matrix, y), LinearRegression().fit(matrix, y)
    residual, least = y - matrix @ fit.value - fit.intercept, np.std(y - full.predict(matrix))
    assert fit.support.sum() <= 6 and fit.support[2] and fit.support[8]  # the BMI and the triglycerides
    assert np.mean(residual**2) ** 0.5 < 1.01 * least
    assert fit.sigma == pytest.approx(least, rel=0.03)


def test_only_data_with_an_offset_get_an_intercept():
    random = np.random.default_rng(0)
    matrix, x = random.normal(size=(442, 10)), np.array([0, 2, 0, 0, -1, 0, 0, 0, 3, 0.0])
    y = matrix @ x + 0.1 * random.normal(size=442)
    assert aadmm(matrix, y).intercept == 0
    for offset in (0.1, -1e3):
        fit = aadmm(matrix, y + offset)
        assert fit.intercept == pytest.approx(offset, abs=0.02)
        np.testing.assert_allclose(fit.value, x, atol=0.02)
    matrix[:, 0] = 1  # the user's own constant column keeps its job
    fit = aadmm(matrix, y + 5)
    assert (fit.intercept, fit.value[0]) == (0, pytest.approx(5, abs=0.02))


def test_without_gamma_it_is_the_lasso_on_standardised_columns():
    matrix, y = load_diabetes(return_X_y=True, scaled=False)
    lengths = np.linalg.norm(matrix - matrix.mean(0), axis=0)
    peer = Lasso(100 / (2 * len(y)), tol=1e-12, max_iter=10**5).fit(matrix / lengths, y)
    fit = aadmm(matrix, y, lam=100, gamma=0, intercept=True, scale_columns=True, restarts=0)
    np.testing.assert_allclose(fit.value * lengths, peer.coef_, atol=0.5)
    assert fit.intercept == pytest.approx(peer.intercept_, rel=1e-3)


@pytest.mark.parametrize(("rows", "correlation", "sigma"), [(24, 0.0, 0.3), (8, 0.9, 0.03)])
def test_the_posterior_is_that_of_enumeration(rows, correlation, sigma):
    matrix, _, y, model = uncertain_problem(1, rows, correlation, sigma)
    inclusion, mean, sd = enumerated_posterior(matrix, y, **model)
    assert np.sum((inclusion > 0.1) & (inclusion < 0.9)) >= 3
    found = spike_slab_posterior(matrix, y, aadmm(matrix, y, restarts=0, **model), key=KEY, steps=30_000)
    np.testing.assert_allclose(found.inclusion, inclusion, atol=0.04)
    for ours in (found.mean, found.sd), (found.draws.mean(0), found.draws.std(0)):
        np.testing.assert_allclose(ours, [mean, sd], atol=0.12 * sd.max())


@pytest.mark.long
def test_a_clear_complex_signal_has_the_posterior_of_least_squares():
    random = np.random.default_rng(0)
    matrix, noise = random.normal(size=(40, 6, 2)) @ [1, 1j], random.normal(size=(40, 2)) @ [1, 1j]
    y = matrix[:, :2] @ [300, 200j] + 0.1 * noise
    found = spike_slab_posterior(matrix, y, aadmm(matrix, y, sigma=0.1, restarts=0), key=KEY, steps=1000)
    covariance = np.linalg.inv(matrix[:, :2].conj().T @ matrix[:, :2])
    np.testing.assert_allclose(found.mean[:2], covariance @ matrix[:, :2].conj().T @ y, atol=3e-3)
    for sd in found.sd, found.draws.std(0):
        np.testing.assert_allclose(sd[:2], 0.1 * np.sqrt(2 * covariance.diagonal().real), rtol=0.1)


@pytest.mark.long
@pytest.mark.parametrize("told", [True, False])
def test_a_recovery_that_failed_does_not_say_that_it_converged(told):
    for count, status in (12, Status.CONVERGED), (70, Status.AMBIGUOUS):
        matrix, x, y, model = batch(3, 4, 64, 256, count)
        found = aadmm(matrix, y, **(model if told else {}))
        failed = np.linalg.norm(found.value - x, axis=0) > np.linalg.norm(x, axis=0) / 3
        assert failed.tolist() == [status == Status.AMBIGUOUS] * 4
        assert found.status.tolist() == [status] * 4


def test_what_has_no_meaning_is_refused():
    matrix, y = load_diabetes(return_X_y=True, scaled=False)
    with pytest.raises(InputError, match="intercept needs a matrix"):
        aadmm(Identity(), y, intercept=True)
    fit = aadmm(matrix, y, lam=100, gamma=0, intercept=True, scale_columns=True, restarts=0)
    with pytest.raises(InputError, match="without gamma"):
        inclusion_probabilities(matrix, y, fit, key=KEY)
    with pytest.raises(InputError, match="not for this matrix"):
        inclusion_probabilities(matrix[:, 1:], y, aadmm(matrix, y), key=KEY)
