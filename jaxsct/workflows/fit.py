"""What `jaxsct fit` does: from a cohort on disk to a model file."""

import os
from collections.abc import Callable
from pathlib import Path

import jax

from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress, silently
from jaxsct.io import read_cohort, read_model, write_model
from jaxsct.io.atomic import check_outputs
from jaxsct.io.digests import digest
from jaxsct.io.models import CheckpointFile, model_run
from jaxsct.io.runs import check_run, file_digest, patient_digests
from jaxsct.sct import Model, Settings, train
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.crossval import choose_classes
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES


def fit_cohort(
    cohort: str | os.PathLike[str],
    out: str | os.PathLike[str],
    settings: Settings,
    *,
    start: str | os.PathLike[str] | None = None,
    auto_classes: bool = False,
    ct_offset: float | None = None,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
    overwrite: bool = False,
    progress: Progress = silently,
    on_alignment: Callable[[list[Alignment]], None] = lambda _: None,
) -> Model:
    """Fit a model and write it to `out`. An interrupted fit goes on from the checkpoint beside that.

    `start` is the file of a model to adapt. Of several processes, only the first writes files.
    A model of other patients or settings is replaced only with `overwrite`.
    """
    out = Path(out)
    patients, first = read_cohort(cohort, ct_offset=ct_offset), jax.process_index() == 0
    checkpoint = CheckpointFile(out.parent / f"{out.name}.checkpoint")
    check_outputs(
        [out, checkpoint.path] if first else [], [*patients.files, *([Path(start)] if start else [])]
    )
    begun = read_model(start) if start else None
    if begun and auto_classes:
        raise InputError("a model that is adapted keeps its classes, so they cannot be chosen")
    run = set()
    if first:
        run = {digest(sorted(patient_digests(patients).values()), settings, auto_classes, file_digest(start))}
        check_run([] if overwrite else [out], model_run(out), run)
    if auto_classes:
        settings = choose_classes(patients, settings, progress=progress, cache_bytes=cache_bytes)
    model = train(
        patients,
        settings,
        progress=progress,
        checkpoint=checkpoint,
        cache_bytes=cache_bytes,
        start=begun,
        on_alignment=on_alignment,
    )
    if first:
        write_model(out, model, run=run)
        checkpoint.path.unlink(missing_ok=True)
    return model
