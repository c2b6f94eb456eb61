"""Whether one device, four devices and two processes fit the same model. All run on this machine."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import options, print_table
from jaxsct.io import read_model
from jaxsct.sct import METHODS, Model, quick_score, simulate_patient
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

SMALL = "--classes", "5", "--features", "raw", "--voxels", "20000", "--max-steps", "96"


def started(cohort: Path, settings: Sequence[str], devices: int, processes: int) -> list[subprocess.Popen]:
    command = [
        sys.executable,
        "-m",
        "jaxsct",
        "fit",
        cohort,
        "--out",
        cohort.with_name("model"),
        "--overwrite",
        *settings,
    ]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", str(processes)]
    return [
        subprocess.Popen(
            command + [*cluster, "--process-id", str(index)] * (processes > 1),
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in range(processes)
    ]


def fitted(cohort: Path, settings: Sequence[str], devices: int, processes: int) -> Model:
    for worker in started(cohort, settings, devices, processes):
        message = worker.communicate()[1]
        if worker.returncode:
            raise SystemExit(message)
    return read_model(cohort.with_name("model"))


def gap(one: Model, other: Model) -> str:
    pairs = zip(jax.tree.leaves(one.estimator), jax.tree.leaves(other.estimator), strict=True)
    return f"{max(np.abs(ours - theirs).max() / (np.abs(ours).max() + 1e-9) for ours, theirs in pairs):.0e}"


def errors(size: int, *models: Model) -> list[str]:
    new = simulate_patient(9, size=size)
    return [f"{quick_score(model.predict(new), new)['mae']:.2f}" for model in models]


def layouts(cohort: Path, method: str) -> Sequence[object]:
    one, *others = (fitted(cohort, ["--method", method, *SMALL], *each) for each in ((1, 1), (4, 1), (1, 2)))
    return method, *(gap(one, other) for other in others), *errors(32, one, *others)


def lost(cohort: Path, method: str, victim: int) -> Sequence[object]:
    """Kills one of two processes at the first checkpoint, and then starts both again."""
    settings = "--method", method, "--classes", "8"
    whole, workers = fitted(cohort, settings, 1, 2), started(cohort, settings, 1, 2)
    while not cohort.with_name("model.checkpoint").exists() and workers[0].poll() is None:
        time.sleep(0.01)
    workers[victim].kill()
    killed_at, message = time.perf_counter(), workers[1 - victim].communicate()[1].strip()
    waited, resumed = time.perf_counter() - killed_at, fitted(cohort, settings, 1, 2)
    return method, victim, waited, message, gap(whole, resumed), *errors(96, whole, resumed)


def main() -> None:
    chosen = options(__doc__, ["layouts", "lost"], methods=METHODS)
    with tempfile.TemporaryDirectory() as work:
        if "layouts" in chosen.sections:
            write_simulated_cohort(cohort := Path(work) / "small", 4, size=32)
            print_table(
                "The largest relative change in a parameter, and the MAE on a new simulated head",
                ["Method", "Four devices", "Two processes", "MAE: one", "four", "two"],
                (layouts(cohort, method) for method in chosen.methods),
            )
        if "lost" in chosen.sections:
            write_simulated_cohort(cohort := Path(work) / "large", 4, size=96)
            trials = ("gmm", 0), ("hmm", 1), ("hmrf", 0), ("gated", 1)
            print_table(
                "A lost process",
                ["Method", "Killed", "The other ends, s", "It says", "Change", "MAE: unbroken", "resumed"],
                (lost(cohort, *trial) for trial in trials if trial[0] in chosen.methods),
            )


if __name__ == "__main__":
    main()
