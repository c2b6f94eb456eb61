"""The patients of one fit, as a method sees them."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jaxsct.core.cluster import gather
from jaxsct.core.progress import Milestone, Progress
from jaxsct.core.workers import one_ahead
from jaxsct.sct.prediction.estimator import Estimator
from jaxsct.sct.prediction.intervals import Scales
from jaxsct.sct.training import alignment
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.calibration import Calibration, observe
from jaxsct.sct.training.checkpoint import Checkpointer
from jaxsct.sct.training.samples import Recipe, Sample, TrainingPatient
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES, SpillCache

_SCORED_PATIENTS = 4

Work = Callable[[int, Sample], Sequence[np.ndarray]]
"""From a patient's index and sample to some arrays."""


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSet:
    """What `Method.train` is given: each patient's sample, the settings, and where to report progress."""

    patients: Sequence[TrainingPatient]
    settings: Any
    """The method's own `Options`."""
    recipe: Recipe
    progress: Progress
    checkpoint: Checkpointer
    start: Any = None
    """A fitted method to adapt, the maker of a part of the user's own, or the method's `beginning`."""
    cache_bytes: int = DEFAULT_BUDGET_BYTES
    alignments: tuple[Alignment, ...] = ()
    """What the last alignment did with each CT of the whole fit."""
    held_out: bool = False
    """Whether `hold_out` kept these patients from the training."""

    def __len__(self) -> int:
        return len(self.patients)

    @property
    def own(self) -> list[int]:
        """The patients whose samples this process holds: all, unless several processes share the fit."""
        return [index for index, patient in enumerate(self.patients) if patient.samples]

    @property
    def usable(self) -> list[int]:
        """The patients who are not left out."""
        return [index for index, each in enumerate(self.patients) if not (each.bent and each.bent.left_out)]

    def sample(self, index: int) -> Sample:
        """What `Method.sample` made of one of this process's patients, with the CT aligned."""
        patient = self.patients[index]
        return (patient.aligned or patient.samples[self.recipe])()

    def collect(self, work: Work) -> list[list[np.ndarray]]:
        """The arrays of `work(index, sample)` for every patient, each made by the process that holds them."""
        return gather({index: work(index, self.sample(index)) for index in self.own})

    def concatenate(self, work: Work) -> list[np.ndarray]:
        """`collect`, with each array joined over the patients."""
        return [np.concatenate(parts) for parts in zip(*self.collect(work), strict=True)]

    def rows(self) -> Float[np.ndarray, "voxels columns"]:
        """Every sampled voxel, in memory: its CT, and then its local features."""
        return self.concatenate(lambda _, sample: [np.asarray(sample.voxels().values)])[0]

    def subset(self, indices: Iterable[int]) -> Self:
        """The same fit, with only these patients."""
        return dataclasses.replace(self, patients=[self.patients[index] for index in indices])

    def split(self) -> tuple[list[int], list[int]]:
        """The patients to train on, and about an eighth to calibrate on. A single patient does both."""
        order = np.random.default_rng(self.settings.seed).permutation(len(self)).tolist()
        count, usable = min(-(-len(self) // 8), 12), set(self.usable)
        training, held_out = (
            [each for each in part if each in usable] for part in (order[count:], order[:count])
        )
        return training or held_out, held_out or training[:1]

    def hold_out(self) -> tuple[Self, Self]:
        """The two parts of `split`."""
        training, held_out = self.split()
        unseen = set(training).isdisjoint(held_out)
        return self.subset(training), dataclasses.replace(self.subset(held_out), held_out=unseen)

    def aligned(self, pilot: Callable[[], Estimator], stage: int = 0) -> Self:
        """The same fit, with each CT bent on to its prediction by the fitted method that `pilot` gives.

        The deformations are kept in the checkpoint, so a fit that resumes does not call `pilot` again.
        """
        figures, *knots = self.checkpoint.remember(f"Alignment {stage}", lambda: self._register(pilot()))
        found, cache = (
            alignment.reports([str(each.name) for each in self.patients], figures),
            SpillCache(self.cache_bytes),
        )
        patients = [
            each._replace(aligned=None, bent=bent, knots=own)
            for each, bent, own in zip(self.patients, found, knots, strict=True)
        ]

        def resample(index: int) -> Sample:
            return self.recipe.sample(alignment.bend(patients[index].pair(), knots[index]))

        moved = [index for index in self.own if found[index].moved_mm]
        for index, sample in zip(moved, one_ahead(resample, moved), strict=True):
            patients[index] = patients[index]._replace(aligned=cache.put(sample.result()))
        return dataclasses.replace(self, patients=patients, alignments=tuple(found))

    def _register(self, fitted: Estimator) -> list[np.ndarray]:
        def register(task: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            return alignment.register(task[1], self.patients[task[0]].pair())

        earlier = ((index, self.patients[index].bent, self.patients[index].knots) for index in self.own)
        found = {
            index: (np.array(bent[1:4]), knots) for index, bent, knots in earlier if bent and bent.settled
        }
        own = [index for index in self.own if index not in found]
        estimates = (
            (index, alignment.expected_tissues(fitted, self.patients[index].pair(), self.settings))
            for index in own
        )
        for index, registering in zip(own, one_ahead(register, estimates), strict=True):
            self.progress("Aligning", len(found), len(self.own))
            found[index] = registering.result()
        self.progress("Aligning", len(found), len(found))
        figures, knots = zip(*gather(found), strict=True)
        return [np.stack(figures), *knots]

    def calibrate(self, fitted: Estimator, sd_scales: Scales | None = None) -> Calibration:
        """The levels at which a fitted method's 90% intervals hold 90% of these patients' CTs as given.

        Its SDs are scaled to their errors, unless `sd_scales` has those of another calibration.
        """
        return Calibration.of(self._observe(fitted), sd_scales, self.patients, self.held_out, self.alignments)

    def held_out_error(self, fitted: Estimator, step: int, steps: int) -> list[tuple[int, float]]:
        """Show and give the step and the MAE of a few patients whom `hold_out` keeps back, if any."""
        if not (kept := self.hold_out()[1]).held_out:
            return []

        def errors() -> list[np.ndarray]:
            few = kept.subset(range(len(kept))[:_SCORED_PATIENTS])
            return [np.abs(each[:, 4] - each[:, 5]).mean() for each, *_ in few._observe(fitted, middle=False)]

        error = round(float(np.mean(self.checkpoint.remember(f"Error {step}", errors))), 1)
        self.progress(Milestone(f"Held-out MAE of {error} HU at step"), step, steps)
        return [(step, error)]

    def _observe(self, fitted: Estimator, middle: bool = True) -> list[list[np.ndarray]]:
        given = dataclasses.replace(self, patients=[each._replace(aligned=None) for each in self.patients])
        return given.collect(lambda _, sample: observe(fitted, sample, len(self), middle))
