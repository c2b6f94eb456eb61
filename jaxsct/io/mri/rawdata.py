"""Raw MRI data from ISMRMRD or fastMRI, in BART's dimensions."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.inverse.imaging.espirit import CALIBRATION_SIZE
from jaxsct.inverse.imaging.partial_fourier import recentred
from jaxsct.io.formats.arrays import check_entries
from jaxsct.io.limits import check_file, reading
from jaxsct.io.mri import acquisitions as mrd
from jaxsct.io.mri.acquisitions import Acquisitions
from jaxsct.io.mri.encoding import Encoding, read_encodings
from jaxsct.io.mri.layout import DIMENSIONS
from jaxsct.io.mri.placement import NOWHERE, Placement

_STRAY_SAMPLES = 2
"""As many as may hang over the end of the encoded readout, as they do when its centre is counted from 1."""
_MOST_MOTION_MM, _MOST_TURN = 5, 0.1
"""A slice may follow the patient by less than this. The turn is in radians."""
_NO_PHASE_CORRECTION = "whose phase correction is not built"


@dataclass(frozen=True, eq=False)
class RawData:
    kspace: np.ndarray
    trajectory: np.ndarray | None = None
    calibration: np.ndarray | None = None
    """The centre of a separate reference scan, for each slice."""
    noise: np.ndarray | None = None
    """Coils x samples of a noise scan."""
    matrix: tuple[int, ...] | None = None
    """The image's size, for a scan that is not Cartesian."""
    encoding: Encoding | None = None
    placement: Placement = NOWHERE
    sliced: bool = False
    """Whether the slices are the planes of one volume, from a Fourier transform across its partitions."""
    stacked: bool = False
    """Whether the trajectory's third coordinate counts partitions, whatever the unit of the other two."""


