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
from jaxsct.sct.network.resnet import Pretrained
from jaxsct.sct.patient import BONE_HU

if TYPE_CHECKING:
    import optax

_RATE, _DECAY = 0.007, 0.03
_PRETRAINED = 0.2
"""The share of that rate at which pretrained layers learn. At 1 they forget all that they knew."""
_LIKELIHOOD_HU = 5.0
"""The weight of the log-likelihood, which gives each class its width and the tails their shape."""
_MEAN_ERROR = 0.25
"""The weight of the mean's absolute error. Without it the mean of a doubtful voxel lies between tissues."""
_BONE_SHARE = 0.12
_WIDEST = 128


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
            maps = network.scan(crops.image, crops.inside, training=True)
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

    def of_pretrained(part: Any) -> Any:
        return jax.tree.map("pretrained {}".format, part) if isinstance(part, Pretrained) else part

    def kinds(parameters: Any) -> Any:
        trunk, (emission, gate) = jax.tree.map(lambda leaf: "muon" if leaf.ndim == 2 else "adam", parameters)
        emission, gate = jax.tree.map(lambda _: "adam", (emission, gate))
        trunk = jax.tree.map(of_pretrained, trunk, is_leaf=lambda part: isinstance(part, Pretrained))
        return trunk, (emission, eqx.tree_at(lambda each: each.hidden, gate, ("muon",) * len(gate.hidden)))

    def muon(rate: float, decay: float) -> optax.GradientTransformation:
        return optax.chain(
            optax.trace(0.95, nesterov=True),
            optax.stateless_with_tree_map(lambda update, _: _orthogonalised(jnp.asarray(update))),
            optax.add_decayed_weights(decay),
            optax.scale(rate),
        )

    def adam(rate: float) -> optax.GradientTransformation:
        return optax.chain(optax.scale_by_adam(b2=0.98), optax.scale(rate))

    parts: Any = {"muon": muon(_RATE, _DECAY), "adam": adam(_RATE)}
    parts |= {"pretrained muon": muon(_PRETRAINED * _RATE, 0), "pretrained adam": adam(_PRETRAINED * _RATE)}
    return optax.chain(optax.clip_by_global_norm(100.0), optax.partition(parts, kinds))


def _orthogonalised(update: Float[Array, "inputs outputs"]) -> Float[Array, "inputs outputs"]:
    """Muon's Newton-Schulz steps (Jordan et al. 2024), which bring all singular values near to 1.

    They are taken on the small Gram matrix. Optax takes them on the tall one, which would be a third of the
    time of training.
    """
    if len(update) < update.shape[1]:
        return _orthogonalised(update.T).T * (update.shape[1] / len(update)) ** 0.5
    if (width := update.shape[1]) > _WIDEST:
        return jnp.concatenate([*map(_orthogonalised, jnp.split(update, [width // 2], 1))], 1)

    def improve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        product, gram = state
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * matmul(gram, gram)
        return matmul(product, factor), matmul(matmul(factor, gram), factor)

    gram, identity = matmul(update.T, update), jnp.eye(width, dtype=update.dtype)
    size = jnp.trace(gram) + 1e-24
    return update @ jax.lax.fori_loop(0, 5, improve, (identity * jax.lax.rsqrt(size), gram / size))[0]
