"""Walking through volumes quickly: in the order in which they lie in memory, and on every core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Bool

THREADS = min(os.cpu_count() or 1, 8)
_OTHER_AXES = (1, 2), (0, 2), (0, 1)
_T = TypeVar("_T")


def in_threads(function: Callable[[Any], _T], blocks: Iterable[Any]) -> list[_T]:
    """NumPy's loops release the interpreter's lock; beyond a few threads, memory is the limit."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, blocks))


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
