"""Measuring the faults that have a place: voids, bands, markers, missing parts, and channels that moved."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from jaxsct.sct.guard.view import Reading, View
from jaxsct.sct.scan import Scan
from jaxsct.volumes.cuts import SIDES
from jaxsct.volumes.filters import Mask
from jaxsct.volumes.grids import Volume
from jaxsct.volumes.outline import MAX_DEPTH_MM, signed_distance
from jaxsct.volumes.registration import channel_motions

_DARK_LEVELS = 0.03, 0.12, 0.2
"""As shares of bright tissue. An implant leaves less signal than a sinus, and a sinus less than bone."""
_TISSUE_LEVEL = 0.3
_TRAP_MM = 5.0
_WALL_MM = 8.0
_BAND_MM = 40.0
"""The thickest band that is looked for."""
_MARKER_LEVELS = 0.5, 1.05, 1.3
_SPECK_MM = 5.0
_MARKER_MM = 10.0
"""The radius of the thickest marker or tube."""


def voids(view: View) -> Iterator[Reading]:
    """The width, in mm, of the largest ball in the body that is darker than each of a few levels.

    A void that breaks through the skin lies outside the outline. It counts if the ball must shrink in order
    to move and is mostly walled in, which the hollows under a chin and between two legs are not.
    """
    flat = np.array(view.depth.shape) == 1
    reach = np.where(flat, 0, np.ceil(_TRAP_MM / view.spacing)).astype(int)
    directions = np.random.default_rng(0).normal(size=(256, 3)) * ~flat
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9
    for level in _DARK_LEVELS:
        radii = signed_distance(view.brightness < level, view.spacing)
        nearby = ndimage.maximum_filter(radii, 2 * reach + 1, mode="constant", cval=np.inf)
        peaks = np.argwhere(
            (radii == nearby) & (radii > _TRAP_MM) & (radii < MAX_DEPTH_MM) & (view.depth > -2 * radii)
        )
        shells = peaks[:, None] + (radii[*peaks.T][:, None, None] + _WALL_MM) * directions / view.spacing
        walls = ndimage.map_coordinates(view.depth, shells.T, order=0, cval=-1) > 0
        counted = view.depth > 0
        counted[*peaks[walls.mean(0) > 0.5].T] = True
        yield view.peak(2 * radii * counted)


def bands(view: View) -> Iterator[Reading]:
    """Along each axis, how much darker, in percent, a slice's bright tissue is than that on both sides."""
    body = view.depth > 0
    for axis in range(3):
        rows = np.moveaxis(view.brightness * body, axis, 0).reshape(body.shape[axis], -1)
        areas = np.count_nonzero(rows, 1)
        levels = np.sort(rows)[np.arange(len(rows)), -1 - areas // 10]
        usual = ndimage.grey_closing(levels, 2 * math.ceil(_BAND_MM / 2 / view.spacing[axis]) + 1)
        dips = 100 * (1 - (levels + 1e-3) / (usual + 1e-3)) * (areas > areas.max() / 3)
        darkest = np.zeros_like(body)
        np.moveaxis(darkest, axis, 0)[dips.argmax()] = True
        yield view.share(darkest & body)._replace(value=float(dips.max()))


def markers(view: View) -> Iterator[Reading]:
    """The width, in mm, of the largest bright thing that is thinner than a thumb and stands off the body.

    Ears do so too, but are joined to the head and are less bright than oil. So there are several readings.
    """
    body = signed_distance(view.depth > _MARKER_MM, view.spacing) > -_MARKER_MM - view.spacing.min()
    labels = np.zeros(body.shape, np.int32)
    detached = (view.depth <= 0) & (view.brightness > _MARKER_LEVELS[0])
    for region in detached, *(~body & (view.brightness > level) for level in _MARKER_LEVELS):
        ndimage.label(region, output=labels)
        largest = (labels == np.bincount(labels[labels > 0], minlength=1).argmax()) & (labels > 0)
        yield view.share(largest)._replace(value=max(_width(largest, view.spacing), _SPECK_MM))


def gaps(view: View) -> Iterator[Reading]:
    """The share of the body, in percent, in which one channel has no data and another shows tissue."""
    tissue = view.mr.max(0) > _TISSUE_LEVEL
    for name, channel in zip(view.channels, view.mr, strict=True):
        yield view.share(tissue & (channel == 0), name)


def cut_areas(view: View) -> Iterator[Reading]:
    """On each side, the width in mm of a square as large as all that is cut there, at any slant."""
    return (_whole_cut(view.scan, side) for side in SIDES)


def cuts(view: View) -> Iterator[Reading]:
    """On each side, the width in mm of the largest face, in one slice, at which tissue meets the data's end.

    The data ends at the volume's edge, or where a smaller field of view was padded with zeros, or
    at a slice that is missing.
    """
    scan, (tissue, empty) = view.scan, _tissue_and_blank(view.scan)
    outside = empty & (scan.depth < 2 * scan.spacing.max())  # zeros deep in the body are a void
    for axis, end in itertools.product(range(3), range(2)):
        others = tuple({0, 1, 2} - {axis})
        faces, ended = tissue.copy(), outside | empty.all(others, keepdims=True)
        own, beyond = (np.moveaxis(each, axis, 0)[:: 1 - 2 * end] for each in (faces, ended))
        own[1:] &= beyond[:-1]
        yield _face(scan, faces, axis, end, int(np.count_nonzero(faces, others).argmax()))


def ends(view: View) -> Iterator[Reading]:
    """The same for the last slice with any data, so that defaced training patients do not widen the limit."""
    tissue, empty = _tissue_and_blank(view.scan)
    for axis, end, index in _last_slices(empty):
        yield _face(view.scan, tissue, axis, end, index)


def unseen(view: View) -> Iterator[Reading]:
    """On each side, how much the mask holds behind the tissue of that last slice, in percent of the body."""
    tissue, empty = _tissue_and_blank(view.scan)
    body = np.count_nonzero(view.scan.depth > 0)
    for axis, end, index in _last_slices(empty):
        beyond = np.split(view.whole_mask, [index + end], axis)[end] & tissue.take([index], axis)
        yield _face(view.scan, tissue, axis, end, index)._replace(value=100 * np.count_nonzero(beyond) / body)


def _tissue_and_blank(scan: Scan) -> tuple[Mask, Mask]:
    brightness = scan.mr.max(0)
    return (brightness > _TISSUE_LEVEL) & (scan.depth > 0), brightness == 0


def _last_slices(empty: Mask) -> Iterator[tuple[int, int, int]]:
    """The axis, the end and the index of the outermost slice with data, on each side."""
    for axis in range(3):
        measured = np.flatnonzero(~empty.all(tuple({0, 1, 2} - {axis})))
        yield from ((axis, end, int(measured[-end])) for end in range(2))


def _whole_cut(scan: Scan, side: str) -> Reading:
    found = (Reading(cut.width_mm, side, cut.place, cut.area_cm2) for cut in scan.cuts if cut.side == side)
    return next(found, Reading(0.0, side))


def _face(scan: Scan, faces: Mask, axis: int, end: int, index: int) -> Reading:
    """The value is of one slice. The area and the place are those of the whole cut, which may slant."""
    face, whole = faces.take([index], axis), _whole_cut(scan, SIDES[2 * axis + end])
    if faces.shape[axis] == 1 or not face.any():
        return whole._replace(value=0.0)
    centre = np.argwhere(face).mean(0) + index * np.eye(3)[axis]
    x, y, z = (scan.affine[:3] @ [*centre, 1]).tolist()
    area = max(whole.area_cm2, np.count_nonzero(face) * np.delete(scan.spacing, axis).prod() / 100)
    return Reading(_width(face, scan.spacing), whole.subject, whole.place or (x, y, z), float(area))


def motions(view: View) -> Iterator[Reading]:
    """How far, in mm, each further channel lies from the first: the root mean square over the body."""
    channels = [Volume(channel, view.affine) for channel in view.mr]
    for name, distance in zip(view.channels[1:], channel_motions(channels, view.depth), strict=True):
        yield Reading(distance, f"{name} and {view.channels[0]}")


def left_out(view: View) -> Iterator[Reading]:
    """The share of the body, in percent, that shows tissue and lies outside the mask."""
    yield view.share((view.depth > view.spacing.min()) & (view.brightness > _DARK_LEVELS[-1]) & ~view.mask)


def _width(region: np.ndarray, spacing: np.ndarray) -> float:
    """The side, in mm, of a cube, a square or a line of the same size."""
    steps = spacing[np.array(region.shape) > 1]
    return float((np.count_nonzero(region) * steps.prod()) ** (1 / max(len(steps), 1)))
