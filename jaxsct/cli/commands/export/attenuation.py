from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal
from jaxsct.cli.commands.export import Source

EXAMPLES = (
    "jaxsct export attenuation predictions/anna --kvp 120 --out mu.nii.gz",
    "jaxsct export attenuation predictions/anna --like raw/anna/pet --out mu-series",
)


def attenuation(
    source: Source,
    out: Annotated[
        Path, typer.Option(help="A .nii.gz, .nii, .mha or .nrrd file; or with a DICOM PET, a new folder.")
    ],
    kvp: Annotated[
        float | None, typer.Option(help="The training CTs' tube voltage. By default what the model recorded.")
    ] = None,
    like: Annotated[
        Path | None,
        typer.Option(metavar="PET", help="Write the map on this PET's grid, and at its resolution."),
    ] = None,
    fwhm: Annotated[float, typer.Option(help="The PET's resolution in mm; 0 only averages.")] = 5.0,
    any_pet: Annotated[
        bool, typer.Option("--any-pet", help="Accept a PET in another frame of reference.")
    ] = False,
    accept_flags: options.AcceptFlags = None,
    overwrite: options.Overwrite = False,
) -> None:
    """An attenuation map at 511 keV for PET/MR, in 1/cm (Carney et al., 2006)."""
    written = workflows.export_attenuation(**locals())
    terminal.say(f"Wrote {out}: attenuation at 511 keV in 1/cm, from HU at {written.kvp:g} kVp")
    terminal.conclude(written.provenance["doubts"])
