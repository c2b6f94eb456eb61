"""Scoring a folder of synthetic CTs, from jaxsct or from another tool, against the true CTs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import one_ahead
from jaxsct.io.cohort.images import read_pet
from jaxsct.io.cohort.lazy import Cohort, read_cohort
from jaxsct.io.cohort.prepared import read_record
from jaxsct.io.digests import input_digest
from jaxsct.io.formats.dicom.structures import read_structures
from jaxsct.io.log import append_log
from jaxsct.io.outputs import output_folder
from jaxsct.io.predictions import (
    NOT_THEIRS,
    check_one_model,
    names_patient,
    prediction_finder,
    read_found,
    read_notes,
)
from jaxsct.report.page import Report
from jaxsct.report.scores import score_table
from jaxsct.report.tables import Table, write_records
from jaxsct.sct.metrics.scores import structure_scores
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.grids import Volume
from jaxsct.workflows.pet_uptake import simulate_uptake, write_uptakes
from jaxsct.workflows.planned_dose import PlannedDoses


class Outcome(NamedTuple):
    """What `report_predictions` made."""

    report: Report
    page: Path
    failures: dict[str, str]
    """Why each patient who was not scored was not."""

    @property
    def mismatched(self) -> list[str]:
        """The patients who were scored, although their sCT was made from another MR."""
        return self.report.warned_of(NOT_THEIRS)


def report_predictions(
    predictions: str | os.PathLike[str],
    cohort: Cohort | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    synthrad: int = 2025,
    title: str = "Synthetic CT against true CT",
    structures: str | os.PathLike[str] | None = None,
    dose: Literal["photon", "proton"] | None = None,
    pet: bool = False,
    align: bool = False,
    overwrite: bool = False,
    progress: Progress = silently,
) -> Outcome:
    """Score each patient's synthetic CT and write the report. One bad patient does not stop the others.

    Args:
        structures: One patient's RTSTRUCT, or a folder with a file or a subfolder named after each patient.
        dose: Also plan simple beams on each true CT, and recompute them on the synthetic one.
        pet: Also simulate a PET scan through each true CT, and reconstruct it with the synthetic one.
        align: Also score against each true CT bent on to the synthetic one, which is optimistic.
        overwrite: Replace another run's scores. A run that only adds patients or tables needs none.
    """
    cohort = cohort if isinstance(cohort, Cohort) else read_cohort(cohort)
    out, (found, failures) = Path(out), _find_all(predictions, cohort.names)
    check_one_model(found.values())
    drawn = _find_structures(Path(structures), list(found)) if structures else {}
    report, settings, by_structure = Report(len(found), synthrad=synthrad), {}, {}
    files = [*Report.files(out), *[out / "structures.csv"] * bool(drawn), *[out / "dose.csv"] * bool(dose)]
    run: dict[str, object] = {"range of HU": synthrad, "dose": dose, "optimistic score": align}
    files, run["PET"], uptakes = files + [out / "pet.csv"] * pet, pet, {}
    for name, path in found.items():
        run[f"score of {name}"] = cohort.digests[name], input_digest(path)
        run[f"structure set of {name}"] = input_digest(drawn[name]) if name in drawn else None
    inputs = [*cohort.files, *found.values(), *drawn.values()]
    places = {name: index for index, name in enumerate(cohort.names)}

    def read(name: str) -> tuple[SyntheticCT, Patient, dict[str, np.ndarray]]:
        patient = cohort[places[name]]
        image = Volume(patient.mr, patient.affine, frame=patient.frame)
        masks = read_structures(drawn[name], image) if name in drawn else {}
        return read_found(found[name], patient), patient, masks

    with output_folder(out, "evaluate", files, run, overwrite, inputs) as staged:
        doses = PlannedDoses(dose, staged, progress) if dose else None
        for done, (name, reading) in enumerate(zip(found, one_ahead(read, found), strict=True)):
            progress("Scoring", done, len(found))
            own = cohort.patients[places[name]]
            try:
                synthetic, patient, masks = reading.result()
                doubts = read_record(own.folder).get("flags", ()) if own.folder else ()
                if pet:  # before the dose, which would stay in the means if the PET were then refused
                    uptakes[name] = simulate_uptake(synthetic, patient, masks, read_pet(own))
                if doses:
                    doses.add(synthetic, patient, masks)
                report.add(synthetic, patient, registration=doubts, align=align)
                by_structure |= {
                    (name, each): structure_scores(synthetic, patient, masks[each]) for each in masks
                }
            except InputError as error:
                failures[name], run[f"score of {name}"] = str(error), None
                continue
            del synthetic, patient, masks  # before the patient after next is read
            for setting, value in read_notes(found[name]).get("settings", {}).items():
                settings.setdefault(setting, {})[str(value)] = None
        progress("Scoring", len(found), len(found))
        if not report:
            raise InputError(f"no patient could be scored: {[*failures.values()][-1]}")
        shown = {setting: " | ".join(values) for setting, values in settings.items()}
        # The causes stay out of the page: they quote paths, and those can hold people's names.
        note = "These patients' files are missing or unusable, and the means below leave them out."
        tables = [Table("Not scored", ["Patient"], [[name] for name in failures], note)] if failures else []
        tables += report.aligned_tables()
        tables += doses.write() if doses else []
        uptakes = {name: each for name, each in uptakes.items() if name not in failures}
        tables += write_uptakes(staged / "pet.csv", uptakes) if pet else []
        tables += [_write_structures(staged / "structures.csv", by_structure)] if by_structure else []
        page = report.write(staged, title=title, settings=shown, tables=tables)
    append_log(out, "scored", patients=len(found.keys() - failures), overwrite=overwrite)
    return Outcome(report, out / page.name, failures)


def _write_structures(path: Path, found: Mapping[tuple[str, str], Mapping[str, float]]) -> Table:
    write_records(path, [{"patient": one, "structure": part, **found[one, part]} for one, part in found])
    rows = [(": ".join(keys), scores) for keys, scores in found.items()]
    shown = "volume_cm3", "mae", "me", "bone_mass", "coverage"
    return score_table("Structures", "Patient and structure", rows, shown, "Errors are sCT − CT, in HU.")


def _find_structures(path: Path, names: Sequence[str]) -> dict[str, Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if len(names) == 1 and not (path.is_dir() and any(_entries_of(path, names[0]))):
        return {names[0]: path}
    if not path.is_dir():
        raise InputError(f"{path} is one patient's structure set; for {len(names)} patients give a folder")
    entries = {name: _entries_of(path, name) for name in names}
    found = {name: own[0] for name, own in entries.items() if len(own) == 1}
    if missing := ", ".join(name for name in names if name not in found):
        message = (
            f"{path} must hold one RTSTRUCT or folder named after each patient, but not so for {missing}"
        )
        if not found:
            raise InputError(message)
        warn(message)
    return found


def _entries_of(folder: Path, name: str) -> list[Path]:
    exact = [path for path in folder.iterdir() if name in (path.name, path.stem)]
    return exact or [path for path in folder.iterdir() if names_patient(path.name, name)]


def _find_all(
    predictions: str | os.PathLike[str], names: Sequence[str]
) -> tuple[dict[str, Path], dict[str, str]]:
    owners: dict[Path, str] = {}
    failures, find = {}, prediction_finder(predictions)
    for name in names:
        try:
            path = find(name)
        except InputError as error:
            failures[name] = str(error)
            continue
        if owners.setdefault(path, name) != name:
            raise InputError(f"{path} could be the synthetic CT of patient {owners[path]} or of {name}")
    if not owners:
        raise InputError(next(iter(failures.values())))
    return {name: path for path, name in owners.items()}, failures
