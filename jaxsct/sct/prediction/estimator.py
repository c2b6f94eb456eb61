"""The half of a method that predicts."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsct.core.errors import InputError
from jaxsct.mixtures import Predictive, Voxels
from jaxsct.sct.features.inputs import Chunk, Inputs, Rows, local_chunks
from jaxsct.sct.features.local import local_features
from jaxsct.sct.prediction.open_air import OpenAir
from jaxsct.sct.scan import Scan

_CHUNKS_IN_FLIGHT = 4
"""They keep the cores busy while the host prepares the next."""

Summary = Callable[[Predictive], PyTree]
"""From the distributions of some voxels to arrays that have the voxels along their first axis."""


class Batch(eqx.Module):
    """What `Model.inputs` makes of some patients. Each keeps its own axes, and is padded at their ends."""

    mr: Float[Array | np.ndarray, "*patients i j k channels"]
    """Normalised, and rounded to half precision, which is finer than any scanner's noise."""
    mask: Bool[Array | np.ndarray, "*patients i j k"]
    """The voxels to predict."""
    open_air: OpenAir | None
    layout: PyTree
    """Whatever else the method needs."""


class Estimator(eqx.Module):
    """It gives the distribution of the CT in each voxel of a scan."""

    name: ClassVar[str]

    @classmethod
    def inputs(cls, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: Any) -> Inputs:
        """What the method needs to predict the voxels of `region`. By default their local features."""
        sites = np.flatnonzero(region).astype(np.int32)
        return Inputs(sites, Voxels(local_features(scan, sites, settings)))

    def regress(self, features: Rows) -> Predictive:
        """The distribution of the CT in each voxel, given its features. It is compiled with `jit`."""
        raise NotImplementedError(f"{type(self).__name__} must define regress or distributions")

    def distributions(self, inputs: Inputs) -> Iterator[Chunk]:
        """The distribution of the CT at `inputs.sites`, in their order and a chunk at a time."""
        return inputs.map_chunks(functools.partial(regressed, self), local_chunks(inputs))

    def layout(self, scan: Scan, region: Bool[np.ndarray, "x y z"], settings: Any) -> PyTree:
        """What `apply` needs of a patient besides the MR and the mask."""
        inputs, shape = self.inputs(scan, region, settings), scan.to_file(region).shape
        return inputs, scan.from_file(np.arange(region.size, dtype=np.int32).reshape(shape)).take(
            inputs.sites
        )

    def stack(self, layouts: Sequence[PyTree]) -> PyTree:
        """Several patients' layouts as one, for a method whose `apply` JAX can trace."""
        raise InputError(
            f"JAX cannot trace this {self.name} model's prediction of whole patients; use predict"
        )

    def apply(self, patient: Batch, summary: Summary) -> PyTree:
        """The `summary` of the voxels in the mask, as volumes. Elsewhere they may hold anything."""
        inputs, sites = patient.layout
        return as_volumes(self.distributions(inputs), summary, sites, patient.mask.shape)


def as_volumes(
    chunks: Iterable[Chunk], summary: Summary, sites: Int[np.ndarray, " voxels"], shape: tuple[int, ...]
) -> PyTree:
    """The summaries of the chunks at their flat `sites`, with zeros elsewhere."""
    waiting, volumes = deque[tuple[np.ndarray, PyTree]](), None

    def zeros(rows: Array) -> np.ndarray:
        return np.zeros((*shape, *rows.shape[1:]), rows.dtype)

    def store(own: np.ndarray, found: PyTree) -> None:
        for volume, rows in zip(jax.tree.leaves(volumes), jax.tree.leaves(found), strict=True):
            volume.reshape(-1, *rows.shape[1:])[own] = np.asarray(rows)[: len(own)]

    for rows, distribution in chunks:
        waiting.append((sites[rows], found := summary(distribution)))
        volumes = jax.tree.map(zeros, found) if volumes is None else volumes
        if len(waiting) > _CHUNKS_IN_FLIGHT:
            store(*waiting.popleft())
    for each in waiting:
        store(*each)
    return volumes


@eqx.filter_jit
def regressed(estimator: Estimator, features: Rows) -> Predictive:
    return estimator.regress(features)
