"""`jaxsct demo`: the whole way from simulated heads to a scored synthetic CT, in about a minute."""

import os
from pathlib import Path

from jaxsct.core.progress import Progress, silently
from jaxsct.io import read_cohort, read_prediction, write_model
from jaxsct.io.atomic import check_outputs
from jaxsct.io.models import model_run
from jaxsct.io.runs import check_run
from jaxsct.report import Report, write_figure
from jaxsct.sct import METHODS, train
from jaxsct.sct.settings import Settings
from jaxsct.workflows.evaluate import report_predictions
from jaxsct.workflows.predict import predict_cohort
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

_TRAINING_PATIENTS, _NEW_PATIENTS = 4, 2
_RUN = {"demo"}


def run_demo(
    out: str | os.PathLike[str],
    *,
    method: str = METHODS[0],
    size: int = 96,
    seed: int = Settings.seed,
    overwrite: bool = False,
    progress: Progress = silently,
) -> tuple[Report, list[Path]]:
    """Simulate heads, fit a model briefly and predict two new ones. Returns the report and what to open.

    It replaces an earlier demo, but any other model or report only with `overwrite`.
    """
    settings = Settings(method, seed=seed).brief()
    out = Path(out)
    model_path, predictions = out / "model.safetensors", out / "predictions"
    check_outputs([model_path])
    if not overwrite:
        check_run([model_path, *Report.files(out)], model_run(model_path), _RUN)
    write_simulated_cohort(
        out / "cohort", _TRAINING_PATIENTS + _NEW_PATIENTS, size=size, seed=seed, progress=progress
    )
    cohort = read_cohort(out / "cohort")
    model, new = train(cohort[:_TRAINING_PATIENTS], settings, progress=progress), cohort[_TRAINING_PATIENTS:]
    write_model(model_path, model, run=_RUN)
    predict_cohort(model, new, predictions, overwrite=True, progress=progress)
    report, page, _ = report_predictions(
        predictions, new, out, title="Simulated heads", overwrite=True, progress=progress
    )
    for patient in new:
        title = f"{patient.name}: a simulated head that the model has not seen"
        write_figure(out / f"{patient.name}.png", read_prediction(predictions, patient), patient, title=title)
    return report, [out / f"{new.names[0]}.png", page]
