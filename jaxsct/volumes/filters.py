"""Smoothing and growing volumes, several times faster than scipy.ndimage, with which they agree."""

import functools
import math

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

Image = Float[np.ndarray, "x y z"]
Mask = Bool[np.ndarray, "x y z"]
Spacing = Float[np.ndarray, "3"]

_BLOCK = 32


def smooth(
    image: Image, sd_mm: float, spacing: Spacing, strides: Int[np.ndarray, "3"] | tuple[int, ...] = (1, 1, 1)
) -> Image:
    """A Gaussian average at every so many voxels; beyond the edges the image goes on unchanged.

    Along each axis it is a banded matrix, which BLAS applies a block of rows at a time.
    """
    image = np.ascontiguousarray(image, np.float32)
    for axis, side in enumerate(image.shape):
        if side == 1:
            continue
        weights = _gaussian_matrix(side, float(sd_mm / spacing[axis]))[:: strides[axis]]
        lines = image.reshape(math.prod(image.shape[:axis]), side, -1)
        result = np.empty((len(lines), len(weights), lines.shape[2]), np.float32)
        for start in range(0, len(weights), _BLOCK):
            rows = slice(start, start + _BLOCK)
            used = np.flatnonzero(weights[rows].any(0))
            band = slice(used[0], used[-1] + 1)
            if lines.shape[2] == 1:
                np.matmul(lines[:, band, 0], weights[rows, band].T, out=result[:, rows, 0])
            else:
                np.matmul(weights[rows, band], lines[:, band], out=result[:, rows])
        image = result.reshape(*image.shape[:axis], -1, *image.shape[axis + 1 :])
    return image


@functools.lru_cache(32)
def _gaussian_matrix(side: int, sd: float) -> Float[np.ndarray, "side side"]:
    return ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), sd, axis=0, mode="nearest", truncate=3)


def within(mask: Mask, radius_mm: float, spacing: Spacing) -> Mask:
    """The voxels less than so far from the mask.

    A ball is a bundle of runs along the last axis. So the mask is stretched along that, packed eight voxels
    to the byte, and shifted to each run of that length.
    """
    reach = np.clip(radius_mm // spacing, 0, np.array(mask.shape) - 1).astype(int)
    offsets = np.mgrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1, : reach[2] + 1].T
    lengths = (np.linalg.norm(offsets * spacing, axis=-1) < radius_mm).sum(0).T
    stretched, found = mask.copy(), np.zeros_like(np.packbits(mask, -1))
    for length in range(1, lengths.max() + 1):
        packed = np.pad(np.packbits(stretched, -1), [(reach[0],) * 2, (reach[1],) * 2, (0, 0)])
        for x, y in np.argwhere(lengths == length):
            found |= packed[x : x + mask.shape[0], y : y + mask.shape[1]]
        stretched[..., length:] |= mask[..., :-length]
        stretched[..., :-length] |= mask[..., length:]
    return np.unpackbits(found, -1, mask.shape[2]).view(bool)


def surface(mask: Mask) -> Mask:
    """The mask's voxels that touch one outside it, if only at a corner. The volume's edges are no surface."""
    inner = mask
    for axis in range(mask.ndim):
        before = np.moveaxis(inner, axis, 0)
        after = np.moveaxis(inner := inner.copy("K"), axis, 0)
        after[1:] &= before[:-1]
        after[:-1] &= before[1:]
    return mask & ~inner
