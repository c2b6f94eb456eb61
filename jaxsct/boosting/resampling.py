"""Resamplers: each gives a round's tree a balanced set of rows. Any module `(rows, key) -> rows` is one."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt8

from jaxsct.boosting.binning import Rows
from jaxsct.boosting.tree import look_up
from jaxsct.core.blocks import matmul
from jaxsct.core.errors import InputError

_NEIGHBOUR_GROUP = 4096


class Undersampler(eqx.Module):
    """Draws from each class as many rows as the rarest has, without replacement. They keep their weights.

    The rows of a class, turned by a random offset, are cut into that many runs, and one is drawn from
    each run. Every row has the same chance, and no round has to sort.
    """

    members: tuple[Int[Array, " members"], ...]
    runs: tuple[Int[Array, " bounds"], ...]

    def __init__(self, rows: Rows) -> None:
        members = _members(rows)
        size = min(map(len, members))
        self.members = jax.device_put(members)
        self.runs = jax.device_put(tuple(np.arange(size + 1) * len(group) // size for group in members))

    def __call__(self, rows: Rows, key: PRNGKeyArray) -> Rows:
        chosen = []
        for members, runs, class_key in zip(
            self.members, self.runs, jax.random.split(key, len(self.runs)), strict=True
        ):
            draws = (jax.random.bits(class_key, runs.shape, jnp.uint32) >> 1).astype(runs.dtype)
            place = runs[:-1] + draws[1:] % jnp.diff(runs) + draws[0] % len(members)
            chosen.append(look_up(members, place % len(members)))
        index = jnp.concatenate(chosen)
        return Rows(*(look_up(column, index) for column in rows))


class Oversampler(eqx.Module):
    """SMOTE: fills each class up to the commonest with rows between a member and one of its neighbours.

    Distances and interpolation are in bins, that is in quantiles, so a feature's units do not matter.
    In a class of over 4,096 rows, neighbours are sought within random groups of at most that size,
    which keeps the time linear. A new row's weight is interpolated like its features.
    """

    seeds: Int[Array, " new"]
    neighbours: Int[Array, "new neighbours"]

    def __init__(self, rows: Rows, neighbours: int = 5) -> None:
        members, table = _members(rows), np.asarray(rows.bins)
        most, fewest = max(map(len, members)), min(map(len, members))
        if not 1 <= neighbours < fewest:
            raise InputError(f"neighbours must be at least 1 and below the rarest class's {fewest} rows")
        seeds, nearest = [np.empty(0, int)], [np.empty((0, neighbours), int)]
        for group in (np.random.default_rng(0).permutation(group) for group in members if len(group) < most):
            parts = np.array_split(group, -(-len(group) // _NEIGHBOUR_GROUP))
            found = np.concatenate([part[_nearest(table[part], neighbours)] for part in parts])
            turn = np.arange(most - len(group)) % len(group)
            seeds.append(group[turn])
            nearest.append(found[turn])
        self.seeds, self.neighbours = jax.device_put((np.concatenate(seeds), np.concatenate(nearest)))

    def __call__(self, rows: Rows, key: PRNGKeyArray) -> Rows:
        count, choices = self.neighbours.shape
        which, step = jax.random.uniform(key, (2, count))
        partners = self.neighbours[jnp.arange(count), (which * choices).astype(int)]

        def between(column: Array, step: Array) -> Float[Array, "new ..."]:
            return (1 - step) * look_up(column, self.seeds) + step * look_up(column, partners)

        bins = jnp.round(between(rows.bins, step[:, None])).astype(jnp.uint8)
        new = bins, rows.labels[self.seeds], between(rows.weights, step)
        return Rows(*(jnp.concatenate(parts) for parts in zip(rows, new, strict=True)))


def _members(rows: Rows) -> tuple[Int[np.ndarray, " members"], ...]:
    labels = np.asarray(rows.labels)
    return tuple(np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels)))


@eqx.filter_jit
def _nearest(table: UInt8[ArrayLike, "rows features"], neighbours: int) -> Int[Array, "rows neighbours"]:
    points = jnp.asarray(table) - jnp.mean(table, 0)
    closeness = matmul(points, points.T) - (points**2).sum(1) / 2
    return jax.lax.top_k(jnp.where(jnp.eye(len(points), dtype=bool), -jnp.inf, closeness), neighbours)[1]
