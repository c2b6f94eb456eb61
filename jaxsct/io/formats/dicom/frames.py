"""What the header of a DICOM file says of each of its frames, classic or enhanced."""

import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.datasets import opened
from jaxsct.io.limits import check_size

_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "FrameContentSequence"),
    *("PixelValueTransformationSequence", "MREchoSequence", "MRTimingAndRelatedParametersSequence"),
    *("MRImageFrameTypeSequence", "CTXRayDetailsSequence"),
)
"""Where an enhanced file keeps the attributes that a classic one has at its top level."""
_SERIES = (
    *("SeriesInstanceUID", "Modality", "SeriesDescription", "PatientID"),
    *("StudyInstanceUID", "FrameOfReferenceUID", "PatientName", "PatientBirthDate", "PatientSex"),
)
_NO_MAGNITUDE = {"P", "PHASE", "PHASE MAP", "R", "REAL", "I", "IMAGINARY"}
_PHILIPS_FRAME, _GE_COMPONENT = 0x2005140F, 0x0043102F
"""Private attributes: a sequence with each frame's own image type, and 0 for a magnitude."""
_tag = functools.cache(Tag)


class Series(NamedTuple):
    uid: str
    modality: str
    description: str
    patient: str
    study: str
    frame: str
    name: str
    birth_date: str
    sex: str

    @property
    def frame_digest(self) -> str | None:
        return frame_digest(self.frame)

    def other_person(self, other: "Series") -> str | None:
        """What shows that two series are not one patient's. A blank shows nothing, and names change."""
        ids = [each.patient.strip().casefold() for each in (self, other)]
        names = [set(re.findall(r"\w+", each.name.casefold())) for each in (self, other)]
        births = {re.sub(r"\D", "", each.birth_date) for each in (self, other)} - {""}
        if all(ids) and ids[0] != ids[1]:
            return f"PatientIDs ({self.patient} and {other.patient})"
        if len(births) > 1:
            return "birth dates"
        if {self.sex.upper(), other.sex.upper()} == {"M", "F"}:
            return "sexes"
        return "names" if not all(ids) and all(names) and names[0].isdisjoint(names[1]) else None

    def other_examination(self, other: "Series") -> bool:
        return any(len({*pair} - {""}) > 1 for pair in ((self.study, other.study), (self.frame, other.frame)))


def frame_digest(uid: str) -> str | None:
    """What `Volume.frame` holds. The UID itself would lead an archive to the patient."""
    return hashlib.sha256(uid.encode()).hexdigest()[:16] if uid else None


class Plane(NamedTuple):
    shape: tuple[int, int]
    """Columns, rows."""
    spacing: tuple[float, ...]
    """Between columns, between rows."""
    orientation: tuple[float, ...]
    """The directions along a row and down a column, in LPS."""


class Contrast(NamedTuple):
    """What tells apart the frames at one position, in the order in which they are stacked."""

    flip_angle: float
    echo_time: float
    kind: tuple[str, ...]
    echo: float
    time_point: float


class Frame(NamedTuple):
    path: Path
    place: int
    """Among the frames of its file."""
    number: tuple[float, ...]
    """Its indices in an enhanced file, and the file's instance number, which order what is alike."""
    is_magnitude: bool
    """False for the phase, real or imaginary part of an MR image."""
    series: Series
    plane: Plane
    position: tuple[float, ...]
    thickness: float
    contrast: Contrast
    slope: float
    intercept: float
    kvp: float | None


def read_frames(paths: Iterable[Path]) -> list[Frame]:
    """The slices in these files. Structures, plans, doses, screenshots and localisers have none."""
    return [frame for path in paths for frame in _file_frames(path, *_version(path))]


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_ctime_ns, status.st_size


