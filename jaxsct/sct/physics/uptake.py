"""What an error of attenuation does to PET: a simulated scan, reconstructed with other CTs.

The scanner has a ring for each slice, and neither noise, scatter nor time of flight.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsct.core.blocks import bucket
from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import ratio
from jaxsct.inverse.operators.radon import Radon
from jaxsct.sct.physics.bilinear import Bilinear
from jaxsct.sct.physics.path_length import across_beams
from jaxsct.sct.physics.pet import at_pet_resolution
from jaxsct.volumes.grids import Volume, pad_edges, resample, respaced_grid

_VOXEL_MM, _FWHM_MM = 3.0, 5.0
_ANGLES, _SUBSETS, _ITERATIONS = 120, 12, 4
_USUAL_KVP = 120.0

Image = Float[np.ndarray, "x y z"]
Slices = Float[Array, "slices rows columns"]


class PetScan:
    """A scan of an `activity`, on any grid, through the true CT. Only the `body` attenuates.

    `reference` is the reconstruction with the true CT itself, so it has the same blur as any other.
    """

    def __init__(self, ct: Volume, body: Bool[np.ndarray, "x y z"], activity: Volume) -> None:
        self._own, self._body, self._grid = ct.grid, body, respaced_grid(ct.grid, _VOXEL_MM)
        self._rule = Bilinear.at(float(np.clip(ct.kvp or _USUAL_KVP, 80, 140)))
        self._axis = across_beams(ct.grid.shape, ct.affine[2, :3] / ct.grid.spacing)
        self._activity, self._true = self._slices(activity), self._attenuation(ct.data)
        if not self._activity.any():
            raise InputError(f"the PET ({activity.grid}) has no activity within the MR ({ct.grid})")
        self.reference = self.uptake(ct.data)

    def uptake(self, hu: Image) -> Image:
        """The reconstruction with this CT's attenuation, on the CT's grid."""
        slices = np.asarray(_reconstructed(self._activity, self._true, self._attenuation(hu)))
        volume = np.moveaxis(slices, 0, self._axis)[*map(slice, self._grid.shape)]
        return resample(pad_edges(Volume(volume, self._grid.affine)), self._own, outside=0)

    def _attenuation(self, hu: Image) -> np.ndarray:
        """For each of the scanner's voxels that a ray crosses."""
        per_cm = np.where(self._body, self._rule(np.asarray(hu, np.float32)), 0)
        return self._slices(Volume(per_cm, self._own.affine)) * (_VOXEL_MM / 10)

    def _slices(self, volume: Volume) -> np.ndarray:
        """Padded to one of a few shapes, so that patients share compiled code."""
        slices = np.moveaxis(at_pet_resolution(volume, self._grid, _FWHM_MM), self._axis, 0)
        side = bucket(max(slices.shape[1:]), 4)
        return np.pad(
            slices, [(0, extra) for extra in np.subtract((bucket(len(slices), 2), side, side), slices.shape)]
        )


def uptake_errors(
    found: Image, reference: Image, regions: Mapping[str, Bool[np.ndarray, "x y z"]]
) -> dict[str, dict[str, float]]:
    """In each region, in percent: the error of the mean, the mean absolute error, and that of the maximum."""
    errors = {}
    for name, region in regions.items():
        own, true = found[region], reference[region]
        total, peak = float(true.sum()) or np.nan, float(true.max(initial=0)) or np.nan
        errors[name] = {
            "mean_percent": 100 * float((own - true).sum()) / total,
            "absolute_percent": 100 * float(np.abs(own - true).sum()) / total,
            "maximum_percent": 100 * (float(own.max(initial=0)) / peak - 1),
        }
    return errors


@jax.jit
def _reconstructed(activity: Slices, true: Slices, assumed: Slices) -> Slices:
    """Ordered-subsets EM (Hudson and Larkin, 1994), as scanners use."""

    def prepare(angles: Array) -> tuple[Array, Array, Array]:
        rays = Radon(activity.shape[1:], angles)
        return angles, jnp.exp(-rays(true)) * rays(activity), rays.adjoint(jnp.exp(-rays(assumed)))

    def update(step: Array, image: Slices) -> Slices:
        angles, counts, sensitivity = (each[step * 5 % _SUBSETS] for each in subsets)  # far from the last
        rays = Radon(activity.shape[1:], angles)
        return image * ratio(rays.adjoint(ratio(counts, rays(image))), sensitivity)

    subsets = jax.lax.map(prepare, jnp.arange(_ANGLES).reshape(-1, _SUBSETS).T * (np.pi / _ANGLES))
    return jax.lax.fori_loop(0, _ITERATIONS * _SUBSETS, update, jnp.ones_like(activity))
