"""The data of a mixture: values, their weights and the lattice on which they lie."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Real, Shaped

from jaxsct.core.checks import floats
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.lattice import Lattice, Order, build_lattice


class Voxels(eqx.Module):
    """A list of voxels. One of weight 0 counts for nothing, whatever its values."""

    values: Float[Array | np.ndarray, "voxels channels"]
    weights: Float[Array | np.ndarray, " voxels"]
    lattice: Lattice | None

    def __init__(
        self,
        values: Real[ArrayLike, "voxels channels"],
        weights: Real[ArrayLike, " voxels"] | None = None,
        lattice: Lattice | None = None,
    ) -> None:
        self.values, self.lattice = floats(values), lattice
        if self.values.ndim != 2 or not self.values.size:
            raise InputError(f"data must have the shape [voxels, channels], not {list(self.values.shape)}")
        if self.values.dtype.kind == "c":
            raise InputError("a mixture's data must be real; give real and imaginary parts as two channels")
        self.weights = floats(np.ones(len(self.values), self.values.dtype) if weights is None else weights)
        if self.weights.shape != self.values.shape[:1]:
            raise InputError(
                f"{len(self.values)} voxels need one weight each, not {list(self.weights.shape)}"
            )

    @classmethod
    def from_volume(
        cls,
        values: Real[ArrayLike, "x y z channels"],
        mask: Shaped[ArrayLike, "x y z"] | None = None,
        *,
        order: Order = "hilbert",
        neighbourhood: int = 6,
    ) -> "Voxels":
        """The voxels inside the mask in curve order, with their chains and neighbours."""
        volume = floats(values)
        if volume.ndim != 4:
            raise InputError(f"a volume must have the shape [x, y, z, channels], not {list(volume.shape)}")
        inside = np.ones(volume.shape[:3], bool) if mask is None else floats(mask) > 0.5
        if inside.shape != volume.shape[:3]:
            raise InputError(f"the mask has the shape {inside.shape}, but the volume {volume.shape[:3]}")
        if is_concrete(inside) and not inside.any():
            raise InputError("the mask is empty")
        lattice = build_lattice(inside, order, neighbourhood)
        xp: Any = np if is_concrete(volume, inside) else jnp
        rows = xp.take(xp.asarray(volume).reshape(-1, volume.shape[-1]), lattice.sites, axis=0)
        return cls(rows, inside.reshape(-1)[lattice.sites], lattice)

    def to_volume(
        self, rows: Shaped[ArrayLike, "voxels *rest"], shape: tuple[int, ...], fill: float = 0
    ) -> Shaped[Array, "x y z *rest"]:
        """Put something known of each voxel, such as its label, back where `from_volume` found it."""
        if self.lattice is None:
            raise InputError("these voxels do not come from a volume: use Voxels.from_volume")
        rows, size = jnp.asarray(rows), math.prod(shape)
        sites = jnp.where(self.weights > 0, self.lattice.sites, size)
        flat = jnp.full((size, *rows.shape[1:]), fill, rows.dtype).at[sites].set(rows, mode="drop")
        return flat.reshape(*shape, *rows.shape[1:])

    def padded(self, size: int) -> "Voxels":
        """With voxels of weight 0 added, so that data of different sizes share compiled code."""
        extra = size - len(self.values)
        lattice = self.lattice and self.lattice.padded(size)
        return Voxels(np.pad(self.values, [(0, extra), (0, 0)]), np.pad(self.weights, (0, extra)), lattice)

    def subset(self, kept: Bool[np.ndarray, " voxels"]) -> "Voxels":
        if kept.all():
            return self
        return Voxels(self.values[kept], self.weights[kept], self.lattice and self.lattice.subset(kept))

    @staticmethod
    def concatenate(parts: Sequence["Voxels"]) -> "Voxels":
        """Several patients as one data set, for one model. No chain joins two lattices."""
        lattices = [part.lattice for part in parts if part.lattice is not None]
        return Voxels(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.weights for part in parts]),
            Lattice.concatenate(lattices) if len(lattices) == len(parts) else None,
        )

    @staticmethod
    def stack(parts: Sequence["Voxels"]) -> "Voxels":
        """Several patients padded to one size along a leading axis, for `vmap`."""
        size = max(len(part.values) for part in parts)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *(part.padded(size) for part in parts))


Data = Voxels | Real[Array | np.ndarray, "voxels channels"]
"""A plain array has unit weights, and is one sequence to an HMM."""


def as_voxels(data: Data, channels: int | None = None) -> Voxels:
    """The data as `Voxels`, refused if no model, or none of so many channels, could use it."""
    voxels = data if isinstance(data, Voxels) else Voxels(data)
    if voxels.values.ndim != 2:
        raise InputError("stacked voxels must be mapped over, with jax.vmap, or joined by Voxels.concatenate")
    if channels not in (None, voxels.values.shape[1]):
        raise InputError(f"the model expects {channels} channels, but the data has {voxels.values.shape[1]}")
    if is_concrete(voxels):
        values, weights = np.asarray(voxels.values), np.asarray(voxels.weights)
        if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise InputError("voxel weights must be finite and not negative, and at least one positive")
        if not np.isfinite(values).all() and (bad := np.sum(~np.isfinite(values).all(1) & (weights > 0))):
            raise InputError(
                f"the data holds NaN or infinity in {bad} voxels; mask them or give them weight 0"
            )
    return voxels
