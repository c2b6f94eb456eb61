"""Labels that form Markov chains along a curve: the HMM of thesis sections 3.4 and 6.2."""

import dataclasses
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import block_size
from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.lattice import Lattice
from jaxsct.mixtures.chains.forward_backward import sample_path
from jaxsct.mixtures.chains.lanes import from_lanes, lane_count, to_lanes
from jaxsct.mixtures.chains.passes import (
    SMALLEST_TRANSITION,
    Chain,
    Lanes,
    Links,
    Message,
    filter_forward,
    infer,
    smooth_backward,
)
from jaxsct.mixtures.chains.paths import find_path
from jaxsct.mixtures.emissions.base import Density
from jaxsct.mixtures.priors.base import Blocks, Expectation, LabelPrior, floats_per_voxel
from jaxsct.mixtures.probabilities import check_distributions, from_logits, halve, to_logits
from jaxsct.mixtures.voxels import Voxels


class Markov(LabelPrior):
    """`transition[i, j]` is the probability that class j follows class i; a zero stays zero in a fit.

    A voxel's weight is the power of its likelihood, so one of weight 0 is a missing observation.
    """

    initial: Float[Array, " classes"]
    transition: Float[Array, "classes classes"]
    sparse: bool | None = eqx.field(static=True)
    """False promises that no transition is zero, which compiles sooner. By default each call looks."""
    spatial: bool = eqx.field(static=True, default=False)
    """Whether the chains are those of a volume, as after a fit to one. A plain array is then refused."""

    def __init__(
        self, initial: ArrayLike, transition: ArrayLike, sparse: bool | None = None, spatial: bool = False
    ) -> None:
        self.initial, self.transition = inexact(initial), inexact(transition)
        if self.initial.ndim != 1 or self.transition.shape != self.initial.shape * 2:
            raise InputError(
                "initial and transition need the shapes [classes] and [classes, classes],"
                f" not {list(self.initial.shape)} and {list(self.transition.shape)}"
            )
        self.sparse, self.spatial = sparse, spatial
        self.check()

    @classmethod
    def from_weights(cls, weights: Float[Array, " classes"], stay: float = 0.5) -> Self:
        """A chain with these class frequencies, that repeats its class with the extra probability `stay`."""
        weights = jnp.maximum(weights, 1e-6)
        weights /= weights.sum()
        return cls(weights, stay * jnp.eye(len(weights), dtype=weights.dtype) + (1 - stay) * weights, False)

    @property
    def classes(self) -> int:
        return self.initial.shape[-1]

    def check(self) -> None:
        check_distributions(self.initial, "the initial distribution")
        check_distributions(self.transition, "the transition matrix")

    def for_volumes(self) -> Self:
        return self if self.spatial else dataclasses.replace(self, spatial=True)

    def _chain(self) -> Chain:
        return Chain.of(self.initial, self.transition, self.sparse)

    def _with(self, initial: Array, transition: Array) -> Self:
        return eqx.tree_at(lambda old: (old.initial, old.transition), self, (initial, transition))

    def arrange(self, voxels: Voxels) -> Blocks:
        if self.spatial and voxels.lattice is None:
            raise InputError(
                "this HMM runs along the chains of a volume, which a plain array has lost: pass Voxels, such "
                "as data.features, or Voxels.concatenate([array]) if the array really is one sequence"
            )
        count, starts = len(voxels.values), voxels.lattice and jnp.asarray(voxels.lattice.starts)
        lanes = lane_count(count, block_size(count, 2 * floats_per_voxel(voxels, self.classes)))
        values, weights = jax.tree.map(lambda rows: to_lanes(rows, lanes), (voxels.values, voxels.weights))
        links = Links.build(count, lanes, starts)
        padding = links.starts & links.ends & (weights == 0)
        return Blocks(values, weights, links._replace(real=~padding))

    def expect(
        self, density: Density, blocks: Blocks, warm: None, key: PRNGKeyArray
    ) -> tuple[Expectation, None]:
        def sum_up(block: Blocks, posterior: Message) -> tuple[Array, None]:
            return density.statistics(block.values, posterior * block.weights), None

        chain = self._chain()
        total, filtered = filter_forward(chain, blocks, blocks.links, lambda block: block.tempered(density))
        counts, statistics, _ = smooth_backward(chain, filtered, blocks.links, blocks, sum_up)
        return Expectation(total, statistics, counts), None

    def maximise(self, expectation: Expectation) -> Self:
        initial, transition = expectation.prior
        return self._with(self._learn(self.initial, initial), self._learn(self.transition, transition))

    def _learn(self, old: Float[Array, "*rows classes"], counts: Float[Array, "*rows classes"]) -> Array:
        """A row that was never left keeps its old values, and no allowed step becomes impossible."""
        totals = counts.sum(-1, keepdims=True)
        seen = totals > 1e-20
        new = jnp.where(seen, counts / jnp.where(seen, totals, 1), old)
        return jnp.where(old > 0, jnp.maximum(new, SMALLEST_TRANSITION), 0)

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        transition = halve(self.transition.at[emptied].set(self.transition[donor]), donor, emptied)
        return self._with(halve(self.initial, donor, emptied), transition)

    def _in_lanes(self, density: Density, voxels: Voxels) -> tuple[Chain, Lanes, Links]:
        blocks = self.arrange(voxels)
        return self._chain(), blocks.log_likelihoods(density), blocks.links

    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        return infer(*self._in_lanes(density, voxels))[0]

    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        return from_lanes(infer(*self._in_lanes(density, voxels))[1], len(voxels.values))

    def viterbi(self, density: Density, voxels: Voxels) -> Int[Array, " voxels"]:
        return find_path(*self._in_lanes(density, voxels), len(voxels.values), None)

    def sample_labels(self, density: Density, voxels: Voxels, key: PRNGKeyArray) -> Int[Array, " voxels"]:
        return find_path(*self._in_lanes(density, voxels), len(voxels.values), key)

    def sample(self, key: PRNGKeyArray, where: int | Lattice) -> Int[Array, " voxels"]:
        starts, count = (where.starts, len(where.starts)) if isinstance(where, Lattice) else (None, where)
        nothing_seen = jnp.zeros((count, self.classes), self.initial.dtype)
        return sample_path(self.initial, self.transition, nothing_seen, starts, key=key)

    def unconstrained(self) -> Float[Array, "classes classes-1"]:
        """The initial distribution is held fixed: one chain cannot tell it."""
        return to_logits(self.transition)

    def with_unconstrained(self, parameters: Float[Array, "classes classes-1"]) -> Self:
        return self._with(self.initial, jnp.where(self.transition > 0, from_logits(parameters), 0))

    def degrees_of_freedom(self) -> Int[Array, ""]:
        return (self.transition > 0).sum() - self.classes
