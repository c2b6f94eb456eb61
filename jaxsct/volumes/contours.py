"""Structures as a planning system draws them: closed contours in parallel planes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.core.errors import InputError
from jaxsct.volumes.grids import Grid, Volume, centred_grid, resample

Contour = Float[np.ndarray, "points 3"]
"""In RAS mm. The last point joins the first."""

_SAME_PLANE_MM = 0.1
_FINE_VOXELS = 2**21


class Structure(NamedTuple):
    """Each plane's contours stand for a slab. A point is inside if an odd number of them surround it."""

    planes: list[list[Contour]]
    axes: Float[np.ndarray, "3 3"]
    """Orthonormal columns, of which the last is the planes' normal."""
    slabs: Float[np.ndarray, "planes 2"]
    """From where to where along the normal."""

    def on(self, grid: Grid) -> Bool[np.ndarray, "i j k"]:
        """The voxels whose centres lie inside."""
        rises = self.axes[:, 2] @ grid.affine[:3, :3]
        drifts = np.abs(rises) * np.maximum(np.array(grid.shape) - 1, 1)
        across = int(np.abs(rises / grid.spacing).argmax())
        if np.delete(drifts, across).sum() > 2 * _SAME_PLANE_MM:
            return resample(self.finely(), grid, outside=0) >= 0.5
        inside, to_index = np.zeros(grid.shape, bool), np.linalg.inv(grid.affine)[:3]
        slices, steps = np.moveaxis(inside, across, 0), np.arange(grid.shape[across])
        heights = self.axes[:, 2] @ grid.centre + rises[across] * (steps - steps.mean())
        for contours, (bottom, top) in zip(self.planes, self.slabs, strict=True):
            for height in np.unique(heights[(bottom <= heights) & (heights < top)]):
                # Moved along the normal, which a tilted gantry's stack of slices does not follow.
                moved = [
                    each + np.outer(height - each @ self.axes[:, 2], self.axes[:, 2]) for each in contours
                ]
                polygons = [np.delete(each @ to_index[:, :3].T + to_index[:, 3], across, 1) for each in moved]
                slices[heights == height] = _fill(polygons, slices.shape[1:])
        return inside

    def finely(self) -> Volume:
        """The structure on a grid of its own, so fine that its voxels' size hardly matters."""
        points = np.concatenate([each for contours in self.planes for each in contours]) @ self.axes
        low, high = points.min(0), points.max(0)
        low[2], high[2] = self.slabs[0, 0], self.slabs[-1, 1]
        size, thinnest = np.maximum(high - low, 0.01), np.diff(self.slabs).min()
        mm = max((size.prod() / _FINE_VOXELS) ** (1 / 3), size.max() / 400)
        counts = np.ceil(size / mm)
        counts[2] = np.rint(size[2] / thinnest * np.ceil(thinnest / mm))  # whole voxels to a slab
        grid = centred_grid(counts.astype(int) + 2, self.axes * size / counts, self.axes @ (low + high) / 2)
        return Volume(self.on(grid), grid.affine)


def stack_contours(drawn: Sequence[Sequence[Contour]], grid: Grid) -> list[Structure]:
    """The structures of one set, which share what they show of the slices that they were drawn on.

    A lone plane is as thick as the voxels of `grid`.
    """
    axes = [_axes(contours) for contours in drawn]
    structures = []
    for contours, own in zip(drawn, axes, strict=True):
        normal = own[:, 2]
        if max(np.ptp(each @ normal) for each in contours) > 10 * _SAME_PLANE_MM:
            raise InputError("a structure's contours do not lie in parallel planes")
        heights, planes = _planes(contours, normal)
        levels = heights
        for other, its in zip(drawn, axes, strict=True):
            if other is not contours and abs(its[:, 2] @ normal) > 0.9999:
                theirs = _planes(other, normal)[0]
                shared = np.abs(theirs - levels[:, None]) < _SAME_PLANE_MM
                if shared[np.isin(levels, heights)].sum() > len(heights) / 2:
                    levels = np.union1d(levels, theirs[~shared.any(0)])
        slabs = _slabs(levels, np.abs(normal @ grid.affine[:3, :3]).max())
        structures.append(Structure(planes, own, slabs[np.isin(levels, heights)]))
    return structures


def trace_contours(mask: Volume) -> Iterator[tuple[int, Contour]]:
    """The edges of a mask and of its holes, each with the index of its slice along the third axis."""
    from contourpy import contour_generator

    for index in np.flatnonzero(mask.data.any((0, 1))).tolist():
        padded = np.pad(mask.data[..., index].T, 1).astype(float)
        for line in contour_generator(z=padded, line_type="Separate").lines(0.5):
            steps = np.diff(np.asarray(line), axis=0)
            corners = np.asarray(line)[:-1][(steps != np.roll(steps, 1, 0)).any(1)] - 1
            yield index, np.c_[corners, np.tile([index, 1], (len(corners), 1))] @ mask.affine[:3].T


def _axes(contours: Sequence[Contour]) -> Float[np.ndarray, "3 3"]:
    spread = np.concatenate([each - each.mean(0) for each in contours])
    return np.linalg.eigh(spread.T @ spread).eigenvectors[:, ::-1]


def _planes(contours: Sequence[Contour], normal: np.ndarray) -> tuple[np.ndarray, list[list[Contour]]]:
    """Their heights in rising order, and the contours in each. A contour that is repeated counts once."""
    heights = np.array([each.mean(0) @ normal for each in contours])
    order = np.argsort(heights)
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLANE_MM) + 1)
    planes = [
        list({contours[index].tobytes(): contours[index] for index in each}.values()) for each in groups
    ]
    return np.array([heights[each].mean() for each in groups]), planes


def _slabs(heights: np.ndarray, lone_mm: float) -> Float[np.ndarray, "planes 2"]:
    """A slab reaches half way to the next plane, unless that gap is much wider than those beside it."""
    gaps = np.diff(heights)
    if not len(gaps):
        return heights[:, None] + [-lone_mm / 2, lone_mm / 2]
    padded = np.r_[np.nan, gaps, np.nan]
    beside = np.abs(np.array([padded[:-2], padded[2:]]) / gaps - 1)
    contiguous = (gaps < 1.5 * gaps.min()) | ((beside < 0.1).any(0) & (gaps < 3.5 * gaps.min()))
    # Where the slices' thickness changes, the gap lies between the two thicknesses.
    contiguous[1:-1] |= contiguous[:-2] & contiguous[2:] & (gaps[1:-1] < np.maximum(gaps[:-2], gaps[2:]))
    padded[1:-1][~contiguous] = np.nan
    reach = np.c_[padded[:-1], padded[1:]] / 2
    reach = np.nan_to_num(np.where(np.isnan(reach), reach[:, ::-1], reach), nan=gaps.min() / 2)
    return heights[:, None] + reach * [-1, 1]


def _fill(polygons: Sequence[Float[np.ndarray, "points 2"]], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres have an odd number of edges before them in their row."""
    start, end = np.concatenate(polygons), np.concatenate([np.roll(each, 1, 0) for each in polygons])
    first, stop = np.ceil(np.sort([start[:, 0], end[:, 0]], 0)).clip(0, shape[0]).astype(int)
    edges = np.repeat(np.arange(len(start)), stop - first)
    rows = np.arange(len(edges)) + (stop - np.cumsum(stop - first))[edges]
    start, step = start[edges], (end - start)[edges]
    columns = np.ceil(start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]).clip(0, shape[1])
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns.astype(int)), True)
    return np.logical_xor.accumulate(crossings, 1)[:, :-1]
