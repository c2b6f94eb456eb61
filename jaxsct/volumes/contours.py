"""Structures as a planning system draws them: closed contours in parallel planes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.volumes.grids import Grid, Volume, centred_grid, resample

Contour = Float[np.ndarray, "points 3"]
"""In RAS mm. The last point joins the first."""
Polygon = Float[np.ndarray, "points 2"]
Neighbours = tuple[np.ndarray, np.ndarray | float]
"""Which planes are of neighbouring slices, and how thick a slice is that has no neighbour."""

_SAME_PLANE_MM = 0.1
_THICK_MM, _THICKEST_MM = 5.1, 10.1
"""Planes this far apart can be neighbouring slices: if they lie on the image's, and if they do not."""
_ON_CENTRE = 0.02
"""In pixels. Files round their coordinates, often to 0.01 mm."""
_SAMPLES, _MOSTLY = 64, 0.98
_FINE_VOXELS = 2**21


class Drawing(NamedTuple):
    """What a file says of one structure."""

    contours: Sequence[Contour]
    exclusive: bool = False
    """Whether a point is inside only if an odd number of contours surround it."""
    thickness: Sequence[float] = ()
    """Of each contour's slab, if that is stated."""
    slices: Sequence[int] = ()
    """The place of each contour's image in the set's list of images, if that is stated."""

    @property
    def is_stack(self) -> bool:
        """Whether the contours lie in parallel planes."""
        normal = _axes(self.contours)[:, 2]
        return max(np.ptp(each @ normal) for each in self.contours) < 10 * _SAME_PLANE_MM


class Structure(NamedTuple):
    """Each plane's contours stand for a slab. The contours' own paths are inside."""

    planes: list[list[Contour]]
    signs: list[np.ndarray | None]
    """For each plane, -1 for its holes and 1 for its other contours; None if they are exclusive."""
    axes: Float[np.ndarray, "3 3"]
    """Orthonormal columns, of which the last is the planes' normal."""
    slabs: Float[np.ndarray, "planes 2"]
    """From where to where along the normal."""

    def on(self, grid: Grid) -> Bool[np.ndarray, "i j k"]:
        """The voxels whose centres lie inside."""
        normal = self.axes[:, 2]
        rises = normal @ grid.affine[:3, :3]
        drifts = np.abs(rises) * np.maximum(np.array(grid.shape) - 1, 1)
        across = int(np.abs(rises / grid.spacing).argmax())
        if np.delete(drifts, across).sum() > 2 * _SAME_PLANE_MM:
            return resample(self.finely(), grid, outside=0) >= 0.5
        inside, to_index = np.zeros(grid.shape, bool), np.linalg.inv(grid.affine)[:3]
        slices, steps = np.moveaxis(inside, across, 0), np.arange(grid.shape[across])
        # A slice on the border of two slabs belongs to the upper one, however the numbers are rounded.
        heights = normal @ grid.centre + rises[across] * (steps - steps.mean()) + 1e-4
        for contours, signs, (bottom, top) in zip(self.planes, self.signs, self.slabs, strict=True):
            for height in np.unique(heights[(bottom <= heights) & (heights < top)]):
                # Moved along the normal, which a tilted gantry's stack of slices does not follow.
                moved = [each + np.outer(height - each @ normal, normal) for each in contours]
                polygons = [np.delete(each @ to_index[:, :3].T + to_index[:, 3], across, 1) for each in moved]
                slices[heights == height] = _fill(polygons, slices.shape[1:], signs)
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


def stack_contours(drawn: Sequence[Drawing], grid: Grid, images: int = 0) -> list[Structure]:
    """The structures of one set, which share what they show of the slices that they were drawn on.

    `images` is the number of those slices, if it is known. It tells whether they are the slices of `grid`.
    """
    axes = [_axes(each.contours) for each in drawn]
    structures = []
    for drawing, own in zip(drawn, axes, strict=True):
        normal = own[:, 2]
        heights, members = _planes(drawing.contours, normal)
        if stated := _stated(drawing, heights, [each[0] for each in members], normal, grid, images):
            slabs = _slabs(heights, *stated)
        else:
            levels = heights
            for other, its in zip(drawn, axes, strict=True):
                if other is not drawing and not other.thickness and abs(its[:, 2] @ normal) > 0.9999:
                    theirs = _planes(other.contours, normal)[0]
                    shared = np.abs(theirs - levels[:, None]) < _SAME_PLANE_MM
                    if shared[np.isin(levels, heights)].sum() > len(heights) / 2:
                        levels = np.union1d(levels, theirs[~shared.any(0)])
            slabs = _slabs(levels, *_inferred(levels, normal, grid, images))[np.isin(levels, heights)]
        planes = [[drawing.contours[index] for index in each] for each in members]
        signs = [None if drawing.exclusive else _signs(plane, own[:, :2]) for plane in planes]
        structures.append(Structure(planes, signs, own, slabs))
    return structures


