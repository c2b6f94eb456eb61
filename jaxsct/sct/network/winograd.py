"""A 3 × 3 convolution with a quarter of the multiplications (Lavin and Gray 2016).

Each tile of 4 × 4 results is a product of polynomials, which is found from its values at 6 × 6 points.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.core.tracing import stored

Images = Float[Array, "images x y features"]
Weights = Float[Array | np.ndarray, "window*inputs outputs"]
Tiles = Float[Array, "36 tiles features"]
Kernel = Float[Array, "36 inputs outputs"]

_TILE, _SEEN = 4, 6
_POINTS = 0, 2 / 3, -2 / 3, 3 / 2, -3 / 2
"""With infinity as the sixth. These round far less than whole numbers do."""


def _evaluation(terms: int) -> Float[np.ndarray, "36 coefficients"]:
    """From the coefficients of a polynomial in two variables to its values at the points."""
    along_one = np.r_[np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1:]]
    return np.kron(along_one, along_one)


_OF_TILE = np.linalg.inv(_evaluation(_SEEN)).T.astype(np.float32)
_OF_KERNEL, _TO_RESULT = _evaluation(3).astype(np.float32), _evaluation(_TILE).T.astype(np.float32)


def convolve(images: Images, weights: Weights, training: bool = False) -> Images:
    """With zeros beyond the edges. Tiles pay only where they are many, and where no library chooses them.

    For `training` it has a faster gradient, but no forward derivative.
    """
    if jax.default_backend() != "cpu" or images[..., 0].size <= 4 * images.shape[-1]:
        return directly(images, weights)
    kernel = jnp.tensordot(_OF_KERNEL, jnp.reshape(weights, (9, images.shape[-1], -1)), 1)
    return _by_tiles(images, kernel) if training else _forward(images, kernel)[0]


def directly(images: Images, weights: Weights) -> Images:
    """With a square window of any size."""
    side = math.isqrt(len(weights) // images.shape[-1])
    kernel = jnp.reshape(weights, (side, side, images.shape[-1], -1))
    layout = "NHWC", "HWIO", "NHWC"
    # Without the barriers, XLA computes the activations again inside the gradient's slow transposes.
    return stored(jax.lax.conv_general_dilated(stored(images), kernel, (1, 1), "SAME", None, None, layout))


def _tiles(images: Images, transform: np.ndarray) -> Tiles:
    count, *sides, features = images.shape
    padded = jnp.pad(images, [(0, 0), *((1, 1 + -side % _TILE) for side in sides), (0, 0)])
    i, j, image, x, y = np.ix_(*map(range, (_SEEN, _SEEN, count)), *(range(0, each, _TILE) for each in sides))
    places = np.ravel_multi_index((image, x + i, y + j), padded.shape[:3]).ravel().astype(np.int32)
    tiles = padded.reshape(-1, features).at[places].get(mode="promise_in_bounds")
    values = jnp.matmul(transform, stored(tiles).reshape(_SEEN**2, -1))
    return values.reshape(_SEEN**2, -1, features)


def _joined(products: Tiles, transform: np.ndarray, shape: tuple[int, ...]) -> Images:
    (count, x, y, _), features = shape, products.shape[-1]
    tiles = jnp.matmul(transform, products.reshape(_SEEN**2, -1))
    tiles = tiles.reshape(_TILE, _TILE, count, -(-x // _TILE), -1, features)
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(count, x + -x % _TILE, -1, features)[:, :x, :y]


@jax.custom_vjp
def _by_tiles(images: Images, kernel: Kernel) -> Images:
    return _forward(images, kernel)[0]


def _forward(images: Images, kernel: Kernel) -> tuple[Images, tuple[Tiles, Kernel]]:
    tiles = _tiles(images, _OF_TILE)
    return _joined(tiles @ kernel, _TO_RESULT, images.shape), (tiles, kernel)


def _backward(kept: tuple[Tiles, Kernel], cotangent: Images) -> tuple[Images, Kernel]:
    """The images' gradient is the convolution of the reversed tiles, which saves adding up their overlaps."""
    tiles, kernel = kept
    pull = jax.vjp(lambda kernel: _joined(tiles @ kernel, _TO_RESULT, cotangent.shape), kernel)[1]
    products = jnp.einsum("pto,pio->pti", _tiles(cotangent, _OF_TILE[:, ::-1]), kernel)
    return _joined(products, _TO_RESULT[::-1], cotangent.shape), *pull(cotangent)


_by_tiles.defvjp(_forward, _backward)
