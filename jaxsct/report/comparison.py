"""The tables and the report of a cross-validation."""

from collections.abc import Sequence
from pathlib import Path

from jaxsct.core.progress import Progress
from jaxsct.report.page import Report
from jaxsct.report.tables import Table, write_csv
from jaxsct.sct.metrics import summarise
from jaxsct.sct.patient import Patient
from jaxsct.sct.settings import Estimate
from jaxsct.sct.training.crossval import Comparison

_SHOWN = {"mae": "MAE", "mae_bone": "Bone", "mae_dense_bone": "Dense", "me": "Bias", "dice_bone": "Dice"}


def comparison_files(folder: Path) -> list[Path]:
    return [folder / "scores.csv", folder / "differences.csv", *Report.files(folder)]


def comparison_table(comparison: Comparison) -> Table:
    rows = []
    for index, settings in enumerate(comparison.candidates):
        means, gap = summarise(comparison.scores[index])[0], comparison.difference(index, comparison.best)
        behind = (
            "best" if index == comparison.best else f"{gap.mean:.1f} ({gap.lower:.1f} to {gap.upper:.1f})"
        )
        rows.append([settings.label, *(means[name] for name in _SHOWN), behind])
    note = "Errors are in HU. Behind is the paired difference in MAE from the best, with its 95% interval."
    return Table("Methods on left-out patients", ["Method", *_SHOWN.values(), "Behind"], rows, note)


def write_comparison(
    folder: Path, comparison: Comparison, cohort: Sequence[Patient], estimate: Estimate, progress: Progress
) -> tuple[Table, Path]:
    """Every score, every paired difference from the best, and the report on the best's predictions."""
    scores_path, differences_path, *_ = comparison_files(folder)
    names, best = list(comparison.scores[0][0]), comparison.best
    labels = [settings.label.split() for settings in comparison.candidates]
    scores = (
        [patient, *label, fold + 1, *(found[name] for name in names)]
        for label, each in zip(labels, comparison.scores, strict=True)
        for patient, fold, found in zip(comparison.names, comparison.folds, each, strict=True)
    )
    write_csv(scores_path, ["patient", "method", "classes", "fold", *names], scores)
    differences = (
        [*label, *labels[best], name, *comparison.difference(index, best, name)]
        for index, label in enumerate(labels)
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
    return table, report.write(
        folder, title=f"Cross-validation: {chosen.label}", settings=settings, tables=[table]
    )
