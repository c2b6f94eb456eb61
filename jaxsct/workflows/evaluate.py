"""Scoring a folder of synthetic CTs, from jaxsct or from another tool, against the true CTs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import one_ahead
from jaxsct.io.atomic import check_outputs
from jaxsct.io.cohort.lazy import Cohort
from jaxsct.io.predictions import check_one_model, prediction_finder, read_found, read_notes
from jaxsct.report.page import Report
from jaxsct.report.tables import Table
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT


class Outcome(NamedTuple):
    """What `report_predictions` made."""

    report: Report
    page: Path
    failures: dict[str, str]
    """Why each patient who was not scored was not."""


def report_predictions(
    predictions: str | os.PathLike[str],
    cohort: Cohort,
    out: str | os.PathLike[str],
    *,
    synthrad: int = 2025,
    title: str = "Synthetic CT against true CT",
    progress: Progress = silently,
) -> Outcome:
    """Score each patient's synthetic CT and write the report. One bad patient does not stop the others."""
    found, failures = _find_all(predictions, cohort.names)
    check_one_model(found.values())
    check_outputs(Report.files(out), [*cohort.files, *found.values()])
    report, settings = Report(len(found), synthrad=synthrad), {}

    def read(name: str) -> tuple[SyntheticCT, Patient]:
        patient = cohort[places[name]]
        return read_found(found[name], patient), patient

    places = {name: index for index, name in enumerate(cohort.names)}
    for done, (name, pair) in enumerate(zip(found, one_ahead(read, found), strict=True)):
        progress("Scoring", done, len(found))
        try:
            report.add(*pair.result())
        except InputError as error:
            failures[name] = str(error)
            continue
        for setting, value in read_notes(found[name]).get("settings", {}).items():
            settings.setdefault(setting, {})[str(value)] = None
    progress("Scoring", len(found), len(found))
    if not report:
        raise InputError(f"no patient could be scored: {[*failures.values()][-1]}")
    shown = {setting: " | ".join(values) for setting, values in settings.items()}
    # The causes stay out of the page: they quote paths, and those can hold people's names.
    note = "These patients' files are missing or unusable, and the means below leave them out."
    unscored = [Table("Not scored", ["Patient"], [[name] for name in failures], note)] if failures else []
    return Outcome(report, report.write(out, title=title, settings=shown, tables=unscored), failures)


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
