"""`gated`: a network reads each voxel's context, and gives the probabilities of the classes."""

import functools
from collections.abc import Iterator
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from jaxsct.core.cluster import split_rows
from jaxsct.core.loop import Result, drive
from jaxsct.mixtures import Predictive
from jaxsct.mixtures.emissions.linear_gaussian import LinearGaussian
from jaxsct.mixtures.gated import Batches, GatedMixture, GradientStep, Training
from jaxsct.mixtures.priors.gated import ResidualGate
from jaxsct.sct.features.context import Context, Jitter, context_features
from jaxsct.sct.features.inputs import Chunk, Inputs, Rows, context_chunks
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.intervals import Tails, nominal_tails
from jaxsct.sct.methods.base import Method, regressed
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet
from jaxsct.volumes.filters import smooth

_VOXELS = 2**19
"""Of each patient; training never draws as many."""
_PLAIN_HU = 25.0
"""The odds of drawing a voxel are this plus how much the CT varies about it."""
_BATCH = 2048
_POOL_STEPS = 32
"""Features are drawn for this many steps at a time, in as many draws of a batch from one patient."""
_STEPS_A_PATIENT = 150
_MOST_STEPS = 4000
_CALIBRATE_AT = 0.8
"""The held-out patients join after this share of the steps, once they have calibrated the intervals."""
_LEAST_SD_HU = 15.0
_CRPS_WEIGHT = 0.02


class GatedPerceptron(Method):
    mixture: GatedMixture
    stencil: Stencil = eqx.field(static=True)

    name = "gated"
    options = ("context",)
    brief = {"max_steps": 160}  # noqa: RUF012
    parts = (Stencil,)

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: Settings) -> Inputs:
        return Inputs(np.flatnonzero(region).astype(np.int32), context=Context.of(scan))

    @classmethod
    def sample(cls, pair: Pair, settings: Settings) -> Sample:
        """With the running sum of the voxels' odds, so that training draws more where the CT has detail."""
        inputs, spacing = (
            cls.inputs(pair.scan, pair.draw(_VOXELS, settings.seed), settings),
            pair.scan.spacing,
        )
        detail = smooth(np.abs(pair.ct - smooth(pair.ct, 2.0, spacing)), 3.0, spacing)
        return Sample.of(
            pair, inputs, np.append(0, np.cumsum(detail.take(inputs.sites) + _PLAIN_HU, dtype=float))
        )

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Tails]:
        settings, stencil, (training, held_out) = cohort.settings, cohort.stencil(), cohort.hold_out()
        # Longer training on few patients only learns those patients.
        steps = settings.max_steps or min(_STEPS_A_PATIENT * (len(cohort) + 1), _MOST_STEPS)
        joining = int(_CALIBRATE_AT * steps) // _POOL_STEPS * _POOL_STEPS or steps
        step, jitter = _gradient_step(steps), _jitter_for(len(cohort), stencil)
        state = _begin(step, stencil, settings.classes, jax.random.key(settings.seed))
        resume, tails = cohort.checkpoint.restore("Training", (state, nominal_tails())), nominal_tails()
        if resume is not None:
            resume, tails = resume.with_value(resume.value[0]), resume.value[1]

        def fitted(result: Result[Training]) -> Self:
            """By way of the host, so that it belongs to no device of another process."""
            return cls(jax.device_put(jax.device_get(result.value.model)), stencil)

        def after_pool(result: Result[Training]) -> None:
            nonlocal tails
            if int(result.steps) == joining:
                tails = held_out.calibrate(fitted(result))
            cohort.checkpoint.record("Training", result.with_value((result.value, tails)))
            cohort.progress("Training", int(result.steps), steps)

        def source(result: Result[Training]) -> Batches:
            done = int(result.steps)
            return _draw(training if done < joining else cohort, stencil, jitter, done)

        cohort.progress("Training", 0 if resume is None else int(resume.steps), steps)
        options: dict[str, Any] = {"chunk": _POOL_STEPS, "callback": after_pool, "resume": resume}
        result = drive(step, state, source, max_steps=steps, tol=0, name="training the gate", **options)
        return fitted(result), tails

    def regress(self, features: Rows) -> Predictive:
        return self.mixture.regress(features)

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        return inputs.map_chunks(functools.partial(regressed, self), context_chunks(inputs, self.stencil))


def _jitter_for(patients: int, stencil: Stencil) -> Jitter:
    """A few patients show few poses, so their views are varied more; a local view is turned all round."""
    scarcity = 1 / patients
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
    import optax  # prediction does without it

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


def _draw(cohort: TrainingSet, stencil: Stencil, jitter: Jitter, done: int) -> Batches:
    """A pool in which each batch has an equal share of each drawn patient. It depends on `done` alone."""
    seed = cohort.settings.seed
    order = np.random.default_rng([seed, done]).permutation(len(cohort))
    turns = np.bincount(np.resize(order, _POOL_STEPS), minlength=len(cohort))
    drawn = np.flatnonzero(turns).tolist()

    def draw(place: int, sample: Sample) -> list[np.ndarray]:
        (inputs, ct, odds), count = sample, turns[drawn[place]]
        rng = np.random.default_rng([seed, done, drawn[place], 1])
        chosen = np.searchsorted(odds[1:], np.sort(rng.random((count, _BATCH))) * odds[-1])
        keys = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
        context = jax.device_put(inputs.context)
        features = [
            context_features(context, inputs.sites[chosen[i]], stencil, keys[i], jitter) for i in range(count)
        ]
        weights = odds[-1] / len(ct) / (odds[chosen + 1] - odds[chosen])
        return [ct[chosen], np.stack(features), weights.astype(np.float32)]

    pool = cohort.subset(drawn).concatenate(draw)
    return Batches(*(split_rows(rows.reshape(_BATCH, _POOL_STEPS, *rows.shape[2:])) for rows in pool))
