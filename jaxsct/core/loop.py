"""The one iteration loop. Every iterative method is a pure `step(state, data) -> (state, Info)`."""

import dataclasses
import enum
import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, ScalarLike

from jaxsct.core.errors import InputError, NumericalError
from jaxsct.core.tracing import is_concrete, network_jit

State = TypeVar("State")
Value = TypeVar("Value")
Outcome = TypeVar("Outcome", bound="Result")


class Status(enum.IntEnum):
    """Why a loop stopped. A `Result` holds it as an integer array, so that `vmap` works."""

    CONVERGED = 0
    MAX_STEPS = 1
    NOT_FINITE = 2
    OVER_CAPACITY = 3
    """A state of fixed size, such as a support, was too small; the method itself reports this."""
    AMBIGUOUS = 4
    """A search ended on a support that fits little better than many wrong ones would by chance."""


class Info(NamedTuple):
    """What a step tells the loop.

    `objective` goes into the history. The loop has converged once `residual < tol`, or once the step
    says that it is `done`. With neither, the residual is the change of the objective since the step before.
    """

    objective: Float[Array, ""]
    residual: Float[Array, ""] | None = None
    done: Bool[Array, ""] | None = None


class Result(eqx.Module, Generic[Value]):
    """The outcome of a loop.

    `history` has one objective for each step taken. Under `jit` or `vmap` its length must be fixed,
    so there it is padded to `max_steps` with NaN.
    """

    value: Value
    status: Int[Array, ""]
    steps: Int[Array, ""]
    history: Float[Array, " steps"]

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.status == Status.CONVERGED

    def with_value(self, value: State) -> "Result[State]":
        """The same outcome, holding the part of the loop's state that callers want."""
        return Result(value, self.status, self.steps, self.history)


Step = Callable[[State, Any], tuple[State, Info]]


def iterate(
    step: Step[State],
    state: State,
    data: Any,
    *,
    max_steps: int,
    tol: ScalarLike = 0,
    name: str = "the iteration",
    checkpointed: bool = False,
) -> Result[State]:
    """Run `step` until it converges or has run `max_steps` times; with `tol=0`, only `done` ends it early.

    A NaN or infinite objective ends the loop. Outside `jit` that raises `NumericalError`, which
    speaks of the method as `name`; inside, it is the status `NOT_FINITE`.

    The loop is compiled once for each `step`, so pass a module-level function or an Equinox module,
    not a new closure on each call.

    `grad` passes through the steps only if they are `checkpointed`. It then keeps about 2√max_steps states,
    and takes each step three times.
    """
    advance = _advance_checkpointed if checkpointed else _advance
    return finish(advance(step, _begin(state, max_steps), data, *_limits(max_steps, tol)), name)


def drive(
    step: Step[State],
    state: State,
    source: Callable[[Result[State]], Any],
    *,
    max_steps: int,
    tol: ScalarLike = 0,
    chunk: int = 1,
    from_host: bool = False,
    callback: Callable[[Result[State]], None] | None = None,
    resume: Result[State] | None = None,
    name: str = "the iteration",
) -> Result[State]:
    """`iterate` from the host, `chunk` steps at a time, for progress, checkpoints and streaming.

    `source` gives the data of the next chunk from the result so far. `callback` sees that result after
    each chunk; passing it as `resume` continues the run exactly.

    With `from_host`, `source` gives the data of each step of a chunk in turn, and each step is a call of its
    own. A network needs that: on a CPU, a convolution's gradient is 30 times slower inside a compiled loop.
    """
    result = _begin(state, max_steps) if resume is None else resume
    while int(result.status) == Status.MAX_STEPS and (done := int(result.steps)) < max_steps:
        until, limit = _limits(min(done + chunk, max_steps), tol)
        if from_host:
            for data in source(result):
                result = _one_step(step, result, data, limit)
        else:
            result = _advance(step, result, source(result), until, limit)
        if callback is not None and int(result.status) != Status.NOT_FINITE:
            callback(result)
    return finish(result, name)


