import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError
from jaxsct import inverse as inv


def saturating(magnitude):
    return magnitude**2 / (0.1 + magnitude**2)


# Name: the potential for a weight and a shape parameter in (0, 1], and its cost written out again.
CASES = {
    "gaussian": (lambda w, s: inv.Gaussian(w), lambda m, w, s: w * m**2 / 2),
    "laplace": (lambda w, s: inv.Laplace(w), lambda m, w, s: w * m),
    "student": (lambda w, s: inv.Student(w, s, 4.0), lambda m, w, s: 2.5 * w * np.log1p((m / s) ** 2)),
    "cauchy": (lambda w, s: inv.Cauchy(w, s), lambda m, w, s: w * np.log1p((m / s) ** 2)),
    "lp": (lambda w, s: inv.Lp(w, s), lambda m, w, s: w * m**s),
    "l0": (lambda w, s: inv.Lp(w, 0.0), lambda m, w, s: w * (m > 0)),
    "spike-slab": (lambda w, s: inv.SpikeSlab(w, s), lambda m, w, s: w * m + s * (m > 0)),
    "custom": (lambda w, s: inv.Custom(w, saturating), lambda m, w, s: w * saturating(m)),
}
POINTS = np.linspace(-6, 6, 121, dtype=np.float32)
GRID = np.concatenate([[0], np.geomspace(1e-6, 6, 4000)])
evaluate = eqx.filter_jit(lambda potential, v, step: (potential.prox(v, step), potential.value(v)))


@pytest.mark.parametrize("name", CASES)
@given(st.floats(0.01, 3), st.floats(0.001, 1), st.floats(0.1, 2))
def test_prox_is_the_global_minimum(name, weight, shape, step):
    build, cost = CASES[name]
    found, value = evaluate(build(weight, shape), POINTS, np.float32(step))
    found, sizes = np.asarray(found, float), np.abs(POINTS).astype(float)
    ours = (found - POINTS) ** 2 / 2 + step * cost(np.abs(found), weight, shape)
    brute = ((GRID - sizes[:, None]) ** 2 / 2 + step * cost(GRID, weight, shape)).min(1)
    assert np.all(ours <= brute + 1e-5)
    assert value == pytest.approx(cost(sizes, weight, shape).sum(), rel=1e-4)


def test_grouped_complex_prox_shrinks_the_length_and_keeps_the_direction():
    v = np.array([[3j, 0.1, 0], [4, 0.1j, 0]], np.complex64)
    found, value = evaluate(inv.Laplace(2.0, isotropic=True), v, np.float32(0.5))
    np.testing.assert_allclose(found, [[2.4j, 0, 0], [3.2, 0, 0]], atol=1e-6)
    assert value == pytest.approx(2 * (5 + 0.02**0.5))


def test_constraints_project():
    v = np.array([4.0, -3.0], np.float32)
    np.testing.assert_array_equal(inv.NonNegative().prox(v, 1.0), [4, 0])
    np.testing.assert_allclose(evaluate(inv.Ball(2.5, [1.0, 1.0]), v, 1.0)[0], [2.5, -1])
    np.testing.assert_allclose(evaluate(inv.Ball(9.0, [1.0, 1.0]), v, 1.0)[0], v)


@pytest.mark.parametrize("name", ["student", "lp", "custom"])
def test_searched_proxes_have_derivatives(name):
    def shrunk(p):
        return jnp.sum(CASES[name][0](p[0], p[1]).prox(p[2] * jnp.array([0.0, 0.05, 1.0]), 0.5))

    point = np.array([0.4, 0.6, 2.0], np.float32)
    both = jax.jit(jax.value_and_grad(shrunk))
    differences = [
        (both(point + h)[0] - both(point - h)[0]) / 0.02 for h in np.eye(3, dtype=np.float32) / 100
    ]
    np.testing.assert_allclose(both(point)[1], differences, atol=2e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda: inv.Laplace(-1.0),
        lambda: inv.Laplace(np.nan),
        lambda: inv.Student(1.0, 0.0),
        lambda: inv.Lp(1.0, 1.5),
        lambda: inv.SpikeSlab(1.0, -1.0),
    ],
)
def test_impossible_parameters_are_refused(build):
    with pytest.raises(InputError, match="must"):
        build()


@given(st.integers(0, 50), st.floats(0.01, 20))
def test_the_poisson_prox_is_the_minimum(count, step):
    found, value = evaluate(inv.Poisson(np.full(121, count / 10)), POINTS, np.float32(step))

    def cost(u):
        return (
            u - count / 10 + scipy.special.xlogy(count / 10, count / 10) - scipy.special.xlogy(count / 10, u)
        )

    grid, found = np.append(GRID, np.linspace(6, 12, 100)), np.asarray(found, float)
    brute = ((grid - POINTS[:, None]) ** 2 / 2 + step * cost(grid)).min(1)
    assert np.all((found - POINTS) ** 2 / 2 + step * cost(found) <= brute + 1e-4)
    assert value == pytest.approx(
        cost(POINTS[POINTS > 0]).sum() + np.sum(POINTS[POINTS <= 0] - count / 10), abs=1e-2
    )


def test_the_low_rank_prox_shrinks_the_singular_values_of_each_block(float64):
    random = np.random.default_rng(0)
    v, nudge = random.normal(size=(2, 5, 6, 7)) + 1j * random.normal(size=(2, 5, 6, 7))
    v[:, 4:, 4:] = 0  # all its singular values repeat
    expected, total = v.copy(), 0
    for rows, columns in itertools.product([slice(4), slice(4, None)], repeat=2):
        block = expected[:, rows, columns]
        left, singular, right = np.linalg.svd(block.reshape(5, -1), full_matrices=False)
        block[...] = (left * np.maximum(singular - 3, 0) @ right).reshape(block.shape)
        total += singular.sum()
    found, value = evaluate(inv.LocallyLowRank(2.0, 4), v, np.float64(1.5))
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert value == pytest.approx(2 * total)

    @jax.jit
    def along(t):
        return jax.jvp(lambda t: inv.LocallyLowRank(2 + t, 4).prox(v + t * nudge, 1.5), (t,), (1.0,))

    np.testing.assert_allclose(along(0.0)[1], (along(1e-6)[0] - along(-1e-6)[0]) / 2e-6, atol=1e-6)
