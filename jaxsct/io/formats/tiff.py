"""TIFF and its dialects. ImageJ's and OME's are written back as they came, with their calibration."""

import contextlib
import logging
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, TiffFile, TiffPageSeries

from jaxsct.core.errors import InputError, warn
from jaxsct.io.atomic import atomic_path
from jaxsct.io.formats.header import mm_per
from jaxsct.io.formats.pictures import Picture
from jaxsct.io.limits import check_size

_PLAIN = ("generic", "shaped", "uniform")
"""tifffile's kinds of series that are no microscope's. In the others a palette only tints the values."""
_LOST_PLANES = re.compile(
    r"Missing data|missing files|corrupted|page offset|offset to page|OME series (fail|rais)"
)
_IMAGEJ = re.compile(r"[yztv]?unit|spacing|finterval|fps|[xyz]origin|mode|cf|c\d")
_SCREENS = (72, 96)
"""The dots per inch that editors write when they know no better."""
_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "µm"}


def read(path: Path) -> Picture:
    with _whole(path), TiffFile(path) as file:
        images = _images(path, file)
        first, page = images[0], images[0].keyframe
        check_size(path, first.shape)
        check_size(path, (len(images), *first.shape))
        if file.is_ome and first.kind == "generic" and len(first) > 1:
            raise InputError(f"{path} leaves its axes to a companion file; save it as one whole OME-TIFF")
        # Programs that save a stack page by page leave one series for each. Other series are positions.
        axes = ("Q" if first.kind in _PLAIN else "R") + _axes(path, first)
        places = len(axes) - len(axes.lstrip("RMJKP" if file.is_lsm else "RMJK"))
        data = np.stack([each.asarray() for each in images])
        data, axes = data.reshape(-1, *data.shape[max(places, 1) :]), axes[0] + axes[max(places, 1) :]
        picture = Picture(data, axes) if len(data) > 1 else Picture(data[0], axes[1:])
        picture = _as_intensities(path, picture, page, tinted=first.kind not in _PLAIN or file.is_imagej)
        notes = picture.tiff | _calibration(file, page)
        scales = [each.get("PhysicalSizeX") for each in notes.get("ome", ())]
        if len(scales) == len(images) and len(set(scales)) > 1:
            raise InputError(f"{path} has pixels of several sizes; save each image as a file of its own")
        if _is_signed(notes.get("imagej")) and picture.data.dtype == np.uint16:
            picture = replace(picture, data=(picture.data ^ 2**15).view(np.int16))
        if first.kind not in (*_PLAIN, "imagej", "ome", "mmstack", "lsm"):
            warn(f"{path}: the {first.kind} format's own notes, such as a voxel size, are not passed on")
        return replace(picture, tiff=notes, spacing_mm=_spacing_mm(file, notes))


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[None]:
    """tifffile only logs that planes are missing, and gives zeros for them or a shorter stack."""
    messages, logger = list[str](), tifffile.logger()

    def note(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage().rpartition("> ")[2])
        return False

    level = logger.level  # which many programs raise
    logger.setLevel(logging.WARNING)
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)
    if cause := next(filter(_LOST_PLANES.search, messages), None):
        raise InputError(f"{path} is truncated, or lacks a file that belongs to it: {cause.split('. ')[0]}")


def _images(path: Path, file: TiffFile) -> list[TiffPageSeries]:
    """Without masks, thumbnails and the labels of slides."""
    images = [each for each in file.series if not (each.keyframe.is_reduced or each.keyframe.is_mask)]
    largest = max(images or file.series, key=_area)
    alike = [each for each in images if (each.shape, each.dtype) == (largest.shape, largest.dtype)]
    for other in (each for each in images if (each.shape, each.dtype) != (largest.shape, largest.dtype)):
        one, two = (f"{' x '.join(map(str, each.shape))} {each.dtype}" for each in (largest, other))
        if len(other) > 1 or 4 * _area(other) > _area(largest):
            raise InputError(f"{path} holds images of both {one} and {two}; save each as a file of its own")
        warn(f"{path}: its image of {two} is taken for a thumbnail of {one}, and left out")
    return alike or [largest]


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _axes(path: Path, series: TiffPageSeries) -> str:
    """Channels that lie within a pixel are samples, and an unnamed axis of length 1 is not the depth."""
    if not {"X", "Y"} <= set(series.axes):
        raise InputError(f"{path} has the axes {series.axes}, and so no plane of Y and X")
    named = zip(re.sub("XC$", "XS", series.axes), series.shape, strict=True)
    return "".join("T" if letter in "IQ" and size == 1 else letter for letter, size in named)


