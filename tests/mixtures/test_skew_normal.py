import jax
import numpy as np
import pytest
from scipy import integrate, linalg, stats

import jaxsct
from jaxsct import Independent, InputError, Mixture, SkewNormal
from jaxsct.mixtures.emissions.truncated import truncated_normal

WEIGHTS = np.array([0.2, 0.3, 0.5])
SKEWS = np.array([[-2.5, 0.5], [0.5, 3.0], [3.0, -1.0]])


def thesis_density(model, points):
    """Equation 3.2.6, from the model's Σ and λ."""
    emission, total = model.emission, 0
    for weight, location, scale, slant in zip(
        WEIGHTS, np.asarray(emission.base.means), emission.scale_matrices, emission.lambdas, strict=True
    ):
        skewing = stats.norm.cdf((points - location) @ np.linalg.inv(linalg.sqrtm(scale)) @ np.asarray(slant))
        total += weight * 2 * stats.multivariate_normal(location, scale).pdf(points) * skewing
    return total


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_truncated_normal_is_stable_in_both_tails(dtype, float64):
    shifts = np.array([-60, -10.5, -9.5, -3, 0, 2, 40], dtype)
    ours, peer = jax.jit(truncated_normal)(shifts), stats.truncnorm(-shifts.astype(float), np.inf, loc=shifts)
    tolerance = 1e-3 if dtype == np.float32 else 1e-6
    np.testing.assert_allclose(ours.log_mass, stats.norm.logcdf(shifts), rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(ours.mean, peer.mean(), rtol=tolerance)
    np.testing.assert_allclose(ours.variance, peer.var(), atol=tolerance)
    assert np.isfinite(jax.jit(jax.grad(lambda x: sum(truncated_normal(x)).sum()))(shifts)).all()


@pytest.mark.parametrize("skews", [SKEWS, 0 * SKEWS, None], ids=["skewed", "zero skew", "gaussian"])
def test_the_regression_agrees_with_numerical_integration(skews, float64, gaussian):
    reference = Mixture(SkewNormal(gaussian(), 0 * SKEWS if skews is None else skews), Independent(WEIGHTS))
    model = Mixture(gaussian(), reference.prior) if skews is None else reference
    features, grid = np.array([[-4.0], [-0.5], [1.2], [9.0]]), np.linspace(-30, 30, 60_001)
    joint = np.stack(
        [thesis_density(reference, np.c_[grid, np.full_like(grid, mr)]) for mr in features[:, 0]]
    )
    density = joint / integrate.trapezoid(joint, grid)[:, None]
    cumulative = integrate.cumulative_trapezoid(density, grid, initial=0)
    mean = integrate.trapezoid(density * grid, grid)

    law = model.regress(features)
    np.testing.assert_allclose(law.mean(), mean, atol=1e-6)
    np.testing.assert_allclose(
        law.sd() ** 2, integrate.trapezoid(density * grid**2, grid) - mean**2, rtol=1e-6
    )
    for index in (25_000, 30_500, 34_000):
        np.testing.assert_allclose(law.log_prob(grid[index]), np.log(density[:, index]), atol=1e-5)
        np.testing.assert_allclose(law.cdf(grid[index]), cumulative[:, index], atol=1e-5)
    for level in (0.05, 0.5, 0.95):
        expected = [np.interp(level, row, grid) for row in cumulative]
        np.testing.assert_allclose(law.quantile(level), expected, atol=1e-3)
    points = np.c_[mean, features]
    assert model.log_likelihood(points) == pytest.approx(np.log(thesis_density(reference, points)).sum())


def test_a_quantile_has_the_right_derivative(float64, gaussian):
    model = Mixture(gaussian(), Independent(WEIGHTS))
    median = jax.jit(lambda mr: model.regress(mr.reshape(1, 1)).quantile(0.5)[0])
    at = np.array(0.7)
    assert jax.grad(median)(at) == pytest.approx(
        float(median(at + 1e-4) - median(at - 1e-4)) / 2e-4, rel=1e-4
    )
    with pytest.raises(InputError, match="level must lie"):
        model.regress(np.ones((4, 1))).quantile(95)


def test_known_parameters_are_recovered(gaussian, key):
    truth = Mixture(SkewNormal(gaussian(), SKEWS), Independent(WEIGHTS))
    data, _ = truth.sample(key, 20_000)
    result = jaxsct.fit(jaxsct.sgmm(data, 3, key=key), data, max_steps=150, tol=1e-6)
    fitted = result.value.emission
    order = np.argsort(fitted.means[:, 0])
    assert np.diff(result.history).min() > -1e-5
    assert result.value.log_likelihood(data) > truth.log_likelihood(data)
    np.testing.assert_allclose(fitted.skews[order], SKEWS, atol=0.25)
    np.testing.assert_allclose(fitted.base.means[order], truth.emission.base.means, atol=0.2)
    np.testing.assert_allclose(fitted.base.covariances[order], truth.emission.base.covariances, atol=0.2)
