"""The network's prediction of whole slices. No slice is cut into tiles, so there are no seams."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsct.core.tracing import network_jit, stored
from jaxsct.core.workers import side_by_side
from jaxsct.mixtures import Predictive
from jaxsct.sct.features.inputs import Chunk
from jaxsct.sct.network.gate import Maps, Network, average
from jaxsct.sct.network.planes import Shares, Sides, fuse, kept_slices, strides, tissues
from jaxsct.sct.network.resnet import ResNet
from jaxsct.sct.network.unet import COARSEST_CELLS
from jaxsct.sct.network.views import PLANES, Slices, View, count_planes
from jaxsct.sct.network.winograd import Images
from jaxsct.sct.prediction.estimator import as_volumes
from jaxsct.volumes.filters import Mask

_ON_A_CPU, _ON_AN_ACCELERATOR = (2**18, 2**13), (2**22, 2**16)
"""The pixels that go through the trunk together, and the voxels that go through the gate."""
_SIDES = 4, 6, 7, 8, 10, 12, 15, 18, 22
"""Of the frames, in the trunk's coarsest cells."""
_CELLS_A_COMPILATION = 500_000
"""On a CPU, the trunk takes about as long to read so many cells as to compile."""


class Extent(NamedTuple):
    """Of a scan, along z, x and y. Its arrays may be padded beyond it."""

    size: Int[Array | np.ndarray, "3"]
    spacing: Float[Array | np.ndarray, "3"]


class Slab(NamedTuple):
    """A few slices of a scan, and the voxels that are wanted of them."""

    z: Int[np.ndarray, " z"]
    mr: Float[np.ndarray, "z seen channels x y"]
    shape: tuple[int, int]
    """Of their frames."""
    chunks: list[tuple[slice, Int[np.ndarray, "voxels 3"]]]
    """Rows of the wanted voxels, and their places in the slab. The last chunk is padded."""


def readers(networks: Sequence[Network], planes: int) -> list[Network]:
    """Of the axial slices. Every second reads the mirror image, so one that has no witness reads twice."""
    return list(networks) * (2 if len(networks) == planes == 1 else 1)


@network_jit
def framed(
    view: View,
    mr: Float[ArrayLike, "z seen channels x y"],
    extent: Extent,
    shape: tuple[int, ...],
    mirrored: ArrayLike,
) -> tuple[Images, Images]:
    *_, rows, columns = jnp.shape(mr)
    size, spacing, x = jnp.asarray(extent.size[1:]), jnp.asarray(extent.spacing[1:]), jnp.arange(rows)
    mr = jnp.take(mr, jnp.where(mirrored, size[0] - 1 - x, x), 3, mode="clip").astype("f4")
    return view.frame(
        stored(jnp.moveaxis(mr.reshape(len(mr), -1, rows, columns), 1, -1)), size, spacing, shape
    )


@network_jit
def read_slab(
    networks: Sequence[Network],
    found: Sequence[Maps],
    extent: Extent,
    sides: Sides | None,
    places: Int[Array | np.ndarray, "voxels 3"],
) -> Predictive:
    """The average of the `readers`, which errs less than any of them."""
    (z, x, y), view = jnp.transpose(places), networks[0].view
    rows = (view.in_frame(each, extent.spacing[1]) for each in itertools.cycle([x, extent.size[1] - 1 - x]))
    y = view.in_frame(y, extent.spacing[2])
    reading = average(
        [each.read(maps, z, x, y) for each, maps, x in zip(networks, found, rows, strict=False)]
    )
    return fuse(reading, sides, jnp.asarray(places), jnp.asarray(extent.spacing), view) if sides else reading


