from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import terminal
from jaxsct.cli.commands.export import Source, load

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
    from jaxsct.io.formats.dicom.export import write_ct_series

    sct = load(source)
    written = write_ct_series(
        out,
        sct.volume,
        mr,
        name=sct.name,
        description=description,
        flags=sct.flags,
        position=position,
        pixel=pixel,
        any_mr=any_mr,
    )
    if mr is None:
        terminal.warn(
            f"without --mr the series is in a new study and frame of reference, of patient {sct.name}"
        )
    terminal.say(f"Wrote {out}: {written.grid}")
