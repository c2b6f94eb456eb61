"""What every solver does with its arguments before it starts."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.core.implicit import differentiable_run
from jaxsct.core.loop import Result, finish
from jaxsct.inverse.operators.base import Operator, with_adjoint
from jaxsct.inverse.operators.pointwise import Real
from jaxsct.inverse.potentials.base import Term


class Task(NamedTuple):
    """The arguments that every solver has. `run` turns y, `start` and `tol` into arrays."""

    operator: Operator
    y: Any
    terms: tuple[Term, ...]
    start: Any
    max_steps: int
    tol: Any


def run(name: str, solve: Callable[..., Result], task: Task, *options: Any) -> Result:
    """`solve(task, *options, stepwise)`, with the derivatives that suit its outcome."""
    y, start, tol = as_arrays(task.y, task.start, task.tol)
    ready = task._replace(y=y, start=start, tol=tol)
    return finish(differentiable_run(solve, ready, *options, tol=task.tol), name)


def as_terms(terms: Term | Sequence[Term]) -> tuple[Term, ...]:
    terms = (terms,) if isinstance(terms, Term) else tuple(terms)
    if not terms:
        raise InputError("at least one Term is needed; `tikhonov` solves plain least squares")
    return terms


def as_arrays(*trees: Any) -> Any:
    """Numbers as arrays, so that new values do not compile again; None stays None."""
    return jax.tree.map(inexact, trees, is_leaf=lambda node: isinstance(node, list))


def on_domain(operator: Operator, like: Array) -> Operator:
    """A complex transform of a real unknown must leave the unknown real."""
    operator = with_adjoint(operator, like)
    back = jax.eval_shape(lambda x: operator.adjoint(operator(x)), like)
    return operator @ Real() if jnp.iscomplexobj(back) and not jnp.iscomplexobj(like) else operator


def terms_on_domain(terms: Sequence[Term], like: Array) -> tuple[Term, ...]:
    return tuple(Term(on_domain(term.operator, like), term.potential) for term in terms)


def first_guess(start: ArrayLike | None, like: Array) -> Array:
    if start is None:
        return jnp.zeros_like(like)
    if jnp.shape(start) != like.shape:
        raise InputError(f"start has the shape {jnp.shape(start)}, but the unknown has {like.shape}")
    return jnp.asarray(start, like.dtype)