@functools.lru_cache(maxsize=2**15)
def _file_frames(path: Path, *_version: int) -> tuple[Frame, ...]:
    """Cached, because a cohort lists, checks and then loads the same files."""
    with opened(path) as image:
        if not _holds_slices(path, image):
            return ()
        if "Rows" not in image or "Columns" not in image:
            raise InputError(f"{path} lacks Rows or Columns")
        count = int(image.get("NumberOfFrames") or 1)
        check_size(path, (image.Columns, image.Rows, count))
        groups = image.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
        if len(groups) != count:
            raise InputError(f"{path} has {count} frames but does not give the position of each")
        shared = [*_items((image.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]), image]
        series = Series(*(" ".join(map(str, _values([image], keyword))) for keyword in _SERIES))
        return tuple(_frame(path, place, series, each, shared) for place, each in enumerate(groups))


forget_frames = _file_frames.cache_clear
"""For a process that runs on, and will not see these files again."""


def _holds_slices(path: Path, image: Dataset) -> bool:
    if "PixelData" not in image:
        kind = image.file_meta.get("MediaStorageSOPClassUID") or image.get("SOPClassUID")
        if not kind or "Image Storage" in kind.name:
            raise InputError(f"{path} has no pixel data: it is truncated or is not DICOM")
        return False
    image_type = _values([image], "ImageType")
    if "MOSAIC" in image_type:
        raise InputError(f"{path} is a Siemens mosaic; convert it to NIfTI with dcm2niix")
    return (
        ("ImagePositionPatient" in image or "PerFrameFunctionalGroupsSequence" in image)
        and image.get("Modality") not in ("RTDOSE", "SEG")
        and image.get("SamplesPerPixel") in (None, 1)
        and "LOCALIZER" not in image_type
    )


def _items(group: Dataset) -> list[Dataset]:
    return [item for keyword in _GROUPS for item in _values([group], keyword)[:1]] if group else []


def _values(sources: list[Dataset], *keywords: str | int) -> tuple[Any, ...]:
    """Those of the first keyword that has any, in the first source that has it."""
    for tag in map(_tag, keywords):
        for source in sources:
            if tag in source and not (element := source[tag]).is_empty:
                several = element.VR == "SQ" or isinstance(element.value, MultiValue | list)
                return tuple(element.value) if several else (element.value,)
    return ()


def _frame(path: Path, place: int, series: Series, own: Dataset, shared: list[Dataset]) -> Frame:
    sources = _items(own) + shared

    def numbers(*keywords: str) -> tuple[float, ...]:
        return tuple(float(value) for value in _values(sources, *keywords) if value not in ("", None))

    def number(*keywords: str) -> float:
        return (*numbers(*keywords), 0.0)[0]

    position, orientation = numbers("ImagePositionPatient"), numbers("ImageOrientationPatient")
    spacing, image = numbers("PixelSpacing")[::-1], sources[-1]
    if (len(position), len(orientation), len(spacing)) != (3, 6, 2):
        raise InputError(
            f"{path} lacks a valid ImagePositionPatient, ImageOrientationPatient or PixelSpacing"
        )
    private = [item for item in _values([own], _PHILIPS_FRAME) if isinstance(item, Dataset)]
    kind = _values(sources, "FrameType", "ImageType") + _values(private, "ImageType")[2:]
    parts = _NO_MAGNITUDE & {*kind[2:], *_values(sources, "ComplexImageComponent")}
    ge = str(image.get("Manufacturer", "")).startswith("GE") and _values([image], _GE_COMPONENT)
    contrast = Contrast(
        number("FlipAngle"),
        number("EffectiveEchoTime", "EchoTime"),
        kind,
        number("EchoNumbers"),
        number("TemporalPositionIndex", "TemporalPositionIdentifier"),
    )
    return Frame(
        path,
        place,
        (*numbers("DimensionIndexValues"), number("InstanceNumber")),
        series.modality != "MR" or not (parts or ge in ((1,), (2,), (3,))),
        series,
        Plane((image.Columns, image.Rows), spacing, orientation),
        position,
        abs(number("SliceThickness", "SpacingBetweenSlices")),
        contrast,
        number("RescaleSlope") or 1.0,
        number("RescaleIntercept"),
        number("KVP") or None,
    )
