"""Pictures of a patient's central slices in three planes, as files."""

import os
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxsct.io.atomic import atomic_path
from jaxsct.report.planes import Outline, Views
from jaxsct.sct.metrics import scored_voxels
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT

_ABOVE_INCHES, _BELOW_INCHES = 0.9, 0.7
"""For the titles, and for the colour bars. A fixed layout takes half the time of matplotlib's own."""


def write_figure(
    path: str | os.PathLike[str], synthetic: SyntheticCT, patient: Patient, *, title: str | None = None
) -> None:
    """Draw a patient's central slices, in the format of the path's suffix. The patient need not have a CT."""
    _draw(path, Views.of(synthetic, patient, scored_voxels(patient)), title or patient.name, 2.6)


def write_overlay(path: str | os.PathLike[str], patient: Patient, title: str) -> None:
    """The picture by which to judge a registration and a mask."""
    views = Views.of(None, patient, scored_voxels(patient))
    mask = Outline("the mask", "lime", views.voxels, tuple(views.volumes)[-1:])
    _draw(path, views, title, 4, [*(views.skin_and_bone("CT") if "CT" in views.volumes else []), mask])


def _draw(
    path: str | os.PathLike[str], views: Views, title: str, inches: float, outlines: Sequence[Outline] = ()
) -> None:
    aspects, centre = [height / width for width, height in map(views.size_mm, views.planes)], views.centre
    heights, columns = np.clip(aspects, 0.3, 2).tolist(), len(views.volumes)
    width, height = inches * columns, 0.95 * inches * sum(heights) + _ABOVE_INCHES + _BELOW_INCHES
    figure = Figure((width, height))
    margins = {"left": 0.3 / width, "right": 1 - 0.05 / width, "wspace": 0.03, "hspace": 0.03}
    margins |= {"bottom": _BELOW_INCHES / height, "top": 1 - _ABOVE_INCHES / height}
    grid = figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights, gridspec_kw=margins)
    for row, plane, aspect in zip(grid, views.planes, aspects, strict=True):
        row[0].set_ylabel(f"{plane.name} ({plane.sides[0]} to {plane.sides[2]})")
        index, frame = centre[plane.axis], {"extent": (0, 1, 0, aspect), "origin": "upper"}
        for axes, (name, (_, colours, (low, high), _)) in zip(row, views.styles.items(), strict=True):
            axes.imshow(plane.cut(views.volumes[name], index), colours, vmin=low, vmax=high, **frame)
            axes.set(xticks=[], yticks=[], facecolor="0.27")  # which shows where the error is not scored
            for each in outlines:
                if name in each.on and min((cut := plane.cut(each.mask, index)).shape) > 1:
                    axes.contour(cut, [0.5], colors=each.colour, linewidths=1, **frame)
    for column, style in zip(grid.T, views.styles.values(), strict=True):
        column[0].set_title(style.label, parse_math=False)
        cell = column[-1].get_position(original=True)
        place = cell.x0 + 0.1 * cell.width, (_BELOW_INCHES - 0.2) / height, 0.8 * cell.width, 0.11 / height
        figure.colorbar(column[-1].images[0], figure.add_axes(place), location="bottom", label=style.unit)
    if keys := [Line2D([], [], color=each.colour, label=each.name) for each in outlines]:
        grid[0, -1].legend(handles=keys, loc="lower right", fontsize="small")
    figure.suptitle(title.replace("$", r"\$"), y=1 - 0.1 / height, wrap=True)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110)
