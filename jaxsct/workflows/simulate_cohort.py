"""`jaxsct simulate cohort`: simulated heads, in a folder that says what it is and holds nothing else."""

import os
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import in_threads
from jaxsct.io.atomic import atomic_path, check_outputs
from jaxsct.io.formats.volumes import write_volume
from jaxsct.sct.patient import Patient
from jaxsct.sct.phantom import patient_name, simulate_cohort
from jaxsct.volumes.grids import Volume

_LABEL = "SIMULATED.txt"


def write_simulated_cohort(
    folder: str | os.PathLike[str],
    patients: int,
    *,
    size: int = 96,
    seed: int = 0,
    dicom: bool = False,
    progress: Progress = silently,
) -> None:
    """Write `simulate_cohort(patients, size=size, seed=seed)`. Only an earlier simulation is replaced.

    With `dicom` the heads are raw: DICOM series, with the CT out of register and on a couch, and no mask.
    """
    folder = Path(folder)
    cohort = simulate_cohort(patients, size=size, seed=seed)
    check_outputs([folder / _LABEL])
    _check_holds_nothing_else(folder, {patient_name(index + 1) for index in range(patients)}, dicom)
    with atomic_path(folder / _LABEL) as label:
        label.write_text(
            "These heads are simulated. Scores on them say nothing of real patients.\n"
            f"Made by: jaxsct simulate cohort --patients {patients} --size {size} --seed {seed}"
            f"{' --dicom' * dicom}\n"
        )
    for index in range(patients):
        progress("Simulating", index, patients)
        if dicom:
            from jaxsct.io.simulated_dicom import write_scans

            write_scans(
                folder / patient_name(index + 1), cohort[index], np.random.default_rng([seed, index, 1])
            )
        else:
            _write_patient(folder, cohort[index])
    progress("Simulating", patients, patients)


def _check_holds_nothing_else(folder: Path, names: set[str], dicom: bool) -> None:
    """A patient left beside the new ones would be trained on with them."""
    label = folder / _LABEL
    alike = label.is_file() and (b"--dicom" in label.read_bytes()) == dicom
    replaceable = {*names, _LABEL} if alike else set()
    for entry in sorted(folder.glob("[!.]*")):
        if entry.name not in replaceable or entry.is_symlink():
            raise InputError(
                f"{folder} holds {entry.name}, which is no part of this simulation; choose an empty folder"
            )


def _write_patient(folder: Path, patient: Patient) -> None:
    assert patient.ct is not None and patient.mask is not None
    scans = {channel: patient.mr[..., index] for index, channel in enumerate(patient.channels)}
    volumes = {stem: scan.astype("int16") for stem, scan in (scans | {"ct": patient.ct}).items()}
    volumes["mask"] = patient.mask
    paths = [folder / patient.name / f"{stem}.nii.gz" for stem in volumes]
    # An interrupted run then leaves a patient incomplete, never a mixture of two heads.
    for path in paths:
        path.unlink(missing_ok=True)
    in_threads(write_volume, paths, [Volume(data, patient.affine) for data in volumes.values()])
