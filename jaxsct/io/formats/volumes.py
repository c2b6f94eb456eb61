"""Reading and writing a volume in any format. The name of the file picks the format."""

import importlib
import os
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.io.formats.dicom import series
from jaxsct.io.formats.dicom.files import is_dicom
from jaxsct.io.formats.header import Among, Header
from jaxsct.io.limits import check_suffix, reading
from jaxsct.volumes.grids import Volume

__all__ = ["Volume", "check_writable", "read_header", "read_volume", "volume_stem", "write_volume"]

_FORMATS = {
    **dict.fromkeys((".nii", ".nii.gz", ".hdr", ".hdr.gz"), "nifti"),
    **dict.fromkeys((".mha", ".mhd", ".nrrd", ".nhdr"), "itk"),
}
"""The module for each suffix, imported only when such a file is met. DICOM goes by content."""
_DATA_FILES = {".img": "nifti", ".img.gz": "nifti", ".cfl": "bart"}
"""Read when they are named, but never listed in a folder, where their `.hdr` lies beside them."""
_WRITABLE = (".nii.gz", ".nii", ".mha", ".nrrd")


def read_volume(path: str | os.PathLike[str]) -> Volume:
    """The volume in a file: its values, after its slope and intercept, and their position in RAS mm.

    A folder is read as a DICOM series, and one slice's file as the series that it belongs to.
    The data always has three axes of space. Further axes of length 1 are dropped.
    """
    return read_among(Path(path), Among())


def read_among(path: Path, among: Among) -> Volume:
    """`read_volume` of one of a patient's files."""
    with reading(path):
        volume = series.read(path, among) if is_series(path) else _format(path).read(path)
    data = volume.data
    if data.dtype.kind not in "buifc":
        raise InputError(f"{path} holds colours, not one number for each voxel")
    if not np.isfinite(volume.affine).all() or np.linalg.matrix_rank(volume.affine[:3, :3]) < 3:
        raise InputError(f"{path} has no valid geometry: a voxel size or direction is zero or not finite")
    shape = (*data.shape, 1, 1)[:3] + tuple(length for length in data.shape[3:] if length > 1)
    return replace(volume, data=data.astype(data.dtype.newbyteorder("="), copy=False).reshape(shape))


def write_volume(path: str | os.PathLike[str], volume: Volume) -> None:
    """Write a volume in the format that the suffix names. The file appears only when it is complete."""
    path = Path(path)
    check_writable(path)
    data = np.asarray(volume.data)
    volume = replace(volume, data=data.view(np.uint8) if data.dtype == bool else data)
    with atomic_path(path) as partial:
        importlib.import_module(f"jaxsct.io.formats.{_FORMATS[_suffix(path)]}").write(partial, volume)


def check_writable(path: Path) -> None:
    check_suffix(path, _WRITABLE)


def read_header(path: Path, among: Among = Among()) -> Header:  # noqa: B008
    with reading(path):
        return series.read_header(path, among) if is_series(path) else _format(path).read_header(path)


def is_series(path: Path) -> bool:
    return path.is_dir() or (not _suffix(path) and is_dicom(path))


def volume_stem(path: Path) -> str | None:
    """The name of a volume's file without its suffix; None for any other file, and for hidden ones."""
    suffix = _suffix(path)
    return path.name[: -len(suffix)] if suffix and not path.name.startswith(".") else None


def _suffix(path: Path) -> str:
    return next((suffix for suffix in _FORMATS if path.name.lower().endswith(suffix)), "")


def _format(path: Path) -> ModuleType:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    for suffix, module in (_FORMATS | _DATA_FILES).items():
        if path.name.lower().endswith(suffix):
            return importlib.import_module(f"jaxsct.io.formats.{module}")
    raise InputError(f"{path} is not DICOM, and its name ends in none of {', '.join(_FORMATS)}")
