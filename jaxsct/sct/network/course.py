"""The steps of one fit of the network: which patients and crops each sees, and how fast it learns."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxsct.core.cluster import split_rows
from jaxsct.core.loop import Result, Status, drive
from jaxsct.sct.network.crops import Sizes, Variety, Window, cut_window
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.schedule import CHUNK, Schedule
from jaxsct.sct.network.step import Lesson, NetworkStep, Training, bone_weight
from jaxsct.sct.network.views import View
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet

_CROPS = 4
_STAGE = "Training"


class Course(NamedTuple):
    """Each lesson depends on its step and the cohort alone, so that a fit resumes exactly."""

    plan: Schedule
    view: View
    sizes: Sizes
    odds: Float[np.ndarray, " patients"]
    variety: Variety
    bone_weight: Float[np.ndarray, ""]

    @classmethod
    def of(
        cls,
        cohort: TrainingSet,
        view: View,
        adapting: bool,
        shapes: Int[np.ndarray, "patients 3"],
        spacings: Float[np.ndarray, "patients 3"],
        bone_maps: Float[np.ndarray, "patients places"],
        bone_shares: Float[np.ndarray, " patients"],
    ) -> Self:
        settings, sizes = cohort.settings, Sizes.suiting(view, shapes, spacings)
        plan = Schedule.of(settings.max_steps, len(cohort), align=settings.align_training, adapting=adapting)
        suited = Variety.suiting(bone_maps), bone_weight(bone_shares.mean())
        return cls(plan, view, sizes, np.sqrt(shapes.prod(1)), *suited)

    def begin(self, network: Network, cohort: TrainingSet) -> Result[Training]:
        """Where the checkpoint left off, or else the start."""
        state = NetworkStep(self.sizes.crop).begin(network)
        unbegun = Result(state, *jax.device_put((np.int32(Status.MAX_STEPS), np.int32(0), np.empty(0, "f4"))))
        result = cohort.checkpoint.restore(_STAGE, state) or unbegun
        cohort.progress(_STAGE, int(result.steps), self.plan.steps)
        return result

    def advance(self, result: Result[Training], cohort: TrainingSet, until: int) -> Result[Training]:
        """The fit after at least so many steps."""

        def after_chunk(so_far: Result[Training]) -> None:
            cohort.checkpoint.record(_STAGE, so_far)
            cohort.progress(_STAGE, int(so_far.steps), self.plan.steps)

        # With one length of history, all stages are one compiled program.
        history = np.pad(result.history, (0, self.plan.steps - len(result.history)), constant_values=np.nan)
        return drive(
            NetworkStep(self.sizes.crop),
            result.value,
            lambda so_far: self._lessons(cohort, int(so_far.steps)),
            max_steps=until,
            from_host=True,
            callback=after_chunk,
            resume=dataclasses.replace(result, history=history),
            name="training the gate",
        )

    def _lessons(self, cohort: TrainingSet, done: int) -> Iterator[Lesson]:
        drawn = cohort.split()[0] if done < self.plan.calibrating else cohort.usable
        for step in range(done, min(done + CHUNK, self.plan.steps)):
            rng = np.random.default_rng([cohort.settings.seed, step])
            chosen = rng.choice(drawn, _CROPS, p=self.odds[drawn] / self.odds[drawn].sum())
            seed, rate = rng.integers(2**32, size=2, dtype=np.uint32), np.array(self.plan.rate(step), "f4")
            yield Lesson(
                self._windows(cohort.subset(chosen), step), seed, rate, self.variety, self.bone_weight
            )

    def _windows(self, chosen: TrainingSet, step: int) -> Window:
        def cut(place: int, sample: Sample) -> list[np.ndarray]:
            rng = np.random.default_rng([chosen.settings.seed, step, place + 1])
            window = cut_window(sample.inputs.context, sample.extra, self.view, self.sizes, rng)
            return [each[None] for each in window]

        return Window._make(map(split_rows, chosen.concatenate(cut)))
