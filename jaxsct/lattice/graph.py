"""The masked voxels of a grid as a graph: their chains, their neighbours and their codings."""

import itertools
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsct.core.errors import InputError
from jaxsct.core.tracing import array_module, is_concrete
from jaxsct.lattice.curves import Order, curve

NO_NEIGHBOUR = -1
_CODINGS = {6: 2, 26: 8}
_OFFSETS = sorted(itertools.product((-1, 0, 1), repeat=3), key=np.count_nonzero)[1:]  # faces first


class Lattice(eqx.Module):
    """Where a list of voxels lies. It holds no grid shape, so lattices of any grids join and stack."""

    sites: Int[Array | np.ndarray, " voxels"]
    """The flat index of each voxel in its own volume."""
    starts: Bool[Array | np.ndarray, " voxels"]
    """True where a chain begins: the voxel shares no face with the one before it."""
    neighbours: Int[Array | np.ndarray, "voxels neighbours"]
    """Positions in this list; -1 where the neighbour is outside the mask."""
    coding: Int[Array | np.ndarray, " voxels"]
    """No two voxels of one coding are neighbours."""

    @classmethod
    def sequence(cls, length: int) -> "Lattice":
        """One chain that lies in no volume, so that its voxels have no neighbours."""
        places = np.arange(length, dtype=np.int32)
        return cls(places, places == 0, np.zeros((length, 0), np.int32), np.zeros(length, np.int8))

    @property
    def spatial(self) -> bool:
        """Whether the voxels come from a volume, and not from plain sequences."""
        return self.neighbours.shape[-1] > 0

    @property
    def codings(self) -> int:
        return _CODINGS[self.neighbours.shape[-1]]

    def padded(self, size: int) -> "Lattice":
        """With isolated voxels added at the end, whose sites lie beyond any volume."""
        extra = size - len(self.sites)
        padding = Lattice(
            np.full(extra, np.iinfo(np.int32).max, np.int32),
            np.ones(extra, bool),
            np.full((extra, self.neighbours.shape[-1]), NO_NEIGHBOUR, np.int32),
            np.zeros(extra, np.int8),
        )
        return Lattice.concatenate([self, padding])

    def subset(self, kept: Bool[np.ndarray, " voxels"]) -> "Lattice":
        """The voxels that are left out are no one's neighbours, and chains break at them."""
        places = np.append(np.where(kept, np.cumsum(kept) - 1, NO_NEIGHBOUR), NO_NEIGHBOUR).astype(np.int32)
        starts = self.starts | ~np.roll(kept, 1)
        return Lattice(self.sites[kept], starts[kept], places[self.neighbours[kept]], self.coding[kept])

    @staticmethod
    def concatenate(lattices: Sequence["Lattice"]) -> "Lattice":
        """One lattice in which no chain and no neighbourhood crosses from one part to another."""
        xp, sides = array_module(lattices), {part.neighbours.shape[-1] for part in lattices}
        if len(sides - {0}) > 1:
            raise InputError("lattices with 6 and with 26 neighbours cannot be joined")
        firsts = itertools.accumulate((len(part.sites) for part in lattices), initial=0)
        shifted = [
            xp.where(part.neighbours == NO_NEIGHBOUR, NO_NEIGHBOUR, part.neighbours + first)[:, : min(sides)]
            for part, first in zip(lattices, firsts, strict=False)
        ]
        return Lattice(
            xp.concatenate([part.sites for part in lattices]),
            xp.concatenate([part.starts for part in lattices]),
            xp.concatenate(shifted),
            xp.concatenate([part.coding for part in lattices]),
        )


def build_lattice(
    mask: Bool[Array | np.ndarray, "x y z"], order: Order = "hilbert", neighbourhood: int = 6
) -> Lattice:
    """The masked voxels in curve order, with their 6 or 26 neighbours.

    A traced mask has no known count, so then the voxels outside it follow as isolated ones.
    """
    if neighbourhood not in _CODINGS:
        raise InputError(f"a neighbourhood has 6 or 26 voxels, not {neighbourhood}")
    concrete, xp = is_concrete(mask), array_module(mask)
    flat_mask, sites = xp.asarray(mask).reshape(-1), xp.asarray(curve(mask.shape, order))
    sites = sites[flat_mask[sites]] if concrete else sites[jnp.argsort(~flat_mask[sites], stable=True)]
    positions = xp.arange(len(sites), dtype=np.int32)

    # A border of one voxel lets a neighbour be found by a plain offset.
    length, width, depth = mask.shape
    rows, z = xp.divmod(sites, depth)
    x, y = xp.divmod(rows, width)
    strides = (width + 2) * (depth + 2), depth + 2, 1
    bordered = (x + 1) * strides[0] + (y + 1) * strides[1] + z + 1
    grid = xp.full((length + 2) * strides[0], NO_NEIGHBOUR, np.int32)
    if concrete:
        grid[bordered] = positions
    else:
        grid = grid.at[bordered].set(jnp.where(flat_mask[sites], positions, NO_NEIGHBOUR))
    offsets = np.dot(_OFFSETS[:neighbourhood], strides).astype(np.int32)
    neighbours = xp.stack([xp.take(grid, bordered + offset) for offset in offsets])
    if not concrete:
        neighbours = jnp.where(flat_mask[sites], neighbours, NO_NEIGHBOUR)

    starts = (neighbours[:6] != positions - 1).all(0) | (positions == 0)
    coding = (x + y + z) & 1 if neighbourhood == 6 else (x & 1) * 4 + (y & 1) * 2 + (z & 1)
    return Lattice(sites, starts, neighbours.T, coding.astype(np.int8))
