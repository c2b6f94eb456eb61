from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal
from jaxsct.cli.commands.export import Source

EXAMPLES = ("jaxsct export density predictions/anna --calibration scanner.csv --out red.nii.gz",)


def density(
    source: Source,
    calibration: Annotated[
        Path, typer.Option(help="The training CT scanner's table: a CSV with the columns HU and RED.")
    ],
    out: Annotated[Path, typer.Option(help="A .nii.gz, .nii, .mha or .nrrd file.")],
    accept_flags: options.AcceptFlags = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Electron density relative to water, from your calibration table."""
    written = workflows.export_density(**locals())
    terminal.say(f"Wrote {out}: electron density relative to water, up to {written.data.max():.3g}")
    terminal.conclude(written.provenance["doubts"])
