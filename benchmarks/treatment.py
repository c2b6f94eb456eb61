"""Bands on range and errors in dose, on the real validation patients, for models of the other patients.

`--heads` and `--limbs` name those models; without them, they are fitted first. Dose needs `jaxsct[dose]`.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

from benchmarks.timing import print_table
from jaxsct.core.progress import silently
from jaxsct.io import read_cohort, read_model
from jaxsct.sct import Patient, score, train
from jaxsct.sct.metrics import summarise
from jaxsct.sct.metrics.scores import SKIN_MM
from jaxsct.sct.scan import Scan
from jaxsct.workflows.planned_dose import PlannedDoses

HELD_OUT = {"heads": (3, 4), "limbs": (2, 3)}
"""The first validation patient, and the step to the next."""
RANGE = "range_coverage", "range_width_mm", "sampled_range_coverage", "sampled_range_width_mm"


def below_skin(patient: Patient) -> Patient:
    """With the mask of the MAE below the skin."""
    scan = Scan.of(patient)
    return dataclasses.replace(patient, mask=patient.mask & scan.to_file(scan.depth >= SKIN_MM))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in "--data", "--heads", "--limbs":
        parser.add_argument(option, type=Path, required=option == "--data")
    parser.add_argument("--only", choices=["heads", "limbs", "dose"])
    given = parser.parse_args()
    for name in {None: ["heads", "limbs"], "heads": ["heads"]}.get(given.only, ["limbs"]):
        cohort, (first, step) = read_cohort(given.data / name), HELD_OUT[name]
        if path := getattr(given, name):
            model = read_model(path)
        else:
            model = train([cohort[index] for index in range(len(cohort)) if index % step != first])
        if given.only != "dose":
            at_edge, below = [], []
            for each in cohort[first::step]:
                synthetic = model.predict(each, samples=100)
                at_edge.append(score(synthetic, each))
                below.append(score(synthetic, below_skin(each)))
            starts = ("The mask's edge", at_edge), ("Below the skin", below)
            rows = [[start, *map(summarise(scores)[0].get, RANGE)] for start, scores in starts]
            print_table(f"Range: {name}", ["Rays from", *RANGE], rows)
        if name == "limbs" and given.only != "limbs":
            pairs = [(model.predict(each), each) for each in cohort[first::step]]
            for particle in "photon", "proton":
                with tempfile.TemporaryDirectory() as folder:
                    doses = PlannedDoses(particle, Path(folder), silently)
                    for pair in pairs:
                        doses.add(*pair, {})
                    for table in doses.write():
                        print_table(table.title, table.header, table.rows)


if __name__ == "__main__":
    main()
