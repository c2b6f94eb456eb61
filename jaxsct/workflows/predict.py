"""`jaxsct predict`: a synthetic CT for each patient on disk, one after another."""

import importlib
import os
import warnings
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.errors import FlagWarning, InputError
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import in_background, one_ahead
from jaxsct.io.atomic import check_outputs
from jaxsct.io.cohort.lazy import Cohort, read_cohort
from jaxsct.io.digests import digest, textures
from jaxsct.io.models import model_digest, read_model
from jaxsct.io.predictions import CHECK_PAGE, Format, check_same_run, prediction_files, write_prediction
from jaxsct.sct.model import Model
from jaxsct.sct.patient import Patient
from jaxsct.sct.settings import Estimate
from jaxsct.volumes.grids import Volume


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
    samples: int = 0,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silently,
) -> Predicted:
    """Write each patient's synthetic CT into `out/<patient>/`. One bad patient does not stop the others.

    Each flag is a `FlagWarning`. What another model or another MR left in a patient's folder is replaced
    only with `overwrite`. Each patient also gets `check.html` and, with `samples`, so many plausible CTs.
    """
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
    made_by = {
        "model": model_digest(model),
        "estimate": estimate,
    }

    cohort_ml = model.record.tissue_ml if model.record else None

    # What draws the page loads while the first patient is predicted.
    pages = in_background(importlib.import_module, "jaxsct.report.check")

    def predict(patient: Patient) -> tuple[str, ...]:
        origin = made_by | {"mr": digest(patient.mr), "scans": textures(Volume(patient.mr, patient.affine))}
        origin["run"] = digest(made_by, origin["mr"], patient.affine, patient.mask, format)
        origin["extras"] = ["probabilities"] * probabilities + [f"{samples} samples of seed {seed}"] * (
            samples > 0
        )
        if not overwrite:
            check_same_run(Path(out, patient.name), origin)
        synthetic = model.predict(
            patient, estimate=estimate, probabilities=probabilities, samples=samples, seed=seed
        )
        write_prediction(
            out,
            synthetic,
            format=format,
            kvp=model.kvp,
            settings=settings,
            origin=origin,
            overwrite=overwrite,
            beside={
                CHECK_PAGE: lambda path: pages.result().write_check(
                    path, synthetic, patient, cohort_ml, settings | made_by
                )
            },
        )
        for flag in synthetic.flags:
            warnings.warn(f"{patient.name}: {flag}", FlagWarning, stacklevel=3)
        return synthetic.flags

    flags, failures = {}, {}
    for index, loading in enumerate(one_ahead(patients.__getitem__, range(len(patients)))):
        progress("Predicting", index, len(patients))
        try:
            flags[patients.names[index]] = predict(loading.result())
        except InputError as error:
            failures[patients.names[index]] = str(error)
    progress("Predicting", len(patients), len(patients))
    return Predicted(flags, failures)
