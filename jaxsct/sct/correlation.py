"""How a model's errors are correlated in space, which decides how they add up along a beam."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

SCALES_MM = np.array([0.01, 1.5, 3, 6, 12, 24, 96])
"""The correlation is a mixture of Gaussian curves of these widths. The first is noise of single voxels."""
_LAGS_MM = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
_PRIOR_PAIRS = 200


@dataclass(frozen=True)
class Correlation:
    """The correlation of two voxels' errors, as a function of their distance.

    Errors are taken as normal scores: Φ⁻¹ of the predictive distribution function at the true CT.
    The default is that of a model of heads, and serves models that were stored without their own.
    """

    weights: tuple[float, ...] = (0.11, 0.34, 0.23, 0.17, 0.12, 0.02, 0.01)
    """Of each of `SCALES_MM`; they add up to 1."""
    score_sd: float = 1.0
    """Of the normal scores of samples. It is above 1 where the true errors exceed the predicted ones."""
    band_scale: float = 1.0
    """The factor by which a band on range from the SDs comes to hold nine rays in ten."""

    def __call__(self, distance_mm: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        return curves(distance_mm) @ np.array(self.weights)

    @classmethod
    def fit(cls, sums: Float[np.ndarray, "rows 3"]) -> Self:
        """From the rows of `lag_sums`, of any patients. With few pairs it keeps near the default."""
        from scipy.optimize import nnls

        prior = np.c_[_LAGS_MM, _PRIOR_PAIRS * cls()(_LAGS_MM), np.full(len(_LAGS_MM), _PRIOR_PAIRS)]
        rows = np.concatenate([sums, prior])
        trust = np.sqrt(rows[:, 2] / rows[:, 2].sum())
        # The first row asks for a correlation of 1 at no distance.
        trust, lags, found = np.r_[100, trust], np.r_[0, rows[:, 0]], np.r_[1, rows[:, 1] / rows[:, 2]]
        weights = nnls(trust[:, None] * curves(lags), trust * found)[0]
        return cls(tuple((weights / weights.sum()).tolist()))


def curves(distance_mm: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape scales"]:
    return np.exp(-((np.asarray(distance_mm)[..., None] / SCALES_MM) ** 2) / 2)


def lag_sums(
    scores: Float[np.ndarray, "x y z"], spacing: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "rows 3"]:
    """For each axis and lag: the distance, and the pairs' sums of products and of mean squares.

    `scores` are normal scores, and NaN where there is none. Their mean is not removed: a bias adds up along a
    beam as an error of long range does.
    """
    rows = []
    for axis, mm in enumerate(spacing):
        lines = np.moveaxis(scores, axis, 0).reshape(scores.shape[axis], -1)
        lines = lines[:, np.isfinite(lines).sum(0) > 1]
        lines = lines[:, :: 1 + lines.size // 2**20]
        known, lines = np.isfinite(lines), np.nan_to_num(lines)
        for lag in {max(round(each / mm), 1) for each in _LAGS_MM}:
            if squares := np.sum((lines[lag:] ** 2 + lines[:-lag] ** 2) * (known[lag:] & known[:-lag])):
                rows.append([lag * mm, np.sum(lines[lag:] * lines[:-lag]), squares / 2])
    return np.array(rows).reshape(-1, 3)
