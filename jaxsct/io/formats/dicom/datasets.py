"""DICOM files in and out through pydicom: their headers, their pixels, and a volume as a series."""

import contextlib
import json
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Integer
from pydicom import config, dcmread, uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import pixel_array, pixel_dtype
from pydicom.valuerep import format_number_as_ds

from jaxsct.core.errors import InputError
from jaxsct.io.formats import KEY
from jaxsct.io.formats.dicom.files import dicom_files, is_dicom
from jaxsct.io.limits import reading
from jaxsct.volumes.grids import RAS_TO_LPS, Volume

_VALIDATION = threading.RLock()
"""pydicom has one switch for the whole process."""
_MOST_ROWS = 2**16 - 1
_PRIVATE_GROUP = 0x0011
_SQUARE_MM = 2e-4


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Dataset]:
    """A file, whose values are read as they are used. An anonymiser's malformed UIDs draw no warning."""
    with reading(path), _VALIDATION, config.disable_value_validation():
        yield dcmread(path, defer_size=4096, force=True)


def read_provenance(path: Path) -> dict[str, Any]:
    with opened(path) as image:
        known = KEY in image.private_creators(_PRIVATE_GROUP)
        return json.loads(image.private_block(_PRIVATE_GROUP, KEY)[1].value) if known else {}


def modality(path: Path) -> str:
    with opened(path) as dataset:
        return str(dataset.get("Modality"))


def files_of(path: Path, kind: str) -> list[Path]:
    """The file, or those in and below the folder, of a modality such as RTDOSE. There must be one."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    files = dicom_files(path) if path.is_dir() else filter(is_dicom, [path])
    if not (found := [file for file in files if modality(file) == kind]):
        raise InputError(f"{path} {'holds no' if path.is_dir() else 'is not a'} DICOM {kind} file")
    return found


def stored_values(path: Path) -> Integer[np.ndarray, "frames rows columns"]:
    """Before slope and intercept, which can differ between the frames of one file."""
    with opened(path) as image:
        shape = int(image.get("NumberOfFrames") or 1), image.Rows, image.Columns
        plain = uid.ImplicitVRLittleEndian if image.original_encoding[0] else uid.ExplicitVRLittleEndian
        syntax = image.file_meta.TransferSyntaxUID = image.file_meta.get("TransferSyntaxUID", plain)
        if not syntax.is_encapsulated:
            return pixel_array(image).reshape(shape)
        frames = list(generate_frames(image.PixelData, number_of_frames=shape[0]))
    with reading(path):
        dtype, spare = pixel_dtype(image), image.BitsAllocated - image.BitsStored
        values = np.array([_decoded(frame, syntax, dtype) for frame in frames]).astype(dtype)
        return values.reshape(shape) << spare >> spare  # the spare bits need not repeat the sign


def _decoded(frame: bytes, syntax: uid.UID, dtype: np.dtype) -> np.ndarray:
    """pydicom's own plugins lack 12-bit JPEG, or come under the GPL."""
    import imagecodecs

    if syntax == uid.RLELossless:
        return np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype), dtype)
    if syntax in uid.JPEG2000TransferSyntaxes:
        return imagecodecs.jpeg2k_decode(frame)
    return (imagecodecs.jpegls_decode if syntax in uid.JPEGLSTransferSyntaxes else imagecodecs.jpeg_decode)(
        frame
    )


def write_slices(
    folder: Path, prefix: str, image: Dataset, volume: Volume, first_number: int = 1
) -> list[str]:
    """Save `image` as each slice of an int16 volume, with its geometry and pixels. Returns their new UIDs."""
    if max(volume.grid.shape[:2]) > _MOST_ROWS:
        raise InputError(f"DICOM cannot hold {volume.grid}: a side may have {_MOST_ROWS:,} pixels")
    affine = RAS_TO_LPS @ volume.affine
    directions, spacing = affine[:3, :3] / volume.grid.spacing, _as_meant(volume.grid.spacing)
    image.PixelSpacing, image.SliceThickness = decimals(spacing[1::-1]), decimals(spacing[2:])
    image.ImageOrientationPatient = decimals(directions[:, :2].T.ravel())
    if volume.provenance:
        image.private_block(_PRIVATE_GROUP, KEY, create=True).add_new(1, "UT", json.dumps(volume.provenance))
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    instances = [
        uid_of(image.SeriesInstanceUID, first_number + index) for index in range(volume.grid.shape[2])
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for index, plane in enumerate(volume.data.T):
        image.set_pixel_data(plane, "MONOCHROME2", 16, generate_instance_uid=False)
        image.SOPInstanceUID, image.InstanceNumber = instances[index], first_number + index
        corner = affine[:3, 3] + index * spacing[2] * directions[:, 2]
        image.ImagePositionPatient, image.SliceLocation = decimals(corner), decimals(corner[2:])
        if image.Modality == "PT":
            image.ImageIndex = index + 1
        image.save_as(folder / f"{prefix}{first_number + index:04}.dcm", enforce_file_format=True)
    return list(instances)


def uid_of(*parts: object) -> uid.UID:
    """The same for the same parts, so that what is written twice is one object to an archive."""
    return uid.UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ascii(parts)).int}")


def _as_meant(spacing: np.ndarray) -> np.ndarray:
    """Without the rounding of single precision: planning systems refuse pixels that are nearly square."""
    if abs(spacing[0] - spacing[1]) < _SQUARE_MM:
        spacing = np.array([spacing[:2].mean()] * 2 + [spacing[2]])
    short = spacing.round(4)
    return np.where(np.abs(short - spacing) < 2e-6 * spacing, short, spacing.round(6))


def decimals(values: np.ndarray) -> list[str]:
    return [format_number_as_ds(round(value, 8) + 0.0) for value in values.tolist()]
