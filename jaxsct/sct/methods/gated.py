"""`gated`: a convolutional network reads the MR, and gives each voxel's class probabilities."""

from collections.abc import Iterator, Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Bool

from jaxsct.core.cluster import split_rows
from jaxsct.core.loop import Result, drive
from jaxsct.sct.features.inputs import Chunk, Inputs
from jaxsct.sct.intervals import Tails, nominal_tails
from jaxsct.sct.methods.base import Method
from jaxsct.sct.network.batch import Batch, Moments, make_batch, predict_moments
from jaxsct.sct.network.crops import Sizes, Target, Variety, Window, cut_window
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.prediction import predict_slices
from jaxsct.sct.network.schedule import CHUNK, Schedule
from jaxsct.sct.network.step import Lesson, NetworkStep, Training, bone_weight
from jaxsct.sct.network.unet import Convolution, UNet
from jaxsct.sct.network.views import Slices, View
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet

_CROPS = 4
_CALIBRATION_SLICES = 16
_CHECKED_PATIENTS = 10


class GatedNetwork(Method):
    network: Network

    name = "gated"
    options = ()
    brief = {"max_steps": 240}  # noqa: RUF012
    # Well inside the noise and the blur that it trains with.
    tolerates = {"noise": 8.0, "background": 10.0, "ghosts": 7.0, "blur": 1.2}  # noqa: RUF012
    parts = (Network, View, UNet, Convolution)
    aligns_itself = adapts = True

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: Settings) -> Inputs:
        slices = Slices.of(scan)
        sites = np.arange(region.size, dtype=np.int32).reshape(region.shape)
        sites, region = (np.moveaxis(each, int(slices.axis), 0) for each in (sites, region))
        return Inputs(sites[region], context=slices)

    @classmethod
    def sample(cls, pair: Pair, settings: Settings) -> Sample:
        """The whole volumes, and a few slices' voxels to calibrate on."""
        inputs = cls.inputs(pair.scan, pair.some_slices(_CALIBRATION_SLICES), settings)
        learned = np.where(pair.usable | pair.air_outside(), pair.ct, np.nan)
        ct, usable = (np.moveaxis(each, int(inputs.context.axis), 0) for each in (learned, pair.usable))
        return Sample.of(
            pair, inputs, Target.of(ct, usable, np.random.default_rng([settings.seed, pair.number]))
        )

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Tails]:
        settings, start = cohort.settings, cohort.start
        shapes, spacings, bone_maps, bone_shares = cohort.concatenate(_describe)
        network = start.network if isinstance(start, cls) else _new_network(cohort, spacings)
        sizes = Sizes.suiting(network.view, shapes, spacings)
        plan = Schedule.of(
            settings.max_steps, len(cohort), align=settings.align_training, adapting=bool(start)
        )
        steps, aligning = plan.steps, list(plan.aligning)
        suited = Variety.suiting(bone_maps), bone_weight(bone_shares.mean())

        step = NetworkStep(sizes.crop)
        state, tails = step.begin(network), nominal_tails()
        if resume := cohort.checkpoint.restore("Training", (state, tails)):
            resume, tails = resume.with_value(resume.value[0]), resume.value[1]

        def fitted(result: Result[Training]) -> Self:
            """By way of the host, so that it belongs to no device of another process."""
            return cls(jax.device_put(jax.device_get(result.value.network)))

        def lessons(result: Result[Training]) -> Iterator[Lesson]:
            nonlocal cohort
            done = int(result.steps)
            while aligning and aligning[0] <= done:
                cohort = cohort.aligned(lambda: fitted(result), aligning.pop(0), last=not aligning)
            training, held_out = cohort.split()
            drawn = training if done < plan.calibrating else sorted({*training, *held_out})
            odds = np.sqrt(shapes[drawn].prod(1))
            for index in range(done, min(done + CHUNK, steps)):
                rng = np.random.default_rng([settings.seed, index])
                chosen = rng.choice(drawn, _CROPS, p=odds / odds.sum())
                windows = _windows(cohort.subset(chosen), network.view, sizes, index)
                seed = rng.integers(2**32, size=2, dtype=np.uint32)
                yield Lesson(windows, seed, np.array(plan.rate(index), np.float32), *suited)

        def after_chunk(result: Result[Training]) -> None:
            nonlocal tails
            if int(result.steps) == plan.calibrating:
                tails = cohort.hold_out()[1].calibrate(fitted(result))
            cohort.checkpoint.record("Training", result.with_value((result.value, tails)))
            cohort.progress("Training", int(result.steps), steps)

        cohort.progress("Training", 0 if resume is None else int(resume.steps), steps)
        result = drive(
            step,
            state,
            lessons,
            max_steps=steps,
            from_host=True,
            callback=after_chunk,
            resume=resume,
            name="training the gate",
        )
        # The held-out patients are few, and their CTs may be less noisy or better aligned than most.
        trained_on = cohort.subset(cohort.split()[0][:_CHECKED_PATIENTS])
        return fitted(result), np.minimum(tails, trained_on.calibrate(fitted(result), scored=False))

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        return predict_slices(self.network, inputs.context, inputs.sites)

    def batch(self, scans: Sequence[Scan], regions: Sequence[Bool[np.ndarray, "x y z"]]) -> Batch:
        return make_batch(self.network, scans, regions)

    def apply(self, patient: Batch) -> Moments:
        return predict_moments(self.network, patient)


def _describe(_: int, sample: Sample) -> list[np.ndarray]:
    target = sample.extra
    facts = target.ct.shape, sample.inputs.context.spacing, target.bone_map(), target.bone_share()
    return [np.array([each]) for each in facts]


def _new_network(cohort: TrainingSet, spacings: np.ndarray) -> Network:
    settings, channels = cohort.settings, len(cohort.patients[0].channels)
    view = View.suiting(spacings, all(each.planar for each in cohort.patients))
    seen, key = channels * len(view.neighbours_mm), jax.random.key(settings.seed)
    trunk = (
        cohort.gate(seen, key) if cohort.gate else UNet(seen, view.cell, np.random.default_rng(settings.seed))
    )
    return Network.start(trunk, view, channels, settings.classes, key)


def _windows(chosen: TrainingSet, view: View, sizes: Sizes, step: int) -> Window:
    """One from each of these patients. They depend on the step alone, so that a fit resumes exactly."""

    def cut(place: int, sample: Sample) -> list[np.ndarray]:
        rng = np.random.default_rng([chosen.settings.seed, step, place + 1])
        return [each[None] for each in cut_window(sample.inputs.context, sample.extra, view, sizes, rng)]

    return Window._make(map(split_rows, chosen.concatenate(cut)))
