"""The slices that the report's viewer shows, as many as a number of bytes allows.

Each is one grey JPEG, with its panels above each other. The browser turns grey levels back into HU and
applies the window, so that one picture serves every window.
"""

import base64
import functools
import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from jaxsct.report.planes import STYLES, Plane, Views
from jaxsct.volumes.memory_order import slice_sums

_CT_LEVELS = ((-1000, -200, -40, 120, 300, 2000), (0, 40, 70, 150, 175, 255))
"""HU and their grey levels: 2 HU a level in soft tissue, where windows are narrow."""
_LEVELS = {
    "CT": _CT_LEVELS,
    "sCT": _CT_LEVELS,
    "Error": ((STYLES["Error"][1][0], 0, STYLES["Error"][1][1]), (0, 128, 255)),
    "SD": (STYLES["SD"][1], (0, 255)),
    "scored": ((0, 1), (0, 255)),
}
_MOST_PIXELS = 512**2
_JPEG_BLOCK = 8
_TABLE_STEPS = 3000


def palettes() -> dict[str, Any]:
    """What each grey level stands for: HU in CT and sCT, and a colour in the error and the SD."""
    colours = {name: colormaps[STYLES[name][0]](np.arange(256), bytes=True) for name in ("Error", "SD")}
    return {
        "hu": np.interp(np.arange(256), _CT_LEVELS[1], _CT_LEVELS[0]).round(1).tolist(),
        "colours": {name: table[:, :3].tolist() for name, table in colours.items()},
        "ranges": {name: STYLES[name][1] for name in colours},
    }


def encode_slices(views: Views, budget_bytes: int) -> list[dict[str, Any]]:
    """For each plane, its central slice, the one of the largest error, and ever closer ones between."""
    worst = _worst_slices(views)
    orders = [[(plane, index) for index in _order(views, plane, worst[plane.axis])] for plane in views.planes]
    pictures: dict[Plane, dict[int, str]] = {plane: {} for plane in views.planes}
    for turn in itertools.zip_longest(*orders):
        encoded = {(plane, index): _encode(views, plane, index) for plane, index in filter(None, turn)}
        budget_bytes -= sum(map(len, encoded.values()))
        if budget_bytes < 0 and all(pictures.values()):
            break
        for (plane, index), picture in encoded.items():
            pictures[plane][index] = picture
    return [_describe(views, plane, pictures[plane], worst[plane.axis]) for plane in views.planes]


def _describe(views: Views, plane: Plane, pictures: dict[int, str], worst: int) -> dict[str, Any]:
    indices = sorted(pictures)
    return {
        "name": plane.name,
        "sides": plane.sides,
        "size": views.size_mm(plane),
        "panels": list(views.cut(plane, worst)),
        "start": indices.index(views.centre[plane.axis]),
        "slices": [
            {
                "place": views.place(plane, index),
                "worst": index == worst,
                "jpeg": pictures[index],
            }
            for index in indices
        ],
    }


def _worst_slices(views: Views) -> list[int]:
    error = np.subtract(views.volumes["sCT"], views.volumes["CT"], dtype=np.float32)
    np.abs(error, out=error)
    np.copyto(error, 0, where=~views.voxels)
    return [int(sums.argmax()) for sums in slice_sums(error)]


def _order(views: Views, plane: Plane, worst: int) -> list[int]:
    count = views.voxels.shape[plane.axis]
    return list(dict.fromkeys([views.centre[plane.axis], worst, *_bisect(count)]))


def _bisect(count: int) -> Iterator[int]:
    """Every index, in an order of which any beginning is spread evenly."""
    for depth in range(count.bit_length() + 1):
        halves = sorted(range(2**depth), key=lambda half: f"{half:0{depth}b}"[::-1])
        yield from (count * (2 * half + 1) // 2 ** (depth + 1) for half in halves)


def _grey_levels(image: np.ndarray, values: tuple[float, ...], levels: tuple[int, ...]) -> np.ndarray:
    """`np.interp` through a table, which is ten times faster. NaN is the lowest level."""
    low, high = values[0], values[-1]
    steps = np.fmin(np.fmax(image, low), high)
    steps -= low
    steps *= _TABLE_STEPS / (high - low)
    steps += 0.5
    return _table(values, levels).take(steps.astype(np.intp), mode="clip")


@functools.lru_cache(maxsize=8)
def _table(values: tuple[float, ...], levels: tuple[int, ...]) -> np.ndarray:
    steps = np.linspace(values[0], values[-1], _TABLE_STEPS + 1)
    return np.interp(steps, values, levels).round().astype(np.uint8)


def _encode(views: Views, plane: Plane, index: int) -> str:
    panels, images = [], views.cut(plane, index) | {"scored": np.float32(1) * plane.cut(views.voxels, index)}
    np.nan_to_num(images["Error"], copy=False)
    for name, image in images.items():
        grey = Image.fromarray(_grey_levels(image, *_LEVELS.get(name, (views.mr_range, (0, 255)))))
        scale = min((_MOST_PIXELS / image.size) ** 0.5, 1)
        # Whole blocks keep the compression of one panel from marking the next.
        height = -(-round(grey.height * scale) // _JPEG_BLOCK) * _JPEG_BLOCK
        panels.append(grey.resize((max(round(grey.width * scale), 1), height), Image.Resampling.BILINEAR))
    buffer = io.BytesIO()
    Image.fromarray(np.vstack(panels)).save(buffer, "JPEG", quality=75, optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()
