"""Comparing a function's derivatives with finite differences."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
from jaxtyping import Array

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import transposed


def check_gradients(
    function: Callable[..., Any],
    *arguments: Any,
    order: int = 1,
    step: float | None = None,
    tolerance: float | None = None,
) -> None:
    """Raise `AssertionError` unless `jvp` and `grad` of `function(*arguments)` match finite differences.

    This is `jax.test_util.check_grads` for arguments and results of any units, which may be pytrees with
    leaves that are not floats. Each floating-point leaf is checked by itself. `step` and `tolerance` are
    relative, and by default suit the precision. The check is far sharper in float64.

    If `function` is an `Operator`, its `adjoint` is checked too.
    """
    arguments = jax.tree.map(lambda x: inexact(x) if _is_float(x) else x, arguments)
    places = [(path, leaf) for path, leaf in jax.tree.leaves_with_path(arguments) if _is_float(leaf)]
    results: list[np.ndarray] = [
        np.asarray(leaf) for leaf in jax.tree.leaves(function(*arguments)) if _is_float(leaf)
    ]
    if not places or not any(np.isfinite(result).any() for result in results):
        raise InputError("check_gradients needs a floating-point argument, and a finite result")
    rounding = max(float(jnp.finfo(each.dtype).eps) for each in (*results, *(leaf for _, leaf in places)))
    step, allowed = step or rounding ** (1 / 3), tolerance or 20 * math.sqrt(rounding)
    if hasattr(function, "adjoint"):
        _check_adjoint(function, arguments[0], allowed)

    # JAX's tolerance grows with the size of an array, so it is given one number for each result.
    def summed(values: Any) -> list[Array]:
        rng, sums = np.random.default_rng(0), []
        for value, at_start in zip(filter(_is_float, jax.tree.leaves(values)), results, strict=True):
            known = np.isfinite(at_start)  # a history is padded with NaN
            weights = rng.normal(size=known.sum()) / (np.linalg.norm(at_start[known]) or 1)
            sums.append(
                (jnp.ravel(value)[np.flatnonzero(known)] * weights.astype(np.real(at_start).dtype)).sum()
            )
        return sums

    for path, leaf in places:
        sizes = jnp.where(leaf == 0, jnp.abs(leaf).mean() or 1, jnp.abs(leaf))

        def moved(change: Array, path: Any = path, sizes: Array = sizes) -> list[Array]:
            shifted = jax.tree.map_with_path(lambda at, x: x + sizes * change if at == path else x, arguments)
            return summed(function(*shifted))

        try:
            noise = allowed / 10
            jax.test_util.check_grads(
                moved, (jnp.zeros_like(leaf),), order, ("fwd", "rev"), noise, allowed, step
            )
        except AssertionError as error:
            name = f"arguments{jax.tree_util.keystr(path)}"
            raise AssertionError(
                f"the derivative in {name} differs from finite differences: {error}"
            ) from None


def _check_adjoint(operator: Any, x: Array, allowed: float) -> None:
    def noise(like: Array) -> Array:
        real, imaginary = rng.normal(size=(2, *like.shape))
        return jnp.asarray(real + 1j * imaginary if jnp.iscomplexobj(like) else real, like.dtype)

    rng = np.random.default_rng(0)
    y = jax.tree.map(noise, operator(x))
    given, true = operator.adjoint(y), transposed(operator, x, y)
    name = f"the adjoint of {type(operator).__name__}"
    if given.shape != true.shape:
        raise AssertionError(f"{name} gives the shape {given.shape}, not {true.shape}")
    error = jnp.linalg.norm((given if jnp.iscomplexobj(x) else given.real) - true) / jnp.linalg.norm(true)
    if not error <= allowed and true.any():
        raise AssertionError(f"{name} is wrong by {error:.2%}, or the operator is not linear")


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or eqx.is_inexact_array(leaf)
