import dataclasses
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxsct import workflows
from jaxsct.cli import options, terminal
from jaxsct.sct.methods import METHODS

if TYPE_CHECKING:
    from jaxsct.sct.settings import Settings

EXAMPLES = (
    "jaxsct crossval cohort --out comparison --method gmm hmm gated",
    "jaxsct crossval cohort --out comparison --method rgmm --classes 12+6 24+12 --folds 3",
)


def crossval(
    cohort: options.Cohort,
    out: Annotated[
        Path, typer.Option(help="The folder for the scores, the report and the model.", show_default=False)
    ],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", help=f"One or more of {', '.join(METHODS)}.", show_default=METHODS[0]),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(help="One or more numbers, or pairs for non-bone and bone such as 24+12."),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(help="By default up to ten patients are left out one by one, and more in five folds."),
    ] = None,
    estimate: options.EstimateOption = "mean",
    align: options.Align = False,
    overwrite: options.Overwrite = False,
    *,
    training: options.Training,
) -> None:
    """Compare methods on patients left out of training, and fit the best to everyone."""
    candidates = _candidates(training.settings(), methods or [], classes or [], more or [])
    given = training.reading | {"folds": folds, "estimate": estimate, "align": align, "overwrite": overwrite}
    comparison, model, table, page = terminal.run(workflows.compare_methods, cohort, out, candidates, **given)
    terminal.table(table.header, table.text)
    terminal.say(f"{table.note}\n{candidates[comparison.best].label} was fitted to everyone: {model}")
    terminal.say(f"Its report is {page}")


def _candidates(
    shared: "Settings", methods: list[Any], classes: list[str], more: list[str]
) -> "list[Settings]":
    """An option takes one word, so the further words of `--method a b --classes 8 16` arrive as `more`."""
    methods = methods + [word for word in more if not word[:1].isdecimal()]
    classes = classes + [word for word in more if word[:1].isdecimal()]
    found = [dataclasses.replace(shared, method=method) for method in methods] or [shared]
    if classes:
        found = [settings.with_classes(count) for settings, count in itertools.product(found, classes)]
    return list({settings.label: settings for settings in found}.values())
