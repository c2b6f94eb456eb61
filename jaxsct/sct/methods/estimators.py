"""The fitted part of each method. All of them turn a patient's inputs into predictive laws of the CT."""

import abc
from collections.abc import Iterator
from itertools import repeat

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.boosting import Ensemble
from jaxsct.core.cluster import on_local_devices
from jaxsct.mixtures import Emission, GatedMixture, Mixture, Predictive
from jaxsct.sct.features.context import context_features
from jaxsct.sct.features.inputs import Inputs, chunks, padded_to_bucket
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.methods.tempering import Evidence

Rows = Float[Array | np.ndarray, "voxels features"]


class Estimator(eqx.Module):
    @abc.abstractmethod
    def laws(self, inputs: Inputs) -> Iterator[Predictive]:
        """One for each of the `chunks` of `inputs.sites`."""


class MixtureEstimator(Estimator):
    """`gmm` and `sgmm`."""

    mixture: Mixture

    def laws(self, inputs: Inputs) -> Iterator[Predictive]:
        return map(_regress, repeat(self.mixture), local_chunks(inputs))


class SpatialEstimator(Estimator):
    """`hmm` and `hmrf`."""

    mixture: Mixture
    evidence: Evidence
    gibbs_seed: int | None = eqx.field(static=True)
    """Without one, a random field is solved by mean field."""

    def laws(self, inputs: Inputs) -> Iterator[Predictive]:
        assert inputs.local is not None
        key = None if self.gibbs_seed is None else jax.random.key(self.gibbs_seed)
        posterior = self.evidence.posterior(self.mixture, padded_to_bucket(inputs.local), key)
        probabilities = chunks(np.asarray(posterior)[: len(inputs.sites)])
        return map(_given_posterior, repeat(self.mixture.emission), probabilities, local_chunks(inputs))


class PartitionedEstimator(Estimator):
    """A router and a mixture for each part: `partitioned-gmm`, `partitioned-sgmm` and `rgmm`."""

    router: Mixture | Ensemble
    """A pilot mixture of all voxels, or RUSBoost's trees."""
    non_bone: Mixture
    bone: Mixture
    stencil: Stencil | None = eqx.field(static=True)
    """Of the trees' features."""
    route_at_hu: float = eqx.field(static=True)
    hard: bool = eqx.field(static=True)

    def laws(self, inputs: Inputs) -> Iterator[Predictive]:
        routed_by = local_chunks(inputs) if self.stencil is None else context_chunks(inputs, self.stencil)
        return map(self._law, local_chunks(inputs), routed_by)

    @eqx.filter_jit
    def _law(self, features: Rows, routed_by: Rows) -> Predictive:
        if isinstance(self.router, Ensemble):
            bone = self.router.predict(routed_by) if self.hard else self.router.probabilities(routed_by)[:, 1]
        else:
            pilot = self.router.regress(routed_by)
            bone = (
                pilot.mean() > self.route_at_hu
                if self.hard
                else jnp.clip(1 - pilot.cdf(self.route_at_hu), 0, 1)
            )
        bone = bone.astype(features.dtype)
        return Predictive.mix(
            [self.non_bone.regress(features), self.bone.regress(features)], jnp.stack([1 - bone, bone])
        )


class GatedEstimator(Estimator):
    """`gated`."""

    mixture: GatedMixture
    stencil: Stencil = eqx.field(static=True)

    def laws(self, inputs: Inputs) -> Iterator[Predictive]:
        return map(_regress, repeat(self.mixture), context_chunks(inputs, self.stencil))


def local_chunks(inputs: Inputs) -> Iterator[Rows]:
    assert inputs.local is not None
    return chunks(np.asarray(inputs.local.values))


def context_chunks(inputs: Inputs, stencil: Stencil) -> Iterator[Rows]:
    assert inputs.context is not None
    context = on_local_devices(inputs.context, split=False)
    return (context_features(context, sites, stencil) for sites in chunks(inputs.sites))


@eqx.filter_jit
def _regress(mixture: Mixture | GatedMixture, features: Rows) -> Predictive:
    return mixture.regress(features)


@eqx.filter_jit
def _given_posterior(
    emission: Emission, probabilities: Float[Array | np.ndarray, "voxels classes"], features: Rows
) -> Predictive:
    return Predictive(jnp.transpose(probabilities), emission.conditional(jnp.transpose(features)))
