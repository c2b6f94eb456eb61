"""Iteratively reweighted least squares and reweighted ℓ1: each bounds the prior by an easier one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.errors import InputError
from jaxsct.core.implicit import differentiable_fixed_point, stepwise_only
from jaxsct.core.loop import Info, Result, iterate
from jaxsct.inverse.arrays import norm, ratio, root
from jaxsct.inverse.operators.base import Mask, Operator
from jaxsct.inverse.potentials.base import Pointwise, Term
from jaxsct.inverse.potentials.nonconvex import SpikeSlab
from jaxsct.inverse.solvers.admm import admm
from jaxsct.inverse.solvers.admm_step import AdmmState, AdmmStep, Carry, advance
from jaxsct.inverse.solvers.continuation import as_laplace, with_potentials
from jaxsct.inverse.solvers.linear_steps import IterativeSolve
from jaxsct.inverse.solvers.misfit import Quadratic
from jaxsct.inverse.solvers.problem import Task, as_terms, first_guess, run, terms_on_domain
from jaxsct.inverse.solvers.splitting import Splitting, split

_INNER_STEPS, _CHECKING_STEPS = 15, 300
_SMOOTHING = 1e-5
"""Weights are taken this far from the kink at 0, relative to the largest coefficient."""
_SHRINKAGE = 0.7
_L1_STEP = AdmmStep(relaxation=1.8, balance=True, sweeps=_INNER_STEPS)


def irls(
    operator: Operator,
    y: Any,
    terms: Term | Sequence[Term],
    *,
    start: ArrayLike | None = None,
    max_steps: int = 500,
    tol: ArrayLike = 1e-5,
) -> Result[Array]:
    """Minimise ‖y − Ax‖² / 2 + Σ Φᵢ(Lᵢx) by quadratic bounds, with the weights Φ′(r) / r.

    r = √(|Lx|² + ε²), and ε shrinks from the largest coefficient to 1e-5 of it: a continuation from the
    Gaussian prior. `tol` bounds the relative change of x.
    """
    terms = as_terms(terms)
    if not all(_has_slope(term) for term in terms):
        raise InputError("IRLS needs potentials with a slope; `admm` takes constraints and SpikeSlab")
    return run("IRLS", _irls, Task(operator, y, terms, start, max_steps, tol))


def irwl1(
    operator: Operator,
    y: Any,
    terms: Term | Sequence[Term],
    *,
    start: ArrayLike | None = None,
    max_steps: int = 500,
    tol: ArrayLike = 1e-5,
) -> Result[Array]:
    """Minimise ‖y − Ax‖² / 2 + Σ Φᵢ(Lᵢx) by ℓ1 problems with the weights Φ′(|Lx|) (Candès et al., 2008).

    Those bound a concave profile, such as that of `Lp`, from above. Each step is some sweeps of `admm`,
    which also supplies the continuation at the start and takes any convex terms as they are.
    """
    terms = as_terms(terms)
    if not all(_has_slope(term) or term.potential.convex for term in terms):
        raise InputError("IRWL1 needs potentials with a slope; `admm` takes SpikeSlab")
    return run("IRWL1", _irwl1, Task(operator, y, terms, start, max_steps, tol))


def _has_slope(term: Term) -> bool:
    return isinstance(term.potential, Pointwise) and not isinstance(term.potential, SpikeSlab)


class _Squares(NamedTuple):
    data: Quadratic
    terms: tuple[Term, ...]


class _Reweighting(NamedTuple):
    x: Array
    smoothing: Float[Array, ""]
    change: Float[Array, ""]


@eqx.filter_jit
def _irls(task: Task, stepwise: bool) -> Result[Array]:
    operator, y, terms, start, max_steps, tol = task
    data = Quadratic(operator, y)
    like = data.back_projection
    problem = _Squares(data, terms_on_domain(terms, like))
    rough = ratio(like, jnp.max(operator.gram_form(like).values))
    x, looped = stepwise_only((first_guess(rough if start is None else start, like), problem), stepwise)
    first = _Reweighting(x, jnp.ones(()), jnp.full((), jnp.inf, x.real.dtype))
    limits = {"max_steps": max_steps, "tol": tol}
    result = iterate(_irls_step, first, (looped, tol, stepwise), checkpointed=stepwise, **limits)
    x, smoothing, change = result.value
    given = problem, smoothing, _INNER_STEPS, False
    return result.with_value(
        differentiable_fixed_point(_reweigh, x, given, residual=change if stepwise else None, **limits)
    )


def _irls_step(state: _Reweighting, given: tuple[_Squares, Array, bool]) -> tuple[_Reweighting, Info]:
    """Large weights can stall the inner solve, so a step that hardly moves is checked by a far longer one."""
    (old, smoothing, before), (problem, tol, stepwise) = state, given
    checking = before < tol

    def solve(steps: int | Array) -> Array:
        return _reweigh(old, (problem, smoothing, steps, stepwise))

    if stepwise:  # `grad` needs loops of known length
        x = jax.lax.cond(checking, lambda: solve(_CHECKING_STEPS), lambda: solve(_INNER_STEPS))
    else:
        x = solve(jnp.where(checking, _CHECKING_STEPS, _INNER_STEPS))
    objective = problem.data.value(x) + sum(term.value(x) for term in problem.terms)
    change = jnp.where(smoothing > _SMOOTHING, jnp.inf, ratio(norm(x - old), norm(x)))
    state = _Reweighting(x, jnp.maximum(_SHRINKAGE * smoothing, _SMOOTHING), jax.lax.stop_gradient(change))
    return state, Info(objective, jnp.where(checking, change, jnp.inf))


def _reweigh(x: Array, given: tuple[_Squares, Float[Array, ""], int | Array, bool]) -> Array:
    (data, terms), smoothing, steps, stepwise = given
    operators = [data.operator]
    for term in terms:
        assert isinstance(term.potential, Pointwise)
        magnitude = term.potential.magnitude(term.operator(x))
        size = root(magnitude**2 + (smoothing * jnp.max(magnitude)) ** 2)
        weights = term.potential.weight * ratio(term.potential.slope(jnp.where(size > 0, size, 1)), size)
        operators.append(Mask(root(weights)) @ term.operator)
    solve = IterativeSolve(tuple(operators), tuple(each.gram_form(x) for each in operators), steps, stepwise)
    return solve(data.back_projection, jnp.ones(len(operators), x.real.dtype), x)


@eqx.filter_jit
def _irwl1(task: Task, stepwise: bool) -> Result[Array]:
    operator, y, terms, start, max_steps, tol = task
    given, start = stepwise_only((task[:3], start), stepwise)
    state = admm(*given, start=start, max_steps=1, tol=0).state
    problem = split(operator, y, terms_on_domain(terms, state.x), None, 4)
    first, looped = Carry.begin(state), problem.for_loop(stepwise)
    result = iterate(_irwl1_step, first, looped, max_steps=max_steps, tol=tol, checkpointed=stepwise)
    last = result.value.state
    if stepwise:
        return result.with_value(last.x)
    limits = {"max_steps": _INNER_STEPS * max_steps, "tol": tol}
    return result.with_value(
        differentiable_fixed_point(_sweep, last[:3], (problem, last.penalties), **limits)[0]
    )


def _irwl1_step(carry: Carry, problem: Splitting) -> tuple[Carry, Info]:
    carry, info = _L1_STEP(carry, _bounded(problem, carry.state.splits))
    return carry, Info(problem.objective(*carry.state[:3]), info.residual)


def _sweep(moving: Any, given: tuple[Splitting, Array]) -> Any:
    state = AdmmState(*moving, penalties=given[1])
    return advance(state, _bounded(given[0], state.splits), _L1_STEP.relaxation)[:3]


def _bounded(problem: Splitting, splits: Sequence[Array]) -> Splitting:
    """Each non-convex potential replaced by its tangent at the current split."""
    potentials = [term.potential for term in problem.terms]
    for index, (potential, u) in enumerate(zip(potentials, splits, strict=True)):
        if isinstance(potential, Pointwise) and potential.convex is not True:
            magnitude = potential.magnitude(u)
            size = magnitude + _SMOOTHING * jnp.max(magnitude) + 1e-18
            potentials[index] = as_laplace(potential, potential.weight * potential.slope(size))
    return with_potentials(problem, potentials)
