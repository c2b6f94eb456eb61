"""Chosen attributes of a DICOM file, and its pixel data.

This drives pydicom's parser of elements directly. A whole `Dataset` costs ten times as much, and the slices
of a series repeat nearly every value, so that each need be decoded only once.
"""

import functools
import io
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydicom import uid
from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import data_element_generator, read_preamble
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.values import convert_value

Attributes = dict[str, tuple[Any, ...]]
"""By keyword: each attribute's values as text, or each sequence's items as `Attributes`."""

_PIXEL_DATA = 0x7FE00010
_MOST_HEADER_BYTES = 2**26
_PLAIN_TEXT = "CS", "DS", "IS", "UI"
_NO_PIXELS = uid.RTStructureSetStorage, uid.RTPlanStorage, uid.RTIonPlanStorage
"""Long files that there is no need to parse."""


class Place(NamedTuple):
    """Where and how a file stores its pixel data."""

    syntax: str
    dataset_start: int
    implicit: bool
    offset: int
    """From the start of the data set, after any inflation."""


def tags_of(*keywords: str) -> dict[int, str]:
    return {int(Tag(keyword)): keyword for keyword in keywords}


_META = tags_of("MediaStorageSOPClassUID", "TransferSyntaxUID")
_CHARSET = tags_of("SpecificCharacterSet")


def read_attributes(path: Path, wanted: Mapping[int, str]) -> tuple[Attributes, Place | None]:
    """The class of the file and its `wanted` attributes, and the place of its pixels if it has any."""
    with path.open("rb") as file:
        read_preamble(file, True)
        meta = _parse(file, False, True, _META, stop_when=lambda tag, *_: tag >> 16 != 2)
        _parse(file, True, True, _META, stop_when=lambda tag, *_: tag >> 16 != 0)  # a network's commands
        found, start = _attributes(meta, _META, ()), file.tell()
        if any(kind in _NO_PIXELS for kind in found.get("MediaStorageSOPClassUID", ())):
            return found, None
        syntax, reached = (found.get("TransferSyntaxUID") or (uid.ImplicitVRLittleEndian,))[0], []

        def at_pixels(tag: int, *_: object) -> bool:
            if int(tag) == _PIXEL_DATA:
                reached.append(True)
            return bool(reached)

        stream = _data_set(file, syntax, _MOST_HEADER_BYTES)
        first = stream.tell()
        letters = stream.read(6)[4:]  # some writers state one form and use the other
        implicit = not (letters.isalpha() and letters.isupper())
        stream.seek(first)
        elements = _parse(stream, implicit, syntax != uid.ExplicitVRBigEndian, wanted, at_pixels)
        charset = _attributes(elements[:1], _CHARSET, ()).get("SpecificCharacterSet", ())
        place = Place(syntax, start, implicit, stream.tell() - first) if reached else None
    return found | _attributes(elements, wanted, charset), place


def read_pixel_data(path: Path, place: Place, inflated_bytes: int) -> RawDataElement:
    with path.open("rb") as file:
        file.seek(place.dataset_start)
        stream = _data_set(file, place.syntax, place.offset + 12 + inflated_bytes)
        stream.seek(place.offset, io.SEEK_CUR)
        element = next(
            data_element_generator(stream, place.implicit, place.syntax != uid.ExplicitVRBigEndian)
        )
    assert isinstance(element, RawDataElement)
    return element


def _data_set(file: BinaryIO, syntax: str, most_bytes: int) -> BinaryIO:
    if syntax != uid.DeflatedExplicitVRLittleEndian:
        return file
    return io.BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), most_bytes))


def _parse(
    stream: BinaryIO, implicit: bool, little_endian: bool, wanted: Any, stop_when: Any
) -> list[RawDataElement | DataElement]:
    return list(data_element_generator(stream, implicit, little_endian, stop_when, specific_tags=wanted))


def _attributes(
    elements: Iterable[RawDataElement | DataElement], wanted: Mapping[int, str], charset: tuple[str, ...]
) -> Attributes:
    found = {}
    for element in elements:
        keyword = wanted.get(tag := int(element.tag))
        if keyword is None:
            continue
        if keyword.endswith("Sequence"):  # only those of undefined length are parsed already
            items = convert_value("SQ", element) if isinstance(element, RawDataElement) else element.value
            found[keyword] = tuple(_attributes(item.values(), wanted, charset) for item in items)
        elif isinstance(element, RawDataElement):
            found[keyword] = _decoded(tag, element.VR, element.value, element.is_little_endian, charset)
    return found


@functools.lru_cache(maxsize=4096)
def _decoded(
    tag: int, stated: str | None, stored: bytes | None, little_endian: bool, charset: tuple[str, ...]
) -> tuple[str, ...]:
    if not stored:
        return ()
    kind = dictionary_VR(tag) if stated in (None, "UN") else stated
    if kind in _PLAIN_TEXT:  # unvalidated, or an anonymiser's UIDs would draw a warning for each slice
        return tuple(word.strip(" \0") for word in stored.decode("latin-1").split("\\"))
    element = RawDataElement(Tag(tag), kind, len(stored), stored, 0, False, little_endian)
    value = convert_value(kind, element, convert_encodings(list(charset)))
    return tuple(map(str, value if isinstance(value, MultiValue | list) else [value]))
