"""Doses from a planning system (RTDOSE), or in any other format of volumes."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsct.core.errors import InputError, about
from jaxsct.io.formats.dicom import rtdose
from jaxsct.io.formats.dicom.datasets import files_of
from jaxsct.io.formats.dicom.files import dicom_files, is_dicom
from jaxsct.io.formats.dicom.rtdose import ALL, ANY_GROUP, COURSE, PLAN, SESSION, Beam, Label, Part
from jaxsct.io.formats.volumes import read_volume, volume_stem
from jaxsct.volumes.grids import Volume, reorient

_ROUNDING = 0.01
"""By how much of its maximum a total may differ from the sum of its beams."""


class Dose(NamedTuple):
    """What `read_dose` returns: the dose as a `Volume`, and what its files say of it."""

    volume: Volume
    unit: str
    """Gy, or relative; empty where the file does not say."""
    patient: str
    """DICOM's PatientID, if any."""


class Summed(NamedTuple):
    """A dose, and what it is of."""

    volume: Volume
    label: Label = Label()
    whole: bool | None = None
    """Whether it holds all its plan's beams, if anything shows that."""
    words: str = "a volume that does not say what it is of"


def read_dose(path: str | os.PathLike[str]) -> Dose:
    """The dose in an RTDOSE file, in a folder of them, or in any volume.

    From a folder it takes the dose of the whole plan or, if there is none, the sum in which each beam counts
    once. If the RTPLAN is there too, none of its beams may be missing.
    """
    volume, label, *_ = read_summed(Path(path))
    return Dose(volume, label.unit, label.patient)


def read_summed(path: Path) -> Summed:
    if volume_stem(path):
        volume = read_volume(path)
        if volume.data.ndim > 3 or np.iscomplexobj(volume.data) or not np.isfinite(volume.data).all():
            raise InputError(f"{path} must hold one finite, real dose for each voxel")
        return Summed(replace(volume, data=volume.data.astype(np.float32, copy=False)))
    if not (parts := rtdose.read_parts(files_of(path, "RTDOSE"))):
        raise InputError(f"{path} holds no grid of doses, only DVHs or points; export the dose itself")
    if len({(each.label.plans, each.label.patient, each.volume.frame) for each in parts}) > 1:
        raise InputError(f"{path} holds the doses of several plans; name one file, or give each a folder")
    plan = rtdose.find_plan(_beside(path), parts[0].label.plans)
    planned = plan.beams if plan else {}
    known = {beam for each in parts for beam in each.label.beams if beam.number != ALL}.union(planned)
    if plan and len(parts) > 1 and (foreign := [each for each in known if each.number not in plan.numbers]):
        raise InputError(f"{path} holds a dose of {_named(foreign, planned)}, which its RTPLAN does not have")
    spans = {each.label.span for each in parts if each.volume.data.any()}  # a total may be left empty
    span = next((each for each in (PLAN, COURSE, SESSION) if each in spans), None)
    parts = [_spelt_out(each, known) for each in parts if span in (None, each.label.span)]
    with about(path):
        parts = _each_beam_once(parts) if len(parts) > 1 else parts
    label = parts[0].label._replace(beams=_beams_of(parts))
    missing = known - label.beams if label.beams else set()
    if missing and path.is_dir():
        raise InputError(f"{path} lacks the dose of {_named(missing, planned)}; export the plan's dose")
    whole = span == PLAN or (not missing if planned and label.beams else None)
    words = f"the {label.quantity} dose".replace("  ", " ") + f" of {label.span}" * bool(label.span)
    words += f" of {_named(label.beams, planned)}" * bool(label.beams)
    words += f", summed from {len(parts)} doses" * (len(parts) > 1)
    words += f'; the plan is "{plan.name}"' if plan else "; its RTPLAN was not found"
    return Summed(replace(parts[0].volume, data=sum(each.volume.data for each in parts)), label, whole, words)


