"""`gated`: a convolutional network reads the MR, and gives each voxel's class probabilities."""

import functools
from collections.abc import Iterator, Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Bool, PyTree

from jaxsct.core.loop import Result
from jaxsct.sct import options
from jaxsct.sct.features.inputs import Chunk, Inputs
from jaxsct.sct.methods.base import Method
from jaxsct.sct.network.course import Course
from jaxsct.sct.network.crops import Target
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.prediction import predict_slices
from jaxsct.sct.network.step import Training
from jaxsct.sct.network.unet import Convolution, UNet
from jaxsct.sct.network.views import Slices, View
from jaxsct.sct.network.whole import Layout, predict_whole
from jaxsct.sct.prediction.estimator import Batch, Summary
from jaxsct.sct.scan import Scan
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet

_CALIBRATION_SLICES = 16
_CHECKED_PATIENTS = 10


class GatedNetwork(Method):
    network: Network

    name = "gated"
    Options = options.Options
    brief = {"max_steps": 240, "align_training": False}  # noqa: RUF012
    # Well inside the noise and the blur that it trains with.
    tolerates = {"noise": 8.0, "background": 10.0, "ghosts": 7.0, "blur": 1.2}  # noqa: RUF012
    parts = (Network, View, UNet, Convolution)
    aligns_itself = adapts = True

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: options.Options) -> Inputs:
        slices = Slices.of(scan)
        sites = np.arange(region.size, dtype=np.int32).reshape(region.shape)
        sites, region = (np.moveaxis(each, int(slices.axis), 0) for each in (sites, region))
        return Inputs(sites[region], context=slices)

    @classmethod
    def sample(cls, pair: Pair, settings: options.Options) -> Sample:
        """The whole volumes, and a few slices' voxels to calibrate on."""
        inputs = cls.inputs(pair.scan, pair.some_slices(_CALIBRATION_SLICES), settings)
        learned = np.where(pair.usable | pair.air_outside(), pair.ct, np.nan)
        ct, usable = (np.moveaxis(each, int(inputs.context.axis), 0) for each in (learned, pair.usable))
        return Sample.of(
            pair, inputs, Target.of(ct, usable, np.random.default_rng([settings.seed, pair.number]))
        )

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        facts = cohort.concatenate(_describe)
        adapting = isinstance(cohort.start, cls)
        network = cohort.start.network if adapting else _new_network(cohort, facts[1])
        course = Course.of(cohort, network.view, adapting, *facts)
        plan, result = course.plan, course.begin(network, cohort)
        for at in plan.aligning:
            result = course.advance(result, cohort, at)
            cohort = cohort.aligned(functools.partial(cls._of, result), at)
        result = course.advance(result, cohort, plan.calibrating)
        leaves, structure = jax.tree.flatten(cls._of(result))
        unseeing = structure.unflatten(jax.device_put(cohort.checkpoint.remember("Held out", lambda: leaves)))
        fitted = cls._of(course.advance(result, cohort, plan.steps))
        # The held-out patients are few, and their CTs may be less noisy or better aligned than most.
        training, held_out = cohort.hold_out()
        checked = training.subset(range(len(training))[:_CHECKED_PATIENTS])
        return fitted, held_out.calibrate(unseeing).widened(checked.calibrate(fitted))

    @classmethod
    def _of(cls, result: Result[Training]) -> Self:
        """By way of the host, so that it belongs to no device of another process."""
        return cls(jax.device_put(jax.device_get(result.value.network)))

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        return predict_slices(self.network, inputs.context, inputs.sites)

    def layout(self, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: options.Options) -> Layout:
        return Layout.of(scan, self.network.view)

    def stack(self, layouts: Sequence[Layout]) -> Layout:
        return Layout.stack(layouts)

    def apply(self, patient: Batch, summary: Summary) -> PyTree:
        return predict_whole(self.network, patient, summary)


def _describe(_: int, sample: Sample) -> list[np.ndarray]:
    target = sample.extra
    facts = target.ct.shape, sample.inputs.context.spacing, target.bone_map(), target.bone_share()
    return [np.array([each]) for each in facts]


def _new_network(cohort: TrainingSet, spacings: np.ndarray) -> Network:
    settings, channels = cohort.settings, len(cohort.patients[0].channels)
    view = View.suiting(spacings, all(each.planar for each in cohort.patients))
    seen, key = channels * len(view.neighbours_mm), jax.random.key(settings.seed)
    trunk = (
        cohort.start(seen, key)
        if cohort.start
        else UNet(seen, view.cell, np.random.default_rng(settings.seed))
    )
    return Network.start(trunk, view, channels, settings.classes, key)
