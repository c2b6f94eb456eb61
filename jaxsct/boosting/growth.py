"""Growing a tree from histograms, a level at a time.

Weights are counted in whole units, so sums are exact and the same on every device. All levels run the
same compiled code, on as many blocks of nodes as they fill.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxsct.boosting.binning import MAX_BINS, Rows
from jaxsct.boosting.criteria import CRITERIA, Criterion
from jaxsct.boosting.tree import Tree, goes_right
from jaxsct.core.blocks import bucket, pad_rows
from jaxsct.core.errors import InputError

_UNITS = 2**30
_BLOCK_CELLS = 2**17
_BLOCK_COLUMNS = 512
"""Nodes times features."""
_MAX_HISTOGRAM_BYTES = 2**31

Histogram = Int[Array, "bins tallies nodes features"]
"""Of the rows at or below each bin: the weight of each class and, if leaves have a least size, the count."""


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

    def grow_level(level: Array, state: tuple[Array, Splits]) -> tuple[Array, Splits]:
        (node, tree), first = state, (1 << level).astype(jnp.int32) - 1
        counts = _count(rows, node - first, (widest, bins, tallies, features), classes)

        def search(index: Array, tree: Splits) -> Splits:
            """What a block writes past the level's last node, the next level replaces."""
            by_bin = jax.lax.dynamic_slice_in_dim(counts, index * block, block).transpose(1, 2, 0, 3)
            _, histogram = jax.lax.scan(lambda run, at: (run + at, run + at), 0 * by_bin[0], by_bin)
            put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=first + index * block)
            splits = _best_splits(histogram, classes, min_leaf, CRITERIA[criterion])
            return jax.tree.map(functools.partial(put, axis=0), tree, splits)

        tree = jax.lax.fori_loop(0, first // block + 1, search, tree)
        return 2 * node + 1 + goes_right(rows.bins, node, tree.feature, tree.threshold), tree

    empty = Splits(*(jnp.zeros((2**depth - 1, *rest), jnp.int32) for rest in ((), (), (tallies, 2))))
    _, tree = jax.lax.fori_loop(0, depth, grow_level, (jnp.zeros(len(rows.labels), jnp.int32), empty))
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
    rows: Rows, node: Int[Array, " rows"], shape: tuple[int, ...], classes: int
) -> Int[Array, "nodes bins tallies features"]:
    """The tallies of the rows in each bin, a block of rows at a time."""
    _, bins, tallies, features = shape
    block = min(bucket(len(node)), bucket(max(_BLOCK_CELLS // (2 * features), 1)))

    def add_block(cells: Int[Array, " cells"], given: tuple[Rows, Array]) -> tuple[Array, None]:
        (row_bins, labels, weights), node = given
        for tally, amount in [(labels, weights), (classes, jnp.sign(weights))][: 1 + tallies - classes]:
            cell = (node * bins * tallies + tally)[:, None] + row_bins.astype(jnp.int32) * tallies
            cells = cells.at[cell * features + jnp.arange(features)].add(
                amount[:, None], mode="promise_in_bounds", wrap_negative_indices=False
            )
        return cells, None

    padded = -(-len(node) // block) * block
    blocks = jax.tree.map(lambda x: pad_rows(x, padded).reshape(-1, block, *x.shape[1:]), (rows, node))
    return jax.lax.scan(add_block, jnp.zeros(shape, jnp.int32).ravel(), blocks)[0].reshape(shape)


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
