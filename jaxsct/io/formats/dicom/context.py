"""Whose an exported series is: the patient, study and frame of reference that it takes from the MR."""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterable
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataset import Dataset
from pydicom.valuerep import validate_value

from jaxsct.core.errors import InputError, warn
from jaxsct.io.digests import share_a_scan, textures
from jaxsct.io.formats.dicom.datasets import opened
from jaxsct.io.formats.dicom.files import dicom_files
from jaxsct.io.formats.dicom.frames import read_frames
from jaxsct.io.formats.dicom.roles import sort_series
from jaxsct.io.formats.dicom.series import Stack, read, read_stack
from jaxsct.io.formats.header import Among
from jaxsct.volumes.grids import Grid, Volume

IDENTITY = "PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"
"""Copied even if malformed: these tie the series to the MR."""
_REQUIRED = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "PatientPosition", "PositionReferenceIndicator", "Laterality"),
)
"""Present in every CT image, but may be empty."""
_OPTIONAL = "IssuerOfPatientID", "StudyDescription", "PatientAge"
_CHOICES = {"PatientSex": ("M", "F", "O"), "Laterality": ("L", "R")}


def new_context(name: str) -> Dataset:
    image, now = _blank(), datetime.now()
    image.StudyDate, image.StudyTime, image.StudyID = f"{now:%Y%m%d}", f"{now:%H%M%S}", "1"
    set_text(image, PatientName=name.replace("=", " "), PatientID=name)
    return image


def context_of(path: Path) -> Dataset:
    """From one file of the series that the new one is to lie beside."""
    image = _blank()
    with opened(path) as mr:
        copied = {keyword: str(mr.get(keyword) or "") for keyword in IDENTITY + _REQUIRED + _OPTIONAL}
        image.SeriesNumber = 1000 + abs(int(mr.get("SeriesNumber") or 0)) % 10**6
    for keyword in IDENTITY[2:]:
        if not copied[keyword]:
            warn(f"{path} has no {keyword}, so the CT gets a new one and is not tied to it", stacklevel=3)
    set_text(image, **{key: text for key, text in copied.items() if text and _worth_copying(key, text)})
    return image


def describe_series(image: Dataset, description: str, comments: str) -> None:
    """Make the image one of a new series, which jaxsct has just made."""
    now = datetime.now()
    image.DerivationDescription = "Synthetic CT estimated from MR. Research software, not a medical device."
    image.Manufacturer, image.SoftwareVersions = "jaxsct", version("jaxsct")
    image.ManufacturerModelName = "Synthetic CT"
    image.SeriesInstanceUID = uid.generate_uid(None)
    image.SeriesDate = image.ContentDate = image.InstanceCreationDate = f"{now:%Y%m%d}"
    image.SeriesTime = image.ContentTime = image.InstanceCreationTime = f"{now:%H%M%S}"
    set_text(image, SeriesDescription=description, ImageComments=comments)


def set_text(image: Dataset, **values: str) -> None:
    """Set single values, and the oldest character set that holds all text, since more systems know it."""
    for keyword, text in values.items():
        plain, kind = re.sub(r"[\\\x00-\x1f]", " ", text), dictionary_VR(keyword)
        parts = plain.split("=")[:3] if kind == "PN" else [plain]
        limit = {"LO": 64, "PN": 64, "LT": 10240}.get(kind)
        if keyword == "PatientID" and plain[:limit] != plain:  # so that two patients stay two
            parts = [f"{plain[:51]}~{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"]
        setattr(image, keyword, "=".join(part[:limit] for part in parts))
    texts = "".join(str(element.value) for element in image)
    image.SpecificCharacterSet = "ISO_IR 100" if ord(max(texts)) < 256 else "ISO_IR 192"


def _blank() -> Dataset:
    image = Dataset()
    for keyword in IDENTITY + _REQUIRED:
        setattr(image, keyword, "")
    image.StudyInstanceUID, image.FrameOfReferenceUID = uid.generate_uid(None), uid.generate_uid(None)
    image.SeriesNumber = 1000
    return image


def _worth_copying(keyword: str, text: str) -> bool:
    """Anonymisers leave words in dates and codes, for which a strict importer would refuse the series."""
    if keyword in IDENTITY:
        return True
    with contextlib.suppress(ValueError):
        validate_value(dictionary_VR(keyword), text, config.RAISE)
        return text in _CHOICES.get(keyword, (text,))
    return False


def relate(image: Dataset, sources: Iterable[Path]) -> None:
    """Name the series that the image was made from, given one file of each."""
    image.RelatedSeriesSequence = []
    for path in sources:
        related = Dataset()
        with opened(path) as mr:
            related.StudyInstanceUID = mr.get("StudyInstanceUID")
            related.SeriesInstanceUID = mr.get("SeriesInstanceUID")
        related.PurposeOfReferenceCodeSequence = []
        image.RelatedSeriesSequence.append(related)


def matching_file(path: Path, ct: Volume | None, uids: Collection[str] = ()) -> Path:
    """One of the MR series at `path` that `ct` was made from, or of any if that is None.

    If any series has one of the `uids`, the others are ignored, and may be other patients'.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    files = list(dicom_files(path)) if path.is_dir() else [path]
    own = {frame.path: None for frame in read_frames(files) if frame.series.uid in uids}
    series = sort_series(path, list(own) or files, "mr")
    if not series:
        raise InputError(f"{path} holds no DICOM MR series to take the patient and study from")
    problems, among = [], Among(path if path.is_dir() else None)
    for _, file in series:
        try:
            stack = read_stack(file, among)
        except InputError as error:
            problems.append(str(error))
            continue
        if ct is None or not (difference := _difference(ct, stack, among)):
            return file
        problems.append(
            f"the CT was not made from the MR in {path}: {difference}. If it is the right patient and the "
            "CT lies in the MR's coordinates, use --any-mr"
        )
    raise InputError(problems[0])


def _difference(ct: Volume, mr: Stack, among: Among) -> str | None:
    """One protocol can give two patients the same field of view, so frames or voxels are compared too."""
    first = mr.slices[0][0]
    frames = ct.frame, first.series.frame_digest
    if all(frames) and frames[0] != frames[1]:
        return "that is another examination, with another frame of reference"
    if not _same_field(ct.grid, mr.grid):
        return f"the CT has {ct.grid}, and the MR {mr.grid}"
    scans = None if all(frames) else ct.provenance.get("scans")
    if scans and not share_a_scan(scans, textures(read(first.path, among))):
        return "that has the same field of view, but other voxels"
    return None


def _same_field(ct: Grid, mr: Grid) -> bool:
    """Whether the CT has the MR's voxels, or its centre, axes and size as `prepare --spacing` leaves them."""
    to_mr = np.linalg.solve(mr.affine, ct.affine)
    corners = np.linalg.solve(mr.affine[:3, :3], (ct.corners - mr.affine[:3, 3]).T)
    margin = np.abs(to_mr[:3, :3]).sum(1) + 0.5
    parallel = np.count_nonzero(np.abs(to_mr[:3, :3]) > 1e-3) == 3
    centred = np.linalg.norm(ct.centre - mr.centre) < 0.1
    return bool(parallel and centred and (np.abs(np.ptp(corners, axis=1) + 1 - mr.shape) < margin).all())
