"""The one ADMM, for ‖y − Ax‖² / 2 + Σ Φᵢ(Lᵢx)."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.errors import InputError
from jaxsct.core.implicit import differentiable_fixed_point, stepwise_only
from jaxsct.core.loop import Result, iterate
from jaxsct.core.tracing import branch
from jaxsct.inverse.arrays import ratio
from jaxsct.inverse.operators.base import Identity, Operator
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.potentials.convex import Ball
from jaxsct.inverse.solvers.admm_step import AdmmState, AdmmStep, Carry, advance
from jaxsct.inverse.solvers.continuation import continuation
from jaxsct.inverse.solvers.gradient_steps import descend
from jaxsct.inverse.solvers.problem import Task, as_arrays, as_terms, first_guess, run, terms_on_domain
from jaxsct.inverse.solvers.splitting import Splitting, Update, split, split_all

_LARGE_MATRIX = 150


class AdmmResult(Result[Array]):
    """A `Result` that also holds the final `state`, from which a similar problem can start."""

    state: AdmmState


class _Settings(NamedTuple):
    step: AdmmStep
    update: Update | None
    inner_steps: int
    radius: Float[Array, ""] | None
    penalty: Array | None


def admm(
    operator: Operator,
    y: Any,
    terms: Term | Sequence[Term],
    *,
    radius: ArrayLike | None = None,
    start: ArrayLike | AdmmState | None = None,
    penalty: ArrayLike | None = None,
    balance: bool = True,
    relaxation: float = 1.8,
    update: Update | None = None,
    inner_steps: int = 4,
    sweeps: int = 1,
    max_steps: int = 2000,
    tol: ArrayLike = 1e-5,
) -> AdmmResult:
    """Minimise ‖y − Ax‖² / 2 + Σ Φᵢ(Lᵢx), or with a `radius`, Σ Φᵢ(Lᵢx) subject to ‖y − Ax‖ ≤ radius.

    `start` is a first x, or the `state` of an earlier result with the same operators. `penalty` is the
    first μ, for all terms or for each; if the data are split off too, theirs comes first. With `balance`,
    the penalties then move until the primal and dual residuals match. `tol` bounds their relative sum.
    Measuring them costs about as much as an iteration, so on large problems give a step several `sweeps`.

    The linear step is direct where the operators allow, and otherwise `inner_steps` of preconditioned CG.
    `update(rhs, penalties, previous x)` replaces it; make it an Equinox module or a `jax.tree_util.Partial`.

    Without a `start`, non-convex terms are approached by continuation, and a lasso with a large matrix by
    FISTA, which mostly spares its SVD. Those steps are not counted.
    If a term has the operator `Identity`, the value is its split, so that zeros and constraints are exact.
    The value can be differentiated: as a minimum if it converged, and otherwise through the steps taken.
    """
    if not 0 < relaxation < 2:
        raise InputError(f"relaxation must lie between 0 and 2, not {relaxation}")
    step = AdmmStep(relaxation, balance, sweeps)
    settings = _Settings(step, update, inner_steps, *as_arrays(radius, penalty))
    result = run("ADMM", _run, Task(operator, y, as_terms(terms), start, max_steps, tol), settings)
    return AdmmResult(result.value[0], result.status, result.steps, result.history, result.value[1])


def _run(task: Task, settings: _Settings, stepwise: bool) -> Result[tuple[Array, AdmmState]]:
    chosen, near = (task.start, settings.radius, settings.penalty, settings.update), False
    if all(each is None for each in chosen) and _is_large_lasso(task):
        start, near = _approach(stepwise_only(task, stepwise), stepwise)
        task = task._replace(start=start)
    solve = functools.partial(_solve, task, settings, stepwise)
    return branch(near, lambda: solve(factorise=False), lambda: solve(factorise=True))


def _is_large_lasso(task: Task) -> bool:
    """Or any convex prior on x itself, with one signal and a matrix whose SVD would cost many products."""
    operator, y, (term, *others) = task[:3]
    large = isinstance(operator, Matrix) and min(operator.matrix.shape) >= _LARGE_MATRIX and y.ndim == 1
    return large and not others and isinstance(term.operator, Identity) and term.potential.convex is True


@eqx.filter_jit
def _approach(task: Task, stepwise: bool) -> tuple[AdmmState, Array]:
    """A start by FISTA, in less time than the SVD would take, and whether it is near enough to need none."""
    operator, y, terms = task[:3]
    assert isinstance(operator, Matrix)
    brief = task._replace(max_steps=min(operator.matrix.shape), tol=jnp.maximum(task.tol / 30, 1e-6))
    found = descend(brief, "FISTA", stepwise)
    x, penalties = found.value, split(operator, y, terms, None, 0, factorise=False).penalties
    state = AdmmState(x, (x,), (operator.adjoint(y - operator(x)),), penalties.astype(x.real.dtype))
    return state, found.converged


@eqx.filter_jit
def _solve(
    task: Task, settings: _Settings, stepwise: bool, factorise: bool
) -> Result[tuple[Array, AdmmState]]:
    operator, y, terms, start, max_steps, tol = task
    like = operator.adjoint(y)
    terms, gain = terms_on_domain(terms, like), jnp.max(operator.gram_form(like).values)
    rough = ratio(like, gain)
    if settings.radius is None:
        problem = split(operator, y, terms, settings.update, settings.inner_steps, factorise=factorise)
    else:
        problem = split_all((Term(operator, Ball(settings.radius, y)), *terms), rough, settings.inner_steps)
    looped, limits = problem.for_loop(stepwise), {"max_steps": max_steps, "tol": tol}
    first = _first_state(looped, *stepwise_only((rough, gain, start, settings.penalty), stepwise), stepwise)
    result = iterate(settings.step, Carry.begin(first), looped, checkpointed=stepwise, **limits)
    last = result.value.state

    def mapping(moving: Any, given: tuple[Splitting, Array]) -> Any:
        return advance(AdmmState(*moving, penalties=given[1]), given[0], settings.step.relaxation)[:3]

    if not stepwise:
        settled = differentiable_fixed_point(mapping, last[:3], (problem, last.penalties), **limits)
        last = AdmmState(*settled, penalties=last.penalties)
    own = zip(terms, last.splits[-len(terms) :], strict=True)
    copies = [u for term, u in own if isinstance(term.operator, Identity)]
    return result.with_value((copies[-1] if copies else last.x, last))


def _first_state(
    problem: Splitting,
    rough: Array,
    gain: Array,
    start: Array | AdmmState | None,
    penalty: Array | None,
    stepwise: bool,
) -> AdmmState:
    """`rough` is the back-projection over the `gain` ‖A‖², which has about the size of the solution."""
    if isinstance(start, AdmmState):
        return start
    x = first_guess(start, rough)
    splits = tuple(term.operator(x) for term in problem.terms)
    near = rough if start is None else x
    penalties = problem.penalties_near(near) if penalty is None else jnp.broadcast_to(penalty, len(splits))
    state = AdmmState(x, splits, tuple(jnp.zeros_like(u) for u in splits), penalties.astype(x.real.dtype))

    def approached() -> AdmmState:
        found = continuation(state, problem, rough, gain, stepwise)
        return found if penalty is None else found._replace(penalties=state.penalties)

    return branch(start is not None or problem.convex, lambda: state, approached)
