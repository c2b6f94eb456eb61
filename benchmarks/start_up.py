"""Short commands on their first and a later run, beside a Python that only imports Equinox and uses JAX."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cohorts import linked_cohort
from benchmarks.timing import measure_command, options, print_table

FLOOR = "import equinox, jax.numpy as jnp; (jnp.ones(3) + 1).block_until_ready()"


def command(name: str, data: Path, work: Path) -> list[object]:
    if name == "reconstruct":
        return [data / "recon/brain8/und2x2.cfl", "--out", work / "image.cfl"]
    if name == "deconvolve":
        return [data / "recon/images/t2.png", "--psf", "disk:7", "--out", work / "sharp.png"]
    *heads, new = sorted(path for path in (data / "heads").iterdir() if path.is_dir())[:4]
    # How long the model trained has no bearing on how long it takes to predict.
    measure_command(
        "jaxsct", "fit", linked_cohort(work / "heads", heads), "--out", work / "m", "--max-steps", 32
    )
    return [work / "m", new, "--out", work / "sct", "--overwrite"]


def rows(names: list[str], data: Path, work: Path) -> Iterator[tuple[object, ...]]:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(work / "cache")
    for name in names:
        words = "jaxsct", name, *command(name, data, work)
        shutil.rmtree(work / "cache", ignore_errors=True)
        first = measure_command(*words).seconds
        pairs = [(measure_command(*words), measure_command(sys.executable, "-c", FLOOR)) for _ in range(5)]
        later, floor = (min(usage.seconds for usage in column) for column in zip(*pairs, strict=True))
        yield f"`jaxsct {name}`", first, later, floor, later / floor


def main() -> None:
    chosen = options(__doc__, ["reconstruct", "deconvolve", "predict"])
    if chosen.data:
        with tempfile.TemporaryDirectory() as work:
            header = "Command", "First run, s", "Later, s", "Floor, s", "Later over floor"
            print_table("Start-up", header, rows(chosen.sections, chosen.data.absolute(), Path(work)))


if __name__ == "__main__":
    main()
