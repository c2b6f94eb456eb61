from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal
from jaxsct.sct.methods import METHODS, MethodName
from jaxsct.sct.options import Options

EXAMPLES = ("jaxsct demo --out demo", "jaxsct demo --out demo --method hmm")


def demo(
    out: Annotated[
        Path, typer.Option(help="The folder for the cohort, model, predictions and pictures.")
    ] = Path("demo"),
    method: Annotated[MethodName, typer.Option(help="The method to show.")] = METHODS[0],
    size: Annotated[int, typer.Option(help="Voxels along each side of a head.")] = 96,
    seed: options.Seed = Options.seed,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate heads, fit a model briefly, predict two new heads, and score and draw them."""
    report, (picture, page) = terminal.run(workflows.run_demo, **locals())
    table = report.table(brief=True)
    terminal.table(table.header, table.text)
    terminal.say(f"The heads are simulated, and errors are in HU. Look at {picture} and {page}")
