"""A fitted ensemble: its trees, their say in the vote, and the map from votes to probabilities."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsct.boosting.tree import Tree
from jaxsct.core.blocks import matmul
from jaxsct.core.checks import floats
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete

_BLOCK_ROWS = 2048
_SMALLEST_VOTE = 1e-3


class Ensemble(eqx.Module):
    """Trees stacked along a first axis, with thresholds in the features' own units."""

    trees: Tree
    say: Float[Array, " trees"]
    """The thesis's log(1 / α) of each tree."""
    calibration: Float[Array, "terms classes"] | None
    """The logits are `vote_terms(votes) @ calibration`; `calibrate` sets it."""
    features: int = eqx.field(static=True)

    def votes(self, features: Float[ArrayLike, "rows features"]) -> Float[Array, "rows classes"]:
        """Σ_j h_j(x, y) log(1 / α_j), scaled to sum to 1. These are not probabilities.

        A row with NaN is refused, or under `jit` gets NaN votes.
        """
        if np.ndim(features) != 2 or np.shape(features)[1] != self.features:
            raise InputError(f"features must have shape [rows, {self.features}], not {np.shape(features)}")
        votes = _votes(self.trees, self.say, jnp.asarray(floats(features), self.trees.threshold.dtype))
        if is_concrete(votes) and (missing := np.isnan(np.asarray(votes)[:, 0])).any():
            raise InputError(f"features hold NaN, first in row {missing.argmax()}")
        return votes

    def predict(self, features: Float[ArrayLike, "rows features"]) -> Int[Array, " rows"]:
        """The class with most votes: step (e) of the thesis's Algorithm 1."""
        return self.votes(features).argmax(-1)

    def logits(self, features: Float[ArrayLike, "rows features"]) -> Float[Array, "rows classes"]:
        if self.calibration is None:
            raise InputError("votes are not probabilities: first call calibrate(ensemble, features, labels)")
        return matmul(vote_terms(self.votes(features)), self.calibration)

    def probabilities(self, features: Float[ArrayLike, "rows features"]) -> Float[Array, "rows classes"]:
        """Class probabilities at the prevalence of the rows that `calibrate` saw."""
        return jax.nn.softmax(self.logits(features))


def vote_terms(votes: Float[Array, "rows classes"]) -> Float[Array, "rows terms"]:
    """1, the votes and their logarithms, so that the map holds both Platt's and beta calibration."""
    return jnp.concatenate([jnp.ones_like(votes[:, :1]), votes, jnp.log(votes + _SMALLEST_VOTE)], -1)


@jax.jit
def _votes(
    trees: Tree, say: Float[Array, " trees"], features: Float[Array, "rows features"]
) -> Float[Array, "rows classes"]:
    """All trees see one block of rows while it is in the cache."""
    count, classes = len(features), trees.shares.shape[1]
    size = min(count, _BLOCK_ROWS)
    say = jnp.where(say.any(), say, 1)

    def vote_block(index: Int[Array, ""], votes: Array) -> Array:
        block = jax.lax.dynamic_slice_in_dim(features, index * size, size)  # the last overlaps the one before
        shares = jax.vmap(lambda tree: tree(block))(trees)
        total = jnp.tensordot(say / say.sum(), shares, 1, precision="highest")
        total = jnp.where(jnp.isnan(block).any(1), jnp.nan, total)
        return jax.lax.dynamic_update_slice_in_dim(votes, total.T, index * size, 0)

    return jax.lax.fori_loop(0, -(-count // max(size, 1)), vote_block, jnp.zeros((count, classes), say.dtype))
