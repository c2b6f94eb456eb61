"""Telling real arrays from JAX's stand-ins, for checks that can only be made on values."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

Value = TypeVar("Value")


def is_concrete(*trees: Any) -> bool:
    """False if any array is being traced by `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def array_module(*trees: Any) -> Any:
    """NumPy, in which a new shape compiles nothing, or `jax.numpy` if any array is being traced."""
    return np if is_concrete(*trees) else jnp


def branch(condition: Any, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    """An `if` whose condition may be traced. Where it is known, only the branch taken is compiled."""
    if is_concrete(condition):
        return if_true() if condition else if_false()
    return jax.lax.cond(condition, if_true, if_false)
