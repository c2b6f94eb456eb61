"""`jaxsct prepare`: read, register, write and draw each raw patient in turn."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from jaxsct.core.errors import InputError, warn
from jaxsct.core.progress import Progress, silently
from jaxsct.io.cohort.channels import list_channels
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.lazy import list_patients
from jaxsct.io.cohort.patients import load_unregistered
from jaxsct.io.cohort.prepared import (
    check_replaceable,
    fingerprints,
    is_complete,
    read_record,
    write_prepared,
)
from jaxsct.report.overlay import write_overlay
from jaxsct.sct.preparation import prepare_patient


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
    progress: Progress = silently,
) -> Prepared:
    """Write `out/<patient>/` and `out/overview/<patient>.png`. One bad patient does not stop the others.

    Patients whom an earlier run finished, from the same files and with the same settings, are kept.
    """
    raw, out = Path(raw), Path(out)
    if spacing is not None and not 0 < spacing < float("inf"):
        raise InputError(f"the spacing must be above 0 mm, not {spacing:g}")
    if raw.is_dir() and out.resolve().is_relative_to(raw.resolve()):
        raise InputError(f"{out} lies within the input {raw}; choose an output outside it")
    patients = list_patients(raw)
    settings = {"register": register, "correct_bias": correct_bias, "spacing": spacing}
    sources = {
        each.name: {**settings, "ct_offset": ct_offset, "inputs": fingerprint}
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
            _prepare(files, out / files.name, pictures[files.name], sources[files.name], settings)
        except InputError as error:
            failures[files.name] = str(error)
    progress("Preparing", len(pending), len(pending))
    records = {each.name: read_record(out / each.name) for each in patients if each.name not in failures}
    if any(record["alignment"] for record in records.values()):
        for name in (name for name, record in records.items() if not record["alignment"]):
            warn(f"patient {name} has no CT, so can be predicted but not trained on")
    return Prepared(records, failures)


def _prepare(
    files: PatientFiles, folder: Path, picture: Path, source: dict[str, Any], settings: dict[str, Any]
) -> None:
    channels = list_channels(files)
    if not channels:
        raise InputError(f"patient {files.name} has no MR: expected a volume or a DICOM folder named mr*")
    patient, ct, ct_mask = load_unregistered(
        files.name, channels, files.find("ct"), files.find("mask"), source["ct_offset"]
    )
    patient, alignment = prepare_patient(patient, ct, ct_mask=ct_mask, **settings)
    record, title = {"source": source, "alignment": None, "flags": []}, patient.name
    if alignment:
        measures = asdict(alignment) | {"transform": alignment.transform.tolist()}
        record |= {"alignment": measures, "flags": list(alignment.flags)}
        title += f": CT moved by {alignment.shift_mm:.1f} mm and {alignment.turn_degrees:.1f}°"
        title += f". POOR: {alignment.flags[0]}" if alignment.flags else ""
    picture.unlink(missing_ok=True)  # it is drawn last, so that it always shows the folder beside it
    write_prepared(folder, patient, record)
    write_overlay(picture, patient, title)
