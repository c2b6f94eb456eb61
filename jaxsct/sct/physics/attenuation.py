"""From HU to what PET reconstruction and dose calculation need."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import inexact
from jaxsct.sct.physics.bilinear import Bilinear

_apply = jax.jit(Bilinear.__call__)
_PIECES_A_PASS = 32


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
    return _interpolate(inexact(hu), jnp.asarray(calibration))


@jax.jit
def _interpolate(hu: Float[Array, "*voxels"], table: Float[Array, "points 2"]) -> Float[Array, "*voxels"]:
    """Each piece in turn claims the voxels from its start up. `jnp.interp` takes several passes to search."""
    knots, densities = table.T
    widths = jnp.diff(knots)
    slopes = jnp.append(jnp.diff(densities) / jnp.where(widths > 0, widths, 1), 0)
    within = jnp.minimum(hu, knots[-1])

    def claim(found: Array, piece: tuple[Array, Array, Array]) -> tuple[Array, None]:
        knot, density, slope = piece
        return jnp.where(hu < knot, found, density + slope * (within - knot)), None

    below = jnp.full(hu.shape, densities[0], jnp.result_type(hu, table))
    return jax.lax.scan(claim, below, (knots, densities, slopes), unroll=_PIECES_A_PASS)[0]
