"""The line charts of the HTML pages."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from jaxsct.report.rendering import Picture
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

    def picture(self) -> Picture:
        figure = Figure((4.6, 3.4))
        axes = figure.add_axes((0.17, 0.15, 0.8, 0.82), xlabel=self.labels[0], ylabel=self.labels[1])
        axes.axline((0, 0), slope=self.ideal_slope, color="0.6", linewidth=1)
        for curve in self.curves:
            axes.plot(
                curve.x, curve.y, marker="o", markersize=3 if len(curve.x) > 1 else 7, label=curve.label
            )
        axes.legend(frameon=False)
        return Picture.of(figure, self.title, self.caption)


def error_chart(errors: Errors) -> Chart:
    count, centres = _counts(errors.voxels), (HU_EDGES[:-1] + HU_EDGES[1:]) / 2
    curves = [
        Curve("MAE", centres, errors.absolute / count),
        Curve("mean error", centres, errors.signed / count),
    ]
    caption = "In bins of 100 HU, over the voxels of all patients."
    return Chart("Error along the HU scale", caption, ("True CT (HU)", "sCT − CT (HU)"), curves, 0)


def calibration_chart(spread: Spread, scores: Mapping[str, float]) -> Chart:
    shares = np.cumsum([0, *spread.within]) / spread.within.sum()
    curves = [Curve("from the SD", LEVELS[:-1], shares[:-1])]
    for name, label in ("coverage", "90% bounds"), ("coverage_bone", "90% bounds, in true bone"):
        if name in scores:
            curves.append(Curve(label, np.array([0.9]), np.array([scores[name]])))
    caption = (
        "Below the diagonal, intervals are too narrow. The curve is of all voxels, most of which are soft "
        "tissue, and takes each one's distribution to be normal. The 90% bounds assume nothing."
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