def frame_shape(view: View, size: np.ndarray, spacing: np.ndarray, slices: int) -> tuple[int, int]:
    """One of a few shapes, since each compiles, unless its padding would cost more for so many slices.

    Slices that are nearly square get a square one.
    """
    unit = COARSEST_CELLS * view.cell
    exact = np.array([view.padded(pixels) // unit for pixels in size * spacing / view.pixel_mm])
    units = exact if exact.max() > 1.6 * exact.min() and exact.max() > 12 else np.full(2, exact.max())
    rows, columns = (
        unit * min((side for side in _SIDES if side >= each), default=each) for each in units.tolist()
    )
    wasted_cells = slices * (rows * columns - exact.prod() * unit**2) / view.cell**2
    if wasted_cells > _CELLS_A_COMPILATION and jax.default_backend() == "cpu":
        rows, columns = (unit * exact).tolist()
    return rows, columns


def predict_slices(
    networks: Sequence[Network], slices: Slices, places: Int[np.ndarray, "3 voxels"], shares: Shares | None
) -> Iterator[Chunk]:
    """The places must be in the order of z. With the planes' `shares`, a volume is read in all three."""
    if shares is None or count_planes(slices.size, slices.spacing) == 1:
        return _read_slices(readers(networks, 1), slices, places.T)
    wanted = np.zeros(slices.size, bool)
    wanted[*places] = True
    coronal, sagittal = side_by_side(
        lambda plane: _read_side(networks[plane % len(networks)], slices, wanted, plane), (1, 2), 1
    )
    return _read_slices(readers(networks, 3), slices, places.T, Sides(coronal, sagittal, shares))


def _read_side(
    network: Network, slices: Slices, wanted: Mask, plane: int
) -> Float[np.ndarray, "z x y knots"]:
    order = PLANES[plane]
    kept, reach = kept_slices(slices)[order[0]], int(strides(slices.spacing)[order[0]])
    wanted = wanted.transpose(order)
    near = np.stack([wanted[max(each - reach + 1, 0) : each + reach].any(0) for each in kept])
    places, turned = np.argwhere(near).astype(np.int32), slices.turned(plane)
    places[:, 0] = kept[places[:, 0]]
    chunks = _read_slices([network], turned._replace(mr=turned.mr.copy()), places)
    return as_volumes(chunks, _tissues, np.flatnonzero(near), near.shape).transpose(*np.argsort(order), 3)


def early_features(
    network: Network, slices: Slices, places: Int[np.ndarray, "voxels 3"]
) -> Float[np.ndarray, "voxels features"]:
    """Those that still describe the MR, more than the CT. The places must be in the order of z."""
    network, extent = jax.device_put((network, Extent(slices.size, slices.spacing)))

    def read(slab: Slab) -> list[np.ndarray]:
        found = _scan_early(network, *framed(network.view, slab.mr, extent, slab.shape, np.array(False)))
        parts = ((rows, _features(network.view, found, extent, chunk)) for rows, chunk in slab.chunks)
        return [np.asarray(features)[: rows.stop - rows.start] for rows, features in parts]

    return np.concatenate([*_over_slabs(read, network.view, slices, places)])


def _read_slices(
    networks: Sequence[Network],
    slices: Slices,
    places: Int[np.ndarray, "voxels 3"],
    sides: Sides | None = None,
) -> Iterator[Chunk]:
    networks, extent = jax.device_put((networks, Extent(slices.size, slices.spacing)))
    gates = [dataclasses.replace(network, trunk=None) for network in networks]  # fewer arrays for each call
    view, (_, along_x, along_y) = networks[0].view, strides(slices.spacing)

    def read(slab: Slab) -> list[Chunk]:
        frames = (framed(view, slab.mr, extent, slab.shape, np.array(at % 2 > 0)) for at in itertools.count())
        found = [Maps(frame[0], _scan(each, *frame)) for each, frame in zip(networks, frames, strict=False)]
        tables, (count, _, _, x, y) = None, slab.mr.shape
        if sides:
            coarse = x // along_x + 2, y // along_y + 2
            shapes = zip(sides, [(x, coarse[1]), (coarse[0], y), coarse], strict=True)
            padded = (_padded(each[slab.z], count, *shape, each.shape[3]) for each, shape in shapes)
            tables = jax.device_put(Sides._make(padded))
        return [Chunk(rows, read_slab(gates, found, extent, tables, chunk)) for rows, chunk in slab.chunks]

    return _over_slabs(read, view, slices, places)


def _over_slabs(
    read: Callable[[Slab], list[Any]], view: View, slices: Slices, places: Int[np.ndarray, "voxels 3"]
) -> Iterator[Any]:
    """What is read in the slices that have any of the places. Each core or device takes a slab of them."""
    size, spacing = slices.size, slices.spacing
    shape = frame_shape(view, size[1:], spacing[1:], len(slices.mr))
    padded = np.maximum(np.ceil(shape / spacing[1:] * view.pixel_mm / 32 - 0.5).astype(int) * 32, size[1:])
    pixels, voxels = _ON_A_CPU if jax.default_backend() == "cpu" else _ON_AN_ACCELERATOR
    count = 1 if len(slices.mr) == 1 else int(np.clip(pixels // math.prod(shape), 1, 32))
    wanted, starts = np.unique(places[:, 0], return_index=True)
    starts = np.append(starts, len(places))

    def work(first: int) -> list[Any]:
        own = wanted[first : first + count]
        seen = slices.mr[view.neighbours(own, len(slices.mr), spacing[0])]
        start, end = starts[first], starts[first + len(own)]
        local = np.pad(places[start:end], [(0, (start - end) % voxels), (0, 0)], "edge")
        local[:, 0] = np.searchsorted(own, local[:, 0])
        rows = [slice(at, min(at + voxels, end)) for at in range(start, end, voxels)]
        chunks = list(zip(rows, local.reshape(-1, voxels, 3), strict=True))
        return jax.block_until_ready(
            read(Slab(own, _padded(seen, count, *seen.shape[1:3], *padded), shape, chunks))
        )

    slabs = side_by_side(work, range(0, len(wanted), count), 8 * pixels, spread=True, lazily=True)
    return itertools.chain.from_iterable(slabs)


@network_jit
def _scan(network: Network, images: Images, inside: Images) -> Images:
    return network.scan(images, inside).found


@network_jit
def _scan_early(network: Network, images: Images, inside: Images) -> Maps:
    if isinstance(network.trunk, ResNet):
        return Maps(images, network.trunk.encode(images, inside)[1][0])
    return network.scan(images, inside)


@network_jit
def _features(view: View, found: Maps, extent: Extent, places: Int[Array, "voxels 3"]) -> Array:
    return found.at(places[:, 0], *view.in_frame(places[:, 1:], extent.spacing[1:]).T)


def _padded(array: Array | np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(array, [(0, side - own) for side, own in zip(shape, array.shape, strict=True)])


_tissues = network_jit(tissues)
