"""Learning a prior, and the level of the measurement noise, from the noisy samples themselves."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, ScalarLike

from jaxsct.core.checks import parameter, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.implicit import without_derivatives
from jaxsct.core.loop import Result, finish
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.compiling import compiled, in_double
from jaxsct.levy.estimators.gaussian_sums import as_gaussians, log_evidence
from jaxsct.levy.estimators.observations import Observations, as_process, is_levy
from jaxsct.levy.estimators.posterior import POINTS_A_FILTER, Gaps, check_points, marginal_likelihood
from jaxsct.levy.estimators.state_space import StateSpace
from jaxsct.levy.maximum_likelihood import maximise, stretched
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.processes.process import Process


class FittedProcess(NamedTuple):
    """The process's noise, and the SD of the measurement errors, that `fit_process` finds."""

    noise: Noise
    noise_sd: Float[Array, ""]


class _Unknowns(NamedTuple):
    noise: Noise
    sd: Float[Array, ""]


class _Data(NamedTuple):
    seen: Observations
    """Its `noise_sd` is the least that the precision of the samples allows."""
    model: Gaps | StateSpace
    step: Float[Array, ""]
    points: int


def fit_process(
    start: Noise | Process,
    samples: ArrayLike,
    noise_sd: ScalarLike | None = None,
    *,
    step: ScalarLike = 1.0,
    observed: ArrayLike | None = None,
    forward: ArrayLike | None = None,
    points: int = 64,
    max_steps: int = 100,
    tol: float = 1e-3,
) -> Result[FittedProcess]:
    """The noise of `start`'s family, and the SD of the Gaussian errors, that make the samples most likely.

    It maximises the `log_likelihood` of `mmse`, whose arguments these are, in the fields that `fit_noise`
    fits and in `noise_sd`. A `noise_sd` that you give is only where the search starts. The history is the
    mean log-likelihood of a sample, and `tol` bounds the relative change of each parameter in the last step.
    """
    process, seen = as_process(start), Observations.of(samples, None, observed)
    check_points(points, len(seen.known))
    if seen.known.sum() < 3 or (is_concrete(seen.values) and not jnp.ptp(seen.values)):
        raise InputError("a fit needs at least three samples, and they must not all be equal")
    first = None if noise_sd is None else parameter("noise_sd", noise_sd)
    if is_levy(process, forward):
        seen = seen._replace(values=seen.values - without_derivatives(jnp.median(seen.values)))
        model, run = Gaps.of(seen), compiled
    else:
        model, run = StateSpace.of(process.operator, step, forward, seen.known), in_double
    result = run(
        _fit, process, first, _Data(seen, model, parameter("step", step), points), max_steps, real_array(tol)
    )
    return finish(result, "the fit of the process")


def _fit(
    process: Process, sd: Array | None, data: _Data, max_steps: int, tol: Array
) -> Result[FittedProcess]:
    noise, values, order = process.noise, data.seen.values, process.operator.order
    least = without_derivatives(64 * jnp.finfo(values.dtype).eps * jnp.abs(values).max())
    data = data._replace(seen=data.seen._replace(noise_sd=least))
    changes = without_derivatives(jnp.abs(jnp.diff(values, process.operator.lag)))
    typical, large = jnp.nanquantile(jnp.where(changes > 0, changes, jnp.nan), jnp.array([0.5, 0.99]))
    # A prior that is far too narrow explains nothing, and so has no slope by which to widen.
    step = without_derivatives(data.step)
    needed = large / step ** (order - 1) / without_derivatives(noise).frame(step).width
    start = _Unknowns(stretched(noise, jnp.clip(1, needed, 100 * needed)), typical if sd is None else sd)
    result = maximise(_mean_log_likelihood, start, data, max_steps, tol)
    return result.with_value(FittedProcess(result.value.noise, jnp.hypot(result.value.sd, least)))


def _mean_log_likelihood(unknowns: _Unknowns, data: _Data) -> Float[Array, ""]:
    seen = data.seen._replace(noise_sd=jnp.hypot(unknowns.sd, data.seen.noise_sd))
    if isinstance(data.model, Gaps):
        total = marginal_likelihood(unknowns.noise, seen, data.model, data.step, data.points)
    else:
        noise = as_gaussians(unknowns.noise, data.step)
        total = log_evidence(data.model, noise, seen, data.points // POINTS_A_FILTER)
    return total / seen.known.sum()
