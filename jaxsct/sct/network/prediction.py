"""The network's prediction of whole slices. No slice is cut into tiles, so there are no seams."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.cluster import on_local_devices
from jaxsct.core.tracing import network_jit
from jaxsct.mixtures import Predictive
from jaxsct.sct.features.inputs import Chunk, chunk_size, chunks
from jaxsct.sct.network.gate import Maps, Network, average
from jaxsct.sct.network.unet import COARSEST_CELLS
from jaxsct.sct.network.views import Slices, View

_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**18, 2**22
"""Of the slices that go through the trunk together."""
_CELLS_A_COMPILATION = 500_000
"""On a CPU, the trunk takes about as long to read so many cells as to compile."""


class Slab(NamedTuple):
    """What the trunk found in some slices, as they are and mirrored."""

    plain: Maps
    mirrored: Maps
    width: Int[Array, ""]
    spacing: Float[Array, "2"]


def scan_slab(
    network: Network,
    mr: Float[Array, "z seen channels x y"],
    size: Int[Array | np.ndarray, "2"],
    spacing: Float[Array | np.ndarray, "2"],
    shape: tuple[int, ...],
) -> Slab:
    """Of the first `size` voxels along x and y; the rest of `mr` is padding."""
    mr, extent, pixel_mm = jnp.asarray(mr, "f4"), jnp.asarray(size), jnp.asarray(spacing)

    def maps(mr: Array) -> Maps:
        return network.scan(*jax.vmap(lambda planes: network.view.frame(planes, extent, pixel_mm, shape))(mr))

    return Slab(
        maps(mr), maps(mr.take(extent[0] - 1 - jnp.arange(mr.shape[3]), 3, mode="clip")), extent[0], pixel_mm
    )


def read_slab(network: Network, slab: Slab, places: Int[Array | np.ndarray, "voxels 3"]) -> Predictive:
    """The average of the two views, which errs less than either."""
    (z, x, y), view = jnp.transpose(places), network.view
    x, flipped = (view.in_frame(each, slab.spacing[0]) for each in (x, slab.width - 1 - x))
    y = view.in_frame(y, slab.spacing[1])
    return average(network.read(slab.plain, z, x, y), network.read(slab.mirrored, z, flipped, y))


def frame_shape(view: View, size: np.ndarray, spacing: np.ndarray, slices: int) -> tuple[int, int]:
    """One of a few shapes, since each compiles, unless its padding would cost more for so many slices.

    Slices that are nearly square get a square one.
    """
    unit = COARSEST_CELLS * view.cell
    exact = np.array([view.padded(pixels) // unit for pixels in size * spacing / view.pixel_mm])
    units = exact if exact.max() > 1.6 * exact.min() and exact.max() > 12 else np.full(2, exact.max())
    rows, columns = (
        unit * round(4 * 1.5 ** math.ceil(math.log(max(each / 4, 1), 1.5) - 1e-6) + 0.49) for each in units
    )
    wasted_cells = slices * (rows * columns - exact.prod() * unit**2) / view.cell**2
    if wasted_cells > _CELLS_A_COMPILATION and jax.default_backend() == "cpu":
        rows, columns = (unit * exact).tolist()
    return rows, columns


def predict_slices(network: Network, slices: Slices, sites: Int[np.ndarray, " voxels"]) -> Iterator[Chunk]:
    """The sites must be in the order of their slices. Slices that have none are skipped."""
    places, (thickness, spacing) = slices.places(sites).T, np.split(slices.spacing, [1])
    size = np.array(slices.mr.shape[2:], np.int32)
    shape = frame_shape(network.view, size, spacing, len(slices.mr))
    padded = np.maximum(
        np.ceil(np.array(shape) * network.view.pixel_mm / spacing / 32 - 0.5).astype(int) * 32, size
    )
    pixels = _CPU_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_PIXELS
    count = (
        1
        if len(slices.mr) == 1
        else int(np.clip(pixels // math.prod(shape), 1, 32)) * jax.local_device_count()
    )
    wanted, starts = np.unique(places[:, 0], return_index=True)
    starts, network = np.append(starts, len(places)), on_local_devices(network, split=False)
    for first in range(0, len(wanted), count):
        own = wanted[first : first + count]
        mr = np.zeros((count, len(network.view.neighbours_mm), slices.mr.shape[1], *padded), np.float16)
        mr[: len(own), ..., : size[0], : size[1]] = slices.mr[
            network.view.neighbours(own, len(slices.mr), thickness)
        ]
        slab = _scan_slab(network, on_local_devices(mr, split=count > 1), size, spacing, shape)
        start, end = starts[first], starts[first + len(own)]
        local = np.column_stack(
            [np.searchsorted(own, places[start:end, 0]).astype(np.int32), places[start:end, 1:]]
        )
        for at, chunk in zip(range(start, end, chunk_size()), chunks(local), strict=True):
            yield Chunk(slice(at, min(at + chunk_size(), end)), _read_slab(network, slab, chunk))


_scan_slab, _read_slab = network_jit(scan_slab), network_jit(read_slab)
