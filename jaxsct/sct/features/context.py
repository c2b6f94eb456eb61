"""What surrounds a voxel, as hundreds of features for the gate and the trees.

Bone and air are both dark in MR, and only their surroundings tell them apart. A patient's MR is kept as
a pyramid of ever smoother maps, and a voxel's features are read from them along a fixed stencil: rings
that grow to the size of a head, and lines across the nearest skin. Features are never stored, so
training can turn, mirror, zoom and brighten the stencil afresh for every voxel that it draws.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

from jaxsct.core.blocks import bucket
from jaxsct.core.checks import aligned_zeros
from jaxsct.core.workers import in_threads
from jaxsct.sct.features.stencil import LEVELS_MM, SHAPE_LEVEL, Stencil, map_names
from jaxsct.sct.scan import Scan
from jaxsct.volumes.filters import Image, Spacing, smooth
from jaxsct.volumes.memory_order import bounding_box

_SURROUNDINGS_MM = 24.0
"""The maps are cropped this far outside the outline."""
_NEAR_SKIN = 0.3
"""The depth map's value at 8 mm. A local stencil is told no greater depth."""


class Context(NamedTuple):
    """A patient's maps, one after another in one array, so that patients share compiled code."""

    values: Float[np.ndarray | Array, " cells"]
    firsts: Int[np.ndarray | Array, " maps"]
    shapes: Int[np.ndarray | Array, "maps 3"]
    cell_mm: Float[np.ndarray | Array, "maps 3"]
    corner_mm: Float[np.ndarray | Array, "3"]
    """Where the maps begin in the scan."""
    axes: Int[np.ndarray | Array, "3"]
    """The scan's axes in the maps' order: a single slice always lies across the last."""
    scan_shape: Int[np.ndarray | Array, "3"]

    @classmethod
    def of(cls, scan: Scan) -> "Context":
        shape = scan.depth.shape
        axes = np.argsort(np.array(shape) == 1, stable=True)
        box = bounding_box(scan.depth > -_SURROUNDINGS_MM)
        spacing = scan.spacing[axes]
        # The root spreads out the dark values, among which bone and air must be told apart.
        roots = [np.sqrt(channel[box].transpose(axes)) for channel in scan.mr]
        maps = _maps(roots, scan.depth[box].transpose(axes), spacing)
        images, cells = zip(*(maps[name] for name in map_names(len(roots))), strict=True)
        return cls(
            _joined(images),
            np.cumsum([0] + [image.size for image in images[:-1]], dtype=np.int32),
            np.array([image.shape for image in images], np.int32),
            np.array(cells, np.float32),
            (np.array([side.start for side in box])[axes] * spacing).astype(np.float32),
            axes.astype(np.int32),
            np.array(shape, np.int32),
        )


Map = tuple[np.ndarray, Spacing]


def _joined(images: Sequence[np.ndarray]) -> Float[np.ndarray, " cells"]:
    """Padded to a power of two, with pages that are never touched; aligned, so that JAX need not copy it."""
    cells = sum(image.size for image in images)
    size = bucket(cells)
    values = aligned_zeros(size, np.float16)
    np.concatenate([image.ravel() for image in images], out=values[:cells])
    return values


def _maps(roots: list[Image], depth: Image, spacing: Spacing) -> dict[tuple[str, int], Map]:
    """Each is centred and scaled to about unit size, and kept in half precision."""
    brightness = np.mean(roots, axis=0)
    sources = {f"mr{channel}": (root - 0.7) * 3 for channel, root in enumerate(roots)}
    sources["texture"] = np.abs(brightness - smooth(brightness, LEVELS_MM[1], spacing)) * 25 - 1
    sources["depth"] = np.arcsinh(depth / 4) * 0.7 - 0.7

    def pyramid(name: str) -> dict[tuple[str, int], Map]:
        levels = enumerate(_levels(sources[name], spacing))
        return {(name, level): (image.astype(np.float16), cell) for level, (image, cell) in levels}

    maps = {name: image for part in in_threads(pyramid, sources) for name, image in part.items()}
    coarse_depth, cell = list(_levels(depth, spacing, SHAPE_LEVEL + 1))[-1]
    for name, vectors in ("normal", _inward(coarse_depth, cell)), ("position", _position(coarse_depth, cell)):
        maps |= {
            (name + axis, SHAPE_LEVEL): (vectors[i].astype(np.float16), cell) for i, axis in enumerate("xyz")
        }
    return maps


