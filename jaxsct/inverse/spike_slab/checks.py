"""What is refused before a recovery starts. Under `jit`, only shapes can be checked."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike

from jaxsct.core.checks import check_range
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.solvers.problem import as_arrays
from jaxsct.inverse.spike_slab.recovery import Given

_RANGES = {"gamma": (-math.inf,), "sigma": (0,), "kappa": (0, 1), "column_norms": (0, math.inf, "[)")}


def checked_problem(operator: Operator | ArrayLike, y: Any, given: Given) -> tuple[Operator, Any]:
    operator = operator if isinstance(operator, Operator) else Matrix(operator)
    (y,) = as_arrays(y)
    if given.gamma is not None and (given.lam is None or given.sigma is not None or given.kappa is not None):
        raise InputError("gamma needs lam, and takes the place of sigma and kappa")
    if isinstance(operator, Matrix):
        rows, *shape = operator.matrix.shape
        if not operator.matrix.size or not y.size or y.ndim not in (1, 2) or len(y) != rows:
            raise InputError(
                f"the matrix has the shape {operator.matrix.shape}, so y needs {rows} rows, not {y.shape}"
            )
        if given.column_norms is not None:
            raise InputError("column_norms is for operators; those of a matrix are computed")
        _check_finite("the matrix", operator.matrix)
    else:
        shape = jax.eval_shape(lambda y: operator.adjoint(y), y).shape
    _check_finite("y", y)
    _check_finite("start", given.start)
    ranges: dict[str, Any] = _RANGES | {"lam": (0, math.inf, "()" if given.gamma is None else "[)")}
    for name in (*ranges, "start"):
        value, wanted = getattr(given, name), () if name == "sigma" else tuple(shape)
        if value is not None and value.shape not in ((), wanted):
            other = f" or have the shape {wanted}" if wanted else ""
            raise InputError(f"{name} must be a number{other}, not the shape {value.shape}")
        if value is not None and name in ranges:
            check_range(name, value, *ranges[name])
    return operator, y


def _check_finite(name: str, arrays: Any) -> None:
    for values in map(np.asarray, filter(is_concrete, jax.tree.leaves(arrays))):
        if not np.isfinite(values).all():
            place = np.argwhere(~np.isfinite(values))[0].tolist()
            raise InputError(f"{name} must be finite, but is {values[tuple(place)]:g} at {place}")
