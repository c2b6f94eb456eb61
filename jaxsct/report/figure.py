"""One picture of a patient: MR, CT, sCT, error and SD in three planes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxsct.io.atomic import atomic_path
from jaxsct.report.planes import STYLES, Views
from jaxsct.sct.metrics import scored_voxels
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT

_PANEL_INCHES = 2.6
_ABOVE_INCHES, _BELOW_INCHES = 0.7, 0.7
"""For the titles, and for the colour bars. A fixed layout takes half the time of matplotlib's own."""


def write_figure(
    path: str | os.PathLike[str], synthetic: SyntheticCT, patient: Patient, *, title: str | None = None
) -> None:
    """Draw a patient's central slices, in the format of the path's suffix. The patient need not have a CT."""
    views = Views.of(synthetic, patient, scored_voxels(patient))
    cuts = [views.cut(plane, views.centre[plane.axis]) for plane in views.planes]
    aspects = [height / width for width, height in map(views.size_mm, views.planes)]
    heights, columns = np.clip(aspects, 0.3, 2), len(cuts[0])
    width = _PANEL_INCHES * columns
    height = 0.95 * _PANEL_INCHES * heights.sum() + _ABOVE_INCHES + _BELOW_INCHES
    figure = Figure((width, height))
    margins = {"left": 0.3 / width, "right": 1 - 0.05 / width, "wspace": 0.03, "hspace": 0.03}
    margins |= {"bottom": _BELOW_INCHES / height, "top": 1 - _ABOVE_INCHES / height}
    grid = figure.subplots(
        len(cuts), columns, squeeze=False, height_ratios=heights.tolist(), gridspec_kw=margins
    )
    for row, plane, images, aspect in zip(grid, views.planes, cuts, aspects, strict=True):
        row[0].set_ylabel(plane.name)
        for axes, (name, image) in zip(row, images.items(), strict=True):
            colours, (low, high) = STYLES.get(name, ("gray", views.mr_range))
            axes.imshow(image, colours, vmin=low, vmax=high, extent=(0, 1, 0, aspect))
            axes.set(xticks=[], yticks=[], facecolor="0.27")  # which shows where the error is not scored
    for column, name in zip(grid.T, cuts[0], strict=True):
        column[0].set_title("Error (sCT − CT)" if name == "Error" else name)
        cell = column[-1].get_position(original=True)
        place = cell.x0 + 0.1 * cell.width, (_BELOW_INCHES - 0.2) / height, 0.8 * cell.width, 0.11 / height
        bar = figure.colorbar(column[-1].images[0], figure.add_axes(place), orientation="horizontal")
        bar.set_label(patient.channels[0] if name == "MR" else "HU", parse_math=False)
    figure.suptitle(patient.name if title is None else title, y=1 - 0.1 / height, parse_math=False)
    # Noise does not pack, so a PNG's usual effort would take as long as the drawing, for little gain.
    quick: dict[str, Any] = {"pil_kwargs": {"compress_level": 1}}
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110, **(quick if Path(path).suffix.lower() == ".png" else {}))
