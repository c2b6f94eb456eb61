"""The tables and the report of a cross-validation."""

from collections.abc import Sequence
from pathlib import Path

from jaxsct.core.progress import Progress
from jaxsct.report.page import Report
from jaxsct.report.scores import cells, labels
from jaxsct.report.tables import Table, write_csv
from jaxsct.sct.crossval import Comparison
from jaxsct.sct.metrics import summarise
from jaxsct.sct.options import Estimate
from jaxsct.sct.patient import Patient

_SHOWN = "mae", "mae_bone", "dice_bone", "bone_mass", "coverage"


def comparison_files(folder: Path) -> list[Path]:
    return [folder / "scores.csv", folder / "differences.csv", *Report.files(folder)]


def comparison_table(comparison: Comparison) -> Table:
    """The mean scores, with the conclusion as the note."""
    shown = [name for name in (*_SHOWN, "optimistic_mae") if name in comparison.scores[0][0]]
    rows = [
        [settings.label, *cells(summarise(scores)[0], shown)]
        for settings, scores in zip(comparison.candidates, comparison.scores, strict=True)
    ]
    return Table("Methods on left-out patients", ["Method", *labels(shown)], rows, _conclusion(comparison))


def _others(comparison: Comparison) -> dict[str, int]:
    return {each.label: index for index, each in enumerate(comparison.candidates) if index != comparison.best}


def _conclusion(comparison: Comparison) -> str:
    best, others = comparison.candidates[comparison.best].label, _others(comparison)
    worse = [
        label for label, index in others.items() if comparison.difference(index, comparison.best).lower > 0
    ]
    sentences = [f"{best} has the lowest MAE." if others else f"Only {best} was tried."]
    if worse:
        sentences.append(f"With 95% confidence, it is better than {', '.join(worse)}.")
    if alike := [label for label in others if label not in worse]:
        sentences.append(f"These {len(comparison.names)} patients cannot tell it from {', '.join(alike)}.")
    return " ".join(sentences)


def _differences(comparison: Comparison) -> Table:
    def interval(index: int, name: str) -> str:
        found = comparison.difference(index, comparison.best, name)
        return "{} ({} to {})".format(*(cells({name: each}, [name])[0] for each in found))

    rows = [
        [label, *(interval(index, name) for name in _SHOWN)] for label, index in _others(comparison).items()
    ]
    best = comparison.candidates[comparison.best].label
    note = (
        f"Each method's score less that of {best}, as a mean over the patients with its 95% confidence "
        "interval."
    )
    return Table("Differences from the best", ["Method", *labels(_SHOWN)], rows, note)


def write_comparison(
    folder: Path, comparison: Comparison, cohort: Sequence[Patient], estimate: Estimate, progress: Progress
) -> tuple[Table, Path]:
    """Every score, every paired difference from the best, and the report on the best's predictions."""
    scores_path, differences_path, *_ = comparison_files(folder)
    names, best = list(comparison.scores[0][0]), comparison.best
    methods = [settings.label.split() for settings in comparison.candidates]
    scores = (
        [patient, *label, fold + 1, *(found[name] for name in names)]
        for label, each in zip(methods, comparison.scores, strict=True)
        for patient, fold, found in zip(comparison.names, comparison.folds, each, strict=True)
    )
    write_csv(scores_path, ["patient", "method", "classes", "fold", *names], scores)
    differences = (
        [*label, *methods[best], name, *comparison.difference(index, best, name)]
        for index, label in enumerate(methods)
        for name in names
        if index != best
    )
    header = ["method", "classes", "best_method", "best_classes", "score", "difference"]
    write_csv(differences_path, [*header, "lower_95", "upper_95"], differences)

    report, table = Report(len(cohort)), comparison_table(comparison)
    for index in range(len(cohort)):
        patient = cohort[index]
        report.add(comparison.predict(best, index, patient, estimate), patient)
        progress("Reporting", index + 1, len(cohort))
    chosen = comparison.candidates[best]
    settings = chosen.summary() | {"folds": max(comparison.folds) + 1, "estimate": estimate}
    tables = [table, _differences(comparison)] if _others(comparison) else [table]
    return table, report.write(
        folder, title=f"Cross-validation: {chosen.label}", settings=settings, tables=tables
    )
