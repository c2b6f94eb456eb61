"""A mixture: an emission times a label prior."""

import dataclasses
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.errors import InputError
from jaxsct.lattice import Lattice
from jaxsct.mixtures.emissions.base import Emission
from jaxsct.mixtures.predictive import Predictive
from jaxsct.mixtures.priors.base import LabelPrior
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels


class Mixture(eqx.Module):
    """Hidden labels from `prior`, and given its label, each voxel's values from `emission`."""

    emission: Emission
    prior: LabelPrior

    def __check_init__(self) -> None:
        if self.emission.shape[0] != self.prior.classes:
            raise InputError(
                f"the emission has {self.emission.shape[0]} classes, but the label prior {self.prior.classes}"
            )

    @property
    def classes(self) -> int:
        return self.emission.shape[0]

    @property
    def channels(self) -> int:
        return self.emission.shape[1]

    def log_likelihood(self, data: Data) -> Float[Array, ""]:
        """The total over the voxels. A random field has none."""
        return _log_likelihood(self, as_voxels(data, self.channels))

    def posterior(self, data: Data, *, key: PRNGKeyArray | None = None) -> Float[Array, "voxels classes"]:
        """Each voxel's class probabilities, given all the data."""
        return _posterior(self, as_voxels(data, self.channels), key)

    def marginal(self) -> Self:
        """The model of all channels but the first."""
        if self.channels < 2:
            raise InputError("a regression needs a model of at least two channels: the CT first, then the MR")
        return dataclasses.replace(self, emission=self.emission.marginal())

    def regress(self, features: Data, *, key: PRNGKeyArray | None = None) -> Predictive:
        """The law of the first channel (the CT) in each voxel, given the other channels of all voxels."""
        return _regress(self, as_voxels(features, self.marginal().channels), key)

    def sample(
        self, key: PRNGKeyArray, where: int | Lattice
    ) -> tuple[Float[Array, "voxels channels"], Int[Array, " voxels"]]:
        """Values and labels for so many voxels, or for those of a lattice."""
        return _sample(self, key, where)

    def bic(self, data: Data) -> Float[Array, ""]:
        """Schwarz's criterion, -2 log L + parameters · log voxels; lower is better."""
        count = jnp.sum(as_voxels(data).weights)
        return self.parameters().size * jnp.log(count) - 2 * self.log_likelihood(data)

    def parameters(self) -> Float[Array, " parameters"]:
        """The free parameters as one unconstrained vector: the emission's, then the label prior's."""
        return ravel_pytree((self.emission.unconstrained(), self.prior.unconstrained()))[0]

    def with_parameters(self, parameters: Float[Array, " parameters"]) -> Self:
        _, unravel = ravel_pytree((self.emission.unconstrained(), self.prior.unconstrained()))
        emission, prior = unravel(parameters)
        return type(self)(self.emission.with_unconstrained(emission), self.prior.with_unconstrained(prior))

    def conform(self, voxels: Voxels) -> Voxels:
        """The voxels in the model's precision, with harmless values where the weight is 0."""
        dtype = jax.tree.leaves(self.emission)[0].dtype
        values, weights = jnp.asarray(voxels.values, dtype), jnp.asarray(voxels.weights, dtype)
        return Voxels(jnp.where(weights[:, None] > 0, values, 0), weights, voxels.lattice)


@eqx.filter_jit
def _log_likelihood(model: Mixture, voxels: Voxels) -> Float[Array, ""]:
    return model.prior.log_likelihood(model.emission.density(), model.conform(voxels))


@eqx.filter_jit
def _posterior(model: Mixture, voxels: Voxels, key: PRNGKeyArray | None) -> Float[Array, "voxels classes"]:
    return model.prior.posterior(model.emission.density(), model.conform(voxels), key)


@eqx.filter_jit
def _regress(model: Mixture, features: Voxels, key: PRNGKeyArray | None) -> Predictive:
    laws = model.emission.conditional(jnp.transpose(model.conform(features).values))
    return Predictive(_posterior(model.marginal(), features, key).T, laws)


@eqx.filter_jit
def _sample(model: Mixture, key: PRNGKeyArray, where: int | Lattice) -> tuple[Array, Array]:
    label_key, value_key = jax.random.split(key)
    labels = model.prior.sample(label_key, where)
    return model.emission.sample(value_key, labels), labels
