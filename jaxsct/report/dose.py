"""The files of a comparison of two doses: its figures as CSV, and a page with pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxsct.report.planes import Views
from jaxsct.report.rendering import Picture, render, write_page
from jaxsct.report.sections import Sections
from jaxsct.report.tables import Table, format_cell, write_csv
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
_CURVES_A_CHART = 10


def dose_files(folder: Path) -> list[Path]:
    return [folder / "dose.csv", folder / "dvh.csv", folder / "report.html"]


def criterion_label(criterion: Criterion) -> str:
    return "{:g}%/{:g} mm".format(*criterion)


def dose_table(comparison: DoseComparison) -> Table:
    """Pass rates and differences, both in percent."""
    rows = [
        [
            name,
            *(format_cell(100 * figures[gamma_name(each)], 1) for each in comparison.gammas),
            *(format_cell(figures[f"{each}_difference_percent"], 2) for each in DVH_FIGURES),
        ]
        for name, figures, _ in comparison.regions
    ]
    header = ["Structure", *map(criterion_label, comparison.gammas), *FIGURE_LABELS.values()]
    note = "Gamma pass rates, and how much higher the evaluated dose is than the reference, in percent."
    return Table("Pass rates and differences", header, rows, note)


def write_dose_report(
    folder: Path, comparison: DoseComparison, *, title: str, unit: str, settings: Mapping[str, object]
) -> Path:
    """Write `dose_files(folder)`, and return the path of the page."""
    regions, unit = comparison.regions, f" ({unit})" if unit else ""
    rates = [
        f"{regions[0].figures[gamma_name(each)]:.1%} pass {criterion_label(each)}"
        for each in comparison.gammas
    ]
    charts = [regions[start : start + _CURVES_A_CHART] for start in range(0, len(regions), _CURVES_A_CHART)]
    page = render(
        "dose.html",
        title=title,
        conclusion=f"Of the voxels above the threshold, {', '.join(rates)}.",
        tables=[dose_table(comparison), _doses(regions, unit)],
        pictures=[_slices(comparison, title, unit), *(_histograms(each, unit) for each in charts)],
        settings=settings,
    )
    figures, curves, html = dose_files(folder)
    write_csv(
        figures, ["structure", *regions[0].figures], [[each.name, *each.figures.values()] for each in regions]
    )
    points = ([each.name, *row] for each in regions for row in zip(VOLUME_PERCENT, *each.dvh, strict=True))
    write_csv(curves, ["structure", "volume_percent", "reference", "evaluated"], points)
    write_page(html, page)
    return html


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
        for name, figures, _ in regions
    ]
    note = (
        "Each cell gives the reference and then the evaluated dose. The whole volume is all that lies above "
        "the threshold. Only the share of a structure that both doses cover is counted."
    )
    return Table(
        f"Doses{unit}", ["Structure", "Volume (cm³)", "Covered (%)", *FIGURE_LABELS.values()], rows, note
    )


def _slices(comparison: DoseComparison, title: str, unit: str) -> Picture:
    reference, criteria = comparison.reference, list(comparison.gammas)
    criterion, highest = criteria[len(criteria) // 2], float(reference.data.max())
    gamma = comparison.gammas[criterion]
    given = {"dose": reference.data, "difference": comparison.difference * (100 / highest), "gamma": gamma}
    views = Views.around(Volume(np.isfinite(gamma), reference.affine), given)
    reach = float(np.ceil(max(np.percentile(np.abs(views.volumes["difference"][views.voxels]), 99.5), 1)))
    styles = {"dose": ("magma", (0, highest)), "difference": ("RdBu_r", (-reach, reach))}
    rows = [("dose", f"Reference{unit}"), ("difference", "Difference (%)"), ("gamma", "Gamma")]
    point = views.peak(views.volumes["gamma"])
    sections = Sections(views, point, rows, styles | {"gamma": ("coolwarm", (0, LARGEST_GAMMA))})
    sections.outline(-1, views.volumes["gamma"], 1, "black", "gamma = 1")
    caption = (
        "The difference is the evaluated dose less the reference, in percent of the reference's maximum. "
        f"Gamma is for {criterion_label(criterion)}: red fails, and dark grey is not counted."
    )
    return Picture.of(sections.finished(title), "The planes where gamma is highest", caption)


def _histograms(regions: Sequence[Region], unit: str) -> Picture:
    figure = Figure((9, 3.8))
    axes = figure.add_axes((0.08, 0.13, 0.66, 0.84), xlabel=f"Dose{unit}", ylabel="Volume (%)")
    lines = []
    for _, _, (first, second) in regions:
        lines += axes.plot(np.r_[first, 0], np.r_[VOLUME_PERCENT, 100], linewidth=1)
        axes.plot(np.r_[second, 0], np.r_[VOLUME_PERCENT, 100], "--", color=lines[-1].get_color())
    legend = figure.legend(lines, [each.name for each in regions], loc="upper right", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    caption = "The reference is drawn solid, and the evaluated dose dashed."
    return Picture.of(figure, "Dose-volume histograms", caption)
