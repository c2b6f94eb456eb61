"""The random numbers behind every sample."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray


def bulk_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key for many numbers. On a CPU, Philox gives them four times as fast as JAX's default generator."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="philox4x32")


def ordinary_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key for a user's code, as some of JAX's samplers, such as `poisson`, take no other kind."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")


def fine_uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Float[Array, "..."], Bool[Array, "..."]]:
    """A uniform number in (0, 1) and a fair coin.

    JAX's own uniforms are multiples of 1e-7 in float32. These reach down to 2e-10, which matters where
    one cell in millions carries a jump.
    """
    bits = jax.random.bits(key, shape, jnp.uint32)
    uniform = ((bits >> 1).astype(float) + 0.5) / 2.0**31
    return jnp.minimum(uniform, 1 - jnp.finfo(uniform.dtype).epsneg), (bits & 1) == 1
