"""NIfTI-1 and -2, as one file or a header and image pair."""

import contextlib
import gzip
import json
import math
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.nifti1 import Nifti1Extension, Nifti1Header, Nifti1Image
from nibabel.nifti2 import Nifti2Header, Nifti2Image

from jaxsct.core.errors import InputError, warn
from jaxsct.io.formats import KEY
from jaxsct.io.formats.header import Header, read_notes, summary
from jaxsct.io.limits import check_size, reading
from jaxsct.volumes.grids import Grid, Volume

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
"""By NIfTI's codes for metres and microns."""
_UNORIENTED = {"flags": ("The image states no orientation, so its left and right are a guess.",)}


def read_header(path: Path) -> Header:
    header = _header(path, repair=False)
    return Header(header.get_data_shape(), _notes(path, header)[2])


def read(path: Path) -> Volume:
    header = _header(path, repair=True)
    if header["magic"] == header.single_magic and not header.get_data_offset():
        header.set_data_offset(header.single_vox_offset)
    with _open(_of_pair(path, ".hdr", ".img"), igzip.IGzipFile) as stream:
        data = ArrayProxy(stream, header, mmap=False).get_unscaled()
        stream.read(1)  # gzip checks its length and checksum only on reaching the end
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):  # nibabel would scale in double precision
        data = data.astype(np.result_type(data, np.float32)) * slope + (intercept or 0)
    return Volume(data, _affine(path, header), *_notes(path, header))


def write(path: Path, volume: Volume) -> None:
    with _created(path) as stream:
        _image(volume).to_stream(stream)


def write_stack(path: Path, like: Volume, count: int, volumes: Iterable[np.ndarray]) -> None:
    """Volumes with the grid, type and notes of `like` along a fourth axis. Only one is ever in memory."""
    image = _image(like)
    image.update_header()
    image.header.set_data_shape((*like.grid.shape, count))
    image.header.set_slope_inter(1, 0)
    with _created(path) as stream:
        image.header.write_to(stream)
        for volume in volumes:
            stream.write(np.asfortranarray(volume, like.data.dtype).T.data)


def read_stack(path: Path) -> Iterator[Volume]:
    """The volumes along a file's fourth axis, one at a time."""
    with reading(path), _open(path, igzip.IGzipFile) as stream:
        header = _header(path, repair=True)
        stack = ArrayProxy(stream, header, mmap=False)
        stack = stack.reshape((*stack.shape[:3], -1))
        yield from (Volume(stack[..., index], _affine(path, header)) for index in range(stack.shape[3]))


def _image(volume: Volume) -> Nifti1Image:
    kind = Nifti1Image if max(volume.data.shape) < 2**15 else Nifti2Image
    image = kind(np.asfortranarray(volume.data), volume.affine, dtype=volume.data.dtype)
    image.set_sform(volume.affine, "scanner" if volume.oriented else "unknown")
    image.set_qform(volume.affine, "scanner" if volume.oriented else "unknown")
    if not np.allclose(image.get_qform(), volume.affine, atol=1e-4):  # a qform cannot hold a shear
        image.set_qform(None, "unknown")
    if not volume.oriented:  # or nibabel would see that the header differs from the affine, and fill it in
        image = kind(image.dataobj, None, image.header)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = summary(volume)
    if volume.provenance:
        image.header.extensions.append(Nifti1Extension("comment", json.dumps(volume.provenance).encode()))
    return image


@contextlib.contextmanager
def _created(path: Path) -> Iterator[Any]:
    packed = path.suffix.lower() == ".gz"
    # No name goes into gzip's header: it would be the temporary one, and archivers unpack to it.
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) if packed else file as stream:
        yield stream


def _notes(path: Path, header: Nifti1Header) -> tuple[float | None, str | None, dict[str, Any]]:
    """Other programs' extensions are often malformed, so they are read only in jaxsct's own files."""
    description, record = header["descrip"].tobytes().partition(b"\0")[0].decode("latin-1"), None
    if f"{KEY}=" in description:
        with _open(_of_pair(path, ".img", ".hdr"), gzip.GzipFile) as stream:
            extensions = type(header).from_fileobj(stream, check=False).extensions
        record = next((each.content for each in extensions if each.content.startswith(b'{"map"')), None)
    kvp, frame, provenance = read_notes(description, record)
    return (
        kvp,
        frame,
        provenance if header["sform_code"] or header["qform_code"] else provenance | _UNORIENTED,
    )


def _header(path: Path, *, repair: bool) -> Nifti1Header:
    # ISA-L would fetch half a megabyte of each file, which is slow for a large cohort on a network.
    with _open(_of_pair(path, ".img", ".hdr"), gzip.GzipFile) as stream:
        start = stream.read(Nifti2Header.sizeof_hdr)
    for kind in Nifti2Header, Nifti1Header:
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=repair)
            check_size(path, header.get_data_shape())
            return header
    raise InputError(f"{path} has no NIfTI header: it is truncated, or in another format such as Analyze")


def _of_pair(path: Path, given: str, wanted: str) -> Path:
    """The other file of a header and image pair, if `path` is the `given` one, in any case or packing."""
    stem = path.name.lower().removesuffix(".gz")
    if not stem.endswith(given):
        return path
    other = stem.removesuffix(given) + wanted
    for sibling in sorted(path.parent.iterdir()):
        if sibling.name.lower().removesuffix(".gz") == other:
            return sibling
    raise InputError(f"{path} needs {other} beside it")


def _open(path: Path, unpacker: type[gzip.GzipFile]) -> BufferedIOBase:
    """Browsers unpack a download and keep its `.gz`, so the name does not decide."""
    with path.open("rb") as stream:
        packed = stream.read(2) == b"\x1f\x8b"
    return unpacker(path, "rb") if packed else path.open("rb")


def _affine(path: Path, header: Nifti1Header) -> np.ndarray:
    """The sform where there is one, else the qform, in mm."""
    # nibabel refuses a quaternion that rounding made too long, which the standard's own library shortens.
    quaternion = {part: float(header[part]) for part in ("quatern_b", "quatern_c", "quatern_d")}
    if (length := math.hypot(*quaternion.values())) > 1:
        for part, value in quaternion.items():
            header[part] = value / length
    affine = np.asarray(header.get_best_affine())
    if not header["sform_code"] and not header["qform_code"]:
        warn(f"{path} states no orientation or position")
    elif header["sform_code"] and header["qform_code"]:
        shape = (*header.get_data_shape(), 1, 1)[:3]
        qform = np.asarray(header.get_qform())
        gap = np.abs(Grid(shape, affine).corners - Grid(shape, qform).corners).max()
        if gap > 0.25:  # a quaternion in float32 is itself good to only 0.1 mm across a volume
            warn(f"{path}: its qform and sform disagree by {gap:.3g} mm; using the sform")
    scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return np.diag([scale, scale, scale, 1.0]) @ affine
