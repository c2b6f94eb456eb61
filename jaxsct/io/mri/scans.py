"""An MRI scan from its files, as one inverse problem for each frame, and its images back in a file.

As in BART, dimensions 0 to 2 are space, 3 is coils, and the others count frames.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, about, warn
from jaxsct.inverse.imaging.mri import mri_problem
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.io.formats.arrays import array_files, check_entries, read_array, write_array
from jaxsct.io.formats.pictures import write_png
from jaxsct.io.limits import check_suffix
from jaxsct.io.mri.rawdata import RawData, read_raw
from jaxsct.io.mri.trajectories import in_cycles_per_view

_AXES = 16
_SUFFIXES = (".cfl", ".npy", ".nii", ".nii.gz", ".png")
_MOST_COILS_BY_MISTAKE = 32


@dataclass(frozen=True, eq=False)
class Scan:
    """Arrays of 16 dimensions. The trajectory (cycles per field of view) and maps broadcast over frames."""

    name: str
    raw: RawData
    maps: np.ndarray | None
    grid: tuple[int, ...]
    """The image's size along dimensions 0 to 2."""
    centring: str = "centred"
    noise_sd: float | None = None
    stored_axes: int = 3

    def __len__(self) -> int:
        return math.prod(self.raw.kspace.shape[4:])

    @property
    def view(self) -> tuple[int, ...]:
        """The size of the images that are written."""
        return self.raw.view or self.grid

    def problem(self, index: int) -> Problem:
        kspace, trajectory, shape = self._coils_first(self.raw.kspace, index), None, self._shape
        if self.raw.trajectory is None:
            kspace = _centred(kspace.reshape(-1, *shape), self.centring)
        else:
            kspace = kspace[:, 0]
            rows = self._frame(self.raw.trajectory, index)[np.greater(self.grid, 1), ..., 0]
            trajectory = np.moveaxis(rows, 0, -1)
        maps, calibration = (
            None if array is None else self._coils_first(array, index).reshape(-1, *shape)
            for array in (self.maps, self.raw.calibration)
        )
        unit = math.prod(shape) ** -0.5 if self.centring == "fft" else 1
        options = {"trajectory": trajectory, "shape": shape, "calibration": calibration}
        with about(self.name):
            return mri_problem(kspace, maps, noise_sd=self.noise_sd and self.noise_sd * unit, **options)

    def strongest_frame(self) -> int:
        """Also refuses, before any long work, k-space that is not finite or is empty."""
        peaks = np.array([np.abs(self._frame(self.raw.kspace, index)).max() for index in range(len(self))])
        if not np.isfinite(peaks).all() or not peaks.any():
            raise InputError(f"{self.name} holds {'NaN or infinity' if peaks.any() else 'only zeros'}")
        index = int(peaks.argmax())
        if self.raw.trajectory is None:
            _check_centring(self.name, self._frame(self.raw.kspace, index), self.centring)
        return index

    def assemble(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """The frames' images in BART's dimensions, without the oversampling that the header names."""
        frames = self.raw.kspace.shape[4:]
        whole = np.stack([image.reshape(self.grid).T for image in images]).T  # column-major, as BART's files
        whole = whole.reshape((*self.grid, 1, *frames), order="F")
        corner = np.floor_divide(self.grid, 2) - np.floor_divide(self.view, 2)
        whole = whole[tuple(map(slice, corner, corner + self.view))]
        used = max(self.stored_axes, *(axis + 1 for axis, size in enumerate(whole.shape) if size > 1), 1)
        return whole.reshape(whole.shape[:used])

    def write(self, path: Path, images: Sequence[np.ndarray]) -> None:
        """Complex for `.cfl` and `.npy`. NIfTI and PNG hold the magnitude; a PNG tiles all planes."""
        whole = self.assemble(images)
        if path.suffix.lower() in (".cfl", ".npy"):
            write_array(path, whole)
        elif path.suffix.lower() == ".png":
            write_png(path, _tiled(np.abs(whole)))
        else:
            from jaxsct.io.formats.volumes import Volume, write_volume

            whole = np.abs(whole).reshape((whole.shape + (1,) * _AXES)[:_AXES])
            whole = whole.swapaxes(2, 13) if np.size(whole, 2) == 1 else whole  # slices are the third axis
            volumes = whole.reshape((*whole.shape[:3], -1), order="F")
            volumes = volumes if np.size(volumes, 3) > 1 else volumes[..., 0]
            write_volume(path, Volume(volumes, np.diag([*self.raw.voxel_mm, 1.0])))

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(size for size in self.grid if size > 1)

    def _frame(self, array: np.ndarray, index: int) -> np.ndarray:
        position = np.unravel_index(index, self.raw.kspace.shape[4:], order="F")
        return array[(..., *np.minimum(position, np.subtract(array.shape[4:], 1)))]

    def _coils_first(self, array: np.ndarray, index: int) -> np.ndarray:
        return np.moveaxis(self._frame(array, index), 3, 0)


def read_scan(
    kspace: Path,
    trajectory: Path | None = None,
    maps: Path | None = None,
    *,
    size: Sequence[int] | None = None,
    units: str | None = None,
    centring: str = "centred",
    noise_sd: float | None = None,
) -> Scan:
    """Read and check the files of `jaxsct reconstruct`, whose options these are."""
    raw = (
        read_raw(kspace) if kspace.suffix.lower() in (".h5", ".hdf5", ".mrd") else RawData(read_array(kspace))
    )
    if raw.kspace.dtype.kind != "c":
        raise InputError(f"{kspace} holds {raw.kspace.dtype} values, but k-space is complex")
    stored_axes, raw = min(raw.kspace.ndim, 3), replace(raw, kspace=_padded(kspace, raw.kspace))
    raw = replace(raw, calibration=None if raw.calibration is None else _padded(kspace, raw.calibration))
    coil_maps = None if maps is None else _first_set(maps, _padded(maps, read_array(maps)), raw.kspace)
    points = raw.trajectory if trajectory is None else read_array(trajectory)
    if points is None:
        grid = _cartesian_grid(kspace, raw, size, units)
    else:
        source, points = trajectory or kspace, _padded(trajectory or kspace, points)
        _check_samples(source, points, kspace, raw.kspace, centring)
        size = size or (None if coil_maps is None else coil_maps.shape[:3])
        points, grid = in_cycles_per_view(source, points, size, units, raw.matrix)
        check_entries(source, (*grid, *raw.kspace.shape[3:]))
        raw = replace(
            raw, trajectory=points, **({} if grid == raw.matrix else {"view": None, "voxel_mm": (1.0,) * 3})
        )
    if maps and coil_maps is not None:
        _check_dimensions(maps, coil_maps, (*grid, *raw.kspace.shape[3:]))
    return Scan(str(kspace), raw, coil_maps, grid, centring, noise_sd, stored_axes if points is None else 2)


def image_files(path: Path) -> list[Path]:
    """The files that `Scan.write` would make, or a refusal of the name."""
    check_suffix(path, _SUFFIXES)
    return array_files(path) if path.suffix.lower() == ".cfl" else [path]


def _padded(path: Path, array: np.ndarray) -> np.ndarray:
    if array.ndim > _AXES:
        raise InputError(f"{path} has {array.ndim} dimensions; at most {_AXES} are read")
    return np.expand_dims(array, tuple(range(array.ndim, _AXES)))


def _first_set(path: Path, maps: np.ndarray, kspace: np.ndarray) -> np.ndarray:
    if not any(np.any(block) for block in np.nditer(maps, ["external_loop", "buffered"])):  # stops early
        raise InputError(f"{path} holds only zeros")
    if maps.shape[4] > 1 and kspace.shape[4] == 1:
        warn(f"{path} holds {maps.shape[4]} sets of maps; using the first")
        return maps[:, :, :, :, :1]
    return maps


def _cartesian_grid(
    path: Path, raw: RawData, size: Sequence[int] | None, units: str | None
) -> tuple[int, ...]:
    grid, coils = raw.kspace.shape[:3], raw.kspace.shape[3]
    if raw.matrix:
        raise InputError(f"{path} is not Cartesian and holds no trajectory; give --trajectory")
    if size or units:
        raise InputError(f"--size and --units go with a --trajectory; without one, {path} is Cartesian")
    if max(grid) == 1:
        raise InputError(f"{path} has no extent in space, which is dimensions 0 to 2")
    if coils == 1 and 1 < min(grid) <= min(_MOST_COILS_BY_MISTAKE, max(grid) // 2):
        warn(f"{path} is taken as one coil's volume of {_spelt(grid)}; coils belong on dimension 3")
    return grid


def _check_samples(source: Path, points: np.ndarray, path: Path, kspace: np.ndarray, centring: str) -> None:
    if centring != "centred":
        raise InputError("--centring is for Cartesian k-space; a trajectory places each sample itself")
    if kspace.shape[0] != 1:
        raise InputError(
            f"{path} is {_spelt(kspace.shape)}, but a trajectory needs 1 x samples x readouts x coils"
        )
    _check_dimensions(
        source, points, (2 if len(points) == 2 else 3, *kspace.shape[1:3], 1, *kspace.shape[4:])
    )


def _check_dimensions(path: Path, array: np.ndarray, expected: tuple[int, ...]) -> None:
    frames_fit = all(size in (1, wanted) for size, wanted in zip(array.shape[4:], expected[4:], strict=True))
    if array.shape[:4] != expected[:4] or not frames_fit:
        raise InputError(f"{path} is {_spelt(array.shape)}, but this k-space needs {_spelt(expected)}")


def _centred(kspace: np.ndarray, centring: str) -> np.ndarray:
    if centring == "centred":
        return kspace
    kspace = np.fft.fftshift(kspace, range(1, kspace.ndim))
    if centring == "fft":  # the image's origin is at index 0 too, and NumPy's forward transform is unscaled
        shifts = np.ix_(*((np.arange(n) - n // 2) * (n // 2) / n for n in kspace.shape[1:]))
        return kspace * np.exp(2j * np.pi * sum(shifts)) / math.sqrt(kspace[0].size)
    return kspace


def _check_centring(name: str, frame: np.ndarray, centring: str) -> None:
    """Compare the energy in the middle of k-space with that in its corners."""
    magnitude = np.abs(frame).max(axis=3).astype(float)
    middle = tuple(slice(3 * n // 8, 5 * n // 8 + 1) for n in magnitude.shape)
    centre, corners = (np.linalg.norm(each[middle]) for each in (magnitude, np.fft.fftshift(magnitude)))
    if centring == "centred" and corners > 2 * centre:
        warn(f"{name} has its energy in the corners, as if not centred; see --centring")
    elif centring != "centred" and centre > 2 * corners:
        warn(f"{name} has its energy in the centre, despite --centring")


def _tiled(magnitude: np.ndarray) -> np.ndarray:
    """8-bit planes on one grey scale, in rows."""
    magnitude = np.atleast_2d(magnitude.squeeze())
    planes = np.moveaxis(magnitude.reshape((*magnitude.shape[:2], -1), order="F"), 2, 0)
    columns = math.ceil(math.sqrt(len(planes)))
    planes = np.pad(planes, [(0, -len(planes) % columns), (0, 0), (0, 0)])
    sheet = np.concatenate([np.hstack(list(row)) for row in planes.reshape(-1, columns, *planes.shape[1:])])
    return np.round(sheet / (sheet.max() or 1) * 255).astype(np.uint8)


def _spelt(shape: Sequence[int]) -> str:
    used = max(3, *(axis + 1 for axis, size in enumerate(shape) if size > 1), 0)
    return " x ".join(map(str, shape[:used]))