def is_raw(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5", ".mrd", ".ismrmrd", ".bin")


def read_raw(path: Path, may_slice: bool = True) -> RawData:
    with _opened(path) as file:
        if "kspace" in file:
            return _fastmri(path, file)
        group = _dataset(path, file)
        encodings = read_encodings(group["xml"])
        return _ismrmrd(Acquisitions.read(path, group["data"], encodings[0]), encodings, may_slice)


def read_noise_scan(path: Path) -> np.ndarray:
    """Coils x samples, from the acquisitions of an ISMRMRD file that are marked as noise."""
    with _opened(path) as file:
        noise = _noise(Acquisitions.read(path, _dataset(path, file)["data"]))
    if noise is None:
        raise InputError(f"{path} holds no acquisitions that are marked as noise")
    return noise


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    check_file(path)
    with reading(path):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                yield file
        else:
            from jaxsct.io.mri.streams import read_stream

            yield read_stream(path)


def _dataset(path: Path, file: Any) -> Any:
    if isinstance(file, dict):
        return file
    groups = [file[name] for name in file if f"{name}/xml" in file and f"{name}/data" in file]
    if len(groups) != 1:
        raise InputError(f"{path} has neither fastMRI's `kspace` nor exactly one ISMRMRD dataset")
    return groups[0]


def _fastmri(path: Path, file: Any) -> RawData:
    shape = file["kspace"].shape
    check_entries(path, shape)
    if len(shape) not in (3, 4):
        raise InputError(f"{path}: `kspace` must be slices x [coils x] height x width, not {shape}")
    kspace = file["kspace"][()].reshape(shape[0], -1, *shape[-2:]).transpose(2, 3, 1, 0)
    encoding = read_encodings(file["ismrmrd_header"])[0] if "ismrmrd_header" in file else None
    return RawData(np.expand_dims(kspace, (2, *range(4, DIMENSIONS["slices"]))), encoding=encoding)


def _ismrmrd(every: Acquisitions, encodings: list[Encoding], may_slice: bool) -> RawData:
    lines, reference, encoding = _image_and_reference(every[~every.flagged(*mrd.NOT_IMAGING)], encodings)
    _check_built(lines, reference, encoding)
    slices, firsts = np.unique(lines.counter("slice"), return_index=True)
    order = np.argsort(Placement.of(lines.heads[firsts]).depths(), kind="stable")
    slices = slices[order]
    frames = lines.frames(slices)
    if _follows_trajectory(lines, encoding):
        raw = _along_trajectory(lines, encoding, frames, may_slice and len(slices) == 1)
    elif lines.flagged(mrd.REVERSED).any():
        raise InputError(f"{every.source} has reversed readouts (EPI or bipolar), {_NO_PHASE_CORRECTION}")
    elif encoding.trajectory != "cartesian":
        raw = RawData(lines.in_order(lines.samples(), frames)[None], matrix=encoding.image_matrix())
    else:
        kspace = _cartesian(lines, encoding, frames)
        fields = [encodings[each].field_mm for each in np.unique(reference.heads["encoding_space_ref"])]
        other_field = not all(np.allclose(field, encoding.field_mm, 0.01) for field in fields)
        raw = RawData(kspace, calibration=_calibration(reference, other_field, slices, kspace))
    noise = _noise(every)
    if noise is not None and len(noise) != raw.kspace.shape[3]:
        warn(f"{every.source} has a noise scan of {len(noise)} other coils, which is not used")
        noise = None
    return replace(raw, noise=noise, encoding=encoding, placement=Placement.of(lines.heads[firsts[order]]))


def _check_built(lines: Acquisitions, reference: Acquisitions, encoding: Encoding) -> None:
    """Where the header does not say multiband, a reference scan of each single slice shows it."""
    slices, single = (len(np.unique(each.counter("slice"))) for each in (lines, reference))
    if (bands := max(encoding.multiband, 1 if single % slices else single // slices)) > 1:
        raise InputError(f"{lines.source} is a multiband scan of {bands} slices, which cannot be separated")
    if encoding.trajectory == "epi":
        raise InputError(f"{lines.source} has reversed readouts (EPI), {_NO_PHASE_CORRECTION}")
    _, firsts, own = np.unique(lines.counter("slice"), return_index=True, return_inverse=True)
    moved, turned = (lines.heads[name] - lines.heads[name][firsts[own]] for name in ("position", "read_dir"))
    if (mm := np.linalg.norm(moved, axis=1).max()) >= _MOST_MOTION_MM:
        raise InputError(f"{lines.source} has lines of one slice that lie {mm:.3g} mm apart")
    if np.linalg.norm(turned, axis=1).max() > _MOST_TURN and encoding.trajectory == "cartesian":
        raise InputError(f"{lines.source} turns its readouts, as PROPELLER does, but is called Cartesian")


def _follows_trajectory(lines: Acquisitions, encoding: Encoding) -> bool:
    """Sequences that the scanner does not know are called Cartesian, even if their readouts are not."""
    if not np.all(lines.sizes("traj") >= 2 * lines.heads["number_of_samples"].astype(int)):
        return False
    spans = (np.ptp(each[:, :2], axis=0) for each in lines.points())
    return encoding.trajectory != "cartesian" or any(across > 0.1 * along for along, across in spans)


def _noise(every: Acquisitions) -> np.ndarray | None:
    noise = every[every.flagged(mrd.NOISE)]
    coils = noise.heads["active_channels"]
    return np.concatenate(noise[coils == coils.max()].samples()).T if len(noise) else None


def _image_and_reference(
    lines: Acquisitions, encodings: list[Encoding]
) -> tuple[Acquisitions, Acquisitions, Encoding]:
    """The reference is empty if its lines were measured as the image's were, and so belong to the image."""
    shared, spaces = lines.flagged(mrd.REFERENCE_AND_IMAGING), lines.heads["encoding_space_ref"]
    if (only := lines.flagged(mrd.REFERENCE) & ~shared).all():
        raise InputError(f"{lines.source} holds no imaging acquisitions")
    if spaces.max() >= len(encodings):
        raise InputError(f"{lines.source} has lines in encoding space {spaces.max()}, which its header lacks")
    space, *others = np.unique(spaces[~only]).tolist()
    if others:
        raise InputError(f"{lines.source} has images in several encoding spaces; save each in its own file")
    encoding = encodings[space]
    lines = lines.told_apart(encoding.diffusion)
    places = lines.places()
    # Whatever the header says, a line that the image has too cannot have been woven into it.
    apart = (
        encoding.calibration_mode in ("separate", "external")
        or (spaces != space).any()
        or np.isin(places[only], places[~only]).any()
    )
    apart &= only.any()
    return lines[~(only & apart)], lines[(only | shared) & apart], encoding


def _cartesian(lines: Acquisitions, encoding: Encoding, frames: np.ndarray) -> np.ndarray:
    """With k = 0 at N // 2. A matrix that counts only the samples of a partial scan is widened for that."""
    matrix = np.array(encoding.matrix)
    if matrix[2] > 1 and not np.ptp(lines.steps[:, 1]):
        raise InputError(f"{lines.source} encodes a volume of {matrix[2]} partitions, but holds only one")
    # Lines that end before the middle were numbered in another way. From the middle, their peak is found.
    last = lines.steps.max(axis=0)
    middle = np.where(last < matrix[1:] // 2, (last + 1) // 2, matrix[1:] // 2)
    steps = lines.steps - np.where(encoding.centre, encoding.centre, middle)
    first, after = lines.readout_ranges()
    low, high = np.append(first.min(), steps.min(axis=0)), np.append(after.max(), steps.max(axis=0) + 1)
    excess = np.maximum(-low - matrix // 2, high - (matrix + 1) // 2)
    if np.any((high - low > matrix)[1:] | (excess > matrix // 2)[1:]):
        raise InputError(f"{lines.source} has lines outside its encoded matrix of {encoding.matrix}")
    grid = np.where(excess > [_STRAY_SAMPLES, 0, 0], 2 * np.maximum(-low, high), matrix)
    return lines.on_grid(grid.tolist(), steps + grid[1:] // 2, frames)


def _calibration(
    reference: Acquisitions, other_field: bool, slices: np.ndarray, kspace: np.ndarray
) -> np.ndarray | None:
    """Reference lines are often numbered on their own, so their centre is taken to be their peak."""
    reference = reference[np.isin(reference.counter("slice"), slices)]
    if not len(reference):
        return None
    frames = reference.frames(slices)
    first = np.all(frames[:, :-1] == frames[0, :-1], axis=1)  # the maps are the same in other contrasts
    reference, frames = reference[first], frames[first] * (np.arange(frames.shape[1]) == frames.shape[1] - 1)
    steps = reference.steps - reference.steps.min(axis=0)
    grid = [2 * int(np.abs(reference.readout_ranges()).max()), *(steps.max(axis=0) + 1).tolist()]
    block = reference.on_grid(grid, steps, frames)
    same_axes = np.array_equal(np.greater(grid, 1), np.greater(kspace.shape[:3], 1))
    if other_field or not same_axes or block.shape[3] != kspace.shape[3]:
        warn(f"{reference.source} has a reference scan of other coils or another field of view; not using it")
        return None
    block = np.pad(block, [(0, 0)] * (block.ndim - 1) + [(0, len(slices) - block.shape[-1])]).T
    power = np.sum(np.abs(block) ** 2, axis=tuple(range(block.ndim - 3)))
    size = np.where(np.greater(power.shape, 1), 2 * CALIBRATION_SIZE, 1)
    return recentred(block, np.unravel_index(power.argmax(), power.shape), size.tolist()).T


def _along_trajectory(
    lines: Acquisitions, encoding: Encoding, frames: np.ndarray, may_slice: bool
) -> RawData:
    """Any coordinate beyond the image's axes is a density weight."""
    matrix, points = encoding.image_matrix(), lines.points()
    partitions = lines.steps[:, 1] - (encoding.centre[1] or matrix[2] // 2)
    third = np.concatenate([each[:, 2:3].ravel() for each in points])
    moves_in_depth = np.any(third < 0) and any(np.ptp(each[:, 2]) for each in points)
    stacked = bool(matrix[2] > 1 and np.ptp(partitions) and not moves_in_depth)  # of stars or of spirals
    if stacked:
        if may_slice and (sliced := _sliced(lines, matrix, partitions, frames)):
            return sliced
        points = [np.insert(each[:, :2], 2, k, axis=1) for each, k in zip(points, partitions, strict=True)]
    elif matrix[2] > 1 and not np.any(third):
        raise InputError(f"{lines.source} encodes a volume, but has no third coordinate or partitions")
    trajectory = _trajectory(lines, [each[:, : 2 + (matrix[2] > 1)] for each in points], frames)
    return RawData(lines.in_order(lines.samples(), frames)[None], trajectory, matrix=matrix, stacked=stacked)


def _trajectory(lines: Acquisitions, points: list[np.ndarray], frames: np.ndarray) -> np.ndarray:
    return np.expand_dims(np.moveaxis(lines.in_order(points, frames), 2, 0), 3)


def _sliced(
    lines: Acquisitions, matrix: tuple[int, ...], partitions: np.ndarray, frames: np.ndarray
) -> RawData | None:
    """If every partition has the same readouts, the planes come apart, and are solved many times faster."""
    if not np.array_equal(np.unique(partitions), np.arange(matrix[2]) - matrix[2] // 2):
        return None
    order = np.argsort(lines.steps[:, 0], kind="stable")
    lines, frames = lines[order], np.column_stack([frames[:, :-1], partitions + matrix[2] // 2])[order]
    trajectory = _trajectory(lines, [each[:, :2] for each in lines.points()], frames)
    if not np.all(trajectory == trajectory[..., :1]):
        return None
    kspace = np.fft.ifftshift(lines.in_order(lines.samples(), frames), -1)
    kspace = np.fft.fftshift(np.fft.ifft(kspace, norm="ortho"), -1)
    return RawData(kspace[None], trajectory[..., :1], matrix=(*matrix[:2], 1), sliced=True)
