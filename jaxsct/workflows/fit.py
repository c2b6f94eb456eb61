"""What `jaxsct fit` does: from a cohort on disk to a model file."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from jaxsct.core.errors import InputError
from jaxsct.core.findings import warn_of
from jaxsct.core.progress import Progress, silently
from jaxsct.io import read_cohort, read_model, write_model
from jaxsct.io.digests import input_digest
from jaxsct.io.models import CheckpointFile, model_digest
from jaxsct.io.outputs import output_file, unfinished_file
from jaxsct.sct import Model, Settings, Training, run_training
from jaxsct.sct.crossval import choose_classes
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES


def fit_cohort(
    cohort: str | os.PathLike[str],
    out: str | os.PathLike[str],
    settings: Settings,
    *,
    on_alignment: Callable[[list[Alignment]], None] = lambda _: None,
    **options: Any,
) -> Model:
    """Fit a model and write it to `out`. An interrupted fit goes on from the checkpoint beside that.

    The options are `start`, the file of a model to adapt, `auto_classes`, `ct_offset`, `cache_bytes`,
    `progress` and `overwrite`, without which another fit's model or checkpoint is not replaced.
    """
    fitted = run_fit(cohort, out, settings, **options)
    on_alignment(list(fitted.alignments))
    return fitted.model


def run_fit(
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
) -> Training:
    """`fit_cohort`, with all that it found. Of several processes, only the first writes files."""
    begun = read_model(start) if start else None
    patients = read_cohort(cohort, ct_offset=ct_offset, channels=begun and begun.channels)
    if begun and auto_classes:
        raise InputError("a model that is adapted keeps its classes, so they cannot be chosen")
    checkpoint, starts, staged = Path(f"{out}.checkpoint"), [Path(start)] if start else [], None
    with contextlib.ExitStack() as stack:
        if jax.process_index() == 0:
            run = {
                "cohort": sorted(patients.digests.values()),
                "setting": (settings, auto_classes),
                "starting model": input_digest(*starts),
            }
            stack.enter_context(unfinished_file(checkpoint, run, overwrite))
            staged = stack.enter_context(output_file(Path(out), run, overwrite, [*patients.files, *starts]))
        if auto_classes:
            settings = choose_classes(patients, settings, progress=progress, cache_bytes=cache_bytes)
        training = run_training(
            patients,
            settings,
            progress=progress,
            checkpoint=CheckpointFile(checkpoint),
            cache_bytes=cache_bytes,
            start=begun,
        )
        warn_of(training.findings)
        if begun and (record := training.model.record):
            record = replace(record, parent=f"the model {model_digest(begun)}")
            training = training._replace(model=replace(training.model, record=record))
        if staged:
            write_model(staged, training.model)
    return training._replace(findings=patients.findings + training.findings)
