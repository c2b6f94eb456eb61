"""A picture of the three planes through one point, with a row for each image.

It is made with Pillow, since loading Matplotlib and drawing with it would take a third of a short `predict`.
"""

import functools
import importlib.util
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont

from jaxsct.report.planes import STYLES, Views

Style = tuple[str, tuple[float, float]]
"""A colour map and its range."""
COLOUR_MAPS = {
    "gray": "000000 ffffff",
    "magma": "000003 110c31 321067 58157e 7e2481 a3307e c83d72 e85461 f97d5d fea873 fdd295 fbfcbf",
    "RdBu_r": "053061 2064aa 4393c3 90c4dd d1e5f0 f7f6f6 fddbc7 f3a380 d6604d b0172a 67001f",
    "coolwarm": "3a4cc0 5673e0 7497f5 94b5fe b4cdfa d0dae9 e7d6cc f5c1a8 f5a182 ea7b60 d34d40 b30326",
}
"""Evenly spaced colours of Matplotlib's maps of these names."""
_WIDTH, _LEFT, _RIGHT, _ABOVE, _BELOW, _GAP, _TALLEST = 1170, 36, 106, 70, 38, 6, 340
_LINE, _RING, _BAR, _TEXT, _HEADING = 1.4, 23, 14, 17, 260
"""All in pixels."""
_NO_VALUE = 69


