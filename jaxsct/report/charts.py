"""The line charts of the HTML pages."""

import base64
import io
from collections.abc import Mapping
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
    style: str = ".-"
    """Its marker, line and colour, as Matplotlib writes them."""


class Chart(NamedTuple):
    title: str
    caption: str
    labels: tuple[str, str]
    curves: list[Curve]
    ideal_slope: float | None = None
    """Of the line through the origin on which a perfect result lies."""

    def source(self) -> str:
        """The chart as a data URL."""
        figure, buffer = Figure((4.6, 3.4)), io.BytesIO()
        with rc_context({"svg.fonttype": "none", "text.parse_math": False}):
            axes = figure.add_axes((0.17, 0.15, 0.8, 0.82), xlabel=self.labels[0], ylabel=self.labels[1])
            if self.ideal_slope is not None:
                axes.axline((0, 0), slope=self.ideal_slope, color="0.6", linewidth=1)
            lines = {each.label: axes.plot(each.x, each.y, each.style)[0] for each in self.curves}
            axes.legend(list(lines.values()), list(lines), framealpha=0.6, edgecolor="none")
            figure.savefig(buffer, format="svg")
        return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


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
            curves.append(Curve(label, np.array([0.9]), np.array([scores[name]]), "o"))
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
