"""The trunk that starts from pictures: the first five blocks of a ResNet-18, under a small decoder."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.sct.network.unet import Convolution, activate, normalised
from jaxsct.sct.network.weights import Weights
from jaxsct.sct.network.winograd import Images, convolve, directly

CELL = 4
"""The pixels along a side of the first stage's cells."""
_WIDTHS, _BLOCKS = (64, 128, 256), (2, 2, 1)
_FOUND = 32
_GREY_ROWS = 8 * 8

Convolve = Callable[[Images, Array | np.ndarray], Images]
_stored = jax.lax.optimization_barrier
"""Or XLA computes the values again in each place that uses them."""


class Pretrained(eqx.Module):
    """A convolution whose columns start at unit length, so that one learning rate suits them all."""

    weights: Float[Array | np.ndarray, "inputs outputs"]
    gains: Float[Array | np.ndarray, " outputs"]
    """They are not trained."""
    biases: Float[Array | np.ndarray, " outputs"]

    def __init__(self, kernel: Float[np.ndarray, "*inputs outputs"], biases: np.ndarray) -> None:
        matrix = kernel.reshape(-1, len(biases))
        self.gains = np.maximum(np.linalg.norm(matrix, axis=0), 0.2)
        self.weights, self.biases = matrix / self.gains, biases

    def __call__(self, images: Images, multiply: Convolve = jnp.matmul) -> Images:
        return multiply(images, self.weights) * jax.lax.stop_gradient(self.gains) + self.biases


class Block(eqx.Module):
    first: Pretrained
    second: Pretrained
    shortcut: Pretrained | None
    """Of a block that halves the resolution."""

    def __init__(self, weights: Weights, name: str, inputs: int, width: int) -> None:
        self.first = Pretrained(*weights.layer(f"{name}.conv1", 3, 3, inputs, width))
        self.second = Pretrained(*weights.layer(f"{name}.conv2", 3, 3, width, width))
        self.shortcut = None
        if inputs != width:
            self.shortcut = Pretrained(*weights.layer(f"{name}.downsample.0", 1, 1, inputs, width))

    def __call__(self, state: Images, inside: Images, convolve: Convolve) -> Images:
        if self.shortcut:
            state, first = self.shortcut(state[:, ::2, ::2]), self.first(_every_second_window(state))
        else:
            first = self.first(state, convolve)
        return _stored(jax.nn.relu(state + self.second(jax.nn.relu(first) * inside, convolve)) * inside)


class ResNet(eqx.Module):
    """It takes a stack of images. The padding stays zero, so its width does not affect the result."""

    stem: Pretrained
    """Of the slice's mean channel, as a grey picture; and of all the inputs, for which it starts at zero."""
    stages: tuple[tuple[Block, ...], ...]
    up: tuple[tuple[Convolution, Convolution], ...]
    spread: Convolution
    beside: Convolution
    channels: int = eqx.field(static=True)
    origin: str = eqx.field(static=True)
    """The name of the weights that it started from."""

    def __init__(self, weights: Weights, channels: int, features: int, rng: np.random.Generator) -> None:
        colours, biases = weights.layer("conv1", 7, 7, 3, _WIDTHS[0])
        grey = np.pad(colours.sum(2), [(0, 1), (0, 1), (0, 0)]).reshape(4, 2, 4, 2, -1).swapaxes(1, 2)
        self.stem = Pretrained(np.pad(grey.reshape(_GREY_ROWS, -1), [(0, 4 * features), (0, 0)]), biases)
        self.stages = tuple(
            tuple(
                Block(weights, f"layer{stage + 1}.{block}", _WIDTHS[max(stage - 1 + block, 0)], width)
                for block in range(_BLOCKS[stage])
            )
            for stage, width in enumerate(_WIDTHS)
        )
        self.up = tuple(
            (Convolution(2 * width, 4 * width, rng, 1, gain=0.5), Convolution(width, width, rng, gain=0.5))
            for width in _WIDTHS[-2::-1]
        )
        self.spread = Convolution(_WIDTHS[0], 4 * _FOUND, rng, side=1, gain=0.7)
        self.beside = Convolution(_WIDTHS[0], _FOUND, rng, side=1, gain=0.5)
        self.channels, self.origin = channels, weights.name

    def encode(
        self, images: Images, inside: Images, convolve: Convolve = convolve
    ) -> tuple[Images, list[Images]]:
        """What the stem finds, and then each stage."""
        own = (images.shape[-1] - self.channels) // 2
        grey = _gathered(images[..., own : own + self.channels].mean(-1, keepdims=True))
        of_grey, of_all = jnp.split(self.stem.weights * jax.lax.stop_gradient(self.stem.gains), [_GREY_ROWS])
        summed, inside = directly(grey, of_grey) + _gathered(images) @ of_all, inside[:, ::2, ::2]
        fine = _stored(jax.nn.relu(summed + self.stem.biases) * inside)
        state, found = _pooled(fine), []
        for stage in self.stages:
            inside = inside[:, ::2, ::2]
            for block in stage:
                state = block(state, inside, convolve)
            found.append(state)
        return fine, found

    def __call__(self, images: Images, inside: Images, convolve: Convolve = convolve) -> Images:
        fine, (*skipped, state) = self.encode(images, inside, convolve)
        for (spread, mix), beside, cell in zip(self.up, skipped[::-1], (2 * CELL, CELL), strict=True):
            within = inside[:, ::cell, ::cell]
            state = _stored((normalised(beside) + _scattered(spread(normalised(state)))) * within)
            state = _stored(state + activate(convolve(normalised(state), mix.weights) + mix.biases))
        found = self.beside(fine) / 3 + _scattered(self.spread(normalised(state)))
        return normalised(found * inside[:, ::2, ::2])


def _every_second_window(images: Images) -> Images:
    """At half the resolution, the features of the 3 × 3 places around each."""
    (_, x, y, _), padded = images.shape, jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return _stored(
        jnp.concatenate([padded[:, i : i + x : 2, j : j + y : 2] for i, j in np.ndindex(3, 3)], -1)
    )


def _blocks(images: Images) -> Float[Array, "images x 2 y 2 features"]:
    count, x, y, features = images.shape
    return images.reshape(count, x // 2, 2, y // 2, 2, features)


def _gathered(images: Images) -> Images:
    """At half the resolution, with four times the features."""
    blocks = _blocks(images).swapaxes(2, 3)
    return blocks.reshape(*blocks.shape[:3], -1)


def _scattered(images: Images) -> Images:
    count, x, y, _ = images.shape
    return images.reshape(count, x, y, 2, 2, -1).swapaxes(2, 3).reshape(count, 2 * x, 2 * y, -1)


def _pooled(images: Images) -> Images:
    blocks = _blocks(images)
    rows = jnp.maximum(blocks[:, :, 0], blocks[:, :, 1])
    return _stored(jnp.maximum(rows[:, :, :, 0], rows[:, :, :, 1]))
