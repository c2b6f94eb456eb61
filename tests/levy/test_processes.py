"""Samples of processes against the laws that the theory predicts for them."""

import math

import equinox as eqx
import jax
import numpy as np
import pytest
import pywt
import scipy.fft
from scipy import stats

from jaxsct import InputError, levy
from jaxsct.inverse import Dct, Identity, Wavelet

KEY = jax.random.key(0)


@eqx.filter_jit
def _paths(process, count, shape, step):
    return jax.vmap(lambda key: process.sample(key, shape, step))(jax.random.split(KEY, count))


def paths(process, count, shape, step=1.0):
    return np.asarray(_paths(process, count, shape, step), float)


def fbm_covariance(t, hurst):
    s, t = t[:, None], t[None]
    return (s ** (2 * hurst) + t ** (2 * hurst) - np.abs(s - t) ** (2 * hurst)) / 2


def assert_covariance(samples, expected, tolerance):
    """In units of the product of the two SDs; the first sample is pinned at 0."""
    assert not samples[:, 0].any()
    sd = np.sqrt(expected.diagonal()[1:])
    errors = (samples.T @ samples / len(samples) - expected)[1:, 1:] / np.outer(sd, sd)
    assert np.abs(errors).max() < tolerance


@pytest.mark.parametrize("hurst", [0.2, 0.85])
def test_fbm_has_its_exact_covariance(hurst):
    process, t = levy.FractionalBrownianMotion(hurst, sd=2.0), 0.5 * np.arange(16)
    expected = 4 * fbm_covariance(t, hurst)
    np.testing.assert_allclose(process.covariance(t[:, None], t), expected, rtol=1e-5, atol=1e-5)
    assert_covariance(paths(process, 40_000, 16, 0.5), expected, 0.025)
    weights = np.cos(t)
    assert process.law(weights, 0.5).variance == pytest.approx(weights @ expected @ weights, rel=1e-4)


def test_sparse_fractional_motion_has_the_covariance_of_fbm_and_heavier_tails():
    hurst, rate = 0.8, 1.0
    samples = paths(levy.fractional_motion(hurst, levy.CompoundPoisson(rate)), 20_000, 8)
    variance = rate / (math.gamma(2 * hurst + 1) * math.sin(math.pi * hurst))
    assert_covariance(samples, variance * fbm_covariance(np.arange(8), hurst), 0.05)
    assert stats.kurtosis(samples[:, 1]) > 0.5


def test_first_order_process_is_ornstein_uhlenbecks_from_its_first_sample():
    samples, t = paths(levy.Process(levy.Gaussian(), levy.Differential(-1)), 20_000, 6, 0.5), np.arange(6) / 2
    np.testing.assert_allclose(np.cov(samples.T), np.exp(-np.abs(t[:, None] - t)) / 2, atol=0.02)


def test_mondrian_process_is_constant_between_its_corners():
    process = levy.mondrian_process(rate=300)
    picture = np.asarray(process.sample(KEY, (200, 200), 1 / 200))
    corners = np.abs(np.diff(np.diff(picture, axis=0), axis=1)) > 1e-4
    assert abs(corners.sum() - 300) < 3 * 300**0.5
    assert not picture[0].any() and not picture[:, 0].any()


@pytest.mark.parametrize(
    ("hurst", "shape", "sparse"),
    [(0.5, (256, 256), False), (1.75, (256, 256), True), (1.25, (48, 48, 48), False)],
)
def test_spectral_slope_of_fields(hurst, shape, sparse):
    noise = levy.CompoundPoisson(0.01) if sparse else None
    field = np.asarray(levy.self_similar_field(hurst, len(shape), noise).sample(KEY, shape), float)
    radius = np.sqrt(sum(axis**2 for axis in np.ix_(*map(np.fft.fftfreq, shape))))
    power, band = np.abs(np.fft.fftn(field)) ** 2, (radius > 0) & (radius < 0.4)
    slope = np.polyfit(np.log(radius[band]), np.log(power[band]), 1)[0]
    assert slope == pytest.approx(-(2 * hurst + len(shape)), abs=0.06)


