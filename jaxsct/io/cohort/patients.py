"""One patient's files, checked and brought to the MR's grid."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from jaxsct.core.errors import InputError, about, warn
from jaxsct.core.workers import in_threads
from jaxsct.io.cohort.channels import Channel
from jaxsct.io.cohort.images import read_ct
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.masks import is_structure_set, read_mask
from jaxsct.io.cohort.prepared import CORRECTED_MR, read_record
from jaxsct.io.cohort.protocols import read_protocol
from jaxsct.io.formats.volumes import is_series, read_among, read_header
from jaxsct.sct.patient import Patient
from jaxsct.volumes.grids import Grid, Volume, reorient, resample


def check_one_patient(files: PatientFiles, paths: Iterable[Path | None]) -> None:
    """Refuse DICOM series of different people. A manifest says that they are one, whatever their IDs."""
    series = dict.fromkeys(
        path for path in paths if files.folder and path and is_series(path) and not is_structure_set(path)
    )
    firsts = {path: first.series for path in series if (first := read_header(path, files.among).first)}
    for (one_path, one), (other_path, other) in itertools.combinations(firsts.items(), 2):
        if cause := one.other_person(other):
            raise InputError(
                f"patient {files.name}: the {one.modality} series '{one.description}' ({one_path}) and the "
                f"{other.modality} series '{other.description}' ({other_path}) have different {cause}. "
                "If they are one patient's, pair them in a manifest"
            )


def load_patient(
    files: PatientFiles,
    channels: dict[str, Channel],
    ct_path: Path | None,
    mask_path: Path | None,
    ct_offset: float | None = None,
) -> Patient:
    name = files.name
    check_one_patient(files, [*(channel.path for channel in channels.values()), ct_path, mask_path])
    readers: list[Callable[[], Any]] = [
        lambda: _read_mr(files, list(channels.values())),
        lambda: ct_path and read_ct(ct_path, ct_offset, files.among),
    ]
    mr, volume = in_threads(lambda read: read(), readers)
    mask = _mask_on(mr.grid, read_mask(files, mask_path, mr), mask_path) if mask_path else None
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
    prepared = read_record(next(iter(channels.values())).path.parent).get("source", {})
    corrected = mr.provenance.get("map") == CORRECTED_MR or bool(prepared.get("correct_bias"))
    protocols = tuple((each, read_protocol(channel, files.among)) for each, channel in channels.items())
    return Patient(mr.data, mr.affine, tuple(channels), ct, mask, name, kvp, mr.frame, corrected, protocols)


def load_unregistered(
    files: PatientFiles, channels: dict[str, Channel], ct_offset: float | None = None
) -> tuple[Patient, Volume | None, Volume | None]:
    """The patient without a CT, the CT on its own grid, and the mask if only the CT has its grid."""
    ct_path, mask_path = files.find("ct"), files.find("mask")
    check_one_patient(files, [*(channel.path for channel in channels.values()), ct_path, mask_path])
    patient = load_patient(files, channels, None, None)
    ct = read_ct(ct_path, ct_offset, files.among) if ct_path else None
    if mask_path is None:
        return patient, ct, None
    mr = Volume(patient.mr, patient.affine, frame=patient.frame)
    mask, grid = read_mask(files, mask_path, mr, ct), mr.grid
    if ct is not None and _lies_on(mask, ct.grid) and not _lies_on(mask, grid):
        return patient, ct, mask
    return replace(patient, mask=_mask_on(grid, mask, mask_path)), ct, None


def _read_mr(files: PatientFiles, channels: Sequence[Channel]) -> Volume:
    """The channels as float32 on the grid of the first, reading each file once."""
    paths = list(dict.fromkeys(channel.path for channel in channels))
    volumes = in_threads(lambda path: read_among(path, files.among), paths)
    mr = replace(volumes[0], data=np.empty((*volumes[0].grid.shape, len(channels)), np.float32, "F"))
    for path, volume in zip(paths, volumes, strict=True):
        stack = volume.data.reshape((*volume.grid.shape, -1), order="F")
        stack = np.abs(stack) if np.iscomplexobj(stack) else stack
        if len({mr.frame, volume.frame} - {None}) > 1 or _other_examination(files, paths[0], path):
            from jaxsct.sct.preparation import align_channel

            subject = f"patient {files.name}: {paths[0]} and {path} are from different examinations"
            with about(subject):
                volume = align_channel(volumes[0], volume)
            warn(f"{subject}, and were registered rigidly to each other")
        for index, channel in enumerate(channels):
            if channel.path == path:
                echo = Volume(stack[..., channel.echo or 0], volume.affine)
                mr.data[..., index] = _values_on(mr.grid, echo, path)
    return mr


def _other_examination(files: PatientFiles, *paths: Path) -> bool:
    one, other = (read_header(path, files.among).first if is_series(path) else None for path in paths)
    return bool(one and other and one.series.other_examination(other.series))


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
    unknown = np.zeros(mr.shape[:3], bool)
    for channel in np.moveaxis(mr, -1, 0):
        invalid = ~np.isfinite(channel)
        channel[invalid] = 0
        share = scipy.ndimage.uniform_filter((~invalid).astype(np.float32), 3)
        stray = invalid & (share > 0.7)
        if stray.any():
            channel[stray] = scipy.ndimage.uniform_filter(channel, 3)[stray] / share[stray]
        unknown |= invalid & ~stray
    return unknown


def count_invalid(source: str, outcome: str, invalid: np.ndarray, mask: np.ndarray | None) -> None:
    if count := np.count_nonzero(invalid if mask is None else invalid & mask):
        where = "" if mask is None else " inside the mask"
        warn(f"{source}: {count} voxels{where} {outcome}")
