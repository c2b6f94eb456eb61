"""How much a voxel's MR counts against its neighbours' labels, when the CT is hidden.

A spatial mixture takes the voxels of a class to be independent. Real ones are not: a stretch of air that
is slightly brighter than usual counts as a hundred separate signs of bone. So the likelihood is raised to
a power below 1, and tilted until each class is found as often without the CT as with it.
"""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsct.mixtures import Density, Markov, Mixture, Predictive, Voxels
from jaxsct.sct.features.inputs import padded_to_bucket

_POWERS = 1.0, 0.5, 0.25
_MATCHING_ROUNDS = 8


class Tempering(eqx.Module):
    power: Float[Array | np.ndarray, ""]
    offsets: Float[Array | np.ndarray, " classes"]

    @eqx.filter_jit
    def posterior(
        self, mixture: Mixture, features: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        density = _Tempered(mixture.emission.marginal().density(), self)
        return mixture.prior.posterior(density, mixture.conform(features), key)

    @classmethod
    def fit(cls, mixture: Mixture, voxels: Voxels, key: PRNGKeyArray | None) -> Self:
        """From some training voxels, with the CT first. The power is the one with the lowest MAE."""
        voxels = padded_to_bucket(voxels)
        features = voxels.features
        candidates = [
            cls(np.array(power, np.float32), np.zeros(mixture.classes, np.float32)) for power in _POWERS
        ]
        # A random field's dependence is bounded instead; tilting it as well made it worse.
        if isinstance(mixture.prior, Markov):
            wanted = np.asarray(voxels.weights) @ np.asarray(mixture.posterior(voxels))
            candidates = [each._matched(mixture, features, wanted) for each in candidates]
        return min(
            candidates,
            key=lambda each: float(_error(mixture, voxels, each.posterior(mixture, features, key))),
        )

    def _matched(self, mixture: Mixture, features: Voxels, wanted: Float[np.ndarray, " classes"]) -> Self:
        """Long runs multiply an offset's effect, so each class finds its own step size, as in Rprop."""
        tempering, steps, last = self, np.full(mixture.classes, 0.15), 0
        for _ in range(_MATCHING_ROUNDS):
            found = features.weights @ np.asarray(tempering.posterior(mixture, features, None))
            lacking = np.clip(np.log((wanted + 1) / (found + 1)), -1, 1)
            steps, last = steps * np.where(lacking * last < 0, 0.5, 1.2), lacking
            tempering = type(self)(self.power, (tempering.offsets + steps * lacking).astype(np.float32))
        return tempering


class _Tempered(Density):
    density: Density
    tempering: Tempering

    def log_likelihoods(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]:
        return self.density.log_likelihoods(values) * self.tempering.power + self.tempering.offsets[:, None]


@eqx.filter_jit
def _error(mixture: Mixture, voxels: Voxels, posterior: Float[Array, "voxels classes"]) -> Float[Array, ""]:
    values = jnp.transpose(voxels.values)
    mean = Predictive(posterior.T, mixture.emission.conditional(values[1:])).mean()
    return (jnp.abs(mean - values[0]) * voxels.weights).sum()
