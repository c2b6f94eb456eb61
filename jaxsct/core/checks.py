"""Turning arguments into arrays of floats, and refusing parameters that are out of range."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from jaxsct.core.errors import InputError
from jaxsct.core.tracing import array_module, is_concrete

_ALIGNMENT = 64


def floats(values: Any) -> Any:
    """Real or complex numbers in single or double precision. Any others get JAX's default float type.

    Data on the host stays in NumPy, where a new shape compiles nothing.
    """
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InputError("this argument cannot have masked entries; fill them in or leave them out")
    array = values if isinstance(values, jax.Array) else array_module(values).asarray(values)
    kind = jax.dtypes.canonicalize_dtype(array.dtype.char if array.dtype.char in "fdFD" else float)
    return array if array.dtype == kind else array.astype(kind)


def inexact(values: Any) -> Inexact[Array, "..."]:
    """`floats` as a JAX array. A Python number stays weakly typed, so it takes the precision of the data."""
    if type(values) in (int, float, complex):
        return jnp.asarray(values * 1.0)
    array = floats(values)
    if isinstance(array, jax.Array):
        return array
    copy = aligned_zeros(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    return jax.device_put(copy)


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """Memory that JAX uses in place on a CPU. Its own copy of a large array takes four times as long."""
    room = np.zeros(size * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][: len(room) - _ALIGNMENT].view(dtype)


def real_array(values: Any) -> Float[Array, "..."]:
    """`inexact` in JAX's default float type. It is a leaf, so a new value compiles nothing.

    A module's NumPy constants need this too: used bare, they keep the precision of their first trace.
    """
    array = floats(values)
    if array.dtype.kind == "c":
        raise InputError("the values must be real, not complex")
    kind = jax.dtypes.canonicalize_dtype(float)
    return inexact(array.astype(kind, copy=False))


def check_range(name: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "()") -> None:
    """Refuse a value outside the interval whose brackets are `ends`. Traced values pass unchecked."""
    if not is_concrete(value):
        return
    values = np.asarray(value, float)
    above = values >= low if ends[0] == "[" else values > low
    below = values <= high if ends[1] == "]" else values < high
    if not np.all(above & below):
        interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
        raise InputError(f"{name} must lie in {interval}, not {values[~(above & below)].flat[0]:g}")


def parameter(
    name: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "()"
) -> Float[Array, ""]:
    """One number within its range, as a leaf."""
    number = real_array(value)
    if number.ndim:
        raise InputError(f"{name} must be one number; use jax.vmap for several")
    check_range(name, number, low, high, ends)
    return number


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value}")
