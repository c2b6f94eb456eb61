"""ISTA, FISTA and FWISTA, the proximal gradient solvers."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxsct.core.errors import InputError
from jaxsct.core.implicit import differentiable_run, stepwise_only
from jaxsct.core.loop import Result, finish
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.solvers.admm import admm
from jaxsct.inverse.solvers.gradient_steps import descend
from jaxsct.inverse.solvers.problem import as_arrays, as_terms


def ista(operator: Operator, y: Any, term: Term | Sequence[Term], **options: Any) -> Result[Array]:
    """`fista` without momentum: slower, but no step raises the objective."""
    return _run("ISTA", operator, y, term, **options)


def fista(operator: Operator, y: Any, term: Term | Sequence[Term], **options: Any) -> Result[Array]:
    """Minimise ‖y − Ax‖² / 2 + Φ(Lx) for one term, by accelerated proximal gradient steps.

    The method is that of Beck and Teboulle (2009). If L is not orthogonal, as in total variation, Φ must be
    convex, and each step solves a small denoising problem by iteration. The step size follows the curvature
    that the steps meet, and the momentum restarts whenever it opposes the step (O'Donoghue and Candès, 2015).
    The options are `start`, `max_steps` (2000) and `tol` (1e-6), which bounds the relative length of a step.
    """
    return _run("FISTA", operator, y, term, **options)


def fwista(operator: Operator, y: Any, term: Term | Sequence[Term], **options: Any) -> Result[Array]:
    """`fista` with a step size for each subband of a `Wavelet` (Guerquin-Kern et al., 2011).

    It gains where A damps fine scales, as blurs and radial scans do.
    """
    return _run("FWISTA", operator, y, term, **options)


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
    y, first, limit = as_arrays(y, start, tol)
    return finish(
        differentiable_run(_descend, name, operator, y, term, first, max_steps, limit, tol=tol), name
    )


def _descend(
    name: str,
    operator: Operator,
    y: Any,
    term: Term,
    start: Array | None,
    max_steps: int,
    tol: Array,
    stepwise: bool,
) -> Result[Array]:
    if start is None and term.potential.convex is not True:
        continued = admm(*stepwise_only((operator, y, term), stepwise), max_steps=1, tol=0).value
        start = jnp.where(term.potential.convex, 0, continued)
    return descend(name, operator, y, term, start, max_steps, tol, stepwise)
