"""`rgmm`: one mixture for bone and one for the rest, weighted by RUSBoost on each voxel's context."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Literal, Self

import equinox as eqx
import numpy as np
from jaxtyping import Bool

from jaxsct import boosting
from jaxsct.mixtures import Predictive
from jaxsct.sct.features.context import Context
from jaxsct.sct.features.inputs import Chunk, Inputs, Rows, context_chunks, local_chunks
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.methods.em import MixtureFitter
from jaxsct.sct.methods.partitioned_gmm import PartitionedGMM, PartOptions
from jaxsct.sct.options import PILOT_STEPS
from jaxsct.sct.scan import Scan
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet

_TREE_VALUES = 2**26
"""Rows times features."""
_WIDE_FROM_PATIENTS = 10


@dataclasses.dataclass(frozen=True)
class TreeOptions(PartOptions):
    context: Literal["auto", "local", "wide"] = "auto"
    """What the trees see: the MR around a voxel, or (from ten patients) the body's shape too."""
    rounds: Annotated[int, 1, 10_000] = 60

    after_sampling = (*PartOptions.after_sampling, "context", "rounds")

    def pilot(self) -> Self:
        return dataclasses.replace(super().pilot(), rounds=min(self.rounds, PILOT_STEPS))


class RGMM(PartitionedGMM):
    stencil: Stencil = eqx.field(static=True)

    name = "rgmm"
    Options = TreeOptions
    parts = (Stencil,)

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: TreeOptions) -> Inputs:
        return super().inputs(scan, region, settings)._replace(context=Context.of(scan))

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        settings, fitter = cohort.settings, MixtureFitter(cohort)
        wide = (
            len(cohort) >= _WIDE_FROM_PATIENTS if settings.context == "auto" else settings.context == "wide"
        )
        stencil = Stencil(
            len(cohort.patients[0].channels), all(each.planar for each in cohort.patients), wide
        )
        parts, (training, held_out) = cls.fit_parts(fitter), cohort.hold_out()
        count = min(_TREE_VALUES // len(stencil), settings.voxels)
        boosted = boosting.rusboost(
            *_labelled_rows(training, stencil, count),
            key=fitter.keys[0],
            rounds=settings.rounds,
            depth=int(np.clip(np.log2(count / 512), 2, 8)),
            progress=lambda done, total: cohort.progress("Boosting", done, total),
        )
        trees = boosting.calibrate(boosted.value, *_labelled_rows(held_out, stencil, count // 4))
        fitted = cls(trees, *parts, settings.route_at_hu, settings.routing == "hard", stencil)
        return fitted, held_out.calibrate(fitted)

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        return inputs.map_chunks(self._routed, local_chunks(inputs), context_chunks(inputs, self.stencil))

    @eqx.filter_jit
    def _routed(self, features: Rows, context: Rows) -> Predictive:
        bone = self.router.predict(context) if self.hard else self.router.probabilities(context)[:, 1]
        return self.mix(features, bone)


def _labelled_rows(cohort: TrainingSet, stencil: Stencil, count: int) -> list[np.ndarray]:
    """The context features of about `count` voxels, and whether each is bone."""

    def some(_: int, sample: Sample) -> list[np.ndarray]:
        inputs, ct = sample.inputs, sample.ct
        chosen = np.linspace(0, len(ct) - 1, min(-(-count // len(cohort)), len(ct))).astype(int)
        found = context_chunks(inputs._replace(sites=inputs.sites[chosen]), stencil)
        return [np.concatenate(list(found))[: len(chosen)], ct[chosen] > cohort.settings.route_at_hu]

    return cohort.concatenate(some)
