"""Fitting the errors' correlation, and calibrating the samples and the bands on range that rest on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxsct.sct.correlation import SCALES_MM, Correlation, lag_sums
from jaxsct.sct.physics.beam_range import NORMAL_90, Rays
from jaxsct.volumes.filters import Image, Spacing

_MOST_RAYS = 1024
_FEWEST_RAYS = 50


class Coherence(NamedTuple):
    """What the errors of some calibration patients show. Patients' rows are joined."""

    lags: Float[np.ndarray, "rows 3"]
    rays: Float[np.ndarray, "rays 1+scales"]
    """The error in each ray's length, and its `Rays.variances`."""
    squares: Float[np.ndarray, " patients"]
    """The mean square of the normal scores."""

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty((0, 3)), np.empty((0, 1 + len(SCALES_MM))), np.empty(0))

    @classmethod
    def of(cls, scores: Image, ct: Image, mean: Image, sd: Image, spacing: Spacing) -> Self:
        """Of one patient; NaN where nothing was observed. A sample of scattered voxels has no whole rays."""
        known = np.isfinite(scores)
        slices = np.s_[...] if 1 in known.shape else np.s_[:, :, known.any((0, 1))]
        rays = Rays.into(known[slices], np.diag([*spacing, 1]))
        errors = rays.lengths(ct[slices]) - rays.lengths(mean[slices])
        rows = np.c_[errors, rays.variances(mean[slices], sd[slices])][np.isfinite(errors)]
        kept = np.linspace(0, len(rows) - 1, _MOST_RAYS * (len(rows) >= _FEWEST_RAYS)).astype(int)
        return cls(lag_sums(scores, spacing), rows[kept], np.square(scores[known]).mean(keepdims=True))


def fit_correlation(groups: Sequence[Coherence]) -> Correlation:
    """The first group of patients gives the curve. The spreads are the widest that any group needs.

    Patients differ far more than rays do, so a few patients narrow the band only part of the way.
    """
    if not groups or not len(groups[0].lags):
        return Correlation()
    correlation = Correlation.fit(groups[0].lags)

    def band_scale(rays: np.ndarray) -> float:
        ratios = np.abs(rays[:, 0]) / np.sqrt(rays[:, 1:] @ correlation.weights + 1e-6)
        scale, patients = np.quantile(ratios, 0.9) / NORMAL_90, len(rays) / _MOST_RAYS
        return float(max(scale, (patients * scale + 1) / (patients + 1)))

    return replace(
        correlation,
        score_sd=max(1.0, *(float(each.squares.mean() ** 0.5) for each in groups)),
        band_scale=max((band_scale(each.rays) for each in groups if len(each.rays)), default=1.0),
    )
