"""The proximal gradient iteration, with or without momentum and subband step sizes."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsct.core.errors import InputError
from jaxsct.core.implicit import differentiable_fixed_point, stepwise_only
from jaxsct.core.loop import Info, Result, iterate
from jaxsct.inverse.arrays import chirp, inner, norm, power_iteration, ratio, root, select, squared, times
from jaxsct.inverse.operators.base import Identity, Operator
from jaxsct.inverse.operators.wavelets import Wavelet
from jaxsct.inverse.potentials.base import Pointwise, Potential, Term
from jaxsct.inverse.solvers.dual_prox import DualProx
from jaxsct.inverse.solvers.misfit import Quadratic, unsettled_share
from jaxsct.inverse.solvers.problem import Task, first_guess, terms_on_domain

_FIRST_POWER_STEPS, _POWER_STEPS = 3, 20
_EASY_BEND, _BOLDER, _SETTLING = 0.7, 1.15, 1e-4
"""A step grows by _BOLDER while it meets less than _EASY_BEND of the curvature that it can take."""
_MOMENTUM_FOR_DERIVATIVES, _LEAST_TANGENT_STEPS = 0.9, 2000
"""The derivatives' steps are more cautious, so they can need far more than the run did."""
_SHORT_RUN = 50
"""The derivatives of so few steps cannot have grown unstable."""


class _Problem(NamedTuple):
    """The problem in terms of the coefficients Lx if L is orthogonal, and otherwise of x."""

    data: Quadratic
    prior: Potential | DualProx
    shares: Array
    """The step size of each coefficient, relative to the others'."""

    def step_size(self, like: Array, power_steps: int) -> Float[Array, ""]:
        """About the inverse of the largest eigenvalue of √shares AᴴA √shares."""
        scale, operator = jnp.sqrt(self.shares), self.data.operator
        top = power_iteration(
            lambda x: times(operator.gram(times(x, scale)), scale), chirp(like), power_steps
        )
        return 1 / jnp.where(norm(top) > 0, 1.05 * norm(top), 1)

    def advance(
        self, point: Array, gradient: Array, step: Array, slope: Any
    ) -> tuple[Array, Any, Array, Array]:
        """The next point, the slope that `DualProx` carries, Φ there, and how far Φ is from being exact."""
        target = point - times(gradient, step)
        if isinstance(self.prior, Potential):
            point = self.prior.prox(target, step)
            return point, None, self.prior.value(point), jnp.zeros(())
        point, slope, coefficients = self.prior(target, step, slope)
        value = self.prior.term.value(point)
        return point, slope, value, jnp.abs(value - self.prior.term.potential.value(coefficients))


class _Point(NamedTuple):
    x: Array
    gradient: Array


class _State(NamedTuple):
    now: _Point
    before: _Point
    slope: Array | None
    speed: Float[Array, ""]
    objective: Float[Array, ""]
    step_size: Float[Array, ""]


@eqx.filter_jit
def descend(task: Task, name: str, stepwise: bool) -> Result[Array]:
    """`name` is "ISTA", "FISTA" or "FWISTA"."""
    operator, y, (term,), start, max_steps, tol = task
    like = operator.adjoint(y)
    bands = _bands(term, like) if name == "FWISTA" else None
    x, form = first_guess(start, like), term.operator.gram_form(like)
    point = term.operator(x)
    if form.exact and form.values.size == 1 and point.size == like.size and point.dtype == like.dtype:
        synthesis, prior, slope = term.operator.H * (1 / form.values.reshape(())), term.potential, None
    elif term.potential.convex is False:
        raise InputError(f"{name} needs an orthogonal operator or a convex potential; `admm` takes any Term")
    else:
        synthesis, prior = Identity(), DualProx(terms_on_domain([term], like)[0], like)
        point, slope = x, jnp.zeros_like(point)
    data = Quadratic(operator @ synthesis, y)
    gains = 1.0 if bands is None else _band_gains(stepwise_only(data.operator, stepwise), point, bands)
    problem = _Problem(data, prior, jnp.ones(()) / gains)
    looped, point, cost = stepwise_only((problem, point, term.value(x)), stepwise)
    here, one = _Point(point, looped.data.gradient(point)), jnp.ones((), point.real.dtype)
    objective = looped.data.value(*here) + cost
    first = _State(here, here, slope, one, one * objective, looped.step_size(point, _FIRST_POWER_STEPS))
    step = _Step(name != "ISTA", term.potential.convex)
    result = iterate(step, first, looped, max_steps=max_steps, tol=tol, checkpointed=stepwise)
    last = result.value
    if stepwise and max_steps <= _SHORT_RUN:
        return result.with_value(synthesis(last.now.x))
    moved = ratio(norm(last.now.x - last.before.x), norm(last.now.x)) if stepwise else None
    # The fixed point's derivatives take steps of one size, which must be stable in every direction.
    given = problem, jax.lax.stop_gradient(jnp.minimum(looped.step_size(point, _POWER_STEPS), last.step_size))
    points = last.now.x, last.now.x, last.slope
    limits = {"max_steps": max(max_steps, _LEAST_TANGENT_STEPS), "tol": tol}
    point = differentiable_fixed_point(_steady_step, points, given, residual=moved, **limits)[0]
    return result.with_value(synthesis(point))


