"""The network's prediction of whole slices. No slice is cut into tiles, so there are no seams."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsct.core.cluster import on_local_devices
from jaxsct.core.tracing import network_jit
from jaxsct.mixtures import Predictive
from jaxsct.sct.features.inputs import Chunk, chunk_size, chunks
from jaxsct.sct.network.gate import Maps, Network, average
from jaxsct.sct.network.planes import Shares, Sides, fuse, kept_slices, strides, tissues
from jaxsct.sct.network.resnet import ResNet
from jaxsct.sct.network.unet import COARSEST_CELLS
from jaxsct.sct.network.views import PLANES, Slices, View, count_planes
from jaxsct.sct.prediction.estimator import as_volumes
from jaxsct.volumes.filters import Mask

_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**17, 2**22
"""Of the slices that go through the trunk together."""
_CELLS_A_COMPILATION = 500_000
"""On a CPU, the trunk takes about as long to read so many cells as to compile."""


class Slab(NamedTuple):
    """Some slices of a scan, which is padded beyond its `size`."""

    mr: Float[Array | np.ndarray, "z seen channels x y"]
    size: Int[Array | np.ndarray, "3"]
    spacing: Float[Array | np.ndarray, "3"]


def readers(networks: Sequence[Network]) -> list[Network]:
    """Of the axial slices. Every second reads the mirror image, so a single network reads twice."""
    return list(networks) * (2 if len(networks) == 1 else 1)


def scan_slab(
    network: Network, slab: Slab, shape: tuple[int, ...], mirrored: ArrayLike, early: bool = False
) -> Maps:
    mr, size, spacing = jnp.asarray(slab.mr, "f4"), jnp.asarray(slab.size[1:]), jnp.asarray(slab.spacing[1:])
    rows = jnp.arange(mr.shape[3])
    mr = mr.take(jnp.where(mirrored, size[0] - 1 - rows, rows), 3, mode="clip")
    images, inside = jax.vmap(lambda planes: network.view.frame(planes, size, spacing, shape))(mr)
    if early and isinstance(network.trunk, ResNet):
        return Maps(images, network.trunk.encode(images, inside)[1][0])
    return network.scan(images, inside)


def read_slab(
    networks: Sequence[Network],
    found: Sequence[Maps],
    slab: Slab,
    sides: Sides | None,
    places: Int[Array | np.ndarray, "voxels 3"],
) -> Predictive:
    """The average of the `readers`, which errs less than any of them."""
    (z, x, y), view = jnp.transpose(places), networks[0].view
    rows = (view.in_frame(each, slab.spacing[1]) for each in itertools.cycle([x, slab.size[1] - 1 - x]))
    y = view.in_frame(y, slab.spacing[2])
    reading = average(
        [each.read(maps, z, x, y) for each, maps, x in zip(networks, found, rows, strict=False)]
    )
    return fuse(reading, sides, jnp.asarray(places), jnp.asarray(slab.spacing), view) if sides else reading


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


def predict_slices(
    networks: Sequence[Network], slices: Slices, places: Int[np.ndarray, "3 voxels"], shares: Shares | None
) -> Iterator[Chunk]:
    """The places must be in the order of z. With the planes' `shares`, a volume is read in all three."""
    if shares is None or count_planes(slices.size, slices.spacing) == 1:
        return _read_slices(readers(networks), slices, places.T)
    wanted = np.zeros(slices.size, bool)
    wanted[*places] = True
    coronal, sagittal = (
        _read_side(networks[plane % len(networks)], slices, wanted, plane) for plane in (1, 2)
    )
    return _read_slices(readers(networks), slices, places.T, Sides(coronal, sagittal, shares))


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
    network, rows = on_local_devices(network, split=False), []
    for _, slab, shape, parts in _slabs(network.view, slices, places):
        found = _scan_slab(network, slab, shape, np.array(False), early=True)
        for own, chunk in parts:
            rows.append(np.asarray(_features(network.view, found, slab, chunk))[: own.stop - own.start])
    return np.concatenate(rows)


def _read_slices(
    networks: Sequence[Network],
    slices: Slices,
    places: Int[np.ndarray, "voxels 3"],
    sides: Sides | None = None,
) -> Iterator[Chunk]:
    networks = on_local_devices(networks, split=False)
    gates = [dataclasses.replace(network, trunk=None) for network in networks]  # fewer arrays for each call
    for own, slab, shape, parts in _slabs(networks[0].view, slices, places):
        found = [
            _scan_slab(each, slab, shape, np.array(index % 2 > 0)) for index, each in enumerate(networks)
        ]
        tables = None
        if sides:
            (count, _, _, x, y), (_, along_x, along_y) = slab.mr.shape, strides(slices.spacing)
            coarse = x // along_x + 2, y // along_y + 2
            extents = zip(sides, [(x, coarse[1]), (coarse[0], y), coarse], strict=True)
            tables = Sides._make(_padded(each[own], count, *sides, each.shape[3]) for each, sides in extents)
            tables = on_local_devices(tables, split=False)
        for rows, chunk in parts:
            yield Chunk(rows, _read_slab(gates, found, slab, tables, chunk))


def _slabs(
    view: View, slices: Slices, places: Int[np.ndarray, "voxels 3"]
) -> Iterator[tuple[Int[np.ndarray, " z"], Slab, tuple[int, int], Iterator[tuple[slice, Any]]]]:
    """A few at a time, the slices that have any of the places; their frame; and those places in chunks."""
    size, spacing = slices.size, slices.spacing
    shape = frame_shape(view, size[1:], spacing[1:], len(slices.mr))
    padded = np.maximum(np.ceil(shape / spacing[1:] * view.pixel_mm / 32 - 0.5).astype(int) * 32, size[1:])
    pixels = _CPU_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_PIXELS
    count = int(np.clip(pixels // math.prod(shape), 1, 32)) * jax.local_device_count()
    count = 1 if len(slices.mr) == 1 else count
    wanted, starts = np.unique(places[:, 0], return_index=True)
    starts = np.append(starts, len(places))
    for first in range(0, len(wanted), count):
        own = wanted[first : first + count]
        seen = slices.mr[view.neighbours(own, len(slices.mr), spacing[0])]
        mr = on_local_devices(_padded(seen, count, *seen.shape[1:3], *padded), split=count > 1)
        start, end = starts[first], starts[first + len(own)]
        local = places[start:end].copy()
        local[:, 0] = np.searchsorted(own, local[:, 0])
        rows = [slice(at, min(at + chunk_size(), end)) for at in range(start, end, chunk_size())]
        slab = Slab(mr, *on_local_devices((size, spacing), split=False))
        yield own, slab, shape, zip(rows, chunks(local), strict=True)


@network_jit
def _features(view: View, found: Maps, slab: Slab, places: Int[Array, "voxels 3"]) -> Array:
    return found.at(places[:, 0], *view.in_frame(places[:, 1:], slab.spacing[1:]).T)


def _padded(array: Array | np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(array, [(0, side - own) for side, own in zip(shape, array.shape, strict=True)])


_scan_slab, _read_slab, _tissues = network_jit(scan_slab), network_jit(read_slab), network_jit(tissues)
