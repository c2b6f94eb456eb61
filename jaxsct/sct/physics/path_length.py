"""The error in water-equivalent path length (WEPL): a stand-in for the error in dose."""

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.volumes.memory_order import bounding_box

_DENSITY_PER_HU = (1e-3, 5e-4)
"""The slopes of a generic calibration curve, below and above water."""


def relative_density(hu: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """0 for air, 1 for water and 1.5 at 1000 HU."""
    below, above = _DENSITY_PER_HU
    return 1 + below * np.clip(hu, -1000, 0) + above * np.maximum(hu, 0)


def path_length_error(
    truth: Float[np.ndarray, "x y z"],
    estimate: Float[np.ndarray, "x y z"],
    mask: Bool[np.ndarray, "x y z"],
    affine: Float[np.ndarray, "4 4"],
    body: Bool[np.ndarray, "x y z"] | None = None,
) -> tuple[float, float]:
    """The mean absolute and the mean error, in mm of water, of the depth of each voxel in the mask.

    A voxel's depth is the integral of relative density to its centre, through `body` or else the mask. The
    means are over four parallel beams, from the left, right, front and back, along the grid's axes.
    """
    body = mask if body is None else body
    box = bounding_box(body)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    across = across_beams(mask.shape, affine[2, :3] / spacing)
    true, estimated, inside, crossed = (np.moveaxis(x[box], across, 0) for x in (truth, estimate, mask, body))
    excess = np.where(crossed, relative_density(estimated) - relative_density(true), 0)
    totals = np.delete(spacing, across) @ [_opposed_beams(excess, inside, axis) for axis in (1, 2)]
    absolute, signed = totals / (4 * np.count_nonzero(mask))
    return float(absolute), float(signed)


def _opposed_beams(excess: np.ndarray, inside: np.ndarray, axis: int) -> tuple[float, float]:
    """The sums of absolute and of signed errors in depth, counted in voxels, from both ends of an axis."""
    crossed = excess.cumsum(axis)
    forward = crossed - excess / 2
    depths = forward[inside], (crossed.take([-1], axis) - forward)[inside]
    return sum(float(np.abs(depth).sum()) for depth in depths), sum(float(depth.sum()) for depth in depths)


def across_beams(shape: tuple[int, ...], upward: Float[np.ndarray, "3"]) -> int:
    """The axis nearest to head-to-foot; a single slice of any orientation holds the beams itself."""
    return shape.index(1) if 1 in shape else int(np.abs(upward).argmax())
