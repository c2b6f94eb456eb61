"""DICOM structure sets (RTSTRUCT), in and out."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag

from jaxsct.core.errors import InputError, warn
from jaxsct.io.digests import file_digest
from jaxsct.io.formats.dicom.datasets import files_of, opened, uid_of
from jaxsct.io.formats.dicom.frames import frame_digest
from jaxsct.volumes.contours import Contour, Drawing, Structure, stack_contours, trace_contours
from jaxsct.volumes.grids import RAS_TO_LPS, Volume

_POINTS = Tag("ContourData")
_TO_LPS = RAS_TO_LPS.diagonal()[:3]
_BODY_NAME = re.compile(r"body|external|skin|outer.?contour|patient|outline", re.IGNORECASE)
_CLOSED = "CLOSED_PLANAR", "INTERPOLATED_PLANAR", "CLOSEDPLANAR_XOR"
"""The second is not in the standard, but planning systems write it for planes that they filled in."""
_OPEN = "POINT", "OPEN_PLANAR", "OPEN_NONPLANAR"
_COLOURS = (0, 255, 0), (255, 200, 0), (255, 0, 255)
_MODEL_NAME, _ON_SLICE_MM = "Synthetic CT", 0.1
_SHARED = (
    *("SpecificCharacterSet", "PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "StudyDescription", "AccessionNumber"),
    *("ReferringPhysicianName", "FrameOfReferenceUID", "PositionReferenceIndicator", "Manufacturer"),
    *("PatientSex", "SoftwareVersions", "InstanceCreationDate", "InstanceCreationTime"),
)
"""What a structure set repeats from its images."""


class _Region(NamedTuple):
    number: int
    name: str
    drawing: Drawing
    frame: str | None
    is_external: bool
    images: int
    """How many images the set lists for its frame."""


def read_structures(path: str | os.PathLike[str], volume: Volume) -> dict[str, Bool[np.ndarray, "i j k"]]:
    """The structures of an RTSTRUCT by name, each as a boolean array on the grid of `volume`.

    `path` can also be a folder, whose structure sets are read together. Points and open contours are left
    out. A structure set of another frame of reference than the volume's is refused.
    """
    masks = {name: each.on(volume.grid) for name, each in read_contours(path, volume).items()}
    if missing := [name for name, mask in masks.items() if not mask.any()]:
        warn(f"{path}: no voxel of the image ({volume.grid}) lies in {', '.join(missing)}")
    return masks


def read_contours(path: str | os.PathLike[str], volume: Volume) -> dict[str, Structure]:
    """`read_structures`, before they are put on a grid."""
    return {name: structure for name, (_, structure) in _read(Path(path), volume).items()}


def read_body(path: Path, images: Sequence[Volume]) -> Volume:
    """The body contour of a structure set, as a mask on the first image in whose frame it was drawn."""
    frames = {region.frame for file in files_of(path, "RTSTRUCT") for region in _regions(file)}
    volume = next((each for each in images if each.frame in frames), images[0])
    found = _read(path, volume)
    bodies = [name for name, (region, _) in found.items() if region.is_external]
    bodies = bodies or [name for name in found if _BODY_NAME.fullmatch(name)]
    if len(bodies) != 1:
        raise InputError(
            f"{path} must hold one body contour to serve as the mask, of the type EXTERNAL or with a name "
            f"such as Body, but holds {', '.join(bodies or found)}"
        )
    return Volume(found[bodies[0]][1].on(volume.grid), volume.affine, frame=volume.frame)


def write_structure_set(
    path: Path, image: Dataset, instances: Sequence[str], masks: Mapping[str, Volume]
) -> None:
    """Masks on a series' grid, given one of its images and all their UIDs. The first is the body."""
    written, images = _empty_set(image, instances, "own")
    frame = written.FrameOfReferenceUID
    items = []
    for number, (name, mask) in enumerate(masks.items(), 1):
        region = _item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        region.ROIGenerationAlgorithm = "AUTOMATIC"
        drawing = _item(ReferencedROINumber=number, ROIDisplayColor=list(_COLOURS[(number - 1) % 3]))
        if contours := [_contour(points, images[index]) for index, points in trace_contours(mask)]:
            drawing.ContourSequence = contours
        kind = _item(ObservationNumber=number, ReferencedROINumber=number, ROIInterpreter="")
        kind.RTROIInterpretedType = "EXTERNAL" if number == 1 else "CONTROL"
        items.append((region, drawing, kind))
    sequences = map(list, zip(*items, strict=True))
    written.StructureSetROISequence, written.ROIContourSequence, written.RTROIObservationsSequence = sequences
    written.save_as(path, enforce_file_format=True)


def drawn_on(files: Iterable[Path], frame: str | None) -> list[Path]:
    """The structure sets that others drew in this frame of reference, or in any if it is None."""
    found = []
    for path in files:
        with contextlib.suppress(InputError), opened(path) as each:
            if each.get("Modality") == "RTSTRUCT" and each.get("ManufacturerModelName") != _MODEL_NAME:
                frames = {
                    frame_digest(roi.get("ReferencedFrameOfReferenceUID", ""))
                    for roi in each.StructureSetROISequence
                }
                found += [path] * (frame is None or frame in frames)
    return found


