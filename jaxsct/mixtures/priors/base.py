"""What a mixture needs of the distribution of its labels.

A label prior sees an emission only through its log-likelihoods, so every pair of the two works.
"""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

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
        return jax.lax.map(lambda block: block.tempered(density), self)


class Expectation(NamedTuple):
    """What an E-step sums over the voxels."""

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

    def density(self, emission: Emission) -> Density:
        """The density of what the labels explain, which is by default all the channels."""
        return emission.density()

    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        raise lacks(self, "log_likelihood")

    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        raise lacks(self, "posterior")

    def predict(
        self, emission: Emission, features: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "classes voxels"]:
        """The class probabilities given all channels but the first."""
        return self.posterior(emission.marginal().density(), features, key).T

    def arrange(self, voxels: Voxels) -> Blocks:
        """The voxels in the layout that the E-step works on. A fit calls this once."""
        raise lacks(self, "arrange", "EM")

    def start(self, density: Density, blocks: Blocks) -> Any:
        """What one E-step hands to the next, such as a sampler's labels."""
        return None

    def expect(
        self, density: Density, blocks: Blocks, warm: Any, key: PRNGKeyArray
    ) -> tuple[Expectation, Any]:
        """The E-step, and what it hands to the next."""
        raise lacks(self, "expect", "EM")

    def maximise(self, expectation: Expectation) -> Self:
        raise lacks(self, "maximise", "EM")

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        """With half of the probability of `donor` given to `emptied`."""
        return self

    def sample(self, key: PRNGKeyArray, where: int | Lattice) -> Int[Array, " voxels"]:
        raise lacks(self, "sample")

    def unconstrained(self) -> PyTree:
        """The free parameters, in a form in which every real value is valid."""
        raise lacks(self, "unconstrained")

    def with_unconstrained(self, parameters: Any) -> Self:
        raise lacks(self, "with_unconstrained")


def floats_per_voxel(voxels: Voxels, classes: int) -> int:
    """Roughly what an E-step holds of each voxel: its monomials, and a few numbers a class."""
    channels = voxels.values.shape[1]
    return (channels + 1) * (channels + 2) // 2 + 3 * classes
