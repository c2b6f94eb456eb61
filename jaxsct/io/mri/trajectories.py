"""The units of a k-space trajectory, and the image size that goes with it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, about
from jaxsct.inverse.imaging.mri import check_reach, image_shape
from jaxsct.io.limits import check_size

_FULL_WIDTH = {"pixel": 1.0, "radians": 2 * np.pi}
"""The width of k-space in each unit that is relative to the pixel."""


def in_cycles_per_view(
    path: Path,
    points: np.ndarray,
    size: Sequence[int] | None,
    units: str | None,
    matrix: Sequence[int] | None,
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Three rows of frequencies in cycles per field of view, and the image's three sizes.

    `matrix` is the size in an ISMRMRD header. That format fixes no units, so ±0.5 is taken as per pixel.
    """
    if not np.isfinite(points).all() or np.iscomplex(points).any():
        raise InputError(f"{path} must hold real and finite frequencies, one axis a row")
    points = np.real(points)
    points = np.concatenate([points, np.zeros_like(points[: 3 - len(points)])]).astype(np.float32)
    rows = points.reshape(3, -1)
    reach = np.abs(rows).max(axis=1)
    used = reach > 1e-4 * reach.max()
    if not used.any():
        raise InputError(f"{path} holds only zeros")
    units = units or ("pixel" if matrix and reach.max() < 0.51 else None)
    size = size or matrix
    if units is None and reach.max() < 1.05 * np.pi and (not size or max(size) > 8):
        raise InputError(
            f"{path} reaches only {reach.max():.3g}, too little for cycles per field of view; "
            "state its unit with --units pixel or --units radians, and the --size"
        )
    if size is None and units in _FULL_WIDTH:
        raise InputError(f"a trajectory in the unit '{units}' needs the image's --size")
    grid = _grid(path, size or image_shape(rows[used].T), used)
    check_size(path, grid.tolist())
    if units in _FULL_WIDTH:
        points = (points.T * (grid / _FULL_WIDTH[units]).astype(np.float32)).T
    with about(path):
        check_reach(np.moveaxis(points, 0, -1), grid.tolist())
    return points, tuple(grid.tolist())


def _grid(path: Path, size: Sequence[int], used: np.ndarray) -> np.ndarray:
    """One size for all the axes that the trajectory uses, one for each of them, or all three."""
    if max(size) == 1:
        raise InputError("an image of --size 1 has no extent")
    if len(size) == 3:
        return np.array(size)
    if len(size) not in (1, used.sum()):
        raise InputError(f"--size has {len(size)} numbers, but {path} spans {used.sum()} axes")
    grid = np.ones(3, int)
    grid[used] = size
    return grid
