"""Measuring the faults that have a place: voids, bands, markers, missing parts, and channels that moved."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from jaxsct.sct.guard.view import Reading, View
from jaxsct.volumes.cuts import SIDES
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
_BEHIND_MM = 60.0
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
    """Along each axis, how much darker, in percent, nearly all of a slice is than those on both sides."""
    for axis in range(3):
        sizes = np.where(np.arange(3) == axis, 2 * np.ceil(_BAND_MM / 2 / view.spacing).astype(int) + 1, 1)
        usual = ndimage.grey_closing(view.brightness, sizes)
        tissue = np.moveaxis((usual > _TISSUE_LEVEL) & (view.depth > 0), axis, 0)
        dips, areas = np.moveaxis(1 - view.brightness / (usual + 1e-3), axis, 0), tissue.sum((1, 2))
        wide = np.flatnonzero(areas > areas.max() / 3)
        value, index = max(((np.percentile(dips[at][tissue[at]], 10), at) for at in wide), default=(0, 0))
        darkest = np.moveaxis(tissue & (np.arange(len(tissue)) == index)[:, None, None], 0, axis)
        yield view.share(darkest)._replace(value=100 * max(float(value), 0))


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
    found = {cut.side: Reading(cut.width_mm, cut.side, cut.place, cut.area_cm2) for cut in view.scan.cuts}
    return (found.get(side, Reading(0.0, side)) for side in SIDES)


def ends(view: View) -> Iterator[Reading]:
    """The same for the last slice with any data, so that defaced training patients do not widen the limit."""
    scan, brightness = view.scan, view.scan.mr.max(0)
    for (axis, end), cut in zip(np.ndindex(3, 2), cut_areas(view), strict=True):
        last = np.flatnonzero(brightness.any(tuple({0, 1, 2} - {axis})))[[-end]]
        face = (brightness.take(last, axis) > _TISSUE_LEVEL) & (scan.depth.take(last, axis) > 0)
        yield cut._replace(value=_width(face, scan.spacing) if cut.place else 0.0)


def unseen(view: View) -> Iterator[Reading]:
    """On each side, how much the mask holds behind the cut that ends the data, in percent of the body."""
    scan, behind = view.scan, {}
    blank = view.whole_mask & ~scan.mr.any(0)
    origin, to_voxels = scan.affine[:3, 3], np.linalg.inv(scan.affine[:3, :3]).T
    measured = np.argwhere(view.brightness > 0) @ view.affine[:3, :3].T + view.affine[:3, 3]
    for cut in scan.cuts:
        outwards = cut.facets[np.linalg.norm(cut.facets, axis=1).argmax()]
        outwards, points = outwards / np.linalg.norm(outwards), cut.points[:: len(cut.points) // 500 + 1]
        last = points @ outwards > (measured @ outwards).max() - _WALL_MM
        voxels = (points[:, None] + np.arange(0.5, _BEHIND_MM)[:, None] * outwards - origin) @ to_voxels
        depths_mm = ndimage.map_coordinates(blank, voxels.T, order=0, mode="grid-constant").sum(0) * last
        behind[cut.side] = (
            1e4 * cut.area_cm2 * depths_mm.mean() / np.sum(scan.depth > 0) / scan.spacing.prod()
        )
    return (cut._replace(value=behind.get(cut.subject, 0.0)) for cut in cut_areas(view))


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
