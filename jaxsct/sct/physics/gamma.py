"""The gamma index of two doses (Low et al., 1998), by branch and bound.

As is usual, the evaluated dose is interpolated linearly. Its grid is cut into boxes, from blocks of many
cells down to small parts of one. A box is halved for as long as a bound shows that it could hold a better
point than the best so far, so no peak or edge is missed, however narrow.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from jaxsct.core.errors import InputError
from jaxsct.core.workers import in_threads
from jaxsct.volumes.grids import Volume, resample

LARGEST_GAMMA = 2.0
_TOLERANCE, _SURE_PASS = 0.05, 0.9999
"""How far above the true minimum a result may lie, and the minimum below which a voxel always passes."""
_MOST_HALVINGS = 10
_CHUNK = 2**12
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)), np.int32).T
_SIGNS = (2 * _CORNERS - 1).astype(np.float32)
_TERMS = np.array(
    [_SIGNS[axes].prod(0) / 8 for axes in ([], [0], [1], [2], [1, 2], [0, 2], [0, 1], [0, 1, 2])]
)
"""From the values at a box's corners to the coefficients of 1, x, y, z, yz, xz, xy and xyz within ±1."""
_HALVES = np.einsum(
    "adg,beh,cfi->defabcghi", *[np.array([[[1, 0], [0.5, 0.5]], [[0.5, 0.5], [0, 1]]], np.float32)] * 3
)
"""From the same values to those at each corner of each of its eight parts."""


def gamma_index(
    reference: Volume,
    evaluated: Volume,
    percent: float = 2.0,
    distance_mm: float = 2.0,
    *,
    threshold_percent: float = 10.0,
    local: bool = False,
    normalisation: float | None = None,
) -> Float[np.ndarray, "i j k"]:
    """The gamma index in each voxel of the reference dose, up to 2. A voxel passes if it is below 1.

    It is NaN where the reference is below the threshold, or beyond the evaluated dose's grid.

    Args:
        percent: The dose criterion, as a share of `normalisation` or, if `local`, of the voxel's own dose.
        threshold_percent: Of `normalisation`.
        normalisation: By default the reference's maximum.
    """
    full = float(np.nanmax(reference.data)) if normalisation is None else normalisation
    if not all(0 < each < math.inf for each in (percent, distance_mm, full)) or not threshold_percent >= 0:
        raise InputError("gamma needs criteria and a normalisation above 0, and a threshold of at least 0")
    gaps = reference.data - resample(evaluated, reference.grid)
    counted = (reference.data >= full * threshold_percent / 100) & (reference.data > 0) & np.isfinite(gaps)
    targets, gaps = reference.data[counted], gaps[counted]
    tolerances = (targets if local else np.full_like(gaps, full)) * percent / 100
    to_evaluated = np.linalg.solve(evaluated.affine, reference.affine)[:3]
    places = to_evaluated[:, :3] @ np.nonzero(counted) + to_evaluated[:, 3:] + 1  # in the padded dose
    voxels = np.vstack([places, targets, tolerances], dtype=np.float32)
    squares = np.square(np.minimum(np.abs(gaps) / tolerances, LARGEST_GAMMA), dtype=np.float32)
    dose = _Dose.of(evaluated, distance_mm)

    def search(start: int) -> None:
        _Search(dose, voxels[:, start : start + _CHUNK], squares[start : start + _CHUNK]).run()

    in_threads(search, range(0, len(squares), _CHUNK))
    volume = np.full(counted.shape, np.nan, np.float32)
    volume[counted] = np.sqrt(squares)
    return volume


