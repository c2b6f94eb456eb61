from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import terminal
from jaxsct.cli.commands.export import Source

EXAMPLES = (
    "jaxsct export dicom predictions/anna --mr raw/anna/mr_t1 --out planning/anna",
    "jaxsct export dicom sct.nii.gz --position HFS --out planning/anna",
)


def dicom(
    source: Source,
    out: Annotated[Path, typer.Option(help="A new folder for the series.")],
    mr: Annotated[
        Path | None,
        typer.Option(help="The MR's DICOM folder, which gives the patient, study and frame of reference."),
    ] = None,
    description: Annotated[str, typer.Option(help="Of the series.")] = "Synthetic CT (research only)",
    position: Annotated[str | None, typer.Option(help="Such as HFS. By default the MR's.")] = None,
    pixel: Annotated[float | None, typer.Option(help="Resample to square pixels of this many mm.")] = None,
    any_mr: Annotated[
        bool, typer.Option("--any-mr", help="Accept an MR that the CT does not seem to be made from.")
    ] = False,
) -> None:
    """An axial DICOM CT series for a planning system, marked as derived and synthetic."""
    from jaxsct.workflows import export_dicom

    written = export_dicom(
        source, out, mr, description=description, position=position, pixel=pixel, any_mr=any_mr
    )
    terminal.say(f"Wrote {out}: {written.grid}")
