"""The steps of one fit of the network: which patients and crops each sees, and how fast it learns."""

import dataclasses
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxsct.core.cluster import gather, split_rows
from jaxsct.core.loop import Result, Status, drive
from jaxsct.core.progress import silently
from jaxsct.sct.network.crops import Sizes, Variety, Window, cut_window
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.schedule import CHUNK, Schedule
from jaxsct.sct.network.step import Lesson, NetworkStep, Training, bone_weight
from jaxsct.sct.network.views import View, count_planes
from jaxsct.sct.training.checkpoint import Checkpointer
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet

_ACCELERATED_SECONDS, _MOST_EFFORT = 540, 8


class Course(NamedTuple):
    """Each lesson depends on its step and the cohort alone, so that a fit resumes exactly."""

    plan: Schedule
    view: View
    sizes: Sizes
    odds: Float[np.ndarray, " patients"]
    variety: Variety
    bone_weight: Float[np.ndarray, ""]
    member: int = 0
    """Which of the plan's networks is trained."""

    @property
    def stage(self) -> str:
        return f"Training network {self.member + 1}" if self.member else "Training"

    @classmethod
    def of(
        cls,
        cohort: TrainingSet,
        view: View,
        adapted: int,
        effort: float,
        shapes: Int[np.ndarray, "patients 3"],
        spacings: Float[np.ndarray, "patients 3"],
        bone_maps: Float[np.ndarray, "patients places"],
        bone_shares: Float[np.ndarray, " patients"],
    ) -> Self:
        settings, variety = cohort.settings, Variety.suiting(bone_maps)
        align, sizes = settings.align_training, Sizes.suiting(view, shapes, spacings, variety)
        planes = [*map(count_planes, shapes, spacings)]
        plan = Schedule.of(settings.max_steps, planes, align=align, adapted=adapted, effort=effort)
        return cls(plan, view, sizes, np.sqrt(shapes.prod(1)), variety, bone_weight(bone_shares.mean()))

    def begin(self, network: Network, cohort: TrainingSet) -> Result[Training]:
        """Where the checkpoint left off, or else the start."""
        state = NetworkStep(self.sizes.crop).begin(network)
        unbegun = Result(state, *jax.device_put((np.int32(Status.MAX_STEPS), np.int32(0), np.empty(0, "f4"))))
        result = cohort.checkpoint.restore(self.stage, state) or unbegun
        cohort.progress(self.stage, int(result.steps), self.plan.steps)
        return result

    def advance(self, result: Result[Training], cohort: TrainingSet, until: int) -> Result[Training]:
        """The fit after at least so many steps."""

        def after_chunk(so_far: Result[Training]) -> None:
            cohort.checkpoint.record(self.stage, so_far)
            cohort.progress(self.stage, int(so_far.steps), self.plan.steps)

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

    def affordable_effort(self, network: Network, cohort: TrainingSet) -> float:
        """What fits in about ten minutes here. It is rounded, so that a second run is the same fit."""
        trial = dataclasses.replace(cohort, checkpoint=Checkpointer(None, None, []), progress=silently)
        compiled, began = self.advance(self.begin(network, trial), trial, CHUNK), time.monotonic()
        steps = int(self.advance(compiled, trial, 5 * CHUNK).steps) - CHUNK
        effort = _ACCELERATED_SECONDS / (time.monotonic() - began) * steps / self.plan.steps
        first = gather({jax.process_index(): [effort]})[0][0]
        return float(2 ** np.log2(np.clip(first, 1, _MOST_EFFORT)).round())

    def _lessons(self, cohort: TrainingSet, done: int) -> Iterator[Lesson]:
        drawn = cohort.split()[0] if done < self.plan.calibrating else cohort.usable
        for step in range(done, min(done + CHUNK, self.plan.steps)):
            number = self.member * self.plan.steps + step
            rng = np.random.default_rng([cohort.settings.seed, number])
            chosen = rng.choice(drawn, self.sizes.crops, p=self.odds[drawn] / self.odds[drawn].sum())
            seed, rate = rng.integers(2**32, size=2, dtype=np.uint32), np.array(self.plan.rate(step), "f4")
            yield Lesson(
                self._windows(cohort.subset(chosen), number), seed, rate, self.variety, self.bone_weight
            )

    def _windows(self, chosen: TrainingSet, step: int) -> Window:
        def cut(place: int, sample: Sample) -> list[np.ndarray]:
            rng = np.random.default_rng([chosen.settings.seed, step, place + 1])
            window = cut_window(sample.inputs.context, sample.extra, self.view, self.sizes, rng)
            return [each[None] for each in window]

        return Window._make(map(split_rows, chosen.concatenate(cut)))
