"""B-splines against SciPy's and quadrature, and free knots against the spline that gave the samples."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import interpolate, optimize

from jaxsct import InputError, levy

X = np.arange(60.0)
TRUE = np.array([13.3, 30.62, 44.15, 1.0, -1.4, 0.8])


def test_cubic_bsplines_are_scipys_and_their_increments_are_the_knots_weights():
    rng, basis = np.random.default_rng(0), levy.BSplines(levy.Derivative(4), 2, 7, 0.5)
    coefficients, x = rng.normal(size=basis.size), np.append(rng.uniform(2, 7, 30), [2, 7])
    theirs = interpolate.BSpline(0.5 + 0.5 * np.arange(basis.size + 4), coefficients * 0.5**3, 3)
    np.testing.assert_allclose(basis.evaluate(coefficients, x), theirs(x), atol=1e-6)
    jumps = np.diff(theirs.derivative(3)(np.arange(2.25, 7, 0.5)))
    np.testing.assert_allclose(np.diff(coefficients, 4)[:-1], jumps, atol=1e-6)


def test_samples_through_an_aperture_are_weighted_means_with_an_adjoint():
    rng, basis = np.random.default_rng(0), levy.BSplines(levy.Differential(-0.7), 0, 6)
    coefficients, x, y = rng.normal(size=basis.size), np.array([0.8, 2.0, 3.33, 5.2]), rng.normal(size=4)
    fine = x[:, None] + 1.6 * (np.arange(0.5, 4000) / 4000 - 0.5)
    values = coefficients[fine.astype(int)] * np.exp(-0.7 * (fine % 1))
    sampling = basis.sampling(x, levy.Aperture(1.6, [1, 3]))
    np.testing.assert_allclose(
        sampling(coefficients), np.average(values, 1, np.repeat([1, 3], 2000)), atol=1e-3
    )
    assert sampling(coefficients) @ y == pytest.approx(float(coefficients @ sampling.adjoint(y)), rel=1e-5)


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_knots_come_back_from_exact_samples_anywhere(seed):
    rng = np.random.default_rng(seed)
    x, knots = X + rng.uniform(-0.4, 0.4, 60), TRUE[:3] + rng.uniform(-5, 5, 3)
    y = (x[:, None] - knots).clip(0) @ TRUE[3:] + 100 - x
    fit = levy.fit_spline(levy.Derivative(2), np.where(X == 3, np.nan, y), x=x)
    np.testing.assert_allclose([*fit.knots, *fit.weights], [*knots, *TRUE[3:]], atol=1e-5)
    np.testing.assert_allclose(fit.spline(x), y, atol=1e-3)


def test_jumps_are_placed_within_their_apertures():
    y = 5 + (X[:, None] - TRUE[:3] + 0.5).clip(0, 1) @ TRUE[3:]
    fit = levy.fit_spline(levy.Derivative(), y, 3, aperture=levy.Aperture(1.0))
    np.testing.assert_allclose(fit.knots, TRUE[:3], atol=1e-5)


@pytest.mark.long
def test_knots_in_noise_reach_the_cramer_rao_bound_that_the_fit_reports():
    def samples(point):
        return (X[:, None] - point[:3]).clip(0) @ point[3:]

    slopes = np.column_stack([optimize.approx_fprime(TRUE, samples, 1e-6), np.vander(X, 2)])
    bound, rng = 0.05 * np.linalg.norm(np.linalg.pinv(slopes)[:6], axis=1), np.random.default_rng(0)
    fits = [
        levy.fit_spline(levy.Derivative(2), samples(TRUE) + 0.05 * rng.normal(size=60), 3) for _ in range(20)
    ]
    errors = np.array([[*fit.knots, *fit.weights] for fit in fits]) - TRUE
    assert 0.7 < np.sqrt(np.mean((errors / bound) ** 2)) < 1.3
    reported = np.mean([[*fit.knots_sd, *fit.weights_sd] for fit in fits], axis=0)
    np.testing.assert_allclose(reported, bound, rtol=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: levy.fit_spline(levy.Derivative(), X), "give their Aperture"),
        (lambda: levy.fit_spline(levy.Derivative(2), X, 30), "allow only 19"),
        (lambda: levy.fit_spline(levy.Derivative(2), X, x=X[1:]), "one x each"),
        (lambda: levy.fit_spline(levy.Derivative(1.5), X), "whole order"),
        (lambda: levy.BSplines(levy.Derivative(2), 0, 5).sampling([0.1], levy.Aperture(1)), "must lie in"),
        (lambda: levy.BSplines(levy.Derivative(2), 0, 5).evaluate(X, 1.0), "there are 7 B-splines"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
