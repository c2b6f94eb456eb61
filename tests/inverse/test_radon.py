"""Tomography, against line integrals in closed form and against scikit-image."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from skimage.transform import iradon, radon

from jaxsct import InputError
from jaxsct import inverse as inv

HALF_TURN = np.linspace(0, np.pi, 90, endpoint=False)


def blob(shape, centre=(6, -9), width=4.0):
    rows, columns = np.ix_(*(np.arange(size) - size // 2 for size in shape))
    return np.exp(-((rows - centre[0]) ** 2 + (columns - centre[1]) ** 2) / (2 * width**2))


def error(found, true):
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize("shape", [(48, 65), (61, 50)])
def test_the_projections_of_a_gaussian_are_gaussians(shape):
    angles = np.r_[np.random.default_rng(0).uniform(-7, 7, 20), np.arange(8) * np.pi / 4]
    operator = inv.Radon(shape, angles)
    distances = np.arange(operator.bins)[:, None] - operator.bins // 2
    true = 4 * (2 * np.pi) ** 0.5 * np.exp(-((distances + 9 * np.cos(angles) + 6 * np.sin(angles)) ** 2) / 32)
    assert error(operator(blob(shape)), true) < 0.005


def test_it_agrees_with_scikit_image_there_and_back():
    x, operator = blob((64, 64)) + (blob((64, 64), (-5, 3), 12) > 0.5), inv.Radon((64, 64), HALF_TURN)
    theirs = radon(x, np.degrees(HALF_TURN), circle=False)
    assert error(operator(x), theirs) < 0.005
    assert error(operator.filtered_back_projection(theirs), iradon(theirs, circle=False)) < 1e-3


@settings(max_examples=2)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_the_adjoint_is_the_transpose_and_no_weight_is_negative(rows, columns, seed):
    angles = np.r_[np.random.default_rng(seed).uniform(-7, 7, 4), 0, np.pi / 4, np.pi / 2]
    operator, pixels = inv.Radon((rows, columns), angles), rows * columns
    matrix = np.reshape(operator(np.eye(pixels).reshape(-1, rows, columns)), (pixels, -1))
    back = operator.adjoint(1j * np.eye(matrix.shape[1]).reshape(-1, operator.bins, len(angles)))
    np.testing.assert_allclose(np.reshape(back, (-1, pixels)), 1j * matrix.T, atol=1e-5)
    assert matrix.min() >= 0


def test_back_projection_weighs_uneven_angles_and_whole_turns():
    x, crowded = blob((48, 48), (3, -4)), np.pi * np.linspace(0, 1, 90, endpoint=False) ** 2
    for angles in HALF_TURN, 2 * HALF_TURN, crowded, 1.9416 * np.arange(90):
        operator = inv.Radon(x.shape, angles)
        assert error(operator.filtered_back_projection(operator(x)), x) < 0.025
    # Without a third of the angles, a round object loses a third of its height.
    wedge = inv.Radon(x.shape, 2 * HALF_TURN / 3)
    assert wedge.filtered_back_projection(wedge(x)).max() == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.long
def test_total_variation_recovers_an_image_from_few_views():
    x = (blob((48, 48), (3, -4), 8) > 0.5) + (blob((48, 48), (-8, 7), 5) > 0.5) / 2
    operator = inv.Radon(x.shape, HALF_TURN[::9])
    found = inv.admm(
        operator,
        operator(x),
        inv.Term(inv.Gradient(), inv.Laplace(0.3, isotropic=True)),
        tol=3e-3,
        max_steps=300,
    )
    assert found.converged
    assert error(found.value, x) < 0.1 * error(operator.filtered_back_projection(operator(x)), x)


@pytest.mark.long
def test_with_attenuation_and_poisson_it_reaches_scipys_optimum():
    x = 5.0 * (blob((24, 24), (0, 0), 7) > 0.5) + 9 * blob((24, 24), (3, 2), 2)
    operator = inv.Radon(x.shape, HALF_TURN[::3])
    scanner = inv.Mask(jnp.exp(-operator(0.04 * (x > 1)))) @ operator
    counts = np.random.default_rng(0).poisson(scanner(x))
    terms = [inv.Term(scanner, inv.Poisson(counts)), inv.Term(inv.Gradient(), inv.Gaussian(0.1))]
    cost = jax.jit(jax.value_and_grad(lambda flat: sum(term.value(flat.reshape(x.shape)) for term in terms)))
    bounds = [(1e-6, None)] * x.size
    true = minimize(
        lambda flat: [np.float64(each) for each in cost(flat)], np.ones(x.size), jac=True, bounds=bounds
    ).x
    terms.append(inv.Term(inv.Identity(), inv.NonNegative()))
    found = inv.admm(inv.Mask(0.0), 0 * x, terms, start=np.ones(x.shape), tol=1e-3, max_steps=500)
    assert found.converged and error(found.value.ravel(), true) < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inv.Radon((8, 8, 8), HALF_TURN), "two axes"),
        (lambda: inv.Radon((8, 8), [0, np.nan]), "each angle"),
        (lambda: inv.Radon((8, 8), np.arange(180)), "in degrees"),
        (lambda: inv.Radon((8, 8), HALF_TURN)(np.ones((4, 16))), r"shape \(8, 8\)"),
        (
            lambda: inv.Radon((8, 8), HALF_TURN).filtered_back_projection(np.ones((90, 12))),
            r"shape \(12, 90\)",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
