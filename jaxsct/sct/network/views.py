"""What the network sees of a scan: a slice with its neighbours, in pixels of one size in mm."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsct.core.tracing import stored
from jaxsct.sct.network.unet import COARSEST_CELLS
from jaxsct.sct.network.winograd import Images
from jaxsct.sct.scan import Scan

_NEIGHBOURS_MM = -6.5, -3.2, 0.0, 3.2, 6.5
_FINEST_PIXEL_MM = 0.9
_CELL_MM, _COARSEST_CELL_MM = 3.0, 5.0
_FEWEST_SLICES, _SHORTEST_MM = 10, 40.0
PLANES = (0, 1, 2), (2, 1, 0), (1, 2, 0)
"""The order of z, x and y in which the slices are axial, coronal and sagittal, with the head up."""


def slicing_axis(shape: Sequence[int]) -> int:
    """Slices are axial, unless the scan is a single plane of another direction."""
    return 2 if shape[2] == 1 or 1 not in shape else list(shape).index(1)


def count_planes(size: Int[np.ndarray, "3"], spacing: Float[np.ndarray, "3"]) -> int:
    """A thin slab shows too little in its other planes."""
    return 3 if size.min() >= _FEWEST_SLICES and (size * spacing).min() >= _SHORTEST_MM else 1


class Slices(NamedTuple):
    """A scan's MR, slice by slice."""

    mr: Float[np.ndarray, "z channels x y"]
    """In half precision, which is finer than any scanner's noise."""
    spacing: Float[np.ndarray, "3"]
    """Along z, x and y, in mm."""
    axis: Int[np.ndarray, ""]
    """The scan's axis that became z."""

    @classmethod
    def of(cls, scan: Scan) -> "Slices":
        axis = slicing_axis(scan.depth.shape)
        spacing = np.array([scan.spacing[axis], *np.delete(scan.spacing, axis)], np.float32)
        return cls(np.moveaxis(scan.mr, axis + 1, 0).astype(np.float16, "C"), spacing, np.array(axis))

    @property
    def size(self) -> Int[np.ndarray, "3"]:
        return np.delete(np.array(self.mr.shape, np.int32), 1)

    def turned(self, plane: int) -> "Slices":
        """As the slices of another of the `PLANES`."""
        order = list(PLANES[plane])
        mr = self.mr.swapaxes(0, 1).transpose(0, *np.add(order, 1)).swapaxes(0, 1)
        return Slices(mr, self.spacing[order], np.array(0))

    def places(self, sites: Int[np.ndarray, " voxels"]) -> Int[np.ndarray, "3 voxels"]:
        """The z, x and y of flat indices of the scan."""
        index = list(np.unravel_index(sites, np.moveaxis(self.mr[:, 0], 0, int(self.axis)).shape))
        return np.array([index.pop(int(self.axis)), *index], np.int32)


@dataclasses.dataclass(frozen=True)
class View:
    """The scale at which a network was trained, and to which it brings every scan."""

    pixel_mm: float
    cell: int
    """The trunk works on cells of so many pixels a side."""
    neighbours_mm: tuple[float, ...]
    """The slices that are seen with each, itself in the middle."""

    @classmethod
    def suiting(
        cls, spacings: Float[np.ndarray, "patients 3"], planar: bool, cell: int | None = None
    ) -> Self:
        """For a trunk whose `cell` is fixed, coarse scans are enlarged, or its cells would hide the bones."""
        pixel_mm = max(float(np.median(spacings[:, 1:].min(1))), _FINEST_PIXEL_MM)
        if cell:
            pixel_mm = max(min(pixel_mm, _COARSEST_CELL_MM / cell), pixel_mm / cell)
        cell = cell or max(round(_CELL_MM / pixel_mm), 1)
        return cls(pixel_mm, cell, (0.0,) if planar else _NEIGHBOURS_MM)

    def neighbours(self, z: ArrayLike, slices: ArrayLike, thickness_mm: ArrayLike) -> Int[Array, "*z seen"]:
        """The indices of the slices that are seen with `z`. They are NumPy's or JAX's, as `z` is."""
        xp = jnp if isinstance(z, Array) else np
        offsets = xp.rint(np.array(self.neighbours_mm, np.float32) / thickness_mm).astype(np.int32)
        return xp.clip(xp.asarray(z)[..., None] + offsets, 0, slices - 1)  # pyright: ignore

    def padded(self, pixels: float) -> int:
        """A side that holds so many pixels and a margin, and that the trunk can halve."""
        return math.ceil((pixels / self.cell + 2) / COARSEST_CELLS) * COARSEST_CELLS * self.cell

    def frame(
        self, mr: Float[Array, "z x y seen"], size: Array, spacing: Array, shape: tuple[int, ...]
    ) -> tuple[Images, Images]:
        """The first `size` voxels of the slices, in frames of this shape with a margin of one cell."""
        inside = jnp.ones(len(mr), bool)
        for axis, side in enumerate(shape):
            index = (jnp.arange(side, dtype=mr.dtype) - self.cell) * (self.pixel_mm / spacing[axis])
            inside = inside[..., None] & (index > -0.5) & (index < size[axis] - 0.5)
            below, above, share = _either_side(index, size[axis])
            lower, upper = (mr.take(each, axis + 1, mode="clip") for each in (below, above))
            mr = stored(lower + (upper - lower) * share.reshape(-1, *[1] * (2 - axis)))
        return as_image(mr, inside)

    def in_frame(self, index: Array, spacing: Array | np.ndarray) -> Array:
        """Where a voxel's index along x or y lies in the frame."""
        return index * (spacing / self.pixel_mm) + self.cell


def as_image(mr: Float[Array, "images x y seen"], inside: Array) -> tuple[Images, Images]:
    """A square root spreads the dark values, in which bone and air differ."""
    inside = inside[..., None].astype(mr.dtype)
    return (3 * jnp.sqrt(jnp.maximum(mr, 0) + 1e-4) - 2) * inside, inside


def bilinear(
    images: Float[Array | np.ndarray, "images x y features"], which: ArrayLike, x: Array, y: Array
) -> Float[Array, "*points features"]:
    """The values at fractional indices in the images that `which` names; level beyond the edges."""
    _, rows, columns, features = images.shape
    (top, bottom, down), (left, right, along) = _either_side(x, rows), _either_side(y, columns)
    table, lines = jnp.reshape(images, (-1, features)), []
    for row in (top, bottom):
        first, second = (
            table.take((which * rows + row) * columns + each, 0, mode="clip").astype("f4")
            for each in (left, right)
        )
        lines.append(first + (second - first) * along[..., None])
    return stored(lines[0] + (lines[1] - lines[0]) * down[..., None])


def _either_side(index: Array, size: ArrayLike) -> tuple[Array, Array, Array]:
    index = jnp.clip(index, 0, size - 1)  # pyright: ignore[reportOperatorIssue]
    below = jnp.floor(index)
    return below.astype(jnp.int32), jnp.ceil(index).astype(jnp.int32), index - below
