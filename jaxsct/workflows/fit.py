"""What `jaxsct fit` does: from a cohort on disk to a model file."""

import os
from pathlib import Path

import jax

from jaxsct.core.progress import Progress, silently
from jaxsct.io import read_cohort, write_model
from jaxsct.io.atomic import check_outputs
from jaxsct.io.models import CheckpointFile
from jaxsct.sct import Model, Settings, train
from jaxsct.sct.training.crossval import choose_classes
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES


def fit_cohort(
    cohort: str | os.PathLike[str],
    out: str | os.PathLike[str],
    settings: Settings,
    *,
    auto_classes: bool = False,
    ct_offset: float | None = None,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
    progress: Progress = silently,
) -> Model:
    """Fit a model and write it to `out`. An interrupted fit goes on from the checkpoint beside that.

    Of several processes, only the first writes files.
    """
    out = Path(out)
    patients, first = read_cohort(cohort, ct_offset=ct_offset), jax.process_index() == 0
    checkpoint = CheckpointFile(out.parent / f"{out.name}.checkpoint")
    check_outputs([out, checkpoint.path] if first else [], patients.files)
    if auto_classes:
        settings = choose_classes(patients, settings, progress=progress, cache_bytes=cache_bytes)
    model = train(patients, settings, progress=progress, checkpoint=checkpoint, cache_bytes=cache_bytes)
    if first:
        write_model(out, model)
        checkpoint.path.unlink(missing_ok=True)
    return model
