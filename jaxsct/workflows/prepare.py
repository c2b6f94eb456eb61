"""`jaxsct prepare`: read, register, write and draw each raw patient in turn."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.core.findings import Finding, warn_of
from jaxsct.core.progress import Progress, silently
from jaxsct.io.cohort.channels import list_channels
from jaxsct.io.cohort.images import read_pet
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.lazy import has_synthetic_ct, list_patients, patient_digest
from jaxsct.io.cohort.patients import load_unregistered
from jaxsct.io.cohort.prepared import RECORD, pair_findings, read_record, write_prepared
from jaxsct.io.cohort.sources import header_flags
from jaxsct.io.digests import textures
from jaxsct.io.formats.dicom.files import is_dicom
from jaxsct.io.formats.transforms import read_transform
from jaxsct.io.outputs import output_folder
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

    @property
    def findings(self) -> list[Finding]:
        return [each for name, record in self.records.items() for each in pair_findings(name, record)]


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
        overwrite: Replace a patient who was prepared from another MR, or whose files were edited.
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
    options = settings | {"ct_offset": ct_offset} | ({"invert_transform": True} if invert_transform else {})
    inputs = [raw, *(path for each in patients for _, path in each.volumes)]
    holders = {each for path in map(Path.resolve, inputs) for each in (path, *path.parents)}
    for folder in (out / each.name for each in patients if (out / each.name).resolve() in holders):
        raise InputError(f"{folder} holds inputs and would be overwritten; choose another output")

    prepared = Prepared({}, {})
    for done, files in enumerate(patients):
        progress("Preparing", done, len(patients))
        try:
            source, home = options | {"inputs": patient_digest(files)}, out / files.name
            earlier = read_record(home)
            outputs = _picture(out, files.name), *map(home.joinpath, earlier.get("files", ()))
            if earlier.get("source") != source or not all(map(Path.exists, outputs)):
                _prepare(files, out, source, settings, overwrite)
            prepared.records[files.name] = read_record(home)
        except InputError as error:
            prepared.failures[files.name] = str(error)
    progress("Preparing", len(patients), len(patients))
    if any(record["alignment"] for record in prepared.records.values()):
        for name in (name for name, record in prepared.records.items() if not record["alignment"]):
            warn(f"patient {name} has no CT, so can be predicted but not trained on")
    warn_of(prepared.findings)
    return prepared


def _picture(out: Path, name: str) -> Path:
    return out / "overview" / f"{name}.png"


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
    files: PatientFiles, out: Path, source: dict[str, Any], settings: dict[str, Any], overwrite: bool
) -> None:
    channels = list_channels(files)
    if not channels:
        raise InputError(f"patient {files.name} has no MR: expected a volume or a DICOM folder named mr*")
    patient, ct, ct_mask = load_unregistered(files, channels, source["ct_offset"])
    # Other options or another CT only improve on the same patient, so the MR alone tells the run.
    scans = zip(patient.channels, textures(Volume(patient.mr, patient.affine)), strict=True)
    run = {f"MR ({channel})": scan for channel, scan in scans}
    if ct is not None and (given := files.find("transform")):
        invert = "invert_transform" in source
        patient, alignment, flags = _prepare_as_given(patient, ct, ct_mask, given, invert, settings)
    else:
        patient, alignment = prepare_patient(patient, ct, ct_mask=ct_mask, **settings)
        flags = list(alignment.flags) if alignment else []
    record, title = {"source": source, "alignment": None, "flags": flags}, patient.name
    record["synthetic_ct"] = has_synthetic_ct(files)
    record["mr_flags"] = header_flags(each.path for each in channels.values())
    if alignment:
        record["alignment"] = asdict(alignment) | {"transform": alignment.transform.tolist()}
        title += f": CT moved by {alignment.shift_mm:.1f} mm and {alignment.turn_degrees:.1f}°"
        title += f". POOR: {flags[0]}" if flags else ""
    pet = _carried_pet(files, patient, ct, alignment)
    earlier = [out / files.name / name for name in (RECORD, "ct.nii.gz", "mask.nii.gz")]
    with output_folder(out, files.name, earlier, run, overwrite) as staged:
        write_prepared(staged / files.name, patient, record, pet)
        write_overlay(_picture(staged, files.name), patient, title)


def _carried_pet(
    files: PatientFiles, patient: Patient, ct: Volume | None, fit: Alignment | None
) -> Volume | None:
    """A PET moves with the CT, unless their headers show that they are from different examinations."""
    try:
        pet = read_pet(files)
    except InputError as error:
        return warn(f"patient {files.name}: the PET is left out: {error}")
    if pet and ct and fit and len({pet.frame, ct.frame} - {None}) < 2:
        return Volume(pet.data, fit.transform @ pet.affine, frame=patient.frame)
    return pet


def _prepare_as_given(
    patient: Patient, ct: Volume, ct_mask: Volume | None, path: Path, invert: bool, settings: dict[str, Any]
) -> tuple[Patient, Alignment, list[str]]:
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
