from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal

EXAMPLES = (
    "jaxsct predict head.safetensors new-patient --out predictions",
    "jaxsct predict head.safetensors scanner-export --out predictions --dicom",
    "jaxsct predict head.safetensors cohort --out predictions --estimate median",
)


def predict(
    model: Annotated[Path, typer.Argument(help="What fit wrote.")],
    patients: Annotated[
        Path,
        typer.Argument(
            help="A folder of DICOM files or of patients' folders, one patient's folder, or a CSV manifest."
        ),
    ],
    out: Annotated[Path, typer.Option(help="Gets a folder for each patient.", show_default=False)],
    estimate: options.EstimateOption = "mean",
    format: Annotated[Literal["nifti", "metaimage"], typer.Option(help="Of the volumes written.")] = "nifti",
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write those of air, soft tissue and bone.")
    ] = False,
    samples: Annotated[
        int, typer.Option(min=0, max=1000, help="Also write this many whole plausible CTs, such as 100.")
    ] = 0,
    seed: options.Seed = 0,
    series: Annotated[
        list[str] | None,
        typer.Option(help="The number of the series to take if several fit. Can be repeated."),
    ] = None,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="Also write each unflagged patient's planning series.")
    ] = False,
    accept_flags: options.AcceptFlags = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a synthetic CT, with its SD and 90% interval, from each patient's MR."""
    flags, failures = terminal.run(workflows.predict_cohort, **locals())
    if flags:
        terminal.say(f"Predicted {len(flags)} of {len(flags) + len(failures)} patients: {out}")
    if flagged := [name for name, reasons in flags.items() if reasons]:
        terminal.say(f"Check the flagged patients before you use them: {', '.join(flagged)}")
    for name in flags if dicom else ():
        held = f"{name} gets no planning series without --accept-flags"
        terminal.say(f"Planning series: {out / name / 'dicom'}" if (out / name / "dicom").exists() else held)
    terminal.conclude([each for found in flags.values() for each in found], failures, "predicted")
