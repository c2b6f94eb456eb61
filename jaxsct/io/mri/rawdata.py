"""Raw MRI data in HDF5: ISMRMRD's acquisitions and fastMRI's arrays, put in BART's dimensions."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.formats.arrays import check_entries
from jaxsct.io.limits import check_file, reading

MAX_ACQUISITIONS = 2**23
SLICE_AXIS = 13
_COUNTERS = {"contrast": 5, "set": 6, "repetition": 10, "phase": 11, "slice": SLICE_AXIS}
"""ISMRMRD's counters of frames, and the dimension of BART that each becomes."""
_NOT_IMAGING = (
    "NOISE_MEASUREMENT",
    "NAVIGATION_DATA",
    "PHASECORR_DATA",
    "HPFEEDBACK_DATA",
    "DUMMYSCAN_DATA",
    "RTFEEDBACK_DATA",
    "SURFACECOILCORRECTIONSCAN_DATA",
    "PHASE_STABILIZATION_REFERENCE",
    "PHASE_STABILIZATION",
)


@dataclass(frozen=True, eq=False)
class RawData:
    kspace: np.ndarray
    trajectory: np.ndarray | None = None
    calibration: np.ndarray | None = None
    """A separate reference scan, on the grid of the k-space."""
    matrix: tuple[int, ...] | None = None
    """The encoded image's size."""
    voxel_mm: tuple[float, ...] = (1.0, 1.0, 1.0)
    view: tuple[int, ...] | None = None
    """How much of the image's centre is wanted; the rest is oversampling."""


def read_raw(path: Path) -> RawData:
    import h5py

    check_file(path)
    with reading(path), h5py.File(path, "r") as file:
        if isinstance(file.get("kspace"), h5py.Dataset):
            return _fastmri(path, file)
        groups = [each for each in file.values() if isinstance(each, h5py.Group) and "xml" in each]
        if len(groups) != 1:
            raise InputError(f"{path} has neither fastMRI's `kspace` nor exactly one ISMRMRD dataset")
        return _ismrmrd(path, groups[0])


def _fastmri(path: Path, file: Any) -> RawData:
    shape = file["kspace"].shape
    check_entries(path, shape)
    if len(shape) not in (3, 4):
        raise InputError(f"{path}: `kspace` must be slices x [coils x] height x width, not {shape}")
    kspace = file["kspace"][()].reshape(shape[0], -1, *shape[-2:]).transpose(2, 3, 1, 0)
    kspace = np.expand_dims(kspace, (2, *range(4, SLICE_AXIS)))
    if "ismrmrd_header" not in file:
        return RawData(kspace)
    return RawData(kspace, **_geometry(_encoding(file["ismrmrd_header"][()]), kspace.shape[:3]))


