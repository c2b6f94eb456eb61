"""`jaxsct demo`: the whole way from simulated heads to a scored synthetic CT, in about a minute."""

import os
from pathlib import Path

from jaxsct.core.progress import Progress, silently
from jaxsct.io import read_cohort, read_prediction, write_model
from jaxsct.io.outputs import output_folder
from jaxsct.report import Report, write_figure
from jaxsct.sct import METHODS, train
from jaxsct.sct.options import Options
from jaxsct.sct.settings import Settings
from jaxsct.workflows.evaluate import report_predictions
from jaxsct.workflows.predict import predict_cohort
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

_TRAINING, _NEW = 4, 2
_MODEL = "model.safetensors"


def run_demo(
    out: str | os.PathLike[str],
    *,
    method: str = METHODS[0],
    size: int = 96,
    seed: int = Options.seed,
    overwrite: bool = False,
    progress: Progress = silently,
) -> tuple[Report, list[Path]]:
    """Simulate heads, fit a model briefly and predict two new ones. Returns the report and what to open.

    It replaces an earlier demo, but any other model or report only with `overwrite`.
    """
    settings = Settings(method, seed=seed).brief()
    out, shared = Path(out), {"overwrite": overwrite, "progress": progress}
    with output_folder(out, "demo", [out / _MODEL, *Report.files(out)], {}, overwrite) as staged:
        write_simulated_cohort(out / "cohort", _TRAINING + _NEW, size=size, seed=seed, **shared)
        cohort, predictions = read_cohort(out / "cohort"), staged / "predictions"
        model, new = train(cohort[:_TRAINING], settings, progress=progress), cohort[_TRAINING:]
        write_model(staged / _MODEL, model)
        predict_cohort(model, new, predictions, **shared)
        report, page, _ = report_predictions(predictions, new, staged, title="Simulated heads", **shared)
        for patient in new:
            title = f"{patient.name}: a simulated head that the model has not seen"
            synthetic = read_prediction(predictions, patient)
            write_figure(staged / f"{patient.name}.png", synthetic, patient, title=title)
    return report, [out / f"{new.names[0]}.png", out / page.name]
