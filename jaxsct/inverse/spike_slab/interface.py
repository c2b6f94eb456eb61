"""`aadmm` and `icr`: their options, their defaults and the checks on what callers give them."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxsct.core.checks import check_count
from jaxsct.core.errors import InputError
from jaxsct.core.loop import Status, finish
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.solvers.problem import as_arrays
from jaxsct.inverse.spike_slab.algorithms import Algorithm, BulkMoves, Refinement, SingleMoves
from jaxsct.inverse.spike_slab.batches import across_cores
from jaxsct.inverse.spike_slab.checks import checked_problem
from jaxsct.inverse.spike_slab.intercept import with_intercept, with_intercept_if_needed
from jaxsct.inverse.spike_slab.parameters import FEW_COEFFICIENTS
from jaxsct.inverse.spike_slab.recovery import Given, Recovery, recover

Rule = Literal["exact", "paper", "bulk"]

_RESTARTS = 60
_LARGE_MATRIX = 2**22


def aadmm(
    operator: Operator | ArrayLike,
    y: Any,
    *,
    lam: ArrayLike | None = None,
    gamma: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    kappa: ArrayLike | None = None,
    nonnegative: bool = False,
    intercept: bool | None = None,
    scale_columns: bool = False,
    rule: Rule | None = None,
    capacity: int | None = None,
    restarts: int | None = None,
    start: ArrayLike | None = None,
    column_norms: ArrayLike | None = None,
    max_steps: int | None = None,
    tol: float = 1e-5,
) -> Recovery:
    """Recover a sparse x from y = Ax + noise with a spike-and-slab prior, by a search over supports.

    It minimises ‖y − Ax‖² + Σ λᵢ|xᵢ| + Σ ωᵢγᵢ, where ωᵢ is 0 or 1, and ωᵢ = 0 forces xᵢ = 0.

    Give `lam` and `gamma`; or any of the model's `sigma`, `lam` and `kappa`, and the rest are estimated.
    All but `sigma` may differ between coefficients. A matrix also takes a `y` with a signal in each column.

    With `intercept`, a matrix's y has a constant offset too, which has no prior. By default it has one if
    parameters are being estimated and the data call for it. With `scale_columns`, `lam` is the weight that a
    coefficient would have if its column had length 1. Derivatives hold the support fixed.

    `rule="exact"`, the default for a matrix of up to 2²² entries, makes one move a step by its exact cost,
    and tries swaps. `"paper"` uses the paper's bounds and no swaps. `"bulk"`, the default otherwise, makes
    many moves a step, and stops when one gains less than `tol` of the objective. It needs the
    `column_norms` of an operator, and estimates them if they are not given.

    Single moves keep the support in `capacity` slots. If they are too few, the status is `OVER_CAPACITY`;
    outside `jit`, the default capacity grows and a given one raises. `restarts` further descents begin
    near the best support: by default 60 for up to 64 coefficients, and otherwise none.

    If the signal is not sparse enough for its measurements, the status is `AMBIGUOUS`.
    """
    given = Given._make(
        [*as_arrays(lam, gamma, sigma, kappa, column_norms, start), nonnegative, scale_columns]
    )
    operator, y = checked_problem(operator, y, given)
    for name, count, least in (
        ("max_steps", max_steps, 1),
        ("capacity", capacity, 1),
        ("restarts", restarts, 0),
    ):
        check_count(name, least if count is None else count, least)
    if rule is None:
        rule = "exact" if _is_small(operator) or capacity is not None or restarts is not None else "bulk"
    if rule == "bulk":
        algorithm = BulkMoves(None, 500 if max_steps is None else max_steps, *as_arrays(tol))
        return finish(_recover(operator, y, given, algorithm, intercept), "AADMM")
    if rule not in ("exact", "paper") or not isinstance(operator, Matrix):
        raise InputError(f"rule must be 'bulk' or, for a matrix, 'exact' or 'paper', not {rule!r}")
    if restarts is None:
        restarts = _RESTARTS if rule == "exact" and operator.matrix.shape[1] <= FEW_COEFFICIENTS else 0
    for slots in _capacities(operator, y, given) if capacity is None else [capacity]:
        steps = (restarts + 1) * (10 * slots + 20) if max_steps is None else max_steps
        result = _recover(operator, y, given, SingleMoves(slots, steps, rule == "exact", restarts), intercept)
        if not is_concrete(result.status) or Status.OVER_CAPACITY not in np.asarray(result.status):
            return finish(result, "AADMM")
    raise InputError(f"the support outgrew capacity={capacity}; raise it, or leave it out")


def icr(
    operator: Operator | ArrayLike,
    y: Any,
    *,
    lam: ArrayLike | None = None,
    gamma: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    kappa: ArrayLike | None = None,
    nonnegative: bool = False,
    intercept: bool | None = None,
    scale_columns: bool = False,
    column_norms: ArrayLike | None = None,
    max_steps: int = 200,
    tol: float = 1e-3,
) -> Recovery:
    """Recover a sparse x by iterative convex refinement, the baseline of `aadmm`.

    It approaches the same objective by weighted ℓ1 problems, in which ωᵢ is |xᵢ| over its running mean.
    It stops when a step changes x by less than `tol` of its length. Its objective can rise on the way.
    """
    given = Given._make(
        [*as_arrays(lam, gamma, sigma, kappa, column_norms, None), nonnegative, scale_columns]
    )
    operator, y = checked_problem(operator, y, given)
    capacity = _capacities(operator, y, given)[-1] if isinstance(operator, Matrix) else None
    return finish(
        _recover(operator, y, given, Refinement(capacity, max_steps, *as_arrays(tol)), intercept), "ICR"
    )


def _is_small(operator: Operator) -> bool:
    return isinstance(operator, Matrix) and operator.matrix.size <= _LARGE_MATRIX


def _recover(
    operator: Operator, y: Any, given: Given, algorithm: Algorithm, intercept: bool | None
) -> Recovery:
    if intercept and not isinstance(operator, Matrix):
        raise InputError("an intercept needs a matrix, not another operator")

    def solve(y: Any) -> Recovery:
        if isinstance(operator, Matrix) and (intercept or (intercept is None and not given.complete)):
            return (with_intercept if intercept else with_intercept_if_needed)(operator, y, given, algorithm)
        return recover(operator, y, given, algorithm)

    batch = _is_small(operator) and y.ndim == 2 and is_concrete(operator, y, given, algorithm)
    return across_cores(solve, y) if batch and jax.default_backend() == "cpu" else solve(y)


def _capacities(operator: Matrix, y: Any, given: Given) -> list[int]:
    """Supports of over half the measurements are rarely recoverable, and each slot costs time.

    Estimation needs room to see that a larger support is less likely.
    """
    rows, columns = operator.matrix.shape
    rows *= 2 if given.nonnegative and (jnp.iscomplexobj(operator.matrix) or jnp.iscomplexobj(y)) else 1
    most = min(rows, columns)
    return sorted({min(most, max(64, rows // 2 if given.complete else rows * 3 // 4)), most})
