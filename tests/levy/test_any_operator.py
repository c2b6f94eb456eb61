"""Estimators for operators other than D, against dense Gaussian algebra, enumeration and known parameters."""

import itertools

import jax
import numpy as np
import pytest
from scipy import linalg, signal, special, stats

from jaxsct import InputWarning, levy

STEP = 0.5


def dense_posterior(covariance, free, forward, y, noise_sd):
    """The mean, variance and log-evidence of a Gaussian signal plus any sum of the `free` columns."""
    known = ~np.isnan(y)
    forward, y = forward[known], y[known]
    data = forward @ covariance @ forward.T + noise_sd**2 * np.eye(len(y))
    gain, seen = np.linalg.solve(data, forward @ covariance).T, forward @ free
    precision = seen.T @ np.linalg.solve(data, seen)
    start = np.linalg.solve(precision, seen.T @ np.linalg.solve(data, y))
    left, rest = y - seen @ start, free - gain @ seen
    spread = covariance - gain @ forward @ covariance + rest @ np.linalg.solve(precision, rest.T)
    logs = np.linalg.slogdet(2 * np.pi * data)[1] + np.linalg.slogdet(precision / (2 * np.pi))[1]
    return free @ start + gain @ left, spread.diagonal(), -(left @ np.linalg.solve(data, left) + logs) / 2


def gaussian_prior(name, size):
    """The process, its covariance in closed form, and the signals that it leaves free."""
    t = STEP * np.arange(size)
    low, high = np.minimum.outer(t, t), np.maximum.outer(t, t)
    line, lag = np.vander(np.arange(size), 2, increasing=True), high - low
    operator, covariance, free = {
        "second": (levy.Derivative(2), low**2 * (3 * high - low) / 6, 2),
        "decaying": (levy.Differential(-0.3), np.exp(-0.3 * lag) / 0.6, 0),
        "two-sided": (levy.Differential(-0.4, 0.4), (1 + 0.4 * lag) * np.exp(-0.4 * lag) / 0.256, 0),
        "fractional": (None, (low**1.5 + high**1.5 - lag**1.5) / 2, 1),
    }[name]
    process = levy.Process(levy.Gaussian(), operator) if operator else levy.FractionalBrownianMotion(0.75)
    return process, covariance, line[:, :free]


def measured(name, taps):
    rng, reach = np.random.default_rng(0), len(taps or [1]) // 2
    process, covariance, free = gaussian_prior(name, 60 + 2 * reach)
    forward = linalg.convolution_matrix(taps or [1], len(covariance), "valid")
    y = forward @ (rng.multivariate_normal(0 * covariance[0], covariance) + 20 * free.sum(axis=1))
    y += 0.3 * rng.normal(size=60)
    y[:3] = y[20:30] = y[40:50:2] = y[-2:] = np.nan
    mean, variance, evidence = dense_posterior(covariance, free, forward, y, 0.3)
    return process, y, mean[reach:][:60], variance[reach:][:60] ** 0.5, evidence


@pytest.mark.parametrize(("name", "within"), [("second", 1e-3), ("decaying", 1e-5), ("fractional", 0.02)])
def test_lmmse_is_the_dense_gaussian_solution(name, within):
    process, y, mean, sd, _ = measured(name, None)
    assert np.abs((levy.lmmse(process, y, 0.3, step=STEP) - mean) / sd).max() < within


@pytest.mark.long
@pytest.mark.parametrize(("name", "taps"), [("second", [0.1, 0.5, 0.2, 0.1, 0.1]), ("two-sided", None)])
def test_mmse_of_a_gaussian_process_is_the_dense_posterior(name, taps):
    process, y, mean, sd, evidence = measured(name, taps)
    found = jax.device_get(levy.mmse(process, y, 0.3, step=STEP, forward=taps))
    band = (np.array([found.lower, found.mean, found.upper]) - mean) / sd
    np.testing.assert_allclose(band.T, [stats.norm.ppf([0.05, 0.5, 0.95])] * 60, atol=5e-3)
    np.testing.assert_allclose(found.sd, sd, rtol=3e-3)
    assert found.log_likelihood == pytest.approx(evidence, abs=0.01)


