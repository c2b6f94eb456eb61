from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import cluster, options, terminal
from jaxsct.sct.methods import METHODS, MethodName

EXAMPLES = (
    "jaxsct fit cohort --out head.safetensors",
    "jaxsct fit cohort --out head.safetensors --method hmrf --features raw --classes 8",
    "jaxsct fit cohort --out head.safetensors --method rgmm --classes auto",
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
    *,
    training: options.Training,
    coordinator: cluster.Coordinator = None,
    processes: cluster.Processes = None,
    process_id: cluster.ProcessId = None,
) -> None:
    """Learn CT from MR on paired patients. An interrupted fit resumes when it is run again."""
    settings = training.settings(method)
    if classes not in (None, "auto"):
        settings = settings.with_classes(classes)

    with cluster.joined(coordinator, processes, process_id) as first:
        from jaxsct.workflows.fit import fit_cohort

        with terminal.progress() as progress:
            model = fit_cohort(
                cohort,
                out,
                settings,
                auto_classes=classes == "auto",
                ct_offset=training.ct_offset,
                cache_bytes=int(training.cache_gb * 1e9),
                progress=progress,
            )
        if first:
            counted = f"{model.patients} patient{'s' * (model.patients > 1)}"
            terminal.say(f"Fitted {model.settings.label} to {counted} ({', '.join(model.channels)}): {out}")
