"""Arithmetic on class probabilities and their logarithms."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.blocks import matmul
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import array_module, is_concrete

IMPOSSIBLE = -1e30
"""Stands for log 0, which would put NaN into differences and gradients."""


def largest(logits: Float[Array, "classes voxels"]) -> Float[Array, " voxels"]:
    """The maximum over the classes, with no derivative. On a CPU, `max` can take eight times as long."""
    least = np.array(-np.inf, logits.dtype)
    return jax.lax.reduce(jax.lax.stop_gradient(logits), least, lambda a, b: jnp.where(a > b, a, b), (0,))


def normalise(logits: Float[Array, "classes voxels"]) -> tuple[Float[Array, "classes voxels"], Array]:
    """Softmax over the classes, and the logarithm of its denominator."""
    peak = largest(logits)
    scaled = jnp.exp(logits - peak)
    total = scaled.sum(0)
    return scaled * (1 / total), peak + jnp.log(total)


def safe_log(probabilities: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    xp = array_module(probabilities)
    possible = xp.asarray(probabilities) != 0
    return xp.where(possible, xp.log(xp.where(possible, probabilities, 1)), IMPOSSIBLE)


def to_logits(probabilities: Float[Array, "*rows classes"]) -> Float[Array, "*rows classes-1"]:
    """Log-odds against the first class."""
    logs = jnp.log(jnp.maximum(probabilities, 1e-30))
    return logs[..., 1:] - logs[..., :1]


def from_logits(logits: Float[Array, "*rows classes-1"]) -> Float[Array, "*rows classes"]:
    return jax.nn.softmax(jnp.insert(logits, 0, 0, axis=-1), axis=-1)


def draw(logits: Float[Array, "classes voxels"], uniform: Float[Array, " voxels"]) -> tuple[Array, Array]:
    """A class for each voxel, by inverting its distribution at one uniform number; and the probabilities."""
    scaled = jnp.exp(logits - largest(logits))
    # On a CPU, `cumsum` and `sum` are several times slower.
    cumulative = matmul(jnp.tri(len(scaled), dtype=scaled.dtype), scaled)
    passed = (cumulative[:-1] <= uniform * cumulative[-1]).astype(jnp.int32)
    return jax.lax.reduce(passed, np.int32(0), lambda a, b: a + b, (0,)), scaled * (1 / cumulative[-1])


def halve(probabilities: Float[Array, "*rows classes"], donor: Int[Array, ""], to: Int[Array, ""]) -> Array:
    """With half of the probability of one class given to another."""
    half = probabilities[..., donor] / 2
    return probabilities.at[..., donor].set(half).at[..., to].add(half)


def check_distributions(probabilities: Float[Array, "*rows classes"], name: str) -> None:
    if not is_concrete(probabilities):
        return
    for index, row in enumerate(np.atleast_2d(probabilities)):
        which = f"row {index} of {name}" if probabilities.ndim > 1 else name
        if not (row >= 0).all():
            raise InputError(f"{which} must be probabilities, but holds {row[~(row >= 0)][0]:g}")
        if abs(row.sum() - 1) > 1e-2:
            raise InputError(f"{which} must sum to 1, not {row.sum():g}")
