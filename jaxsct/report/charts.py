"""The report's charts, from the sums of all its patients' voxels.

They are laid out here and drawn by `chart.svg`, since importing matplotlib's figures and drawing three takes
longer than scoring a patient.
"""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from jaxsct.sct.metrics.voxel_sums import HU_EDGES, LEVELS, Errors, Spread

_FEWEST_VOXELS = 20
"""A bin with fewer shows only noise."""
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 438, 44, 296
"""Of the axes, in the picture's 460 by 340 pixels."""


class Curve(NamedTuple):
    label: str
    x: np.ndarray
    y: np.ndarray
    """NaN breaks the line."""


class Chart(NamedTuple):
    title: str
    caption: str
    labels: tuple[str, str]
    curves: list[Curve]
    ideal_slope: float
    """Of the line through the origin on which a perfect result lies."""

    def layout(self) -> dict[str, Any]:
        """The ticks, the curves and the ideal line, in pixels."""
        xs = np.concatenate([[0], *(curve.x[np.isfinite(curve.y)] for curve in self.curves)])
        ys = np.concatenate(
            [self.ideal_slope * xs, *(curve.y[np.isfinite(curve.y)] for curve in self.curves)]
        )
        across, up = _ticks(xs), _ticks(ys)

        def pixels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            left = np.interp(x, across[[0, -1]], [_LEFT, _RIGHT])
            return np.column_stack([left, np.interp(y, up[[0, -1]], [_BOTTOM, _TOP])]).round(1)

        def runs(curve: Curve) -> list[list[list[float]]]:
            known = np.flatnonzero(np.isfinite(curve.y))
            unbroken = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
            return [pixels(curve.x[run], curve.y[run]).tolist() for run in unbroken]

        ends = np.array([xs.min(), xs.max()])
        return {
            "box": (_LEFT, _RIGHT, _TOP, _BOTTOM),
            "across": zip(map(_text, across), pixels(across, 0 * across)[:, 0], strict=True),
            "up": zip(map(_text, up), pixels(0 * up, up)[:, 1], strict=True),
            "ideal": pixels(ends, self.ideal_slope * ends).tolist(),
            "curves": [(curve.label, runs(curve)) for curve in self.curves],
        }


def error_chart(errors: Errors) -> Chart:
    count = np.where(errors.voxels >= _FEWEST_VOXELS, errors.voxels, np.nan)
    centres = (HU_EDGES[:-1] + HU_EDGES[1:]) / 2
    curves = [
        Curve("MAE", centres, errors.absolute / count),
        Curve("mean error", centres, errors.signed / count),
    ]
    caption = "In bins of 100 HU, over the voxels of all patients."
    return Chart("Error along the HU scale", caption, ("True CT (HU)", "sCT − CT (HU)"), curves, 0)


def calibration_chart(spread: Spread, coverage: float | None) -> Chart:
    shares = np.cumsum([0, *spread.within]) / spread.within.sum()
    curves = [Curve("normal law of sCT and SD", LEVELS[:-1], shares[:-1])]
    if coverage is not None:
        curves.append(Curve("predicted 90% bounds", np.array([0.9]), np.array([coverage])))
    caption = (
        "Below the diagonal, intervals are too narrow. The curve takes each voxel's law to be normal; "
        "the 90% bounds, where they are given, assume nothing."
    )
    labels = "Stated probability of the interval", "Share of voxels inside it"
    return Chart("Calibration", caption, labels, curves, 1)


def spread_chart(spread: Spread) -> Chart:
    count = np.where(spread.voxels >= _FEWEST_VOXELS, spread.voxels, np.nan)
    curves = [Curve("bins of SD", np.sqrt(spread.variances / count), np.sqrt(spread.squares / count))]
    caption = "On the diagonal, the SD is right, whatever the law."
    labels = "Predicted SD (HU)", "Root-mean-square error (HU)"
    return Chart("Error against predicted SD", caption, labels, curves, 1)


def _ticks(values: np.ndarray) -> np.ndarray:
    """Round numbers that enclose the values, of which one is zero."""
    low, high = values.min(), values.max()
    return np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high if high > low else 1))


def _text(tick: float) -> str:
    return f"{tick:zg}".replace("-", "−")
