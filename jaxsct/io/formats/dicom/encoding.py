"""A volume as the files of a DICOM series. What the slices share is encoded once."""

import struct
from collections.abc import Iterable, Iterator

import numpy as np
from pydicom import uid
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset, FileMetaDataset, validate_file_meta
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.valuerep import format_number_as_ds

from jaxsct.core.errors import InputError
from jaxsct.volumes.grids import RAS_TO_LPS, Volume

_PREAMBLE = bytes(128) + b"DICM"
_MOST_ROWS = 2**16 - 1


def slice_files(image: Dataset, volume: Volume, first_number: int = 1) -> Iterator[bytes]:
    """`image` as each slice of an int16 volume in turn, with its geometry, pixels and a new UID."""
    if max(volume.grid.shape[:2]) > _MOST_ROWS:
        raise InputError(f"DICOM cannot hold {volume.grid}: a side may have {_MOST_ROWS:,} pixels")
    affine, spacing = RAS_TO_LPS @ volume.affine, volume.grid.spacing
    image.Columns, image.Rows, count = volume.grid.shape
    image.PixelSpacing, image.SliceThickness = decimals(spacing[1::-1]), decimals(spacing[2:])
    image.ImageOrientationPatient = decimals((affine[:3, :2] / spacing[:2]).T.ravel())
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 16, 15, 1
    meta = FileMetaDataset()
    meta.TransferSyntaxUID, meta.MediaStorageSOPClassUID = uid.ExplicitVRLittleEndian, image.SOPClassUID
    meta.MediaStorageSOPInstanceUID = uid.generate_uid(None)
    validate_file_meta(meta)  # which adds the version and the implementation
    meta_parts, parts = _encoded(meta), _encoded(image, image.SpecificCharacterSet)
    for index in range(count):
        instance, corner = uid.generate_uid(None), decimals(affine[:3] @ [0, 0, index, 1])
        meta_parts |= _encoded([DataElement("MediaStorageSOPInstanceUID", "UI", instance)])
        own = (
            ("SOPInstanceUID", "UI", instance),
            ("InstanceNumber", "IS", first_number + index),
            ("ImagePositionPatient", "DS", corner),
            ("SliceLocation", "DS", corner[2]),
            ("PixelData", "OW", volume.data[..., index].tobytes("F")),
        )
        parts |= _encoded(DataElement(*each) for each in own)
        group = b"".join(meta_parts.values())
        group_length = struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(group))
        yield b"".join([_PREAMBLE, group_length, group, *(parts[tag] for tag in sorted(parts))])


def decimals(values: np.ndarray) -> list[str]:
    return [format_number_as_ds(round(value, 8) + 0.0) for value in values.tolist()]


def _encoded(elements: Iterable[DataElement], charset: str | None = None) -> dict[int, bytes]:
    parts = {}
    for element in elements:
        stream = DicomBytesIO()
        stream.is_little_endian, stream.is_implicit_VR = True, False
        write_data_element(stream, element, charset)
        parts[int(element.tag)] = stream.getvalue()
    return parts
