"""The line charts of the HTML pages."""

import io
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from jaxsct.sct.metrics.voxel_sums import HU_EDGES, LEVELS, Errors, Spread

_FEWEST_VOXELS = 20
"""A bin with fewer shows only noise."""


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

    def svg(self) -> str:
        figure, text = Figure((4.6, 3.4)), io.StringIO()
        axes = figure.add_axes((0.17, 0.15, 0.8, 0.82), xlabel=self.labels[0], ylabel=self.labels[1])
        axes.axline((0, 0), slope=self.ideal_slope, color="0.6", linewidth=1)
        for curve in self.curves:
            axes.plot(
                curve.x, curve.y, marker="o", markersize=3 if len(curve.x) > 1 else 7, label=curve.label
            )
        axes.legend(frameon=False)
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(text, format="svg")
        return text.getvalue()


def error_chart(errors: Errors) -> Chart:
    count, centres = _counts(errors.voxels), (HU_EDGES[:-1] + HU_EDGES[1:]) / 2
    curves = [
        Curve("MAE", centres, errors.absolute / count),
        Curve("mean error", centres, errors.signed / count),
    ]
    caption = "In bins of 100 HU, over the voxels of all patients."
    return Chart("Error along the HU scale", caption, ("True CT (HU)", "sCT − CT (HU)"), curves, 0)


def calibration_chart(spread: Spread, coverage: float | None) -> Chart:
    shares = np.cumsum([0, *spread.within]) / spread.within.sum()
    curves = [Curve("from the SD", LEVELS[:-1], shares[:-1])]
    if coverage is not None:
        curves.append(Curve("predicted 90% bounds", np.array([0.9]), np.array([coverage])))
    caption = (
        "Below the diagonal, intervals are too narrow. The curve takes each voxel's distribution to be "
        "normal; the 90% bounds, where they are given, assume nothing."
    )
    labels = "Stated probability of the interval", "Share of voxels inside it"
    return Chart("Calibration", caption, labels, curves, 1)


def spread_chart(spread: Spread) -> Chart:
    count = _counts(spread.voxels)
    curves = [Curve("bins of SD", np.sqrt(spread.variances / count), np.sqrt(spread.squares / count))]
    caption = "On the diagonal, the SD is right, whatever the shape of the distribution."
    labels = "Predicted SD (HU)", "Root-mean-square error (HU)"
    return Chart("Error against predicted SD", caption, labels, curves, 1)


def _counts(voxels: np.ndarray) -> np.ndarray:
    return np.where(voxels >= _FEWEST_VOXELS, voxels, np.nan)
