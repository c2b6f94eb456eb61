"""The network's prediction of a whole patient, from arrays on their own axes that JAX may be tracing."""

import itertools
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxsct.core.tracing import array_module
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.planes import Shares, Sides, kept_slices, plane_shares, strides, tissues
from jaxsct.sct.network.prediction import Extent, frame_shape, framed, predict_slices, read_slab, readers
from jaxsct.sct.network.views import PLANES, Slices, View, count_planes
from jaxsct.sct.patient import stack_volumes
from jaxsct.sct.prediction.estimator import Batch, Summary, as_volumes
from jaxsct.sct.scan import Scan


class Layout(eqx.Module):
    """How the slices that the network reads lie in a patient's arrays."""

    axes: Int[Array | np.ndarray, "*patients 3 4"]
    """From a slice, row and column to the indices i, j and k."""
    size: Int[Array | np.ndarray, "*patients 3"]
    spacing: Float[Array | np.ndarray, "*patients 3"]
    """The number of slices, rows and columns, and their distances in mm."""
    shares: Shares | None
    """None for a model that reads one plane."""
    largest: tuple[int, ...] = eqx.field(static=True)
    frames: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    """Of each plane that is read."""

    @classmethod
    def of(cls, scan: Scan, view: View, three_planes: bool) -> Self:
        slices = Slices.of(scan)
        size, spacing, order = slices.size, slices.spacing, [slices.axis, *np.delete(range(3), slices.axis)]
        axes = np.rint(np.linalg.solve(scan.file_affine, scan.affine))[:3, [*order, 3]].astype(np.int32)
        planes = PLANES[: count_planes(size, spacing) if three_planes else 1]
        frames = tuple(frame_shape(view, size[rest], spacing[rest], size[first]) for first, *rest in planes)
        return cls(
            axes,
            size,
            spacing,
            plane_shares(slices, view) if three_planes else None,
            (*size.tolist(),),
            frames,
        )

    @classmethod
    def stack(cls, layouts: Sequence[Self]) -> Self:
        axes, size, spacing, *shares = zip(*map(jax.tree.leaves, layouts), strict=True)
        planes = itertools.zip_longest(*(each.frames for each in layouts), fillvalue=(0, 0))
        largest, *frames = (tuple(np.max(each, 0).tolist()) for each in (size, *planes))
        stacked = stack_volumes(shares[0], 0) if shares else None
        return cls(np.stack(axes), np.stack(size), np.stack(spacing), stacked, largest, tuple(frames))


def predict_whole(networks: Sequence[Network], patient: Batch, summary: Summary) -> PyTree:
    """Only the loops differ under a trace. The host's skip the voxels outside the mask."""
    layout, shape, xp = patient.layout, patient.mask.shape, array_module(networks, patient)
    size = tuple(layout.size.tolist()) if xp is np else layout.largest
    steps = xp.asarray([shape[1] * shape[2], shape[2], 1], "int32") @ layout.axes
    z, x, y = np.ix_(*(np.arange(side, dtype=np.int32) for side in size))
    sites = steps[0] * z + steps[1] * x + steps[2] * y + steps[3]
    mr = xp.asarray(patient.mr).reshape(-1, patient.mr.shape[-1]).take(sites, 0, mode="clip")
    if xp is np:
        chosen = np.asarray(patient.mask).take(sites)
        slices = Slices(np.moveaxis(mr, -1, 1).astype(np.float16), np.asarray(layout.spacing), np.array(0))
        kept = np.s_[*(slice(len(each)) for each in kept_slices(slices))]
        shares = None if layout.shares is None else np.asarray(layout.shares)[kept]
        chunks = predict_slices(networks, slices, np.array(chosen.nonzero(), np.int32), shares)
        return as_volumes(chunks, summary, sites[chosen], shape)

    def read(plane: int, networks: Sequence[Network], summary: Summary, sides: Sides | None = None) -> PyTree:
        order = np.array(PLANES[plane])
        planes, size, spacing = (
            mr.transpose(order[0], 3, *order[1:]),
            layout.size[order],
            layout.spacing[order],
        )
        count = layout.shares.shape[order[0]] if plane else len(planes)
        chosen = jnp.minimum(jnp.arange(count) * strides(layout.spacing)[order[0]], size[0] - 1)
        pixels = jnp.minimum(np.indices((1, *planes.shape[2:]), np.int32).reshape(3, -1).T, size - 1)

        # A slice at a time, since the features of all would take a thousand times the memory of the MR.
        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def summarised(seen: tuple[Array, Sides | None]) -> PyTree:
            own, sides = jax.tree.map(lambda each: each[None], seen)
            extent, shape = Extent(size, spacing), layout.frames[plane]
            found = [
                each.scan(*framed(each.view, own, extent, shape, at % 2 > 0))
                for at, each in enumerate(networks)
            ]
            return summary(read_slab(networks, found, extent, sides, pixels))

        rows = jax.lax.map(
            summarised, (planes[networks[0].view.neighbours(chosen, size[0], spacing[0])], sides)
        )
        return jax.tree.map(lambda each: each.reshape(count, *planes.shape[2:], *each.shape[2:]), rows)

    tables = [
        read(plane, [networks[plane % len(networks)]], tissues).transpose(*np.argsort(PLANES[plane]), 3)
        for plane in range(1, len(layout.frames))
    ]
    sides = Sides(tables[0], tables[1], layout.shares) if tables else None
    volumes = read(0, readers(networks, len(layout.frames)), summary, sides)
    index = jnp.moveaxis(jnp.indices(shape), 0, -1) - layout.axes[:, 3]
    z, x, y = jnp.moveaxis(jnp.clip(index @ layout.axes[:, :3], 0, layout.size - 1), -1, 0)
    return jax.tree.map(lambda volume: volume[z, x, y], volumes)
