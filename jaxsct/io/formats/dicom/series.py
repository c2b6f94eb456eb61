"""A DICOM series as a volume: slices in order of position, and echoes along a fourth axis."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxsct.core.errors import InputError, warn
from jaxsct.core.workers import in_threads
from jaxsct.io.formats.dicom.datasets import read_provenance, stored_values
from jaxsct.io.formats.dicom.frames import Frame, Plane
from jaxsct.io.formats.dicom.gathering import series_frames
from jaxsct.io.formats.header import Among, Header
from jaxsct.io.limits import check_size
from jaxsct.volumes.grids import RAS_TO_LPS, Grid, Volume

_SAME_POSITION_MM = 0.02


class Stack(NamedTuple):
    slices: list[list[Frame]]
    """By position, then by echo."""
    grid: Grid
    uneven: Float[np.ndarray, " slices"] | None
    """Where the slices lie on the grid's third axis, if their thickness varies."""


def read_header(path: Path, among: Among) -> Header:
    stack = read_stack(path, among)
    first = stack.slices[0][0]
    return Header((*stack.grid.shape, len(stack.slices[0])), read_provenance(first.path), first)


def read(path: Path, among: Among) -> Volume:
    slices, grid, uneven = read_stack(path, among)
    data = np.empty((len(slices[0]), len(slices), *grid.shape[1::-1]), np.float32)
    targets = defaultdict(list)
    for position, echoes in enumerate(slices):
        for echo, frame in enumerate(echoes):
            targets[frame.path].append((frame, data[echo, position]))

    def fill(file: Path) -> None:
        stored = stored_values(file)
        for frame, target in targets[file]:
            np.multiply(stored[frame.place], frame.slope, target, dtype=np.float32)
            target += frame.intercept

    in_threads(fill, targets)
    if uneven is not None:
        warn(f"{path} has slices of several thicknesses; interpolated to {grid.spacing[2]:.3g} mm")
        data = scipy.interpolate.make_interp_spline(uneven, data, 1, axis=1)(range(grid.shape[2])).astype(
            "f4"
        )
    first = slices[0][0]
    return Volume(data.T, grid.affine, first.kvp, first.series.frame_digest, read_provenance(first.path))


def read_stack(path: Path, among: Among) -> Stack:
    """The arrangement of a folder's series, or of the series that one file belongs to."""
    frames = main_plane(series_frames(path, among))
    if not frames:
        raise InputError(f"{path}: its slices differ in size, spacing or orientation, so they are no volume")
    for series in {frame.series for frame in frames}:
        if cause := series.other_person(frames[0].series):
            raise InputError(f"{path} holds the images of several patients, with different {cause}")
    slices = _by_position(frames)
    if len({frame.series.uid for frame in frames}) > 1 and not _echoes_in_separate_series(slices):
        counts = Counter(frame.series for frame in frames)
        listed = "; ".join(f"{each.modality} '{each.description}', {n} slices" for each, n in counts.items())
        raise InputError(
            f"{path} holds {len(counts)} series ({listed[:300]}); give each its own folder, or name one file"
        )
    _check_echoes(path, slices)
    grid, uneven = _geometry(path, [echoes[0] for echoes in slices])
    check_size(path, (*grid.shape, len(slices[0])))
    return Stack(slices, grid, uneven)


def main_plane(frames: Sequence[Frame]) -> list[Frame]:
    """The frames without the one reference image that a reformatted series may have; none for a survey."""
    planes = Counter(frame.plane for frame in frames)
    main = planes.most_common(1)[0][0]
    alike = {plane for plane in planes if _alike(plane, main)}
    kept = [frame for frame in frames if frame.plane in alike]
    others = [frame for frame in frames if frame.plane not in alike]
    reference = len(others) == 1 and len(kept) > 3 and abs(_normal(others[0].plane) @ _normal(main)) < 0.8
    return kept if not others or reference else []