def check_comparable(first: Summed, second: Summed, both: str) -> bool:
    """Refuse doses of different things. False is for those that could still be of different beams."""
    one, other = first.label, second.label
    if len({one.unit, other.unit} - {""}) > 1:
        raise InputError(f"{both} cannot be compared: one dose is in Gy, and the other is relative")
    one_grid = reorient(second.volume, first.volume.affine).grid.matches(first.volume.grid)
    if len({first.volume.frame, second.volume.frame} - {None}) > 1 and not one_grid:
        raise InputError(
            f"{both} have different DICOM frames of reference and grids, so their positions cannot be "
            "compared; export the true CT with jaxsct export dicom --true-ct, and compute the plan on that"
        )
    if len({one.patient, other.patient} - {""}) > 1 and first.volume.frame != second.volume.frame:
        raise InputError(f"{both} are of different patients, {one.patient} and {other.patient}")
    spans = {COURSE if each.span == PLAN else each.span for each in (one, other)}
    alike = (
        "" in spans or (one.span, one.beams) == (other.span, other.beams) or (first.whole and second.whole)
    )
    # Without its RTPLAN, a fraction group or a sum of beams may well be all of a plan. Two lists must agree.
    lists = [min(each.beams).number == ALL for each in (one, other) if each.beams]
    unproven = len(set(lists)) == len(lists) and _may_be_whole(first) and _may_be_whole(second)
    if len(spans - {""}) > 1 or len({one.quantity, other.quantity} - {""}) > 1 or not (alike or unproven):
        raise InputError(f"{both} cannot be compared. One is {first.words}. The other is {second.words}")
    return bool(alike)


def _beside(path: Path) -> Iterator[Path]:
    """The files among which a dose's plan may be. An export by series gives it a folder of its own."""
    folder = path if path.is_dir() else path.parent
    yield from dicom_files(path) if path.is_dir() else filter(is_dicom, folder.iterdir())
    for other in filter(Path.is_dir, folder.resolve().parent.glob("*[Rr][Tt][Pp][Ll][Aa][Nn]*")):
        yield from dicom_files(other)


def _may_be_whole(dose: Summed) -> bool:
    several = len(dose.label.beams) > 1 or any(each.number == ALL for each in dose.label.beams)
    return several if dose.whole is None else dose.whole


def _spelt_out(part: Part, known: Collection[Beam]) -> Part:
    """A whole fraction group as its beams, if any are known."""
    beams = frozenset(each for each in known if {Beam(each.group, ALL), ANY_GROUP} & part.label.beams)
    return part._replace(label=part.label._replace(beams=beams or part.label.beams))


def _beams_of(parts: list[Part]) -> frozenset[Beam]:
    return frozenset(beam for each in parts for beam in each.label.beams)


def _each_beam_once(parts: list[Part]) -> list[Part]:
    """The parts to add. One whose beams are already counted must be their sum, or be left empty."""
    if len({each.label[:3] for each in parts}) > 1 or parts[0].label.span not in (COURSE, SESSION):
        raise InputError("it holds several doses that are not parts of one; name one file, or keep only one")
    if parts[0].label.span == SESSION and len({each.group for each in _beams_of(parts)}) > 1:
        raise InputError("it holds single fractions of several fraction groups, which add up to no treatment")
    if parts[0].label.unit == "relative":
        raise InputError("relative doses cannot be added; export them in Gy, or export the dose of the plan")
    if not all(each.volume.grid.matches(parts[0].volume.grid) for each in parts):
        raise InputError("the beams' doses lie on different grids; export the dose of the plan")
    chosen: list[Part] = []
    for part in sorted(parts, key=lambda each: len(each.label.beams)):
        if not (beams := part.label.beams):
            raise InputError(f"{part.path.name} does not say which beams it is of, so it cannot be added")
        rivals, dose = [each for each in chosen if each.label.beams & beams], part.volume.data
        excess = (dose - sum(each.volume.data for each in rivals)) / (dose.max() or np.inf)
        if not rivals or (_beams_of(rivals) < beams and dose.any() and excess.min() > -_ROUNDING):
            chosen = [each for each in chosen if not each.label.beams & beams] + [part]
        elif np.abs(excess).max() > _ROUNDING:
            raise InputError(
                f"{part.path.name} and {rivals[0].path.name} hold several doses of one beam, which do not "
                "agree; name one file, or keep one dose of each beam"
            )
    return chosen


def _named(beams: Collection[Beam], planned: dict[Beam, str]) -> str:
    several = len({each.group for each in (*beams, *planned)}) > 1
    names = []
    for beam in sorted(beams):
        group, name = f"group {beam.group or '?'}", planned.get(beam)
        own = f"beam {beam.number}" + f" of {group}" * several + f" ({name})" * bool(name)
        names.append(f"fraction {group}" if beam.number == ALL else own)
    return ", ".join(names)