def _ismrmrd(path: Path, group: Any) -> RawData:
    import ismrmrd

    encoding = _encoding(group["xml"][0])
    if (count := group["data"].size) > MAX_ACQUISITIONS:
        raise InputError(f"{path} claims {count:,} acquisitions; a scan may have {MAX_ACQUISITIONS:,}")
    acquisitions = cast(Any, ismrmrd.file.Acquisitions(group["data"]))
    flags = [getattr(ismrmrd, f"ACQ_IS_{name}") for name in _NOT_IMAGING]
    lines = [line for line in acquisitions[:] if not any(map(line.is_flag_set, flags))]
    lines = [line for line in lines if line.encoding_space_ref == 0]
    if not lines:
        raise InputError(f"{path} holds no imaging acquisitions")
    matrix = _xyz(encoding.encodedSpace.matrixSize)
    if encoding.trajectory.value != "cartesian" and lines[0].trajectory_dimensions:
        kspace, trajectory = _readouts(path, lines, 3 if matrix[2] > 1 else 2)
        return RawData(kspace, trajectory, matrix=matrix, **_geometry(encoding, matrix))
    if any(line.is_flag_set(ismrmrd.ACQ_IS_REVERSE) for line in lines) or encoding.trajectory.value == "epi":
        raise InputError(
            f"{path} has reversed readouts (EPI or bipolar), whose phase correction is not built"
        )
    if encoding.trajectory.value != "cartesian":
        return RawData(_readouts(path, lines, 0)[0], matrix=matrix, **_geometry(encoding, matrix))
    mode = getattr(getattr(encoding.parallelImaging, "calibrationMode", None), "value", None)
    image, reference = [], []
    for line in lines:
        apart = mode == "separate" and line.is_flag_set(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
        (reference if apart else image).append(line)
    kspace = _on_grid(path, image, encoding)
    calibration = _on_grid(path, reference, encoding) if reference else None
    return RawData(kspace, calibration=calibration, **_geometry(encoding, kspace.shape[:3]))


def _encoding(xml: bytes) -> Any:
    import ismrmrd.xsd

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about fields that are not used here, such as anonymised dates
        return ismrmrd.xsd.CreateFromDocument(xml).encoding[0]


def _geometry(encoding: Any, grid: tuple[int, ...]) -> dict[str, Any]:
    """The voxel size of an image on `grid`, and the part of it that the header's field of view covers."""
    encoded, wanted = (
        np.array(_xyz(space.fieldOfView_mm)) for space in (encoding.encodedSpace, encoding.reconSpace)
    )
    if not np.all(encoded * wanted > 0):
        return {"view": tuple(np.minimum(grid, _xyz(encoding.reconSpace.matrixSize)).tolist())}
    view = np.clip(np.round(wanted / encoded * grid), 1, grid).astype(int)
    # Fields of view are rounded, so a matrix size that is within a pixel is the one meant.
    stated = np.minimum(grid, _xyz(encoding.reconSpace.matrixSize))
    view = np.where(np.abs(view - stated) <= 1, stated, view)
    return {"voxel_mm": tuple((encoded / grid).tolist()), "view": tuple(view.tolist())}


def _on_grid(path: Path, lines: list[Any], encoding: Any) -> np.ndarray:
    """Each line at its place, with the centre of k-space at N // 2. Repeats of a line are averaged."""
    matrix, limits = _xyz(encoding.encodedSpace.matrixSize), encoding.encodingLimits
    steps = np.array([(line.idx.kspace_encode_step_1, line.idx.kspace_encode_step_2) for line in lines])
    for axis, limit in enumerate((limits.kspace_encoding_step_1, limits.kspace_encoding_step_2)):
        steps[:, axis] += matrix[axis + 1] // 2 - limit.center if limit and limit.center else 0
    if np.any(steps < 0) or np.any(steps >= matrix[1:]):
        raise InputError(f"{path} has lines outside its encoded matrix of {matrix}")
    frames, frame_shape = _frames(lines)
    check_entries(path, shape := (*matrix, lines[0].active_channels, *frame_shape))
    kspace = np.zeros(shape, np.complex64, order="F")
    counts = np.zeros((1, *matrix[1:], 1, *frame_shape), np.float32)
    for line, step, frame in zip(lines, steps, frames, strict=True):
        kept = np.arange(line.discard_pre, line.number_of_samples - line.discard_post)
        places = kept + matrix[0] // 2 - (line.center_sample or line.number_of_samples // 2)
        inside = (places >= 0) & (places < matrix[0])
        kspace[(slice(None), *step, slice(None), *frame)][places[inside]] += line.data[:, kept[inside]].T
        counts[(0, *step, 0, *frame)] += 1
    kspace /= np.maximum(counts, 1)
    return kspace


def _readouts(path: Path, lines: list[Any], axes: int) -> tuple[np.ndarray, np.ndarray]:
    """The samples and their first `axes` coordinates (any other is a density weight), in the order read."""
    frames, frame_shape = _frames(lines)
    if axes > lines[0].trajectory_dimensions:
        raise InputError(f"{path} encodes a volume, but its trajectory has no third coordinate")
    most = int(np.unique(frames, axis=0, return_counts=True)[1].max())
    shape = (max(line.number_of_samples - line.discard_pre - line.discard_post for line in lines), most)
    check_entries(path, (*shape, lines[0].active_channels, *frame_shape))
    kspace = np.zeros((1, *shape, lines[0].active_channels, *frame_shape), np.complex64, order="F")
    trajectory, filled = np.zeros((3, *shape, 1, *frame_shape), np.float32), np.zeros(frame_shape, int)
    for line, frame in zip(lines, map(tuple, frames), strict=True):
        kept = slice(line.discard_pre, line.number_of_samples - line.discard_post)
        place = (slice(kept.stop - kept.start), filled[frame])
        kspace[(0, *place, slice(None), *frame)] = line.data[:, kept].T
        trajectory[(slice(axes), *place, 0, *frame)] = line.traj[kept, :axes].T
        filled[frame] += 1
    return kspace, trajectory


def _frames(lines: list[Any]) -> tuple[np.ndarray, tuple[int, ...]]:
    """Each line's index along BART's dimensions from 4 on, and the lengths of those."""
    frames = np.zeros((len(lines), SLICE_AXIS - 3), int)
    for name, axis in _COUNTERS.items():
        frames[:, axis - 4] = np.unique([getattr(line.idx, name) for line in lines], return_inverse=True)[1]
    return frames, tuple((frames.max(axis=0) + 1).tolist())


def _xyz(triple: Any) -> tuple[Any, ...]:
    return triple.x, triple.y, triple.z
