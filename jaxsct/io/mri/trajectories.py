"""The units of a k-space trajectory, and the image size that goes with it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, about
from jaxsct.inverse.imaging.mri import check_reach, image_shape
from jaxsct.io.limits import check_size
from jaxsct.io.mri.encoding import Encoding
from jaxsct.io.mri.rawdata import RawData

_FULL_WIDTH = {"pixel": 1.0, "radians": 2 * np.pi}
"""The width of k-space in each unit that is relative to the pixel."""
_EDGE_TOLERANCE = 0.05


def in_cycles_per_view(
    path: Path, points: np.ndarray, size: Sequence[int] | None, units: str | None, raw: RawData
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Three rows of frequencies in cycles per field of view, and the image's three sizes."""
    if not np.isfinite(points).all() or np.iscomplex(points).any():
        raise InputError(f"{path} must hold real and finite frequencies, one axis a row")
    points = np.real(points)
    points = np.concatenate([points, np.zeros_like(points[: 3 - len(points)])]).astype(np.float32)
    rows = points.reshape(3, -1)
    reach = np.abs(rows).max(axis=1)
    used = reach > 1e-4 * reach.max()
    if not used.any():
        raise InputError(f"{path} holds only zeros")
    size = size or raw.matrix
    if size is None and units in _FULL_WIDTH:
        raise InputError(f"a trajectory in the unit '{units}' needs the image's --size")
    grid = grid_of(path, size or image_shape(rows[used].T), used)
    check_size(path, grid.tolist())
    own = np.array([True, True, not raw.stacked])
    scale = None
    if raw.encoding and tuple(grid) == raw.matrix and units not in _FULL_WIDTH:
        scale = _scale_to_edge(path, reach * own, grid, raw.encoding, stated=bool(units))
    if scale is None:
        units = units or ("pixel" if raw.matrix and reach[own].max() < 0.51 else None)
        if units is None and reach[own].max() < 1.05 * np.pi and (not size or max(size) > 8):
            raise InputError(
                f"{path} reaches only {reach[own].max():.3g}, too little for cycles per field of view; "
                "state its unit with --units pixel or --units radians, and the --size"
            )
        scale = grid / _FULL_WIDTH[units] if units in _FULL_WIDTH else 1
    points = (points.T * np.where(own, scale, 1).astype(np.float32)).T
    with about(path):
        check_reach(np.moveaxis(points, 0, -1), grid.tolist())
    return points, tuple(grid.tolist())


def _scale_to_edge(
    path: Path, reach: np.ndarray, grid: np.ndarray, encoding: Encoding, stated: bool
) -> np.ndarray | None:
    """ISMRMRD fixes no unit, but it states the resolution, so the unit is that which reaches the edge."""
    sizes = tuple(grid.tolist())
    field_mm, oversampling = np.multiply(encoding.voxel_mm(sizes), grid), grid / encoding.view(sizes)
    # Cycles per field of view: the encoded one, the one without oversampling, and the readout's.
    scales = [np.ones(3), oversampling, field_mm / field_mm[0]]
    if not stated:
        scales += [grid / width for width in _FULL_WIDTH.values()] + [field_mm, field_mm / 1000]
    plane = np.flatnonzero(grid[:2] > 1)
    for scale in scales:
        if np.all(np.abs(reach * scale - grid / 2)[plane] <= 1 + _EDGE_TOLERANCE * grid[plane] / 2):
            return scale
    if not stated and reach.max() > 1.05 * np.pi and oversampling[plane].max() > 1 + _EDGE_TOLERANCE:
        raise InputError(
            f"{path} reaches {reach[0]:.4g} x {reach[1]:.4g}, which in no usual unit is the edge of the "
            f"header's oversampled matrix of {sizes[0]} x {sizes[1]}. If it is in cycles per oversampled "
            "field of view, say --units fov"
        )
    return None


def grid_of(path: Path, size: Sequence[int], used: np.ndarray) -> np.ndarray:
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