def _as_intensities(path: Path, picture: Picture, page: tifffile.TiffPage, tinted: bool) -> Picture:
    data, axes, kind = picture.data, picture.axes, page.tags.valueof("PhotometricInterpretation", 1)
    extra, samples = list(page.extrasamples), page.samplesperpixel
    jpeg = page.compression in (6, 7, 33007, 34892) and page.planarconfig == 1
    colour = kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and jpeg)  # whose decoder gives RGB
    if kind == PHOTOMETRIC.PALETTE and not tinted and page.colormap is not None and samples == 1:
        palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        colour = bool(np.ptp(palette, axis=1).any())
        data, axes = palette[:, slice(3) if colour else 0][data.astype(int)], axes + "S" * colour
    elif kind == PHOTOMETRIC.SEPARATED and data.dtype.kind == "u" and samples - len(extra) == 4:
        inks, black, rest = np.split(data, [3, 4], axis := axes.index("S"))
        light = np.round(~inks * (~black / np.iinfo(data.dtype).max)).astype(data.dtype)
        data, colour = np.concatenate([light, rest], axis), True
    elif not colour and kind not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE):
        raise InputError(f"{path} has the colours {getattr(kind, 'name', kind)}; save it as grey or RGB")
    notes: dict[str, Any] = {"photometric": "rgb" if colour and "S" in axes else "minisblack"}
    if "S" in axes and (more := data.shape[axes.index("S")] - (3 if colour else 1)):
        notes["extrasamples"] = extra if len(extra) == more else [2 * (colour and more == 1)] * more
    picture = Picture(data, axes, tiff=notes)
    picture = picture.with_alpha_apart() if notes.get("extrasamples", [0])[-1] else picture
    if kind != PHOTOMETRIC.MINISWHITE or tinted:
        return picture
    if data.dtype.kind in "bu":
        return replace(picture, data=picture.data ^ data.dtype.type(2**page.bitspersample - 1))
    return replace(picture, tiff=notes | {"photometric": "miniswhite"})


def _calibration(file: TiffFile, page: tifffile.TiffPage) -> dict[str, Any]:
    notes: dict[str, Any] = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if (orientation := page.tags.valueof("Orientation", 1)) > 1:
        notes["extratags"] = [(274, "H", 1, int(orientation), False)]
    if file.is_ome:
        root = ElementTree.fromstring(file.ome_metadata or "")
        notes["ome"] = [_ome_notes(image) for image in root.iterfind("{*}Image")]
    elif file.is_imagej:
        kept = (each for each in (file.imagej_metadata or {}).items() if _IMAGEJ.fullmatch(each[0]))
        notes["imagej"] = {key: re.sub(r"[^ -~]", _escaped, str(value)) for key, value in kept}
    return notes


def _is_signed(imagej: dict[str, str] | None) -> bool:
    """ImageJ stores signed 16 bits as unsigned ones, with a straight line that leads back."""
    return [float((imagej or {}).get(key, "nan")) for key in ("cf", "c0", "c1")] == [0, -(2**15), 1]


def _escaped(letter: re.Match[str]) -> str:
    return f"\\u{ord(letter[0]):04X}"


def _ome_notes(image: ElementTree.Element) -> dict[str, Any]:
    """The name, the sizes, the channels, and where the stage was."""
    pixels, plane = (getattr(image.find(f".//{{*}}{name}"), "attrib", {}) for name in ("Pixels", "Plane"))
    notes: dict[str, Any] = {key: pixels[key] for key in pixels if key.startswith(("Physical", "TimeIncr"))}
    notes["Name"] = image.get("Name", "")
    channels, planes = int(pixels.get("SizeC", 1)), math.prod(int(pixels.get(f"Size{n}", 1)) for n in "ZCT")
    notes["Channel"] = [channel.attrib for channel in image.iterfind(".//{*}Channel")] + [{}] * channels
    notes["Plane"] = [{key: plane[key] for key in plane if re.match("Position[XY]", key)}] * planes
    return notes


