"""One patient's files, checked and brought to the MR's grid."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.core.workers import in_threads
from jaxsct.io.cohort.channels import Channel
from jaxsct.io.formats.volumes import read_volume
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.volumes.grids import Grid, Volume, reorient, resample

_REAL_HU = (-1250, 32767)
"""Scanners pad with -1500, -2000, -2048 or -3024, which wrap to above this range if saved unsigned."""
_SURELY_AIR_HU = -200


def load_patient(
    name: str,
    channels: dict[str, Channel],
    ct_path: Path | None,
    mask_path: Path | None,
    ct_offset: float | None = None,
) -> Patient:
    readers: list[Callable[[], Any]] = [
        lambda: _read_mr(list(channels.values())),
        lambda: mask_path and _inside(name, mask_path),
        lambda: ct_path and read_ct(ct_path, ct_offset),
    ]
    mr, drawn, volume = in_threads(lambda read: read(), readers)
    mask = _mask_on(mr.grid, drawn, mask_path) if mask_path else None
    ct = kvp = None
    if ct_path:
        if len({volume.frame, mr.frame} - {None}) > 1 and not _lies_on(volume, mr.grid):
            raise InputError(
                f"patient {name}: the CT ({volume.grid}) and the MR ({mr.grid}) have different DICOM "
                "frames of reference, so they are not registered; run jaxsct prepare first"
            )
        ct, kvp = to_grid(volume, mr.grid, ct_path), volume.kvp
        count_invalid(f"patient {name}", "have no finite CT value and are left out", np.isnan(ct), mask)
    if not all(np.isfinite(channel).all() for channel in mr.data.T):
        invalid = np.asarray(~np.isfinite(mr.data).all(-1))
        unknown = fill_invalid(mr.data)
        outcome = "have no finite MR value and are left out of training and scores"
        count_invalid(f"patient {name}", outcome, invalid, mask)
        mask = None if mask is None else mask & ~unknown
        ct = None if ct is None else np.where(invalid, np.float32(np.nan), ct)
    return Patient(mr.data, mr.affine, tuple(channels), ct, mask, name, kvp, mr.frame)


def load_unregistered(
    name: str,
    channels: dict[str, Channel],
    ct_path: Path | None,
    mask_path: Path | None,
    ct_offset: float | None = None,
) -> tuple[Patient, Volume | None, Volume | None]:
    """The patient without a CT, the CT on its own grid, and the mask if only the CT has its grid."""
    patient, ct = load_patient(name, channels, None, None), read_ct(ct_path, ct_offset) if ct_path else None
    if mask_path is None:
        return patient, ct, None
    mask, grid = _inside(name, mask_path), Grid(patient.mr.shape[:3], patient.affine)
    if ct is not None and _lies_on(mask, ct.grid) and not _lies_on(mask, grid):
        return patient, ct, mask
    return replace(patient, mask=_mask_on(grid, mask, mask_path)), ct, None


def _read_mr(channels: Sequence[Channel]) -> Volume:
    """The channels as float32 on the grid of the first, reading each file once."""
    mr, paths = None, dict.fromkeys(channel.path for channel in channels)
    for path, volume in zip(paths, in_threads(read_volume, paths), strict=True):
        stack = volume.data.reshape((*volume.grid.shape, -1), order="F")
        stack = np.abs(stack) if np.iscomplexobj(stack) else stack
        if mr is None:
            mr = replace(volume, data=np.empty((*volume.grid.shape, len(channels)), np.float32, "F"))
        for index, channel in enumerate(channels):
            if channel.path == path:
                echo = Volume(stack[..., channel.echo or 0], volume.affine)
                mr.data[..., index] = _values_on(mr.grid, echo, path)
    assert mr is not None
    return mr


def read_scalar(path: Path) -> Volume:
    """A file that has to hold one real number for each voxel."""
    volume = read_volume(path)
    if volume.data.ndim > 3 or np.iscomplexobj(volume.data):
        found = f"{volume.data.dtype} of shape {volume.data.shape}"
        raise InputError(f"{path} must hold one real volume, but holds {found}")
    return volume


def read_ct(path: Path, offset: float | None = None) -> Volume:
    """A CT in float32 HU, with scanner padding as air and NaN for what is not finite.

    `offset` is subtracted only if the values are plainly not HU, so one setting serves a mixed cohort.
    """
    volume = read_scalar(path)
    hu = volume.data.astype(np.float32, copy=False)
    if _REAL_HU[0] <= volume.data.min() < _SURELY_AIR_HU and volume.data.max() <= _REAL_HU[1]:
        return replace(volume, data=hu)  # the usual case, with nothing to mend
    hu[np.isinf(hu)] = np.nan
    if lacks_air(hu):
        if offset is None:
            raise InputError(
                f"{path} is not in HU: it has no air near -1000. If it is stored with an offset that its "
                "header does not state, usually +1024, give that as --ct-offset"
            )
        hu[~_padding(hu)] -= offset
    hu[_padding(hu)] = AIR_HU
    return replace(volume, data=hu)


def _inside(name: str, path: Path) -> Volume:
    mask = read_scalar(path)
    inside = mask.data > (0.5 if mask.data.dtype.kind == "f" else 0)
    if not inside.any():
        raise InputError(f"patient {name}: the mask {path} is empty")
    return Volume(inside, mask.affine)


def _mask_on(grid: Grid, mask: Volume, path: Path) -> np.ndarray:
    values = _values_on(grid, mask, path)
    inside = values if values.dtype == bool else values >= 0.5
    if not inside.any():
        raise InputError(f"the mask {path} ({mask.grid}) is empty within the MR ({grid})")
    return inside


def _lies_on(volume: Volume, grid: Grid) -> bool:
    return reorient(volume, grid.affine).grid.matches(grid)


def to_grid(volume: Volume, grid: Grid, path: Path) -> np.ndarray:
    """The volume on the MR's grid as float32, with NaN where it does not reach."""
    return _values_on(grid, volume, path).astype(np.float32, copy=False)


