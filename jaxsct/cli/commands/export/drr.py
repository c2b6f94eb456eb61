from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal
from jaxsct.cli.commands.export import Source

EXAMPLES = (
    "jaxsct export drr predictions/anna --angle 90 --out lateral.png",
    "jaxsct export drr predictions/anna --isocentre 12 -30 4.5 --out front.nii.gz",
)


def drr(
    source: Source,
    out: Annotated[Path, typer.Option(help="A .png to look at, or a volume's format for mm of water.")],
    angle: Annotated[
        float, typer.Option(help="Degrees: 0 is from the front, 90 from the patient's left.")
    ] = 0,
    isocentre: Annotated[
        tuple[float, float, float] | None,
        typer.Option(help="In DICOM patient coordinates (LPS), in mm. By default the volume's centre."),
    ] = None,
    source_distance: Annotated[float, typer.Option(help="To the isocentre, in mm; inf is parallel.")] = 1000,
    pixel: Annotated[float | None, typer.Option(help="In mm at the isocentre.")] = None,
    accept_flags: options.AcceptFlags = None,
    overwrite: options.Overwrite = False,
) -> None:
    """A digitally reconstructed radiograph: the beam's-eye view at a gantry angle."""
    isocentre = isocentre and (-isocentre[0], -isocentre[1], isocentre[2])
    image = workflows.export_radiograph(**locals())
    thickest, spacing = image.data.max(), image.grid.spacing[0]
    terminal.say(f"Wrote {out}: pixels of {spacing:.3g} mm, through up to {thickest:.0f} mm of water")
