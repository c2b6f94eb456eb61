"""What a mixture needs of the distribution of its labels.

A label prior sees an emission only through its log-likelihoods, so every pair of the two works.
"""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsct.core.blocks import block_size, to_blocks
from jaxsct.lattice import Lattice
from jaxsct.mixtures.emissions.base import Density, Emission, lacks
from jaxsct.mixtures.voxels import Voxels


class Blocks(NamedTuple):
    """Voxels in the layout that a label prior works on."""

    values: Float[Array, "blocks channels voxels"]
    weights: Float[Array, "blocks voxels"]
    links: Any = None
    """How the voxels depend on each other."""

    def tempered(self, density: Density) -> Float[Array, "classes voxels"]:
        """One block's log-likelihoods. Among dependent voxels, a weight is the power of the likelihood."""
        return density.log_likelihoods(self.values) * self.weights

    def log_likelihoods(self, density: Density) -> Float[Array, "blocks classes voxels"]:
        """`tempered` of every block."""
        return jax.lax.map(lambda block: block.tempered(density), self)


class Expectation(NamedTuple):
    """What an E-step sums: the log-likelihood, and the statistics of the emission and of the prior."""

    log_likelihood: Float[Array, ""]
    emission: Float[Array, "classes statistics"]
    prior: PyTree


class LabelPrior(eqx.Module):
    """The distribution of the hidden labels. A subclass defines the methods of what it is used for."""

    samples: ClassVar[bool] = False
    """Whether the E-step is a Monte Carlo estimate, which needs a key."""

    @property
    @abc.abstractmethod
    def classes(self) -> int: ...

    def check(self) -> None:
        """Refuse parameters that are not a distribution, where their values are known."""

    def for_volumes(self) -> Self:
        """The prior as it is fitted to the voxels of a volume."""
        return self

    def density(self, emission: Emission) -> Density:
        """The density of what the labels explain, which is by default all the channels."""
        return emission.density()

    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        """The logarithm of the data's probability, summed over all labels."""
        raise lacks(self, "log_likelihood")

    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        """Each voxel's class probabilities, given all the data."""
        raise lacks(self, "posterior")

    def viterbi(self, density: Density, voxels: Voxels) -> Int[Array, " voxels"]:
        """The most probable labels of all the voxels together."""
        raise lacks(self, "viterbi")

    def sample_labels(self, density: Density, voxels: Voxels, key: PRNGKeyArray) -> Int[Array, " voxels"]:
        """One draw of all the labels together, given the data."""
        raise lacks(self, "sample_labels")

    def goodness(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        """The log-likelihood, or what stands in for it in `bic`."""
        return self.log_likelihood(density, voxels)

    def predict(
        self, emission: Emission, features: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "classes voxels"]:
        """The class probabilities given all channels but the first."""
        return self.posterior(emission.marginal().density(), features, key).T

    def arrange(self, voxels: Voxels) -> Blocks:
        """The voxels in the layout that the E-step works on. A fit calls this once.

        By default they keep their order, in blocks that fit the cache; the last is padded with weight 0.
        """
        size = block_size(len(voxels.values), floats_per_voxel(voxels, self.classes))
        return Blocks(*jax.tree.map(lambda rows: to_blocks(rows, size), (voxels.values, voxels.weights)))

    def start(self, density: Density, blocks: Blocks) -> Any:
        """What one E-step hands to the next, such as a sampler's labels."""
        return None

    def expect(
        self, density: Density, blocks: Blocks, warm: Any, key: PRNGKeyArray
    ) -> tuple[Expectation, Any]:
        """The E-step, and what it hands to the next."""
        raise lacks(self, "expect", "EM")

    def maximise(self, expectation: Expectation) -> Self:
        """The M-step, from what `expect` summed."""
        raise lacks(self, "maximise", "EM")

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        """With half of the probability of `donor` given to `emptied`."""
        return self

    def sample(self, key: PRNGKeyArray, where: int | Lattice) -> Int[Array, " voxels"]:
        """Labels for so many voxels, or for those of a lattice."""
        raise lacks(self, "sample")

    def unconstrained(self) -> PyTree:
        """The free parameters, in a form in which every real value is valid."""
        raise lacks(self, "unconstrained")

    def with_unconstrained(self, parameters: Any) -> Self:
        """The prior with these values of `unconstrained()`."""
        raise lacks(self, "with_unconstrained")

    def degrees_of_freedom(self) -> int | Int[Array, ""]:
        """The number of parameters that a fit estimates, for `bic`."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.unconstrained()))


def floats_per_voxel(voxels: Voxels, classes: int) -> int:
    """Roughly what an E-step holds of each voxel: its monomials, and a few numbers a class."""
    channels = voxels.values.shape[1]
    return (channels + 1) * (channels + 2) // 2 + classes * (3 + voxels.missing * channels**2)
