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
from jaxsct.core.tracing import array_module, is_concrete
from jaxsct.lattice import Lattice, Order, build_lattice


class Voxels(eqx.Module):
    """A list of voxels. One of weight 0 counts for nothing, whatever its values.

    With `missing=True`, a NaN is a channel that was not measured in that voxel, and is marginalised out.
    So are the masked entries of a NumPy masked array.
    """

    values: Float[Array | np.ndarray, "voxels channels"]
    weights: Float[Array | np.ndarray, " voxels"]
    lattice: Lattice | None
    missing: bool = eqx.field(static=True)

    def __init__(
        self,
        values: Real[ArrayLike, "voxels channels"],
        weights: Real[ArrayLike, " voxels"] | None = None,
        lattice: Lattice | None = None,
        missing: bool = False,
    ) -> None:
        self.values, self.lattice, self.missing = _filled(values, np.nan), lattice, missing
        if self.values.ndim != 2 or not self.values.size:
            raise InputError(f"data must have the shape [voxels, channels], not {list(self.values.shape)}")
        if self.values.dtype.kind == "c":
            raise InputError("a mixture's data must be real; give real and imaginary parts as two channels")
        self.weights = (
            np.ones(len(self.values), self.values.dtype) if weights is None else _filled(weights, 0)
        )
        if self.weights.shape != self.values.shape[:1]:
            raise InputError(
                f"{len(self.values)} voxels need one weight each, not {list(self.weights.shape)}"
            )
        if isinstance(values, np.ma.MaskedArray):
            hidden = np.ma.getmaskarray(values)
            self.weights = self.weights * ~hidden.all(1)
            self.missing = missing or bool((hidden.any(1) != hidden.all(1)).any())

    @classmethod
    def from_volume(
        cls,
        values: Real[ArrayLike, "x y z channels"],
        mask: Shaped[ArrayLike, "x y z"] | None = None,
        *,
        order: Order = "hilbert",
        neighbourhood: int = 6,
        missing: bool = False,
    ) -> "Voxels":
        """The voxels inside the mask in curve order, with their chains and neighbours."""
        volume = _filled(values, np.nan)
        if volume.ndim != 4:
            raise InputError(f"a volume must have the shape [x, y, z, channels], not {list(volume.shape)}")
        inside = np.ones(volume.shape[:3], bool) if mask is None else _filled(mask, 0) > 0.5
        if inside.shape != volume.shape[:3]:
            raise InputError(f"the mask has the shape {inside.shape}, but the volume {volume.shape[:3]}")
        if is_concrete(inside) and not inside.any():
            raise InputError("the mask is empty")
        lattice = build_lattice(inside, order, neighbourhood)
        xp = array_module(volume, inside)
        rows = xp.take(xp.asarray(volume).reshape(-1, volume.shape[-1]), lattice.sites, axis=0)
        if isinstance(values, np.ma.MaskedArray):
            rows = np.ma.masked_where(
                np.ma.getmaskarray(values).reshape(-1, rows.shape[1])[lattice.sites], rows
            )
        return cls(rows, inside.reshape(-1)[lattice.sites], lattice, missing)

    @property
    def features(self) -> "Voxels":
        """The same voxels without their first channel, the CT: what `Mixture.regress` takes."""
        return Voxels(self.values[:, 1:], self.weights, self.lattice, self.missing)

    @property
    def spatial(self) -> bool:
        """Whether the voxels come from a volume, and so know their neighbours."""
        return self.lattice is not None and self.lattice.spatial

    @property
    def _chains(self) -> Lattice:
        return self.lattice or Lattice.sequence(len(self.values))

    def to_volume(
        self, rows: Shaped[ArrayLike, "voxels *rest"], shape: tuple[int, ...], fill: float = 0
    ) -> Shaped[Array, "x y z *rest"]:
        """Put something known of each voxel, such as its label, back where `from_volume` found it."""
        if not self.spatial:
            raise InputError("these voxels do not come from a volume: use Voxels.from_volume")
        rows, size = jnp.asarray(rows), math.prod(shape)
        sites = jnp.where(self.weights > 0, self._chains.sites, size)
        flat = jnp.full((size, *rows.shape[1:]), fill, rows.dtype).at[sites].set(rows, mode="drop")
        return flat.reshape(*shape, *rows.shape[1:])

    def padded(self, size: int) -> "Voxels":
        """With voxels of weight 0 added, so that data of different sizes share compiled code."""
        extra, xp = size - len(self.values), array_module(self)
        values, weights = xp.pad(self.values, [(0, extra), (0, 0)]), xp.pad(self.weights, (0, extra))
        return Voxels(values, weights, self._chains.padded(size), self.missing)

    def subset(self, kept: Bool[np.ndarray, " voxels"]) -> "Voxels":
        """Only the voxels that are kept. A chain breaks where one is left out."""
        if kept.all():
            return self
        return Voxels(self.values[kept], self.weights[kept], self._chains.subset(kept), self.missing)

    @staticmethod
    def concatenate(parts: Sequence["Data"]) -> "Voxels":
        """Several patients or sequences, of any lengths, as one data set. No chain joins two of them."""
        voxels, xp = _alike(parts), array_module(parts)
        return Voxels(
            xp.concatenate([part.values for part in voxels]),
            xp.concatenate([part.weights for part in voxels]),
            Lattice.concatenate([part._chains for part in voxels]),
            voxels[0].missing,
        )

    @staticmethod
    def stack(parts: Sequence["Data"]) -> "Voxels":
        """Several patients padded to one size along a leading axis, for `vmap`."""
        voxels, xp = _alike(parts), array_module(parts)
        size = max(len(part.values) for part in voxels)
        return jax.tree.map(lambda *leaves: xp.stack(leaves), *(part.padded(size) for part in voxels))


Data = Voxels | Real[Array | np.ndarray, "voxels channels"]
"""A plain array has unit weights, and is one sequence to an HMM."""


def is_volume(data: Data) -> bool:
    return isinstance(data, Voxels) and data.spatial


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
        if not np.isfinite(values).all():
            faulty = np.isinf(values) if voxels.missing else ~np.isfinite(values)
            if count := np.sum(faulty.any(1) & (weights > 0)):
                raise InputError(
                    f"the data holds NaN or infinity in {count} voxels; to leave those values out, "
                    "pass numpy.ma.masked_invalid(data)"
                )
    return voxels


def _filled(values: Any, fill: float) -> Any:
    """As floats, with `fill` for the masked entries of a masked array."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), fill, floats(values.data))
    return floats(values)


def _alike(parts: Sequence[Data]) -> list[Voxels]:
    """As `Voxels` that agree on whether NaN is allowed."""
    voxels = [part if isinstance(part, Voxels) else Voxels(part) for part in parts]
    if len(channels := {part.values.shape[1] for part in voxels}) != 1:
        raise InputError(f"the parts need one number of channels, but have {sorted(channels)}")
    missing = any(part.missing for part in voxels)
    return [Voxels(part.values, part.weights, part.lattice, missing) for part in voxels]
