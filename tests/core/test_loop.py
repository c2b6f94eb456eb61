import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsct import Info, InputError, NumericalError, Status, iterate
from jaxsct.core.loop import drive


def heron(root, square):
    return (root + square / root) / 2, Info(root)


def test_it_stops_when_the_objective_stops_changing():
    result = iterate(heron, jnp.array(1.0), jnp.array(2.0), max_steps=50, tol=1e-2)
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.history, [1, 3 / 2, 17 / 12, 577 / 408], rtol=1e-6)
    assert result.steps == 4
    assert result.value == pytest.approx(2**0.5)


def test_zero_tolerance_runs_every_step():
    result = iterate(heron, jnp.array(1.0), jnp.array(4.0), max_steps=30, tol=0)
    assert (result.status, result.steps, len(result.history)) == (Status.MAX_STEPS, 30, 30)


def test_each_member_of_a_batch_stops_on_its_own():
    def solve(square):
        return iterate(heron, jnp.array(1.0), square, max_steps=8, tol=1e-3)

    result = jax.jit(jax.vmap(solve))(jnp.array([1.0, 1e12, jnp.nan]))
    assert result.status.tolist() == [Status.CONVERGED, Status.MAX_STEPS, Status.NOT_FINITE]
    assert result.steps.tolist() == [2, 8, 2]


def test_failures_raise_outside_jit():
    with pytest.raises(NumericalError, match="Heron's method gave NaN or infinity at step 2"):
        iterate(heron, jnp.array(0.0), jnp.array(2.0), max_steps=5, tol=0, name="Heron's method")
    with pytest.raises(InputError, match="max_steps"):
        iterate(heron, jnp.array(1.0), jnp.array(2.0), max_steps=0, tol=0)


def test_the_driver_matches_the_loop_and_resumes(count_compilations):
    start, square, seen = jnp.array(1.0), jnp.array(1e6), []
    whole = iterate(heron, start, square, max_steps=40, tol=1e-3)
    with count_compilations() as compiled:
        driven = drive(heron, start, lambda _: square, max_steps=40, tol=1e-3, chunk=4, callback=seen.append)
    resumed = drive(heron, start, lambda _: square, max_steps=40, tol=1e-3, resume=seen[1])
    assert [int(result.steps) for result in seen] == [4, 8, 12, int(whole.steps)]
    np.testing.assert_array_equal(driven.history, whole.history)
    np.testing.assert_array_equal(resumed.history, whole.history)
    assert sum("advance" in name for name in compiled) == 0


def test_a_step_that_says_when_it_is_done_is_not_stopped_by_a_flat_objective():
    def count(state, _):
        return state + 1, Info(jnp.zeros(()), done=state == 4)

    result = iterate(count, jnp.zeros((), int), None, max_steps=9, tol=1.0)
    assert result.converged and result.steps == 5
