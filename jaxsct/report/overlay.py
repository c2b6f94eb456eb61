"""The picture by which to judge a registration and a mask."""

import os

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsct.report.figure import save_figure, show_slice
from jaxsct.report.planes import Views
from jaxsct.sct.metrics import scored_voxels
from jaxsct.sct.patient import BONE_HU, Patient
from jaxsct.volumes.registration import BODY_HU

_PANEL_INCHES = 4.5


def write_overlay(path: str | os.PathLike[str], patient: Patient, title: str) -> None:
    """The CT's skin and bone drawn on the MR and, below, the mask drawn on the CT, in three planes."""
    views = Views.of(None, patient, scored_voxels(patient))
    sizes = np.array([views.size_mm(plane) for plane in views.planes])
    rows, width = 1 if patient.ct is None else 2, 3 * _PANEL_INCHES
    height = min(width * sizes[:, 1].max() / sizes[:, 0].sum(), 1.5 * _PANEL_INCHES)
    figure = Figure((width, rows * height + 0.8))
    margins = {"left": 0.03, "right": 0.99, "bottom": 0.01, "top": 1 - 0.7 / figure.get_figheight()}
    spec = {"width_ratios": sizes[:, 0], "wspace": 0.02, "hspace": 0.02, **margins}
    grid = figure.subplots(rows, len(sizes), squeeze=False, gridspec_kw=spec)
    for column, plane in zip(grid.T, views.planes, strict=True):
        cut = views.cut(plane, views.centre[plane.axis])
        column[0].set_title(f"{plane.name} ({plane.sides[0]} to {plane.sides[2]})")
        for axes, (name, image) in zip(column, cut.items(), strict=True):
            show_slice(axes, views, plane, name, image)
        if "CT" in cut:
            _draw_edge(column[0], cut["CT"], BODY_HU, "deepskyblue")
            _draw_edge(column[0], cut["CT"], BONE_HU, "orange")
        _draw_edge(column[-1], plane.cut(views.voxels, views.centre[plane.axis]), 0.5, "lime")
    grid[0, 0].set_ylabel("MR and mask" if patient.ct is None else "MR, and the CT's skin and bone")
    if patient.ct is not None:
        grid[1, 0].set_ylabel("CT and mask")
    save_figure(path, figure, title, dpi=90)


def _draw_edge(axes: Axes, image: np.ndarray, level: float, colour: str) -> None:
    if min(image.shape) > 1 and image.min() < level < image.max():
        extent = axes.images[0].get_extent()
        axes.contour(
            image, [level], colors=colour, linewidths=0.8, linestyles="solid", origin="upper", extent=extent
        )
