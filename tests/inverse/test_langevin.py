"""The sampler against posteriors that are known in closed form or by quadrature."""

import jax
import numpy as np
import pytest

from jaxsct import InputError, levy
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


def test_a_prior_without_a_density_is_refused():
    y = np.zeros(4)
    with pytest.raises(InputError, match="no density"):
        levy.sample_posterior(Identity(), y, Term(Identity(), SpikeSlab(1.0, 1.0)), 1.0, start=y, key=KEY)