class Sections:
    """`rows` names the volumes of `views` to show, each with its label. What is NaN is dark grey."""

    def __init__(
        self,
        views: Views,
        point: Sequence[int],
        rows: Sequence[tuple[str, str]],
        styles: Mapping[str, Style] = STYLES,
    ) -> None:
        self._views, self._point, self._rows, self._styles, self._keys = views, point, rows, styles, {}
        mm = np.array([views.size_mm(plane) for plane in views.planes])
        room = _WIDTH - _LEFT - _RIGHT - _GAP * (len(mm) - 1)
        # The narrowest planes still take the width of their headings.
        fitting = ((room - few * _HEADING) / np.sort(mm[:, 0])[few:].sum() for few in range(len(mm)))
        self._sizes = np.rint(mm * min(*fitting, _TALLEST / mm[:, 1].max())).astype(int).clip(2)
        self._panels = [
            [
                _coloured(cut, *styles.get(name, ("gray", views.mr_range)))
                for cut in self._cuts(views.volumes[name])
            ]
            for name, _ in rows
        ]

    def outline(self, row: int, volume: np.ndarray, level: float, colour: str, label: str) -> None:
        """Draw where a volume on the views' grid crosses a level, and name the line in the legend."""
        for panel, cut in zip(self._panels[row], self._cuts(volume, level - 1), strict=True):
            panel.paste(colour, mask=_level_line(cut - np.float32(level)))
        self._keys[label] = colour, np.abs(np.mgrid[-8.5:9, :30][0])

    def mark(self, colour: str, label: str) -> None:
        """Put a ring around the point."""
        shares, ring = (np.array(self._point) + 0.5) / self._views.voxels.shape, _stroke(_circle(_RING))
        for panels in self._panels:
            for panel, plane in zip(panels, self._views.planes, strict=True):
                corner = (1 - np.delete(shares, plane.axis)) * panel.size - np.divide(ring.size, 2)
                panel.paste(colour, tuple(np.rint(corner).astype(int).tolist()), ring)
        self._keys[label] = colour, _circle(6)

    def finished(self, title: str) -> Image.Image:
        pitch, widths = int(self._sizes[:, 1].max()) + _GAP, self._sizes[:, 0].clip(_HEADING) + _GAP
        lefts = (_LEFT + (_WIDTH - _LEFT - _RIGHT - widths.sum()) // 2 + np.r_[0, widths.cumsum()]).tolist()
        lines = textwrap.wrap(title, 110)
        top = _ABOVE + 20 * max(len(lines) - 2, 0)
        picture = Image.new("RGB", (_WIDTH, top + len(self._rows) * pitch + _BELOW), "white")
        for index, line in enumerate(lines):
            _write(picture, (_WIDTH // 2, 14 + 20 * index), line, size=19 if len(title) < 90 else 16)
        for plane, left, right in zip(self._views.planes, lefts, lefts[1:], strict=False):
            where = self._views.place(plane, self._point[plane.axis])
            heading = f"{plane.name} ({plane.sides[0]} to {plane.sides[2]}), {where}"
            _write(picture, ((left + right) // 2, top - 13), heading, size=16)
        for index, ((name, label), panels) in enumerate(zip(self._rows, self._panels, strict=True)):
            middle = top + index * pitch + (pitch - _GAP) // 2
            for panel, left, right in zip(panels, lefts, lefts[1:], strict=False):
                picture.paste(panel, ((left + right - panel.width) // 2, middle - panel.height // 2))
            side = Image.new("RGB", (pitch, _LEFT - _GAP), "white")
            _write(side, (pitch // 2, side.height // 2), label)
            picture.paste(side.rotate(90, expand=True), (lefts[0] - _LEFT, middle - pitch // 2))
            if name in self._styles:
                _colour_bar(picture, lefts[-1] + 2 * _GAP, middle, round(0.42 * pitch), *self._styles[name])
        self._legend(picture)
        return picture

    def _cuts(self, volume: np.ndarray, missing: float = np.nan) -> list[Float[np.ndarray, "rows columns"]]:
        cuts = []
        for plane, size in zip(self._views.planes, self._sizes.tolist(), strict=True):
            cut = np.nan_to_num(plane.cut(volume, self._point[plane.axis]).astype(np.float32), nan=missing)
            cuts.append(np.asarray(Image.fromarray(cut).resize(size, Image.Resampling.BILINEAR)))
        return cuts

    def _legend(self, picture: Image.Image) -> None:
        widths = [70 + round(_font(_TEXT).getlength(label)) for label in self._keys]
        left, middle = (_WIDTH - sum(widths)) // 2, picture.height - _BELOW // 2
        for (label, (colour, distances)), width in zip(self._keys.items(), widths, strict=True):
            key = _stroke(distances / 2)
            picture.paste(colour, (left + 30 - key.width, middle - key.height // 2), key)
            _write(picture, (left + 40, middle), label, anchor="lm")
            left += width


def ticks(low: float, high: float) -> list[float]:
    """Up to seven round numbers in a range."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(each * unit for each in (1, 2, 5, 10) if (high - low) / (each * unit) < 7)
    return [step * index for index in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def palette(name: str) -> UInt8[np.ndarray, "256 3"]:
    anchors = np.frombuffer(bytes.fromhex(COLOUR_MAPS[name]), np.uint8).reshape(-1, 3)
    places = np.linspace(0, 255, len(anchors))
    return np.transpose([np.interp(range(256), places, each) for each in anchors.T]).round().astype(np.uint8)


def _coloured(values: Float[np.ndarray, "rows columns"], name: str, span: tuple[float, float]) -> Image.Image:
    levels = np.clip((values - span[0]) * (256 / (span[1] - span[0])), 0, 255)
    colours = np.pad(palette(name), [(0, 1), (0, 0)], constant_values=_NO_VALUE)
    return Image.fromarray(colours.take(np.nan_to_num(levels, nan=256).astype(np.intp), axis=0))


def _level_line(values: Float[np.ndarray, "rows columns"]) -> Image.Image:
    """A line where the values change sign. Its distance from a pixel is the value there over the slope."""
    above, crossed = values > 0, np.zeros(values.shape, bool)
    for sides, found in (above, crossed), (above.T, crossed.T):
        changes = sides[1:] != sides[:-1]
        found[1:] |= changes
        found[:-1] |= changes
    distances = np.full(values.shape, np.inf, np.float32)
    slopes = np.hypot(*(each[crossed] for each in np.gradient(values)))
    distances[crossed] = np.abs(values[crossed]) / np.maximum(slopes, np.abs(values[crossed]) + 1e-20)
    return _stroke(distances)


def _circle(radius: int) -> Float[np.ndarray, "side side"]:
    return np.abs(np.hypot(*np.mgrid[-radius - 2 : radius + 3, -radius - 2 : radius + 3]) - radius)


def _stroke(distances: Float[np.ndarray, "rows columns"]) -> Image.Image:
    """How much of each pixel a line covers, given the pixel's distance from it."""
    return Image.fromarray((255 * np.clip((_LINE + 1) / 2 - distances, 0, 1)).astype(np.uint8))


def _colour_bar(
    picture: Image.Image, left: int, middle: int, reach: int, name: str, span: tuple[float, float]
) -> None:
    values, draw = np.linspace(span[1], span[0], 2 * reach), ImageDraw.Draw(picture)
    picture.paste(_coloured(np.tile(values[:, None], _BAR), name, span), (left, middle - reach))
    draw.rectangle((left, middle - reach, left + _BAR, middle + reach), outline="black")
    for value in ticks(*span)[:: 1 if reach > 60 else 2]:
        height = round(np.interp(value, span, (middle + reach, middle - reach)))
        draw.line((left + _BAR, height, left + _BAR + 5, height), "black")
        _write(picture, (left + _BAR + 9, height), f"{value:g}".replace("-", "−"), anchor="lm")


def _write(
    picture: Image.Image, place: tuple[int, int], text: str, anchor: str = "mm", size: int = _TEXT
) -> None:
    ImageDraw.Draw(picture).text(place, text, "black", _font(size), anchor)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """That of the charts. Pillow's own lacks most accents and all of Greek and Cyrillic."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf", size)