class _Step(eqx.Module):
    """A step that meets more curvature than its size allows is undone, and the size is cut."""

    momentum: bool
    convex: bool | Array

    def __call__(self, state: _State, problem: _Problem) -> tuple[_State, Info]:
        speed, step = (1 + jnp.sqrt(1 + 4 * state.speed**2)) / 2, state.step_size * problem.shares
        push = (state.speed - 1) / speed if self.momentum else 0.0
        # The gradient is affine, so it extrapolates too: one use of A serves the step and the objective.
        ahead = _Point(*(now + times(now - before, push) for now, before in zip(*state[:2], strict=True)))
        x, slope, prior, inexact = problem.advance(*ahead, step, state.slope)
        new, move = _Point(x, problem.data.gradient(x)), x - ahead.x
        imbalance, misfit = times(move, 1 / step), problem.data.value(*new)
        rounding = jnp.finfo(x.dtype).eps * norm(times(x, 1 / step))
        bend = inner(move, new.gradient - ahead.gradient) - 4 * rounding * norm(move)
        bend = ratio(bend, inner(move, imbalance))
        change = ratio(norm(move), jnp.maximum(norm(x), norm(ahead.x)))
        bolder = self.momentum & self.convex & (bend < _EASY_BEND) & (change > _SETTLING)
        opposed = inner(imbalance, x - state.now.x) < 0
        size = state.step_size * jnp.where(bolder, _BOLDER, 1)
        taken = _State(new, state.now, slope, jnp.where(opposed, 1, speed), misfit + prior, size)
        undone = state._replace(step_size=state.step_size / jnp.maximum(bend, 1 / _EASY_BEND))
        state = select(bend > 1, undone, taken)
        # What rounding may hide must be small, and what can be seen far smaller.
        hidden, seen = (
            unsettled_share(prior, misfit, norm(imbalance) + each, norm(new.gradient), inexact)
            for each in (rounding, 0)
        )
        residual = jnp.max(jnp.array([change, hidden**2 / 10, seen / 300]))
        return state, Info(state.objective, jnp.where(bend > 1, jnp.inf, residual))


def _steady_step(points: tuple[Array, Array, Any], given: tuple[_Problem, Array]) -> tuple[Array, Array, Any]:
    (now, before, slope), (problem, size) = points, given
    ahead = now + times(now - before, _MOMENTUM_FOR_DERIVATIVES)
    new, slope, *_ = problem.advance(ahead, problem.data.gradient(ahead), size * problem.shares, slope)
    return new, now, slope


def _bands(term: Term, like: Array) -> Array:
    if not (isinstance(term.operator, Wavelet) and isinstance(term.potential, Pointwise)):
        raise InputError("FWISTA needs a Term of a Wavelet and a pointwise potential")
    return jnp.broadcast_to(term.operator.bands(like.shape), like.shape)


def _band_gains(operator: Operator, like: Array, bands: Array) -> Array:
    """How much AᴴA can magnify each subband: a power iteration that normalises each band by itself."""

    def lengths(vector: Array) -> Array:
        return root(jnp.zeros(bands.size, like.real.dtype).at[bands].add(squared(vector)))[bands]

    gains = lengths(power_iteration(operator.gram, chirp(like), _POWER_STEPS // 2, lengths))
    return jnp.maximum(gains, 1e-4 * jnp.max(gains))
