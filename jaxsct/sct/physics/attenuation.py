"""From HU to what PET reconstruction and dose calculation need."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import inexact
from jaxsct.sct.physics.bilinear import Bilinear

_apply = jax.jit(Bilinear.__call__)


def attenuation_511(hu: Float[ArrayLike, "*voxels"], kvp: float) -> Float[Array, "*voxels"]:
    """The linear attenuation at 511 keV, in 1/cm, by the bilinear rule of Carney et al. (2006).

    μ = 9.6e-5 (HU + 1000) below a break near 50 HU, and a (HU + 1000) + b above it. Bone absorbs the
    CT's photons far more than PET's, so a, b and the break depend on the tube voltage. They are
    interpolated between the voltages that were measured.
    """
    return _apply(Bilinear.at(kvp), inexact(hu))


def electron_density(
    hu: Float[ArrayLike, "*voxels"], calibration: Float[ArrayLike, "points 2"]
) -> Float[Array, "*voxels"]:
    """The electron density relative to water, from rows of (HU, density) in rising order of HU.

    As in a planning system, the curve is linear between its points and level beyond its ends.
    """
    table = inexact(calibration)
    # With the last row twice, a step at the table's end takes its upper value, as any other does.
    return jnp.interp(inexact(hu), *jnp.vstack([table, table[-1]]).T)
