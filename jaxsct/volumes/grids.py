"""Volumes in world space, and moving their values from one grid of voxels to another."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Shaped

from jaxsct.core.errors import InputError

MAX_VOXELS = 2**30
"""In one volume, echoes included: twice a 512 x 512 x 2048 whole-body CT."""
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Between NIfTI's world axes, which jaxsct uses, and those of DICOM and ITK. It is its own inverse."""
_ROUNDING_MM = 5e-4
"""Headers store a voxel's edge to about four decimals."""


class Grid(NamedTuple):
    shape: tuple[int, ...]
    affine: Float[np.ndarray, "4 4"]
    """From voxel indices to RAS coordinates in mm."""

    @property
    def spacing(self) -> Float[np.ndarray, "3"]:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_cm3(self) -> float:
        return float(abs(np.linalg.det(self.affine))) / 1000

    @property
    def centre(self) -> Float[np.ndarray, "3"]:
        return self.affine[:3] @ [*(np.array(self.shape) - 1) / 2, 1]

    @property
    def corners(self) -> Float[np.ndarray, "8 3"]:
        """The centres of the eight corner voxels."""
        indices = np.indices((2, 2, 2)).reshape(3, 8).T * (np.array(self.shape) - 1)
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def matches(self, other: "Grid") -> bool:
        """Whether the two differ by no more than the rounding of a header, summed across the volume."""
        if self.shape != other.shape:
            return False
        steps = np.array(self.shape) - 1
        drift = np.abs(self.affine - other.affine)[:3, :3] * (steps > 0)
        shift = np.abs(self.centre - other.centre)
        return bool(drift.max() <= _ROUNDING_MM and (shift <= 0.01 + drift @ steps / 2).all())

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.shape))
        spacing = " x ".join(f"{step:.4g}" for step in self.spacing)
        centre = ", ".join(f"{position:z.1f}" for position in self.centre)
        return f"{shape} voxels of {spacing} mm, centred at RAS ({centre})"


@dataclass(frozen=True, eq=False)
class Volume:
    """Values on a grid of voxels, with their position in the scanner.

    Axes after the third hold echoes, classes or time.
    """

    data: Shaped[np.ndarray, "i j k *rest"]
    affine: Float[np.ndarray, "4 4"]
    """From voxel indices to RAS coordinates in mm."""
    kvp: float | None = None
    """The tube voltage of a CT, where its file states it."""
    frame: str | None = None
    """A digest of DICOM's frame of reference, which tells examinations apart without naming one.

    Positions in two different frames have nothing to do with each other.
    """
    provenance: dict[str, Any] = field(default_factory=dict)
    """What the header of a file that jaxsct wrote says of it: which `map` it is, its `flags`, and more."""
    oriented: bool = True
    """False if the affine gives only the size of the voxels, which a NIfTI header then says."""

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[:3], self.affine)


def reorient(volume: Volume, affine: Float[np.ndarray, "4 4"]) -> Volume:
    """A view of the volume with its axes swapped and flipped to run most nearly as those of `affine`."""
    relative = np.linalg.solve(affine, volume.affine)
    if (relative.diagonal()[:3] > 0.9 * np.abs(relative[:3, :3]).sum(0)).all():
        return volume  # the usual case, of axes that are plainly in order
    from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

    orientation = io_orientation(relative)
    data = apply_orientation(volume.data, orientation)
    return replace(volume, data=data, affine=volume.affine @ inv_ornt_aff(orientation, volume.data.shape))


def resample(
    volume: Volume, grid: Grid, *, outside: float = np.nan, cubic: bool = False
) -> Float[np.ndarray, "i j k"]:
    """A 3-D volume's values at the voxels of `grid`, as float32. Interpolation is linear, or `cubic`.

    A volume that differs from the grid only in axis order, flips or rounding keeps its exact values.
    """
    volume = reorient(volume, grid.affine)
    if volume.grid.matches(grid):
        return volume.data.astype(np.float32, copy=False)
    import SimpleITK as sitk

    # Both images stay in index space, where a sheared grid is no special case.
    to_source = np.linalg.solve(volume.affine, grid.affine)
    transform = sitk.AffineTransform(to_source[:3, :3].ravel().tolist(), to_source[:3, 3].tolist())
    values = volume.data if volume.data.dtype == np.int16 else volume.data.astype(np.float32, copy=False)
    source = sitk.GetImageFromArray(np.ascontiguousarray(values.T), isVector=False)
    size = [int(length) for length in grid.shape]
    result = sitk.Resample(
        source,
        size,
        transform,
        sitk.sitkBSpline if cubic else sitk.sitkLinear,
        defaultPixelValue=outside,
        outputPixelType=sitk.sitkFloat32,
    )
    return sitk.GetArrayFromImage(result).T


