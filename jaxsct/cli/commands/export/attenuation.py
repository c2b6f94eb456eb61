from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import terminal
from jaxsct.cli.commands.export import Source

EXAMPLES = ("jaxsct export attenuation predictions/anna --kvp 120 --out mu.nii.gz",)


def attenuation(
    source: Source,
    out: Annotated[Path, typer.Option(help="A .nii.gz, .nii, .mha or .nrrd file.")],
    kvp: Annotated[
        float | None, typer.Option(help="The training CTs' tube voltage. By default what the model recorded.")
    ] = None,
) -> None:
    """An attenuation map at 511 keV for PET/MR, in 1/cm (Carney et al., 2006)."""
    from jaxsct.workflows import export_attenuation

    written = export_attenuation(source, out, kvp=kvp)
    terminal.say(f"Wrote {out}: attenuation at 511 keV in 1/cm, from HU at {written.kvp:g} kVp")
