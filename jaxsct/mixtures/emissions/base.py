"""What a mixture needs of its classes' laws. Blocks hold channels first and voxels last."""

import abc
from typing import Any, Self

import equinox as eqx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsct.mixtures.predictive import ClassLaws


class Density(eqx.Module):
    """An emission prepared for evaluation: all that does not depend on the voxels, computed once."""

    @abc.abstractmethod
    def log_likelihoods(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]: ...

    @abc.abstractmethod
    def statistics(
        self, values: Float[Array, "channels voxels"], posterior: Float[Array, "classes voxels"]
    ) -> Float[Array, "classes statistics"]:
        """Sums over the voxels that suffice for the M-step. The first is the class's total weight."""


class Emission(eqx.Module):
    """The law of a voxel's values in each class. For regression, channel 0 is the CT."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of classes and of channels."""

    @abc.abstractmethod
    def density(self) -> Density: ...

    @abc.abstractmethod
    def maximise(self, statistics: Float[Array, "classes statistics"]) -> Self:
        """The M-step. A class without voxels keeps its parameters."""

    @abc.abstractmethod
    def spreads(self) -> Float[Array, " classes"]:
        """How far each class is from collapsing onto a point."""

    @abc.abstractmethod
    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        """Two halves of the class `donor`, in its place and in that of `emptied`."""

    @abc.abstractmethod
    def marginal(self) -> Self:
        """The law of all channels but the first."""

    @abc.abstractmethod
    def conditional(self, features: Float[Array, "features voxels"]) -> ClassLaws:
        """Each class's law of the first channel, given the others."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, labels: Int[Array, " voxels"]) -> Float[Array, "voxels channels"]: ...

    @abc.abstractmethod
    def unconstrained(self) -> PyTree:
        """The free parameters, in a form in which every real value is valid."""

    @abc.abstractmethod
    def with_unconstrained(self, parameters: Any) -> Self: ...
