"""The files of doses (RTDOSE) and of their plan (RTPLAN). See PS3.3, sections C.8.8.3 and C.8.8.13."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset
from scipy.interpolate import make_interp_spline

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.datasets import opened, stored_values
from jaxsct.io.formats.dicom.frames import frame_digest
from jaxsct.io.limits import check_size
from jaxsct.volumes.grids import RAS_TO_LPS, Volume

PLAN, COURSE, SESSION = "the plan", "all fractions", "one fraction"
ALL = -1
_MEANINGS = {
    "DoseUnits": {"GY": "Gy", "RELATIVE": "relative"},
    "DoseType": {"PHYSICAL": "physical", "EFFECTIVE": "effective"},
    "DoseSummationType": {
        **dict.fromkeys(("PLAN", "PLAN_OVERVIEW"), PLAN),
        **dict.fromkeys(("FRACTION", "BEAM", "BRACHY"), COURSE),
        **dict.fromkeys(("FRACTION_SESSION", "BEAM_SESSION", "BRACHY_SESSION"), SESSION),
        **{"CONTROL_POINT": "control points", "MULTI_PLAN": "several plans", "RECORD": "a treatment record"},
    },
}
"""Any other value is refused: ERROR is a difference of doses, and CODED can be any quantity."""
_WITHOUT_DOSE = "SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM"
_PLACE = "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"


class Beam(NamedTuple):
    """Or an application setup of brachytherapy."""

    group: int
    """Its fraction group, or 1 if that is not stated."""
    number: int
    """Or `ALL`, for the whole group."""


ANY_GROUP = Beam(0, ALL)
"""A fraction group that does not say which it is may hold any beam."""


class Label(NamedTuple):
    """What a dose is of. A text is empty where the file does not say."""

    unit: str = ""
    quantity: str = ""
    span: str = ""
    patient: str = ""
    plans: tuple[str, ...] = ()
    beams: frozenset[Beam] = frozenset()


class Part(NamedTuple):
    path: Path
    label: Label
    volume: Volume


class Plan(NamedTuple):
    name: str
    beams: dict[Beam, str]
    """The names of those that give dose."""
    numbers: set[int]
    """Of all, with the fields for set-up and imaging."""


def read_parts(files: Iterable[Path]) -> list[Part]:
    """The doses in these files. A copy counts once, and single planes with one label are stacked."""
    alike, parts = defaultdict[Label, dict](dict), []
    for file in files:
        with opened(file) as image:
            # A file may hold only DVHs, dose points or isodose curves.
            if "PixelData" in image or (image.get("Rows") and "DVHSequence" not in image):
                label, volume = _label(file, image), _volume(file, image)
                # Anonymisers can give all files one UID.
                key = image.get("SOPInstanceUID"), volume.affine.tobytes(), hash(volume.data.tobytes())
                alike[label].setdefault(key, Part(file, label, volume))
    for same in alike.values():
        planes = [each for each in same.values() if each.volume.data.shape[2] == 1]
        parts += [_stacked(planes)] if len(planes) == len(same) > 1 else same.values()
    return parts


def find_plan(files: Iterable[Path], uids: tuple[str, ...]) -> Plan | None:
    for file in files if len(uids) == 1 else ():
        with contextlib.suppress(InputError), opened(file) as plan:  # another file's damage does not matter
            if plan.get("Modality") == "RTPLAN" and plan.get("SOPInstanceUID") in uids:
                fields = plan.get("BeamSequence") or plan.get("IonBeamSequence", ())
                names = {each.BeamNumber: str(each.get("BeamName") or "") for each in fields}
                listed = dict(_beams(plan.get("FractionGroupSequence", ())))
                idle = {
                    each.BeamNumber for each in fields if each.get("TreatmentDeliveryType") in _WITHOUT_DOSE
                }
                beams = {
                    beam: names.get(beam.number, "")
                    for beam, item in listed.items()
                    if item.get("BeamMeterset") != 0 and beam.number not in idle
                }
                name = str(plan.get("RTPlanLabel") or plan.get("RTPlanName") or "")
                return Plan(name, beams, idle | {each.number for each in listed})
    return None


def _group(item: Dataset) -> int:
    return int(item.get("FractionGroupNumber", item.get("ReferencedFractionGroupNumber")) or 1)


def _beams(groups: Iterable[Dataset]) -> Iterator[tuple[Beam, Dataset]]:
    for group in groups:
        for kind in "Beam", "BrachyApplicationSetup":
            for item in group.get(f"Referenced{kind}Sequence", ()):
                yield Beam(_group(group), int(item[f"Referenced{kind}Number"].value)), item


def _label(path: Path, image: Dataset) -> Label:
    stated = {keyword: str(image.get(keyword) or "").strip().upper() for keyword in _MEANINGS}
    for keyword, value in stated.items():
        if value and value not in _MEANINGS[keyword]:
            raise InputError(
                f"{path} has the {keyword} {value}, but only {', '.join(_MEANINGS[keyword])} can be read"
            )
    unit, quantity, span = (_MEANINGS[keyword].get(value, "") for keyword, value in stated.items())
    plans = image.get("ReferencedRTPlanSequence", ())
    groups = [each for plan in plans for each in plan.get("ReferencedFractionGroupSequence", ())]
    uids = tuple(str(each.get("ReferencedSOPInstanceUID", "")) for each in plans)
    beams = dict(_beams(groups if span != PLAN else ()))
    for item in beams.values():
        for points in item.get("ReferencedControlPointSequence", ()):
            span += f" {points.ReferencedStartControlPointIndex} to {points.ReferencedStopControlPointIndex}"
    if stated["DoseSummationType"].startswith("FRACTION"):
        beams = [Beam(_group(each), ALL) for each in groups] or [ANY_GROUP]
    return Label(unit, quantity, span, str(image.get("PatientID") or ""), uids, frozenset(beams))


def _volume(path: Path, image: Dataset) -> Volume:
    for keyword in "PixelData", "DoseGridScaling", *_PLACE:
        if image.get(keyword) in (None, ""):
            raise InputError(f"{path} lacks {keyword}, so it is truncated or is no grid of doses")
    check_size(path, (image.Columns, image.Rows, int(image.get("NumberOfFrames") or 1)))
    stored = stored_values(path)
    if image.DoseGridScaling <= 0 and stored.any():
        raise InputError(f"{path} has a DoseGridScaling of {image.DoseGridScaling}, which must be above 0")
    data = (stored * float(image.DoseGridScaling)).astype(np.float32)
    affine, directions = np.eye(4), np.array(image.ImageOrientationPatient, float).reshape(2, 3)
    affine[:3, :2] = directions.T * np.array(image.PixelSpacing, float)[::-1]
    affine[:3, 2], affine[:3, 3] = np.cross(directions[0], directions[1]), image.ImagePositionPatient
    step = float(image.get("SliceThickness") or 1)
    if len(data) > 1:
        heights = np.array(image.get("GridFrameOffsetVector") or 0, float, ndmin=1)[: len(data)]
        if len(heights) < len(data) or abs(np.sign(np.diff(heights)).sum()) < len(data) - 1:
            raise InputError(f"{path} does not give the position of each of its planes, in order")
        if abs(heights[0]) > 0.01:  # then they are the planes' z, whichever way the normal points
            if abs(heights[0] - affine[2, 3]) > 0.1 or abs(affine[2, 2]) < 0.9999:
                raise InputError(f"{path}: GridFrameOffsetVector starts neither at 0 nor at the first z")
            heights *= np.sign(affine[2, 2])
        heights -= heights[0]
        count = round(abs(heights[-1]) / np.abs(np.diff(heights)).min()) + 1
        check_size(path, (*data.shape[1:], count))
        step = heights[-1] / (count - 1)
        if not np.allclose(heights / step, np.arange(len(data)), atol=0.02):
            data = make_interp_spline(heights / step, data, 1)(np.arange(count)).astype(np.float32)
    affine[:3, 2] *= step
    return Volume(data.T, RAS_TO_LPS @ affine, frame=frame_digest(image.get("FrameOfReferenceUID", "")))


def _stacked(planes: list[Part]) -> Part:
    normal = planes[0].volume.affine[:3, 2]
    first, *_, last = planes = sorted(planes, key=lambda each: each.volume.affine[:3, 3] @ normal)
    affine = first.volume.affine.copy()
    affine[:, 2] = (last.volume.affine - affine)[:, 3] / (len(planes) - 1)
    corners = np.array([each.volume.grid.corners for each in planes])
    if (
        len({each.volume.data.shape for each in planes}) > 1
        or np.abs(corners - np.linspace(corners[0], corners[-1], len(planes))).max() > 0.1
        or np.ptp(corners[-1] - corners[0], axis=0).max() > 0.1
        or abs(affine[:3, 2] @ normal) < 0.01
    ):
        raise InputError(
            f"the planes of dose in {first.path.parent} are not evenly stacked: one is missing or repeated, "
            "or they are of several doses; export the dose as one file"
        )
    data = np.concatenate([each.volume.data for each in planes], 2)
    return first._replace(volume=replace(first.volume, data=data, affine=affine))
