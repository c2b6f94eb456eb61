"""Labels drawn independently of each other: the finite mixture of thesis section 3.2."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import from_blocks, sum_blocks
from jaxsct.core.checks import inexact
from jaxsct.lattice import Lattice
from jaxsct.mixtures.emissions.base import Density
from jaxsct.mixtures.priors.base import Blocks, Expectation, LabelPrior
from jaxsct.mixtures.probabilities import (
    check_distributions,
    from_logits,
    halve,
    normalise,
    safe_log,
    to_logits,
)
from jaxsct.mixtures.voxels import Voxels


class Independent(LabelPrior):
    """Each voxel is in class k with the probability `weights[k]`, whatever the others are in."""

    weights: Float[Array, " classes"] = eqx.field(converter=inexact)

    @property
    def classes(self) -> int:
        return self.weights.shape[-1]

    def check(self) -> None:
        check_distributions(self.weights, "the class weights")

    def _classify(self, density: Density, block: Blocks) -> tuple[Float[Array, "classes voxels"], Array]:
        log_likelihoods = jnp.where(block.weights > 0, density.log_likelihoods(block.values), 0)
        return normalise(log_likelihoods + safe_log(self.weights)[:, None])

    def expect(
        self, density: Density, blocks: Blocks, warm: None, key: PRNGKeyArray
    ) -> tuple[Expectation, None]:
        def term(block: Blocks) -> Expectation:
            posterior, evidence = self._classify(density, block)
            statistics = density.statistics(block.values, posterior * block.weights)
            return Expectation((block.weights * evidence).sum(), statistics, None)

        return sum_blocks(term, blocks), None

    def maximise(self, expectation: Expectation) -> Self:
        counts = expectation.emission[:, 0]
        return type(self)(counts / counts.sum())

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        return type(self)(halve(self.weights, donor, emptied))

    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        blocks = self.arrange(voxels)
        return sum_blocks(lambda block: (block.weights * self._classify(density, block)[1]).sum(), blocks)

    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        blocks = jax.lax.map(lambda block: self._classify(density, block)[0], self.arrange(voxels))
        return from_blocks(blocks)[: len(voxels.values)]

    def viterbi(self, density: Density, voxels: Voxels) -> Int[Array, " voxels"]:
        return self.posterior(density, voxels, None).argmax(1)

    def sample_labels(self, density: Density, voxels: Voxels, key: PRNGKeyArray) -> Int[Array, " voxels"]:
        return jax.random.categorical(key, jnp.log(self.posterior(density, voxels, None)))

    def sample(self, key: PRNGKeyArray, where: int | Lattice) -> Int[Array, " voxels"]:
        count = len(where.sites) if isinstance(where, Lattice) else where
        return jax.random.choice(key, self.classes, (count,), p=self.weights)

    def unconstrained(self) -> Float[Array, " classes-1"]:
        return to_logits(self.weights)

    def with_unconstrained(self, parameters: Float[Array, " classes-1"]) -> Self:
        return type(self)(from_logits(parameters))
