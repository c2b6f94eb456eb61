"""The sampler against posteriors that are known in closed form or by quadrature."""

import jax
import numpy as np
import pytest
import scipy.ndimage
from scipy.stats import norm, truncnorm

from examples import _imaging as scenes
from jaxsct import InputError, levy
from jaxsct import inverse as inv
from jaxsct.inverse import Gaussian, Gradient, Identity, Laplace, Mask, SpikeSlab, Term

KEY = jax.random.key(0)


def test_gaussian_prior_on_complex_data_with_holes_gives_the_exact_moments():
    rng, size = np.random.default_rng(0), 24
    seen = np.arange(size) % 3 > 0
    y = seen * (rng.normal(size=size) + 1j * rng.normal(size=size))
    differences = np.diff(np.eye(size), axis=0)
    inverse = np.linalg.inv(np.diag(seen) + 2 * differences.T @ differences)
    term = Term(Gradient(periodic=False), Gaussian(2.0))
    found = levy.sample_posterior(Mask(seen), y, term, 0.3, start=0 * y, key=KEY, samples=40_000)
    np.testing.assert_allclose(found.mean, inverse @ y, atol=0.02)
    np.testing.assert_allclose(found.sd, 0.3 * inverse.diagonal() ** 0.5, rtol=0.04)
    assert 300 < found.effective_samples < 40_000


def test_laplace_prior_gives_the_moments_of_quadrature():
    y, x = np.linspace(-2, 2, 21), np.linspace(-6, 6, 4001)[:, None]
    weights = np.exp(-((x - y) ** 2 / 2 + 0.7 * np.abs(x)) / 0.5**2)
    mean, square = (np.sum(x**power * weights, axis=0) / weights.sum(axis=0) for power in (1, 2))
    found = levy.sample_posterior(
        Identity(), y, Term(Identity(), Laplace(0.7)), 0.5, start=y, key=KEY, samples=60_000
    )
    np.testing.assert_allclose(found.mean, mean, atol=0.03)
    np.testing.assert_allclose(found.sd, (square - mean**2) ** 0.5, rtol=0.05)


def test_a_constraint_gives_the_truncated_normal():
    y = np.repeat([-4, -2, -0.5, 0, 0.5, 2], 50) * 0.3
    term, exact = Term(Identity(), inv.NonNegative()), truncnorm(-y / 0.3, np.inf, y, 0.3)
    found = inv.sample_posterior(Identity(), y, term, 0.3, start=y, key=KEY, samples=8000, draws=100)
    assert found.draws.shape == (100, 300) and found.draws.min() >= 0 and found.r_hat.max() < 1.1
    for ours, truth in (found.mean, exact.mean()), (found.sd, exact.std()):
        np.testing.assert_allclose((ours / truth).reshape(6, -1).mean(1), 1, atol=0.03)
    np.testing.assert_allclose(exact.cdf(found.quantile([0.05, 0.95])).mean(1), [0.05, 0.95], atol=0.01)


def test_r_hat_shows_the_pixels_that_have_not_mixed():
    weights, y = np.repeat([1, 1e-3], 50), np.zeros(100)
    found = inv.sample_posterior(Mask(weights), y, Term(Identity(), Gaussian(0.0)), 1.0, start=y, key=KEY)
    assert found.r_hat[:50].max() < 1.05 and np.median(found.r_hat[50:]) > 1.3


def test_the_log_density_is_that_of_the_model():
    y, x = np.array([1.0, -2.0]), np.array([0.5, 0.2], "f")
    terms = Term(Identity(), Gaussian(3.0)), Term(Identity(), inv.NonNegative())
    density = jax.jit(inv.log_posterior(Identity(), y, terms, 0.5))
    exact = norm(y / 4, 0.25).logpdf([x, 2 * x]).sum(1)
    assert density(x) - density(2 * x) == pytest.approx(exact[0] - exact[1], rel=1e-5)
    assert density(-x) == -np.inf


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Term(Identity(), SpikeSlab(1.0, 1.0)), "no density"),
        (Term(Identity(), inv.Poisson(np.ones(4))), "Poisson"),
        (Term(Identity(), inv.Ball(1.0)), "Ball"),
        (Term(Gradient(), inv.NonNegative()), "image itself"),
    ],
)
def test_what_cannot_be_sampled_is_refused_by_name(term, message):
    with pytest.raises(InputError, match=message):
        levy.sample_posterior(Identity(), np.zeros(4), term, 1.0, start=np.zeros(4), key=KEY)


def test_error_bars_keep_to_the_constraints_of_an_own_prior():
    problem = inv.deconvolution_problem(np.sin(np.arange(16)), [1.0], noise_sd=0.3)
    smooth, options = Term(Gradient(), Gaussian(1.0)), {"key": KEY, "noise_known": True, "samples": 40}
    solver = inv.Solver([smooth, Term(Identity(), inv.NonNegative())])
    assert inv.error_bars(problem, solver, 0.1, draws=4, **options).draws.min() >= 0


@pytest.mark.long
@pytest.mark.parametrize("frames", [0, 3])
def test_the_fitted_posterior_holds_on_a_phantom_that_suits_total_variation(frames):
    truth = scipy.ndimage.gaussian_filter(scenes.textured_head(64), 0.6)
    truth = scenes.moving_series(truth, frames) if frames else truth
    masks = np.squeeze(
        [inv.variable_density_mask((64, 64), 2, centre=12, seed=t) for t in range(frames or 1)]
    )
    kspace = masks * scenes.noisy(scenes.spectrum(truth * np.exp(1j * np.linspace(0, 2, 64))), truth, 20)
    problem = inv.mri_problem(1e4 * kspace[None], temporal=bool(frames))
    bars, inside = inv.error_bars(problem, key=KEY, samples=1000, draws=8), truth > 0.1
    errors = abs(bars.mean) - 1e4 * truth
    assert 0.8 < np.linalg.norm(errors[inside]) / np.linalg.norm(bars.magnitude_sd[inside]) < 1.25
    assert np.linalg.norm(errors) < 1.1 * np.linalg.norm(abs(inv.restore(problem).image) - 1e4 * truth)
    assert bars.mixed and np.linalg.norm(bars.draws.std(0, ddof=1)) == pytest.approx(
        np.linalg.norm(bars.sd), rel=0.1
    )


@pytest.mark.long
def test_the_fitted_posterior_of_a_real_head_holds_and_beats_the_map_image(data_dir):
    from benchmarks.error_bars import MASKS, axial, scan

    head = axial(min((data_dir / "heads").glob("*/")))
    problem = scan(truth := head.mr[..., 0, 0], MASKS["A random quarter"], 20)
    bars, inside = inv.error_bars(problem, key=KEY, samples=600), head.mask[..., 0]
    assert 0.85 < np.mean((abs(abs(bars.mean) - truth) < 1.645 * bars.magnitude_sd)[inside]) < 0.96
    assert scenes.decibels(truth, abs(bars.mean)) > scenes.decibels(truth, abs(inv.restore(problem).image))
