"""What a method is told about some of a patient's voxels, in training and in prediction alike."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsct.core.blocks import bucket
from jaxsct.core.cluster import on_local_devices
from jaxsct.lattice import build_lattice
from jaxsct.mixtures import Voxels
from jaxsct.sct.features.context import Context
from jaxsct.sct.features.local import local_features
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Settings

_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**11, 2**16


class Inputs(NamedTuple):
    sites: Int[np.ndarray, " voxels"]
    """Flat indices of the scan."""
    local: Voxels | None
    """For a mixture: the features, and the lattice if it is a spatial one."""
    context: Context | None
    """For the gate and the trees."""

    @classmethod
    def of(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: Settings) -> "Inputs":
        lattice = (
            build_lattice(region, settings.order, settings.neighbourhood) if is_spatial(settings) else None
        )
        sites = np.flatnonzero(region).astype(np.int32) if lattice is None else np.asarray(lattice.sites)
        local = (
            None
            if settings.method == "gated"
            else Voxels(local_features(scan, sites, settings), None, lattice)
        )
        return cls(sites, local, Context.of(scan) if uses_context(settings) else None)


def is_spatial(settings: Settings) -> bool:
    return settings.method in ("hmm", "hmrf")


def uses_context(settings: Settings) -> bool:
    return settings.method in ("gated", "rgmm")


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


def padded_to_bucket(voxels: Voxels) -> Voxels:
    return voxels.padded(bucket(max(len(voxels.values), _CPU_CHUNK), 2))
