"""Methods as single compiled programs, whose small steps would otherwise each compile by themselves."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxsct.core.tracing import is_concrete


@eqx.filter_jit
def compiled(method: Callable[..., Any], *arguments: Any) -> Any:
    """Arrays are traced, and all else selects the program. Pass a method unbound, with its object next."""
    return method(*arguments)


def in_double(function: Callable[..., Any], *arguments: Any) -> Any:
    """`compiled` in float64, with the result in the caller's precision.

    JAX cannot transform a program that changes precision inside, so traced arguments keep the caller's.
    """
    kind = jax.dtypes.canonicalize_dtype(float)
    with jax.enable_x64(kind == "float64" or is_concrete(arguments)):
        return compiled(_converted, function, kind, arguments)


def _converted(function: Callable[..., Any], kind: Any, arguments: tuple[Any, ...]) -> Any:
    def cast(tree: Any, kind: Any) -> Any:
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf, kind) if eqx.is_inexact_array(leaf) else leaf, tree
        )

    return cast(function(*cast(arguments, float)), kind)
