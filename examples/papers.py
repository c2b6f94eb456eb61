"""The comparisons of the thesis's Papers I, II and III on any cohort, by default a simulated one.

Each paper's methods are cross-validated on the raw channels, with hard routing. Its figures show the first
patient's slices and their errors, and every patient's error overall, on bone and on dense bone.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxsct.io import read_cohort
from jaxsct.report.planes import Views
from jaxsct.sct import Comparison, Patient, Settings, cross_validate, simulate_cohort
from jaxsct.sct.metrics import scored_voxels

PAPERS = {
    "I": ("gmm", "hmm", "hmrf"),
    "II": ("gmm", "hmm", "hmrf", "partitioned-gmm", "partitioned-sgmm"),
    "III": ("hmm", "rgmm"),
}
SCORES = {"mae": "All voxels", "mae_bone": "Bone", "mae_dense_bone": "Dense bone"}


def draw_slices(views: dict[str, Views], image: str, title: str) -> Figure:
    """The CT beside each method's `image`, in every plane."""
    first = next(iter(views.values()))
    figure = Figure((2.4 * (len(views) + 1), 2.4 * len(first.planes) + 1), layout="constrained")
    grid = figure.subplots(len(first.planes), len(views) + 1, squeeze=False)
    columns = [("CT", first, "CT"), *((method, each, image) for method, each in views.items())]
    for row, plane in zip(grid, first.planes, strict=True):
        for axes, (name, each, shown) in zip(row, columns, strict=True):
            (_, colours, (low, high), _), (width, height) = each.styles[shown], each.size_mm(plane)
            cut = plane.cut(each.volumes[shown], each.centre[plane.axis])
            axes.imshow(cut, colours, vmin=low, vmax=high, extent=(0, width, 0, height))
            axes.set(xticks=[], yticks=[], title=name if plane == first.planes[0] else "")
    figure.colorbar(grid[-1, -1].images[0], ax=grid, label=f"{image}, HU", shrink=0.7)
    figure.suptitle(title, parse_math=False)
    return figure


def draw_errors(comparison: Comparison, chosen: dict[str, int], title: str) -> Figure:
    figure = Figure((11, 3.8), layout="constrained")
    for axes, (score, name) in zip(figure.subplots(1, len(SCORES)), SCORES.items(), strict=True):
        for method, candidate in chosen.items():
            errors = comparison.values(candidate, score)
            axes.plot(range(1, len(errors) + 1), errors, "o-", label=method)
        axes.set(title=name, xlabel="Patient left out", ylabel="MAE, HU")
        axes.locator_params("x", integer=True)
    figure.axes[0].legend()
    figure.suptitle(title, parse_math=False)
    return figure


def repeat_paper(
    name: str, chosen: dict[str, int], comparison: Comparison, patient: Patient, out: Path
) -> None:
    title = f"Paper {name}: {patient.name}"
    views = {
        method: Views.of(comparison.predict(candidate, 0, patient), patient, scored_voxels(patient))
        for method, candidate in chosen.items()
    }
    draw_slices(views, "sCT", title).savefig(out / f"paper-{name}-slices.png")
    draw_slices(views, "Error", title).savefig(out / f"paper-{name}-errors.png")
    draw_errors(comparison, chosen, f"{title} and the others").savefig(out / f"paper-{name}-patients.png")
    print(f"\n{f'Paper {name}, MAE':18}", *(f"{each:>11}" for each in SCORES.values()))
    for method, candidate in chosen.items():
        print(
            f"{method:18}", *(f"{np.nanmean(comparison.values(candidate, score)):11.0f}" for score in SCORES)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohort", type=Path)
    parser.add_argument("--paper", nargs="+", choices=PAPERS, default=list(PAPERS))
    parser.add_argument("--classes", type=int, default=8)
    parser.add_argument("--size", type=int, default=80, help="of the simulated heads")
    parser.add_argument("--out", type=Path, default=Path("figures"))
    parser.add_argument("--quick", action="store_true", help="two small heads and two methods")
    options = parser.parse_args()

    count, size = (2, 32) if options.quick else (4, options.size)
    cohort = read_cohort(options.cohort) if options.cohort else simulate_cohort(count, size=size)
    papers = (
        {"II": ("gmm", "partitioned-gmm")}
        if options.quick
        else {name: PAPERS[name] for name in options.paper}
    )
    methods = list(dict.fromkeys(method for each in papers.values() for method in each))
    shared = {
        "classes": options.classes,
        "bone_classes": options.classes,
        "voxels": 2000 if options.quick else 2**18,
    }
    candidates = [Settings(method, features="raw", routing="hard", **shared) for method in methods]
    comparison = cross_validate(cohort, candidates, refit=False)
    options.out.mkdir(parents=True, exist_ok=True)
    for name, each in papers.items():
        repeat_paper(
            name, {method: methods.index(method) for method in each}, comparison, cohort[0], options.out
        )


if __name__ == "__main__":
    main()
