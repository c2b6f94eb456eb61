"""One step of training the network: its loss, and its optimiser."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxsct.core.blocks import matmul
from jaxsct.core.loop import Info
from jaxsct.mixtures import Predictive
from jaxsct.sct.network.crops import Variety, Window, vary
from jaxsct.sct.network.gate import Network
from jaxsct.sct.patient import BONE_HU

if TYPE_CHECKING:
    import optax

_MUON_RATE, _ADAM_RATE, _DECAY = 0.008, 0.008, 0.03
_LIKELIHOOD_HU = 5.0
"""The weight of the log-likelihood, which gives each class its width and the tails their shape."""
_MEAN_ERROR = 0.25
"""The weight of the mean's absolute error. Without it the mean of a doubtful voxel lies between tissues."""
_BONE_SHARE = 0.12


def bone_weight(share: float) -> Float[np.ndarray, ""]:
    """Where bone is rare, a network gives it up to soft tissue unless its voxels count for more."""
    return np.array(np.clip(_BONE_SHARE / max(share, 1e-6), 1, 3), np.float32)


class Training(NamedTuple):
    network: Network
    optimiser_state: Any


class Lesson(NamedTuple):
    """The data of one step."""

    windows: Window
    seed: UInt32[np.ndarray, "2"]
    rate: Float[np.ndarray, ""]
    """From 0 to 1. It is data, so that a fit of any length is one compiled program."""
    variety: Variety
    bone_weight: Float[np.ndarray, ""]


@dataclasses.dataclass(frozen=True)
class NetworkStep:
    """Its objective is the loss in HU, most of which is the continuous ranked probability score."""

    crop: int

    @eqx.filter_jit
    def begin(self, network: Network) -> Training:
        return Training(network, _optimiser().init(network.trainable()))

    def __call__(self, state: Training, lesson: Lesson) -> tuple[Training, Info]:
        key = jax.random.wrap_key_data(jnp.asarray(lesson.seed), impl="threefry2x32")
        crops = vary(lesson.windows, key, state.network.view, self.crop, lesson.variety)
        which, ct = np.indices(crops.x.shape, np.int32)[0].ravel(), crops.ct.ravel()
        weights = crops.weights.ravel() * jnp.where(ct > BONE_HU, lesson.bone_weight, 1)

        def loss(parameters: Any) -> Array:
            network = state.network.with_trainable(parameters)
            maps = network.scan(crops.image, crops.inside)
            predictive = network.read(maps, jnp.asarray(which), crops.x.ravel(), crops.y.ravel())
            losses = _class_crps(predictive, ct) + _MEAN_ERROR * jnp.abs(predictive.mean() - ct)
            return (weights * (losses - _LIKELIHOOD_HU * predictive.log_prob(ct))).sum() / (weights.sum() + 1)

        parameters = state.network.trainable()
        value, gradient = jax.value_and_grad(loss)(parameters)
        updates, optimiser_state = _optimiser().update(gradient, state.optimiser_state, parameters)
        parameters = jax.tree.map(lambda old, update: old - lesson.rate * update, parameters, updates)
        return Training(state.network.with_trainable(parameters), optimiser_state), Info(value)


def _class_crps(predictive: Predictive, ct: Float[Array, " voxels"]) -> Float[Array, " voxels"]:
    """E|X - ct| - E|X - X'| / 2, with each class taken as a point at its usual level."""
    means = jax.lax.stop_gradient(predictive.laws.moments()[0])
    shares = jax.lax.stop_gradient(predictive.probabilities) + 1e-12
    levels = (shares * means).sum(1, keepdims=True) / shares.sum(1, keepdims=True)
    apart = matmul(jnp.abs(levels - levels.T), predictive.probabilities)
    return (predictive.probabilities * (jnp.abs(levels - ct) - apart / 2)).sum(0)


def _optimiser() -> "optax.GradientTransformation":
    """Muon for the hidden layers, which learns several times faster here than Adam; Adam for the rest."""
    import optax  # prediction does without it

    def kinds(parameters: Any) -> Any:
        trunk, (emission, gate) = jax.tree.map(lambda leaf: "muon" if leaf.ndim == 2 else "adam", parameters)
        emission, gate = jax.tree.map(lambda _: "adam", (emission, gate))
        return trunk, (emission, eqx.tree_at(lambda each: each.hidden, gate, ("muon",) * len(gate.hidden)))

    muon = optax.chain(
        optax.trace(0.95, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: _orthogonalised(jnp.asarray(update))),
        optax.add_decayed_weights(_DECAY),
        optax.scale(_MUON_RATE),
    )
    adam = optax.chain(optax.scale_by_adam(b2=0.98), optax.scale(_ADAM_RATE))
    return optax.chain(optax.clip_by_global_norm(100.0), optax.partition({"muon": muon, "adam": adam}, kinds))


def _orthogonalised(update: Float[Array, "inputs outputs"]) -> Float[Array, "inputs outputs"]:
    """Muon's Newton-Schulz steps (Jordan et al. 2024), which bring all singular values near to 1.

    They are taken on the small Gram matrix. Optax takes them on the tall one, which would be a third of the
    time of training.
    """
    if len(update) < update.shape[1]:
        return _orthogonalised(update.T).T * (update.shape[1] / len(update)) ** 0.5
    update /= jnp.linalg.norm(update) + 1e-12
    gram = matmul(update.T, update)
    product = identity = jnp.eye(len(gram), dtype=gram.dtype)
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * matmul(gram, gram)
        product, gram = matmul(product, factor), matmul(matmul(factor, gram), factor)
    return update @ product
