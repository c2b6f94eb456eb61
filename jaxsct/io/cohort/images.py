"""Reading a volume that must hold one real number for each voxel, and telling whether those are HU."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.formats.header import Among
from jaxsct.io.formats.volumes import read_among
from jaxsct.sct.patient import AIR_HU
from jaxsct.volumes.grids import Volume

MAPS = {
    "sd": "the standard deviation of a synthetic CT",
    "lower": "the lower bound of a synthetic CT",
    "upper": "the upper bound of a synthetic CT",
    "probabilities": "a map of tissue probabilities",
    "samples": "a stack of samples of a synthetic CT",
    "attenuation": "an attenuation map",
    "density": "a map of electron density",
    "radiograph": "a radiograph",
}
"""What jaxsct writes that is no CT, by the `map` of its provenance."""
_REAL_HU = (-1250, 32767)
"""Scanners pad with -1500, -2000, -2048 or -3024, which wrap to above this range if saved unsigned."""
_SURELY_AIR_HU = -200
_LEAST_SPAN_HU = 50


def read_scalar(path: Path, among: Among | None = None) -> Volume:
    volume = read_among(path, among or Among())
    if volume.data.ndim > 3 or np.iscomplexobj(volume.data):
        found = f"{volume.data.dtype} of shape {volume.data.shape}"
        raise InputError(f"{path} must hold one real volume, but holds {found}")
    return volume


def read_pet(files: PatientFiles) -> Volume | None:
    """The activity in a patient's volume named `pet`, summed over any frames."""
    if (path := files.find("pet")) is None:
        return None
    pet = read_among(path, files.among)
    frames = np.nan_to_num(np.real(pet.data), posinf=0).reshape(*pet.grid.shape, -1)
    return Volume(frames.clip(0).sum(-1, np.float32), pet.affine, frame=pet.frame)


def check_map(path: Path, kind: str | None) -> None:
    if kind in MAPS:
        raise InputError(f"{path} is {MAPS[kind]}, not the CT itself")


def read_ct(path: Path, offset: float | None = None, among: Among | None = None) -> Volume:
    """A true CT in float32 HU, with scanner padding as air and NaN for what is not finite.

    `offset` is subtracted only if the values are plainly not HU, so one setting serves a mixed cohort.
    """
    volume = read_scalar(path, among)
    check_map(path, volume.provenance.get("map"))
    hu = volume.data.astype(np.float32, copy=False)
    hu[np.isinf(hu)] = np.nan
    if cause := why_not_hu(hu):
        if offset is None or np.nanmax(hu) < offset / 2:
            raise InputError(
                f"{path} is not in HU: {cause}. If it is stored with an offset that its header does not "
                "state, usually +1024, give that as --ct-offset"
            )
        hu[~_padding(hu)] -= offset
    hu[_padding(hu)] = AIR_HU
    return replace(volume, data=hu)


def why_not_hu(hu: np.ndarray) -> str | None:
    """A crop may have no air, but it has fat or noise below 0 HU, and no peak of tissue near 1000."""
    if ((hu < _SURELY_AIR_HU) & (hu >= _REAL_HU[0])).any():
        return None
    values = hu[~_padding(hu) & ~np.isnan(hu)]
    if values.size and np.ptp(values) < _LEAST_SPAN_HU:
        return f"its values run only from {values.min():.3g} to {values.max():.3g}"
    dense = values[values > 150]
    near_1000 = int(np.count_nonzero((dense > 900) & (dense < 1150)))
    return "it has no air near -1000" if not (values < 0).any() or near_1000 > 0.4 * dense.size else None


def _padding(hu: np.ndarray) -> np.ndarray:
    return (hu < _REAL_HU[0]) | (hu > _REAL_HU[1])