def nearest(volume: Volume, grid: Grid, *, outside: float) -> Shaped[np.ndarray, "i j k"]:
    """A 3-D volume's value at the voxel nearest to each of `grid`."""
    to_source = np.linalg.solve(volume.affine, grid.affine)
    return np.asarray(
        scipy.ndimage.affine_transform(
            volume.data, to_source, output_shape=grid.shape, order=0, mode="grid-constant", cval=outside
        )
    )


def pad_edges(volume: Volume, voxels: int = 1) -> Volume:
    """A 3-D volume that goes on unchanged for so many voxels beyond each of its faces."""
    affine = volume.affine.copy()
    affine[:, 3] = volume.affine @ [-voxels, -voxels, -voxels, 1]
    return Volume(np.pad(volume.data, voxels, "edge"), affine)


def to_axial(volume: Volume, *, outside: float, pixel: float | None = None) -> Volume:
    """The volume with axes that run to the left, back and head, as a CT scanner's do.

    One whose axes lie along those, in any order, keeps its values. An oblique one is interpolated on
    square pixels as fine as its own voxels. `pixel` asks for square pixels of that many mm.
    """
    volume = reorient(volume, RAS_TO_LPS)
    aligned = Grid(volume.grid.shape, volume.affine * (np.eye(4) + np.eye(4)[3]).clip(max=1))
    drift = np.abs(aligned.corners - volume.grid.corners).max()
    if drift < 0.01 and pixel is None:
        return replace(volume, affine=aligned.affine)
    spacing = np.round(1 / np.linalg.norm(np.linalg.inv(volume.affine[:3, :3]), axis=0), 4)
    spacing[:2] = pixel or round(volume.grid.spacing.min(), 4)
    grid = covering_grid(volume.grid, spacing)
    return replace(volume, data=resample(volume, grid, outside=outside), affine=grid.affine)


def covering_grid(grid: Grid, spacing: Float[np.ndarray, "3"]) -> Grid:
    """The smallest axial grid of this spacing that holds `grid`, with the same centre."""
    shape = np.ceil(np.ptp(grid.corners, axis=0) / spacing - 0.01).astype(int) + 1
    return centred_grid(shape, RAS_TO_LPS[:3, :3] * spacing, grid.centre)


def respaced_grid(grid: Grid, spacing: Float[np.ndarray, "3"] | float) -> Grid:
    """The largest grid of this spacing within `grid`, with the same centre and axes. A slice stays one."""
    scale = np.where(np.array(grid.shape) > 1, spacing / grid.spacing, 1)
    shape = np.maximum(np.array(grid.shape) / scale + 1e-3, 1).astype(int)
    return centred_grid(shape, grid.affine[:3, :3] * scale, grid.centre)


def centred_grid(shape: np.ndarray, axes: Float[np.ndarray, "3 3"], centre: np.ndarray) -> Grid:
    if math.prod(shape.tolist()) > MAX_VOXELS:
        raise InputError(f"a grid of {' x '.join(map(str, shape))} voxels is too large; use larger voxels")
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes, centre - axes @ (shape - 1) / 2
    return Grid(tuple(shape.tolist()), affine)


def thinned(image: np.ndarray, count: int = 2**18) -> np.ndarray:
    """An even grid of about `count` of the voxels, which is plenty for a percentile."""
    axes = max(sum(side > 8 for side in image.shape), 1)
    stride = math.ceil((image.size / count) ** (1 / axes))
    return image[tuple(slice(None, None, stride if side > 8 else 1) for side in image.shape)]


def shrink(volume: Volume, mm: float) -> Volume:
    """A 3-D volume averaged over blocks of whole voxels that are about `mm` wide, as float32."""
    shape = np.array(volume.grid.shape)
    factors = np.clip(np.rint(mm / volume.grid.spacing).astype(int), 1, np.maximum(shape // 4, 1))
    data = volume.data
    for axis in np.argsort(-np.abs(data.strides)):  # the slowest axis first, so that long rows are added
        factor, rows = factors[axis], np.moveaxis(data, axis, 0)
        total = rows[: len(rows) - factor + 1 : factor].astype(np.float32)
        for offset in range(1, factor):
            total += rows[offset::factor][: len(total)]
        data = np.moveaxis(total, 0, axis)
    blocks = np.diag([*factors, 1.0])
    blocks[:3, 3] = (factors - 1) / 2
    return Volume(data / np.float32(factors.prod()), volume.affine @ blocks)
