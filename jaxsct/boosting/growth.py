"""Growing a tree from histograms, a level at a time.

Weights are counted in whole units, so sums are exact and the same on every device. That lets a level
count only the rows of each smaller child, into a new slot: the larger child keeps its parent's slot, less
those. All levels run the same compiled code, on as many blocks of slots as they fill.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxsct.boosting.binning import MAX_BINS, Rows
from jaxsct.boosting.criteria import CRITERIA, Criterion
from jaxsct.boosting.tree import Tree, goes_right, look_up
from jaxsct.core.blocks import bucket
from jaxsct.core.errors import InputError

_UNITS = 2**30
_BLOCK_CELLS = 2**17
_BLOCK_COLUMNS = 512
"""Slots times features."""
_MAX_HISTOGRAM_BYTES = 2**31

Counts = Int[Array, "slots bins tallies features"]
"""Of the rows in each bin: the weight of each class and, if leaves have a least size, the count."""
Histogram = Int[Array, "bins tallies nodes features"]
"""The same, of the rows at or below each bin."""


class Splits(NamedTuple):
    feature: Int[Array, " nodes"]
    threshold: Int[Array, " nodes"]
    sides: Int[Array, "nodes tallies 2"]


@functools.partial(jax.jit, static_argnames=("classes", "depth", "min_leaf", "criterion", "bins"))
def grow_tree(
    rows: Rows,
    classes: int,
    *,
    depth: int = 8,
    min_leaf: int = 1,
    criterion: str = "gini",
    bins: int = MAX_BINS,
) -> Tree:
    """The greedy tree on binned rows, whose thresholds are bins. No leaf has fewer than `min_leaf` rows."""
    check_growth(rows.bins.shape[1], classes, depth=depth, min_leaf=min_leaf, criterion=criterion, bins=bins)
    rows = rows._replace(weights=jnp.ceil(rows.weights / rows.weights.sum() * _UNITS).astype(jnp.int32))
    features, tallies, widest = rows.bins.shape[1], classes + (min_leaf > 1), 2 ** (depth - 1)
    block = min(1 << max(_BLOCK_COLUMNS // features, 1).bit_length() - 1, max(widest // 2, 1))
    search = functools.partial(
        _best_splits, classes=classes, min_leaf=min_leaf, criterion=CRITERIA[criterion]
    )
    slots, nowhere = jnp.arange(widest, dtype=jnp.int32), 2**depth

    def no_splits(count: int) -> Splits:
        return Splits(*(jnp.zeros((count, *rest), jnp.int32) for rest in ((), (), (tallies, 2))))

    def grow_level(
        level: Array, state: tuple[Array, Array, Counts, Splits]
    ) -> tuple[Array, Array, Counts, Splits]:
        row_slot, slot_node, counts, tree = state
        filled = (1 << level).astype(jnp.int32)
        counts = _count(counts, rows, row_slot, (row_slot >= filled // 2) & (rows.weights > 0), classes)
        counts, splits = _search(counts, no_splits(widest), filled, block, search)
        places = jnp.where(slots < filled, slot_node, nowhere)
        tree = jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), tree, splits)
        right = goes_right(rows.bins, row_slot, splits.feature, splits.threshold)
        # A sample will do: a wrong guess of the smaller child costs only time.
        fewer_right = jnp.zeros_like(slots).at[row_slot[::8]].add(2 * right[::8] - 1) < 0
        row_slot += filled * (right == look_up(fewer_right, row_slot))
        parent = slots % filled
        slot_node = 2 * slot_node[parent] + 1 + (fewer_right[parent] == (slots >= filled))
        return row_slot, slot_node, counts, tree

    counts = jnp.zeros((widest, bins, tallies, features), jnp.int32)
    start = jnp.zeros(len(rows.labels), jnp.int32), jnp.zeros_like(slots), counts, no_splits(2**depth - 1)
    tree = jax.lax.fori_loop(0, depth, grow_level, start)[-1]
    leaves = tree.sides[-widest:, :classes].swapaxes(0, 1).reshape(classes, -1)
    return Tree(tree.feature, tree.threshold, leaves / jnp.maximum(leaves.sum(0), 1))


def check_growth(
    features: int, classes: int, *, depth: int, min_leaf: int, criterion: str, bins: int
) -> None:
    if criterion not in CRITERIA:
        raise InputError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}")
    if depth < 1 or min_leaf < 1:
        raise InputError(f"depth and min_leaf must be at least 1, not {depth} and {min_leaf}")
    if 2 ** (depth - 1) * 4 * bins * classes * features > _MAX_HISTOGRAM_BYTES:
        raise InputError(
            f"depth {depth} with {features} features, {classes} classes and {bins} bins needs histograms "
            "of over 2 GB; lower the depth or the bins"
        )


def _count(
    counts: Counts, rows: Rows, slot: Int[Array, " rows"], chosen: Bool[Array, " rows"], classes: int
) -> Counts:
    """Adds the chosen rows only, a block at a time, so that the time follows their number."""
    count, (_, bins, tallies, features) = len(slot), counts.shape
    block = min(bucket(count), bucket(max(_BLOCK_CELLS // (2 * features), 1)))
    place = jnp.cumsum(chosen, dtype=jnp.int32)
    places = jnp.where(chosen, place - 1, count + block)
    order = (
        jnp.zeros(count + block, jnp.int32).at[places].set(jnp.arange(count, dtype=jnp.int32), mode="drop")
    )

    # Looked up here, or XLA would do it again for each feature.
    slot, labels, weights = (look_up(column, order) for column in (slot, rows.labels, rows.weights))
    weights, firsts = jnp.where(jnp.arange(len(order)) < place[-1], weights, 0), slot * bins * tallies
    amounts = [(firsts + labels, weights), (firsts + classes, jnp.sign(weights))][: 1 + tallies - classes]

    def add_block(index: Int[Array, ""], cells: Int[Array, " cells"]) -> Int[Array, " cells"]:
        take = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=index * block, slice_size=block)
        row_bins = look_up(rows.bins, take(order)).astype(jnp.int32)
        for first, amount in amounts:
            cell = (take(first)[:, None] + row_bins * tallies) * features + jnp.arange(features)
            cells = cells.at[cell].add(
                take(amount)[:, None], mode="promise_in_bounds", wrap_negative_indices=False
            )
        return cells

    return jax.lax.fori_loop(0, -(-place[-1] // block), add_block, counts.ravel()).reshape(counts.shape)


def _search(
    counts: Counts, splits: Splits, filled: Int[Array, ""], block: int, search: Callable[[Histogram], Splits]
) -> tuple[Counts, Splits]:
    """Takes each new slot's rows out of its parent's, and finds the split of every filled slot."""

    def moved_out(counts: Counts, first: Int[Array, ""] | int) -> Counts:
        is_parent = first + jnp.arange(block) < filled // 2
        return (
            jax.lax.dynamic_slice_in_dim(counts, first + filled // 2, block) * is_parent[:, None, None, None]
        )

    # What has moved is read a turn ahead: to read it in the update itself, XLA would copy all the counts.
    def search_block(
        index: Int[Array, ""], state: tuple[Counts, Counts, Splits]
    ) -> tuple[Counts, Counts, Splits]:
        (counts, moved, splits), first = state, index * block
        take = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=block)
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        counts = put(counts, take(counts) - moved)
        by_bin = take(counts).transpose(1, 2, 0, 3)
        _, histogram = jax.lax.scan(lambda run, at: (run + at, run + at), jnp.zeros_like(by_bin[0]), by_bin)
        return counts, moved_out(counts, first + block), jax.tree.map(put, splits, search(histogram))

    start = counts, moved_out(counts, 0), splits
    counts, _, splits = jax.lax.fori_loop(0, -(-filled // block), search_block, start)
    return counts, splits


def _best_splits(histogram: Histogram, classes: int, min_leaf: int, criterion: Criterion) -> Splits:
    """For each node a feature and a bin. Where the node is pure or too small, that is the last bin."""

    def worth(below: Array, total: Array) -> Array:
        above = total - below
        left, right = ([side[:, k].astype(float) for k in range(classes)] for side in (below, above))
        if min_leaf > 1:
            allowed = jnp.minimum(below[:, classes], above[:, classes]) >= min_leaf
        else:
            allowed = jnp.minimum(sum(left), sum(right)) > 0
        return jnp.where(allowed, criterion(left, right), -jnp.inf)

    feature = worth(histogram, histogram[-1:]).max(0).argmax(-1).astype(jnp.int32)
    best = histogram[:, :, jnp.arange(len(feature)), feature]
    worths = worth(best, best[-1:])
    first = worths.argmax(0)
    # Empty bins after the best make the same split: the threshold goes to the middle of the gap.
    nodes = jnp.arange(len(feature))
    gap = (best == best[first, :, nodes].T).all(1).sum(0)
    mixed = (best[-1, :classes] > 0).sum(0) > 1
    threshold = jnp.where(mixed & jnp.isfinite(worths.max(0)), first + gap // 2, len(histogram) - 1)
    left = best[threshold, :, nodes]
    return Splits(feature, threshold.astype(jnp.int32), jnp.stack([left, best[-1].T - left], -1))
