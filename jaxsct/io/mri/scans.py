"""An MRI scan from its files, as one inverse problem for each frame.

As in BART, dimensions 0 to 2 are space, 3 is coils, and the others count frames.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, about, warn
from jaxsct.inverse.imaging import partial_fourier
from jaxsct.inverse.imaging.espirit import CALIBRATION_SIZE, has_calibration
from jaxsct.inverse.imaging.mri import mri_problem, time_average
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.io.formats.arrays import check_entries, read_array
from jaxsct.io.mri import layout
from jaxsct.io.mri.layout import DIMENSIONS, arranged, spelt
from jaxsct.io.mri.placement import NOWHERE
from jaxsct.io.mri.rawdata import RawData, is_raw, read_noise_scan, read_raw
from jaxsct.io.mri.trajectories import grid_of, in_cycles_per_view

_SETS = DIMENSIONS["sets"]
_TIME = (10, 11)
_CONTRASTS = (5, 6)
_NOISE_SAMPLES_A_COIL = 8


@dataclass(frozen=True, eq=False)
class Scan:
    """Arrays of 16 dimensions. The trajectory (cycles per field of view) and maps broadcast over frames."""

    path: Path
    raw: RawData
    maps: np.ndarray | None
    grid: tuple[int, ...]
    """The image's size along dimensions 0 to 2."""
    centring: str = "centred"
    noise_sd: float | None = None
    stored_axes: int = 3
    linked: tuple[int, ...] = ()
    """The dimension whose frames make one problem, if there is one."""
    centre: tuple[int, ...] | None = None
    """The index of k = 0, if it is not N // 2."""
    strongest: int = 0
    """The problem with the highest peak."""

    def __len__(self) -> int:
        return math.prod(self._problems)

    @property
    def view(self) -> tuple[int, ...]:
        """The size of the images that are written."""
        return self.raw.encoding.view(self._volume) if self.raw.encoding else self._volume

    @property
    def voxel_mm(self) -> tuple[float, ...]:
        return self.raw.encoding.voxel_mm(self._volume) if self.raw.encoding else (1.0, 1.0, 1.0)

    def problem(self, index: int) -> Problem:
        shape = tuple(size for size in self.grid if size > 1)
        kspace = self.part(self.raw.kspace, index, self.linked)
        series, trajectory, calibration, maps = kspace.shape[1:-3], None, None, None
        if self.raw.trajectory is not None:
            points = self.part(self.raw.trajectory, index, self.linked)[0][
                ..., np.greater(self.grid, 1), :, :
            ]
            kspace = kspace[..., 0, :, :]
            trajectory = np.broadcast_to(np.moveaxis(points, -3, -1), (*kspace.shape[1:], len(shape)))
        else:
            kspace = self._centred(kspace)
            calibration = (
                None if self.maps is not None or len(kspace) == 1 else self._calibration(index, kspace)
            )
            kspace = kspace.reshape(-1, *series, *shape)
        if self.maps is not None:
            sets = self.part(self.maps, index, (_SETS,) if self.raw.kspace.shape[_SETS] == 1 else ())
            maps = sets.reshape(len(sets), -1, *shape).swapaxes(0, 1)
        unit = math.prod(shape) ** -0.5 if self.centring == "fft" else 1
        with about(self.path):
            return mri_problem(
                kspace,
                maps,
                trajectory=trajectory,
                shape=shape,
                calibration=calibration,
                noise_sd=self.noise_sd and self.noise_sd * unit,
                noise=self.raw.noise,
                temporal=bool(self.linked),
            )

    def assemble(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """The problems' images in BART's 16 dimensions, without the oversampling that the header names."""
        # Column-major, as BART's files are. Linked frames wait in the place of the coils.
        whole = np.stack([np.moveaxis(image.reshape(-1, *self.grid), 0, -1).T for image in images]).T
        whole = whole.reshape((*self.grid, -1, *self._problems), order="F")
        whole = whole.swapaxes(3, *self.linked) if self.linked else whole
        whole = whole.swapaxes(2, DIMENSIONS["slices"]) if self.raw.sliced else whole
        corner = np.floor_divide(self._volume, 2) - np.floor_divide(self.view, 2)
        return whole[tuple(map(slice, corner, corner + self.view))]

    def part(self, array: np.ndarray, index: int, whole: tuple[int, ...] = ()) -> np.ndarray:
        """One problem's part of an array, as the coils, any dimensions that are kept `whole`, and space."""
        position = np.minimum(
            np.unravel_index(index, self._problems, order="F"), np.subtract(array.shape[4:], 1)
        )
        part = array[(..., *(slice(None) if axis in whole else at for axis, at in enumerate(position, 4)))]
        return np.moveaxis(part, (0, 1, 2), (-3, -2, -1))

    @property
    def _problems(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.linked else n for axis, n in enumerate(self.raw.kspace.shape[4:], 4))

    @property
    def _volume(self) -> tuple[int, ...]:
        return (*self.grid[:2], self.raw.kspace.shape[DIMENSIONS["slices"]]) if self.raw.sliced else self.grid

    def _centred(self, kspace: np.ndarray) -> np.ndarray:
        if self.centring == "centred":
            return partial_fourier.recentred(kspace, self.centre, self.grid) if self.centre else kspace
        kspace = np.fft.fftshift(kspace, (-3, -2, -1))
        if self.centring == "fft":  # the image's origin is at index 0 too, and NumPy's transform is unscaled
            shifts = np.ix_(*((np.arange(n) - n // 2) * (n // 2) / n for n in self.grid))
            return kspace * np.exp(2j * np.pi * sum(shifts)) / math.sqrt(math.prod(self.grid))
        return kspace

    def _calibration(self, index: int, own: np.ndarray) -> np.ndarray | None:
        """The reference scan or, where frames take turns to fill the centre of k-space, their mean."""
        block = None if self.raw.calibration is None else self.part(self.raw.calibration, index)
        if block is None or not block.any():
            turns = next(
                (axes for axes in (_TIME, _CONTRASTS) if np.take(self.raw.kspace.shape, axes).max() > 1), ()
            )
            if self.linked or not turns or has_calibration(np.any(own, axis=0)):
                return None
            frames = self._centred(self.part(self.raw.kspace, index, turns))
            size = np.minimum(self.grid, 2 * CALIBRATION_SIZE).tolist()
            frames = partial_fourier.recentred(frames, np.floor_divide(self.grid, 2).tolist(), size)
            block = time_average(frames.reshape(len(own), -1, *size))
        return block.reshape(len(block), *np.compress(np.greater(self.grid, 1), block.shape[1:]))


def read_scan(
    kspace: Path,
    trajectory: Path | None = None,
    maps: Path | None = None,
    noise: Path | None = None,
    *,
    size: Sequence[int] | None = None,
    units: str | None = None,
    centring: str = "centred",
    axes: str | Sequence[str] | None = None,
    temporal: bool = False,
    noise_sd: float | None = None,
) -> Scan:
    """Read and check the files of `jaxsct reconstruct`, whose options these are."""
    names = layout.axis_names(axes) if axes else None
    if names and is_raw(kspace):
        raise InputError(f"--axes is for .npy and .cfl files; {kspace} states its own axes")
    raw = (
        read_raw(kspace, not (trajectory or maps or size)) if is_raw(kspace) else RawData(read_array(kspace))
    )
    if raw.kspace.dtype.kind != "c":
        raise InputError(f"{kspace} holds {raw.kspace.dtype} values, but k-space is complex")
    stored_axes = 3 if names else min(raw.kspace.ndim, 3)
    calibration = None if raw.calibration is None else arranged(kspace, raw.calibration)
    raw = replace(raw, kspace=arranged(kspace, raw.kspace, names), calibration=calibration)
    raw = replace(raw, noise=_read_noise(noise, raw.kspace.shape[3])) if noise else raw
    coil_maps = None if maps is None else _read_maps(maps, names)
    linked = _linked(kspace, raw.kspace, coil_maps) if temporal else ()
    scan = _with_strongest(
        Scan(kspace, raw, coil_maps, raw.kspace.shape[:3], centring, noise_sd, stored_axes, linked)
    )
    if trajectory:
        points = layout.arranged_trajectory(trajectory, read_array(trajectory), names)
        scan = _along(scan, trajectory, points, size, units)
    elif raw.trajectory is not None:
        scan = _along(scan, kspace, arranged(kspace, raw.trajectory), size, units)
    elif raw.matrix:
        raise InputError(f"{kspace} is not Cartesian and holds no trajectory; give --trajectory")
    elif units or (size and tuple(grid_of(kspace, size, np.greater(scan.grid, 1))) != scan.grid):
        raise InputError(
            f"--units and another --size go with a --trajectory; without one, {kspace} is Cartesian, "
            f"and {spelt(scan.grid)}"
        )
    else:
        scan = _cartesian(scan, trusted=bool(names) or is_raw(kspace), whole=bool(size))
    if maps and coil_maps is not None:
        frames = list(raw.kspace.shape[4:])
        frames[0] = frames[0] if frames[0] > 1 else coil_maps.shape[_SETS]
        layout.check_dimensions(maps, coil_maps, (*scan.grid, raw.kspace.shape[3], *frames))
    return scan


def _read_maps(path: Path, names: Sequence[str] | None) -> np.ndarray:
    maps = layout.arranged_maps(path, read_array(path), names)
    if not any(np.any(block) for block in np.nditer(maps, ["external_loop", "buffered"])):  # stops early
        raise InputError(f"{path} holds only zeros")
    return maps


def _read_noise(path: Path, coils: int) -> np.ndarray:
    """The coils are on BART's dimension for them, or on the only axis of their length."""
    noise = read_noise_scan(path) if is_raw(path) else read_array(path)
    fitting = [axis for axis, size in enumerate(noise.shape) if size == coils]
    if coils == 1:
        return noise.reshape(1, -1)
    if noise.size < _NOISE_SAMPLES_A_COIL * coils**2 or not (3 in fitting or len(fitting) == 1):
        raise InputError(
            f"{path} is {spelt(noise.shape, noise.ndim)}, but a noise scan needs an axis of {coils} coils, "
            f"and at least {_NOISE_SAMPLES_A_COIL * coils} samples of each"
        )
    if not np.isfinite(noise).all() or not noise.any():
        raise InputError(f"{path} holds {'NaN or infinity' if noise.any() else 'only zeros'}")
    return np.moveaxis(noise, 3 if 3 in fitting else fitting[0], 0).reshape(coils, -1)


def _linked(path: Path, kspace: np.ndarray, maps: np.ndarray | None) -> tuple[int]:
    for axis in _TIME:
        if maps is not None and kspace.shape[axis] > 1 and maps.shape[axis] > 1:
            raise InputError("--temporal needs the same maps for every frame")
        if kspace.shape[axis] > 1:
            return (axis,)
    raise InputError(f"--temporal links the frames of dimension 10, but {path} is {spelt(kspace.shape)}")


def _with_strongest(scan: Scan) -> Scan:
    """Also refuses, before any long work, k-space that is not finite or is empty."""
    peaks = np.array(
        [np.abs(scan.part(scan.raw.kspace, index, scan.linked)).max() for index in range(len(scan))]
    )
    if not np.isfinite(peaks).all() or not peaks.any():
        raise InputError(f"{scan.path} holds {'NaN or infinity' if peaks.any() else 'only zeros'}")
    return replace(scan, strongest=int(peaks.argmax()))


def _cartesian(scan: Scan, trusted: bool, whole: bool) -> Scan:
    """Checks the layout unless it is `trusted`, and finds the centre of a partial echo.

    A peak also moves with the echo's timing, so it never overrules a size that a header or the user states.
    """
    if max(scan.grid) == 1:
        raise InputError(f"{scan.path} has no extent in space, which is dimensions 0 to 2")
    magnitude = np.abs(scan.part(scan.raw.kspace, scan.strongest, scan.linked))
    power = np.square(magnitude / magnitude.max()).reshape(len(magnitude), -1, *scan.grid).sum(axis=1)
    if not trusted:
        layout.check_coils(scan.path, scan.raw.kspace.shape, np.moveaxis(power, 0, -1))
    power, wanted = power.sum(axis=0), None if scan.maps is None else scan.maps.shape[:3]
    if wanted is None and (whole or scan.raw.encoding):
        wanted = scan.grid
    centre, grid = partial_fourier.find_centre(power, wanted)
    if scan.centring != "centred" or wanted not in (None, grid) or centre == tuple(n // 2 for n in scan.grid):
        layout.check_centring(scan.path, power, scan.centring)
        return scan
    warn(
        f"{scan.path} has k = 0 at index {', '.join(map(str, centre))} of {spelt(scan.grid)}; "
        f"it is taken as a partial Fourier scan of {spelt(grid)}"
        + f". If it is whole, say --size {'x'.join(str(n) for n in scan.grid if n > 1)}"
        * (grid != scan.grid)
    )
    return replace(scan, centre=centre, grid=grid)


def _along(
    scan: Scan, source: Path, points: np.ndarray, size: Sequence[int] | None, units: str | None
) -> Scan:
    raw, shape = scan.raw, scan.raw.kspace.shape
    if scan.centring != "centred":
        raise InputError("--centring is for Cartesian k-space; a trajectory places each sample itself")
    if shape[0] != 1:
        raise InputError(
            f"{scan.path} is {spelt(shape)}, but a trajectory needs 1 x samples x readouts x coils; "
            "state another order with --axes, such as coils,readouts,samples"
        )
    layout.check_dimensions(source, points, (2 if len(points) == 2 else 3, *shape[1:3], 1, *shape[4:]))
    size = size or (None if scan.maps is None else scan.maps.shape[:3])
    points, grid = in_cycles_per_view(source, points, size, units, raw)
    check_entries(source, (*grid, *shape[3:]))
    # On a grid other than the header's, its field of view may not hold.
    raw = raw if grid == raw.matrix else replace(raw, encoding=None, placement=NOWHERE)
    return replace(scan, raw=replace(raw, trajectory=points), grid=grid, stored_axes=2)