def _levels(image: Image, spacing: Spacing, count: int = len(LEVELS_MM)) -> Iterator[Map]:
    """Each level is smoothed from the last, and thinned along the axes on which it has become smooth."""
    yield image, spacing
    for finer, sd in itertools.pairwise(LEVELS_MM[:count]):
        strides = np.maximum(0.9 * sd // spacing, 1).astype(int)
        image = smooth(image, (sd**2 - finer**2) ** 0.5, spacing, strides)
        spacing = spacing * strides
        yield image, spacing


def _inward(depth: Image, spacing: Spacing) -> Float[np.ndarray, "3 x y z"]:
    """The depth's gradient: the unit normal near the skin, and shorter where no one skin is nearest."""
    slopes = [
        np.gradient(depth, spacing[axis], axis=axis) if side > 1 else np.zeros_like(depth)
        for axis, side in enumerate(depth.shape)
    ]
    return np.stack(slopes)


def _position(depth: Image, spacing: Spacing) -> Float[np.ndarray, "3 x y z"]:
    """From the centre of the nearest connected part of the body, in units of 6 cm."""
    body = depth >= min(depth.max(), 0)
    labels = np.zeros(body.shape, np.int32)
    ndimage.label(body, output=labels)
    centres = np.array(ndimage.center_of_mass(body, labels, range(1, labels.max() + 1)))
    nearest = np.zeros((3, *body.shape), np.int32)
    ndimage.distance_transform_edt(
        ~body, spacing, return_distances=False, return_indices=True, indices=nearest
    )
    offsets = np.moveaxis(np.indices(body.shape), 0, -1) - centres[labels[tuple(nearest)] - 1]
    return np.moveaxis(offsets * spacing / 60, -1, 0)


@eqx.filter_jit
def context_features(
    context: Context, sites: Int[Array | np.ndarray, " voxels"], stencil: Stencil
) -> Float[Array, "voxels features"]:
    """The features at flat indices of the scan."""
    columns, context = stencil.columns(), jax.tree.map(jnp.asarray, context)
    indices = jnp.stack(jnp.unravel_index(sites, tuple(context.scan_shape)))[context.axes]
    centres = (indices * context.cell_mm[0, :, None] - context.corner_mm[:, None])[..., None]
    inward = _read(context, stencil.normal_maps(), centres).T[..., None]
    across, along = _skin_frame(inward * np.array([1, 1, not stencil.planar])[:, None, None])
    frame = jnp.stack(
        jnp.broadcast_arrays(*jnp.eye(3)[..., None, None], across, along, jnp.cross(across, along, axis=0))
    )
    # Without the barrier, XLA computes a voxel's frame again for each of its features.
    frame, centres = jax.lax.optimization_barrier((frame, centres))
    used = [axis for axis in range(6) if columns.offsets[axis].any()]
    values = _read(
        context,
        columns.maps,
        [centres[i] + sum(frame[a, i] * columns.offsets[a] for a in used) for i in range(3)],
    )
    return values if stencil.wide else jnp.where(columns.depth, jnp.minimum(values, _NEAR_SKIN), values)


def _read(context: Context, maps: Int[np.ndarray, " columns"], points_mm: Array | list[Array]) -> Array:
    """Each column's map, at the cell nearest to its point; beyond a map's edge, at the edge."""
    flat = 0
    for axis in range(3):
        length = context.shapes[maps, axis]
        cell = points_mm[axis] * (1 / context.cell_mm[maps, axis]) + 0.499
        flat = flat * length + jnp.clip(cell, 0, length - 1).astype(jnp.int32)
    chosen = jnp.asarray(context.values).at[flat + context.firsts[maps]]
    return chosen.get(mode="promise_in_bounds", wrap_negative_indices=False).astype(jnp.float32)


def _skin_frame(inward: Float[Array, "3 ..."]) -> tuple[Float[Array, "3 ..."], Float[Array, "3 ..."]]:
    """Unit vectors across the skin, and along it in the axial plane."""
    inward = inward.at[1].add(1e-4)
    along = jnp.stack([-inward[1], inward[0], jnp.zeros_like(inward[0])])
    across, along = (vector * jax.lax.rsqrt((vector**2).sum(0) + 1e-20) for vector in (inward, along))
    return across, along
