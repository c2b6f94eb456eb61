"""`gated`: a convolutional network reads the MR, and gives each voxel's class probabilities."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, PyTree

from jaxsct.core.findings import Finding
from jaxsct.core.loop import Result
from jaxsct.sct import options
from jaxsct.sct.features.inputs import Chunk, Inputs
from jaxsct.sct.methods.base import Method
from jaxsct.sct.network.course import Course
from jaxsct.sct.network.crops import Target
from jaxsct.sct.network.familiarity import Familiarity, portrait, probes
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.planes import plane_shares
from jaxsct.sct.network.prediction import predict_slices
from jaxsct.sct.network.resnet import CELL, Block, Pretrained, ResNet
from jaxsct.sct.network.step import Training
from jaxsct.sct.network.unet import Convolution, UNet
from jaxsct.sct.network.views import Slices, View
from jaxsct.sct.network.weights import Weights, find_weights
from jaxsct.sct.network.whole import Layout, predict_whole
from jaxsct.sct.prediction.estimator import Batch, Summary
from jaxsct.sct.scan import Scan
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet

_CALIBRATION_SLICES = 16
_CHECKED_PATIENTS, _PORTRAYED_PATIENTS = 10, 100


@dataclasses.dataclass(frozen=True)
class NetworkOptions(options.Options):
    effort: Annotated[float | None, 0.01, 1000] = None
    """So many times the usual work. By default 1, or on a GPU as much as fits in about ten minutes."""
    weights: str | None = None
    """A safetensors file of a ResNet-18 to start from, or `none`. By default one is fetched from the hub."""

    after_sampling = *options.Options.after_sampling, "effort", "weights"


class GatedNetwork(Method):
    network: Network
    others: tuple[Network, ...] = ()
    """Further networks, with which the first is averaged."""
    three_planes: bool = eqx.field(static=True, default=False)
    """Not in a model from a file of version 2, nor in one that guides the alignment."""
    familiarity: Familiarity | None = None

    name = "gated"
    Options = NetworkOptions
    brief = {"max_steps": 240, "align_training": False, "weights": "none"}  # noqa: RUF012
    # Well inside the noise and the blur that it trains with; and muscle between fat, which is no band.
    tolerates = {"noise": 8.0, "background": 10.0, "ghosts": 7.0, "blur": 1.2, "bands": 50.0}  # noqa: RUF012
    parts = (Network, View, UNet, Convolution, ResNet, Block, Pretrained, Familiarity)
    aligns_itself = adapts = True

    @property
    def networks(self) -> tuple[Network, ...]:
        return self.network, *self.others

    @property
    def knows_open_air(self) -> bool:
        return self.three_planes

    @classmethod
    def beginning(cls, settings: NetworkOptions) -> Weights | None:
        if weights := find_weights(settings.weights):
            ResNet(weights, 1, 1, np.random.default_rng(0))  # so that another network's are refused at once
        return weights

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
            pair,
            inputs,
            Target.of(ct, usable, probes(pair.scan), np.random.default_rng([settings.seed, pair.number])),
        )

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        facts, settings = cohort.concatenate(_describe), cohort.settings
        network, adapted = _start(cohort, facts[1], 0), len(getattr(cohort.start, "networks", ()))
        course = Course.of(cohort, network.view, adapted, settings.effort or 1, *facts)
        if _accelerated() and not (settings.effort or settings.max_steps):
            timed = functools.partial(course.affordable_effort, network, cohort)
            (effort,) = cohort.checkpoint.remember("Effort", lambda: [np.array(timed())])
            course = Course.of(cohort, network.view, adapted, effort.item(), *facts)
        plan, curve, unseeing, fitted = course.plan, [], [], []
        for member in range(plan.networks):
            course = course._replace(member=member)
            result = course.begin(_start(cohort, facts[1], member), cohort)
            for at in sorted({*plan.aligning, *plan.scoring}):
                result = course.advance(result, cohort, at)
                so_far, step = cls(_trained(result), tuple(unseeing)), member * plan.steps + at
                if at in plan.aligning and not member:
                    cohort = cohort.aligned(lambda so_far=so_far: so_far, at)
                if at in plan.scoring[-1 if member else 0 :]:
                    curve += cohort.held_out_error(so_far, step, plan.networks * plan.steps)
            leaves, structure = jax.tree.flatten(_trained(result))
            leaves = cohort.checkpoint.remember(f"Held out {member}", leaves.copy)
            unseeing.append(structure.unflatten(jax.device_put(leaves)))
            fitted.append(_trained(course.advance(result, cohort, plan.steps)))
        unseeing = cls(unseeing[0], tuple(unseeing[1:]), True)
        fitted = cls(fitted[0], tuple(fitted[1:]), True, _familiarity(fitted[0], cohort))
        # The held-out patients are few, and their CTs may be less noisy or better aligned than most.
        training, held_out = cohort.hold_out()
        checked = training.subset(range(len(training))[:_CHECKED_PATIENTS])
        calibration = held_out.calibrate(unseeing)
        calibration = calibration.widened(checked.calibrate(fitted, calibration.sd_scales))
        return fitted, calibration._replace(curve=tuple(curve))

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        slices = inputs.context
        shares = plane_shares(slices, self.network.view) if self.three_planes else None
        return predict_slices(self.networks, slices, slices.places(inputs.sites), shares)

    def doubts(self, scan: Scan) -> tuple[Finding, ...]:
        return self.familiarity.flags(self.network, scan) if self.familiarity else ()

    def layout(self, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: options.Options) -> Layout:
        return Layout.of(scan, self.network.view, self.three_planes)

    def stack(self, layouts: Sequence[Layout]) -> Layout:
        return Layout.stack(layouts)

    def apply(self, patient: Batch, summary: Summary) -> PyTree:
        return predict_whole(self.networks, patient, summary)


def _accelerated() -> bool:
    return jax.default_backend() != "cpu"


def _familiarity(network: Network, cohort: TrainingSet) -> Familiarity | None:
    some = cohort.subset(cohort.usable[:: -(-len(cohort.usable) // _PORTRAYED_PATIENTS)])
    return Familiarity.of(
        some.collect(lambda _, each: portrait(network, each.inputs.context, each.extra.probes))
    )


def _trained(result: Result[Training]) -> Network:
    """By way of the host, so that it belongs to no device of another process."""
    return jax.device_put(jax.device_get(result.value.network))


def _describe(_: int, sample: Sample) -> list[np.ndarray]:
    target = sample.extra
    facts = target.ct.shape, sample.inputs.context.spacing, target.bone_map(), target.bone_share()
    return [np.array([each]) for each in facts]


def _start(cohort: TrainingSet, spacings: np.ndarray, member: int) -> Network:
    """A network of the model to adapt; or a new one, with a pretrained trunk, the user's own or a U-Net."""
    start, settings, channels = cohort.start, cohort.settings, len(cohort.patients[0].channels)
    if isinstance(start, GatedNetwork):
        return start.networks[member]
    pretrained, planar = isinstance(start, Weights), all(each.planar for each in cohort.patients)
    view = View.suiting(spacings, planar, CELL if pretrained else None)
    seen, key = channels * len(view.neighbours_mm), jax.random.key(settings.seed + member)
    rng = np.random.default_rng(settings.seed + member)
    if pretrained:
        trunk = ResNet(start, channels, seen, rng)
    else:
        trunk = start(seen, key) if start else UNet(seen, view.cell, rng)
    return Network.start(trunk, view, channels, settings.classes, key)