def test_wavelet_histograms_at_three_scales():
    """Haar coefficients of one level see disjoint parts of the noise, so a chi-squared test applies."""
    process = levy.compound_poisson_process(rate=0.1)
    details = pywt.wavedec(np.asarray(process.sample(KEY, 2**18), float), "haar", level=5)[:0:-1]
    for level in (1, 3, 5):
        coefficients, law = details[level - 1], levy.wavelet_law(process, level)
        edges = coefficients.std() * np.array([-6, -3, -2, -1, -0.3, -1e-3, 1e-3, 0.3, 1, 2, 3, 6])
        expected = np.diff(np.asarray(law.cdf(edges), float))
        observed = np.histogram(coefficients, edges)[0]
        assert stats.chisquare(observed, expected * observed.sum() / expected.sum()).pvalue > 0.01
        assert law.atom() == pytest.approx(np.exp(-0.1 * (2**level - 1)), rel=1e-4)


def test_dct_coefficient_of_a_levy_flight_is_stable_with_the_predicted_scale():
    process = levy.levy_flight(alpha=1.2, scale=0.5)
    law = levy.dct_law(process, 32, 3)
    coefficients = scipy.fft.dct(paths(process, 20_000, 32), norm="ortho")[:, 3]
    omega = np.array([0.3, 1, 2]) / float(law.scale)
    empirical = np.cos(omega[:, None] * coefficients).mean(axis=1)
    np.testing.assert_allclose(empirical, np.exp(-((float(law.scale) * omega) ** 1.2)), atol=0.02)


def test_characteristic_functional_of_a_second_order_process():
    process = levy.Process(levy.CompoundPoisson(0.5, levy.Uniform(0, 2)), levy.Derivative(2))
    weights = np.array([0, 0.6, -0.5, 0.1, -0.4, 0.4])
    empirical = np.exp(1j * paths(process, 20_000, 6) @ weights).mean()
    assert abs(empirical.imag) > 0.1
    assert complex(eqx.filter_jit(process.characteristic_functional)(weights)) == pytest.approx(
        empirical, abs=0.02
    )


def test_increments_see_the_noise_under_the_bspline():
    """That of D² is the hat, the integral of whose power alpha is 2 / (alpha + 1)."""
    law = levy.increment_law(levy.Process(levy.SymmetricStable(1.5), levy.Derivative(2)))
    assert law.scale == pytest.approx((2 / 2.5) ** (1 / 1.5), rel=0.01)


def test_haar_suits_the_compound_poisson_process_and_the_dct_brownian_motion():
    rng, terms = np.random.default_rng(0), [16, 32, 64]
    brownian = rng.normal(size=(100, 256))
    signals = np.cumsum([brownian, brownian * (rng.random((100, 256)) < 0.03)], axis=-1)
    errors = jax.jit(jax.vmap(jax.vmap(levy.k_term_error, (0, None)), (0, None)), static_argnums=1)
    haar, dct = (np.asarray(errors(signals, each)) for each in (Wavelet("haar", 8), Dct()))
    energies = np.sort(scipy.fft.dct(signals[0, 0], norm="ortho") ** 2)
    assert dct[0, 0, 16] == pytest.approx(energies[:-16].sum() / energies.sum(), rel=1e-3)
    haar, dct = haar.mean(axis=1)[:, terms], dct.mean(axis=1)[:, terms]
    assert np.all(dct[0] < haar[0]) and np.all(haar[1] < dct[1])


def test_k_term_error_has_a_gradient():
    """Keeping the 4 of (3, 4) loses 9 / 25."""
    gradient = jax.jit(jax.grad(lambda x: levy.k_term_error(x, Identity())[1]))(np.array([4.0, 3.0]))
    np.testing.assert_allclose(gradient, np.array([-2 * 4 * 9, 2 * 3 * 16]) / 25**2, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: levy.FractionalBrownianMotion(1.0), r"hurst must lie in \(0, 1\)"),
        (lambda: levy.self_similar_field(1.0, periodic=False), "no inverse"),
        (lambda: levy.mondrian_process().sample(KEY, 8), "has 2 axes"),
        (lambda: levy.brownian_motion().sample(KEY, 2**31), "the limit is"),
        (lambda: levy.brownian_motion().sample(KEY, 0), "at least 1"),
        (lambda: levy.dct_law(levy.brownian_motion(), 32, 32), "index must lie within"),
    ],
)
def test_refusals_name_the_range(call, message):
    with pytest.raises(InputError, match=message):
        call()
