"""`hmm`: a mixture whose classes form Markov chains along a space-filling curve."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jaxsct.lattice import build_lattice
from jaxsct.mixtures import Mixture, Predictive, Voxels, hmm
from jaxsct.sct.features.inputs import Chunk, Inputs, Rows, chunks, local_chunks, padded_to_bucket
from jaxsct.sct.features.local import local_features
from jaxsct.sct.methods.base import Method
from jaxsct.sct.methods.em import MixtureFitter
from jaxsct.sct.methods.tempering import Tempering
from jaxsct.sct.options import VoxelOptions
from jaxsct.sct.scan import Scan
from jaxsct.sct.training.calibration import Calibration
from jaxsct.sct.training.pairs import Pair
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.training_set import TrainingSet

_RUN_VOXELS = 512
"""EM starts from runs of this many consecutive voxels, so that it sees neighbours."""


@dataclasses.dataclass(frozen=True)
class LatticeOptions(VoxelOptions):
    order: Literal["hilbert", "z", "raster"] = "hilbert"
    neighbourhood: Literal[6, 26] = 6


class HMM(Method):
    mixture: Mixture
    tempering: Tempering
    gibbs_seed: int | None = eqx.field(static=True)
    """None where inference draws nothing."""

    name = "hmm"
    Options = LatticeOptions
    parts = (Tempering,)
    start: ClassVar[Callable[..., Mixture]] = hmm

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: LatticeOptions) -> Inputs:
        lattice = build_lattice(region, settings.order, settings.neighbourhood)
        sites = np.asarray(lattice.sites)
        return Inputs(sites, Voxels(local_features(scan, sites, settings), None, lattice))

    @classmethod
    def sample(cls, pair: Pair, settings: LatticeOptions) -> Sample:
        region = pair.draw(pair.share(settings), settings.seed, in_tiles=True)
        return Sample.of(pair, cls.inputs(pair.scan, region, settings))

    @classmethod
    def draws_labels(cls, settings: Any) -> bool:
        return False

    @classmethod
    def train(cls, cohort: TrainingSet) -> tuple[Self, Calibration]:
        settings, fitter = cohort.settings, MixtureFitter(cohort, _RUN_VOXELS)
        mixture = fitter.fit("Fitting", cls.start, settings.classes, fitter.keys[0])
        key, seed = (fitter.keys[1], settings.seed) if cls.draws_labels(settings) else (None, None)
        fitted = cls(mixture, Tempering.fit(mixture, fitter.subsample, key), seed)
        return fitted, cohort.calibrate(fitted)

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        assert inputs.local is not None
        key = None if self.gibbs_seed is None else jax.random.key(self.gibbs_seed)
        posterior = self.tempering.posterior(self.mixture, padded_to_bucket(inputs.local), key)
        probabilities = chunks(np.asarray(posterior)[: len(inputs.sites)])
        return inputs.map_chunks(self._given_posterior, probabilities, local_chunks(inputs))

    @eqx.filter_jit
    def _given_posterior(self, probabilities: Rows, features: Rows) -> Predictive:
        return Predictive(
            jnp.transpose(probabilities), self.mixture.emission.conditional(jnp.transpose(features))
        )
