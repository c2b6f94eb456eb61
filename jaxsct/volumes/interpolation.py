"""Trilinear interpolation with its slopes, for the registrations."""

import numpy as np
from jaxtyping import Float


def interpolate(
    images: Float[np.ndarray, "images x y z"], index: Float[np.ndarray, "3 points"], *, slopes: bool = False
) -> tuple[Float[np.ndarray, "images points"], Float[np.ndarray, "axes images points"]]:
    """The values at fractional indices, level beyond the edges, and on request their slopes."""
    last = np.array(images.shape[1:], np.float32)[:, None] - 1
    within = np.minimum(np.maximum(index, 0), last)
    below = np.minimum(np.floor(within), np.maximum(last - 1, 0))
    (x, y, z), (rows, columns) = below.astype(np.intp), images.shape[2:]
    corners = np.tensordot([rows * columns, columns, 1] * (last[:, 0] > 0), np.indices((2, 2, 2)), 1)
    starts = corners[..., None] + np.arange(len(images)) * images[0].size
    values, found = images.take(starts[..., None] + ((x * rows + y) * columns + z)), []
    for share in within - below:
        rise = values[1] - values[0]
        if slopes:
            found = [*(each[0] + share * (each[1] - each[0]) for each in found), rise]
        values = values[0] + share * rise
    return values, np.stack(found) * (within == index)[:, None] if slopes else np.empty((0, *values.shape))
