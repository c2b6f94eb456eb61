"""A registration that another program found: a matrix, with or without a field of displacements."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from jaxsct.core.workers import in_threads
from jaxsct.volumes.grids import Grid, Volume, resample
from jaxsct.volumes.mutual_information import BINS, Samples, lookup, match_at

_COARSE_MM = 2.0
_INVERSE_STEPS, _INVERSE_TOLERANCE_MM = 60, 0.05


@dataclass(frozen=True, eq=False)
class Transform:
    """x ↦ matrix · x + field(x), in RAS mm: where a point of the fixed volume lies in the moving one."""

    matrix: Float[np.ndarray, "4 4"]
    field: Volume | None = None
    """Vectors along its last axis. They are unknown where they are NaN, and beyond its grid."""

    def __call__(self, points: Float[np.ndarray, "3 points"], *, extend: bool = False) -> np.ndarray:
        moved = _applied(self.matrix, points)
        if self.field is None:
            return moved
        index = _applied(np.linalg.inv(self.field.affine), points)
        return moved + _sampled(self.field.data, index, np.inf if extend else 1)

    def nearest_matrix(self) -> Float[np.ndarray, "4 4"]:
        """The affine transform that is closest to this one, by least squares."""
        if self.field is None:
            return self.matrix
        points = _points(coarse_grid(self.field.grid, 4 * _COARSE_MM))
        rest = self(points) - _applied(self.matrix, points)
        known = np.isfinite(rest).all(0)
        centre, matrix = points[:, known].mean(1), self.matrix.copy()
        slopes = np.linalg.lstsq(points.T[known] - centre, rest.T[known])[0].T
        matrix[:3] += np.column_stack([slopes, rest[:, known].mean(1) - slopes @ centre])
        return matrix

    def inverse(self, grid: Grid) -> "Transform":
        """The transform in the other direction, on `grid`. A field is inverted by fixed-point iteration."""
        matrix = np.linalg.inv(self.nearest_matrix())
        if self.field is None:
            return Transform(matrix)
        grid = coarse_grid(grid)
        whole = replace(self, field=replace(self.field, data=np.nan_to_num(self.field.data)))
        targets = _points(grid)
        start = _applied(matrix, targets)
        points, pending = start.copy(), np.arange(start.shape[1])
        for _ in range(_INVERSE_STEPS):
            miss = targets[:, pending] - whole(points[:, pending], extend=True)
            points[:, pending] += 0.7 * matrix[:3, :3] @ miss
            pending = pending[np.abs(miss).max(0) > _INVERSE_TOLERANCE_MM]
        points[:, pending] = np.nan  # the field folds there
        points[:, np.isnan(self(np.nan_to_num(points))).any(0)] = np.nan
        return Transform(matrix, Volume((points - start).T.reshape(*grid.shape, 3), grid.affine))

    def moved(self, volume: Volume, grid: Grid) -> Volume:
        """The moving volume in the fixed one's world. Only a field needs it to be resampled, to `grid`."""
        if self.field is None:
            return replace(volume, affine=np.linalg.solve(self.matrix, volume.affine))
        values, to_index = np.empty(grid.shape, np.float32), np.linalg.inv(volume.affine)
        plane = _points(Grid((*grid.shape[:2], 1), grid.affine))
        source = volume.data.astype(np.float32, copy=False)

        def fill(depth: int) -> None:
            index = _applied(to_index, self(plane + depth * grid.affine[:3, 2:3]))
            values[..., depth] = _sampled(source[..., None], index, 0.5).reshape(grid.shape[:2])

        in_threads(fill, range(grid.shape[2]))
        return replace(volume, data=values, affine=grid.affine)

    def agreement(self, mr: Volume, ct: Volume) -> float:
        """The normalised mutual information of a fixed MR and a moving CT, where the MR has any signal."""
        seen = mr.data.ravel() > 0
        points, values = _points(mr.grid)[:, seen], mr.data.ravel()[seen]
        bins = 1.5 + (BINS - 4) * np.minimum(values / np.percentile(values, 99), 1)
        hu = resample(self.moved(ct, mr.grid), mr.grid)
        samples = Samples(points.astype(np.float32), bins.astype(np.float32))
        return match_at(np.eye(4), samples, lookup(Volume(np.nan_to_num(hu, nan=-1000), mr.affine))).shared


def coarse_grid(grid: Grid, mm: float = _COARSE_MM) -> Grid:
    """With the same corners, and voxels of about `mm` where they were smaller."""
    steps = np.array(grid.shape) - 1
    fewer = np.minimum(np.ceil(steps * grid.spacing / mm), steps).astype(int)
    scale = np.where(steps > 0, steps / np.maximum(fewer, 1), 1)
    return Grid(tuple((fewer + 1).tolist()), grid.affine @ np.diag([*scale, 1]))


def _points(grid: Grid) -> Float[np.ndarray, "3 points"]:
    return _applied(grid.affine, np.indices(grid.shape).reshape(3, -1))


def _applied(matrix: Float[np.ndarray, "4 4"], points: np.ndarray) -> Float[np.ndarray, "3 points"]:
    return matrix[:3, :3] @ points + matrix[:3, 3:]


def _sampled(values: Float[np.ndarray, "i j k parts"], index: np.ndarray, margin: float) -> np.ndarray:
    """Each part, linearly, and NaN more than `margin` voxels beyond the outermost centres."""
    within = ((index >= -margin) & (index <= np.array(values.shape[:3])[:, None] - 1 + margin)).all(0)
    known, parts = np.where(within, index, 0), np.moveaxis(values, -1, 0)
    found = [ndimage.map_coordinates(part, known, order=1, mode="nearest") for part in parts]
    return np.where(within, found, np.nan)
