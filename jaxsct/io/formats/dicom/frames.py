"""What the header of a DICOM file says of each of its frames, classic or enhanced."""

import functools
import hashlib
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pydicom.uid import UID

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.elements import Attributes, Place, read_attributes, tags_of
from jaxsct.io.limits import check_size, reading

_GROUPS = {
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness", "SpacingBetweenSlices"),
    "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept"),
    "MREchoSequence": ("EffectiveEchoTime",),
    "MRTimingAndRelatedParametersSequence": ("FlipAngle",),
    "MRImageFrameTypeSequence": ("FrameType",),
    "FrameContentSequence": ("TemporalPositionIndex",),
    "CTXRayDetailsSequence": ("KVP",),
}
"""Where an enhanced file keeps the attributes that a classic one has at its top level."""
_SERIES = (
    "SeriesInstanceUID",
    "Modality",
    "SeriesDescription",
    "PatientID",
    "StudyInstanceUID",
    "FrameOfReferenceUID",
)
_PER_FRAME, _SHARED = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"
_LAYOUT = "Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation"
_WANTED = tags_of(
    *itertools.chain(_GROUPS, *_GROUPS.values(), _SERIES, _LAYOUT, (_PER_FRAME, _SHARED)),
    *("SOPClassUID", "SOPInstanceUID", "InstanceNumber", "ImageType", "NumberOfFrames", "SamplesPerPixel"),
    *("EchoTime", "EchoNumbers", "TemporalPositionIdentifier"),
)


class Series(NamedTuple):
    uid: str
    modality: str
    description: str
    patient: str
    study: str
    frame: str

    @property
    def frame_digest(self) -> str | None:
        """What `Volume.frame` holds. The UID itself would lead an archive to the patient."""
        return hashlib.sha256(self.frame.encode()).hexdigest()[:16] if self.frame else None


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


class Layout(NamedTuple):
    frames: int
    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    signed: int


class Image(NamedTuple):
    """What it takes to read a file's pixels without parsing its header again."""

    path: Path
    place: Place
    layout: Layout


class Frame(NamedTuple):
    image: Image
    place: int
    """Among the frames of its file."""
    uid: str
    number: float
    series: Series
    plane: Plane
    position: tuple[float, ...]
    thickness: float
    contrast: Contrast
    slope: float
    intercept: float
    kvp: float | None

    @property
    def path(self) -> Path:
        return self.image.path


def read_frames(paths: Iterable[Path]) -> list[Frame]:
    """The slices in these files. Structures, plans, doses, screenshots and localisers have none."""
    return [frame for path in paths for frame in _file_frames(path, *_version(path))]


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_ctime_ns, status.st_size


@functools.lru_cache(maxsize=2**15)
def _file_frames(path: Path, *_version: int) -> tuple[Frame, ...]:
    """Cached, because a cohort lists, checks and then loads the same files."""
    with reading(path):
        header, place = read_attributes(path, _WANTED)
        if not _holds_slices(path, header, place is not None) or place is None:
            return ()
        if lacking := [keyword for keyword in _LAYOUT if not header.get(keyword)]:
            raise InputError(f"{path} lacks {lacking[0]}")
        count = int(float(_first(header, "NumberOfFrames") or 0)) or 1  # some writers give "1.0"
        layout = Layout(count, *(int(header[keyword][0]) for keyword in _LAYOUT))
        check_size(path, (layout.columns, layout.rows, count))
        groups = header.get(_PER_FRAME) or ({},)
        if len(groups) != count:
            raise InputError(f"{path} has {count} frames but does not give the position of each")
        image, shared = Image(path, place, layout), header | _flattened(_first(header, _SHARED) or {})
        return tuple(_frame(image, index, shared | _flattened(group)) for index, group in enumerate(groups))


def _holds_slices(path: Path, header: Attributes, has_pixels: bool) -> bool:
    if not has_pixels:
        kind = _first(header, "MediaStorageSOPClassUID") or _first(header, "SOPClassUID")
        if not kind or "Image Storage" in UID(kind).name:
            raise InputError(f"{path} has no pixel data: it is truncated or is not DICOM")
        return False
    image_type = header.get("ImageType", ())
    if "MOSAIC" in image_type:
        raise InputError(f"{path} is a Siemens mosaic; convert it to NIfTI with dcm2niix")
    return (
        ("ImagePositionPatient" in header or _PER_FRAME in header)
        and _first(header, "Modality") not in ("RTDOSE", "SEG")
        and _first(header, "SamplesPerPixel") in ("", "1")
        and "LOCALIZER" not in image_type
    )


def _first(attributes: Attributes, keyword: str) -> Any:
    return (attributes.get(keyword) or ("",))[0]


def _flattened(group: Attributes) -> Attributes:
    items = [(group[sequence][0], names) for sequence, names in _GROUPS.items() if group.get(sequence)]
    return {name: item[name] for item, names in items for name in names if name in item}


def _frame(image: Image, place: int, own: Attributes) -> Frame:
    def numbers(keyword: str) -> tuple[float, ...]:
        return tuple(map(float, filter(None, own.get(keyword, ()))))

    def number(keyword: str, otherwise: str = "") -> float:
        return float(_first(own, keyword) or _first(own, otherwise) or 0)

    position, orientation = numbers("ImagePositionPatient"), numbers("ImageOrientationPatient")
    spacing = numbers("PixelSpacing")[::-1]
    if (len(position), len(orientation), len(spacing)) != (3, 6, 2):
        raise InputError(
            f"{image.path} lacks a valid ImagePositionPatient, ImageOrientationPatient or PixelSpacing"
        )

    contrast = Contrast(
        number("FlipAngle"),
        number("EffectiveEchoTime", "EchoTime"),
        own.get("FrameType", own.get("ImageType", ())),
        number("EchoNumbers"),
        number("TemporalPositionIndex", "TemporalPositionIdentifier"),
    )
    return Frame(
        image,
        place,
        _first(own, "SOPInstanceUID"),
        number("InstanceNumber"),
        Series(*(" ".join(own.get(keyword, ())) for keyword in _SERIES)),
        Plane((image.layout.columns, image.layout.rows), spacing, orientation),
        position,
        abs(number("SliceThickness", "SpacingBetweenSlices")),
        contrast,
        number("RescaleSlope") or 1.0,
        number("RescaleIntercept"),
        number("KVP") or None,
    )
