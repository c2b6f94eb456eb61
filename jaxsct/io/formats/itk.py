"""MetaImage and NRRD, through SimpleITK."""

import contextlib
import json
import math
import os
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from jaxsct.core.errors import InputError
from jaxsct.io.formats import KEY
from jaxsct.io.formats.header import Header, mm_per, read_notes, summary
from jaxsct.io.limits import check_size
from jaxsct.volumes.grids import RAS_TO_LPS, Volume

_ZLIB_OR_GZIP = 32 + 15
_NRRD_LOCK = threading.Lock()
"""ITK's NRRD library keeps its errors in one unguarded global list, which two damaged files would corrupt."""


def read_header(path: Path) -> Header:
    header = _open(path)
    return Header(_shape(header), _notes(header)[2])


def read(path: Path) -> Volume:
    header, fields = _open(path), header_fields(path)
    rank = header.GetDimension()
    space = min(rank, 3)
    affine = np.eye(4)
    axes = np.reshape(header.GetDirection(), (rank, rank)) * header.GetSpacing()
    affine[:space, :space], affine[:space, 3] = axes[:space, :space], header.GetOrigin()[:space]
    affine[:3] *= mm_per_unit(path, fields)[:, None]
    values = _inflate_metaimage(path, header, fields) if _library(path) == "MetaImageIO" else None
    if values is None:
        with _turn(path):
            image = header.Execute()
        values = sitk.GetArrayFromImage(image)
    # ITK's arrays have the axes in reverse, but keep a voxel's components last.
    data = np.moveaxis(values.reshape(*_shape(header)[-2::-1], -1).T, 0, -1)
    slope = float(fields.get("ElementToIntensityFunctionSlope", 1)) or 1.0
    offset = float(fields.get("ElementToIntensityFunctionOffset", 0))
    if (slope, offset) != (1, 0):
        data = data.astype(np.result_type(data, np.float32)) * slope + offset
    return Volume(data, RAS_TO_LPS @ affine, *_notes(header))


def write(path: Path, volume: Volume) -> None:
    data, affine = volume.data.reshape(*volume.grid.shape, -1), RAS_TO_LPS @ volume.affine
    stacked = data.shape[3] > 1
    image = sitk.GetImageFromArray(
        np.ascontiguousarray(data.transpose(2, 1, 0, 3) if stacked else data[..., 0].T), stacked
    )
    image.SetSpacing(volume.grid.spacing.tolist())
    image.SetDirection((affine[:3, :3] / volume.grid.spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    for key, text in ("descrip", summary(volume)), (KEY, volume.provenance and json.dumps(volume.provenance)):
        if text:
            image.SetMetaData(key, text)
    known = path.with_suffix(path.suffix.lower())  # ITK takes `.MHA` for `.mhd`
    try:
        known.write_bytes(
            bytes(data.nbytes)
        )  # on a full disk, ITK prints lines of its own and names no cause
        sitk.WriteImage(image, str(known), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from None
    finally:
        known.replace(path)


def _notes(header: sitk.ImageFileReader) -> tuple[float | None, str | None, dict[str, Any]]:
    description, record = (
        header.GetMetaData(key) if header.HasMetaDataKey(key) else "" for key in ("descrip", KEY)
    )
    return read_notes(description, record)


def header_fields(path: Path) -> dict[str, str]:
    """The header's lines, some of which ITK reads and then ignores. `length` is the header's, in bytes."""
    fields, mark = {}, "=" if _library(path) == "MetaImageIO" else ":"
    with path.open("rb") as stream:
        while "ElementDataFile" not in fields and (line := os.fsdecode(stream.readline())):
            if mark == ":" and not line.strip():
                break
            key, _, value = line.partition(mark)
            fields[key.strip()] = value.strip()
        return fields | {"length": str(stream.tell())}


def mm_per_unit(path: Path, fields: dict[str, str]) -> np.ndarray:
    """Along each axis of space. Units that are no length, as of a time axis or of pixels, change nothing."""
    stated = fields.get("space units") or fields.get("units") or fields.get("DistanceUnits", "")
    factors = [mm for mm in map(mm_per, re.findall(r"\w+", stated)) if mm] or [1.0]
    if len(set(factors)) > 1 and "space units" not in fields:
        raise InputError(f"{path} states several units of length ({stated}); save it in mm")
    return np.resize(factors, 3)


def _inflate_metaimage(path: Path, header: sitk.ImageFileReader, fields: dict[str, str]) -> np.ndarray | None:
    """The values of a compressed MetaImage, else None. ITK ignores a failed inflation and returns noise."""
    source = fields["ElementDataFile"]
    if not _is_true(fields.get("CompressedData")) or source.startswith("LIST") or "%" in source:
        return None
    data_file, start = (
        (path, int(fields["length"])) if source.upper() == "LOCAL" else (path.parent / source, 0)
    )
    sample = sitk.Image([1, 1], header.GetPixelID(), header.GetNumberOfComponents())
    big_endian = _is_true(fields.get("BinaryDataByteOrderMSB", fields.get("ElementByteOrderMSB")))
    dtype = sitk.GetArrayViewFromImage(sample).dtype.newbyteorder(">" if big_endian else "<")
    size, inflater = math.prod(_shape(header)) * dtype.itemsize, isal_zlib.decompressobj(_ZLIB_OR_GZIP)
    raw = inflater.decompress(np.fromfile(data_file, np.uint8, offset=start).data, size + 1)
    if len(raw) != size or not inflater.eof:
        raise InputError(f"{path} is truncated or damaged: it lacks the voxels that its header claims")
    return np.frombuffer(raw, dtype).copy()


def _is_true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "1")


def _shape(header: sitk.ImageFileReader) -> tuple[int, ...]:
    size = (*header.GetSize(), 1, 1)[: max(3, header.GetDimension())]
    return *size, header.GetNumberOfComponents()


def _open(path: Path) -> sitk.ImageFileReader:
    header = sitk.ImageFileReader()
    header.SetImageIO(_library(path))
    header.SetFileName(str(path))
    with _turn(path):
        header.ReadImageInformation()
    check_size(path, (*header.GetSize(), header.GetNumberOfComponents()))
    return header


def _turn(path: Path) -> contextlib.AbstractContextManager[object]:
    return _NRRD_LOCK if _library(path) == "NrrdImageIO" else contextlib.nullcontext()


def _library(path: Path) -> str:
    return "MetaImageIO" if path.suffix.lower() in (".mha", ".mhd") else "NrrdImageIO"
