"""What every solver does with its arguments before it starts."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.inverse.operators.base import Operator, with_adjoint
from jaxsct.inverse.operators.pointwise import Real
from jaxsct.inverse.potentials.base import Term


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