def trace_contours(mask: Volume) -> Iterator[tuple[int, Contour]]:
    """The outline of each piece of a mask, with the index of its slice along the third axis.

    A hole is joined to its outline by a channel of no width, since some readers unite all contours.
    """
    from contourpy import contour_generator

    for index in np.flatnonzero(mask.data.any((0, 1))).tolist():
        padded = np.pad(mask.data[..., index].T, 1).astype(float)
        pieces: Any = contour_generator(z=padded, fill_type="OuterOffset").filled(0.5, 2)
        for points, offsets in zip(*pieces, strict=True):
            line, *holes = (each[:-1] for each in np.split(points, offsets[1:-1]))
            for hole in sorted(holes, key=lambda each: each[:, 0].min()):
                # From its leftmost point, the channel runs left through the piece to the first edge.
                hole = np.roll(hole, -hole[:, 0].argmin(), 0)
                left = (line[:, 1] == hole[0, 1]) & (line[:, 0] < hole[0, 0])
                mouth = np.where(left, line[:, 0], -1).argmax()
                line = np.concatenate([line[: mouth + 1], hole, hole[:1], line[mouth:]])
            steps = line - np.roll(line, 1, 0)
            corners = line[(steps != np.roll(steps, -1, 0)).any(1)] - 1
            yield index, np.c_[corners, np.tile([index, 1], (len(corners), 1))] @ mask.affine[:3].T


def _axes(contours: Sequence[Contour]) -> Float[np.ndarray, "3 3"]:
    spread = np.concatenate([each - each.mean(0) for each in contours])
    axes = np.linalg.eigh(spread.T @ spread).eigenvectors[:, ::-1]
    return axes * np.sign(max(axes[:, 2], key=abs))


