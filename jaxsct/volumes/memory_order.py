"""Walking through volumes quickly, in the order in which they lie in memory."""

import numpy as np
from jaxtyping import Bool

_OTHER_AXES = (1, 2), (0, 2), (0, 1)


def memory_order(*volumes: np.ndarray) -> list[np.ndarray]:
    """The volumes transposed alike, into the memory order of the first, with axes of length one leading."""
    first = volumes[0]
    axes = sorted(range(first.ndim), key=lambda axis: (first.shape[axis] > 1, -abs(first.strides[axis])))
    return [volume.transpose(axes) for volume in volumes]


def slice_sums(volume: np.ndarray) -> list[np.ndarray]:
    """For each axis, the sum of each slice across it."""
    return [volume.sum(others) for others in _OTHER_AXES]


def bounding_box(mask: Bool[np.ndarray, "x y z"]) -> tuple[slice, ...]:
    """The smallest box around a mask that is not empty."""
    used = (np.flatnonzero(mask.any(others)) for others in _OTHER_AXES)
    return tuple(slice(indices[0], indices[-1] + 1) for indices in used)