def carry_structure_set(
    source: Path, path: Path, image: Dataset, instances: Sequence[str], axial: Volume
) -> None:
    """A copy of a set that was drawn in the series' frame of reference, which refers to the series' images.

    Contours that lie on its slices keep every point. Other structures are cut anew along the slices.
    """
    written, images = _empty_set(image, instances, file_digest(source))
    structures = {region.number: each for region, each in _read(source, axial, may_be_empty=True).values()}
    to_slice = np.linalg.inv(axial.affine)[2]
    with opened(source) as drawn:
        for sequence in "StructureSetROISequence", "RTROIObservationsSequence":
            for item in drawn.get(sequence, ()):
                item.decode()  # the names, from the set's own character set
        regions = {
            each.ROINumber: each
            for each in drawn.StructureSetROISequence
            if len({frame_digest(each.get("ReferencedFrameOfReferenceUID", "")), axial.frame} - {None}) < 2
        }
        written.StructureSetROISequence = list(regions.values())
        for keyword in "ROIContourSequence", "RTROIObservationsSequence":
            kept = [each for each in drawn.get(keyword, ()) if each.ReferencedROINumber in regions]
            setattr(written, keyword, kept)
        drawings = {each.ReferencedROINumber: each for each in written.ROIContourSequence}
        for number, region in regions.items():
            region.ReferencedFrameOfReferenceUID = written.FrameOfReferenceUID
            contours, recut = drawings.get(number, Dataset()).get("ContourSequence", ()), False
            for contour in contours:
                text = (contour.get_item(_POINTS).value or b"").strip(b" \0").split(b"\\")
                places = np.array(text, float).reshape(-1, 3) * _TO_LPS @ to_slice[:3] + to_slice[3]
                index = int(np.clip(np.rint(places.mean()), 0, len(images) - 1))
                contour.ContourImageSequence = [images[index]]
                recut |= np.abs(places - index).max() * axial.grid.spacing[2] > _ON_SLICE_MM
            if recut and (structure := structures.get(number)):
                traced = trace_contours(Volume(structure.on(axial.grid), axial.affine))
                drawings[number].ContourSequence = [
                    _contour(points, images[index]) for index, points in traced
                ]
        written.StructureSetLabel = drawn.get("StructureSetLabel") or "Contours"
        written.SeriesDescription, written.SpecificCharacterSet = "Contours from the MR", "ISO_IR 192"
        written.PredecessorStructureSetSequence = [
            _item(ReferencedSOPClassUID=drawn.SOPClassUID, ReferencedSOPInstanceUID=drawn.SOPInstanceUID)
        ]
    written.save_as(path, enforce_file_format=True)


def _empty_set(image: Dataset, instances: Sequence[str], kind: str) -> tuple[Dataset, list[Dataset]]:
    """A structure set of a series, and a reference to each of its images."""
    images = [
        _item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=each) for each in instances
    ]
    written = _item(**{keyword: str(image.get(keyword) or "") for keyword in _SHARED if keyword in image})
    series = _item(SeriesInstanceUID=image.SeriesInstanceUID, ContourImageSequence=images)
    written.SeriesNumber = image.SeriesNumber + 1
    study = _item(ReferencedSOPInstanceUID=written.StudyInstanceUID, RTReferencedSeriesSequence=[series])
    study.ReferencedSOPClassUID = "1.2.840.10008.3.1.2.3.1"  # what the standard has for a study here
    frame = written.FrameOfReferenceUID
    written.ReferencedFrameOfReferenceSequence = [
        _item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
    ]
    written.SOPClassUID, written.Modality, written.OperatorsName = uid.RTStructureSetStorage, "RTSTRUCT", ""
    written.SOPInstanceUID = uid_of(image.SeriesInstanceUID, kind)
    written.SeriesInstanceUID, written.ManufacturerModelName = uid_of(written.SOPInstanceUID), _MODEL_NAME
    written.StructureSetLabel, written.SeriesDescription = "Synthetic CT", "Structures of the synthetic CT"
    written.StructureSetDate = written.InstanceCreationDate
    written.StructureSetTime = written.InstanceCreationTime
    written.ApprovalStatus = "UNAPPROVED"
    written.file_meta = FileMetaDataset()
    written.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian  # explicit VR limits a contour to 64 kB
    return written, images


def _item(**values: Any) -> Dataset:
    item = Dataset()
    item.update(values)  # pyright: ignore[reportArgumentType]
    return item


def _contour(points: Contour, image: Dataset) -> Dataset:
    """The points go in and out as text, since pydicom would make an object of each number."""
    item = _item(ContourImageSequence=[image], ContourGeometricType="CLOSED_PLANAR")
    item.NumberOfContourPoints = len(points)
    text = "\\".join(f"{number:z.4f}" for number in (points * _TO_LPS).ravel().tolist()).encode()
    text += b" " * (len(text) % 2)
    item[_POINTS] = RawDataElement(_POINTS, "DS", len(text), text, 0, True, True)
    item.set_original_encoding(True, True, item._character_set)
    return item


