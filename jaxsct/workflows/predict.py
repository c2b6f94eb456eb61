"""`jaxsct predict`: a synthetic CT for each patient on disk, one after another."""

import os
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.errors import InputError
from jaxsct.core.findings import Finding
from jaxsct.core.progress import Progress, silently
from jaxsct.core.workers import one_ahead
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.lazy import Cohort, read_cohort
from jaxsct.io.digests import digest, textures
from jaxsct.io.models import model_digest, read_model
from jaxsct.io.predictions import CHECK_PAGE, Format, prediction_output, write_maps
from jaxsct.report.check import write_check
from jaxsct.sct.model import Model
from jaxsct.sct.options import Estimate
from jaxsct.sct.patient import Patient
from jaxsct.volumes.grids import Volume


class Predicted(NamedTuple):
    flags: dict[str, tuple[Finding, ...]]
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

    Each flag is a `FlagWarning`. What another run left in a patient's folder is replaced only with
    `overwrite`. Each patient also gets `check.html` and, with `samples`, so many plausible CTs.
    """
    inputs = []
    if not isinstance(model, Model):
        inputs, model = [Path(model)], read_model(model)
    if not isinstance(patients, Cohort):
        patients = read_cohort(patients, ct=False, channels=model.channels)
    settings = model.settings.summary() | {"training_patients": model.patients, "estimate": estimate}
    made_by = {"model": model_digest(model), "estimate": estimate}
    cohort_ml = model.record.tissue_ml if model.record else None

    def predict(patient: Patient, files: PatientFiles) -> tuple[Finding, ...]:
        mr = Volume(patient.mr, patient.affine)
        run = {"MR": digest(mr.data, mr.affine), **made_by, "mask": digest(patient.mask), "format": format}
        origin = made_by | {"mr": run["MR"], "scans": textures(mr), "run": digest(run)}
        run |= {"probability map": probabilities, "stack of samples": samples > 0 and (samples, seed)}
        protected = [*inputs, *(path for _, path in files.volumes)]
        with prediction_output(Path(out, patient.name), run, overwrite, protected) as staged:
            synthetic = model.predict(
                patient, estimate=estimate, probabilities=probabilities, samples=samples, seed=seed
            )
            write_maps(staged, synthetic, format, model.kvp, settings, origin)
            write_check(staged / CHECK_PAGE, synthetic, patient, cohort_ml, settings | made_by)
        return synthetic.flags

    flags, failures = {}, {}
    for index, loading in enumerate(one_ahead(patients.__getitem__, range(len(patients)))):
        progress("Predicting", index, len(patients))
        try:
            flags[patients.names[index]] = predict(loading.result(), patients.patients[index])
        except InputError as error:
            failures[patients.names[index]] = str(error)
    progress("Predicting", len(patients), len(patients))
    return Predicted(flags, failures)
