"""The scores against scikit-image's on simulated heads, and the cost of the report."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.breadth._scans import imitate_prediction, scikit_image_scores
from benchmarks.timing import measure, measure_command, options, print_table
from jaxsct.io import read_cohort, write_prediction
from jaxsct.sct.metrics import score
from jaxsct.sct.patient import Patient
from jaxsct.sct.phantom import simulate_patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.workflows.simulate_cohort import write_simulated_cohort


def compare(label: str, synthetic: SyntheticCT, patient: Patient) -> list[object]:
    bare = replace(synthetic, sd=None, lower=None, upper=None)
    peer = measure(lambda: scikit_image_scores(synthetic, patient), repeats=1)
    ours, uncertain = (measure(lambda each=each: score(each, patient), 2) for each in (bare, synthetic))
    gap = max(abs(ours.value[name] / value - 1) for name, value in peer.value.items())
    return [label, peer.best, ours.best, peer.best / ours.best, uncertain.best, f"{gap:.0e}"]


def speed() -> Iterator[list[object]]:
    for size in 64, 256:
        patient = simulate_patient(0, size=size)
        synthetic = imitate_prediction(patient)
        yield compare(f"{size}³, head mask", synthetic, patient)
    yield compare("256³, every voxel", synthetic, replace(patient, mask=np.ones_like(patient.mask)))


def report(label: str, cohort: Path, scratch: Path, copies: int = 1) -> list[object]:
    """`jaxsct evaluate` on a cohort whose patients each appear `copies` times, under other names."""
    linked, predictions = scratch / "linked", scratch / "predictions"
    linked.mkdir(parents=True)
    patients = read_cohort(cohort)
    for patient in patients[3::4] if copies == 1 else patients:
        written = write_prediction(predictions, imitate_prediction(patient)).parent
        for copy in range(copies):
            (linked / f"{patient.name}-{copy}").symlink_to(cohort.resolve() / patient.name)
            (predictions / f"{patient.name}-{copy}").symlink_to(written)
    usage = measure_command("jaxsct", "evaluate", predictions, linked, "--out", scratch / "out")
    return [label, usage.seconds, usage.peak_gb, (scratch / "out" / "report.html").stat().st_size / 1e6]


def reports(data: Path | None) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if data:
            yield report("the 30 validation heads", data / "heads", scratch / "heads")
            yield report("the 5 limbs, 6 times each", data / "limbs", scratch / "limbs", 6)
        for size in 96, 192:
            write_simulated_cohort(scratch / f"cohort{size}", 1, size=size)
            label = f"a simulated {size}³ head, 30 times"
            yield report(label, scratch / f"cohort{size}", scratch / f"simulated{size}", 30)


def main() -> None:
    chosen = options(__doc__, ["speed", "report"])
    if "speed" in chosen.sections:
        header = "volume", "scikit-image, s", "all scores, s", "ratio", "with uncertainty, s", "disagreement"
        print_table("Scores", header, speed())
    if "report" in chosen.sections:
        print_table("Report on 30 patients", ["cohort", "seconds", "peak GB", "MB"], reports(chosen.data))


if __name__ == "__main__":
    main()
