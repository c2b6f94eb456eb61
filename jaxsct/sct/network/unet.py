"""The default trunk of the convolutional gate: a small U-Net that works on cells of a few pixels."""

import math
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.sct.network.winograd import directly

_WIDTHS = 40, 64, 96, 128
COARSEST_CELLS = 2 ** (len(_WIDTHS) - 1)
"""An image's sides must be multiples of so many cells."""

Image = Float[Array, "x y features"]
Inside = Float[Array, "x y 1"]
"""1 in the field of view, and 0 in the padding."""


class Convolution(eqx.Module):
    weights: Float[Array | np.ndarray, "inputs outputs"]
    """A matrix, as Muon needs: its rows run over the window's rows, its columns, and the features."""
    biases: Float[Array | np.ndarray, " outputs"]

    def __init__(
        self, inputs: int, outputs: int, rng: np.random.Generator, side: int = 3, gain: float = 1
    ) -> None:
        rows = side**2 * inputs
        self.weights = rng.normal(0, gain * math.sqrt(2 / rows), (rows, outputs)).astype(np.float32)
        self.biases = np.zeros(outputs, np.float32)

    def __call__(self, image: Image) -> Image:
        if len(self.weights) == image.shape[-1]:
            return image @ self.weights + self.biases
        return directly(image[None], self.weights)[0] + self.biases


class UNet(eqx.Module):
    """Each level halves the resolution. The padding stays zero, so its width does not affect the result."""

    stem: Convolution
    down: tuple[tuple[Convolution, Convolution, Convolution], ...]
    up: tuple[tuple[Convolution, Convolution], ...]
    cell: int = eqx.field(static=True)
    """A cell's side in pixels. Its pixels become the features of one place, which saves most of the work."""

    def __init__(self, features: int, cell: int, rng: np.random.Generator) -> None:
        self.stem, self.cell = Convolution(features * cell**2, _WIDTHS[0], rng), cell
        self.down = tuple(
            (
                Convolution(above, width, rng),
                Convolution(width, width, rng),
                Convolution(width, width, rng, gain=0.2),
            )
            for above, width in pairwise(_WIDTHS)
        )
        self.up = tuple(
            (Convolution(below, width, rng, side=1, gain=0.7), Convolution(width, width, rng, gain=0.5))
            for below, width in pairwise(_WIDTHS[::-1])
        )

    def __call__(self, image: Image, inside: Inside) -> Image:
        cells = _blocks(image, self.cell).swapaxes(1, 2)
        inside = inside[:: self.cell, :: self.cell]
        state, skipped = activate(self.stem(cells.reshape(*cells.shape[:2], -1))) * inside, []
        for enter, first, second in self.down:
            skipped.append((state, inside))
            blocks, inside = _blocks(state, 2), inside[::2, ::2]
            state = (blocks[:, 0, :, 0] + blocks[:, 0, :, 1] + blocks[:, 1, :, 0] + blocks[:, 1, :, 1]) / 4
            state = activate(enter(normalised(state))) * inside
            state += second(activate(first(normalised(state))) * inside) * inside
        for (narrow, mix), (beside, inside) in zip(self.up, reversed(skipped), strict=True):
            state = (_blocks(beside, 2) + narrow(normalised(state))[:, None, :, None]).reshape(beside.shape)
            state = (state + activate(mix(normalised(state * inside)))) * inside
        return normalised(state)


def _blocks(image: Image, side: int) -> Float[Array, "x side y side features"]:
    return image.reshape(image.shape[0] // side, side, image.shape[1] // side, side, -1)


def activate(values: Array) -> Array:
    """A hard swish: nearly as cheap as a ReLU, and more accurate here."""
    return values * jnp.clip(values / 3 + 0.5, 0, 1)


def normalised(image: Image) -> Image:
    """Each place by itself, so that crops and whole slices are treated alike."""
    return image * jax.lax.rsqrt((image**2).mean(-1, keepdims=True) + 0.1)
