"""The gated mixture: a network gives the class probabilities, and each class a linear law of the CT.

The other mixtures model the features too, and spend their classes on doing so. This one is trained on
the conditional likelihood of the CT alone, so it can take hundreds of features.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import matmul
from jaxsct.core.errors import InputError
from jaxsct.core.loop import Info, Result, iterate
from jaxsct.mixtures.emissions.base import Emission
from jaxsct.mixtures.predictive import Normal, Predictive
from jaxsct.mixtures.priors.base import normalise
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels

if TYPE_CHECKING:
    import optax

Gate = Callable[[Float[Array, " features"]], Float[Array, " classes"]]
"""Any Equinox module that maps one voxel's features to its class logits."""


class LinearGaussian(eqx.Module):
    """In class k, CT ~ N(intercepts[k] + slopes[k] · features, sds[k]²), for features of about unit size."""

    intercepts: Float[Array, " classes"]
    slopes: Float[Array, "classes features"]
    sds: Float[Array, " classes"]
    least_sd: float = eqx.field(static=True)

    @classmethod
    def spanning(cls, levels: Float[Array, " classes"], features: int, least_sd: float) -> Self:
        """Flat classes at these rising levels, each wide enough to overlap its neighbours."""
        gaps = jnp.gradient(levels) if len(levels) > 1 else jnp.full(1, 50 * least_sd)
        return cls(
            levels, jnp.zeros((len(levels), features)), least_sd * 1.1 + 0.6 * jnp.asarray(gaps), least_sd
        )

    def conditional(self, features: Float[Array, "features voxels"]) -> Normal:
        return Normal(self.intercepts[:, None] + matmul(features.T, self.slopes.T).T, self.sds[:, None])

    def unconstrained(self) -> tuple[Array, Array, Array]:
        """In units in which one learning rate suits all."""
        unit = 6 * self.least_sd
        return self.intercepts / unit, self.slopes * (6 / unit), jnp.log(self.sds - self.least_sd)

    def with_unconstrained(self, parameters: tuple[Array, Array, Array]) -> Self:
        intercepts, slopes, log_excess = parameters
        unit = 6 * self.least_sd
        return type(self)(
            intercepts * unit, slopes * (unit / 6), self.least_sd + jnp.exp(log_excess), self.least_sd
        )


class GatedMixture(eqx.Module):
    """Labels whose prior comes from `gate`, and the conditional laws of any emission."""

    emission: LinearGaussian | Emission
    gate: Gate

    def regress(self, features: Float[Array | np.ndarray, "voxels features"]) -> Predictive:
        """The law of the CT in each voxel, given its features."""
        features = jnp.asarray(features)
        return Predictive(
            normalise(jax.vmap(self.gate)(features).T)[0], self.emission.conditional(features.T)
        )

    def log_likelihood(self, data: Data) -> Float[Array, ""]:
        """The total over the voxels, of the first channel given the others."""
        voxels = as_voxels(data)
        values = jnp.where(voxels.weights[:, None] > 0, voxels.values, 0)
        return (voxels.weights * self.regress(values[:, 1:]).log_prob(values[:, 0])).sum()

    def trainable(self) -> tuple[Any, Any]:
        """What the optimiser sees: the emission's unconstrained parameters, and the gate's arrays."""
        return self.emission.unconstrained(), eqx.filter(self.gate, eqx.is_inexact_array)

    def with_trainable(self, parameters: tuple[Any, Any]) -> Self:
        return type(self)(
            self.emission.with_unconstrained(parameters[0]), eqx.combine(parameters[1], self.gate)
        )


class Batches(NamedTuple):
    """Step i trains on column i of these, going round again after the last."""

    ct: Float[Array | np.ndarray, "voxels batches"]
    features: Float[Array | np.ndarray, "voxels batches features"]
    weights: Float[Array | np.ndarray, "voxels batches"]