@pytest.mark.long
def test_map_and_wiener_deconvolve_alike():
    y, options = np.cumsum(np.random.default_rng(0).normal(size=40)), {"forward": [0.1, 0.5, 0.3]}
    found = levy.map_estimate(levy.Gaussian(), y, 0.3, tol=1e-5, **options).value
    np.testing.assert_allclose(found, levy.lmmse(levy.Gaussian(), y, 0.3, **options), atol=5e-3)


@pytest.mark.long
def test_mmse_of_a_sparse_process_is_the_sum_over_all_counts_of_impulses():
    """Each step's impulses count as spread over it, as in the estimator."""
    y, rate = np.array([0.1, -0.2, 0.3, np.nan, 2.9, 4.4, 5.7]), 0.15
    lags = np.arange(7.0)[:, None] - np.arange(6)
    each_step = [np.outer(lag > 0, lag > 0) * (np.outer(lag - 0.5, lag - 0.5) + 1 / 12) for lag in lags.T]
    counts, line = np.array(list(itertools.product(range(3), repeat=6))), np.vander(np.arange(7), 2)
    terms = (dense_posterior(np.tensordot(k, each_step, 1), line, np.eye(7), y, 0.3) for k in counts)
    means, variances, evidence = map(np.array, zip(*terms, strict=True))
    logs = evidence + stats.poisson.logpmf(counts, rate).sum(axis=1)
    weights = special.softmax(logs)
    found = jax.device_get(levy.mmse(levy.Process(levy.CompoundPoisson(rate), levy.Derivative(2)), y, 0.3))
    np.testing.assert_allclose(found.mean, weights @ means, atol=0.01)
    np.testing.assert_allclose(found.sd**2, weights @ (variances + (means - found.mean) ** 2), rtol=0.05)
    np.testing.assert_allclose(weights @ stats.norm.cdf(found.upper, means, variances**0.5), 0.95, atol=0.01)
    assert found.log_likelihood == pytest.approx(special.logsumexp(logs), abs=0.03)


@pytest.mark.long
def test_a_learned_prior_beats_every_linear_estimate_and_its_bands_cover():
    rng, operator = np.random.default_rng(0), levy.Differential(-0.2)
    truth = signal.lfilter([1], [1, -np.exp(-0.2 / 8)], 0.05 / 8 * rng.standard_cauchy(24_000))[::8]
    y = truth + 0.3 * rng.normal(size=len(truth))
    noise, noise_sd = levy.fit_process(levy.Process(levy.Cauchy(), operator), y, points=32).value
    np.testing.assert_allclose([noise.scale, noise_sd], [0.05, 0.3], rtol=0.15)
    found = jax.device_get(levy.mmse(levy.Process(noise, operator), y, noise_sd))
    assert 0.87 < np.mean((found.lower < truth) & (truth < found.upper)) < 0.93
    linear = [
        levy.lmmse(levy.Process(levy.Gaussian(sd), operator), y, 0.3) for sd in np.geomspace(0.03, 30, 10)
    ]
    assert np.mean((found.mean - truth) ** 2) < np.mean((np.array(linear) - truth) ** 2, axis=1).min() / 2


@pytest.mark.long
def test_bands_that_rounding_would_spoil_are_nan_and_the_others_hold():
    y, process = np.random.default_rng(0).normal(size=600), levy.Process(levy.Gaussian(), levy.Derivative(3))
    y[50:110] = y[200:500] = np.nan
    with pytest.warns(InputWarning, match="gap is too long"):
        forth, back = (np.asarray(levy.mmse(process, each, 1.0).sd) for each in (y, y[::-1]))
    assert np.isnan(forth[200:500]).all()
    np.testing.assert_allclose(forth[:190], back[::-1][:190], rtol=0.01, equal_nan=False)
