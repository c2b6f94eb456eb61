"""Time and peak memory of the sCT commands, from an empty compilation cache, on large cohorts."""

import csv
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.cohorts import linked_cohort
from benchmarks.timing import measure_command, options, print_table
from jaxsct.sct import METHODS
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

HEADER = "Method", "Fit, s", "Fit, GB", "Predict, s", "Again, s", "Predict, GB"
Rows = Iterator[Sequence[object]]


def forget_compiled_code() -> None:
    shutil.rmtree(os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)


def chosen_method(method: str) -> list[str]:
    """The default method as users get it, and the others without the fit that aligns their CTs."""
    return ["--method", method, *["--no-align-training"] * (method != METHODS[0])]


def fit_and_predict(work: Path, cohort: Path, new: Path, methods: Sequence[str], *more: object) -> Rows:
    for method in methods:
        forget_compiled_code()
        model = work / f"{method}.safetensors"
        fitting = measure_command(
            "jaxsct", "fit", cohort, "--out", model, "--overwrite", *chosen_method(method), *more
        )
        first, again = (
            measure_command("jaxsct", "predict", model, new, "--out", work / "sct", "--overwrite")
            for _ in range(2)
        )
        yield method, *fitting, first.seconds, again.seconds, first.peak_gb


def simulated(work: Path, patients: int, size: int) -> list[Path]:
    if not (folder := work / f"simulated-{size}").exists():
        write_simulated_cohort(folder, patients, size=size)
    return sorted(path for path in folder.iterdir() if path.is_dir())


def real_heads(work: Path, data: Path, methods: Sequence[str]) -> Rows:
    heads = sorted(path for path in (data / "heads").iterdir() if path.is_dir())
    training = linked_cohort(work / "training", [head for head in heads if head not in heads[3::4]])
    validation = linked_cohort(work / "validation", heads[3::4])
    for row in fit_and_predict(work, training, validation, methods):
        measure_command(
            "jaxsct", "evaluate", work / "sct", validation, "--out", work / "scores", "--overwrite"
        )
        scores = csv.DictReader((work / "scores/metrics.csv").read_text(encoding="utf-8-sig").splitlines())
        yield *row, np.mean([float(each["mae"]) for each in scores])


def growth(work: Path, patients: Sequence[Path], counts: Sequence[int], methods: Sequence[str]) -> Rows:
    """The patients are repeated, under new names, to make up each count."""
    for count in counts:
        cohort = linked_cohort(work / f"repeated-{count}", patients, count)
        for method in methods:
            forget_compiled_code()
            yield (
                method,
                count,
                *measure_command(
                    "jaxsct", "fit", cohort, "--out", work / "m", "--overwrite", *chosen_method(method)
                ),
            )


def main() -> None:
    sections = ["large", "largest", "heads", "growth", "fifty"]
    chosen = options(__doc__, sections, methods=METHODS)
    wanted, methods = chosen.sections, chosen.methods
    scaled = [method for method in methods if method in ("gmm", "hmm", "gated")]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(work / "cache")
        if "large" in wanted:
            *training, new = simulated(work, 10, 192)
            rows = fit_and_predict(work, linked_cohort(work / "large", training), new, methods)
            print_table("Nine simulated heads of 192³, and one new", HEADER, rows)
        if "largest" in wanted:
            (head,) = simulated(work, 1, 256)
            print_table(
                "One simulated head of 256³", HEADER, fit_and_predict(work, head.parent, head, ["gmm"])
            )
        if "fifty" in wanted:
            rows = growth(work, simulated(work, 10, 192), [50], scaled)
            print_table("Simulated heads of 192³", ["Method", "Patients", "Fit, s", "GB"], rows)
        if chosen.data and "heads" in wanted:
            print_table("90 real heads, and 30 new", [*HEADER, "MAE"], real_heads(work, chosen.data, methods))
        if chosen.data and "growth" in wanted:
            rows = growth(work, sorted((chosen.data / "limbs").glob("STS*")), [18, 180], scaled)
            print_table("Limbs", ["Method", "Patients", "Fit, s", "GB"], rows)


if __name__ == "__main__":
    main()
