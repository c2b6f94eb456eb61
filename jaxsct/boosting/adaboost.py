"""AdaBoost.M2 (the thesis's Algorithm 1). RUSBoost and SMOTEBoost are the same loop with a resampler."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt8

from jaxsct.boosting.binning import MAX_BINS, Rows, bin_edges, bin_features
from jaxsct.boosting.ensemble import Ensemble
from jaxsct.boosting.growth import check_growth, grow_tree
from jaxsct.boosting.resampling import Oversampler, Undersampler
from jaxsct.boosting.tree import Tree, look_up
from jaxsct.core.errors import InputError
from jaxsct.core.loop import Info, Result, drive

Resampler = Callable[[Rows, PRNGKeyArray], Rows]

MAX_CLASSES = 64
_SMALLEST_LOSS = 1e-6


class Boosting(NamedTuple):
    """The state between rounds. The thresholds of its trees are bins."""

    mislabel: Float[Array, "classes rows"]
    """The mislabel distribution W: zero at each row's own class, and 1 in all."""
    trees: Tree
    say: Float[Array, " rounds"]
    done: Int[Array, ""]

    @staticmethod
    @eqx.filter_jit
    def start(labels: Int[ArrayLike, " rows"], classes: int, rounds: int, depth: int) -> "Boosting":
        wrong = jnp.arange(classes)[:, None] != labels
        splits = jnp.zeros((rounds, 2**depth - 1), jnp.int32)
        trees = Tree(splits, splits, jnp.zeros((rounds, classes, 2**depth)))
        return Boosting(wrong / wrong.sum(), trees, jnp.zeros(rounds), jnp.int32(0))


class BoostingRound(eqx.Module):
    """Step (d) of Algorithm 1, for `iterate`. Its objective is the tree's pseudo-loss."""

    key: PRNGKeyArray
    resampler: Resampler | None = None
    learning_rate: Float[ArrayLike, ""] = 1.0
    min_leaf: int = 1
    criterion: str = "gini"
    bins: int = MAX_BINS

    def __call__(
        self, state: Boosting, data: tuple[UInt8[Array, "rows features"], Int[Array, " rows"]]
    ) -> tuple[Boosting, Info]:
        (bins, labels), classes = data, len(state.mislabel)
        rows = Rows(bins, labels, functools.reduce(jnp.add, state.mislabel))
        if self.resampler is not None:
            rows = self.resampler(rows, jax.random.fold_in(self.key, state.done))
        tree = grow_tree(
            rows,
            classes,
            depth=state.trees.depth,
            min_leaf=self.min_leaf,
            criterion=self.criterion,
            bins=self.bins,
        )
        # (1 + h(x, own class) − h(x, y)) / 2 depends on a row only through its leaf and class.
        margins = (1 + tree.shares - tree.shares[:, None]).reshape(classes, -1) / 2
        cell = labels * tree.shares.shape[1] + tree.leaf(bins)
        margin = jnp.stack([look_up(against, cell) for against in margins])
        loss = jnp.sum(state.mislabel * (1 - margin))
        # A tree that is no better than chance gets no say, and the next round draws other rows.
        say = self.learning_rate * jnp.log(jnp.maximum((1 - loss) / jnp.maximum(loss, _SMALLEST_LOSS), 1))
        mislabel = state.mislabel * jnp.exp(-say * margin)
        trees, says = jax.tree.map(lambda old, new: old.at[state.done].set(new), state[1:3], (tree, say))
        return Boosting(mislabel / mislabel.sum(), trees, says, state.done + 1), Info(loss)