class Training(NamedTuple):
    model: GatedMixture
    optimiser_state: Any
    steps: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class GradientStep:
    """One Optax update, as a step of the one loop. Its objective is the batch's mean log-likelihood."""

    optimiser: "optax.GradientTransformation"
    crps_weight: float = 0.0
    """Adds the continuous ranked probability score, for each unit of CT, to the loss.

    The likelihood charges the same for any wrong class. This score, which the true law also minimises,
    charges by the distance, as a dose does.
    """

    def begin(self, model: GatedMixture) -> Training:
        return Training(model, self.optimiser.init(model.trainable()), jnp.zeros((), jnp.int32))

    def __call__(self, state: Training, batches: Batches) -> tuple[Training, Info]:
        ct, features, weights = (jnp.asarray(array)[:, state.steps % array.shape[1]] for array in batches)
        weights /= jnp.maximum(weights.sum(), 1e-30)

        def loss(parameters: tuple[Any, Any]) -> tuple[Array, Array]:
            law = state.model.with_trainable(parameters).regress(features)
            log_likelihood = (weights * law.log_prob(ct)).sum()
            return self.crps_weight * (weights * _class_crps(law, ct)).sum() - log_likelihood, log_likelihood

        parameters = state.model.trainable()
        gradient, log_likelihood = jax.grad(loss, has_aux=True)(parameters)
        updates, optimiser_state = self.optimiser.update(gradient, state.optimiser_state, parameters)
        model = state.model.with_trainable(eqx.apply_updates(parameters, updates))
        return Training(model, optimiser_state, state.steps + 1), Info(log_likelihood)


def fit_gated(
    model: GatedMixture,
    data: Data,
    optimiser: "optax.GradientTransformation",
    *,
    key: PRNGKeyArray,
    steps: int = 1000,
    batch: int = 1024,
) -> Result[GatedMixture]:
    """Maximise the likelihood of the data's first channel, given the others, on shuffled batches."""
    voxels: Voxels = as_voxels(data)
    if batch < 1:
        raise InputError(f"a batch needs at least one voxel, not {batch}")
    count, batch = len(voxels.values), min(batch, len(voxels.values))
    rows = _shuffled(key, count, batch, steps)
    weights = jnp.asarray(voxels.weights)[rows]
    values = jnp.where(weights[..., None] > 0, jnp.asarray(voxels.values)[rows], 0)
    step, batches = GradientStep(optimiser), Batches(values[..., 0], values[..., 1:], weights)
    result = iterate(step, step.begin(model), batches, max_steps=steps, tol=0, name="training the gate")
    return result.with_value(result.value.model)


@jax.jit(static_argnums=(1, 2, 3))
def _shuffled(key: PRNGKeyArray, count: int, batch: int, steps: int) -> Int[Array, "batch batches"]:
    """Each batch takes one voxel from each of `batch` stretches, and a round of batches takes them all.

    A permutation of all the voxels would take longer than the training.
    """
    stretch, (order_key, shift_key) = -(-count // batch), jax.random.split(key)
    order = jax.random.permutation(order_key, stretch)[:steps]
    within = (order + jax.random.randint(shift_key, (batch, 1), 0, stretch)) % stretch
    return (stretch * jnp.arange(batch)[:, None] + within) % count


def _class_crps(law: Predictive, ct: Float[Array, " voxels"]) -> Float[Array, " voxels"]:
    """E|X - ct| - E|X - X'| / 2, with each class taken as a point at its usual level."""
    means = jax.lax.stop_gradient(law.laws.moments()[0])
    shares = jax.lax.stop_gradient(law.probabilities) + 1e-12
    levels = (shares * means).sum(1, keepdims=True) / shares.sum(1, keepdims=True)
    apart = matmul(jnp.abs(levels - levels.T), law.probabilities)
    return (law.probabilities * (jnp.abs(levels - ct) - apart / 2)).sum(0)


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
