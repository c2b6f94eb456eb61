from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import cluster, options, terminal
from jaxsct.sct.settings import Method, Settings

EXAMPLES = (
    "jaxsct fit cohort --out head.safetensors",
    "jaxsct fit cohort --out head.safetensors --method hmrf --features raw --classes 8",
    "jaxsct fit cohort --out head.safetensors --method rgmm --classes auto",
)


def fit(
    cohort: options.Cohort,
    out: Annotated[Path, typer.Option(help="The model file to write.", show_default=False)],
    method: Annotated[
        Method, typer.Option(help="gated is the most accurate; gmm the fastest.")
    ] = Settings.method,
    classes: Annotated[
        str | None,
        typer.Option(help="A number (24); two for non-bone and bone (24+12); or auto, by cross-validation."),
    ] = None,
    seed: options.Seed = Settings.seed,
    max_steps: options.MaxSteps = None,
    ct_offset: options.CtOffset = None,
    cache_gb: options.CacheGb = 0.25,
    context: options.ContextOption = Settings.context,
    features: options.FeaturesOption = Settings.features,
    voxels: options.Voxels = Settings.voxels,
    routing: options.RoutingOption = Settings.routing,
    route_at_hu: options.RouteAt = Settings.route_at_hu,
    bone_above_hu: options.BoneAbove = Settings.bone_above_hu,
    non_bone_below_hu: options.NonBoneBelow = Settings.non_bone_below_hu,
    order: options.Order = Settings.order,
    neighbourhood: options.Neighbourhood = Settings.neighbourhood,
    field_inference: options.FieldInference = Settings.field_inference,
    coordinator: cluster.Coordinator = None,
    processes: cluster.Processes = None,
    process_id: cluster.ProcessId = None,
) -> None:
    """Learn CT from MR on paired patients. An interrupted fit resumes when it is run again."""
    settings = options.settings_from(locals())
    if classes not in (None, "auto"):
        settings = settings.with_classes(classes)

    with cluster.joined(coordinator, processes, process_id) as first:
        from jaxsct.io import read_cohort, write_model
        from jaxsct.io.atomic import check_outputs
        from jaxsct.io.models import CheckpointFile
        from jaxsct.sct import train
        from jaxsct.sct.training.crossval import choose_classes

        patients = read_cohort(cohort, ct_offset=ct_offset)
        checkpoint = CheckpointFile(out.parent / f"{out.name}.checkpoint")
        check_outputs([out, checkpoint.path] if first else [], patients.files)
        with terminal.progress() as progress:
            shared = {"progress": progress, "cache_bytes": int(cache_gb * 1e9)}
            if classes == "auto":
                settings = choose_classes(patients, settings, **shared)
            model = train(patients, settings, checkpoint=checkpoint, **shared)
        if first:
            write_model(out, model)
            checkpoint.path.unlink(missing_ok=True)
            counted = f"{len(patients)} patient{'s' * (len(patients) > 1)}"
            terminal.say(f"Fitted {settings.label} to {counted} ({', '.join(model.channels)}): {out}")
