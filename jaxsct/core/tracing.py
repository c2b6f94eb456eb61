"""Telling real arrays from JAX's stand-ins, for checks that can only be made on values."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np

Value = TypeVar("Value")

NETWORK_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # in that library, a U-Net's step takes 1.7 times as long
    "xla_disable_hlo_passes": "cse_barrier_expander",  # which would remove the barriers before they act
    "xla_cpu_prefer_vector_width": 512,  # where the processor has such vectors
}

stored = jax.lax.optimization_barrier
"""Or XLA computes the values again in each place that uses them, and often one at a time."""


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


def transposed(linear: Callable[[Any], Any], x: Any, y: Any) -> Any:
    """Aᴴy, where A is the derivative of `linear` at x."""
    result, pull = jax.vjp(linear, x)
    return jnp.conj(pull(jax.tree.map(lambda own, part: jnp.conj(part).astype(own.dtype), result, y))[0])


def network_jit(function: Callable[..., Value]) -> Callable[..., Value]:
    """`eqx.filter_jit`, with the compiler's options that suit a convolutional network on a CPU."""

    plain = eqx.filter_jit(function)
    tuned = eqx.filter_jit(function, compiler_options=NETWORK_OPTIONS)  # pyright: ignore[reportCallIssue]

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Value:
        outermost = is_concrete(arguments, keywords)  # JAX refuses options inside another `jit`
        return (tuned if outermost and jax.default_backend() == "cpu" else plain)(*arguments, **keywords)

    return call