class _Dose(NamedTuple):
    values: Float[np.ndarray, "i j k"]
    """With one more voxel on each side, which also gives cells to a single plane."""
    ranges: list[tuple[np.ndarray, np.ndarray]]
    """The least and the greatest value in each block of 1, 2, 4, ... cells a side."""
    metric: Float[np.ndarray, "3 3"]
    """A step of d voxels adds d · metric · d to gamma²."""
    floor: Float[np.ndarray, "3 1"]
    """A diagonal metric that never gives more. It is the same unless the grid is sheared."""
    reach: Float[np.ndarray, "3 1"]
    """The distance criterion in voxels, along each axis that has more than one."""

    @classmethod
    def of(cls, dose: Volume, distance_mm: float) -> "_Dose":
        values = np.pad(np.ascontiguousarray(dose.data, np.float32), 1, "edge")
        metric = dose.affine[:3, :3].T @ dose.affine[:3, :3] / distance_mm**2
        steps = np.sqrt(metric.diagonal())
        floor = steps**2 * np.linalg.eigvalsh(metric / np.outer(steps, steps))[0]
        reach = np.sqrt(np.linalg.inv(metric).diagonal()) * (np.array(dose.data.shape) > 1)
        ranges = [(_merged(values, np.minimum, 1), _merged(values, np.maximum, 1))]
        while 2 ** (len(ranges) - 1) < 2 * LARGEST_GAMMA * reach.max():
            ranges.append((_merged(ranges[-1][0], np.minimum, 2), _merged(ranges[-1][1], np.maximum, 2)))
        return cls(
            values, ranges, *(each.astype(np.float32) for each in (metric, floor[:, None], reach[:, None]))
        )


def _merged(values: np.ndarray, extreme: np.ufunc, stride: int) -> np.ndarray:
    """The extreme of each 2 x 2 x 2 neighbours."""
    values = np.pad(values, [(0, side % stride) for side in values.shape], "edge")
    for _ in range(3):
        values = np.moveaxis(extreme(values[:-1:stride], values[1::stride]), 0, -1)
    return np.ascontiguousarray(values)


