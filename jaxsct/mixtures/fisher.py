"""How well the data pins down a fitted mixture's parameters."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsct.core.blocks import matmul
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels


def fisher_information(model: Mixture, data: Data) -> Float[Array, "parameters parameters"]:
    """The observed information: minus the Hessian of the log-likelihood in `model.parameters()`."""
    return _information(model, as_voxels(data, model.channels))


def standard_errors(model: Mixture, data: Data) -> Mixture:
    """A pytree like the model that holds each number's standard error, by the delta method.

    The model must be at a maximum of the likelihood; elsewhere the errors may be NaN.
    What is held fixed, such as the variance floor, has the error 0.
    """
    return _propagate(model, fisher_information(model, data))


@eqx.filter_jit
def _information(model: Mixture, voxels: Voxels) -> Float[Array, "parameters parameters"]:
    at = model.parameters()
    score = jax.grad(lambda parameters: model.with_parameters(parameters).log_likelihood(voxels))
    # A row at a time, so that memory does not grow with the number of parameters.
    hessian = jax.lax.map(lambda axis: jax.jvp(score, (at,), (axis,))[1], jnp.eye(len(at), dtype=at.dtype))
    return -(hessian + hessian.T) / 2


@eqx.filter_jit
def _propagate(model: Mixture, information: Float[Array, "parameters parameters"]) -> Mixture:
    # Scaled to a unit diagonal first, as the parameters' units differ by many orders of magnitude.
    scales = jax.lax.rsqrt(jnp.maximum(jnp.diag(information), 1e-30))
    covariance = jnp.linalg.pinv(information * jnp.outer(scales, scales), hermitian=True)

    def error(jacobian: Float[Array, "*shape parameters"]) -> Float[Array, "*shape"]:
        return jnp.sqrt((matmul(jacobian * scales, covariance) * jacobian * scales).sum(-1))

    return jax.tree.map(error, jax.jacfwd(model.with_parameters)(model.parameters()))
