import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

import jaxsct
from jaxsct import Gaussian, Independent, InputError, Mixture, SkewNormal, Voxels

WEIGHTS, VOXELS = np.array([0.4, 0.6]), 400
MEANS = np.array([[-1.0, 0.5, 2.0], [1.5, -0.5, 0.0]])
COVARIANCES = np.array([np.eye(3) + 0.6, [[1, -0.5, 0.2], [-0.5, 2, 0.3], [0.2, 0.3, 0.8]]])
SKEWS = np.array([[1.0, -2.0, 0.5], [-1.5, 0.5, 1.0]])


def model_of(channels, skewed=False):
    emission = Gaussian(MEANS[:, channels], COVARIANCES[:, channels][:, :, channels])
    return Mixture(SkewNormal(emission, SKEWS[:, channels]) if skewed else emission, Independent(WEIGHTS))


def gappy(skewed=False):
    rng = np.random.default_rng(0)
    labels = rng.choice(2, VOXELS, p=WEIGHTS)
    values = MEANS[labels] + np.einsum(
        "nij,nj->ni", np.linalg.cholesky(COVARIANCES)[labels], rng.normal(size=(VOXELS, 3))
    )
    values += skewed * SKEWS[labels] * np.abs(rng.normal(size=(VOXELS, 1)))
    hidden = rng.random(values.shape) < 0.3
    return np.ma.array(np.where(hidden, 1e6, values), mask=hidden)


def exact_log_likelihood(parameters, data):
    """By SciPy, for each pattern of observed channels. A skew-normal is 2 N(x) P(t > 0 | x)."""
    total = 0
    for seen in np.unique(~data.mask, axis=0):
        if seen.any():
            rows, density = data.data[(~data.mask == seen).all(1)][:, seen], 0
            for weight, mean, covariance, skew in zip(*parameters, strict=True):
                scale = (covariance + np.outer(skew, skew))[seen][:, seen]
                slopes = np.linalg.solve(scale, skew[seen])
                positive = stats.norm.cdf((rows - mean[seen]) @ slopes / np.sqrt(1 - slopes @ skew[seen]))
                density += weight * 2 * stats.multivariate_normal(mean[seen], scale).pdf(rows) * positive
            total += np.log(density).sum()
    return total


@pytest.mark.parametrize("skewed", [False, True])
def test_em_ends_at_a_maximum_of_the_marginal_likelihood(skewed, float64):
    data = gappy(skewed)
    result = jaxsct.fit(model_of([0, 1, 2], skewed), data, max_steps=3000, tol=1e-11)
    prior, emission = jax.device_get((result.value.prior, result.value.emission))
    base, skews = (emission.base, emission.skews) if skewed else (emission, 0 * SKEWS)
    found = [prior.weights, base.means, base.covariances, skews]
    best = exact_log_likelihood(found, data)
    assert result.history[-1] * (~data.mask).any(1).sum() == pytest.approx(best, abs=1e-4)
    assert np.diff(result.history).min() > -1e-12
    for place, direction in [(1, MEANS), (2, COVARIANCES), (3, SKEWS)][: 2 + skewed]:
        ahead, behind = (
            exact_log_likelihood([x + h * direction if i == place else x for i, x in enumerate(found)], data)
            for h in (1e-4, -1e-4)
        )
        assert abs(ahead - behind) / 2e-4 < 0.05


@pytest.mark.parametrize("skewed", [False, True])
def test_a_regression_uses_the_features_that_are_there(skewed):
    features = np.ma.array([[0.3, 1.0], [0.3, 7.0], [7.0, 7.0]], mask=[[0, 0], [0, 1], [1, 1]])
    summary = jax.jit(lambda predictive: (predictive.mean(), predictive.sd(), predictive.cdf(0.2)))
    found = np.array(summary(model_of([0, 1, 2], skewed).regress(features)))
    for row, channels in enumerate([[0, 1, 2], [0, 1]]):
        expected = summary(model_of(channels, skewed).regress(features.data[row : row + 1, : 2 - row]))
        np.testing.assert_allclose(found[:, row], np.ravel(expected), atol=1e-5)
    assert found[0, 2] == pytest.approx(
        WEIGHTS @ (MEANS + skewed * SKEWS * np.sqrt(2 / np.pi))[:, 0], abs=1e-5
    )


def test_masked_values_are_never_fitted(key):
    data = gappy()
    model = jaxsct.fit_shards(
        jaxsct.gmm(data, 2, key=key), [data[:300], data[300:].compressed()[:9].reshape(3, 3)]
    ).value
    np.testing.assert_allclose(model.prior.weights @ model.emission.means, data[:300].mean(0), atol=0.12)

    rows = np.ma.array(data.filled(0), mask=np.repeat(data.mask.any(1), 3))
    volume = Voxels.from_volume(rows.reshape(20, 20, 1, 3), order="raster")
    assert eqx.tree_equal(volume.weights, Voxels(rows).weights) and not volume.missing
    np.testing.assert_array_equal(volume.weights, ~data.mask.any(1))
    with pytest.raises(InputError, match="masked entries"):
        jaxsct.forward_backward(np.ones(3) / 3, np.eye(3), data)
    with pytest.raises(InputError, match="channel 1 is missing in every voxel"):
        jaxsct.gmm(np.ma.array(data.data, mask=np.tile([0, 1, 0], VOXELS)), 2, key=key)
