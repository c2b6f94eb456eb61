"""From a cohort to a model: read and prepare the pairs, extract their samples, train and calibrate."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsct.core.cluster import gather
from jaxsct.core.errors import InputError, InputWarning, warn
from jaxsct.core.findings import Finding, warn_of
from jaxsct.core.progress import Progress, silently
from jaxsct.sct.acquisition import Acquisition
from jaxsct.sct.guard import fit_guard
from jaxsct.sct.methods.base import Method
from jaxsct.sct.model import Model
from jaxsct.sct.patient import Patient
from jaxsct.sct.record import Record
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.checkpoint import Checkpoint, Checkpointer
from jaxsct.sct.training.coherence import fit_correlation
from jaxsct.sct.training.pairs import read_pairs
from jaxsct.sct.training.samples import Recipe, TrainingPatient, extract_samples, margin_mm
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES, SpillCache
from jaxsct.sct.training.training_set import TrainingSet

Gate = Callable[[int, PRNGKeyArray], Any]


class Training(NamedTuple):
    """All that a fit found. Unlike the model, it names patients."""

    model: Model
    scores: dict[str, dict[str, float]]
    """Of each patient on whom the intervals were calibrated."""
    held_out: tuple[str, ...]
    """Those of them whom the model had not trained on when they were scored."""
    alignments: tuple[Alignment, ...]
    findings: tuple[Finding, ...]
    """Each pair whose CT does not fit its MR."""


def train(
    cohort: Sequence[Patient],
    settings: Settings | None = None,
    *,
    on_alignment: Callable[[list[Alignment]], None] = lambda _: None,
    **options: Any,
) -> Model:
    """Fit a model of CT given MR. This is `run_training`, whose findings become warnings.

    `on_alignment` is told how far each CT was moved.
    """
    training = run_training(cohort, settings, **options)
    warn_of(training.findings)
    if training.alignments:
        on_alignment(list(training.alignments))
    return training.model


def run_training(
    cohort: Sequence[Patient],
    settings: Settings | None = None,
    *,
    progress: Progress = silently,
    checkpoint: Checkpoint | None = None,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
    start: Model | None = None,
    gate: Gate | None = None,
) -> Training:
    """Fit a model. Each patient is read once; past `cache_bytes`, their data waits on disk.

    `start` is a model of the default method to adapt to this cohort. `gate(features, key)` makes a network
    of your own for that method.
    """
    settings = settings or Settings()
    if (start or gate) and not settings.method_class.adapts:
        raise InputError(f"the {settings.method_class.name} method takes no model to start from, and no gate")
    if start is not None:
        settings, cohort = _adapting(start, settings), _LikeThoseOf(start, cohort)
    origin = start.estimator if start else gate or settings.method_class.beginning(settings.options)
    patients = read_samples(cohort, [settings], progress, cache_bytes)
    return train_on(patients, settings, progress, checkpoint, cache_bytes, origin, start and start.record)


def _adapting(start: Model, settings: Settings) -> Settings:
    """The settings, with those that the model to start from has fixed."""
    if not isinstance(start.estimator, settings.method_class):
        old = " in version 1 of the format" * (start.settings.method == settings.method)
        raise InputError(f"the model to start from is {start.estimator.name}{old}, which cannot be adapted")
    if settings.weights:
        raise InputError("a model that is adapted starts from its own weights, and takes no others")
    fixed = {name: getattr(start.settings, name) for name in ("classes", "bright_percentile")}
    return dataclasses.replace(settings, **fixed)


@dataclasses.dataclass(frozen=True)
class _LikeThoseOf(Sequence[Patient]):
    """A cohort whose patients get a model's channels and bias correction as each is read."""

    model: Model
    cohort: Sequence[Patient]

    def __len__(self) -> int:
        return len(self.cohort)

    def __getitem__(self, index: Any) -> Any:
        patient, corrected = self.cohort[index], self.model.acquisition.bias_corrected
        mr = dataclasses.replace(patient.with_channels(self.model.channels), ct=None)
        mr = Acquisition(bias_corrected=corrected).imitate(mr)
        return dataclasses.replace(mr, ct=patient.ct, kvp=patient.kvp)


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
    pairs = read_pairs(cohort, candidates[0].bright_percentile, progress)
    return extract_samples(pairs, [*map(_recipe, candidates)], SpillCache(cache_bytes))


