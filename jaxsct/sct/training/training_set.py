"""The patients of one fit, as a method sees them."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from jaxtyping import Float

from jaxsct.core.cluster import gather
from jaxsct.core.progress import Progress
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.intervals import Tails
from jaxsct.sct.settings import Settings
from jaxsct.sct.training import calibration
from jaxsct.sct.training.checkpoint import Checkpointer
from jaxsct.sct.training.samples import Sample, TrainingPatient, sample_key

if TYPE_CHECKING:
    from jaxsct.sct.methods.base import Method

_WIDE_FROM_PATIENTS = 10

Work = Callable[[int, Sample], Sequence[np.ndarray]]
"""From a patient's index and sample to some arrays."""


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSet:
    """What `Method.train` is given: each patient's sample, the settings, and where to report progress."""

    patients: Sequence[TrainingPatient]
    settings: Settings
    progress: Progress
    checkpoint: Checkpointer

    def __len__(self) -> int:
        return len(self.patients)

    @property
    def own(self) -> list[int]:
        """The patients whose samples this process holds: all, unless several processes share the fit."""
        return [index for index, patient in enumerate(self.patients) if patient.samples]

    def sample(self, index: int) -> Sample:
        """What `Method.sample` made of one of this process's patients."""
        return self.patients[index].samples[sample_key(self.settings)]()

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

    def hold_out(self) -> tuple[Self, Self]:
        """The patients to train on, and about an eighth to calibrate on. A single patient does both."""
        order = np.random.default_rng(self.settings.seed).permutation(len(self)).tolist()
        count = min(-(-len(self) // 8), 12)
        return self.subset(order[count:] or order), self.subset(order[:count])

    def stencil(self) -> Stencil:
        """Where to read the context features, which depends on the number of patients."""
        context = self.settings.context
        wide = len(self) >= _WIDE_FROM_PATIENTS if context == "auto" else context == "wide"
        return Stencil(len(self.patients[0].channels), all(each.planar for each in self.patients), wide)

    def calibrate(self, fitted: "Method") -> Tails:
        """The levels at which a fitted method's 90% intervals cover 90% of these patients' voxels.

        The model keeps the scores of the last patients that it was calibrated on.
        """
        found = [
            each
            for (each,) in self.collect(lambda _, sample: [calibration.observe(fitted, sample, len(self))])
        ]
        self.checkpoint["assessed"] = np.array([calibration.assess(observed) for observed in found])
        return calibration.choose_tails(np.concatenate(found), len(self))
