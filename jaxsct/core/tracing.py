"""Telling real arrays from JAX's stand-ins, for checks that can only be made on values."""

from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np


def is_concrete(*trees: Any) -> bool:
    """False if any array is being traced by `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def array_module(*trees: Any) -> Any:
    """NumPy, in which a new shape compiles nothing, or `jax.numpy` if any array is being traced."""
    return np if is_concrete(*trees) else jnp
