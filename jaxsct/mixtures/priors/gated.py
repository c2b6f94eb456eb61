"""Labels whose probabilities a network gives, from each voxel's features."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.errors import InputError
from jaxsct.mixtures.emissions.base import Density, Emission
from jaxsct.mixtures.priors.base import LabelPrior
from jaxsct.mixtures.probabilities import normalise
from jaxsct.mixtures.voxels import Voxels

Gate = Callable[[Float[Array, " features"]], Float[Array, " classes"]]
"""Any Equinox module that maps one voxel's features to its class logits."""


class _GivenFeatures(Density):
    emission: Emission

    def log_likelihoods(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]:
        return self.emission.conditional(values[1:]).log_prob(values[0])


class Gated(LabelPrior):
    """A voxel's class probabilities are the softmax of `gate(features)`, which has `outputs` logits.

    The features are all channels but the first. They are not modelled, so the likelihood is conditional.
    """

    gate: Gate
    outputs: int = eqx.field(static=True)

    @property
    def classes(self) -> int:
        return self.outputs

    def density(self, emission: Emission) -> Density:
        return _GivenFeatures(emission)

    def _logits(self, features: Voxels) -> Float[Array, "voxels classes"]:
        if features.missing:
            raise InputError("a gate needs every channel of a voxel, so none may be missing")
        return jax.vmap(self.gate)(jnp.asarray(features.values))

    def predict(
        self, emission: Emission, features: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "classes voxels"]:
        return normalise(self._logits(features).T)[0]

    def _classify(self, density: Density, voxels: Voxels) -> tuple[Float[Array, "classes voxels"], Array]:
        log_priors = jax.nn.log_softmax(self._logits(voxels.features))
        return normalise(log_priors.T + density.log_likelihoods(jnp.transpose(voxels.values)))

    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        return (voxels.weights * self._classify(density, voxels)[1]).sum()

    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        return self._classify(density, voxels)[0].T

    def viterbi(self, density: Density, voxels: Voxels) -> Int[Array, " voxels"]:
        return self.posterior(density, voxels, None).argmax(1)

    def sample_labels(self, density: Density, voxels: Voxels, key: PRNGKeyArray) -> Int[Array, " voxels"]:
        return jax.random.categorical(key, jnp.log(self.posterior(density, voxels, None)))

    def unconstrained(self) -> Any:
        return eqx.filter(self.gate, eqx.is_inexact_array)

    def with_unconstrained(self, parameters: Any) -> Self:
        return type(self)(eqx.combine(parameters, self.gate), self.outputs)


class ResidualGate(eqx.Module):
    """A multilayer perceptron whose hidden layers add to one another. It starts with equal classes."""

    hidden: tuple[Float[Array, "inputs width"], ...]
    biases: Float[Array, "layers width"]
    readout: Float[Array, "width classes"]
    offsets: Float[Array, " classes"]

    def __init__(
        self, features: int, classes: int, *, key: PRNGKeyArray, width: int = 256, layers: int = 3
    ) -> None:
        sizes = [features] + [width] * (layers - 1)
        keys = jax.random.split(key, layers)
        self.hidden = tuple(
            jax.random.normal(keys[i], (size, width)) / size**0.5 for i, size in enumerate(sizes)
        )
        self.biases = jnp.zeros((layers, width))
        self.readout, self.offsets = jnp.zeros((width, classes)), jnp.zeros(classes)

    def __call__(self, features: Float[Array, " features"]) -> Float[Array, " classes"]:
        state = jax.nn.relu(features @ self.hidden[0] + self.biases[0])
        for layer in range(1, len(self.hidden)):
            state += jax.nn.relu(state @ self.hidden[layer] + self.biases[layer])
        return state @ self.readout + self.offsets
