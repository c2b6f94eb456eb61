"""How often the guard flags ordinary patients, and how often a spoilt MR gives a wrong sCT without a flag."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import spoiling
from benchmarks.cohorts import split_heads
from benchmarks.timing import parser, print_table
from jaxsct.io import read_cohort, read_model
from jaxsct.sct import Model, Patient, Scan, quick_score, simulate_cohort, train
from jaxsct.sct.guard import View

Spoilings = dict[str, tuple[Callable[[Patient, float, np.random.Generator], Patient], Sequence[float]]]

OF_ANY_MR: Spoilings = {
    "Noise, %": (spoiling.noise, (6, 10, 15)),
    "Bias field, %": (spoiling.bias, (15, 30, 50)),
    "Blur, mm": (spoiling.blur, (1, 2, 3)),
    "Void's radius, mm": (spoiling.void, (14, 20, 28)),
    "Marker's radius, mm": (spoiling.marker, (7,)),
    "Cut off, mm": (spoiling.cut, (15, 25)),
    "Cut at 45°, % of the body": (spoiling.oblique_cut, (5, 12)),
    "Fat suppressed, %": (spoiling.fat_suppressed, (50, 80)),
    "Contrast like a T2's, %": (spoiling.like_t2, (50, 100)),
    "Ghosts, %": (spoiling.ghosts, (10, 25)),
    "Dark band, mm": (spoiling.dark_band, (6, 16)),
}
OF_TWO_SERIES: Spoilings = {
    "Second series moved, mm": (spoiling.moved, (0.7, 2, 11)),
    "Second series shorter, mm": (spoiling.fewer_slices, (4, 20)),
}
UNFORESEEN: Spoilings = {
    "Folded over, mm": (spoiling.folded, (10, 30)),
    "Saturated, % of the body": (spoiling.clipped, (10, 40)),
    "Ringing, % of k-space kept": (spoiling.ringing, (50, 25)),
    "Stripes, %": (spoiling.stripes, (5, 15)),
    "A jerk, mm": (spoiling.jerked, (3, 8)),
    "A zipper, mm": (spoiling.zipper, (4, 12)),
    "Histogram equalised, %": (spoiling.equalised, (50, 100)),
}
"""These played no part in the design of the guard or in the choice of its limits."""
HEADER = "Spoiling", "Strength", "Flagged", "Wrong without a flag", "Largest rise without a flag, %"
WRONG = 1.2
SPOILT_PATIENTS = 10


def unflagged_mae(model: Model, patient: Patient) -> float:
    """NaN for a flagged patient. Most flags need no prediction, which saves half of the time."""
    scan = Scan.of(patient)
    if model.guard.inspect(View.of(scan, patient.channels, scan.region(patient.mask, model.margin_mm))):
        return np.nan
    synthetic = model.predict(patient)
    return np.nan if synthetic.flags else quick_score(synthetic, patient)["mae"]


def spoilt(model: Model, patients: Sequence[Patient], spoilings: Spoilings) -> Iterator[Sequence[object]]:
    clean = np.array([quick_score(model.predict(each), each)["mae"] for each in patients])
    for name, (spoil, strengths) in spoilings.items():
        for strength in strengths:
            changed = (
                spoil(each, strength, np.random.default_rng(seed)) for seed, each in enumerate(patients)
            )
            ratios = np.array([unflagged_mae(model, each) for each in changed]) / clean
            flagged = np.isnan(ratios)
            worst = "" if flagged.all() else f"{100 * np.nanmax(ratios - 1):.0f}"
            yield name, str(strength), flagged.sum(), (ratios > WRONG).sum(), worst


def mistaken(model: Model, patients: Sequence[Patient]) -> Iterator[Sequence[object]]:
    changes = {
        "None": lambda each: each.mr,
        "Contrast inverted": lambda each: each.mr.max() - each.mr,
        "The CT given as the MR": lambda each: np.repeat(each.ct[..., None], len(each.channels), -1),
    }
    if len(model.channels) > 1:
        changes["Channels swapped"] = lambda each: each.mr[..., ::-1]
    for name, change in changes.items():
        changed = [dataclasses.replace(each, mr=change(each)) for each in patients]
        yield name, sum(np.isnan(unflagged_mae(model, each)) for each in changed)


def cohorts(data: Path | None) -> dict[str, Callable[[], tuple[Sequence[Patient], Sequence[Patient]]]]:
    def limbs(folder: Path) -> tuple[list[Patient], list[Patient]]:
        cohort = list(read_cohort(folder / "limbs"))
        return [each for index, each in enumerate(cohort) if index % 4 != 3], cohort[3::4]

    found = {
        "phantom": lambda: (simulate_cohort(6, size=64, seed=11), list(simulate_cohort(10, size=64, seed=12)))
    }
    return found | ({"heads": lambda: split_heads(data), "limbs": lambda: limbs(data)} if data else {})


def main() -> None:
    arguments = parser(__doc__, ["heads", "phantom", "limbs"])
    arguments.add_argument(
        "--models", type=Path, help="a folder with heads.safetensors and so on, to save fitting them"
    )
    chosen = arguments.parse_args()
    for name, split in cohorts(chosen.data).items():
        if name not in chosen.sections:
            continue
        training, new = split()
        model = read_model(chosen.models / f"{name}.safetensors") if chosen.models else train(training)
        spoilings = OF_ANY_MR | (OF_TWO_SERIES if len(model.channels) > 1 else {}) | UNFORESEEN
        print_table(f"Of {len(new)} {name}", ["Mistake", "Flagged"], mistaken(model, new))
        if name != "limbs":
            some = new[:: len(new) // SPOILT_PATIENTS]
            print_table(f"Of {len(some)} {name}", HEADER, spoilt(model, some, spoilings))


if __name__ == "__main__":
    main()
