"""Predicting a cohort on disk, one patient after another."""

from collections.abc import Iterable
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.core.prefetch import one_ahead
from jaxsct.core.progress import Progress, silently
from jaxsct.io.atomic import check_outputs
from jaxsct.io.cohort.lazy import Cohort
from jaxsct.io.predictions import Format, prediction_files, write_prediction
from jaxsct.sct.model import Model
from jaxsct.sct.settings import Estimate


def predict_cohort(
    model: Model,
    cohort: Cohort,
    out: Path,
    *,
    estimate: Estimate = "mean",
    format: Format = "nifti",
    probabilities: bool = False,
    inputs: Iterable[Path] = (),
    progress: Progress = silently,
) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """The guard's flags for each patient who was predicted, and the cause for each who was not.

    One bad patient does not stop the others. No output may replace the cohort's files or `inputs`.
    """
    outputs = (
        prediction_files(out, name, format=format, probabilities=probabilities) for name in cohort.names
    )
    check_outputs([path for paths in outputs for path in paths], [*cohort.files, *inputs])
    settings = model.settings.summary() | {"training_patients": model.patients, "estimate": estimate}
    flags, failures = {}, {}
    for index, loading in enumerate(one_ahead(cohort.__getitem__, range(len(cohort)))):
        name = cohort.names[index]
        progress("Predicting", index, len(cohort))
        try:
            synthetic = model.predict(loading.result(), estimate=estimate, probabilities=probabilities)
        except InputError as error:
            failures[name] = str(error)
            continue
        write_prediction(out, synthetic, format=format, kvp=model.kvp, settings=settings)
        flags[name] = synthetic.flags
        del synthetic  # before the next patient's volumes are made
    progress("Predicting", len(cohort), len(cohort))
    return flags, failures