def _alike(one: Plane, other: Plane) -> bool:
    numbers = one.spacing + one.orientation, other.spacing + other.orientation
    return one.shape == other.shape and np.allclose(*numbers, rtol=0, atol=1e-3)


def _normal(plane: Plane) -> np.ndarray:
    return np.cross(plane.orientation[:3], plane.orientation[3:])


def _by_position(frames: list[Frame]) -> list[list[Frame]]:
    heights = np.array([frame.position for frame in frames]) @ _normal(frames[0].plane)
    order = np.argsort(heights)
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_POSITION_MM) + 1)
    return [
        sorted(
            (frames[index] for index in sorted(group)),
            key=lambda each: (each.contrast, each.number, each.place),
        )
        for group in groups
    ]


def _echoes_in_separate_series(slices: list[list[Frame]]) -> bool:
    """Whether the series cover the same slices of one study, each with its own flip angle or echo time."""
    first = slices[0]
    return (
        len({(each.series.modality, each.series.study, each.series.frame) for each in first}) == 1
        and len({frame.contrast[:2] for frame in first}) == len(first)
        and len({tuple(frame.series.uid for frame in echoes) for echoes in slices}) == 1
    )


def _check_echoes(path: Path, slices: list[list[Frame]]) -> None:
    fullest, emptiest = max(slices, key=len), min(slices, key=len)
    if len(fullest) != len(emptiest):
        raise InputError(
            f"{path}: an image is missing or repeated: the slice of {fullest[0].path.name} has "
            f"{len(fullest)} but that of {emptiest[0].path.name} has {len(emptiest)}"
        )
    times = np.array([[frame.contrast.echo_time for frame in echoes] for echoes in slices])
    if not np.allclose(times, times[0], rtol=0.05):
        raise InputError(f"{path}: its slices have different echo times, so some images are missing")
    if len(fullest) > 1 and len({tuple(frame.contrast.kind for frame in echoes) for echoes in slices}) > 1:
        raise InputError(f"{path}: its slices have different image types, so some images are missing")


def _geometry(path: Path, slices: list[Frame]) -> tuple[Grid, np.ndarray | None]:
    """The third axis runs from the first slice's corner to the last one's: sheared, if the gantry tilts."""
    plane, count = slices[0].plane, len(slices)
    positions = np.array([frame.position for frame in slices])
    span = positions[-1] - positions[0]
    step = span / (count - 1) if count > 1 else _normal(plane) * (slices[0].thickness or 1)
    places, uneven = (positions - positions[0]) @ step / (step @ step), None
    if np.linalg.norm(positions - positions[0] - np.outer(places, step), axis=1).max() > max(plane.spacing):
        raise InputError(f"{path}: its slices do not lie along one line, so they are no volume")
    if np.abs(places - np.arange(count)).max() > 0.15:
        gaps = np.diff(positions @ _normal(plane))
        _check_contiguous(path, slices, gaps)
        count = round(gaps.sum() / max(gaps.min(), min(frame.thickness for frame in slices) / 2)) + 1
        step, uneven = span / (count - 1), places * (count - 1) / places[-1]
    affine = np.eye(4)
    affine[:3, :2] = np.reshape(plane.orientation, (2, 3)).T * plane.spacing
    affine[:3, 2], affine[:3, 3] = step, positions[0]
    return Grid((*plane.shape, count), RAS_TO_LPS @ affine), uneven


def _check_contiguous(path: Path, slices: list[Frame], gaps: np.ndarray) -> None:
    """Uneven gaps are in order only where the thickness changes with them, and leaves nothing out."""
    thickness = np.array([frame.thickness for frame in slices])
    excess = gaps - 1.1 * np.maximum(thickness[1:], thickness[:-1])
    if np.ptp(thickness) == 0 or excess.max() > 0:
        widest = int(excess.argmax())
        raise InputError(
            f"{path}: a slice is missing or out of place: {slices[widest].path.name} and "
            f"{slices[widest + 1].path.name} are {gaps[widest]:.4g} mm apart, and others {gaps.min():.4g} mm"
        )
