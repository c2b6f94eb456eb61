"""`jaxsct predict`: a synthetic CT for each patient on disk, one after another."""

import os
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import one_ahead
from jaxsct.io.atomic import check_outputs
from jaxsct.io.cohort.lazy import Cohort, read_cohort
from jaxsct.io.models import read_model
from jaxsct.io.predictions import Format, prediction_files, write_prediction
from jaxsct.sct.model import Model
from jaxsct.sct.settings import Estimate


class Predicted(NamedTuple):
    flags: dict[str, tuple[str, ...]]
    """The flags of each patient who was predicted."""
    failures: dict[str, str]
    """Why each other patient was not."""


def predict_cohort(
    model: Model | str | os.PathLike[str],
    patients: Cohort | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    estimate: Estimate = "mean",
    format: Format = "nifti",
    probabilities: bool = False,
    progress: Progress = silently,
) -> Predicted:
    """Write each patient's synthetic CT into `out/<patient>/`. One bad patient does not stop the others."""
    inputs = []
    if not isinstance(model, Model):
        inputs, model = [Path(model)], read_model(model)
    if not isinstance(patients, Cohort):
        patients = read_cohort(patients, ct=False, channels=model.channels)
    outputs = (
        prediction_files(out, name, format=format, probabilities=probabilities) for name in patients.names
    )
    check_outputs([path for paths in outputs for path in paths], [*patients.files, *inputs])
    settings = model.settings.summary() | {"training_patients": model.patients, "estimate": estimate}
    flags, failures = {}, {}
    for index, loading in enumerate(one_ahead(patients.__getitem__, range(len(patients)))):
        name = patients.names[index]
        progress("Predicting", index, len(patients))
        try:
            synthetic = model.predict(loading.result(), estimate=estimate, probabilities=probabilities)
        except InputError as error:
            failures[name] = str(error)
            continue
        write_prediction(out, synthetic, format=format, kvp=model.kvp, settings=settings)
        flags[name] = synthetic.flags
        del synthetic  # before the next patient's volumes are made
    progress("Predicting", len(patients), len(patients))
    return Predicted(flags, failures)
