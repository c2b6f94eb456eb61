"""What the pages' one viewer is given.

Each slice is one grey JPEG, with its images above each other. The browser turns grey levels back into HU and
applies the window, so that one picture serves every window. Masks lose nothing: they are packed bits.
"""

import base64
import io
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from jaxsct.report.planes import Outline, Plane, Views
from jaxsct.volumes.memory_order import bounding_box

_WINDOWED = "CT", "sCT"
_HU = np.interp(np.arange(256), (0, 40, 70, 150, 175, 255), (-1000, -200, -40, 120, 300, 2000))
"""Of each grey level: 2 HU a level in soft tissue, where windows are narrow."""
_LEVELS = np.interp(np.arange(_HU[0], _HU[-1] + 1), _HU, np.arange(256)).round().astype(np.uint8)
_JPEG_BLOCK = 8


def palettes() -> dict[str, list[Any]]:
    """What each grey level stands for: HU in CT and sCT, and otherwise a colour."""
    names = "gray", "magma", "RdBu_r", "coolwarm"
    colours = {name: colormaps[name](np.arange(256), bytes=True)[:, :3].tolist() for name in names}
    return colours | {"hu": _HU.round(1).tolist()}


def encode_slices(
    views: Views,
    start: Sequence[int],
    outlines: Sequence[Outline] = (),
    *,
    worst: Sequence[int] = (),
    budget_bytes: float = math.inf,
) -> dict[str, Any]:
    """The viewer opens at the voxel `start`, and has a button for each axis's `worst` slice.

    Without a budget it gets the first plane whole, and cuts the others from that. With one, each plane gets
    the start's slice, the worst, and ever closer ones between.
    """
    known = {name: _packed(mask) for name, each in views.volumes.items() if not (mask := each == each).all()}
    planes = views.planes if budget_bytes < math.inf else views.planes[:1]
    budget_bytes -= sum(len(each["bits"]) for each in known.values())
    pictures: dict[Plane, dict[int, str]] = {plane: {} for plane in views.planes}
    for turn, indices in enumerate([start, worst or start, *_bisect(views.voxels.shape)]):
        wanted = [(plane, indices[plane.axis]) for plane in planes]
        new = {(plane, at): _jpeg(views, plane, at) for plane, at in wanted if at not in pictures[plane]}
        budget_bytes -= sum(map(len, new.values()))
        if budget_bytes < 0 and turn:
            break
        for (plane, index), picture in new.items():
            pictures[plane][index] = picture
    return {
        "shape": views.voxels.shape,
        "affine": views.affine.tolist(),
        "inverse": np.linalg.inv(views.affine).tolist(),
        "start": start,
        "worst": worst,
        "panels": [
            style._asdict() | {"name": name, "windowed": name in _WINDOWED, "known": known.get(name)}
            for name, style in views.styles.items()
        ],
        "outlines": [each._replace(mask=_packed(each.mask))._asdict() for each in outlines],
        "planes": [
            plane._asdict() | {"size": views.size_mm(plane), "jpegs": pictures[plane]} for plane in pictures
        ],
    }


def _bisect(shape: Sequence[int]) -> list[list[int]]:
    """Every index along each axis, in an order of which any beginning is spread evenly."""
    bits = max(shape).bit_length()
    order = [int(f"{each:0{bits}b}"[::-1], 2) for each in [*range(1, 2**bits), 0]]
    return (np.outer(order, shape) >> bits).tolist()


def _packed(mask: Any) -> Any:
    box = bounding_box(mask) if mask.any() else (slice(0, 0),) * 3
    bits = base64.b64encode(zlib.compress(np.packbits(mask[box], -1).tobytes())).decode()
    return {"corner": [int(span.start) for span in box], "shape": mask[box].shape, "bits": bits}


def _jpeg(views: Views, plane: Plane, index: int) -> str:
    panels = []
    for name, volume in views.volumes.items():
        image = np.nan_to_num(plane.cut(volume, index).astype(np.float32, order="C"), copy=False)
        if name in _WINDOWED:
            grey = _LEVELS.take((image + (0.5 - float(_HU[0]))).astype(np.intp), mode="clip")
        else:
            low, high = views.styles[name].span
            grey = ((image - low) * (256 / (high - low))).clip(0, 255).astype(np.uint8)
        # Whole blocks keep the compression of one image from marking the next.
        panels += [grey, grey[-1:].repeat(-len(grey) % _JPEG_BLOCK, 0)]
    buffer = io.BytesIO()
    Image.fromarray(np.vstack(panels)).save(buffer, "JPEG", quality=80, optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()
