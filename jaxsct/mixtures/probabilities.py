"""Arithmetic on class probabilities and their logarithms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete

IMPOSSIBLE = -1e30
"""Stands for log 0, which would put NaN into differences and gradients."""


def normalise(logits: Float[Array, "classes voxels"]) -> tuple[Float[Array, "classes voxels"], Array]:
    """Softmax over the classes, and the logarithm of its denominator."""
    largest = jax.lax.stop_gradient(logits.max(0))
    scaled = jnp.exp(logits - largest)
    total = scaled.sum(0)
    return scaled * (1 / total), largest + jnp.log(total)


def safe_log(probabilities: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    possible = probabilities != 0
    return jnp.where(possible, jnp.log(jnp.where(possible, probabilities, 1)), IMPOSSIBLE)


def to_logits(probabilities: Float[Array, "*rows classes"]) -> Float[Array, "*rows classes-1"]:
    """Log-odds against the first class."""
    logs = jnp.log(jnp.maximum(probabilities, 1e-30))
    return logs[..., 1:] - logs[..., :1]


def from_logits(logits: Float[Array, "*rows classes-1"]) -> Float[Array, "*rows classes"]:
    return jax.nn.softmax(jnp.insert(logits, 0, 0, axis=-1), axis=-1)


def draw(probabilities: Float[Array, "classes voxels"], uniform: Float[Array, " voxels"]) -> Array:
    """A class for each voxel, by inverting its cumulative distribution at one uniform number."""
    # Row by row, this is one fused loop; as a cumulative sum and a count it is several times slower.
    cumulative = list(itertools.accumulate(probabilities))
    threshold = uniform * cumulative[-1]
    return sum((below <= threshold for below in cumulative[:-1]), jnp.zeros(uniform.shape, jnp.int32))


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