def finish(result: Outcome, name: str) -> Outcome:
    """Outside `jit`, raise on a numerical failure and trim the history.

    A solver that wraps `iterate` in a `jit` of its own calls this on what comes out.
    """
    if not is_concrete(result.status, result.history) or result.status.ndim:
        return result
    steps = int(result.steps)
    history = np.asarray(result.history)[:steps]  # in NumPy, as each new length would compile
    if int(result.status) == Status.NOT_FINITE:
        cause = "its input or start holds NaN, infinity or huge values" if steps <= 1 else "it diverged"
        raise NumericalError(f"{name} gave NaN or infinity at step {steps}: {cause}")
    return dataclasses.replace(result, history=jax.device_put(history))


def _begin(state: State, max_steps: int) -> Result[State]:
    if max_steps < 1:
        raise InputError(f"max_steps must be at least 1, not {max_steps}")
    status, steps = np.asarray([Status.MAX_STEPS, 0], np.int32)
    return Result(state, *jax.device_put((status, steps, np.full(max_steps, np.nan))))


def _limits(until: int, tol: ScalarLike) -> tuple[Any, Any]:
    """As arrays, so that new values do not compile again."""
    return np.asarray(until, np.int32), np.asarray(tol, float) if is_concrete(tol) else tol


@eqx.filter_jit
def _advance(
    step: Step[State], result: Result[State], data: Any, until: Int[Array, ""], tol: Float[Array, ""]
) -> Result[State]:
    arrays, static = eqx.partition(result, eqx.is_array)

    def unfinished(arrays: Result[State]) -> Bool[Array, ""]:
        return (arrays.status == Status.MAX_STEPS) & (arrays.steps < until)

    def take_step(arrays: Result[State]) -> Result[State]:
        return eqx.filter(_take_step(step, eqx.combine(arrays, static), data, tol), eqx.is_array)

    return eqx.combine(jax.lax.while_loop(unfinished, take_step, arrays), static)


@eqx.filter_jit
def _advance_checkpointed(
    step: Step[State], result: Result[State], data: Any, until: Int[Array, ""], tol: Float[Array, ""]
) -> Result[State]:
    """Only the last objective is carried, as a whole history in each checkpoint would outgrow the states."""
    arrays, static = eqx.partition(dataclasses.replace(result, history=result.history[:1]), eqx.is_array)
    nothing, length = result.history[0], math.isqrt(len(result.history))

    def take_step(arrays: Result[State]) -> tuple[Result[State], Array]:
        after = _take_step(step, eqx.combine(arrays, static), data, tol)
        return eqx.filter(after, eqx.is_array), after.history[0]

    def attempt(arrays: Result[State], _: None) -> tuple[Result[State], Array]:
        unfinished = (arrays.status == Status.MAX_STEPS) & (arrays.steps < until)
        return jax.lax.cond(unfinished, take_step, lambda arrays: (arrays, nothing), arrays)

    def stretch(arrays: Result[State], _: None) -> tuple[Result[State], Array]:
        return jax.lax.scan(eqx.filter_checkpoint(attempt), arrays, length=length)

    stretches = -(-len(result.history) // length)
    arrays, history = jax.lax.scan(eqx.filter_checkpoint(stretch), arrays, length=stretches)
    return dataclasses.replace(eqx.combine(arrays, static), history=history.ravel()[: len(result.history)])


def _take_step(step: Step[State], before: Result[State], data: Any, tol: Float[Array, ""]) -> Result[State]:
    state, info = step(before.value, data)
    objective, residual, done = Info(*info)
    if residual is None:
        previous = jnp.where(before.steps > 0, before.history.at[before.steps - 1].get(mode="clip"), jnp.inf)
        residual = jnp.abs(objective - previous) if done is None else jnp.inf
    converged = (residual < tol) | (False if done is None else done)
    status = jnp.where(converged, Status.CONVERGED, Status.MAX_STEPS)
    status = jnp.where(jnp.isfinite(objective) & ~jnp.isnan(residual), status, Status.NOT_FINITE)
    history = before.history.at[before.steps].set(objective, mode="clip")
    return Result(state, status.astype(jnp.int32), before.steps + 1, history)


_one_step = network_jit(_take_step)
