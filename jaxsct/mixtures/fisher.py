"""How well the data pins down a fitted mixture's parameters."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsct.core.blocks import matmul
from jaxsct.core.errors import InputError
from jaxsct.mixtures.field_information import field_information, scaled_inverse
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.potts import Potts
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels


def fisher_information(
    model: Mixture, data: Data, *, key: PRNGKeyArray | None = None
) -> Float[Array, "parameters parameters"]:
    """The observed information: minus the Hessian of the log-likelihood in `model.parameters()`.

    A random field needs a `key`. Its information is that of its fit's estimate, and is found by sampling.
    """
    voxels = as_voxels(data, model.channels)
    if not isinstance(model.prior, Potts):
        return _information(model, voxels)
    if key is None or not voxels.spatial:
        raise InputError("a random field's information needs Voxels.from_volume and key=jax.random.key(seed)")
    return field_information(model, voxels, key)


def standard_errors(model: Mixture, data: Data, *, key: PRNGKeyArray | None = None) -> Mixture:
    """A pytree like the model that holds each number's standard error, by the delta method.

    The model must be at a maximum of the likelihood; elsewhere the errors may be NaN.
    What is held fixed, such as the variance floor, has the error 0. A random field needs a `key`.
    """
    return _propagate(model, fisher_information(model, data, key=key))


@eqx.filter_jit
def _information(model: Mixture, voxels: Voxels) -> Float[Array, "parameters parameters"]:
    at = model.parameters()
    score = jax.grad(lambda parameters: model.with_parameters(parameters).log_likelihood(voxels))
    # A row at a time, so that memory does not grow with the number of parameters.
    hessian = jax.lax.map(lambda axis: jax.jvp(score, (at,), (axis,))[1], jnp.eye(len(at), dtype=at.dtype))
    return -(hessian + hessian.T) / 2


@eqx.filter_jit
def _propagate(model: Mixture, information: Float[Array, "parameters parameters"]) -> Mixture:
    covariance = scaled_inverse(information)

    def error(jacobian: Float[Array, "*shape parameters"]) -> Float[Array, "*shape"]:
        variance = (matmul(jacobian, covariance) * jacobian).sum(-1)
        return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))

    def numbers(parameters: Float[Array, " parameters"]) -> Mixture:
        return eqx.filter(model.with_parameters(parameters), eqx.is_inexact_array)

    return eqx.combine(jax.tree.map(error, jax.jacfwd(numbers)(model.parameters())), model)
