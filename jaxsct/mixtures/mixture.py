"""A mixture: an emission times a label prior."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.errors import InputError
from jaxsct.lattice import Lattice
from jaxsct.mixtures.emissions.base import Density, Emission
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
        """The total over the voxels. A gate's is conditional on the features, and a field has none."""
        return _ask("log_likelihood", self, as_voxels(data, self.channels))

    def posterior(self, data: Data, *, key: PRNGKeyArray | None = None) -> Float[Array, "voxels classes"]:
        """Each voxel's class probabilities, given all the data."""
        return _ask("posterior", self, as_voxels(data, self.channels), key)

    def viterbi(self, data: Data) -> Int[Array, " voxels"]:
        """The most probable labels of all the voxels together. A random field's are found by annealing."""
        return _ask("viterbi", self, as_voxels(data, self.channels))

    def sample_labels(self, data: Data, *, key: PRNGKeyArray) -> Int[Array, " voxels"]:
        """One draw of all the labels together, given the data. For several, `vmap` it over keys."""
        return _ask("sample_labels", self, as_voxels(data, self.channels), key)

    def marginal(self) -> Self:
        """The model of all channels but the first."""
        self._features()
        return eqx.tree_at(lambda model: model.emission, self, self.emission.marginal())

    def _features(self) -> int:
        if self.channels < 2:
            raise InputError("a regression needs a model of at least two channels: the CT first, then the MR")
        return self.channels - 1

    def regress(self, features: Data, *, key: PRNGKeyArray | None = None) -> Predictive:
        """The distribution of each voxel's first channel (the CT), given the others of all voxels.

        For an HMM or HMRF of a volume, give `Voxels`, such as `data.features`, so that the lattice is kept.
        """
        if isinstance(features, np.ma.MaskedArray) and np.ma.is_masked(features):
            features = Voxels(features, missing=True)  # a voxel with no features still gets a prediction
        return _regress(self, as_voxels(features, self._features()), key)

    def sample(
        self, key: PRNGKeyArray, where: int | Lattice
    ) -> tuple[Float[Array, "voxels channels"], Int[Array, " voxels"]]:
        """Values and labels for so many voxels, or for those of a lattice."""
        return _sample(self, key, where)

    def bic(self, data: Data) -> Float[Array, ""]:
        """Schwarz's criterion, -2 log L + free parameters · log voxels; lower is better.

        For a random field, L is the product of each voxel's density given the values of all the others.
        """
        voxels = as_voxels(data, self.channels)
        free = ravel_pytree(self.emission.unconstrained())[0].size + self.prior.degrees_of_freedom()
        return free * jnp.log(jnp.sum(voxels.weights)) - 2 * _ask("goodness", self, voxels)

    def trainable(self) -> tuple[Any, Any]:
        """The free parameters of the emission and of the label prior, unconstrained, for an optimiser."""
        return self.emission.unconstrained(), self.prior.unconstrained()

    def with_trainable(self, parameters: tuple[Any, Any]) -> Self:
        """The model with these values of `trainable()`."""
        parts = self.emission.with_unconstrained(parameters[0]), self.prior.with_unconstrained(parameters[1])
        return eqx.tree_at(lambda model: (model.emission, model.prior), self, parts)

    def parameters(self) -> Float[Array, " parameters"]:
        """The same parameters as one vector: the emission's, then the label prior's."""
        return ravel_pytree(self.trainable())[0]

    def with_parameters(self, parameters: Float[Array, " parameters"]) -> Self:
        """The model with these values of `parameters()`."""
        return self.with_trainable(ravel_pytree(self.trainable())[1](parameters))

    def density(self, missing: bool = False) -> Density:
        """What the label prior sees of the emission, for data with or without `missing` channels."""
        return self.prior.density(self.emission.incomplete() if missing else self.emission)

    def conform(self, voxels: Voxels) -> Voxels:
        """The voxels in the model's precision, with harmless values where the weight is 0."""
        dtype = jax.tree.leaves(self.emission)[0].dtype
        values, weights = jnp.asarray(voxels.values, dtype), jnp.asarray(voxels.weights, dtype)
        values = jnp.where(weights[:, None] > 0, values, jnp.nan if voxels.missing else 0)
        return Voxels(values, weights, voxels.lattice, voxels.missing)


@eqx.filter_jit
def _ask(method: str, model: Mixture, voxels: Voxels, *key: PRNGKeyArray | None) -> Array:
    """What this method of the label prior makes of the emission's density and the voxels."""
    return getattr(model.prior, method)(model.density(voxels.missing), model.conform(voxels), *key)


@eqx.filter_jit
def _regress(model: Mixture, features: Voxels, key: PRNGKeyArray | None) -> Predictive:
    features = model.conform(features)
    emission = model.emission.incomplete() if features.missing else model.emission
    in_each_class = emission.conditional(jnp.transpose(features.values))
    return Predictive(model.prior.predict(emission, features, key), in_each_class)


@eqx.filter_jit
def _sample(model: Mixture, key: PRNGKeyArray, where: int | Lattice) -> tuple[Array, Array]:
    label_key, value_key = jax.random.split(key)
    labels = model.prior.sample(label_key, where)
    return model.emission.sample(value_key, labels), labels
