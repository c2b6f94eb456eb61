"""`partitioned-gmm`: one mixture for bone and one for the rest, weighted by a pilot mixture of all voxels."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from jaxsct.core.errors import InputError
from jaxsct.mixtures import Mixture, Predictive, gmm
from jaxsct.sct.features.inputs import Rows
from jaxsct.sct.methods.base import Method
from jaxsct.sct.methods.em import MixtureFitter
from jaxsct.sct.options import Classes, VoxelOptions
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.training_set import TrainingSet


@dataclasses.dataclass(frozen=True)
class PartOptions(VoxelOptions):
    """The `classes` are those of the non-bone part and of the pilot."""

    bone_classes: Classes = 12
    routing: Literal["soft", "hard"] = "soft"
    """`hard` sends each voxel to one part, as in the thesis; `soft` weights the parts by probability."""
    route_at_hu: float = 100.0
    bone_above_hu: float = 100.0
    non_bone_below_hu: float = 200.0

    counts = "classes", "bone_classes"
    usual_counts = "12+6", "12+12", "24+6", "24+12", "36+18"
    after_sampling = (*counts, "max_steps", "routing", "route_at_hu", "bone_above_hu", "non_bone_below_hu")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bone_above_hu <= self.route_at_hu <= self.non_bone_below_hu:
            raise InputError(
                f"the routing threshold ({self.route_at_hu:g} HU) must lie where the bone part (above "
                f"{self.bone_above_hu:g} HU) and the other (below {self.non_bone_below_hu:g} HU) overlap"
            )


class PartitionedGMM(Method):
    router: Any
    """Gives each voxel's probability of bone."""
    non_bone: Mixture
    bone: Mixture
    route_at_hu: float = eqx.field(static=True)
    hard: bool = eqx.field(static=True)

    name = "partitioned-gmm"
    Options = PartOptions
    start: ClassVar[Callable[..., Mixture]] = gmm

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        settings, fitter = cohort.settings, MixtureFitter(cohort)
        parts = cls.fit_parts(fitter)
        pilot = fitter.fit("Fitting the pilot", gmm, settings.classes, fitter.keys[0])
        fitted = cls(pilot, *parts, settings.route_at_hu, settings.routing == "hard")
        return fitted, cohort.calibrate(fitted)

    @classmethod
    def fit_parts(cls, fitter: MixtureFitter) -> tuple[Mixture, Mixture]:
        settings, ct = fitter.cohort.settings, fitter.subsample.values[:, 0]
        below, above = settings.non_bone_below_hu, settings.bone_above_hu
        if not (ct.min() < below and ct.max() > above):
            raise InputError(
                f"the two parts need training voxels with a CT below {below:g} and above {above:g} HU"
            )
        return (
            fitter.fit(
                "Fitting all but bone", cls.start, settings.classes, fitter.keys[1], lambda ct: ct < below
            ),
            fitter.fit(
                "Fitting bone", cls.start, settings.bone_classes, fitter.keys[2], lambda ct: ct > above
            ),
        )

    def regress(self, features: Rows) -> Predictive:
        pilot, threshold = self.router.regress(features), self.route_at_hu
        bone = pilot.mean() > threshold if self.hard else jnp.clip(1 - pilot.cdf(threshold), 0, 1)
        return self.mix(features, bone)

    def mix(self, features: Rows, bone: Shaped[Array, " voxels"]) -> Predictive:
        """The two parts' distributions, weighted by the probability of bone."""
        bone = bone.astype(features.dtype)
        parts = [self.non_bone.regress(features), self.bone.regress(features)]
        return Predictive.mix(parts, jnp.stack([1 - bone, bone]))
