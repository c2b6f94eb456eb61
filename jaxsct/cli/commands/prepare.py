from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal

EXAMPLES = (
    "jaxsct prepare raw --out cohort",
    "jaxsct prepare manifest.csv --out cohort --n4 --spacing 1.5",
    "jaxsct prepare raw --out cohort --transform ct_to_mr.tfm",
)
_COLUMNS = {
    "shift_mm": ("Shift, mm", ".1f"),
    "turn_degrees": ("Turn, degrees", ".1f"),
    "skin_gap_mm": ("Skin gap, mm", ".1f"),
    "covered": ("Covered", ".0%"),
    "shared": ("Mutual info.", ".2f"),
}


def prepare(
    raw: Annotated[
        Path, typer.Argument(help="A folder of patients, one patient's folder or a CSV manifest.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the cohort.")],
    register: Annotated[bool, typer.Option(help="Move each CT rigidly on to its MR.")] = True,
    correct_bias: Annotated[
        bool,
        typer.Option("--n4", help="Correct the MR's bias field. The model then corrects new patients too."),
    ] = False,
    spacing: Annotated[
        float | None, typer.Option(help="Resample to cubic voxels of this many mm. By default the MR's grid.")
    ] = None,
    transform: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Your own registration: its name in each patient's folder, or a path with {patient} in it.",
        ),
    ] = None,
    invert_transform: Annotated[
        bool, typer.Option("--invert-transform", help="That registration was made with the CT fixed.")
    ] = False,
    ct_offset: options.CtOffset = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn scanner files into a cohort: register each CT to its MR, mask the body and draw an overlay."""
    records, failures = prepared = terminal.run(workflows.prepare_cohort, **locals())
    rows = [
        [name, *("" if fit[key] is None else format(fit[key], style) for key, (_, style) in _COLUMNS.items())]
        for name, record in records.items()
        if (fit := record["alignment"])
    ]
    if rows:
        terminal.table(["Patient", *(title for title, _ in _COLUMNS.values())], rows)
    if records:
        terminal.say(f"Patients ready in {out}: {len(records)}. Check the pictures in {out / 'overview'}")
    terminal.conclude(prepared.findings, failures, "prepared")
