"""The trunk that starts from pictures: the first five blocks of a ResNet-18, under a small decoder."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.core.tracing import stored
from jaxsct.sct.network.unet import Convolution, activate, normalised
from jaxsct.sct.network.weights import Weights
from jaxsct.sct.network.winograd import Images, convolve, directly

CELL = 4
"""The pixels along a side of the first stage's cells."""
_WIDTHS, _BLOCKS = (64, 128, 256), (2, 2, 1)
_FOUND = 32

Convolve = Callable[[Images, Array | np.ndarray], Images]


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
        return stored(jax.nn.relu(state + self.second(jax.nn.relu(first) * inside, convolve)) * inside)


class ResNet(eqx.Module):
    """It takes a stack of images. The padding stays zero, so its width does not affect the result."""

    stem: Pretrained
    """Of the slices as a picture; and of all the inputs, for which it starts at zero."""
    stages: tuple[tuple[Block, ...], ...]
    up: tuple[tuple[Convolution, Convolution], ...]
    spread: Convolution
    beside: Convolution
    channels: int = eqx.field(static=True)
    origin: str = eqx.field(static=True)
    """The name of the weights that it started from."""

    def __init__(self, weights: Weights, channels: int, features: int, rng: np.random.Generator) -> None:
        colours, biases = weights.layer("conv1", 7, 7, 3, _WIDTHS[0])
        colours = colours.sum(2, keepdims=True) if features == channels else colours
        kernel = np.pad(colours, [(0, 1), (0, 1), (0, 0), (0, 0)]).reshape(4, 2, 4, 2, -1).swapaxes(1, 2)
        self.stem = Pretrained(np.pad(kernel.reshape(-1, len(biases)), [(0, 4 * features), (0, 0)]), biases)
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
        weights = self.stem.weights * jax.lax.stop_gradient(self.stem.gains)
        of_picture, of_all = jnp.split(weights, [len(weights) - 4 * images.shape[-1]])
        cells, inside = stored(_gathered(images)), inside[:, ::2, ::2]
        picture = cells @ np.kron(np.eye(4, dtype="f4"), _colours(images.shape[-1], self.channels))
        summed = directly(picture, of_picture) + cells @ of_all
        fine = stored(jax.nn.relu(summed + self.stem.biases) * inside)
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
            state = stored((normalised(beside) + _scattered(spread(normalised(state)))) * within)
            state = stored(state + activate(convolve(normalised(state), mix.weights) + mix.biases))
        found = self.beside(fine) / 3 + _scattered(self.spread(normalised(state)))
        return normalised(found * inside[:, ::2, ::2])


def _colours(features: int, channels: int) -> Float[np.ndarray, "features colours"]:
    """A slice is green, and those to its two sides are red and blue. A slice by itself is grey."""
    sides = np.sign(np.arange(features) // channels - features // channels // 2)
    chosen = sides[:, None] == np.unique(sides)
    return (chosen / chosen.sum(0)).astype(np.float32)


def _every_second_window(images: Images) -> Images:
    """At half the resolution, the features of the 3 × 3 places around each."""
    (_, x, y, _), padded = images.shape, jnp.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return stored(jnp.concatenate([padded[:, i : i + x : 2, j : j + y : 2] for i, j in np.ndindex(3, 3)], -1))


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
    return stored(jnp.maximum(rows[:, :, :, 0], rows[:, :, :, 1]))
