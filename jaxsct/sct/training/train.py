"""From a cohort to a model: read and prepare the pairs, extract their samples, train and calibrate."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsct.core.cluster import gather
from jaxsct.core.errors import InputError, InputWarning
from jaxsct.core.progress import Progress, silently
from jaxsct.sct.acquisition import Acquisition
from jaxsct.sct.guard import fit_guard
from jaxsct.sct.model import Model
from jaxsct.sct.patient import Patient
from jaxsct.sct.record import SCORES, Record
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.checkpoint import Checkpoint, Checkpointer
from jaxsct.sct.training.pairs import read_pairs
from jaxsct.sct.training.samples import TrainingPatient, extract_samples, margin_mm
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES, SpillCache
from jaxsct.sct.training.training_set import TrainingSet

if TYPE_CHECKING:
    from jaxsct.sct.methods.base import Method

_PILOT_STEPS = 12


def train(
    cohort: Sequence[Patient],
    settings: Settings | None = None,
    *,
    progress: Progress = silently,
    checkpoint: Checkpoint | None = None,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
    start: Model | None = None,
    gate: Callable[[int, PRNGKeyArray], Any] | None = None,
    on_alignment: Callable[[list[Alignment]], None] = lambda _: None,
) -> Model:
    """Fit a model of CT given MR. Each patient is read once; past `cache_bytes`, their data waits on disk.

    `start` is a model of the default method to adapt to this cohort. `gate(features, key)` makes a network
    of your own for that method. `on_alignment` is told how far each CT was moved. A pair that cannot be
    aligned is left out, with a warning.
    """
    settings = settings or Settings()
    if (start or gate) and not settings.method_class.adapts:
        raise InputError(f"the {settings.method_class.name} method takes no model to start from, and no gate")
    if start is not None:
        settings = _adapting(start, settings, cohort)
        cohort = _Corrected(cohort) if start.acquisition.bias_corrected else cohort
    patients = read_samples(cohort, [settings], progress, cache_bytes)
    options = {"gate": gate, "on_alignment": on_alignment, "cache_bytes": cache_bytes}
    return train_on(patients, settings, progress, checkpoint, start=start, **options)


def _adapting(start: Model, settings: Settings, cohort: Sequence[Patient]) -> Settings:
    """The settings, with those that the model to start from has fixed."""
    if not isinstance(start.estimator, settings.method_class):
        old = " in version 1 of the format" * (start.settings.method == settings.method)
        raise InputError(f"the model to start from is {start.estimator.name}{old}, which cannot be adapted")
    if len(cohort) and (channels := cohort[0].channels) != start.channels:
        raise InputError(
            f"the model to start from has the channels {start.channels}, and the cohort {channels}"
        )
    fixed = {name: getattr(start.settings, name) for name in ("classes", "bright_percentile")}
    return dataclasses.replace(settings, **fixed)


@dataclasses.dataclass(frozen=True)
class _Corrected(Sequence[Patient]):
    """A cohort whose bias fields are corrected as each patient is read."""

    cohort: Sequence[Patient]

    def __len__(self) -> int:
        return len(self.cohort)

    def __getitem__(self, index: Any) -> Any:
        patient = self.cohort[index]
        corrected = Acquisition(bias_corrected=True).imitate(dataclasses.replace(patient, ct=None))
        return dataclasses.replace(corrected, ct=patient.ct, kvp=patient.kvp)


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
    start: Model | None = None,
    **options: Any,
) -> Model:
    """Everything that learns does so here, from these patients alone. The `options` are a `TrainingSet`'s."""
    begun = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(start)]
    checkpointer = Checkpointer(
        checkpoint, settings, [patient.digest.tobytes() for patient in patients] + begun
    )
    cohort = TrainingSet(patients, settings, progress, checkpointer, start and start.estimator, **options)
    method = settings.method_class
    if settings.align_training and not method.aligns_itself:
        cohort = _aligned_to_a_pilot(cohort)
    fitted, tails = method.train(cohort)
    assessed = checkpointer["assessed"]
    assessed = np.empty((0, len(SCORES) + 1)) if assessed is None else assessed
    each = TrainingPatient._make(zip(*patients, strict=True))  # each field, over the patients
    channels, voltages = tuple(patients[0].channels.tolist()), set(map(float, each.kvp))
    guard = fit_guard(list(each.signature), channels, list(each.measurements), assessed[:, -1].tolist())
    guard = guard.tolerating(fitted.tolerates)
    kvp = (voltages.pop() or None) if len(voltages) == 1 else None
    left_out = len(assessed) < len(patients)
    record = Record.of(
        list(map(str, each.mr_digest)),
        np.array(each.tissue_ml),
        assessed[:, :-1],
        left_out,
        checkpointer.fingerprint,
        start and start.record,
    )
    acquisition = Acquisition.of(np.array(each.acquired))
    cohort_facts = channels, margin_mm(patients), len(patients), kvp, acquisition, record
    return Model(fitted, tails, guard, settings, *cohort_facts, cohort.correlation())


def _aligned_to_a_pilot(cohort: TrainingSet) -> TrainingSet:
    """The pairs that can be aligned to a brief fit by the same method."""
    settings = cohort.settings
    steps, rounds = (
        min(count, _PILOT_STEPS) for count in (settings.max_steps or _PILOT_STEPS, settings.rounds)
    )
    brief = dataclasses.replace(settings, max_steps=steps, rounds=rounds)
    pilot = TrainingSet(cohort.patients, brief, cohort.progress, Checkpointer(None, brief, []))

    def fit_pilot() -> "Method":
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # it is not meant to converge
            return settings.method_class.train(pilot)[0]

    cohort = cohort.aligned(fit_pilot)
    return cohort.subset(index for index in range(len(cohort)) if index not in cohort.left_out)
