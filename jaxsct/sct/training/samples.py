"""The features step: all that any fit or fold needs of each patient, so that their volumes can be let go."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, PyTree, UInt8

from jaxsct.core.cluster import gather
from jaxsct.mixtures import Voxels
from jaxsct.sct.features.inputs import Inputs
from jaxsct.sct.guard import Measurements, Signature, View, measure, signature
from jaxsct.sct.options import Options
from jaxsct.sct.record import tissue_ml
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.kinship import mismatch
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.spill_cache import SpillCache
from jaxsct.volumes.deformable import Knots
from jaxsct.volumes.grids import thinned
from jaxsct.volumes.registration import BODY_HU

_SHELL_EDGES_MM = np.arange(0.0, 11.0)


class Sample(NamedTuple):
    """What one method keeps of a training patient. Its leaves are NumPy arrays, so it can wait on disk."""

    inputs: Inputs
    ct: Float[np.ndarray, " voxels"]
    """At `inputs.sites`. The intervals are calibrated on these."""
    extra: PyTree = None
    """Whatever else the method trains on, such as whole volumes."""
    grid: Float[np.ndarray, "2 3"] | None = None
    """The shape and the voxel size of the scan that the sites lie in."""

    @classmethod
    def of(cls, pair: Pair, inputs: Inputs, extra: PyTree = None) -> "Sample":
        return cls(inputs, pair.ct.take(inputs.sites), extra, np.array([pair.ct.shape, pair.scan.spacing]))

    def voxels(self) -> Voxels:
        """The CT as the first channel, and then the local features."""
        local = self.inputs.local
        assert local is not None
        return Voxels(np.column_stack([self.ct, local.values]), None, local.lattice)


class TrainingPatient(NamedTuple):
    """A summary that every process holds, and the samples."""

    name: np.ndarray
    channels: np.ndarray
    planar: np.ndarray
    kvp: np.ndarray
    """0 if it is not known."""
    signature: Signature
    measurements: Measurements
    acquired: Float[np.ndarray, " figures"]
    tissue_ml: Float[np.ndarray, "3"]
    mr_digest: np.ndarray
    mismatch: np.ndarray
    """Why the CT may not be this patient's, or nothing."""
    shells: Float[np.ndarray, "3 shells"]
    """In each mm outside the outline: all voxels, those in the mask, and those of them that are air."""
    digest: UInt8[np.ndarray, "32"]
    samples: dict["Recipe", Callable[[], Sample]]
    """Empty for a patient whom another process has read."""
    pair: Any
    """Fetches the `Pair`, in a fit that aligns the CTs."""
    bent: Alignment | None = None
    knots: Knots | None = None
    aligned: Callable[[], Sample] | None = None
    """The sample with the CT aligned, where that moved it."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a method samples a pair. Two are equal if their candidates can share a sample."""

    key: Hashable
    sample: Callable[[Pair], Sample] = dataclasses.field(compare=False)
    aligns: bool = dataclasses.field(compare=False)

    @classmethod
    def of(cls, method: Any, settings: Options) -> Self:
        relevant = tuple(each for each in vars(settings).items() if each[0] not in settings.after_sampling)
        key = method.sample.__func__, method.inputs.__func__, relevant
        return cls(key, lambda pair: method.sample(pair, settings), settings.align_training)


def extract_samples(
    pairs: Iterable[Pair], recipes: Sequence[Recipe], cache: SpillCache
) -> list[TrainingPatient]:
    """Every process's patients. Each depends on its own pair alone, so folds share them without a leak."""
    summaries, samples, kept, on_disk = {}, {}, {}, SpillCache(0)
    for pair in pairs:
        samples[pair.number], digest = {}, hashlib.sha256()
        for recipe in dict.fromkeys(recipes):
            sample = recipe.sample(pair)
            for leaf in jax.tree.leaves(sample):
                digest.update(leaf.ravel()[:: max(leaf.size // 2**20, 1)].tobytes())
            samples[pair.number][recipe] = cache.put(sample)
            del sample
        if any(recipe.aligns for recipe in recipes):
            kept[pair.number] = pair.keep(on_disk)
        summaries[pair.number] = *_summary(pair), np.frombuffer(digest.digest(), np.uint8)
        del pair  # before the next one is made
    return [
        TrainingPatient(*summary, samples.get(number, {}), kept.get(number))  # pyright: ignore[reportCallIssue]
        for number, summary in enumerate(gather(summaries))
    ]


def margin_mm(patients: Sequence[TrainingPatient]) -> float:
    """How far outside the MR's outline to predict, for a patient without a mask.

    It is as far as the training masks hold most voxels, or mostly air. A mask drawn on the CT shows only
    tissue out there, and a model would paint the air with it.
    """
    total, masked, air = np.sum([patient.shells for patient in patients], axis=0)
    seen = (masked >= total / 2) | ((masked > total / 20) & (air > masked * 2 / 3))
    return float(_SHELL_EDGES_MM[np.append(seen, False).argmin()])


def _summary(pair: Pair) -> tuple:
    """The fields of a `TrainingPatient`, up to its digest."""
    scan, planar = pair.scan, 1 in pair.ct.shape
    guarded = signature(scan), measure(View.of(scan, pair.channels, pair.mask))
    tissues = list(tissue_ml(pair.ct, scan.depth, pair.usable, scan.spacing).values())
    return (
        pair.name,
        pair.channels,
        planar,
        pair.kvp or 0,
        *guarded,
        pair.acquired,
        tissues,
        pair.mr_digest,
        mismatch(pair),
        _shells(pair),
    )


def _shells(pair: Pair) -> list[np.ndarray]:
    outside, masked, ct = map(thinned, (pair.scan.depth, pair.mask, pair.ct))
    kinds = outside, outside[masked], outside[masked & (ct < BODY_HU)]
    return [np.histogram(-depths, _SHELL_EDGES_MM)[0] for depths in kinds]
