"""Sweeps over a Potts field: the checkerboard Gibbs sampler (thesis Algorithm 2) and mean field.

Voxels are sorted by coding and cut into blocks that each hold one coding. The voxels of a block are
then independent given the rest, so a sweep updates a whole block at once, one block after another.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import from_blocks, to_blocks
from jaxsct.lattice import Lattice
from jaxsct.lattice.graph import NO_NEIGHBOUR
from jaxsct.mixtures.priors.base import Blocks
from jaxsct.mixtures.probabilities import draw, normalise

Labels = Int[Array, "blocks voxels"]
"""Of type int8; -1 marks padding, which is in no class."""
PerClass = Float[Array, "blocks classes voxels"]


class Neighbourhood(NamedTuple):
    neighbours: Int[Array, "blocks neighbours voxels"]
    """Flat places in the blocks. A missing neighbour is the last place, which is always padding."""
    coding: Float[Array, "blocks codings"]
    """One-hot."""


class Field(NamedTuple):
    """P(class k | neighbours) ∝ exp(trend[k] + dependence[k] · the number of neighbours of class k)."""

    trend: Float[Array, " classes"]
    dependence: Float[Array, " classes"]

    def logits(self, counts: Float[Array, "classes voxels"]) -> Float[Array, "classes voxels"]:
        return self.trend[:, None] + self.dependence[:, None] * counts

    def counts(self, labels: Labels, neighbours: Int[Array, "neighbours voxels"]) -> Array:
        """How many neighbours of each class each voxel has."""
        around = labels.reshape(-1).at[neighbours].get(mode="promise_in_bounds", wrap_negative_indices=False)
        # Without the barrier, XLA repeats the look-up for each class.
        around = jax.lax.optimization_barrier(around)
        classes = jnp.arange(len(self.trend), dtype=jnp.int8)[:, None]
        counts = functools.reduce(jnp.add, [(row == classes).astype(jnp.int8) for row in around])
        return jax.lax.optimization_barrier(counts).astype(self.trend.dtype)


def arrange_by_coding(values: Array, weights: Array, lattice: Lattice, size: int) -> tuple[Blocks, Array]:
    """The blocks, and each voxel's flat place in them."""
    voxels = len(values)
    count = voxels // size + lattice.codings + 1
    places, first_block, firsts = jnp.zeros(voxels, jnp.int32), jnp.zeros((), jnp.int32), []
    for coding in range(lattice.codings):
        member = lattice.coding == coding
        rank = jnp.cumsum(member, dtype=jnp.int32)
        places = jnp.where(member, first_block * size + rank - 1, places)
        firsts.append(first_block)
        first_block += -(-rank[-1] // size)
    sources = jnp.full(count * size, voxels, jnp.int32).at[places].set(jnp.arange(voxels, dtype=jnp.int32))

    def spread(rows: Array, fill: int) -> Array:
        return to_blocks(rows.at[sources].get(mode="fill", fill_value=fill), size)

    nowhere = count * size - 1
    neighbours = jnp.where(lattice.neighbours == NO_NEIGHBOUR, nowhere, places[lattice.neighbours])
    codings = (jnp.arange(count)[:, None] >= jnp.stack(firsts)).sum(1) - 1
    links = Neighbourhood(
        spread(neighbours, nowhere), jax.nn.one_hot(codings, len(firsts), dtype=values.dtype)
    )
    return Blocks(spread(values, 0), spread(weights, 0), links), places


def label_voxels(labels: Int[Array, "*shape"], weights: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    return jnp.where(weights > 0, labels, -1).astype(jnp.int8)


def gibbs(
    field: Field, log_likelihoods: PerClass, blocks: Blocks, labels: Labels, key: PRNGKeyArray, sweeps: int
) -> tuple[Labels, PerClass]:
    """The last labels, and the conditional probabilities averaged over the sweeps.

    That average estimates the marginals with less noise than the labels' frequencies would.
    """

    # On a CPU, the default generator would take as long as the rest of a sweep.
    seeds = jax.random.bits(key, (sweeps * len(labels), 4), jnp.uint32)

    def update(step: Array, state: tuple[Labels, PerClass]) -> tuple[Labels, PerClass]:
        labels, average = state
        block = step % len(labels)
        logits = field.logits(field.counts(labels, blocks.links.neighbours[block])) + log_likelihoods[block]
        probabilities = normalise(logits)[0]
        fast_key = jax.random.wrap_key_data(seeds[step], impl="rbg")
        uniform = jax.random.uniform(fast_key, labels.shape[1:], probabilities.dtype)
        drawn = label_voxels(draw(probabilities, uniform), blocks.weights[block])
        return labels.at[block].set(drawn), average.at[block].set(average[block] + probabilities / sweeps)

    return jax.lax.fori_loop(0, sweeps * len(labels), update, (labels, jnp.zeros_like(log_likelihoods)))


def mean_field(
    field: Field, log_likelihoods: PerClass, blocks: Blocks, sweeps: int
) -> Float[Array, "places classes"]:
    """Marginals by giving each voxel its neighbours' expected counts; each sweep lowers the free energy."""
    count, _, size = log_likelihoods.shape

    def update(step: Array, marginals: Float[Array, "places classes"]) -> Float[Array, "places classes"]:
        block = step % count
        counts = functools.reduce(jnp.add, [marginals[side] for side in blocks.links.neighbours[block]])
        counts = jax.lax.optimization_barrier(counts).T
        updated = normalise(field.logits(counts) + log_likelihoods[block])[0] * (blocks.weights[block] > 0)
        return jax.lax.dynamic_update_slice_in_dim(marginals, updated.T, block * size, 0)

    alone = jax.nn.softmax(log_likelihoods + field.trend[:, None], axis=1) * (blocks.weights[:, None] > 0)
    return jax.lax.fori_loop(0, sweeps * count, update, from_blocks(alone))
