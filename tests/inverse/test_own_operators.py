"""Operators that users write, with no adjoint or with a wrong one."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsct import InputError, check_gradients
from jaxsct import inverse as inv

RANDOM = np.random.default_rng(0)
DENSE = (RANDOM.normal(size=(8, 6)) + 1j * RANDOM.normal(size=(8, 6))).astype(np.complex64)
Y = (RANDOM.normal(size=8) + 1j * RANDOM.normal(size=8)).astype(np.complex64)


class Running(inv.Operator):
    def __call__(self, x):
        return jnp.cumsum(x)


class Steps(inv.Operator):
    def __call__(self, x):
        return jnp.diff(x.ravel())


class Dense(inv.Operator):
    shape: tuple = eqx.field(static=True, default=(2, 3))

    def __call__(self, x):
        return DENSE @ x.ravel()


def test_a_missing_adjoint_is_the_conjugate_transpose():
    np.testing.assert_allclose(Running().adjoint(Y), np.tri(8).T @ Y, atol=1e-5)
    for y in Y, Y.real:
        np.testing.assert_allclose(Dense().adjoint(y), (DENSE.conj().T @ y).reshape(2, 3), atol=1e-5)


def test_an_input_of_unknown_shape_is_asked_for():
    for operator in Steps(), Dense((5,)):
        with pytest.raises(InputError, match="field `shape`"):
            operator.adjoint(Y)


def test_a_solver_takes_them_for_the_data_and_without_a_shape_for_a_prior():
    steps = 2 * np.diff(np.eye(6), axis=0)
    true = np.linalg.solve(DENSE.conj().T @ DENSE + 0.5 * steps.T @ steps, DENSE.conj().T @ Y)
    np.testing.assert_allclose(inv.tikhonov(Dense(), Y, 0.5, 2 * Steps()).value.ravel(), true, atol=1e-3)


@pytest.mark.parametrize("x", [np.ones((2, 3)), np.ones((2, 3)) + 0j])
def test_a_wrong_adjoint_is_caught(x):
    def with_adjoint(adjoint):
        return type("Own", (Dense,), {"adjoint": lambda _, y: adjoint(y)})()

    check_gradients(with_adjoint(lambda y: (DENSE.conj().T @ y).reshape(2, 3)), x)
    for wrong in DENSE.T, 1.02 * DENSE.conj().T:
        with pytest.raises(AssertionError, match="the adjoint of Own is wrong"):
            check_gradients(with_adjoint(lambda y, wrong=wrong: (wrong @ y).reshape(2, 3)), x)
    with pytest.raises(AssertionError, match=r"the shape \(6,\)"):
        check_gradients(with_adjoint(lambda y: DENSE.conj().T @ y), x)


def test_an_operator_that_is_not_linear_is_caught():
    with pytest.raises(AssertionError, match="not linear"):
        check_gradients(type("Own", (inv.Operator,), {"__call__": lambda _, x: jnp.sin(x)})(), np.ones(4))
