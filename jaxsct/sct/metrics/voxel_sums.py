"""Sums over voxels, from which every voxel-wise score and curve follows. Those of patients add up."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import erf

from jaxsct.sct.metrics.similarity import FLOOR_HU
from jaxsct.sct.patient import BONE_HU

CAVITY_HU = -200.0
"""Scores count CT up to this as air."""
DENSE_BONE_HU = 900.0
_MINERAL_HU = 100.0
_HU_STEP = 100.0
HU_EDGES = _HU_STEP * np.arange(-11, 32)
"""Bins include their upper edge, and the outer two all that lies beyond."""
SD_EDGES = np.arange(0.0, 1001.0, 25.0)
LEVELS = np.linspace(0, 1, 21)
"""The probabilities of the central intervals in the calibration curve."""

Values = Float[np.ndarray, " voxels"]


class Errors(NamedTuple):
    """For each bin of true HU: the number of voxels, and their sums of sCT - CT and of its magnitude."""

    voxels: Float[np.ndarray, " bins"]
    signed: Float[np.ndarray, " bins"]
    absolute: Float[np.ndarray, " bins"]
    bone: Float[np.ndarray, "2"]
    """The voxels that are bone in both images, and the mean of the two images' counts."""
    air: Float[np.ndarray, "2"]
    mass: Float[np.ndarray, "2"]
    """The sums of HU above 100, in the estimate and in the truth."""
    clipped_squares: float

    @classmethod
    def of(cls, truth: Values, estimate: Values, ceiling_hu: float) -> Self:
        error, size = estimate - truth, len(HU_EDGES) - 1
        bins = np.clip(np.ceil(truth / _HU_STEP) - float(HU_EDGES[1] / _HU_STEP), 0, size - 1).astype(np.intp)
        count, signed, absolute = (np.bincount(bins, each, size) for each in (None, error, np.abs(error)))
        clipped = np.clip(estimate, FLOOR_HU, ceiling_hu) - np.clip(truth, FLOOR_HU, ceiling_hu)
        bone = _overlap(truth > BONE_HU, estimate > BONE_HU)
        air = _overlap(truth <= CAVITY_HU, estimate <= CAVITY_HU)
        mass = np.array([np.maximum(hu - _MINERAL_HU, 0).sum() for hu in (estimate, truth)], float)
        return cls(count, signed, absolute, bone, air, mass, float(np.square(clipped).sum()))


class Spread(NamedTuple):
    """How the errors compare with the predicted SD."""

    crps: float
    within: Float[np.ndarray, " levels"]
    """The voxels whose CT first falls in the central normal interval at each of `LEVELS[1:]`."""
    voxels: Float[np.ndarray, " bins"]
    """For each bin of SD, as are the sums of variances and of squared errors."""
    variances: Float[np.ndarray, " bins"]
    squares: Float[np.ndarray, " bins"]

    @classmethod
    def of(cls, truth: Values, estimate: Values, sd: Values) -> Self:
        """If normal, CRPS = |e| erf(z / √2) + σ (√(2/π) exp(-z² / 2) - 1 / √π), with z = |e| / σ."""
        error = np.abs(estimate - truth)
        scaled = np.minimum(error / np.maximum(sd * 2**0.5, 1e-6), 6)
        level = erf(scaled)
        crps = error * level + sd * (2**0.5 * np.exp(-(scaled**2)) - 1) / np.pi**0.5
        steps, size = len(LEVELS) - 1, len(SD_EDGES) - 1
        within = np.bincount(np.minimum(level * steps, steps - 1).astype(np.intp), minlength=steps)
        bins = np.clip(sd / float(SD_EDGES[1]), 0, size - 1).astype(np.intp)
        return cls(
            float(crps.sum()), within, *(np.bincount(bins, each, size) for each in (None, sd**2, error**2))
        )


def _overlap(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "2"]:
    return np.array(
        [np.count_nonzero(first & second), (np.count_nonzero(first) + np.count_nonzero(second)) / 2]
    )
