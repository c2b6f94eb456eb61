from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import options, terminal

EXAMPLES = (
    "jaxsct compare-dose on-ct.dcm on-sct.dcm --structures rtstruct.dcm --out comparison",
    "jaxsct compare-dose ct-beams sct-beams --out comparison --gamma 3/2 --local --threshold 20",
)


def compare_dose(
    reference: Annotated[Path, typer.Argument(help="An RTDOSE, a folder of beams' doses, or any volume.")],
    evaluated: Annotated[Path, typer.Argument(help="The dose to compare with it, on any grid.")],
    out: Annotated[Path, typer.Option(help="The folder for dose.csv and report.html.", show_default=False)],
    structures: Annotated[
        Path | None, typer.Option(help="An RTSTRUCT, whose structures each get a DVH.")
    ] = None,
    gamma: Annotated[
        list[str] | None,
        typer.Option(help="A further criterion, such as 3/2 for 3% and 2 mm. Can be repeated."),
    ] = None,
    threshold: Annotated[float, typer.Option(help="Gamma counts the voxels above this percentage.")] = 10,
    local: Annotated[
        bool, typer.Option("--local", help="Take the dose criterion of each voxel's own dose.")
    ] = False,
    normalisation: Annotated[
        float | None, typer.Option(help="The dose that is 100%. By default the reference's maximum.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare two doses by gamma pass rates and dose-volume histograms, and write a report."""
    criteria = [_criterion(text) for text in gamma or ()]

    from jaxsct.report.dose import dose_conclusions, dose_table
    from jaxsct.workflows import report_doses

    chosen = {"threshold_percent": threshold, "local": local, "normalisation": normalisation}
    comparison = report_doses(
        reference, evaluated, out, structures=structures, criteria=criteria, overwrite=overwrite, **chosen
    )
    table = dose_table(comparison)
    terminal.say("\n".join(dose_conclusions(comparison)))
    terminal.table(table.header, table.text)
    terminal.say(
        f"{table.note}\nEvery figure is in {out / 'dose.csv'}, and the pictures are in {out / 'report.html'}"
    )
    terminal.conclude(comparison.findings)


def _criterion(text: str) -> tuple[float, float]:
    try:
        percent, mm = text.replace("%", "").removesuffix("mm").split("/")
        return float(percent), float(mm)
    except ValueError:
        raise typer.BadParameter(
            f"{text} is not a percentage and a distance such as 3/2", param_hint="--gamma"
        ) from None
