"""Training the gated mixture on a cohort of any size, resumably."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxsct.core.cluster import split_rows
from jaxsct.core.loop import Result, drive
from jaxsct.core.progress import Progress
from jaxsct.mixtures.emissions.linear_gaussian import LinearGaussian
from jaxsct.mixtures.gated import Batches, GatedMixture, GradientStep, Training
from jaxsct.mixtures.priors.gated import ResidualGate
from jaxsct.sct.features.context import Jitter, context_features
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.methods.estimators import GatedEstimator
from jaxsct.sct.methods.mixture_training import stencil_for
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.cases import Case, Sample, from_each, hold_out
from jaxsct.sct.training.checkpoint import Journal
from jaxsct.sct.training.intervals import Tails, calibrate, nominal_tails

_BATCH = 2048
_POOL_STEPS = 32
"""Features are drawn for this many steps at a time, in as many draws of a batch from one patient."""
_STEPS_A_PATIENT = 150
_MOST_STEPS = 4000
_CALIBRATE_AT = 0.8
"""The held-out patients join after this share of the steps, once they have calibrated the intervals."""
_LEAST_SD_HU = 15.0
_CRPS_WEIGHT = 0.02


def fit_gate(
    cases: Sequence[Case], settings: Settings, progress: Progress, journal: Journal
) -> tuple[GatedEstimator, Tails]:
    stencil, steps = stencil_for(cases, settings), settings.max_steps or _steps_for(cases)
    training, held_out = hold_out(cases, settings.seed)
    joining = int(_CALIBRATE_AT * steps) // _POOL_STEPS * _POOL_STEPS or steps
    step = _gradient_step(steps)
    state = _begin(step, stencil, settings.classes, jax.random.key(settings.seed))
    resume, tails = journal.restore("Training", (state, nominal_tails())), nominal_tails()
    if resume is not None:
        resume, tails = resume.with_value(resume.value[0]), resume.value[1]

    def estimator(result: Result[Training]) -> GatedEstimator:
        """By way of the host, so that it belongs to no device of another process."""
        return GatedEstimator(jax.device_put(jax.device_get(result.value.model)), stencil)

    def after_pool(result: Result[Training]) -> None:
        nonlocal tails
        if int(result.steps) == joining:
            tails = calibrate(estimator(result), held_out, settings)
        journal.record("Training", result.with_value((result.value, tails)))
        progress("Training", int(result.steps), steps)

    def source(result: Result[Training]) -> Batches:
        done = int(result.steps)
        return _draw(
            training if done < joining else cases, settings, stencil, _jitter_for(cases, stencil), done
        )

    progress("Training", 0 if resume is None else int(resume.steps), steps)
    options: dict[str, Any] = {"chunk": _POOL_STEPS, "callback": after_pool, "resume": resume}
    result = drive(step, state, source, max_steps=steps, tol=0, name="training the gate", **options)
    return estimator(result), tails


def _steps_for(cases: Sequence[Case]) -> int:
    """Longer training on few patients only learns those patients."""
    return min(_STEPS_A_PATIENT * (len(cases) + 1), _MOST_STEPS)


def _jitter_for(cases: Sequence[Case], stencil: Stencil) -> Jitter:
    """A few patients show few poses, so their views are varied more; a local view is turned all round."""
    scarcity = 1 / len(cases)
    if not stencil.wide:
        return Jitter(turn=3.0, zoom=0.2, brightness=0.2)
    return Jitter(
        turn=0.15 + 2 * scarcity, zoom=0.08 + 0.2 * scarcity, brightness=0.15, position=0.08 + scarcity
    )


@functools.cache
def _gradient_step(steps: int) -> GradientStep:
    """Muon for the hidden layers, which learns several times faster here than Adam; Adam for the rest.

    It is cached so that folds share the compiled loop.
    """

    def rate(peak: float) -> optax.Schedule:
        rising = steps // 25
        phases = (
            optax.linear_schedule(peak / 20, peak, rising),
            optax.linear_schedule(peak, 0, steps - rising),
        )
        return optax.join_schedules(phases, [rising])

    def kinds(parameters: tuple[Any, ResidualGate]) -> Any:
        labels = jax.tree.map(lambda _: "rest", parameters)
        return eqx.tree_at(lambda pair: pair[1].hidden, labels, ("hidden",) * len(parameters[1].hidden))

    hidden = optax.contrib.muon(rate(0.02), beta=0.9, weight_decay=0.05)
    return GradientStep(
        optax.partition({"hidden": hidden, "rest": optax.adam(rate(0.004), b2=0.98)}, kinds), _CRPS_WEIGHT
    )


@eqx.filter_jit
def _begin(step: GradientStep, stencil: Stencil, classes: int, key: PRNGKeyArray) -> Training:
    # Closest together in air and in soft tissue, whose CT is narrowest.
    places = (np.arange(classes) + 0.5) / classes
    levels = np.interp(places, [0, 0.1, 0.3, 0.45, 0.6, 1], [-1030, -950, -130, 40, 200, 1900]).astype(
        np.float32
    )
    emission = LinearGaussian.spanning(jax.numpy.asarray(levels), len(stencil), _LEAST_SD_HU)
    gate = ResidualGate(len(stencil), classes, key=key, width=256 if stencil.wide else 128)
    return step.begin(GatedMixture(emission, gate))


def _draw(cases: Sequence[Case], settings: Settings, stencil: Stencil, jitter: Jitter, done: int) -> Batches:
    """A pool in which each batch has an equal share of each drawn patient. It depends on `done` alone."""
    order = np.random.default_rng([settings.seed, done]).permutation(len(cases))
    turns = np.bincount(np.resize(order, _POOL_STEPS), minlength=len(cases))
    drawn = np.flatnonzero(turns).tolist()

    def draw(place: int, sample: Sample) -> list[np.ndarray]:
        (inputs, ct, odds), count = sample, turns[drawn[place]]
        assert inputs.context is not None and odds is not None
        rng = np.random.default_rng([settings.seed, done, drawn[place], 1])
        chosen = np.searchsorted(odds[1:], np.sort(rng.random((count, _BATCH))) * odds[-1])
        keys = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
        context = jax.device_put(inputs.context)
        features = [
            context_features(context, inputs.sites[chosen[i]], stencil, keys[i], jitter) for i in range(count)
        ]
        weights = odds[-1] / len(ct) / (odds[chosen + 1] - odds[chosen])
        return [ct[chosen], np.stack(features), weights.astype(np.float32)]

    pool = map(
        np.concatenate, zip(*from_each([cases[index] for index in drawn], settings, draw), strict=True)
    )
    return Batches(*(split_rows(rows.reshape(_BATCH, _POOL_STEPS, *rows.shape[2:])) for rows in pool))
