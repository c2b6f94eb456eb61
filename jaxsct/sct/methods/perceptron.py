"""The `gated` method of model files of version 1, whose gate reads one voxel's context features."""

import functools
from collections.abc import Iterator
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Bool

from jaxsct.core.errors import InputError
from jaxsct.mixtures import GatedMixture, Predictive
from jaxsct.sct.features.context import Context
from jaxsct.sct.features.inputs import Chunk, Inputs, Rows, context_chunks
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.methods.base import Method
from jaxsct.sct.options import Options
from jaxsct.sct.prediction.estimator import regressed
from jaxsct.sct.scan import Scan
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.training_set import TrainingSet


class GatedPerceptron(Method):
    mixture: GatedMixture
    stencil: Stencil = eqx.field(static=True)

    name = "gated"
    parts = (Stencil,)

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: Options) -> Inputs:
        return Inputs(np.flatnonzero(region).astype(np.int32), context=Context.of(scan))

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        raise InputError("a model of version 1 only predicts; fit a new one")

    def regress(self, features: Rows) -> Predictive:
        return self.mixture.regress(features)

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        return inputs.map_chunks(functools.partial(regressed, self), context_chunks(inputs, self.stencil))