def _spacing_mm(file: TiffFile, notes: dict[str, Any]) -> dict[str, float]:
    across, down = (1 / each if each else 0 for each in notes["resolution"])
    sizes = {"X": across, "Y": down}
    units = dict.fromkeys("XY", _RESOLUTION_UNITS.get(notes["resolutionunit"], ""))
    units = units if "XResolution" in file.pages.first.tags and notes["resolution"][0] not in _SCREENS else {}
    if lsm := file.lsm_metadata:
        sizes, units = {axis: lsm[f"VoxelSize{axis}"] for axis in "XYZ"}, dict.fromkeys("XYZ", "m")
    elif ome := next((each for each in notes.get("ome", ()) if "PhysicalSizeX" in each), None):
        sizes = {axis: float(ome.get(f"PhysicalSize{axis}", 0)) for axis in "XYZ"}
        units = {axis: ome.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XYZ"}
    elif "unit" in (imagej := notes.get("imagej", {})):
        sizes["Z"] = abs(float(imagej.get("spacing", 1)))
        units = {axis: imagej.get(f"{axis.lower()}unit", imagej["unit"]) for axis in "XYZ"}
    if unknown := {unit for unit in units.values() if not (mm_per(unit) or re.match("pixel|$", unit))}:
        warn(f"{file.filename}: its unit {min(unknown)} is unknown, so only a TIFF can keep its voxel size")
    return {axis: mm for axis, unit in units.items() if (mm := sizes[axis] * mm_per(unit)) > 0}


def write(path: Path, picture: Picture) -> None:
    data, axes, options = picture.with_alpha, picture.axes, dict(picture.tiff)
    imagej, ome = options.pop("imagej", None), options.pop("ome", None)
    if _is_signed(imagej) and data.dtype == np.int16:
        data = data.view(np.uint16) ^ 2**15
    if "S" in axes and data.shape[axes.index("S")] == 1:
        data, axes = data.squeeze(axes.index("S")), axes.replace("S", "")
    samples = data.shape[axes.index("S")] if "S" in axes else 1
    options.setdefault("photometric", "rgb" if samples in (3, 4) else "minisblack")
    colours = 3 if options["photometric"] == "rgb" else 1
    options["extrasamples"] = options.get("extrasamples", ["unassalpha"])[: samples - colours] or None
    options["planarconfig"] = None if samples == 1 else "contig" if axes.endswith("S") else "separate"
    named = axes.replace(picture.depth, "Z") if axes.count(picture.depth) == 1 else axes
    fits_imagej = set(named) <= set("TZCYXS") and data.dtype.char in ("B" if "S" in axes else "BHhf")
    fits_ome = len(set(named)) == len(named) and data.dtype.char in "bBhHiIfd"
    if imagej is not None and fits_imagej and options["planarconfig"] != "separate":
        dialect, order = "imagej", sorted(named, key="TZCYXS".index)
        data, notes = data.transpose([*map(named.index, order)]), [imagej | {"axes": "".join(order)}]
    elif (ome or "Z" in picture.spacing_mm) and fits_ome:
        sizes = {f"PhysicalSize{axis}": f"{1000 * mm:.9g}" for axis, mm in picture.spacing_mm.items()}
        count = len(data) if named.startswith("R") else 1
        own = ome if ome and len(ome) == count else [sizes] * count
        dialect, notes = "ome", [each | {"axes": named.removeprefix("R")} for each in own]
    else:
        dialect, notes = "plain", [{"axes": axes}]
    kind: dict[str, Any] = {"ome": dialect == "ome", "imagej": dialect == "imagej"}
    kind["bigtiff"] = dialect != "imagej" and data.nbytes > 2**32 - 2**25
    with atomic_path(path) as partial, tifffile.TiffWriter(partial, **kind) as file:
        for image, metadata in zip(data if len(notes) > 1 else [data], notes, strict=True):
            file.write(image, metadata=metadata, **options)
