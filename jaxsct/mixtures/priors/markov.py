"""Labels that form Markov chains along a curve: the HMM of thesis sections 3.4 and 6.2."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.lattice import Lattice
from jaxsct.mixtures.chains.forward_backward import is_sparse, lanes_for, sample_path
from jaxsct.mixtures.chains.lanes import from_lanes, to_lanes
from jaxsct.mixtures.chains.passes import (
    SMALLEST_TRANSITION,
    Chain,
    Counts,
    Lanes,
    Links,
    Message,
    SparseChain,
    filter_forward,
    infer,
    smooth_backward,
)
from jaxsct.mixtures.emissions.base import Density
from jaxsct.mixtures.priors.base import Blocks, Expectation, LabelPrior, floats_per_voxel
from jaxsct.mixtures.probabilities import check_distributions, from_logits, halve, safe_log, to_logits
from jaxsct.mixtures.voxels import Voxels


class Markov(LabelPrior):
    """`transition[i, j]` is the probability that class j follows class i; a zero stays zero in a fit.

    A voxel's weight is the power of its likelihood, so one of weight 0 is a missing observation.
    """

    initial: Float[Array, " classes"]
    transition: Float[Array, "classes classes"]
    sparse: bool = eqx.field(static=True)
    """Whether some transitions may be zero, which needs slower sums in logarithms."""

    def __init__(self, initial: ArrayLike, transition: ArrayLike, sparse: bool | None = None) -> None:
        self.initial, self.transition = inexact(initial), inexact(transition)
        if self.initial.ndim != 1 or self.transition.shape != self.initial.shape * 2:
            raise InputError(
                "initial and transition need the shapes [classes] and [classes, classes],"
                f" not {list(self.initial.shape)} and {list(self.transition.shape)}"
            )
        self.sparse = is_sparse(self.transition) if sparse is None else sparse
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

    def _chain(self) -> Chain:
        if self.sparse:
            return SparseChain(safe_log(self.initial), safe_log(self.transition))
        return Chain(safe_log(self.initial), jnp.log(jnp.maximum(self.transition, SMALLEST_TRANSITION**2)))

    def arrange(self, voxels: Voxels) -> Blocks:
        count = len(voxels.values)
        lanes = lanes_for(self._chain(), count, floats_per_voxel(voxels, self.classes))
        values, weights = jax.tree.map(lambda rows: to_lanes(rows, lanes), (voxels.values, voxels.weights))
        return Blocks(values, weights, Links.build(_starts(voxels.lattice or count), lanes))

    def expect(
        self, density: Density, blocks: Blocks, warm: None, key: PRNGKeyArray
    ) -> tuple[Expectation, None]:
        def sum_up(block: Blocks, posterior: Message) -> tuple[tuple[Array, Array], None]:
            unseen = jnp.where(block.links.starts & block.links.ends & (block.weights == 0), posterior, 0)
            return (density.statistics(block.values, posterior * block.weights), unseen.sum(1)), None

        chain = self._chain()
        total, filtered = filter_forward(chain, lambda block: block.tempered(density), blocks, blocks.links)
        counts, (statistics, padding), _ = smooth_backward(chain, filtered, blocks.links, blocks, sum_up)
        return Expectation(total, statistics, Counts(counts.initial - padding, counts.transition)), None

    def maximise(self, expectation: Expectation) -> Self:
        initial, transition = expectation.prior
        return type(self)(
            self._learn(self.initial, initial), self._learn(self.transition, transition), self.sparse
        )

    def _learn(self, old: Float[Array, "*rows classes"], counts: Float[Array, "*rows classes"]) -> Array:
        """A row that was never left keeps its old values, and no allowed step becomes impossible."""
        totals = counts.sum(-1, keepdims=True)
        seen = totals > 1e-20
        new = jnp.where(seen, counts / jnp.where(seen, totals, 1), old)
        return jnp.where(old > 0, jnp.maximum(new, SMALLEST_TRANSITION), 0)

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        transition = halve(self.transition.at[emptied].set(self.transition[donor]), donor, emptied)
        return type(self)(halve(self.initial, donor, emptied), transition, self.sparse)

    def _infer(self, density: Density, voxels: Voxels) -> tuple[Float[Array, ""], Lanes, Lanes]:
        blocks = self.arrange(voxels)
        return infer(self._chain(), blocks.log_likelihoods(density), blocks.links)

    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        return self._infer(density, voxels)[0]

    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        return from_lanes(self._infer(density, voxels)[1], len(voxels.values))

    def sample(self, key: PRNGKeyArray, where: int | Lattice) -> Int[Array, " voxels"]:
        starts = _starts(where)
        nothing_seen = jnp.zeros((len(starts), self.classes), self.initial.dtype)
        return sample_path(self.initial, self.transition, nothing_seen, starts, key=key)

    def unconstrained(self) -> Float[Array, "classes classes-1"]:
        """The initial distribution is held fixed: one chain cannot tell it."""
        return to_logits(self.transition)

    def with_unconstrained(self, parameters: Float[Array, "classes classes-1"]) -> Self:
        return type(self)(self.initial, from_logits(parameters), self.sparse)


def _starts(where: int | Lattice) -> Bool[Array, " voxels"]:
    return jnp.asarray(where.starts) if isinstance(where, Lattice) else jnp.zeros(where, bool)
