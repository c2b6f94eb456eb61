"""The stored values of DICOM files, in any transfer syntax."""

import functools
import io
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Integer
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.elements import read_pixel_data
from jaxsct.io.formats.dicom.frames import Image, Layout
from jaxsct.io.limits import reading

_BEGIN_PIXELS = struct.pack("<HH2sHI", 0x7FE0, 0x0010, b"OB", 0, 0xFFFFFFFF)
_END_PIXELS = struct.pack("<HHI", 0xFFFE, 0xE0DD, 0)


def stored_values(images: Iterable[Image]) -> Iterator[Integer[np.ndarray, "frames rows columns"]]:
    """Of each file in turn, before slope and intercept, which can differ between the frames of one file."""
    with tempfile.TemporaryDirectory() as scratch:
        for path, place, layout in images:
            count = layout.frames * layout.rows * layout.columns
            with reading(path):
                element = read_pixel_data(path, place, count * layout.bits_allocated // 8)
                stored = element.value or b""
                if (place.syntax, element.VR, layout.bits_allocated) == (uid.ExplicitVRBigEndian, "OW", 8):
                    stored = np.frombuffer(stored, np.uint16).byteswap().tobytes()  # two pixels to a word
                if place.syntax in uid.UncompressedTransferSyntaxes:
                    values = _unpacked(path, stored, place.syntax, layout, count)
                else:
                    values = _decompressed(stored, place.syntax, layout, Path(scratch, "pixels.dcm"))
                values = values.reshape(layout[:3])
            yield values


def _unpacked(path: Path, stored: bytes, syntax: str, layout: Layout, count: int) -> np.ndarray:
    big_endian, bits = syntax == uid.ExplicitVRBigEndian, layout.bits_allocated
    if bits not in (8, 16, 32) or not 0 < layout.bits_stored <= bits:
        raise InputError(f"{path} stores {layout.bits_stored} of {bits} bits a pixel, which is not supported")
    if 8 * len(stored) < count * bits:
        raise InputError(f"{path} is truncated: it ends before the pixels that its header claims")
    values = np.frombuffer(stored, f"{'<>'[big_endian]}{'ui'[bool(layout.signed)]}{bits // 8}", count)
    spare = bits - layout.bits_stored  # these may hold an overlay, and need not repeat the sign
    return values << spare >> spare if spare else values


def _decompressed(stored: bytes, syntax: str, layout: Layout, scratch: Path) -> np.ndarray:
    """SimpleITK has every codec, but it reads only files and rescales them, so it gets the bare pixels."""
    from jaxsct.io.formats.itk import read_values

    scratch.write_bytes(b"".join([_bare_header(syntax, layout), _BEGIN_PIXELS, stored, _END_PIXELS]))
    return read_values(scratch, "GDCMImageIO")


@functools.lru_cache
def _bare_header(syntax: str, layout: Layout) -> bytes:
    bare, encoded = Dataset(), io.BytesIO()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = uid.UID(syntax)
    bare.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = uid.generate_uid()
    bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
    bare.NumberOfFrames, bare.Rows, bare.Columns, bare.BitsAllocated = layout[:4]
    bare.BitsStored, bare.HighBit = layout.bits_stored, layout.bits_stored - 1
    bare.PixelRepresentation = layout.signed
    bare.save_as(encoded, enforce_file_format=True)
    return encoded.getvalue()
