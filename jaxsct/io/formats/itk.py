"""MetaImage and NRRD, through SimpleITK."""

import contextlib
import math
import os
import threading
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from jaxsct.core.errors import InputError
from jaxsct.io.limits import check_size
from jaxsct.volumes.grids import RAS_TO_LPS, Volume

_ZLIB_OR_GZIP = 32 + 15
_NRRD_LOCK = threading.Lock()
"""ITK's NRRD library keeps its errors in one unguarded global list, which two damaged files would corrupt."""


def read_shape(path: Path) -> tuple[int, ...]:
    return _shape(_open(path))


def read(path: Path) -> Volume:
    header = _open(path)
    rank = header.GetDimension()
    space = min(rank, 3)
    affine = np.eye(4)
    axes = np.reshape(header.GetDirection(), (rank, rank)) * header.GetSpacing()
    affine[:space, :space], affine[:space, 3] = axes[:space, :space], header.GetOrigin()[:space]
    values = _inflate_metaimage(path, header) if _library(path) == "MetaImageIO" else None
    if values is None:
        with _turn(path):
            image = header.Execute()
        values = sitk.GetArrayFromImage(image)
    # ITK's arrays have the axes in reverse, but keep a voxel's components last.
    data = np.moveaxis(values.reshape(*_shape(header)[-2::-1], -1).T, 0, -1)
    return Volume(data, RAS_TO_LPS @ affine)


def write(path: Path, volume: Volume) -> None:
    data, affine = volume.data.reshape(*volume.grid.shape, -1), RAS_TO_LPS @ volume.affine
    stacked = data.shape[3] > 1
    values = np.ascontiguousarray(data.transpose(2, 1, 0, 3) if stacked else data[..., 0].T)
    image = sitk.GetImageFromArray(values, stacked)
    image.SetSpacing(volume.grid.spacing.tolist())
    image.SetDirection((affine[:3, :3] / volume.grid.spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    known = path.with_suffix(path.suffix.lower())  # ITK takes `.MHA` for `.mhd`
    sitk.WriteImage(image, str(known), useCompression=True, compressionLevel=1)
    known.replace(path)


def _inflate_metaimage(path: Path, header: sitk.ImageFileReader) -> np.ndarray | None:
    """The values of a compressed MetaImage, else None. ITK ignores a failed inflation and returns noise."""
    fields = {}
    with path.open("rb") as stream:
        while b"ElementDataFile" not in fields and (line := stream.readline()):
            key, _, value = line.partition(b"=")
            fields[key.strip()] = value.strip()
        source = os.fsdecode(fields[b"ElementDataFile"])
        if not _is_true(fields.get(b"CompressedData")) or source.startswith("LIST") or "%" in source:
            return None
        data_file, start = (path, stream.tell()) if source.upper() == "LOCAL" else (path.parent / source, 0)
    sample = sitk.Image([1, 1], header.GetPixelID(), header.GetNumberOfComponents())
    big_endian = _is_true(fields.get(b"BinaryDataByteOrderMSB", fields.get(b"ElementByteOrderMSB")))
    dtype = sitk.GetArrayViewFromImage(sample).dtype.newbyteorder(">" if big_endian else "<")
    size, inflater = math.prod(_shape(header)) * dtype.itemsize, isal_zlib.decompressobj(_ZLIB_OR_GZIP)
    raw = inflater.decompress(np.fromfile(data_file, np.uint8, offset=start).data, size + 1)
    if len(raw) != size or not inflater.eof:
        raise InputError(f"{path} is truncated or damaged: it lacks the voxels that its header claims")
    return np.frombuffer(raw, dtype).copy()


def _is_true(value: bytes | None) -> bool:
    return (value or b"").lower() in (b"true", b"1")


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
