"""The body's outline from MR alone, as the signed depth below it."""

import numpy as np
from jaxtyping import Int
from scipy import ndimage

from jaxsct.volumes.filters import Image, Mask, Spacing, rim_distance, smooth, within
from jaxsct.volumes.grids import thinned

MAX_DEPTH_MM = 100.0
"""Depth is clipped to this, inside and outside; it is also the depth in a volume that shows no air."""
_CLOSING_MM = 8.0
"""Dark gaps up to twice this wide, such as nostrils or a bone cut by the edge, lie inside the outline."""
_SMALLEST_PART = 0.02


def depth_below_outline(brightness: Image, spacing: Spacing) -> Image:
    """In mm, positive in the body. The volume's edges cut through the body and are no outline."""
    tissue = _large_parts(_bright(smooth(brightness, 1.0, spacing)))
    return signed_distance(fill_slices(tissue | _closed(tissue, spacing)), spacing)


def signed_distance(inside: Mask, spacing: Spacing) -> Image:
    """From each voxel's centre to the region's surface, in mm; positive inside."""
    return np.clip(rim_distance(inside, spacing) + _skin_mm(inside, spacing), -MAX_DEPTH_MM, MAX_DEPTH_MM)


def _skin_mm(inside: Mask, spacing: Spacing) -> np.float32:
    """Distances are measured to the centres of the outermost voxels, which lie this far below the surface."""
    return np.float32(min(spacing[np.array(inside.shape) > 1], default=0) / 2)


def _bright(image: Image) -> Mask:
    """Voxels a fifth of the way from the background's noise up to typical tissue.

    A threshold between two classes of equal spread, such as Otsu's, would cut off muscle beside fat.
    """
    values = thinned(image).ravel()
    if values.max() <= 0:
        return image > 0
    tissue = np.median(values[values >= 0.15 * np.percentile(values[values > 0], 99)])
    dark = values[(values > 0) & (values < 0.3 * tissue)]
    noise = np.median(dark) if dark.size else 0
    return image > min(noise + 0.2 * (tissue - noise), 0.3 * tissue)


def _large_parts(mask: Mask) -> Mask:
    """Without specks of noise and markers, but with both legs."""
    labels = np.zeros(mask.shape, np.int32)
    ndimage.label(mask, output=labels)
    sizes = np.bincount(labels[mask], minlength=1)
    return (sizes > _SMALLEST_PART * sizes.max())[labels]


def _closed(mask: Mask, spacing: Spacing) -> Mask:
    """Grown, filled and shrunk again, on a grid of about 2 mm and with room to grow past the edges."""
    strides = np.maximum(2.1 // spacing, 1).astype(int)
    coarse, spacing = mask[tuple(slice(None, None, stride) for stride in strides)], spacing * strides
    room = np.where(np.array(coarse.shape) > 1, np.ceil(_CLOSING_MM / spacing) + 1, 0).astype(int)
    coarse = np.pad(coarse, np.c_[room, room], mode="edge")
    skin = float(_skin_mm(coarse, spacing))
    grown = fill_slices(within(coarse, _CLOSING_MM + skin, spacing))
    closed = grown & (rim_distance(grown, spacing) >= _CLOSING_MM + 2 - skin)
    for axis, side in enumerate(mask.shape):
        closed = np.take(closed, room[axis] + np.arange(side) // strides[axis], axis)
    return closed


def fill_slices(mask: Mask) -> Mask:
    """Holes are filled slice by slice, since airways and long bones lead out of the volume."""
    across = int(np.argmin(mask.shape)) if 1 in mask.shape else 2
    in_plane = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(in_plane, across, 0)[[0, 2]] = False
    labels = np.zeros(mask.shape, np.int32)
    ndimage.label(~mask, in_plane, output=labels)
    outside = np.zeros(labels.max() + 1, bool)
    for axis in {0, 1, 2} - {across}:
        outside[np.take(labels, [0, -1], axis)] = True
    return mask | ~outside[labels]


def ways_out(
    brightness: Image, depth: Image, spacing: Spacing, clear: Mask | bool = True
) -> Int[np.ndarray, "x y z"]:
    """In how many of its axial slice's four directions a voxel inside the outline sees the air outside.

    The outline closes narrow gaps, such as that between two legs, and this finds them again. A line of sight
    passes only through voxels that are `clear`.
    """
    dark, outside = ~_bright(smooth(brightness, 1.0, spacing)) & clear, depth <= 0
    air, counts = outside & clear, np.zeros(depth.shape, np.uint8)
    for axis in [axis for axis in range(3) if depth.shape[axis] > 1][:2]:
        for step in 1, -1:
            passing, beyond, found = (np.moveaxis(each, axis, 0)[::step] for each in (dark, air, counts))
            reached = beyond[0]
            for row in range(1, len(passing)):
                reached = beyond[row] | (reached & passing[row])
                found[row] += reached
    return counts * ~outside
