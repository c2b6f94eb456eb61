"""Trilinear interpolation at scattered points, with its slopes."""

import numpy as np
from jaxtyping import Float


def interpolate(
    images: Float[np.ndarray, "images x y z"], index: Float[np.ndarray, "3 points"], *, slopes: bool = False
) -> tuple[Float[np.ndarray, "images points"], Float[np.ndarray, "axes images points"]]:
    """The values at fractional indices, level beyond the edges, and on request their slopes.

    The images should be contiguous. SciPy's `map_coordinates` has no slopes, and takes twice as long.
    """
    last, flat = np.array(images.shape[1:], np.float32)[:, None] - 1, images.ravel()
    shares = np.minimum(np.maximum(index, np.float32(0)), last)
    inside = shares == index if slopes else np.empty(0)
    below = np.minimum(np.floor(shares), np.maximum(last - 1, 0))
    shares -= below
    (x, y, z), (rows, columns) = below.astype(np.int32), images.shape[2:]
    first = (x * rows + y) * columns + z + np.arange(0, flat.size, images[0].size)[:, None]
    strides = [rows * columns, columns, 1] * (last[:, 0] > 0)

    def along(axis: int, offset: int) -> np.ndarray:
        """The values, and then their slopes along this axis and the later ones."""
        if axis == 3:
            return flat[offset:].take(first[None], mode="wrap")
        lower, rise = along(axis + 1, offset), along(axis + 1, offset + strides[axis])
        rise -= lower
        slope = rise[:slopes].copy()
        rise *= shares[axis]
        lower += rise
        return np.concatenate([lower[:1], slope * inside[axis], lower[1:]]) if slopes else lower

    found = along(0, 0)
    return found[0], found[1:]
