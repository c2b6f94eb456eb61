"""An attenuation map as a PET scanner would see it: on its grid, and at its resolution."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from jaxsct.volumes.grids import Grid, Volume, reorient, resample

_FWHM_PER_SD = 2.3548
_FINE = 8
"""Points for each voxel at which a kernel is computed."""


def at_pet_resolution(attenuation: Volume, pet: Grid, fwhm: float) -> Float[np.ndarray, "i j k"]:
    """Averaged over each voxel of `pet`, and smoothed by a Gaussian of `fwhm` mm. It is 0 outside."""
    turned = reorient(attenuation, pet.affine)
    values = turned.data.astype(np.float32)
    for axis, (own, wanted) in enumerate(zip(turned.grid.spacing, pet.spacing, strict=True)):
        kernel = _kernel(wanted / own, fwhm / _FWHM_PER_SD / own)
        values = ndimage.correlate1d(values, kernel, axis, mode="nearest")  # the body goes on past the ends
    return resample(Volume(values, turned.affine), pet, outside=0)


def _kernel(width: float, sd: float) -> Float[np.ndarray, " taps"]:
    """A box of that width, blurred, and summed over each voxel. Both are in voxels."""
    reach = int(np.ceil(width / 2 + 4 * sd))
    points = (np.arange((2 * reach + 1) * _FINE) + 0.5) / _FINE - reach - 0.5
    profile = np.clip((width / 2 - np.abs(points)) * _FINE + 0.5, 0, 1)
    if sd:
        profile = ndimage.gaussian_filter1d(profile, sd * _FINE, mode="constant")
    return profile.reshape(-1, _FINE).sum(1) / profile.sum()
