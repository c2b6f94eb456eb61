"""Whether a pair's CT shows the patient of its MR, judged with no model and no other patient.

A CT of the right patient shares the MR's fine edges, whatever the contrast. Its mirror images have the same
kind of anatomy with other details, so they show how well a stranger's CT would fit.
"""

import itertools
from typing import Any

import numpy as np
import scipy.fft
from jaxtyping import Float
from scipy import ndimage

from jaxsct.sct.training.pairs import Pair
from jaxsct.volumes.filters import Image, Mask, Spacing
from jaxsct.volumes.grids import Volume, shrink

_VOXEL_MM, _MOST_VOXELS = 1.9, 2**18
_EDGE_MM, _DETAIL_MM, _DEEP_MM, _REACH_MM = 1.2, 8.0, 12.0, 20.0
_PLAINLY_SOUND = 0.25
"""A correlation that settles it, as a symmetric object needs."""
_CLEARLY_BETTER, _IN_A_PLANE = 1.7, 2.2
"""A single plane need not be symmetric, so its mirror images fit worse than a stranger's would."""
_COARSE_MM = 5.0
"""In larger voxels all patients look alike, and only a CT that is the wrong way round shows."""


def mismatch(pair: Pair) -> str:
    """Why the CT cannot be trusted to belong to the MR, or nothing."""
    scan, (box,) = pair.scan, ndimage.find_objects(pair.usable.view(np.uint8))
    ct = np.interp(pair.ct[box], [-1000, -200, 200, 1200], [0, 0.1, 0.55, 1])  # soft tissue counts too
    mm = max(_VOXEL_MM, (ct.size * scan.spacing.prod() / _MOST_VOXELS) ** (1 / 3))
    volumes = scan.mr[:, *box].mean(0), ct, pair.usable[box], scan.depth[box]
    mr, ct, usable, depth = (shrink(Volume(each, scan.affine), mm) for each in volumes)
    region = (usable.data > 0.9) & (depth.data > min(_DEEP_MM, depth.data.max() / 3))
    axes, spacing = np.flatnonzero(np.array(region.shape) > 2), mr.grid.spacing
    if len(axes) < 2 or not region.any():
        return ""
    mirrors = [
        each for count in range(len(axes) + 1) for each in itertools.combinations(axes.tolist(), count)
    ]
    reach = np.isin(range(3), axes) * np.ceil(_REACH_MM / spacing).astype(int)
    size = [scipy.fft.next_fast_len(int(side), True) for side in region.shape + reach]

    def spectrum(image: Image) -> np.ndarray:
        return np.asarray(scipy.fft.rfftn(_edges(image, region, spacing, axes), size, (1, 2, 3)))

    def fit(mirror: tuple[int, ...]) -> float:
        correlations = scipy.fft.irfftn((spectrum(np.flip(ct.data, mirror)) * of_mr).sum(0), size)
        return float(np.asarray(correlations)[np.ix_(*(range(-each, each + 1) for each in reach))].max())

    of_mr = spectrum(mr.data).conj()
    if (given := fit(mirrors[0])) > _PLAINLY_SOUND:
        return ""
    if (mirrored := max(map(fit, mirrors[1:]))) > _CLEARLY_BETTER * given:
        return "The CT fits the MR far better when it is turned or mirrored."
    needed = _CLEARLY_BETTER if len(axes) == 3 else _IN_A_PLANE
    if given < needed * mirrored and np.median(spacing[axes]) < _COARSE_MM:
        return "The CT fits the MR little better than its own mirror image does."
    return ""


def _edges(
    image: Image, region: Mask, spacing: Spacing, axes: np.ndarray
) -> Float[np.ndarray, "terms x y z"]:
    """Each edge's direction without its sign, less what is usual nearby; scaled to a norm of 1."""
    blurred = ndimage.gaussian_filter(image, np.maximum(_EDGE_MM / spacing, 0.5)[axes], axes=axes)
    slopes = [np.gradient(blurred, spacing[axis], axis=axis).astype(np.float32) for axis in axes]
    square = np.square(slopes).sum(0)
    terms = [
        a * a - square / len(axes) if a is b else 2**0.5 * a * b
        for a, b in itertools.combinations_with_replacement(slopes, 2)
    ] * (region / (square + np.median(square[region]) + 1e-12))
    side: Any = 2 * np.maximum(np.rint(1.5 * _DETAIL_MM / spacing), 1).astype(int)[axes] + 1
    detail = (terms - ndimage.uniform_filter(terms, side, axes=axes + 1)) * region
    return detail / (np.linalg.norm(detail) + 1e-12)