def train_on(
    patients: Sequence[TrainingPatient],
    settings: Settings,
    progress: Progress = silently,
    checkpoint: Checkpoint | None = None,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
    origin: Any = None,
    earlier: Record | None = None,
) -> Training:
    """Everything that learns does so here, from these patients alone and the `origin` to start from."""
    aligning = settings.align_training and not all(str(each.mismatch) for each in patients)
    doubted = {index: str(each.mismatch) for index, each in enumerate(patients) if str(each.mismatch)}
    numbers = [index for index in range(len(patients)) if not (aligning and index in doubted)]
    everyone, patients = patients, [patients[index] for index in numbers]
    begun = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(origin) if not callable(leaf)]
    checkpointer = Checkpointer(checkpoint, settings, [each.digest.tobytes() for each in patients] + begun)
    method = settings.method_class
    cohort = TrainingSet(
        patients, settings.options, _recipe(settings), progress, checkpointer, origin, cache_bytes
    )
    if settings.align_training and not method.aligns_itself:
        cohort = _aligned_to_a_pilot(cohort, method)
    fitted, calibration = method.train(cohort)

    if settings.align_training and not calibration.alignments:
        warn(
            "this fit is too short to align its CTs, so they were only checked as they are; allow more steps"
        )
    aligned = dict(zip(numbers, calibration.alignments, strict=False))
    alignments = tuple(
        aligned.get(index, Alignment(str(each.name), 0, np.nan, np.nan, index not in numbers))
        for index, each in enumerate(everyone)
    )
    kept = [each for each, its in zip(everyone, alignments, strict=True) if not its.left_out]
    held_out = calibration.held_out and not (earlier and any(map(earlier.knows, calibration.mr_digests)))
    each = TrainingPatient._make(zip(*kept, strict=True))  # each field, over the patients
    record = Record.of(
        list(map(str, each.mr_digest)),
        np.array(each.tissue_ml),
        calibration.scores,
        held_out,
        checkpointer.fingerprint,
        earlier,
    )
    record = dataclasses.replace(record, rejected=len(everyone) - len(kept), curve=calibration.curve)
    return Training(
        _model(fitted, calibration, settings, kept, record),
        calibration.by_patient(),
        calibration.names * held_out,
        alignments if aligned or len(kept) < len(everyone) else (),
        tuple(
            _finding(each, doubted.get(index))
            for index, each in enumerate(alignments)
            if each.left_out or index in doubted
        ),
    )


def _finding(alignment: Alignment, mismatch: str | None) -> Finding:
    why = mismatch or f"The CT could not be aligned to the MR (their match is {alignment.after:.2f})."
    outcome = "The pair was left out." if alignment.left_out else "The pair was trained on all the same."
    remedy = "Check whether the CT is flipped, far out of place, or another patient's."
    return Finding(f"{why} {outcome}", remedy, patient=alignment.patient)


def _model(
    fitted: Method,
    calibration: Calibration,
    settings: Settings,
    kept: Sequence[TrainingPatient],
    record: Record,
) -> Model:
    each = TrainingPatient._make(zip(*kept, strict=True))
    channels, voltages = tuple(kept[0].channels.tolist()), set(map(float, each.kvp))
    guard = fit_guard(list(each.signature), channels, list(each.measurements), calibration.sds_hu)
    return Model(
        fitted,
        calibration.tails,
        guard.tolerating(fitted.tolerates),
        settings,
        channels,
        margin_mm(kept),
        len(kept),
        (voltages.pop() or None) if len(voltages) == 1 else None,
        Acquisition.of(np.array(each.acquired)),
        record,
        fit_correlation(calibration.coherence),
        calibration.sd_scales,
    )


def _recipe(settings: Settings) -> Recipe:
    return Recipe.of(settings.method_class, settings.options)


def _aligned_to_a_pilot(cohort: TrainingSet, method: type[Method]) -> TrainingSet:
    """The pairs that can be aligned to a brief fit by the same method."""
    pilot = dataclasses.replace(
        cohort, settings=cohort.settings.pilot(), checkpoint=Checkpointer(None, None, [])
    )

    def fit_pilot() -> Method:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # it is not meant to converge
            return method.train(pilot)[0]

    cohort = cohort.aligned(fit_pilot)
    return cohort.subset(cohort.usable)
