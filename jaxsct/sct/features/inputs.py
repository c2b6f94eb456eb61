"""What a method is told about some of a patient's voxels, and how they are predicted a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxsct.core.blocks import bucket
from jaxsct.core.cluster import on_local_devices
from jaxsct.mixtures import Predictive, Voxels
from jaxsct.sct.features.context import context_features
from jaxsct.sct.features.stencil import Stencil

_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**11, 2**16

Rows = Float[Array | np.ndarray, "voxels features"]


class Chunk(NamedTuple):
    rows: slice
    """Of `Inputs.sites`."""
    distribution: Predictive
    """Of those voxels, and then of any padding."""


class Inputs(NamedTuple):
    sites: Int[np.ndarray, " voxels"]
    """The voxels to predict, as flat indices of the scan."""
    local: Voxels | None = None
    """A row of features for each of them, with their lattice for a spatial model."""
    context: PyTree = None
    """Arrays that describe the whole scan, and serve any of its voxels."""

    def map_chunks(self, predict: Callable[..., Predictive], *arguments: Iterable[Rows]) -> Iterator[Chunk]:
        """`predict` of one chunk of each of the arguments after another, as `chunks` gives them."""
        for index, distribution in enumerate(map(predict, *arguments)):
            yield Chunk(slice(index * chunk_size(), (index + 1) * chunk_size()), distribution)


def chunk_size() -> int:
    """Voxels are predicted this many at a time, so that memory is small and every patient has one shape."""
    return jax.local_device_count() * (_CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK)


def chunks(rows: np.ndarray) -> Iterator[np.ndarray | Array]:
    """Each is divided among the devices. The last is filled up by repeating its rows."""
    size = chunk_size()
    for start in range(0, len(rows), size):
        chunk = rows[start : start + size]
        yield on_local_devices(
            chunk if len(chunk) == size else np.resize(chunk, (size, *rows.shape[1:])), split=True
        )


def local_chunks(inputs: Inputs) -> Iterator[Rows]:
    assert inputs.local is not None
    return chunks(np.asarray(inputs.local.values))


def context_chunks(inputs: Inputs, stencil: Stencil) -> Iterator[Rows]:
    context = on_local_devices(inputs.context, split=False)
    return (context_features(context, sites, stencil) for sites in chunks(inputs.sites))


def padded_to_bucket(voxels: Voxels) -> Voxels:
    return voxels.padded(bucket(max(len(voxels.values), _CPU_CHUNK), 2))
