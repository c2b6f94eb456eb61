"""Moving a few steps of every lane at a time, between a sequence's own rows and the lanes.

A tile is [steps, *rest, lanes], but is kept flat. XLA would else spread the rows' layout to the arithmetic
on it, which then is not vectorised.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Shaped

TILE_STEPS = 32
_INDEXABLE = 2**30
Rows = Shaped[Array, "voxels *rest"]
Tile = Shaped[Array, " tile"]


def read_tile(rows: Rows, first: Int[Array, ""], steps: int, lanes: int) -> Tile:
    """From step `first` on, of lanes that have `steps` each. What lies past the last row is arbitrary."""
    starts, last = _starts(rows, first, steps, lanes)

    def by_rows(start: Array) -> Array:
        return rows.at[start + jnp.arange(TILE_STEPS)].get(mode="clip").ravel()

    def as_one_slice(start: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(rows.ravel(), start * rows[0].size, TILE_STEPS * rows[0].size)

    every = jax.vmap(as_one_slice if rows.size < _INDEXABLE else by_rows, out_axes=1)(starts)
    return jnp.where(jnp.arange(lanes) == last, by_rows(starts[last])[:, None], every).ravel()


def write_tile(rows: Rows, tile: Tile, first: Int[Array, ""], steps: int, lanes: int) -> Rows:
    """The reverse of `read_tile`."""
    (starts, last), parts = _starts(rows, first, steps, lanes), tile.reshape(-1, lanes).T
    slices = jax.lax.ScatterDimensionNumbers(tuple(range(1, 1 + rows.ndim)), (), (0,))
    parts = parts.reshape(lanes, TILE_STEPS, *rows.shape[1:])
    rows = jax.lax.scatter(rows, starts[:, None], parts, slices, mode="drop")
    return rows.at[starts[last] + jnp.arange(TILE_STEPS)].set(parts[last], mode="drop")


def _starts(rows: Rows, first: Array, steps: int, lanes: int) -> tuple[Int[Array, " lanes"], Int[Array, ""]]:
    """Each lane's first row, and the one lane whose slice may cross the end, so that it must go by rows."""
    return jnp.arange(lanes) * steps + first, jnp.minimum((len(rows) - 1 - first) // steps, lanes - 1)
