"""ISTA, FISTA and FWISTA, the proximal gradient solvers."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxsct.core.errors import InputError
from jaxsct.core.implicit import stepwise_only
from jaxsct.core.loop import Result
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.solvers.admm import admm
from jaxsct.inverse.solvers.gradient_steps import descend
from jaxsct.inverse.solvers.problem import Task, as_terms, run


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
    if len(terms := as_terms(term)) > 1:
        raise InputError(f"{name} takes one Term; `admm` takes any number")
    return run(name, _descend, Task(operator, y, terms, start, max_steps, tol), name)


def _descend(task: Task, name: str, stepwise: bool) -> Result[Array]:
    convex = task.terms[0].potential.convex
    if task.start is None and convex is not True:
        continued = admm(*stepwise_only(task[:3], stepwise), max_steps=1, tol=0).value
        task = task._replace(start=jnp.where(convex, 0, continued))
    return descend(task, name, stepwise)
