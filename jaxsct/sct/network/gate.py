"""A gated mixture whose features come from a convolutional trunk."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.tracing import stored
from jaxsct.mixtures import GatedMixture, LinearGaussian, Predictive, ResidualGate
from jaxsct.mixtures.predictive import Normal
from jaxsct.sct.network.resnet import ResNet
from jaxsct.sct.network.unet import Image, Inside
from jaxsct.sct.network.views import View, bilinear
from jaxsct.sct.network.winograd import Images, convolve

Trunk = Callable[[Image, Inside], Image]
"""An Equinox module from a slice and its field of view to features, on the same grid or a coarser one."""

_LEAST_SD_HU = 10.0
_WIDTH = 64
_AROUND = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]


class Maps(NamedTuple):
    """Some slices as the trunk saw them, and what it found there."""

    images: Float[Array, "slices x y seen"]
    found: Float[Array, "slices cells_x cells_y features"]

    def at(self, which: Int[Array, " voxels"], x: Array, y: Array) -> Float[Array, "voxels features"]:
        cell = self.images.shape[1] / self.found.shape[1]
        return bilinear(self.found, which, (x + 0.5) / cell - 0.5, (y + 0.5) / cell - 0.5)


class Network(eqx.Module):
    """The trunk describes each place by its surroundings. From that and from the MR at a voxel, the mixture's
    gate gives the probability of each class, and its emission the distribution of the CT in that class."""

    trunk: Trunk
    mixture: GatedMixture
    view: View = eqx.field(static=True)

    @classmethod
    def start(cls, trunk: Trunk, view: View, channels: int, classes: int, key: PRNGKeyArray) -> Self:
        seen, side = channels * len(view.neighbours_mm), view.padded(1)
        found = jax.eval_shape(
            lambda: _found(trunk, jnp.zeros((1, side, side, seen), "f4"), jnp.ones((1, side, side, 1), "f4"))
        )
        return cls(trunk, _mixture(found.shape[-1] + seen + channels * len(_AROUND), classes, key), view)

    def scan(self, images: Images, inside: Images, training: bool = False) -> Maps:
        return Maps(images, _found(self.trunk, images, inside, training))

    def read(self, maps: Maps, which: Int[Array, " voxels"], x: Array, y: Array) -> Predictive:
        """The distribution of the CT at fractional pixels of the slices that `which` names."""
        images, seen = maps.images, len(self.view.neighbours_mm)
        found, channels = maps.at(which, x, y), images.shape[-1] // seen
        middle = np.s_[..., seen // 2 * channels : (seen // 2 + 1) * channels]
        own, steps = bilinear(images, which, x, y), np.array(_AROUND, np.float32)
        around = bilinear(images[middle], which[:, None], x[:, None] + steps[:, 0], y[:, None] + steps[:, 1])
        detail = stored(3 * (around - own[middle][:, None]).reshape(len(x), -1))
        features = jnp.concatenate([found, own, detail], 1)
        logits = jax.vmap(self.mixture.gate)(features).T
        return Predictive.from_logits(logits, self.mixture.emission.conditional(features.T))

    def trainable(self) -> tuple[Any, Any]:
        return eqx.filter(self.trunk, eqx.is_inexact_array), self.mixture.trainable()

    def with_trainable(self, parameters: tuple[Any, Any]) -> Self:
        trunk, mixture = parameters
        return type(self)(eqx.combine(trunk, self.trunk), self.mixture.with_trainable(mixture), self.view)


def _found(trunk: Trunk, images: Images, inside: Images, training: bool = False) -> Images:
    if isinstance(trunk, ResNet):
        return trunk(images, inside, functools.partial(convolve, training=training))
    return jax.vmap(trunk)(images, inside)


def average(parts: Sequence[Predictive]) -> Predictive:
    """Class by class, of predictions by networks whose classes began alike."""
    assert all(isinstance(part.laws, Normal) for part in parts)
    weights, laws = [part.probabilities + 1e-9 for part in parts], [cast(Normal, part.laws) for part in parts]
    means = sum(weight * law.means for weight, law in zip(weights, laws, strict=True)) / sum(weights)
    mean = jax.tree.map(lambda *leaves: sum(leaves) / len(parts), *parts)
    return Predictive(mean.probabilities, Normal(jnp.asarray(means), mean.laws.sds))


@eqx.filter_jit
def _mixture(features: int, classes: int, key: PRNGKeyArray) -> GatedMixture:
    # The classes lie closest together in air and in soft tissue, whose CT is narrowest.
    places = (np.arange(classes) + 0.5) / classes
    levels = np.interp(places, [0, 0.1, 0.28, 0.45, 0.58, 1], [-1030, -950, -130, 40, 200, 1900])
    emission = LinearGaussian.spanning(jnp.asarray(levels, "f4"), features, _LEAST_SD_HU)
    mixture = GatedMixture(emission, ResidualGate(features, classes, key=key, width=_WIDTH, layers=2))
    return jax.tree.map(lambda leaf: leaf.astype("f4"), mixture)
