"""EM on more voxels than one device holds: over all devices and processes, and a shard at a time.

No chain or neighbourhood crosses from one part of the data to another, so the parts' E-steps add up
exactly. Each step of the loop is handed that sum, and makes the M-step from it.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int, PRNGKeyArray

from jaxsct.core.blocks import bucket
from jaxsct.core.cluster import AXIS, device_mesh, join_shards, largest
from jaxsct.core.errors import InputError
from jaxsct.core.loop import Result, drive
from jaxsct.core.workers import one_ahead
from jaxsct.mixtures.em import WIDE_VECTORS, State, checked, conclude, reported, to_fit
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.base import Blocks, Expectation
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels

Keep = Callable[[Any], Callable[[], Any]]
"""Stores a pytree of NumPy arrays, perhaps on disk, and returns the function that fetches it."""
_SPLIT = PartitionSpec(AXIS)


def fit_shards(
    model: Mixture,
    parts: Sequence[Data],
    *,
    max_steps: int = 100,
    tol: float = 1e-5,
    key: PRNGKeyArray | None = None,
    shard_voxels: int = 2**21,
    keep: Keep = lambda tree: lambda: tree,
    callback: Callable[[Result[Mixture]], None] | None = None,
    resume: Result[Mixture] | None = None,
) -> Result[Mixture]:
    """`fit` to all the parts, such as patients, on every device of every process.

    Each process gives its own parts, and the same model. They are packed, whole, into shards of about
    `shard_voxels`. If there are more shards than devices, they wait with `keep` and are streamed.
    `callback` sees the result so far after each step; passing that as `resume` goes on from there.
    """
    start = jax.device_get(model if resume is None else resume.value)
    start = to_fit(start, parts[0]) if len(parts) else start
    rounds = _Rounds(start, parts, key, shard_voxels, keep)
    history = np.zeros(0) if resume is None else np.asarray(resume.history)[: int(resume.steps)]
    state = State.after(start, history)
    result = drive(
        conclude,
        state,
        lambda so_far: rounds.expect(so_far.value.model, int(so_far.steps)),
        max_steps=max_steps,
        tol=tol,
        callback=callback and (lambda so_far: callback(so_far.with_value(so_far.value.model))),
        resume=resume and resume.with_value(state),
        name="EM",
    )
    return reported(result)


class _Rounds:
    """The data in rounds, each of one shard for every device, and what a sampler keeps of each round."""

    def __init__(
        self, model: Mixture, parts: Sequence[Data], key: PRNGKeyArray | None, shard_voxels: int, keep: Keep
    ) -> None:
        devices = jax.local_device_count()
        found = (checked(model, part, key)[0] for part in parts)
        outlines = [(len(voxels.values), voxels.missing) for voxels in found]
        lengths = [length for length, _ in outlines]
        self._missing = bool(largest(any(missing for _, missing in outlines)))
        if largest(not lengths):
            raise InputError("each process needs at least one part of the data")
        rounds = largest(-(-sum(lengths) // (devices * shard_voxels)))
        shards = (_arrange(model, shard) for shard in _pack(parts, lengths, rounds * devices, self._missing))
        if rounds == 1:
            resident = join_shards(list(shards))
            self._fetch = [lambda: resident]
        else:
            kept = [keep(jax.device_get(list(itertools.islice(shards, devices)))) for _ in range(rounds)]
            self._fetch = [lambda fetch=fetch: join_shards(fetch()) for fetch in kept]
        self._warm: list[Any] = [None] * rounds
        self._key = np.asarray(jax.random.key_data(jax.random.key(0) if key is None else key))

    def expect(self, model: Mixture, step: int) -> Expectation:
        model, mesh, sums = jax.device_get(model), device_mesh(), []
        for index, loading in enumerate(one_ahead(operator.call, self._fetch)):
            blocks = loading.result()
            if self._warm[index] is None and model.prior.samples:
                self._warm[index] = _start(mesh, self._missing, model, blocks)
            place = np.array(step * len(self._warm) + index, np.int32)
            expectation, self._warm[index] = _expect(
                mesh, self._missing, model, blocks, self._warm[index], self._key, place
            )
            sums.append(jax.device_get(expectation))
        return jax.tree.map(lambda *terms: np.asarray(np.sum(terms, 0, float), terms[0].dtype), *sums)


def _pack(parts: Sequence[Data], lengths: Sequence[int], count: int, missing: bool) -> Iterator[Voxels]:
    """So many shards of one size, with the parts in their order."""
    places = ((np.cumsum(lengths) - np.divide(lengths, 2)) * count / sum(lengths)).astype(int)
    size = bucket(largest(int(np.bincount(places, lengths).max())), 4)
    for place in range(count):
        members = [parts[index] for index in np.flatnonzero(places == place).tolist()]
        shard = (
            Voxels.concatenate(members) if members else as_voxels(parts[0]).subset(np.arange(lengths[0]) == 0)
        )
        yield Voxels(shard.values, shard.weights * bool(members), shard.lattice, missing).padded(size)


@eqx.filter_jit
def _arrange(model: Mixture, voxels: Voxels) -> Blocks:
    return model.prior.arrange(model.conform(voxels))


@jax.jit(static_argnums=(0, 1))
def _start(mesh: Mesh, missing: bool, model: Mixture, blocks: Blocks) -> Any:
    start = functools.partial(model.prior.start, model.density(missing))
    return jax.shard_map(start, mesh=mesh, in_specs=_SPLIT, out_specs=_SPLIT, check_vma=False)(blocks)


@jax.jit(static_argnums=(0, 1), compiler_options=WIDE_VECTORS)
def _expect(
    mesh: Mesh, missing: bool, model: Mixture, blocks: Blocks, warm: Any, key: Array, place: Int[Array, ""]
) -> tuple[Expectation, Any]:
    @jax.shard_map(mesh=mesh, in_specs=_SPLIT, out_specs=(PartitionSpec(), _SPLIT), check_vma=False)
    def on_each(blocks: Blocks, warm: Any) -> tuple[Expectation, Any]:
        own = jax.random.fold_in(jax.random.wrap_key_data(key), place * mesh.size + jax.lax.axis_index(AXIS))
        expectation, warm = model.prior.expect(model.density(missing), blocks, warm, own)
        return jax.lax.psum(expectation, AXIS), warm

    return on_each(blocks, warm)
