from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal

EXAMPLES = (
    "jaxsct simulate cohort --out training",
    "jaxsct simulate cohort --out validation --patients 3 --size 128 --seed 1",
    "jaxsct simulate cohort --out raw --dicom",
)


def cohort(
    out: Annotated[Path, typer.Option(help="A new or empty folder for the cohort.", show_default=False)],
    patients: Annotated[int, typer.Option(min=1, max=10_000, help="How many heads.")] = 6,
    size: Annotated[int, typer.Option(help="Voxels a side, from 16 to 512, across 256 mm.")] = 96,
    seed: Annotated[int, typer.Option(min=0, help="Cohorts of different seeds share no head.")] = 0,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="As scanners save them, with the CT out of register: for prepare.")
    ] = False,
    flat: Annotated[
        bool,
        typer.Option("--flat", help="Only MR, with a further series, as DICOM in one folder: for predict."),
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate heads with four UTE channels, a CT and a body mask."""
    given = {"size": size, "seed": seed, "dicom": dicom, "flat": flat, "overwrite": overwrite}
    terminal.run(workflows.write_simulated_cohort, out, patients, **given)
    terminal.say(f"Wrote {patients} simulated head{'s' * (patients > 1)} of {size}³ voxels to {out}")
