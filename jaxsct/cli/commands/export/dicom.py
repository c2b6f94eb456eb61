from pathlib import Path
from typing import Annotated, Any

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal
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
    true_ct: Annotated[
        Path | None,
        typer.Option(help="The patient's folder from prepare, whose CT is also written, into OUT-true-ct."),
    ] = None,
    structures: Annotated[
        bool,
        typer.Option("--structures", help="Also write the body, bone and uncertain region as an RTSTRUCT."),
    ] = False,
    contours: Annotated[
        Path | None,
        typer.Option(help="The MR's RTSTRUCT, to carry on to the series. By default any in --mr."),
    ] = None,
    set_hu: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=HU", help="Set the HU within one of its structures. Can be repeated."),
    ] = None,
    accept_flags: options.AcceptFlags = None,
    overwrite: options.Overwrite = False,
) -> None:
    """An axial DICOM CT series for a planning system, marked as derived and synthetic."""
    given: dict[str, Any] = locals() | {"set_hu": dict(map(_override, set_hu or ()))}
    written = workflows.export_dicom(**given)
    terminal.say(f"Wrote {out}: {written.grid}")
    if true_ct:
        terminal.say(f"Wrote {out.resolve()}-true-ct: the true CT, on the same grid")
    terminal.conclude(written.provenance["doubts"])


def _override(text: str) -> tuple[str, float]:
    name, _, hu = text.rpartition("=")
    try:
        return name, float(hu if name else "")
    except ValueError:
        raise typer.BadParameter(f"{text} is not NAME=HU, such as Gas=0", param_hint="--set-hu") from None
