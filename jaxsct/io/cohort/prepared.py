"""The folder that `jaxsct prepare` writes for a patient, with a record of how it was made."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.findings import Finding
from jaxsct.core.workers import in_threads
from jaxsct.io.formats.volumes import Volume, write_volume
from jaxsct.io.limits import reading
from jaxsct.sct.patient import Patient

RECORD = "prepare.json"
CORRECTED_MR = "n4"


def read_record(folder: Path) -> dict[str, Any]:
    """Empty for a folder that was not prepared."""
    if not (folder / RECORD).exists():
        return {}
    with reading(folder / RECORD):
        return dict(json.loads((folder / RECORD).read_bytes()))


def pair_findings(name: str, record: Mapping[str, Any]) -> list[Finding]:
    """What a record says against training on the patient."""
    poor = [f"patient {name} is poorly registered: {flag}" for flag in record.get("flags", ())]
    found = [Finding(each, "look at the picture in the folder overview") for each in poor]
    if record.get("synthetic_ct"):
        found.append(Finding(f"the CT of patient {name} is a synthetic CT, but is taken as a true one"))
    return found


def write_prepared(folder: Path, patient: Patient, record: Mapping[str, Any], pet: Volume | None) -> None:
    provenance = {"map": CORRECTED_MR if patient.bias_corrected else "mr"}  # so that a copy is still known
    volumes = {}
    for index, name in enumerate(patient.channels):
        noted = provenance | {"protocol": patient.protocol(name)._asdict(), "flags": record["mr_flags"]}
        volumes[name] = Volume(patient.mr[..., index], patient.affine, frame=patient.frame, provenance=noted)
    if patient.mask is not None:
        volumes["mask"] = Volume(patient.mask, patient.affine)
    if patient.ct is not None:
        volumes["ct"] = Volume(
            np.rint(patient.ct).astype(np.int16), patient.affine, patient.kvp, patient.frame
        )
    if pet is not None:
        volumes["pet"] = pet
    names = [f"{name}.nii.gz" for name in volumes]
    in_threads(write_volume, [folder / name for name in names], volumes.values())
    (folder / RECORD).write_text(json.dumps({**record, "files": sorted(names)}, indent=2) + "\n")
