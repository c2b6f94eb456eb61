"""The patients of one fit, as a method sees them."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float

from jaxsct.core.cluster import gather
from jaxsct.core.errors import FlagWarning
from jaxsct.core.progress import Progress
from jaxsct.core.workers import one_ahead
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.intervals import Tails
from jaxsct.sct.settings import Settings
from jaxsct.sct.training import alignment, calibration
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.checkpoint import Checkpointer
from jaxsct.sct.training.coherence import Coherence, fit_correlation
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample, TrainingPatient, sample_key
from jaxsct.sct.training.spill_cache import DEFAULT_BUDGET_BYTES, SpillCache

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
    start: "Method | None" = None
    """A fitted method to adapt."""
    gate: Callable[..., Any] | None = None
    """A user's own trunk for the convolutional gate."""
    on_alignment: Callable[[list[Alignment]], None] = lambda _: None
    cache_bytes: int = DEFAULT_BUDGET_BYTES
    left_out: frozenset[int] = frozenset()
    """The patients whose CT could not be aligned."""
    alignments: Sequence[np.ndarray] = ()
    """The figures of the last alignment, and then each patient's knots."""

    def __len__(self) -> int:
        return len(self.patients)

    @property
    def own(self) -> list[int]:
        """The patients whose samples this process holds: all, unless several processes share the fit."""
        return [index for index, patient in enumerate(self.patients) if patient.samples]

    def sample(self, index: int) -> Sample:
        """What `Method.sample` made of one of this process's patients, with the CT aligned."""
        patient = self.patients[index]
        return (patient.aligned or patient.samples[sample_key(self.settings)])()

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
        return dataclasses.replace(
            self, patients=[self.patients[index] for index in indices], left_out=frozenset()
        )

    def split(self) -> tuple[list[int], list[int]]:
        """The patients to train on, and about an eighth to calibrate on. A single patient does both."""
        order = np.random.default_rng(self.settings.seed).permutation(len(self)).tolist()
        count = min(-(-len(self) // 8), 12)
        training, held_out = (
            [each for each in part if each not in self.left_out] for part in (order[count:], order[:count])
        )
        return training or held_out, held_out or training[:1]

    def hold_out(self) -> tuple[Self, Self]:
        """The two parts of `split`."""
        training, held_out = map(self.subset, self.split())
        return training, held_out

    def aligned(self, pilot: Callable[[], "Method"], stage: int = 0, *, last: bool = True) -> Self:
        """The same fit, with each CT bent on to its prediction by the fitted method that `pilot` gives.

        The deformations are kept in the checkpoint. The `last` stage of a fit reports them.
        """
        arrays = self.checkpoint.remember(f"Alignment {stage}", lambda: self._register(pilot()))
        figures, *knots = arrays
        cache, patients = (
            SpillCache(self.cache_bytes),
            [each._replace(aligned=None) for each in self.patients],
        )

        def resample(index: int) -> Sample:
            return self.settings.method_class.sample(
                alignment.bend(self._pair(index), knots[index]), self.settings
            )

        moved = [index for index in self.own if figures[index, 0]]
        for index, sample in zip(moved, one_ahead(resample, moved), strict=True):
            patients[index] = patients[index]._replace(aligned=cache.put(sample.result()))
        found = alignment.reports([str(each.name) for each in patients], figures)
        if last:
            for each in found:
                if each.left_out:
                    warnings.warn(each.complaint(), FlagWarning, stacklevel=2)
            self.on_alignment(found)
        left_out = frozenset(index for index, each in enumerate(found) if each.left_out)
        return dataclasses.replace(self, patients=patients, left_out=left_out, alignments=arrays)

    def _pair(self, index: int) -> Pair:
        fetch = self.patients[index].pair
        assert fetch is not None
        return fetch()

    def _register(self, fitted: "Method") -> list[np.ndarray]:
        def register(task: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            return alignment.register(task[1], self._pair(task[0]))

        earlier = self.alignments
        settled = [index for index in self.own if earlier and alignment.is_settled(earlier[0][index])]
        found = {index: (earlier[0][index], earlier[1 + index]) for index in settled}
        own = [index for index in self.own if index not in found]
        estimates = (
            (index, alignment.expected_tissues(fitted, self._pair(index), self.settings)) for index in own
        )
        for index, registering in zip(own, one_ahead(register, estimates), strict=True):
            self.progress("Aligning", len(found), len(self.own))
            found[index] = registering.result()
        self.progress("Aligning", len(found), len(found))
        figures, knots = zip(*gather(found), strict=True)
        return [np.stack(figures), *knots]

    def stencil(self) -> Stencil:
        """Where to read the context features, which depends on the number of patients."""
        context = self.settings.context
        wide = len(self) >= _WIDE_FROM_PATIENTS if context == "auto" else context == "wide"
        return Stencil(len(self.patients[0].channels), all(each.planar for each in self.patients), wide)

    def calibrate(self, fitted: "Method", *, scored: bool = True) -> Tails:
        """The levels at which a fitted method's 90% intervals cover 90% of these patients' CTs as given.

        They also calibrate the bands on range. If they are `scored`, the model keeps their scores and the
        correlation of their errors.
        """
        given = dataclasses.replace(self, patients=[each._replace(aligned=None) for each in self.patients])
        found, *coherence = zip(
            *given.collect(lambda _, sample: calibration.observe(fitted, sample, len(self))), strict=True
        )
        if scored:
            self.checkpoint["assessed"] = np.array([calibration.assess(observed) for observed in found])
        for field, rows in zip(Coherence._fields, coherence, strict=True):
            self.checkpoint[f"{field} {scored}"] = np.concatenate(rows)
        return calibration.choose_tails(np.concatenate(found), len(self))

    def correlation(self) -> Correlation:
        """From the patients that `calibrate` has seen."""
        groups = [
            [self.checkpoint[f"{field} {scored}"] for field in Coherence._fields] for scored in (True, False)
        ]
        return fit_correlation([Coherence._make(each) for each in groups if each[0] is not None])