def _planes(contours: Sequence[Contour], normal: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Their heights in rising order, and which contours lie in each."""
    heights = np.array([each.mean(0) @ normal for each in contours])
    order = np.argsort(heights)
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLANE_MM) + 1)
    return np.array([heights[each].mean() for each in groups]), groups


def _slices(heights: np.ndarray, normal: np.ndarray, grid: Grid) -> tuple[float, int]:
    """The thickness of the grid's slices, and their number if each plane lies on one, or else 0."""
    rises = np.abs(normal @ grid.affine[:3, :3])
    places = (heights - normal @ grid.affine[:3, 3]) / rises.max()
    on_slices = np.abs(places - places.round()).max() * rises.max() < _SAME_PLANE_MM
    return rises.max(), grid.shape[rises.argmax()] * on_slices


def _stated(
    drawing: Drawing, heights: np.ndarray, firsts: list[int], normal: np.ndarray, grid: Grid, images: int
) -> Neighbours | None:
    """From the file, or from the image that was drawn on. `firsts` has one contour of each plane."""
    gaps, (step, count) = np.diff(heights), _slices(heights, normal, grid)
    if drawing.thickness:
        thickness = np.take(drawing.thickness, firsts)
        return gaps < 0.75 * (thickness[1:] + thickness[:-1]), thickness
    if count == images > 0:
        return gaps < 1.5 * step, step
    if drawing.slices and len(gaps):  # the list need not be in order, and serves only where it plainly is
        steps = np.diff(np.take(drawing.slices, firsts))
        rates = np.abs(steps / gaps)
        if (np.abs(steps) == 1).all() or (len(gaps) > 1 and np.ptp(steps / gaps) < 0.05 * rates.min()):
            return np.abs(steps) == 1, 1 / rates.max()
    return None


def _inferred(heights: np.ndarray, normal: np.ndarray, grid: Grid, images: int) -> Neighbours:
    """From the pattern of the planes. Those that lie on a grid's slices were probably drawn there."""
    gaps, (step, count) = np.diff(heights), _slices(heights, normal, grid)
    if not len(gaps):
        return gaps > 0, step
    padded, thickest = np.r_[np.nan, gaps, np.nan], _THICK_MM if count else _THICKEST_MM
    in_step = (np.abs(np.array([padded[:-2], padded[2:]]) / gaps - 1) < 0.1).any(0)
    joined = in_step & ((gaps < thickest) | (len(heights) == images > 3))
    joined |= (gaps < 1.5 * gaps.min()) & (gaps < max(thickest, 1.5 * step))
    # Where the slices' thickness changes, the gap lies between the two thicknesses.
    joined[1:-1] |= joined[:-2] & joined[2:] & (gaps[1:-1] < np.maximum(gaps[:-2], gaps[2:]))
    return joined, gaps[joined].min() if joined.any() else step


def _slabs(
    heights: np.ndarray, joined: np.ndarray, lone_mm: np.ndarray | float
) -> Float[np.ndarray, "planes 2"]:
    """A slab reaches half way to a neighbouring plane, and as far on a side that has none."""
    gaps = np.r_[np.nan, np.where(joined, np.diff(heights), np.nan), np.nan]
    reach = np.c_[gaps[:-1], gaps[1:]]
    for stand_in in reach[:, ::-1], np.c_[lone_mm]:
        reach = np.where(np.isnan(reach), stand_in, reach)
    return heights[:, None] + reach * [-0.5, 0.5]


def _signs(contours: Sequence[Contour], axes: Float[np.ndarray, "3 2"]) -> Float[np.ndarray, " contours"]:
    """A contour within another is a hole, and one within a hole an island. One that repeats gets 0."""
    polygons = [each @ axes for each in contours]
    low, high = (np.array([extreme(each, 0) for each in polygons]) for extreme in (np.min, np.max))
    areas = np.abs([each[:, 0] @ (np.roll(each[:, 1], 1) - np.roll(each[:, 1], -1)) for each in polygons])
    signs, shape = np.zeros(len(polygons)), (_SAMPLES, _SAMPLES)
    for index in np.argsort(-areas).tolist():
        size = np.maximum(high[index] - low[index], _SAME_PLANE_MM)
        around = ((low < low[index] + size / 10) & (high > high[index] - size / 10)).all(1)
        others = sorted(np.flatnonzero(around & (signs != 0)).tolist(), key=lambda other: areas[other])
        signs[index] = 1
        for other in others:
            pair = ((polygons[each] - low[index]) / size * _SAMPLES - 0.5 for each in (index, other))
            own, its = (_fill([each], shape) for each in pair)
            if (own & its).sum() > _MOSTLY * own.sum():
                signs[index] = -signs[other] * (areas[index] < 0.9999 * areas[other])
                break
    return signs


def _fill(polygons: Sequence[Polygon], shape: tuple[int, ...], signs: np.ndarray | None = None) -> np.ndarray:
    """The pixels whose centres lie on a path, or in more outlines than holes."""
    lengths = [len(each) for each in polygons]
    ends = np.array([np.concatenate(polygons), np.concatenate([np.roll(each, 1, 0) for each in polygons])])
    ends = np.where(np.abs(ends - ends.round()) < _ON_CENTRE, ends.round(), ends)
    edges, rows, columns = _crossings(ends, shape[0])
    owners = np.repeat(np.arange(len(polygons)), lengths)[edges]
    order = np.lexsort((columns, rows, owners))  # so each polygon's edges lead in and out by turns
    changes = np.resize([1, -1], len(order)) * (1 if signs is None else signs[owners[order]])
    counts = np.zeros((shape[0], shape[1] + 1), np.int8)
    after = np.ceil(columns[order]).clip(0, shape[1]).astype(int)
    np.add.at(counts, (rows[order], after), changes.astype(np.int8))
    counts = counts.cumsum(1, np.int8)[:, :-1]
    inside = (counts & 1 if signs is None else counts) > 0
    path = np.c_[ends[0].T, [rows, columns], _crossings(ends[..., ::-1], shape[1])[:0:-1]]
    on_centre = (np.abs(path - path.round()) < 1e-6) & (path > -0.5) & (path < np.c_[list(shape)] - 0.5)
    inside[*path[:, on_centre.all(0)].round().astype(int)] = True
    return inside


def _crossings(ends: Float[np.ndarray, "2 edges 2"], count: int) -> tuple[np.ndarray, ...]:
    """The edge, row and column wherever an edge meets one of `count` rows, but for its upper end."""
    first, stop = np.ceil(np.sort(ends[..., 0], 0)).clip(0, count).astype(int)
    edges = np.repeat(np.arange(len(first)), stop - first)
    rows = np.arange(len(edges)) + (stop - np.cumsum(stop - first))[edges]
    start, step = ends[0, edges], (ends[1] - ends[0])[edges]
    return edges, rows, start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]
