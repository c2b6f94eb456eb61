"""Derivatives of runs that have not converged, and of those whose linear step is inexact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import unrolled
from jaxsct import inverse as inv

long = pytest.mark.long
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("admm, with a median", 40),
        ("tikhonov", 5),
        *(
            pytest.param(*case, marks=long)
            for case in [
                ("admm, with a radius", 5),
                ("admm, with CG", 40),
                ("admm, not convex", 2000),
                ("fwista", 60),
                ("fista, total variation", 1),
                ("irls", 40),
                ("irwl1", 5),
                ("fit", 5),
            ]
        ),
    ],
)
def test_a_fixed_number_of_steps_has_their_gradient(name, steps, float64):
    """`python -m benchmarks.unrolled` does this for every solver and length."""
    assert unrolled.error(unrolled.gradient(name, steps)) < 1e-5


@long
def test_a_run_that_is_cut_short_has_the_gradient_of_its_steps_in_each_lane(float64):
    def solve(weight):
        result = inv.tikhonov(inv.Matrix(unrolled.MATRIX), unrolled.Y, weight, inv.Gradient(), max_steps=5)
        return result.value @ unrolled.TARGET, result.converged

    weights, mapped = np.array([0.1, 1e4]), jax.jit(jax.vmap(jax.value_and_grad(solve, has_aux=True)))
    (_, converged), slopes = mapped(weights)
    assert converged.tolist() == [False, True]
    above, below = (mapped(weights * each)[0][0] for each in (1 + 1e-4, 1 - 1e-4))
    np.testing.assert_allclose(slopes, (above - below) / (2e-4 * weights), rtol=1e-3)
    assert jax.grad(solve, has_aux=True)(0.1)[0] == pytest.approx(slopes[0])


@pytest.mark.parametrize("tol", [pytest.param(1e-6, marks=long), 0])
def test_conjugate_gradients_have_the_exact_derivative_of_an_ill_conditioned_problem(tol):
    """Far past convergence too, where the residual would underflow."""
    differences = np.roll(np.eye(32), 1, 0) - np.eye(32)
    rough = differences.T @ differences

    @jax.jit
    @jax.grad
    def slope(weight, matrix, y):
        return inv.tikhonov(inv.Matrix(matrix), y, weight, inv.Gradient(), tol=tol).value[0]

    for random in map(np.random.default_rng, range(6)):
        matrix, y = random.normal(size=(24, 32)) * random.uniform(0.02, 0.6, 32), random.normal(size=24)
        system = matrix.T @ matrix + 0.02 * rough
        expected = -np.linalg.solve(system, rough @ np.linalg.solve(system, matrix.T @ y))
        assert slope(0.02, matrix, y) == pytest.approx(expected[0], abs=3e-3 * np.abs(expected).max())


def test_a_non_convex_run_stays_where_it_settled():
    run = unrolled.solvers(jnp.zeros(4))["admm, not convex"]
    np.testing.assert_allclose(run(tol=0).value, run().value, atol=1e-3)


def test_memory_grows_as_the_root_of_the_steps():
    def memory(steps):
        def loss(y):
            term = inv.Term(inv.Identity(), inv.Laplace(0.1))
            return inv.admm(inv.Identity(), y, term, max_steps=steps, tol=0, balance=False).value.sum()

        return jax.jit(jax.grad(loss)).lower(jnp.zeros(10_000)).compile().memory_analysis().temp_size_in_bytes

    assert memory(1600) < 4 * memory(100)


@pytest.mark.parametrize("scale", [0.7, pytest.param(np.linspace(0.5, 1, 3)[:, None], marks=long)])
def test_a_custom_potential_has_derivatives_in_what_it_closes_over(scale, float64):
    y = RANDOM.normal(size=(3, 4))

    def loss(scale):
        potential = inv.Custom(0.3, lambda m: (m / scale) ** 2 / 2, is_convex=True)
        limits = {"tol": 1e-8} if np.ndim(scale) else {"tol": 0, "max_steps": 3}
        return inv.ista(inv.Identity(), y, inv.Term(inv.Identity(), potential), **limits).value.sum()

    expected = jax.grad(lambda scale: (y / (1 + 0.3 / scale**2)).sum())(scale)
    np.testing.assert_allclose(jax.grad(loss)(scale), expected, rtol=1e-5 if np.ndim(scale) else 1e-2)
