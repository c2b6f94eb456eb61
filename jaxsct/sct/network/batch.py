"""The network's prediction of whole patients as one pure function, for `jit`, `vmap` and `grad`."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.prediction import frame_shape, read_slab, scan_slab
from jaxsct.sct.network.views import Slices
from jaxsct.sct.patient import AIR_HU, OUTPUT_RANGE_HU, stack_volumes
from jaxsct.sct.scan import Scan


class Batch(eqx.Module):
    """What `Model.inputs` makes of some patients. Each keeps its own axes, and is padded at their ends."""

    mr: Float[Array | np.ndarray, "*patients i j k channels"]
    """Normalised."""
    mask: Bool[Array | np.ndarray, "*patients i j k"]
    """The voxels to predict."""
    axes: Int[Array | np.ndarray, "*patients 3 4"]
    """From a slice, row and column to the indices i, j and k."""
    size: Int[Array | np.ndarray, "*patients 3"]
    spacing: Float[Array | np.ndarray, "*patients 3"]
    """The number of slices, rows and columns, and their distances in mm."""
    largest: tuple[int, ...] = eqx.field(static=True)
    frame: tuple[int, int] = eqx.field(static=True)


class Moments(NamedTuple):
    """The mean and the SD of the CT in HU. Outside the mask they are -1000 and 0."""

    mean: Float[Array, "i j k"]
    sd: Float[Array, "i j k"]


def make_batch(network: Network, scans: Sequence[Scan], regions: Sequence[np.ndarray]) -> Batch:
    rows = []
    for scan, region in zip(scans, regions, strict=True):
        slices, mask = Slices.of(scan), scan.to_file(region)
        axis = int(slices.axis)
        mr = scan.to_file(np.moveaxis(slices.mr, (0, 1), (axis, 3))).astype(np.float32)
        axes = np.rint(np.linalg.solve(scan.file_affine, scan.affine))[
            :3, [axis, *np.delete(range(3), axis), 3]
        ]
        rows.append(
            (mr, mask, axes.astype(np.int32), np.array(slices.mr[:, 0].shape, np.int32), slices.spacing)
        )
    mr, mask, axes, size, spacing = zip(*rows, strict=True)
    frames = [frame_shape(network.view, n[1:], mm[1:], n[0]) for n, mm in zip(size, spacing, strict=True)]
    arrays = (
        stack_volumes(mr, 0),
        stack_volumes(mask, False),
        np.stack(axes),
        np.stack(size),
        np.stack(spacing),
    )
    return Batch(*arrays, tuple(np.max(size, 0).tolist()), tuple(np.max(frames, 0).tolist()))


def predict_moments(network: Network, patient: Batch) -> Moments:
    turn, origin, size, spacing = (
        jnp.asarray(each) for each in (patient.axes[:, :3], patient.axes[:, 3], patient.size, patient.spacing)
    )
    seen = network.view.neighbours(jnp.arange(patient.largest[0]), size[0], spacing[0])
    z, (x, y) = seen[..., None, None], np.indices(patient.largest[1:], np.int32, sparse=True)
    source = (row[0] * z + row[1] * x + row[2] * y + shift for row, shift in zip(turn, origin, strict=True))
    mr = jnp.asarray(patient.mr).at[tuple(source)].get(mode="clip", wrap_negative_indices=False)
    pixels = np.indices((1, *patient.largest[1:]), np.int32).reshape(3, -1).T

    # A slice at a time, since the features of all would take a thousand times the memory of the MR.
    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def moments(planes: Float[Array, "seen channels x y"]) -> Float[Array, "2 pixels"]:
        slab = scan_slab(network, planes[None], size[1:], spacing[1:], patient.frame)
        predictive = read_slab(network, slab, jnp.minimum(pixels, size - 1))
        return jnp.stack([jnp.clip(predictive.mean(), *OUTPUT_RANGE_HU), predictive.sd()])

    found = jax.lax.map(moments, jnp.moveaxis(mr, -1, 2)).swapaxes(0, 1).reshape(2, *patient.largest)
    index = jnp.moveaxis(jnp.indices(patient.mask.shape), 0, -1) - origin
    mean, sd = found[:, *jnp.moveaxis(jnp.clip(index @ turn, 0, size - 1), -1, 0)]
    return Moments(jnp.where(patient.mask, mean, AIR_HU), jnp.where(patient.mask, sd, 0))
