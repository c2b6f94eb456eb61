from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsct import io, workflows
from jaxsct.cli import options, terminal

EXAMPLES = (
    "jaxsct evaluate predictions cohort --out scores",
    "jaxsct evaluate other-tool/anna.mha cohort/anna --out scores --synthrad 2023",
    "jaxsct evaluate predictions cohort --out scores --structures raw --dose photon",
)


def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="What predict wrote, or another tool's volumes, named after the patients.")
    ],
    cohort: Annotated[Path, typer.Argument(help="The patients, with their true CTs.")],
    out: Annotated[
        Path, typer.Option(help="The folder for metrics.csv and report.html.", show_default=False)
    ],
    synthrad: Annotated[
        int, typer.Option(help="The challenge whose HU range PSNR and SSIM use: 2023 or 2025.")
    ] = 2025,
    structures: Annotated[
        Path | None,
        typer.Option(
            help="Also score each structure of an RTSTRUCT, or of a folder with one for each patient."
        ),
    ] = None,
    dose: Annotated[
        Literal["photon", "proton"] | None,
        typer.Option(help="Also compare the dose of simple beams on both images. This needs pyRadPlan."),
    ] = None,
    pet: Annotated[
        bool, typer.Option("--pet", help="Also give the error of uptake in a simulated PET scan.")
    ] = False,
    align: options.Align = False,
    ct_offset: options.CtOffset = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score synthetic CTs against the true ones, and write a report with images."""
    given = locals() | {"cohort": io.read_cohort(cohort, ct_offset=ct_offset)}
    del given["ct_offset"]
    report, page, failures = outcome = terminal.run(workflows.report_predictions, **given)
    table = report.table(brief=True)
    terminal.table(table.header, table.text)
    terminal.say("\n".join(report.conclusions()))
    for further in report.tables:
        terminal.say(f"\n{further.title}. {further.note}")
        terminal.table(further.header, further.text)
    terminal.say(f"Every score is in the CSV files in {out}, and the images are in {page}")
    terminal.conclude(outcome.mismatched, failures, "scored")
