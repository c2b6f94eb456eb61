from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxsct.cli import cluster, options, terminal
from jaxsct.core.errors import InputError
from jaxsct.sct.methods import METHODS, MethodName

if TYPE_CHECKING:
    from jaxsct.sct.training.alignment import Alignment

EXAMPLES = (
    "jaxsct fit cohort --out head.safetensors",
    "jaxsct fit cohort --out head.safetensors --method hmrf --features raw --classes 8",
    "jaxsct fit cohort --out head.safetensors --method rgmm --classes auto",
    "jaxsct fit new-scanner --start head.safetensors --out adapted.safetensors",
)


def fit(
    cohort: options.Cohort,
    out: Annotated[Path, typer.Option(help="The model file to write.", show_default=False)],
    method: Annotated[
        MethodName, typer.Option(help="gated is the most accurate; gmm the fastest.")
    ] = METHODS[0],
    classes: Annotated[
        str | None,
        typer.Option(help="A number (24); two for non-bone and bone (24+12); or auto, by cross-validation."),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(help="A gated model to adapt to this cohort, such as a new scanner's.")
    ] = None,
    overwrite: options.Overwrite = False,
    *,
    training: options.Training,
    coordinator: cluster.Coordinator = None,
    processes: cluster.Processes = None,
    process_id: cluster.ProcessId = None,
) -> None:
    """Learn CT from MR on paired patients. An interrupted fit resumes when it is run again."""
    settings = training.settings(method)
    if start and classes:
        raise InputError("a model that is adapted keeps its classes, so --start takes no --classes")
    if classes not in (None, "auto"):
        settings = settings.with_classes(classes)

    with cluster.joined(coordinator, processes, process_id) as first:
        from jaxsct.workflows.fit import run_fit

        given = training.reading | {"start": start, "auto_classes": classes == "auto", "overwrite": overwrite}
        model, _, _, alignments, findings = terminal.run(run_fit, cohort, out, settings, **given)
        if first:
            _show(alignments)
            counted = f"{model.patients} patient{'s' * (model.patients > 1)}"
            terminal.say(f"Fitted {model.settings.label} to {counted} ({', '.join(model.channels)}): {out}")
    terminal.conclude(findings)


def _show(alignments: "Sequence[Alignment]") -> None:
    changed = [each for each in alignments if each.moved_mm or each.left_out]
    if changed:
        rows = (
            [
                name,
                "left out" if left_out else f"{moved_mm:.1f}",
                *(f"{each:.2f}".replace("nan", "") for each in matches),
            ]
            for name, moved_mm, *matches, left_out in changed
        )
        terminal.table(["Patient", "CT moved (mm)", "Match before", "Match after"], rows)
    if kept := len(alignments) - len(changed):
        terminal.say(f"{kept} of {len(alignments)} CTs were used as given, since bending gained little.")
