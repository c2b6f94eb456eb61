"""The 90% interval of a prediction, with levels that were calibrated for each band of the predicted mean."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.tracing import array_module
from jaxsct.mixtures import Predictive
from jaxsct.sct.patient import BONE_HU

TAIL = 0.05
_BAND_EDGES_HU = (-900.0, -500.0, -200.0, -30.0, 80.0, 200.0, 700.0)
_BAND_MIDDLES_HU = np.array([-1000, -700, -350, -115, 25, 140, 450, 1100], np.float32)

Tails = Float[np.ndarray | Array, "bands+1 2"]
"""The probability that the model's distribution has below the lower bound, and above the upper.

The last row is for bone: where that is likelier than the row's upper tail, the interval reaches into it.
"""
Scales = Float[np.ndarray | Array, " bands"]
"""The factors that bring the distribution's SD to the size of the errors."""


def nominal_tails() -> Tails:
    return np.array([[TAIL, TAIL]] * (len(_BAND_EDGES_HU) + 1) + [[1, 1]], np.float32)


def band(mean: Float[Array, " voxels"]) -> Int[Array, " voxels"]:
    return (mean > np.array(_BAND_EDGES_HU, np.float32)[:, None]).sum(0)


def sd_factor(mean: Float[Array | np.ndarray, " voxels"], scales: Scales) -> Float[Array, " voxels"]:
    """It runs smoothly from band to band, so that the SD has no steps and a true derivative."""
    return array_module(mean, scales).interp(mean, _BAND_MIDDLES_HU, scales)


def interval(distribution: Predictive, tails: Tails, bisections: int) -> Float[Array, "2 voxels"]:
    """The bounds, widened where need be to hold the mean."""
    mean = distribution.mean()
    below, above = jnp.asarray(tails)[band(mean)].T
    above = jnp.where(1 - distribution.cdf(BONE_HU) > tails[-1, 1], jnp.minimum(above, tails[-1, 1]), above)
    levels = jnp.stack([below, 1 - above])
    lower, upper = jax.lax.map(lambda level: distribution.quantile(level, bisections), levels)
    return jnp.stack([jnp.minimum(lower, mean), jnp.maximum(upper, mean)])
