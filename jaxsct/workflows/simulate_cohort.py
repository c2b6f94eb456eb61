"""`jaxsct simulate cohort`: simulated heads, in a folder that says what it is and holds nothing else."""

import os
import re
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import in_threads
from jaxsct.io.atomic import writing
from jaxsct.io.formats.volumes import write_volume
from jaxsct.io.outputs import output_folder
from jaxsct.io.simulated_dicom import write_scans
from jaxsct.sct.patient import Patient
from jaxsct.sct.phantom import simulate_cohort
from jaxsct.volumes.grids import Volume

_LABEL = "SIMULATED.txt"


def write_simulated_cohort(
    folder: str | os.PathLike[str],
    patients: int,
    *,
    size: int = 96,
    seed: int = 0,
    dicom: bool = False,
    flat: bool = False,
    overwrite: bool = False,
    progress: Progress = silently,
) -> None:
    """Write `simulate_cohort(patients, size=size, seed=seed)`. Only an earlier simulation is replaced.

    With `dicom` the heads are raw: DICOM series, with the CT out of register and on a couch, and no mask.
    With `flat` they are new patients, whose DICOM files lie in one folder as a scanner exports them.
    """
    folder = Path(folder)
    cohort = simulate_cohort(patients, size=size, seed=seed)
    for entry in folder.glob("[!.]*"):  # a patient left beside the new ones would be trained on with them
        if not re.fullmatch(rf"simulated-\d+(-.*\.dcm)?|{_LABEL}", entry.name) or entry.is_symlink():
            raise InputError(f"{folder} holds {entry.name}, which is not simulated; choose an empty folder")
    files = [
        folder / _LABEL,
        *filter(Path.is_file, folder.glob("simulated-*/**/[!.]*")),
        *folder.glob("*.dcm"),
    ]
    with output_folder(folder, "simulate", files, {}, overwrite) as staged, writing(staged):
        (staged / _LABEL).write_text(
            "These heads are simulated. Scores on them say nothing of real patients.\n"
            f"Made by: jaxsct simulate cohort --patients {patients} --size {size} --seed {seed}"
            f"{' --dicom' * dicom}{' --flat' * flat}\n"
        )
        for index, patient in enumerate(cohort):
            progress("Simulating", index, patients)
            if dicom or flat:
                write_scans(staged, patient, np.random.default_rng([seed, index, 1]), flat)
            else:
                _write_patient(staged, patient)
    progress("Simulating", patients, patients)


def _write_patient(folder: Path, patient: Patient) -> None:
    assert patient.ct is not None and patient.mask is not None
    scans = {channel: patient.mr[..., index] for index, channel in enumerate(patient.channels)}
    volumes = {stem: scan.astype("int16") for stem, scan in (scans | {"ct": patient.ct}).items()}
    volumes["mask"] = patient.mask
    paths = [folder / patient.name / f"{stem}.nii.gz" for stem in volumes]
    in_threads(write_volume, paths, [Volume(data, patient.affine) for data in volumes.values()])
