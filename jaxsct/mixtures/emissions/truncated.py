"""The normal distribution N(shift, 1) truncated to positive values, stable far into its tail."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

LOG_ROOT_TAU = math.log(math.tau) / 2
_TAIL = -10.0


class Truncated(NamedTuple):
    log_mass: Float[Array, "*shape"]
    """log Φ(shift): the mass that truncation keeps."""
    mean: Float[Array, "*shape"]
    """shift + φ(shift) / Φ(shift); the second term is the inverse Mills ratio."""
    variance: Float[Array, "*shape"]


def truncated_normal(shift: Float[Array, "*shape"]) -> Truncated:
    """Below -10, Φ underflows and the mean's two terms cancel, so asymptotic series take over."""
    in_tail = shift < _TAIL
    near, far = jnp.where(in_tail, _TAIL, shift), jnp.where(in_tail, -shift, -_TAIL)
    mass = jax.lax.erfc(-near / math.sqrt(2)) / 2
    small = 1 / far**2
    tail_mean = (1 + small * (-2 + small * (10 + small * (-74 + small * (706 - 8162 * small))))) / far
    tail_variance = small * (1 + small * (-6 + small * (50 + small * (-518 + 6354 * small))))
    logarithm = jnp.log(jnp.where(in_tail, far + tail_mean, mass))
    mills = jnp.exp(-(near**2) / 2 - LOG_ROOT_TAU - logarithm)
    return Truncated(
        jnp.where(in_tail, -(far**2) / 2 - LOG_ROOT_TAU - logarithm, logarithm),
        jnp.where(in_tail, tail_mean, near + mills),
        jnp.where(in_tail, tail_variance, 1 - mills * (near + mills)),
    )
