"""Labels drawn independently of each other: the finite mixture of thesis section 3.2."""

from typing import Self

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import block_size, from_blocks, sum_blocks, to_blocks
from jaxsct.core.checks import inexact
from jaxsct.lattice import Lattice
from jaxsct.mixtures.emissions.base import Density
from jaxsct.mixtures.priors.base import Blocks, Expectation, LabelPrior, floats_per_voxel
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

    def arrange(self, voxels: Voxels) -> Blocks:
        size = block_size(len(voxels.values), floats_per_voxel(voxels, self.classes))
        return Blocks(*jax.tree.map(lambda rows: to_blocks(rows, size), (voxels.values, voxels.weights)))

    def _classify(self, density: Density, block: Blocks) -> tuple[Float[Array, "classes voxels"], Array]:
        return normalise(density.log_likelihoods(block.values) + safe_log(self.weights)[:, None])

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

    def sample(self, key: PRNGKeyArray, where: int | Lattice) -> Int[Array, " voxels"]:
        count = len(where.sites) if isinstance(where, Lattice) else where
        return jax.random.choice(key, self.classes, (count,), p=self.weights)

    def unconstrained(self) -> Float[Array, " classes-1"]:
        return to_logits(self.weights)

    def with_unconstrained(self, parameters: Float[Array, " classes-1"]) -> Self:
        return type(self)(from_logits(parameters))
