"""How well the data pins down a fitted mixture's parameters."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsct.core.blocks import matmul
from jaxsct.core.checks import check_count, parameter
from jaxsct.core.errors import InputError, warn
from jaxsct.core.loop import Result, finish
from jaxsct.core.tracing import is_concrete
from jaxsct.mixtures.godambe import sample_information, scaled_inverse
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.potts import Potts
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels

_SETTLING_STEPS = 10


def fisher_information(
    model: Mixture, data: Data, *, key: PRNGKeyArray | None = None, **options: Any
) -> Float[Array, "parameters parameters"]:
    """The observed information: minus the Hessian of the log-likelihood in `model.parameters()`.

    That of a random field comes from `field_information`, which needs a `key` and takes the `options`.
    Outside `jit`, this warns if its Monte Carlo error stayed above `tol`.
    """
    if not isinstance(model.prior, Potts):
        return _information(model, as_voxels(data, model.channels))
    result = field_information(model, data, key=key, **options)
    if is_concrete(result) and not result.converged:
        error = f"{result.history[-1]:.0%} after {result.steps} steps"
        warn(f"the Monte Carlo error of the standard errors is still {error}; raise max_steps")
    return result.value


def field_information(
    model: Mixture, data: Data, *, key: PRNGKeyArray | None, tol: float = 0.015, max_steps: int | None = None
) -> Result[Float[Array, "parameters parameters"]]:
    """The information of a random field's fit, sampled until its Monte Carlo error is below `tol`.

    The history holds that error after each step: the largest relative one of any parameter's standard error.
    A step is 80 to 400 Gibbs sweeps. By default there are up to 250, or down to 20 for a million voxels.
    """
    voxels = _of_a_field(model, data, key)
    assert key is not None
    steps = min(max(20_000_000 // len(voxels.values), 20), 250) if max_steps is None else max_steps
    result = sample_information(model, voxels, key, parameter("tol", tol, ends="[)"), steps)
    return finish(result, "sampling the field's information")


def standard_errors(
    model: Mixture, data: Data, *, key: PRNGKeyArray | None = None, **options: Any
) -> Mixture:
    """A pytree like the model that holds each number's standard error, by the delta method.

    What is held fixed, such as the variance floor, has the error 0. Away from a maximum of the likelihood
    there may be none, which gives NaN and, outside `jit`, a warning. See `fisher_information` for the rest.
    """
    errors = _propagate(model, fisher_information(model, data, key=key, **options))
    numbers = jax.tree.leaves(eqx.filter(errors, eqx.is_inexact_array))
    if is_concrete(numbers) and (lacking := sum(int(np.isnan(each).sum()) for each in numbers)):
        warn(f"{lacking} standard errors are NaN: the fit has not converged, or has needless classes")
    return errors


def coding_estimates(model: Mixture, data: Data, *, key: PRNGKeyArray, steps: int = 100) -> tuple[Potts, ...]:
    """The field that each coding gives by itself (3.3.5), of which a fit takes the mean.

    Each is one EM-gradient step (6.1.6) from the fitted model, with the labels of so many E-steps.
    """
    check_count("steps", steps)
    return _coding_estimates(model, _of_a_field(model, data, key), key, steps)


def _of_a_field(model: Mixture, data: Data, key: PRNGKeyArray | None) -> Voxels:
    voxels = as_voxels(data, model.channels)
    if not isinstance(model.prior, Potts):
        raise InputError(f"this needs a random field, not the label prior {type(model.prior).__name__}")
    if key is None or not voxels.spatial:
        raise InputError("sampling a random field needs Voxels.from_volume and key=jax.random.key(seed)")
    return voxels


@eqx.filter_jit
def _coding_estimates(model: Mixture, voxels: Voxels, key: PRNGKeyArray, steps: int) -> tuple[Potts, ...]:
    prior, density = model.prior, model.density(voxels.missing)
    assert isinstance(prior, Potts)
    blocks = prior.arrange(model.conform(voxels))

    def step(labels: Array, key: PRNGKeyArray) -> tuple[Array, Any]:
        expectation, labels = prior.expect(density, blocks, labels, key)
        return labels, expectation.prior[:2]

    _, found = jax.lax.scan(
        step, prior.start(density, blocks), jax.random.split(key, _SETTLING_STEPS + steps)
    )
    gradients, curvatures = (each[_SETTLING_STEPS:].sum(0) for each in found)
    changes = matmul(jax.vmap(scaled_inverse)(curvatures), gradients[..., None])[..., 0]
    return tuple(prior.with_unconstrained(prior.unconstrained() + change) for change in changes)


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