def adaboost(
    features: Float[ArrayLike, "rows features"],
    labels: Int[ArrayLike, " rows"],
    *,
    key: PRNGKeyArray | None = None,
    resampler: Callable[[Rows], Resampler] | None = None,
    rounds: int = 50,
    learning_rate: float = 1.0,
    depth: int = 8,
    min_leaf: int = 1,
    criterion: str = "gini",
    bins: int = MAX_BINS,
    progress: Callable[[int, int], None] | None = None,
) -> Result[Ensemble]:
    """Boost `rounds` trees on labels 0, 1, ...; the history holds their pseudo-losses.

    `resampler` is built once from the binned rows, and needs `key`. `progress(done, rounds)` is called
    after each tree. This prepares the rows on the host; `BoostingRound` is the pure step.
    """
    features, labels = checked_rows(features, labels)
    classes = int(labels.max()) + 1
    check_growth(features.shape[1], classes, depth=depth, min_leaf=min_leaf, criterion=criterion, bins=bins)
    if rounds < 1 or not 0 < learning_rate <= 1:
        raise InputError(
            f"rounds must be at least 1 and learning_rate in (0, 1], not {rounds} and {learning_rate}"
        )
    if key is None and resampler is not None:
        raise InputError("resampling is random: pass key=jax.random.key(seed)")
    edges = bin_edges(features, bins)
    data = bin_features(features, edges), jax.device_put(labels)
    step = BoostingRound(
        jax.random.key(0) if key is None else key,
        resampler and resampler(Rows(*data, jax.device_put(np.ones(len(labels))))),
        np.asarray(learning_rate, float),
        min_leaf,
        criterion,
        bins,
    )
    result = drive(
        step,
        Boosting.start(labels, classes, rounds, depth),
        lambda _: data,
        max_steps=rounds,
        chunk=rounds if progress is None else 1,
        callback=progress and (lambda so_far: progress(int(so_far.steps), rounds)),
        name="boosting",
    )
    trees = result.value.trees
    trees = Tree(trees.feature, edges[trees.feature, trees.threshold], trees.shares)
    return result.with_value(Ensemble(trees, result.value.say, None, features.shape[1]))


def rusboost(
    features: Float[ArrayLike, "rows features"],
    labels: Int[ArrayLike, " rows"],
    *,
    key: PRNGKeyArray,
    **options: Any,
) -> Result[Ensemble]:
    """`adaboost` with each tree grown on a balanced undersample, and its pseudo-loss taken on all rows."""
    return adaboost(features, labels, key=key, resampler=Undersampler, **options)


def smoteboost(
    features: Float[ArrayLike, "rows features"],
    labels: Int[ArrayLike, " rows"],
    *,
    key: PRNGKeyArray,
    neighbours: int = 5,
    **options: Any,
) -> Result[Ensemble]:
    """`adaboost` with the rarer classes filled up with new synthetic rows for each tree."""
    oversampler = functools.partial(Oversampler, neighbours=neighbours)
    return adaboost(features, labels, key=key, resampler=oversampler, **options)


def checked_rows(
    features: Float[ArrayLike, "rows features"], labels: Int[ArrayLike, " rows"]
) -> tuple[Float[np.ndarray, "rows features"], Int[np.ndarray, " rows"]]:
    """Rows with a masked entry are left out."""
    hidden = [np.ma.getmaskarray(np.asanyarray(each)) for each in (features, labels) if np.ma.is_masked(each)]
    features, labels = np.asarray(features, np.float32), np.asarray(labels)
    if features.ndim != 2 or not features.size or labels.shape != features.shape[:1]:
        raise InputError(
            f"features must be [rows, features] and labels [rows], not {features.shape} and {labels.shape}"
        )
    if hidden:
        kept = ~np.column_stack(hidden).any(1)
        return checked_rows(features[kept], labels[kept])
    if not np.isfinite([features.min(), features.max()]).all():
        row, column = np.argwhere(~np.isfinite(features))[0]
        raise InputError(f"features hold NaN or infinity, first in row {row}, column {column}")
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(MAX_CLASSES)).all():
        raise InputError(f"labels must be whole numbers from 0 to {MAX_CLASSES - 1}")
    if labels.min() == labels.max():
        raise InputError(f"every label is {int(labels[0])}; at least two classes are needed")
    return features, labels.astype(np.int32)
