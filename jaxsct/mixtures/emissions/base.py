"""What a mixture needs of the distributions of its classes. Blocks hold channels first and voxels last."""

import abc
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsct.core.errors import InputError
from jaxsct.mixtures.predictive import ClassDistributions


class Density(eqx.Module):
    """An emission prepared for evaluation: all that does not depend on the voxels, computed once."""

    @abc.abstractmethod
    def log_likelihoods(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]:
        """The log-density of each voxel's values in each class."""

    def statistics(
        self, values: Float[Array, "channels voxels"], posterior: Float[Array, "classes voxels"]
    ) -> Float[Array, "classes statistics"]:
        """Sums over the voxels that suffice for the M-step. The first is the class's total weight."""
        raise lacks(self, "statistics", "EM")


class Emission(eqx.Module):
    """The distribution of a voxel's values in each class. For regression, channel 0 is the CT.

    A subclass defines the methods of what it is used for: EM needs only `density` and `maximise`.
    """

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of classes and of channels."""

    def density(self) -> Density:
        """What evaluates the classes on blocks of voxels."""
        raise lacks(self, "density")

    def maximise(self, statistics: Float[Array, "classes statistics"]) -> Self:
        """The M-step. A class without voxels keeps its parameters."""
        raise lacks(self, "maximise", "EM")

    def spreads(self) -> Float[Array, " classes"]:
        """How far each class is from collapsing onto a point. Only one above 1 is ever split."""
        return jnp.zeros(self.shape[0])

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        """Two halves of the class `donor`, in its place and in that of `emptied`."""
        return self

    def marginal(self) -> Self:
        """The distribution of all channels but the first."""
        raise lacks(self, "marginal")

    def conditional(self, features: Float[Array, "features voxels"]) -> ClassDistributions:
        """Each class's distribution of the first channel, given the others."""
        raise lacks(self, "conditional")

    def incomplete(self) -> "Emission":
        """The same distributions, with a `density` and a `conditional` that read NaN as a missing channel."""
        raise lacks(self, "incomplete", "data with missing channels")

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " voxels"]) -> Float[Array, "voxels channels"]:
        """Values for voxels of these classes."""
        raise lacks(self, "sample")

    def unconstrained(self) -> PyTree:
        """The free parameters, in a form in which every real value is valid."""
        raise lacks(self, "unconstrained")

    def with_unconstrained(self, parameters: Any) -> Self:
        """The emission with these values of `unconstrained()`."""
        raise lacks(self, "with_unconstrained")


def lacks(part: object, method: str, use: str = "this call") -> InputError:
    return InputError(f"{use} needs the method `{method}`, which {type(part).__name__} does not define")
