"""From a cohort to a model: read and prepare the pairs, extract their samples, train and calibrate."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxsct.core.cluster import gather
from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress, silently
from jaxsct.sct.acquisition import Acquisition
from jaxsct.sct.guard import fit_guard
from jaxsct.sct.model import Model
from jaxsct.sct.patient import Patient
from jaxsct.sct.record import SCORES, Record
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.checkpoint import Checkpoint, Checkpointer
from jaxsct.sct.training.pairs import read_pairs
from jaxsct.sct.training.samples import TrainingPatient, extract_samples, margin_mm
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES, SpillCache
from jaxsct.sct.training.training_set import TrainingSet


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
    return train_on(read_samples(cohort, [settings], progress, cache_bytes), settings, progress, checkpoint)


def read_samples(
    cohort: Sequence[Patient],
    candidates: Sequence[Settings],
    progress: Progress = silently,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
) -> list[TrainingPatient]:
    """The steps that learn nothing, which all candidates and folds can therefore share."""
    if len({settings.bright_percentile for settings in candidates}) > 1:
        raise InputError("the settings that are compared must share one normalisation")
    if len({str(plan) for (plan,) in gather({jax.process_index(): [f"{len(cohort)} {candidates}"]})}) > 1:
        raise InputError("every process must be given the same cohort and the same settings")
    pairs = read_pairs(cohort, candidates[0], progress)
    return extract_samples(pairs, candidates, SpillCache(cache_bytes))


def train_on(
    patients: Sequence[TrainingPatient],
    settings: Settings,
    progress: Progress = silently,
    checkpoint: Checkpoint | None = None,
) -> Model:
    """Everything that learns does so here, from these patients alone."""
    checkpointer = Checkpointer(checkpoint, settings, [patient.digest.tobytes() for patient in patients])
    fitted, tails = settings.method_class.train(TrainingSet(patients, settings, progress, checkpointer))
    assessed = checkpointer["assessed"]
    assessed = np.empty((0, len(SCORES) + 1)) if assessed is None else assessed
    each = TrainingPatient._make(zip(*patients, strict=True))  # each field, over the patients
    channels, voltages = tuple(patients[0].channels.tolist()), set(map(float, each.kvp))
    guard = fit_guard(list(each.signature), channels, list(each.measurements), assessed[:, -1].tolist())
    kvp = (voltages.pop() or None) if len(voltages) == 1 else None
    left_out = len(assessed) < len(patients)
    record = Record.of(
        list(map(str, each.mr_digest)),
        np.array(each.tissue_ml),
        assessed[:, :-1],
        left_out,
        checkpointer.fingerprint,
    )
    acquisition = Acquisition.of(np.array(each.acquired))
    return Model(
        fitted, tails, guard, settings, channels, margin_mm(patients), len(patients), kvp, acquisition, record
    )