def _values_on(grid: Grid, volume: Volume, path: Path) -> np.ndarray:
    """A view of the stored values if they lie on the grid. Says so if it has to interpolate."""
    turned = reorient(volume, grid.affine)
    if turned.grid.matches(grid):
        return turned.data
    values = resample(volume, grid)
    if np.isnan(values).all():
        raise InputError(
            f"{path} ({volume.grid}) does not overlap the MR ({grid}); jaxsct prepare registers them"
        )
    warn(f"{path} ({volume.grid}) was resampled to the MR's grid ({grid})")
    return values


def fill_invalid(mr: np.ndarray) -> np.ndarray:
    """Make MR finite, in place, and return the voxels that nothing is known of.

    A stray voxel takes the mean of its neighbours, so that it leaves no mark on their features. A region
    becomes zero, as the background that it usually is.
    """
    from scipy.ndimage import uniform_filter

    unknown = np.zeros(mr.shape[:3], bool)
    for channel in np.moveaxis(mr, -1, 0):
        invalid = ~np.isfinite(channel)
        channel[invalid] = 0
        share = uniform_filter((~invalid).astype(np.float32), 3)
        stray = invalid & (share > 0.7)
        if stray.any():
            channel[stray] = uniform_filter(channel, 3)[stray] / share[stray]
        unknown |= invalid & ~stray
    return unknown


def _padding(hu: np.ndarray) -> np.ndarray:
    return (hu < _REAL_HU[0]) | (hu > _REAL_HU[1])


def lacks_air(hu: np.ndarray) -> bool:
    """A crop may have no air, but it has fat or noise below 0 HU, and no peak of tissue near 1000."""
    if ((hu < _SURELY_AIR_HU) & (hu >= _REAL_HU[0])).any():
        return False
    values = hu[~_padding(hu) & ~np.isnan(hu)]
    dense = values[values > 150]
    near_1000 = int(np.count_nonzero((dense > 900) & (dense < 1150)))
    return not (values < 0).any() or near_1000 > 0.4 * dense.size


def count_invalid(source: str, outcome: str, invalid: np.ndarray, mask: np.ndarray | None) -> None:
    if count := np.count_nonzero(invalid if mask is None else invalid & mask):
        where = "" if mask is None else " inside the mask"
        warn(f"{source}: {count} voxels{where} {outcome}")
