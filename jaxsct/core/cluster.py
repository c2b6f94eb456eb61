"""Moving arrays between the processes and devices of one job. With one of each, nothing moves."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, PyTree

from jaxsct.core.blocks import bucket

AXIS = "devices"


def device_mesh() -> Mesh:
    """Every device of every process, along one axis."""
    return Mesh(np.array(jax.devices()), (AXIS,), axis_types=(AxisType.Auto,))


def on_local_devices(tree: PyTree, *, split: bool) -> PyTree:
    """With each leaf's rows divided among this process's devices, or else whole on each."""
    if jax.local_device_count() == 1:
        return tree if split else jax.device_put(tree)
    mesh = Mesh(np.array(jax.local_devices()), (AXIS,), axis_types=(AxisType.Auto,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(AXIS if split else None)))


def is_mine(index: int) -> bool:
    """Whether this process takes that one of a list of things, such as patients."""
    return index % jax.process_count() == jax.process_index()


def gather(own: Mapping[int, Sequence[Any]]) -> list[list[np.ndarray]]:
    """The arrays that all processes hold, of any shapes, in the order of their keys."""
    if jax.process_count() == 1:
        return [[np.asarray(array) for array in own[key]] for key in sorted(own)]
    named = {f"{key} {place}": array for key, arrays in own.items() for place, array in enumerate(arrays)}
    np.savez(packed := io.BytesIO(), allow_pickle=False, **named)
    sizes = np.asarray(multihost_utils.process_allgather(np.int32(packed.tell()))).tolist()
    padded = packed.getvalue().ljust(bucket(max(sizes)))
    everyone = np.asarray(multihost_utils.process_allgather(np.frombuffer(padded, np.uint8)))
    found: dict[int, list[np.ndarray]] = {}
    for row, size in zip(everyone, sizes, strict=True):
        for name, array in np.load(io.BytesIO(row[:size].tobytes())).items():
            found.setdefault(int(name.split()[0]), []).append(array)
    return [found[key] for key in sorted(found)]


def largest(count: int) -> int:
    """Of each process's count."""
    return max(int(each) for (each,) in gather({jax.process_index(): [count]}))


def join_shards(parts: Sequence[PyTree]) -> PyTree:
    """From a pytree for each local device, one whose leaves are split along axis 0 over all devices."""
    sharding = NamedSharding(device_mesh(), PartitionSpec(AXIS))

    def join(*leaves: ArrayLike) -> Array:
        local = jax.device_put(list(leaves), jax.local_devices(), may_alias=False)
        shape = jax.device_count() * len(local[0]), *local[0].shape[1:]
        return jax.make_array_from_single_device_arrays(shape, sharding, local)

    return jax.tree.map(join, *parts)


def split_rows(rows: np.ndarray) -> Array | np.ndarray:
    """Rows that every process holds, divided among all devices; rows of zeros make up equal shares."""
    if jax.device_count() == 1:
        return rows
    rows = np.pad(rows, [(0, -len(rows) % jax.device_count())] + [(0, 0)] * (rows.ndim - 1))
    sharding = NamedSharding(device_mesh(), PartitionSpec(AXIS))
    return jax.make_array_from_callback(rows.shape, sharding, rows.__getitem__)
