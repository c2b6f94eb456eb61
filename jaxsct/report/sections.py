"""A figure of the three planes through one point, with a row for each image."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxsct.report.planes import STYLES, Views

Style = tuple[str, tuple[float, float]]
"""A colour map and its range."""
_WIDTH, _LEFT, _RIGHT, _ABOVE, _BELOW = 9.0, 0.3, 0.85, 0.55, 0.3
"""In inches."""


class Sections:
    """`rows` names the volumes of `views` to show, each with its label. What is NaN is dark grey."""

    def __init__(
        self,
        views: Views,
        point: Sequence[int],
        rows: Sequence[tuple[str, str]],
        styles: Mapping[str, Style] = STYLES,
    ) -> None:
        self._views, self._point, self._keys = views, point, {}
        sizes, room = np.array([views.size_mm(plane) for plane in views.planes]), _WIDTH - _LEFT - _RIGHT
        row_height = min(room * sizes[:, 1].max() / sizes[:, 0].sum(), 2.6)
        height = len(rows) * row_height + _ABOVE + _BELOW
        self.figure = Figure((_WIDTH, height))
        margins = {"left": _LEFT / _WIDTH, "right": 1 - _RIGHT / _WIDTH, "wspace": 0.02, "hspace": 0.03}
        margins |= {"bottom": _BELOW / height, "top": 1 - _ABOVE / height}
        self._grid = self.figure.subplots(
            len(rows), len(sizes), squeeze=False, width_ratios=sizes[:, 0].tolist(), gridspec_kw=margins
        )
        for row, (name, label) in zip(self._grid, rows, strict=True):
            colours, (low, high) = styles.get(name, ("gray", views.mr_range))
            for axes, plane, (across, down) in zip(row, views.planes, sizes, strict=True):
                image = plane.cut(views.volumes[name], point[plane.axis])
                axes.imshow(image, colours, vmin=low, vmax=high, extent=(0, across, 0, down))
                axes.set(xticks=[], yticks=[], facecolor="0.27")
            row[0].set_ylabel(label, parse_math=False)
            if name in styles:
                cell = row[-1].get_position(original=True)
                place = 1 - (_RIGHT - 0.1) / _WIDTH, cell.y0 + 0.08 * cell.height, 0.012, 0.84 * cell.height
                self.figure.colorbar(row[-1].images[0], self.figure.add_axes(place))
        for axes, plane in zip(self._grid[0], views.planes, strict=True):
            where = views.place(plane, point[plane.axis])
            axes.set_title(f"{plane.name} ({plane.sides[0]} to {plane.sides[2]}), {where}", size=9, pad=3)

    def outline(self, row: int, volume: np.ndarray, level: float, colour: str, label: str) -> None:
        """Draw where a volume on the views' grid crosses a level, and name the line in the legend."""
        for axes, plane in zip(self._grid[row], self._views.planes, strict=True):
            image = np.nan_to_num(plane.cut(volume, self._point[plane.axis]), nan=level - 1)
            if min(image.shape) > 1 and image.min() < level < image.max():
                style = {"colors": colour, "linewidths": 0.7, "linestyles": "solid", "origin": "upper"}
                axes.contour(image, [level], extent=axes.images[0].get_extent(), **style)
        self._keys[label] = Line2D([], [], color=colour)

    def mark(self, colour: str, label: str) -> None:
        """Put a ring around the point."""
        shares = (np.array(self._point) + 0.5) / self._views.voxels.shape
        style: dict[str, Any] = {
            "marker": "o",
            "markeredgecolor": colour,
            "fillstyle": "none",
            "linestyle": "",
        }
        for column, plane in zip(self._grid.T, self._views.planes, strict=True):
            across, up = np.delete(shares, plane.axis)
            for axes in column:
                axes.plot(1 - across, up, markersize=26, transform=axes.transAxes, **style)
        self._keys[label] = Line2D([], [], **style)

    def finished(self, title: str) -> Figure:
        if self._keys:
            place = {"loc": "lower center", "borderaxespad": 0, "ncols": 4, "frameon": False}
            self.figure.legend(self._keys.values(), self._keys.keys(), **place)
        lines = textwrap.wrap(title, 120)
        top, size = 1 - 0.03 / self.figure.get_figheight(), 11 if len(title) < 90 else 9
        self.figure.suptitle("\n".join(lines), y=top, size=size, parse_math=False)
        return self.figure
