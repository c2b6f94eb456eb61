"""From a cohort to a model."""

from collections.abc import Sequence

from jaxsct.core.progress import Progress, silently
from jaxsct.sct.guard import fit_guard
from jaxsct.sct.methods.gate_training import fit_gate
from jaxsct.sct.methods.mixture_training import fit_mixtures
from jaxsct.sct.model import Model
from jaxsct.sct.patient import Patient
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.cases import Case, hold_out, margin_mm, read_cases
from jaxsct.sct.training.checkpoint import Checkpoint, Journal
from jaxsct.sct.training.intervals import calibrate
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES, Shelf


def train(
    cohort: Sequence[Patient],
    settings: Settings | None = None,
    *,
    progress: Progress = silently,
    checkpoint: Checkpoint | None = None,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
) -> Model:
    """Fit a model of CT given MR. Each patient is read once; past `cache_bytes`, their data waits on disk."""
    settings = settings or Settings()
    return train_on(
        read_cases(cohort, [settings], Shelf(cache_bytes), progress), settings, progress, checkpoint
    )


def train_on(
    cases: Sequence[Case], settings: Settings, progress: Progress, checkpoint: Checkpoint | None = None
) -> Model:
    """Everything that learns does so here, from these cases alone."""
    journal = Journal(checkpoint, cases, settings)
    if settings.method == "gated":
        estimator, tails = fit_gate(cases, settings, progress, journal)
    else:
        # A mixture has too few parameters to learn a patient; trees have not seen those held out.
        estimator = fit_mixtures(cases, settings, progress, journal)
        calibration = hold_out(cases, settings.seed)[1] if settings.method == "rgmm" else cases
        tails = calibrate(estimator, calibration, settings)
    channels, voltages = cases[0].channels, {case.kvp for case in cases}
    guard = fit_guard([case.signature for case in cases], channels)
    kvp = voltages.pop() if len(voltages) == 1 else None
    return Model(estimator, tails, guard, settings, channels, margin_mm(cases), len(cases), kvp)