class _Search:
    """Lowers `squares`, the gamma² of some voxels, in place.

    A box belongs to one voxel, its `owner`. Its `centre` is relative to that voxel, and it reaches `half`
    a side each way, both in the evaluated dose's voxels. Doses are misfits, in units of the criterion.
    """

    def __init__(
        self, dose: _Dose, voxels: Float[np.ndarray, "5 n"], squares: Float[np.ndarray, " n"]
    ) -> None:
        self.dose, self.squares = dose, squares
        self.places, self.targets, self.tolerances = voxels[:3], voxels[3], voxels[4]

    @np.errstate(all="ignore")  # flat boxes divide by zero, and a NaN drops its box
    def run(self) -> None:
        """First the eight nearest cells. Then, if that is not far enough, eight blocks that are."""
        self.descend(np.where(self.goals() > 0, 0, -1))
        radii = np.sqrt(self.goals()) * self.dose.reach
        beyond = (radii > 1 - np.abs(self.places - np.rint(self.places))).any(0)
        self.descend(np.where(beyond, np.ceil(np.log2(2 * radii.max(0))), -1).astype(int))

    def goals(self) -> Float[np.ndarray, " n"]:
        """The gamma² below which a point would be worth finding."""
        goals = np.square(np.maximum(np.sqrt(self.squares) - _TOLERANCE, 0))
        return np.maximum(goals, (self.squares >= 1) * np.float32(_SURE_PASS**2))

    def descend(self, levels: Integer[np.ndarray, " n"]) -> None:
        """From the blocks of 2**level cells a side around each voxel down to the cells."""
        owners, blocks = np.zeros(0, np.intp), np.zeros((3, 0), np.int32)
        for level in range(levels.max(), -1, -1):
            new, (least, greatest) = np.flatnonzero(levels == level), self.dose.ranges[level]
            first = np.c_[2 * blocks, np.rint(self.places[:, new] / 2**level).astype(np.int32) - 1]
            owners = np.tile(np.r_[owners, new], 8)
            blocks = (first[:, None] + _CORNERS[..., None]).reshape(3, -1)
            inside = ((blocks >= 0) & (blocks < np.array(least.shape, np.int32)[:, None])).all(0)
            flat = np.ravel_multi_index(tuple(blocks), least.shape, "clip")
            centres = (blocks.astype(np.float32) + 0.5) * 2**level - self.places.take(owners, 1)
            extremes = self.misfits(owners, np.array([least.take(flat), greatest.take(flat)]))
            kept = self.promising(
                owners, centres + np.where(inside, np.float32(0), np.inf), 2**level / 2, *extremes
            )
            owners, blocks = owners[kept], blocks.take(kept, 1)
        strides = np.array(self.dose.values.strides) // self.dose.values.itemsize
        flat = (strides @ _CORNERS)[:, None] + strides @ blocks
        centres = blocks.astype(np.float32) + 0.5 - self.places.take(owners, 1)
        self.halve(owners, centres, self.misfits(owners, self.dose.values.take(flat)))

    def misfits(self, owners: np.ndarray, doses: np.ndarray) -> np.ndarray:
        return (doses - self.targets[owners]) / self.tolerances[owners]

    def halve(self, owners: np.ndarray, centres: np.ndarray, corners: Float[np.ndarray, "8 boxes"]) -> None:
        """From the cells down to as small parts of them as it takes."""
        for half in (0.5 ** (1 + count) for count in range(_MOST_HALVINGS)):
            if not len(owners):
                break
            kept = self.solve(owners, centres, half, corners)
            owners = np.tile(owners[kept], 8)
            centres = (centres.take(kept, 1)[:, None] + _SIGNS[..., None] * (half / 2)).reshape(3, -1)
            corners = (_HALVES.reshape(64, 8) @ corners.take(kept, 1)).reshape(8, -1)
            kept = self.promising(owners, centres, half / 2, corners.min(0), corners.max(0))
            owners, centres, corners = owners[kept], centres.take(kept, 1), corners.take(kept, 1)

    def promising(
        self, owners: np.ndarray, centres: np.ndarray, half: float, least: np.ndarray, greatest: np.ndarray
    ) -> Integer[np.ndarray, " kept"]:
        """A box holds every dose between its extremes, somewhere from its nearest to its farthest point."""
        pulls, floor = self.dose.metric @ centres, self.dose.floor
        middle, misfit = (pulls * centres).sum(0), np.square(np.maximum(np.maximum(least, -greatest), 0))
        farthest = middle + 2 * half * np.abs(pulls).sum(0) + half**2 * np.abs(self.dose.metric).sum()
        np.fmin.at(self.squares, owners, farthest + misfit)
        steps = np.clip(pulls / -floor, -half, half)
        nearest = middle + (steps * (2 * pulls + floor * steps)).sum(0)
        return np.flatnonzero(nearest + np.fmax(misfit, 0) < self.goals()[owners])

    def solve(
        self, owners: np.ndarray, centres: np.ndarray, half: float, corners: np.ndarray
    ) -> Integer[np.ndarray, " kept"]:
        """Try each box's best point, were the dose in it a plane, and keep those that could do better.

        As misfit² ≥ 2 m misfit - m² for any m, minimising with that in its place gives a lower bound, and
        the axes part. The best m is the misfit at the point that it leads to.
        """
        terms, metric, floor = _TERMS @ corners, half**2 * self.dose.metric, half**2 * self.dose.floor
        mean, slopes, twists, centres = terms[0], terms[1:4] + np.float32(1e-12), terms[4:], centres / half
        pulls = metric @ centres
        starts, rates = pulls / -floor, slopes / floor

        def point(m: np.ndarray) -> np.ndarray:
            return np.clip(starts - m * rates, -1, 1)

        # Whether m is too large where the point meets each face tells along which axes it is free.
        faces = np.array([starts - 1, starts + 1]) / rates
        past = faces > mean + (slopes * point(faces[:, :, None])).sum(2)
        free = past[0] != past[1]
        stiffness = 1 + (free * slopes * rates).sum(0)
        held = np.where(free, slopes * starts, np.where(past[0], np.abs(slopes), -np.abs(slopes)))
        m = (mean + held.sum(0)) / stiffness
        at = point(m)
        bounds = (pulls * centres + at * (2 * (pulls + m * slopes) + floor * at)).sum(0)
        bounds += m * (2 * mean - m) - 2 * np.abs(m) * np.abs(twists).sum(0)
        for _ in range(2):
            x, y, z = at
            misfit = mean + (slopes * at).sum(0) + (twists[0] * y + twists[1] * x) * z
            misfit += (twists[2] + twists[3] * z) * x * y
            at += centres
            np.fmin.at(self.squares, owners, (metric @ at * at).sum(0) + misfit**2)
            at = point(m + (misfit - m) / stiffness)
        return np.flatnonzero(bounds < self.goals()[owners])
