"""`jaxsct prepare`: read, register, write and draw each raw patient in turn."""

import os
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsct.core.errors import FlagWarning, InputError, warn
from jaxsct.core.progress import Progress, silently
from jaxsct.io.atomic import locked
from jaxsct.io.cohort.channels import list_channels
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.lazy import list_patients
from jaxsct.io.cohort.patients import load_unregistered
from jaxsct.io.cohort.prepared import (
    check_replaceable,
    check_same_patient,
    fingerprints,
    is_complete,
    read_record,
    write_prepared,
)
from jaxsct.io.digests import textures
from jaxsct.io.formats.dicom.files import is_dicom
from jaxsct.report.figure import write_overlay
from jaxsct.sct.patient import Patient
from jaxsct.sct.preparation import Alignment, prepare_patient
from jaxsct.volumes.grids import Volume, shrink

_COARSE_MM, _CLEARLY_BETTER = 3.0, 1.1


class Prepared(NamedTuple):
    records: dict[str, dict[str, Any]]
    """For each patient who was written, the `alignment` (None without a CT) and its `flags`."""
    failures: dict[str, str]
    """Why each other patient was not."""


def prepare_cohort(
    raw: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    register: bool = True,
    correct_bias: bool = False,
    spacing: float | None = None,
    ct_offset: float | None = None,
    transform: str | os.PathLike[str] | None = None,
    invert_transform: bool = False,
    overwrite: bool = False,
    progress: Progress = silently,
) -> Prepared:
    """Write `out/<patient>/` and `out/overview/<patient>.png`. One bad patient does not stop the others.

    Patients whom an earlier run finished, from the same files and with the same settings, are kept. Each flag
    is a `FlagWarning`.

    Args:
        transform: A registration to use in place of jaxsct's own. It is a name or a pattern within each
            patient's folder, a path with `{patient}` in it, or for one patient any file.
        invert_transform: The transform was made with the CT fixed, not the MR.
        overwrite: Replace a patient who was prepared from another MR.
    """
    raw, out = Path(raw), Path(out)
    if spacing is not None and not 0 < spacing < float("inf"):
        raise InputError(f"the spacing must be above 0 mm, not {spacing:g}")
    if raw.is_dir() and out.resolve().is_relative_to(raw.resolve()):
        raise InputError(f"{out} lies within the input {raw}; choose an output outside it")
    patients = list_patients(raw)
    if transform is not None:
        patients = [_with_transform(each, os.fspath(transform), len(patients) == 1) for each in patients]
    settings = {"register": register, "correct_bias": correct_bias, "spacing": spacing}
    sources = {
        each.name: {**settings, "ct_offset": ct_offset, "inputs": fingerprint}
        | ({"invert_transform": True} if invert_transform else {})
        for each, fingerprint in zip(patients, fingerprints(patients), strict=True)
    }
    pictures = {each.name: out / "overview" / f"{each.name}.png" for each in patients}
    pending = [
        each
        for each in patients
        if not (is_complete(out / each.name, sources[each.name]) and pictures[each.name].exists())
    ]
    inputs = raw, *(path for each in patients for _, path in each.volumes)
    check_replaceable((out / files.name for files in pending), inputs)

    failures = {}
    for done, files in enumerate(pending):
        progress("Preparing", done, len(pending))
        try:
            _prepare(files, out / files.name, pictures[files.name], sources[files.name], settings, overwrite)
        except InputError as error:
            failures[files.name] = str(error)
    progress("Preparing", len(pending), len(pending))
    records = {each.name: read_record(out / each.name) for each in patients if each.name not in failures}
    if any(record["alignment"] for record in records.values()):
        for name in (name for name, record in records.items() if not record["alignment"]):
            warn(f"patient {name} has no CT, so can be predicted but not trained on")
    for name, record in records.items():
        if record["flags"]:
            message = f"patient {name} is poorly registered: {'; '.join(record['flags'])}"
            warnings.warn(message, FlagWarning, stacklevel=2)
    return Prepared(records, failures)


def _with_transform(files: PatientFiles, pattern: str, alone: bool) -> PatientFiles:
    """A transform's name may begin with mr, and it is no channel. A missing one fails only its patient."""
    path = Path(pattern.replace("{patient}", files.name))
    within = sorted(files.folder.glob(str(path))) if files.folder and not path.is_absolute() else []
    if not within and not alone and "{patient}" not in pattern:
        if path.exists():
            raise InputError(
                f"{path} can register only one patient; write {{patient}} in its name for each one's own"
            )
        path = (files.folder or Path()) / path
    found = {each.resolve() for each in within or [path]}
    others = tuple(
        each for each in files.volumes if each[0] != "transform" and each[1].resolve() not in found
    )
    return replace(files, volumes=others + tuple(("transform", each) for each in sorted(found)))


def _prepare(
    files: PatientFiles,
    folder: Path,
    picture: Path,
    source: dict[str, Any],
    settings: dict[str, Any],
    overwrite: bool,
) -> None:
    channels = list_channels(files)
    if not channels:
        raise InputError(f"patient {files.name} has no MR: expected a volume or a DICOM folder named mr*")
    patient, ct, ct_mask = load_unregistered(files, channels, source["ct_offset"])
    scans = textures(Volume(patient.mr, patient.affine))
    if ct is not None and (given := files.find("transform")):
        invert = "invert_transform" in source
        patient, alignment, flags = _prepare_as_given(patient, ct, ct_mask, given, invert, settings)
    else:
        patient, alignment = prepare_patient(patient, ct, ct_mask=ct_mask, **settings)
        flags = list(alignment.flags) if alignment else []
    record, title = {"source": source, "scans": scans, "alignment": None, "flags": flags}, patient.name
    if alignment:
        record["alignment"] = asdict(alignment) | {"transform": alignment.transform.tolist()}
        title += f": CT moved by {alignment.shift_mm:.1f} mm and {alignment.turn_degrees:.1f}°"
        title += f". POOR: {flags[0]}" if flags else ""
    with locked(folder.parent):
        if not overwrite:
            check_same_patient(folder, source, scans)
        write_prepared(folder, patient, record, picture)
        write_overlay(picture, patient, title)


def _prepare_as_given(
    patient: Patient, ct: Volume, ct_mask: Volume | None, path: Path, invert: bool, settings: dict[str, Any]
) -> tuple[Patient, Alignment, list[str]]:
    from jaxsct.io.formats.transforms import read_transform

    mr = Volume(patient.mr[..., 0], patient.affine, frame=patient.frame)
    transform = read_transform(path, mr, ct, invert=invert)
    moved, mask = (each and transform.moved(each, mr.grid) for each in (ct, ct_mask))
    prepared, fit = prepare_patient(patient, moved, ct_mask=mask, **settings | {"register": False})
    assert fit is not None
    flags = list(fit.flags)
    if not is_dicom(path):  # only a DICOM object says which way it leads
        coarse = shrink(mr, _COARSE_MM)
        other = read_transform(path, coarse, ct, invert=not invert)
        if other.agreement(coarse, ct) > _CLEARLY_BETTER * transform.agreement(coarse, ct):
            advice = "leave out" if invert else "use"
            flags.insert(0, f"the transform fits better the other way round, so {advice} --invert-transform")
    return prepared, fit.after(np.linalg.inv(transform.nearest_matrix()), mr.grid), flags
