"""ISTA, FISTA and FWISTA: one proximal gradient step, with or without momentum and subband step sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.errors import InputError
from jaxsct.core.implicit import differentiable_fixed_point, without_derivatives
from jaxsct.core.loop import Info, Result, finish, iterate
from jaxsct.inverse.arrays import energy, inner, norm, power_iteration, ratio, squared, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.wavelets import Wavelet
from jaxsct.inverse.potentials.base import Pointwise, Potential, Term
from jaxsct.inverse.solvers.admm import admm
from jaxsct.inverse.solvers.misfit import Quadratic
from jaxsct.inverse.solvers.problem import as_arrays, as_terms, first_guess

_POWER_STEPS = 20
_MOMENTUM_FOR_DERIVATIVES = 0.9


def ista(operator: Operator, y: Any, term: Term | Sequence[Term], **options: Any) -> Result[Array]:
    """`fista` without momentum: slower, but no step raises the objective."""
    return _run("ISTA", operator, y, term, **options)


def fista(operator: Operator, y: Any, term: Term | Sequence[Term], **options: Any) -> Result[Array]:
    """Minimise ‖y − Ax‖² / 2 + Φ(Lx) for one term with an orthogonal L (Beck and Teboulle, 2009).

    The momentum restarts whenever it opposes the step (O'Donoghue and Candès, 2015). The options are
    `start`, `max_steps` (2000) and `tol` (1e-6), which bounds the relative length of the last step.
    """
    return _run("FISTA", operator, y, term, **options)


def fwista(operator: Operator, y: Any, term: Term | Sequence[Term], **options: Any) -> Result[Array]:
    """`fista` with a step size for each subband of a `Wavelet` (Guerquin-Kern et al., 2011).

    It gains where A damps fine scales, as blurs and radial scans do.
    """
    return _run("FWISTA", operator, y, term, **options)


class _Problem(NamedTuple):
    """The problem in terms of the coefficients Lx."""

    data: Quadratic
    potential: Potential
    step_size: Array


class _State(NamedTuple):
    point: Array
    gradient: Array
    previous_point: Array
    previous_gradient: Array
    speed: Float[Array, ""]


def _run(
    name: str,
    operator: Operator,
    y: Any,
    term: Term | Sequence[Term],
    start: ArrayLike | None = None,
    max_steps: int = 2000,
    tol: ArrayLike = 1e-6,
) -> Result[Array]:
    term, *others = as_terms(term)
    if others:
        raise InputError(f"{name} takes one Term; `admm` takes any number")
    if start is None and not term.potential.convex:
        start = admm(operator, y, term, max_steps=1).value  # its continuation
    y, first, limit = as_arrays(y, start, tol)
    return finish(_solve(name, operator, y, term, first, max_steps, limit), name)


@eqx.filter_jit
def _solve(
    name: str, operator: Operator, y: Any, term: Term, start: Array | None, max_steps: int, tol: Array
) -> Result[Array]:
    like = operator.adjoint(y)
    point, form = term.operator(first_guess(start, like)), term.operator.gram_form(like)
    if not (form.exact and form.values.size == 1 and point.size == like.size and point.dtype == like.dtype):
        raise InputError(f"{name} needs an orthogonal operator in its Term; `admm` takes any")
    synthesis = term.operator.H * (1 / form.values.reshape(()))
    data = Quadratic(operator @ synthesis, y)
    bands = _bands(term, like) if name == "FWISTA" else None
    problem = _Problem(data, term.potential, _step_size(without_derivatives(data.operator), point, bands))
    frozen, point = without_derivatives((problem, point))
    gradient = frozen.data.gradient(point)
    first = _State(point, gradient, point, gradient, jnp.ones((), point.real.dtype))
    result = iterate(_Step(name != "ISTA"), first, frozen, max_steps=max_steps, tol=tol)
    last = result.value.point, result.value.point
    point, _ = differentiable_fixed_point(_steady_step, last, problem, max_steps=max_steps, tol=tol)
    return result.with_value(synthesis(point))


class _Step(eqx.Module):
    momentum: bool

    def __call__(self, state: _State, problem: _Problem) -> tuple[_State, Info]:
        speed = (1 + jnp.sqrt(1 + 4 * state.speed**2)) / 2
        push = (state.speed - 1) / speed if self.momentum else 0.0
        ahead = state.point + times(state.point - state.previous_point, push)
        # The gradient is affine, so it extrapolates too: one use of A serves the step and the objective.
        point = _descend(
            ahead, state.gradient + times(state.gradient - state.previous_gradient, push), problem
        )
        gradient = problem.data.gradient(point)
        opposed = inner(times(ahead - point, 1 / problem.step_size), point - state.point) > 0
        objective = problem.data.value(point, gradient) + problem.potential.value(point)
        residual = jnp.sqrt(ratio(energy(point - ahead), jnp.maximum(energy(point), energy(ahead))))
        state = _State(point, gradient, state.point, state.gradient, jnp.where(opposed, 1, speed))
        return state, Info(objective, residual)


def _descend(point: Array, gradient: Array, problem: _Problem) -> Array:
    return problem.potential.prox(point - times(gradient, problem.step_size), problem.step_size)


def _steady_step(points: tuple[Array, Array], problem: _Problem) -> tuple[Array, Array]:
    ahead = points[0] + times(points[0] - points[1], _MOMENTUM_FOR_DERIVATIVES)
    return _descend(ahead, problem.data.gradient(ahead), problem), points[0]


def _bands(term: Term, like: Array) -> Array:
    if not (isinstance(term.operator, Wavelet) and isinstance(term.potential, Pointwise)):
        raise InputError("FWISTA needs a Term of a Wavelet and a pointwise potential")
    return jnp.broadcast_to(term.operator.bands(like.shape), like.shape)


def _step_size(operator: Operator, like: Array, bands: Array | None) -> Array:
    """Steps s for which √s AᴴA √s has no eigenvalue above 1, by power iteration from a fixed random start."""
    probe = jax.random.normal(jax.random.key(0), like.shape, like.dtype)
    steps = jnp.ones(()) if bands is None else 1 / _band_gains(operator, probe, bands)
    scale = jnp.sqrt(steps)
    top = power_iteration(lambda x: times(operator.gram(times(x, scale)), scale), probe, _POWER_STEPS)
    return steps / jnp.where(norm(top) > 0, 1.05 * norm(top), 1)  # the iteration comes from below


def _band_gains(operator: Operator, probe: Array, bands: Array) -> Array:
    """How much AᴴA can magnify each subband: a power iteration that normalises each band by itself."""

    def lengths(vector: Array) -> Array:
        return jnp.sqrt(jnp.zeros(bands.size, probe.real.dtype).at[bands].add(squared(vector)))[bands]

    gains = lengths(power_iteration(operator.gram, probe, _POWER_STEPS // 2, lengths))
    return jnp.maximum(gains, 1e-4 * jnp.max(gains))
