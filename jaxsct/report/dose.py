"""The files of a comparison of two doses: its figures as CSV, and a page with pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxsct.report.charts import Chart, Curve
from jaxsct.report.planes import Outline, Style, Views
from jaxsct.report.rendering import write_page
from jaxsct.report.slices import encode_slices
from jaxsct.report.tables import Table, format_cell, write_csv, write_records
from jaxsct.sct.physics.dose_comparison import (
    DVH_FIGURES,
    VOLUME_PERCENT,
    Criterion,
    DoseComparison,
    Region,
    gamma_name,
)
from jaxsct.sct.physics.gamma import LARGEST_GAMMA
from jaxsct.volumes.grids import Volume

FIGURE_LABELS = dict(zip(DVH_FIGURES, ("D98", "D95", "D2", "Mean"), strict=True))
_CURVES_A_CHART = 5
_PASS_RATE = 0.95
"""Below this a structure is said to fail."""


def dose_files(folder: Path) -> list[Path]:
    return [folder / "dose.csv", folder / "dvh.csv", folder / "report.html"]


def criterion_label(criterion: Criterion) -> str:
    return "{:g}%/{:g} mm".format(*criterion)


def dose_table(comparison: DoseComparison) -> Table:
    """Pass rates and differences, both in percent."""
    rows = [
        [
            name,
            format_cell(100 * figures["counted"], 0),
            *(format_cell(100 * figures[gamma_name(each)], 1) for each in comparison.gammas),
            *(format_cell(figures[f"{each}_difference_percent"], 2) for each in DVH_FIGURES),
        ]
        for name, figures, *_ in comparison.regions
    ]
    header = ["Structure", "Counted", *map(criterion_label, comparison.gammas), *FIGURE_LABELS.values()]
    note = (
        "The share of each structure that gamma counted, the pass rates of that share, and how much higher "
        "the evaluated dose is than the reference, all in percent."
    )
    return Table("Pass rates and differences", header, rows, note)


def dose_conclusions(comparison: DoseComparison) -> list[str]:
    """What fails comes first, each structure under the first criterion that it fails."""
    (whole, *structures), sentences = comparison.regions, []
    for criterion in comparison.gammas:
        failing = [each for each in comparison.regions if _first_failed(comparison, each) == criterion]
        rates = sorted((each.figures[gamma_name(criterion)], each.name) for each in failing)
        if named := ", ".join(f"{name} ({rate:.1%})" for rate, name in rates):
            sentences.append(
                f"At {criterion_label(criterion)}, fewer than {_PASS_RATE:.0%} of the voxels pass in"
                f"{' these too' * bool(sentences)}: {named}."
            )
    if structures and not sentences:
        sentences.append(f"In every structure, at least {_PASS_RATE:.0%} of the counted voxels pass.")
    rates = [
        f"{whole.figures[gamma_name(each)]:.1%} pass {criterion_label(each)}" for each in comparison.gammas
    ]
    sentences.append(f"Of all the voxels above the threshold, {', '.join(rates)}.")
    if not structures:
        sentences.append("No structures were given, and a small one can fail while the whole volume passes.")
    if slight := [each for each in structures if each.figures["counted"] < _PASS_RATE]:
        shares = ", ".join(f"{each.figures['counted']:.0%} of {each.name}" for each in slight)
        sentences.append(f"Gamma counted only {shares}. The rest is below the threshold or off the grid.")
    return sentences


def _first_failed(comparison: DoseComparison, region: Region) -> Criterion | None:
    return next((each for each in comparison.gammas if region.figures[gamma_name(each)] < _PASS_RATE), None)


def write_dose_report(
    folder: Path, comparison: DoseComparison, *, title: str, unit: str, settings: Mapping[str, object]
) -> Path:
    """Write `dose_files(folder)`, and return the path of the page."""
    regions, (figures, curves, page) = comparison.regions, dose_files(folder)
    bracketed = f" ({unit})" if unit else ""
    failed, criteria = [_first_failed(comparison, each) for each in regions], list(comparison.gammas)
    views = _maps(
        comparison, next((each for each in criteria if each in failed), criteria[len(criteria) // 2]), unit
    )
    gamma = views.volumes["gamma"]
    counted = (views.turn(each.voxels) & views.voxels for each in regions)
    peaks = [views.peak(gamma, each) if each.any() else None for each in counted]
    structures = views.structures({each.name: each.voxels for each in regions[1:]}, tuple(views.volumes))
    failing = Outline("gamma = 1", "black", gamma >= 1, ("gamma",))
    charts = [regions[start : start + _CURVES_A_CHART] for start in range(0, len(regions), _CURVES_A_CHART)]
    write_page(
        page,
        "dose.html",
        title=title,
        conclusions=dose_conclusions(comparison),
        rates=dose_table(comparison),
        places=[each and views.place(each) for each in peaks],
        marks=[each and f"fails {criterion_label(each)}" for each in failed],
        doses=_doses(regions, bracketed),
        maps=encode_slices(views, peaks[0] or views.centre, [failing, *structures]),
        charts=[_histograms(each, bracketed) for each in charts],
        settings=settings,
    )
    write_records(figures, [{"structure": each.name, **each.figures} for each in regions])
    points = ([each.name, *row] for each in regions for row in zip(VOLUME_PERCENT, *each.dvh, strict=True))
    write_csv(curves, ["structure", "volume_percent", "reference", "evaluated"], points)
    return page


def _doses(regions: Sequence[Region], unit: str) -> Table:
    rows = [
        [
            name,
            figures["volume_cm3"],
            format_cell(100 * figures["covered"], 0),
            *(
                " / ".join(format_cell(figures[f"{each}_{dose}"]) for dose in ("reference", "evaluated"))
                for each in DVH_FIGURES
            ),
        ]
        for name, figures, *_ in regions
    ]
    note = (
        "Each cell gives the reference and then the evaluated dose. The whole volume is all that lies above "
        "the threshold. Only the share of a structure that both doses cover is counted."
    )
    return Table(
        f"Doses{unit}", ["Structure", "Volume (cm³)", "Covered (%)", *FIGURE_LABELS.values()], rows, note
    )


def _maps(comparison: DoseComparison, criterion: Criterion, unit: str) -> Views:
    reference, highest = comparison.reference, float(comparison.reference.data.max())
    gamma, difference = comparison.gammas[criterion], comparison.difference * (100 / highest)
    reach = float(np.ceil(max(np.nanpercentile(np.abs(difference[np.isfinite(gamma)]), 99.5), 1)))
    styles = {
        "dose": Style("Reference", "magma", (0, highest), unit),
        "difference": Style("Difference", "RdBu_r", (-reach, reach), "%"),
        "gamma": Style(f"Gamma for {criterion_label(criterion)}", "coolwarm", (0, LARGEST_GAMMA), ""),
    }
    given = {"dose": reference.data, "difference": difference, "gamma": gamma}
    return Views.around(Volume(np.isfinite(gamma), reference.affine), given, styles)


def _histograms(regions: Sequence[Region], unit: str) -> Chart:
    curves = [
        Curve(region.name, np.r_[doses, 0], np.r_[VOLUME_PERCENT, 100], f"{line}C{colour}")
        for colour, region in enumerate(regions)
        for doses, line in zip(region.dvh[::-1], ("--", "-"), strict=True)
    ]
    caption = "The reference is drawn solid, and the evaluated dose dashed."
    return Chart("Dose-volume histograms", caption, (f"Dose{unit}", "Volume (%)"), curves)
