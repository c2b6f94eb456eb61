"""The network's prediction of a whole patient, from arrays on their own axes that JAX may be tracing."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxsct.core.tracing import array_module
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.prediction import frame_shape, predict_slices, read_slab, scan_slab
from jaxsct.sct.network.views import Slices, View, slicing_axis
from jaxsct.sct.prediction.estimator import Batch, Summary, as_volumes
from jaxsct.sct.scan import Scan


class Layout(eqx.Module):
    """How the slices that the network reads lie in a patient's arrays."""

    axes: Int[Array | np.ndarray, "*patients 3 4"]
    """From a slice, row and column to the indices i, j and k."""
    size: Int[Array | np.ndarray, "*patients 3"]
    spacing: Float[Array | np.ndarray, "*patients 3"]
    """The number of slices, rows and columns, and their distances in mm."""
    largest: tuple[int, ...] = eqx.field(static=True)
    frame: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, scan: Scan, view: View) -> Self:
        axis = slicing_axis(scan.depth.shape)
        order = [axis, *np.delete(range(3), axis)]
        axes = np.rint(np.linalg.solve(scan.file_affine, scan.affine))[:3, [*order, 3]].astype(np.int32)
        size, spacing = np.array(scan.depth.shape, np.int32)[order], scan.spacing[order].astype(np.float32)
        return cls(
            axes, size, spacing, tuple(size.tolist()), frame_shape(view, size[1:], spacing[1:], size[0])
        )

    @classmethod
    def stack(cls, layouts: Sequence[Self]) -> Self:
        axes, size, spacing = map(np.stack, zip(*map(jax.tree.leaves, layouts), strict=True))
        frame = np.max([each.frame for each in layouts], 0)
        return cls(axes, size, spacing, tuple(size.max(0).tolist()), tuple(frame.tolist()))


def predict_whole(network: Network, patient: Batch, summary: Summary) -> PyTree:
    """Only the loop differs under a trace. The host's skips the voxels outside the mask."""
    layout, shape, xp = patient.layout, patient.mask.shape, array_module(network, patient)
    size = tuple(layout.size.tolist()) if xp is np else layout.largest
    steps = xp.asarray([shape[1] * shape[2], shape[2], 1], "int32") @ layout.axes
    z, x, y = np.ix_(*(np.arange(side, dtype=np.int32) for side in size))
    sites = steps[0] * z + steps[1] * x + steps[2] * y + steps[3]
    mr = xp.moveaxis(
        xp.asarray(patient.mr).reshape(-1, patient.mr.shape[-1]).take(sites, 0, mode="clip"), -1, 1
    )
    if xp is np:
        chosen = np.flatnonzero(np.asarray(patient.mask).take(sites))
        slices = Slices(mr.astype(np.float16), np.asarray(layout.spacing), np.array(0))
        return as_volumes(predict_slices(network, slices, chosen), summary, sites.take(chosen), shape)

    seen = network.view.neighbours(jnp.arange(size[0]), layout.size[0], layout.spacing[0])
    pixels = jnp.minimum(np.indices((1, *size[1:]), np.int32).reshape(3, -1).T, layout.size - 1)

    # A slice at a time, since the features of all would take a thousand times the memory of the MR.
    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def summarised(planes: Float[Array, "seen channels x y"]) -> PyTree:
        slab = scan_slab(network, planes[None], layout.size[1:], layout.spacing[1:], layout.frame)
        return summary(read_slab(network, slab, pixels))

    index = jnp.moveaxis(jnp.indices(shape), 0, -1) - layout.axes[:, 3]
    z, x, y = jnp.moveaxis(jnp.clip(index @ layout.axes[:, :3], 0, layout.size - 1), -1, 0)
    return jax.tree.map(lambda rows: rows[z, x * size[2] + y], jax.lax.map(summarised, mr[seen]))
