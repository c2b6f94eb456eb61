"""What a mixture needs of the law of its labels.

A label prior sees an emission only through its log-likelihoods, so every pair of the two works.
"""

import abc
import itertools
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.lattice import Lattice
from jaxsct.mixtures.emissions.base import Density
from jaxsct.mixtures.voxels import Voxels

IMPOSSIBLE = -1e30
"""Stands for log 0, which would put NaN into differences and gradients."""


class Blocks(NamedTuple):
    """Voxels in the layout that a label prior works on."""

    values: Float[Array, "blocks channels voxels"]
    weights: Float[Array, "blocks voxels"]
    links: Any = None
    """How the voxels depend on each other."""

    def tempered(self, density: Density) -> Float[Array, "classes voxels"]:
        """One block's log-likelihoods. Among dependent voxels, a weight is the power of the likelihood."""
        return density.log_likelihoods(self.values) * self.weights


class Expectation(NamedTuple):
    """What an E-step sums over the voxels."""

    log_likelihood: Float[Array, ""]
    emission: Float[Array, "classes statistics"]
    prior: PyTree


class LabelPrior(eqx.Module):
    """The law of the hidden labels."""

    samples: ClassVar[bool] = False
    """Whether the E-step is a Monte Carlo estimate, which needs a key."""

    @property
    @abc.abstractmethod
    def classes(self) -> int: ...

    def check(self) -> None:
        """Refuse parameters that are not a distribution, where their values are known."""

    @abc.abstractmethod
    def arrange(self, voxels: Voxels) -> Blocks: ...

    def start(self, density: Density, blocks: Blocks) -> Any:
        """What one E-step hands to the next, such as a sampler's labels."""
        return None

    @abc.abstractmethod
    def expect(
        self, density: Density, blocks: Blocks, warm: Any, key: PRNGKeyArray
    ) -> tuple[Expectation, Any]:
        """The E-step, and what it hands to the next."""

    @abc.abstractmethod
    def maximise(self, expectation: Expectation) -> Self: ...

    @abc.abstractmethod
    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        """With half of the probability of `donor` given to `emptied`."""

    @abc.abstractmethod
    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]: ...

    @abc.abstractmethod
    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]: ...

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, where: int | Lattice) -> Int[Array, " voxels"]: ...

    @abc.abstractmethod
    def unconstrained(self) -> PyTree:
        """The free parameters, in a form in which every real value is valid."""

    @abc.abstractmethod
    def with_unconstrained(self, parameters: Any) -> Self: ...


def floats_per_voxel(voxels: Voxels, classes: int) -> int:
    """Roughly what an E-step holds of each voxel: its monomials, and a few numbers a class."""
    channels = voxels.values.shape[1]
    return (channels + 1) * (channels + 2) // 2 + 3 * classes


def normalise(logits: Float[Array, "classes voxels"]) -> tuple[Float[Array, "classes voxels"], Array]:
    """Softmax over the classes, and the logarithm of its denominator."""
    largest = jax.lax.stop_gradient(logits.max(0))
    scaled = jnp.exp(logits - largest)
    total = scaled.sum(0)
    return scaled * (1 / total), largest + jnp.log(total)


def safe_log(probabilities: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    possible = probabilities != 0
    return jnp.where(possible, jnp.log(jnp.where(possible, probabilities, 1)), IMPOSSIBLE)


def to_logits(probabilities: Float[Array, "*rows classes"]) -> Float[Array, "*rows classes-1"]:
    """Log-odds against the first class."""
    logs = jnp.log(jnp.maximum(probabilities, 1e-30))
    return logs[..., 1:] - logs[..., :1]


def from_logits(logits: Float[Array, "*rows classes-1"]) -> Float[Array, "*rows classes"]:
    return jax.nn.softmax(jnp.insert(logits, 0, 0, axis=-1), axis=-1)


def draw(probabilities: Float[Array, "classes voxels"], uniform: Float[Array, " voxels"]) -> Array:
    """A class for each voxel, by inverting its cumulative distribution at one uniform number."""
    # Row by row, this is one fused loop; as a cumulative sum and a count it is several times slower.
    cumulative = list(itertools.accumulate(probabilities))
    threshold = uniform * cumulative[-1]
    return sum((below <= threshold for below in cumulative[:-1]), jnp.zeros(uniform.shape, jnp.int32))


def check_distributions(probabilities: Float[Array, "*rows classes"], name: str) -> None:
    if not is_concrete(probabilities):
        return
    for index, row in enumerate(np.atleast_2d(probabilities)):
        which = f"row {index} of {name}" if probabilities.ndim > 1 else name
        if not (row >= 0).all():
            raise InputError(f"{which} must be probabilities, but holds {row[~(row >= 0)][0]:g}")
        if abs(row.sum() - 1) > 1e-2:
            raise InputError(f"{which} must sum to 1, not {row.sum():g}")
