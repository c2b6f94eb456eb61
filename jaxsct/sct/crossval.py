"""Comparing methods on patients left out of training."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from jaxsct.core.cluster import gather, is_mine
from jaxsct.core.errors import InputError
from jaxsct.core.findings import Finding, warn_of
from jaxsct.core.progress import Progress, silently
from jaxsct.sct.fitting import read_samples, train_on
from jaxsct.sct.metrics import quick_score
from jaxsct.sct.metrics.aligned import aligned_scores
from jaxsct.sct.model import Model
from jaxsct.sct.options import Estimate
from jaxsct.sct.patient import Patient
from jaxsct.sct.settings import Settings
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.sct.training.samples import TrainingPatient
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES

_LEAVE_ONE_OUT_UP_TO = 10
_DEFAULT_FOLDS = 5
_CHOOSING_FOLDS = 3


class Difference(NamedTuple):
    """The mean over patients of one candidate's score less another's, with its 95% confidence interval."""

    mean: float
    lower: float
    upper: float


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """What `cross_validate` finds: every candidate's models, and its scores on the patients left out."""

    candidates: Sequence[Settings]
    names: Sequence[str]
    folds: Sequence[int]
    """The fold in which each patient was left out."""
    models: Sequence[Sequence[Model]]
    """For each candidate and fold."""
    scores: Sequence[Sequence[dict[str, float]]]
    """For each candidate and patient."""
    best: int
    """The candidate with the lowest mean MAE."""
    refitted: Model | None
    """The best candidate, fitted to every patient."""
    findings: tuple[Finding, ...] = ()
    """The pairs that any of the fits left out."""

    def values(self, candidate: int, score: str = "mae") -> Float[np.ndarray, " patients"]:
        return np.array([each[score] for each in self.scores[candidate]])

    def difference(self, candidate: int, other: int, score: str = "mae") -> Difference:
        """By Student's t, with Nadeau and Bengio's (2003) correction for folds that share patients."""
        gaps = self.values(candidate, score) - self.values(other, score)
        gaps = gaps[np.isfinite(gaps)]
        if len(gaps) < 2:
            return Difference(float(gaps[0]) if len(gaps) else math.nan, math.nan, math.nan)
        folds = len(set(self.folds))
        error = gaps.std(ddof=1) * math.sqrt((1 + folds / (folds - 1)) / len(gaps))
        mean, half = gaps.mean(), stdtrit(len(gaps) - 1, 0.975) * error
        return Difference(float(mean), float(mean - half), float(mean + half))

    def predict(
        self, candidate: int, index: int, patient: Patient, estimate: Estimate = "mean"
    ) -> SyntheticCT:
        """The prediction of the cohort's patient at `index`, by the model that never saw them."""
        return self.models[candidate][self.folds[index]].predict(patient, estimate=estimate, warn=False)


def cross_validate(
    cohort: Sequence[Patient],
    candidates: Sequence[Settings],
    *,
    folds: int | None = None,
    estimate: Estimate = "mean",
    refit: bool = True,
    align: bool = False,
    progress: Progress = silently,
    cache_bytes: int = DEFAULT_BUDGET_BYTES,
) -> Comparison:
    """Fit every candidate without each fold, and score it on that fold's patients.

    By default up to ten patients are left out one at a time, and more in five folds. Patient i is in
    fold i mod `folds`, which spreads each centre of a sorted cohort over all folds. `align` adds the
    optimistic scores against each CT bent on to its prediction.
    """
    if len(cohort) < 2 or not candidates:
        raise InputError("cross-validation needs at least two patients and one method")
    if folds is None:
        folds = len(cohort) if len(cohort) <= _LEAVE_ONE_OUT_UP_TO else _DEFAULT_FOLDS
    if not 2 <= folds <= len(cohort):
        raise InputError(f"{len(cohort)} patients allow from 2 to {len(cohort)} folds, not {folds}")
    origins = [each.method_class.beginning(each.options) for each in candidates]
    patients = read_samples(cohort, candidates, progress, cache_bytes)
    fold_of = [index % folds for index in range(len(cohort))]

    models: list[list[Model]] = [[] for _ in candidates]
    findings: dict[str, Finding] = {}

    def fit(some: Sequence[TrainingPatient], candidate: int) -> Model:
        training = train_on(some, candidates[candidate], progress, None, cache_bytes, origins[candidate])
        findings.update((each.patient, each) for each in training.findings)
        return training.model

    for done, (candidate, fold) in enumerate(np.ndindex(len(candidates), folds)):
        progress("Folds", done, len(candidates) * folds)
        kept = [patient for patient, own in zip(patients, fold_of, strict=True) if own != fold]
        models[candidate].append(fit(kept, candidate))
    progress("Folds", len(candidates) * folds, len(candidates) * folds)

    own = {}
    for index in filter(is_mine, range(len(cohort))):
        patient, folded = cohort[index], [fitted[fold_of[index]] for fitted in models]
        predictions = (model.predict(patient, estimate=estimate, warn=False) for model in folded)
        found = [
            quick_score(each, patient) | (aligned_scores(each, patient) if align else {})
            for each in predictions
        ]
        own[index] = [patient.name, list(found[0]), [list(each.values()) for each in found]]
        progress("Scoring", index + 1, len(cohort))
    scored = gather(own)
    names = [str(name) for name, _, _ in scored]
    scores = [
        [dict(zip(keys.tolist(), values[candidate].tolist(), strict=True)) for _, keys, values in scored]
        for candidate in range(len(candidates))
    ]
    best = min(range(len(candidates)), key=lambda candidate: sum(each["mae"] for each in scores[candidate]))
    refitted = fit(patients, best) if refit else None
    warn_of(findings.values())
    return Comparison(candidates, names, fold_of, models, scores, best, refitted, (*findings.values(),))


def choose_classes(cohort: Sequence[Patient], settings: Settings, **options: Any) -> Settings:
    """The settings with the best of a few numbers of classes. The `options` are those of `cross_validate`."""
    candidates = [*map(settings.with_classes, settings.options.usual_counts)]
    folds = min(_CHOOSING_FOLDS, len(cohort))
    return candidates[cross_validate(cohort, candidates, folds=folds, refit=False, **options).best]
