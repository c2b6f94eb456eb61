"""The tables and the report of a cross-validation."""

from collections.abc import Sequence
from pathlib import Path

from jaxsct.core.progress import Progress
from jaxsct.report.page import Report
from jaxsct.report.scores import cells, labels, score_table
from jaxsct.report.tables import Table, write_csv
from jaxsct.sct.crossval import Comparison
from jaxsct.sct.metrics import summarise
from jaxsct.sct.options import Estimate
from jaxsct.sct.patient import Patient

_SHOWN = "mae", "mae_bone", "dice_bone", "bone_mass", "coverage"
_NO_BONE = 0.1
"""As a Dice overlap, and as a share of the true bone mass."""


def comparison_files(folder: Path) -> list[Path]:
    return [folder / "scores.csv", folder / "differences.csv", *Report.files(folder)]


def _others(comparison: Comparison) -> dict[str, int]:
    return {each.label: index for index, each in enumerate(comparison.candidates) if index != comparison.best}


def _conclusions(comparison: Comparison) -> list[str]:
    """The winner over all voxels, and that in bone, of which the MAE says little since it is rare."""
    names = [each.label for each in comparison.candidates]
    means = [summarise(scores)[0] for scores in comparison.scores]
    boneless = [at for at, each in enumerate(means) if min(each["dice_bone"], each["bone_mass"]) < _NO_BONE]

    def against(best: int, score: str, sign: int) -> str:
        gaps = {at: comparison.difference(at, best, score) for at in range(len(names)) if at != best}
        worse = [at for at, gap in gaps.items() if min(sign * gap.lower, sign * gap.upper) > 0]
        sure, unsure = (", ".join(names[at] for at in gaps if (at in worse) == kind) for kind in (1, 0))
        sentence = f" With 95% confidence, that is better than {sure}." * bool(sure)
        cannot = f" By that score alone, these {len(comparison.names)} patients cannot tell it from {unsure}."
        return sentence + cannot * bool(unsure)

    best, bony = comparison.best, max(range(len(names)), key=lambda at: means[at]["dice_bone"])
    sentences = [f"Only {names[best]} was tried."]
    if len(names) > 1:
        sentences = [f"{names[best]} has the lowest MAE.{against(best, 'mae', 1)}"]
        if (dice := means[bony]["dice_bone"]) >= _NO_BONE:
            sentences.append(
                f"{names[bony]} is best in bone, with a Dice of {dice:.2f}.{against(bony, 'dice_bone', -1)}"
            )
    return sentences + [
        f"{names[at]} finds almost no bone, so do not plan on it: its Dice is {means[at]['dice_bone']:.2f}, "
        f"and it has {means[at]['bone_mass']:.0%} of the true bone mass."
        for at in boneless
    ]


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

    tried = zip(comparison.candidates, comparison.scores, strict=True)
    means = [(settings.label, summarise(each)[0]) for settings, each in tried]
    table = score_table("Methods on left-out patients", "Method", means, (*_SHOWN, "optimistic_mae"))
    report = Report(len(cohort))
    for index in range(len(cohort)):
        patient = cohort[index]
        report.add(comparison.predict(best, index, patient, estimate), patient)
        progress("Reporting", index + 1, len(cohort))
    chosen = comparison.candidates[best]
    settings = chosen.summary() | {"folds": max(comparison.folds) + 1, "estimate": estimate}
    tables = [table, _differences(comparison)] if _others(comparison) else [table]
    title, headline = f"Cross-validation: {chosen.label}", _conclusions(comparison)
    page = report.write(folder, title=title, settings=settings, tables=tables, headline=headline)
    return table._replace(note="\n".join(headline)), page
