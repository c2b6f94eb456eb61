"""What every method does. Training, prediction, the model file and the commands know nothing else of one."""

import abc
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Bool

from jaxsct.core.errors import InputError
from jaxsct.mixtures import Predictive, Voxels
from jaxsct.sct.features.inputs import Chunk, Inputs, Rows, local_chunks
from jaxsct.sct.features.local import local_features
from jaxsct.sct.intervals import Tails
from jaxsct.sct.network.batch import Batch, Moments
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet


class Method(eqx.Module):
    """A way to estimate CT from MR. The class is the method, and an instance holds its fitted parameters.

    A method that predicts each voxel from its local features defines `name`, `train` and `regress`.
    Any other also defines `inputs`, `sample` and `distributions`.
    """

    name: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ("features", "voxels", "local_mm")
    """The settings that it takes, besides the classes, the seed, the steps and the normalisation."""
    brief: ClassVar[Mapping[str, Any]] = {"voxels": 2**18}
    """Settings for a quick, rough fit."""
    parts: ClassVar[tuple[type, ...]] = ()
    """The classes of its fields that a model file must rebuild, besides those of mixtures and boosting."""
    tolerates: ClassVar[Mapping[str, float]] = {}
    """By the name of the guard's check, the values that are not flagged however clean the cohort was."""
    aligns_itself: ClassVar[bool] = False
    """Whether `train` calls `cohort.aligned`. If not, it is given CTs that were aligned to a brief fit."""
    adapts: ClassVar[bool] = False
    """Whether `train` heeds `cohort.start` and `cohort.gate`."""

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: Settings) -> Inputs:
        """What the method needs to predict the voxels of `region`. By default their local features."""
        sites = np.flatnonzero(region).astype(np.int32)
        return Inputs(sites, Voxels(local_features(scan, sites, settings)))

    @classmethod
    def sample(cls, pair: Pair, settings: Settings) -> Sample:
        """What training keeps of one patient. By default an equal share of `settings.voxels`, at random.

        Candidates in a cross-validation share a sample if they differ only in their classes, so it must not
        depend on those.
        """
        return Sample.of(
            pair, cls.inputs(pair.scan, pair.draw(pair.share(settings), settings.seed), settings)
        )

    @classmethod
    @abc.abstractmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Tails]:
        """The fitted method, and the calibration of its intervals that `cohort.calibrate` gives."""

    def regress(self, features: Rows) -> Predictive:
        """The distribution of the CT in each voxel, given its features. It is compiled with `jit`."""
        raise NotImplementedError(f"{type(self).__name__} must define regress or distributions")

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        """The distribution of the CT at `inputs.sites`, in their order and a chunk at a time."""
        return inputs.map_chunks(functools.partial(regressed, self), local_chunks(inputs))

    def batch(self, scans: Sequence[Scan], regions: Sequence[Bool[np.ndarray, "x y z"]]) -> Batch:
        """What `apply` takes, for a method that predicts whole patients as a pure function."""
        raise InputError(f"this {self.name} model has no pure prediction of whole patients; use predict")

    def apply(self, patient: Batch) -> Moments:
        raise InputError(f"this {self.name} model has no pure prediction of whole patients; use predict")


@eqx.filter_jit
def regressed(method: Method, features: Rows) -> Predictive:
    return method.regress(features)
