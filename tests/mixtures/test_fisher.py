import jax
import numpy as np
import pytest

import jaxsct
from jaxsct import Independent, Markov, Mixture, SkewNormal

WEIGHTS = np.array([0.2, 0.3, 0.5])


def test_one_class_has_the_textbook_errors(key):
    count, sds = 5000, np.array([300.0, 0.02])
    data = np.random.default_rng(0).normal([40, 1], sds, (count, 2))
    errors = jaxsct.standard_errors(jaxsct.gmm(data, 1, key=key), data).emission
    np.testing.assert_allclose(errors.means[0], data.std(0) / count**0.5, rtol=1e-3)
    np.testing.assert_allclose(np.diag(errors.covariances[0]), data.var(0) * (2 / count) ** 0.5, rtol=1e-3)


@pytest.mark.parametrize("kind", ["sgmm", "hmm"])
def test_the_information_agrees_with_finite_differences(kind, float64, gaussian, key):
    if kind == "hmm":
        model = Mixture(gaussian(), Markov.from_weights(WEIGHTS))
    else:
        model = Mixture(SkewNormal(gaussian(), np.ones((3, 2))), Independent(WEIGHTS))
    data, _ = model.sample(key, 600)  # two lanes
    information = jaxsct.fisher_information(model, data)
    at = jax.jit(Mixture.parameters)(model)
    value = jax.jit(lambda change: model.with_parameters(at + change).log_likelihood(data))
    for u, v in 1e-4 * np.random.default_rng(0).normal(size=(3, 2, len(information))):
        curvature = (value(u + v) - value(u - v) - value(v - u) + value(-u - v)) / 4
        assert u @ information @ v == pytest.approx(-float(curvature), rel=1e-3)


def test_errors_that_do_not_exist_are_announced():
    data = np.random.default_rng(0).normal(size=(5000, 2))
    far = Mixture(jaxsct.Gaussian([[9, 9]], np.eye(2)[None]), Independent([1]))
    with pytest.warns(jaxsct.InputWarning, match="are NaN"):
        jaxsct.standard_errors(far, data)