def _read(path: Path, volume: Volume, may_be_empty: bool = False) -> dict[str, tuple[_Region, Structure]]:
    sets = [_regions(file) for file in files_of(path, "RTSTRUCT")]
    if not any(sets) and not may_be_empty:
        raise InputError(f"{path} holds no structure with closed contours")
    frames = {None, volume.frame} if volume.frame else {each.frame for drawn in sets for each in drawn}
    if len(frames - {None}) > 1:
        raise InputError(f"{path} has structures in several frames of reference, and the image states none")
    found = {}
    for drawn in sets:
        regions = [each for each in drawn if each.frame in frames]
        if regions and (others := [each.name for each in drawn if each.frame not in frames]):
            warn(f"{path}: left out {', '.join(others)}, drawn in another frame of reference")
        images = max((each.images for each in regions), default=0)
        structures = stack_contours([each.drawing for each in regions], volume.grid, images)
        for region, structure in zip(regions, structures, strict=True):
            names = region.name, *(f"{region.name} ({count + 2})" for count in range(len(found)))
            found[next(name for name in names if name not in found)] = region, structure
    if any(sets) and not found:
        raise InputError(
            f"{path} was drawn in another DICOM frame of reference than the image's, so it belongs to "
            "another patient or to an examination that is not registered to this one"
        )
    return found


def _regions(path: Path) -> list[_Region]:
    with opened(path) as dataset:
        drawn, used = dict[int, list[Dataset]](), set()
        for item in dataset.get("ROIContourSequence", ()):
            drawn.setdefault(int(item.ReferencedROINumber), []).append(item)
            used.update(image for each in item.get("ContourSequence", ()) for image in _images(each))
        external = [
            each.ReferencedROINumber
            for each in dataset.get("RTROIObservationsSequence", ())
            if each.get("RTROIInterpretedType") == "EXTERNAL"
        ]
        images = {
            frame.get("FrameOfReferenceUID"): _images(series)
            for frame in dataset.get("ReferencedFrameOfReferenceSequence", ())
            for study in frame.get("RTReferencedStudySequence", ())
            for series in study.get("RTReferencedSeriesSequence", ())
        }
        regions, listed = [], dataset.get("StructureSetROISequence", ())
        if len({int(each.ROINumber) for each in listed}) < len(listed):
            raise InputError(f"{path} gives two structures one ROINumber, so they cannot be told apart")
        for each in listed:
            number, frame = int(each.ROINumber), each.get("ReferencedFrameOfReferenceUID", "")
            name, own = str(each.get("ROIName") or f"ROI {number}").strip(), images.get(frame, [])
            # Some programs list only the images that have contours, which shows no gap.
            places = {} if used.issuperset(own) else {image: place for place, image in enumerate(own)}
            if drawing := _drawing(drawn.get(number, []), places, f"{path}: {name}"):
                regions.append(
                    _Region(number, name, drawing, frame_digest(frame), number in external, len(own))
                )
        return regions


def _images(item: Dataset) -> list[str]:
    return [each.get("ReferencedSOPInstanceUID") for each in item.get("ContourImageSequence", ())]


def _drawing(items: list[Dataset], places: Mapping[str, int], name: str) -> Drawing | None:
    """The closed contours of one structure, if it has any."""
    contours, kinds, thickness, slices = [], set(), [], []
    for item in items:
        planes = (item.get("SourcePixelPlanesCharacteristicsSequence") or [Dataset()])[0]
        for contour in item.get("ContourSequence", ()):
            kind, raw = str(contour.get("ContourGeometricType")).strip().upper(), contour.get_item(_POINTS)
            if kind not in _CLOSED + _OPEN:
                raise InputError(f"{name} has a contour of the unknown ContourGeometricType {kind}")
            kinds.add(kind)
            if kind in _CLOSED and raw and (text := (raw.value or b"").strip(b" \0")):
                points = np.asarray_chkfinite(text.split(b"\\"), float).reshape(-1, 3)
                if len(points) < int(contour.get("NumberOfContourPoints") or 0):
                    raise InputError(f"{name} has a contour with fewer points than it states")
                slab = max(float(contour.get("ContourSlabThickness") or 0), 0)
                offset = np.array((contour.get("ContourOffsetVector") if slab else None) or 0, float)
                contours.append((points + offset) * _TO_LPS)
                slices += [places[each] for each in _images(contour)[:1] if each in places]
                thickness.append(slab or abs(float(planes.get("SpacingBetweenSlices") or 0)))
    if max(map(len, contours), default=0) < 3:
        return None
    if (exclusive := _CLOSED[2] in kinds) and _CLOSED[0] in kinds:
        raise InputError(f"{name} mixes {_CLOSED[0]} and {_CLOSED[2]} contours, so its holes are unknown")
    if kinds.intersection(_OPEN[1:]):
        warn(f"{name} also has open contours, which enclose nothing and are left out")
    stated = thickness if all(thickness) else (), slices if len(slices) == len(contours) else ()
    if not (drawing := Drawing(contours, exclusive, *stated)).is_stack:
        warn(f"{name} is left out, as its contours do not lie in parallel planes")
        return None
    return drawing
