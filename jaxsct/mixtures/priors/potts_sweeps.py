"""Sweeps over a Potts field: the checkerboard Gibbs sampler (thesis Algorithm 2) and mean field.

Voxels are sorted by coding and cut into blocks that each hold one coding. The voxels of a block are
then independent given the rest, so a sweep updates a whole block at once, one block after another.
"""

import functools
from typing import Literal, NamedTuple

import jax
import jax.custom_batching
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import from_blocks, matmul, to_blocks
from jaxsct.lattice import Lattice
from jaxsct.lattice.graph import NO_NEIGHBOUR
from jaxsct.mixtures.priors.base import Blocks
from jaxsct.mixtures.probabilities import draw, normalise

Labels = Int[Array, "blocks voxels"]
"""Of type int8; -1 marks padding, which is in no class."""
Counts = Float[Array, "classes voxels"]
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
        """How many neighbours of each class each voxel has.

        They are summed as fields of a few bits in a word. Padding, or another word's class, is shifted out.
        """
        around = labels.reshape(-1).at[neighbours].get(mode="promise_in_bounds", wrap_negative_indices=False)
        bits = len(neighbours).bit_length()
        words, shifts = np.divmod(np.arange(len(self.trend), dtype=np.int32), 32 // bits)
        firsts = np.unique(words)[:, None] * (32 // bits)
        packed = jax.lax.reduce(1 << bits * (around[:, None] - firsts), np.int32(0), lambda a, b: a + b, (0,))
        return (packed[words] >> bits * shifts[:, None] & 2**bits - 1).astype(self.trend.dtype)


def expected_terms(counts: Counts, shares: Counts) -> Float[Array, "2*classes-1 voxels"]:
    """The logits' derivatives in the free trends and the dependences, weighted by each class's share."""
    return jnp.concatenate([shares[1:], shares * counts])


def pseudo_information(counts: Counts, chances: Counts, present: Bool[Array, " voxels"]) -> Array:
    """Minus the Hessian of the log pseudo-likelihood, where `chances` are those given the neighbours."""
    classes = np.r_[1 : len(counts), : len(counts)]
    means, terms = expected_terms(counts, chances * present), expected_terms(counts, jnp.ones_like(counts))
    return matmul(means, terms.T) * (classes[:, None] == classes) - matmul(means, means.T)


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
    field: Field,
    log_likelihoods: PerClass,
    blocks: Blocks,
    labels: Labels,
    key: PRNGKeyArray,
    sweeps: int,
    generator: Literal["philox4x32", "rbg"] = "philox4x32",
) -> tuple[Labels, PerClass]:
    """The last labels, and the conditional probabilities averaged over the sweeps.

    That average estimates the marginals with less noise than the labels' frequencies would.
    """
    count, classes, size = log_likelihoods.shape
    seeds = jax.random.bits(key, (sweeps * count, 4 if generator == "rbg" else 2), jnp.uint32)

    @jax.custom_batching.sequential_vmap  # mapped over keys, `rbg` would use only the first
    def uniform(seed: Array) -> Float[Array, " voxels"]:
        return jax.random.uniform(
            jax.random.wrap_key_data(seed, impl=generator), (size,), log_likelihoods.dtype
        )

    def update(step: Array, state: tuple[Labels, Array]) -> tuple[Labels, Array]:
        (labels, total), block = state, step % count
        logits = field.logits(field.counts(labels, blocks.links.neighbours[block])) + log_likelihoods[block]
        drawn, probabilities = draw(logits, uniform(seeds[step]))
        drawn = label_voxels(drawn, blocks.weights[block])
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0)
        summed = jax.lax.dynamic_slice_in_dim(total, block * classes, classes) + probabilities / sweeps
        return put(labels, drawn[None], block), put(total, summed, block * classes)

    nothing = jnp.zeros((count * classes, size), log_likelihoods.dtype)
    labels, total = jax.lax.fori_loop(0, sweeps * count, update, (labels, nothing))
    return labels, total.reshape(log_likelihoods.shape)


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
