"""Arithmetic on class probabilities and their logarithms."""

import math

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


@jax.custom_jvp
def exp(logs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """For logarithms up to 88. In float32 it is 2^k e^r, with Padé's approximant of e^r, good to 3e-7.

    On a CPU, XLA's own takes twice as long. The division comes last, as XLA would repeat any cheaper
    operation in every loop that reads the result.
    """
    if logs.dtype != jnp.float32:
        return jnp.exp(logs)
    logs = jnp.where(logs < -88, -88, logs)
    k = jnp.round(logs / math.log(2))
    r = logs - k * math.log(2)
    power = ((k + (2**23 + 127)).view(jnp.int32) << 23).view(jnp.float32)
    even, odd = 1 + r * r / 10, r * (1 / 2 + r * r / 120)
    return power * (even + odd) / (even - odd)


exp.defjvps(lambda change, value, _: change * value)


def summed(shares: Float[Array, "classes voxels"]) -> Float[Array, " voxels"]:
    """The sum over the classes. On a CPU, `sum` takes twice as long."""
    return jnp.tensordot(jnp.ones(len(shares), shares.dtype), shares, 1, precision="highest")


def normalise(logits: Float[Array, "classes voxels"]) -> tuple[Float[Array, "classes voxels"], Array]:
    """Softmax over the classes, and the logarithm of its denominator."""
    peak = largest(logits)
    scaled = exp(logits - peak)
    total = summed(scaled)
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
    scaled = exp(logits - largest(logits))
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
