"""All the frames of a series, wherever in a patient's folder its files lie, and each of them once."""

import contextlib
import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.datasets import stored_values
from jaxsct.io.formats.dicom.files import dicom_files, is_dicom, named_ct
from jaxsct.io.formats.dicom.frames import Frame, read_frames
from jaxsct.io.formats.header import Among


def series_frames(path: Path, among: Among) -> list[Frame]:
    """Of a folder's series, or of the series that a file belongs to.

    People sort a series' echoes into folders, or list its files as separate channels. Such a volume is
    given only the slices that it lacks, not the other echoes.
    """
    own = read_frames(dicom_files(path) if path.is_dir() else [path])
    if not own:
        raise InputError(f"{path} holds no DICOM slices with a position in the patient")
    series = {frame.series[:2] for frame in own}
    rest = [frame for frame in _elsewhere(path, among, own[0]) if frame.series[:2] in series]
    if path.is_dir() or any(frame.path in among.named for frame in rest):
        kinds = {(frame.series, frame.contrast, frame.plane.shape) for frame in own if frame.series.uid}
        held = {frame.position for frame in own}
        alike = (frame for frame in rest if (frame.series, frame.contrast, frame.plane.shape) in kinds)
        rest = [frame for frame in alike if frame.position not in held]
    return without_copies(magnitudes(sorted(own + rest, key=lambda frame: frame.path)))


def magnitudes(frames: Sequence[Frame]) -> list[Frame]:
    """Without the phase, real and imaginary parts, unless there is nothing else."""
    return [frame for frame in frames if frame.is_magnitude] or list(frames)


def _elsewhere(path: Path, among: Among, own: Frame) -> Iterator[Frame]:
    def may_open(each: Path) -> bool:
        return each != path and (own.series.modality != "MR" or not named_ct(each))

    if path in among.files:
        yield from read_frames(filter(may_open, among.files))
        return
    beside = [] if path.is_dir() else [*filter(is_dicom, filter(may_open, sorted(path.parent.iterdir())))]
    yield from read_frames(beside)
    if folder := path.parent if path.parent in among.homes else among.folder:
        skipped = {path, *beside, *(each for each in folder.iterdir() if not may_open(each))}
        for file in dicom_files(folder, skipped):
            with contextlib.suppress(InputError):  # of another series, or else it leaves a gap
                yield from read_frames([file])


def without_copies(frames: list[Frame]) -> list[Frame]:
    """Anonymisers give files new UIDs, or all the same one, so only equal pixels prove a copy."""
    alike = defaultdict(list)
    for frame in frames:
        kept = alike[frame.series.uid, frame.number, frame.place, frame.position, frame.contrast]
        if not any(_same_pixels(frame, other) for other in kept):
            kept.append(frame)
    return [frame for kept in alike.values() for frame in kept]


def _same_pixels(one: Frame, other: Frame) -> bool:
    return (one.slope, one.intercept) == (other.slope, other.intercept) and (
        filecmp.cmp(one.path, other.path, shallow=False)
        or np.array_equal(stored_values(one.path)[one.place], stored_values(other.path)[other.place])
    )
