"""Many signals of one small matrix, on all the cores of a CPU."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Inexact

from jaxsct.core.workers import CORES, side_by_side
from jaxsct.inverse.spike_slab.recovery import Recovery

_MOST_SIGNALS = 16


def across_cores(solve: Callable[[Array], Recovery], y: Inexact[Array, "measurements signals"]) -> Recovery:
    """`solve(y)`, a few columns at a time. One step of a search is too short for XLA to share it out.

    Columns of zeros, which take no time, fill the last part, so all batches run the same program.
    """
    count = y.shape[1]
    width = min(_MOST_SIGNALS, -(-count // CORES))
    padded = np.pad(np.asarray(y), [(0, 0), (0, -count % width)])
    columns = np.split(padded, padded.shape[1] // width, 1)

    def run(part: np.ndarray) -> Recovery:
        return jax.device_get(solve(jax.device_put(part)))

    parts = list(side_by_side(run, columns, columns[0].size, most_threads=CORES))
    return jax.device_put(jax.tree.map(lambda *arrays: np.concatenate(arrays, -1)[..., :count], *parts))
