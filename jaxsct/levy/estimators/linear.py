"""The best linear estimate of a process from noisy samples."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, ScalarLike

from jaxsct.core.checks import parameter
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.arrays import ratio
from jaxsct.levy.compiling import in_double
from jaxsct.levy.estimators.gaussian_sums import one_gaussian, smooth
from jaxsct.levy.estimators.observations import Observations, as_process, is_levy
from jaxsct.levy.estimators.state_space import StateSpace
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.processes.process import Process


def lmmse(
    prior: Noise | Process,
    samples: ArrayLike,
    noise_sd: ScalarLike,
    *,
    step: ScalarLike = 1.0,
    observed: ArrayLike | None = None,
    forward: ArrayLike | None = None,
) -> Float[Array, " n"]:
    """The Wiener estimate of a process: the best linear one, given the noise's mean and variance.

    It is Kalman's smoother, and the posterior mean if the noise is Gaussian. The arguments are `mmse`'s.
    """
    process, seen = as_process(prior), Observations.of(samples, noise_sd, observed)
    noise = process.noise
    if is_concrete(variance := noise.variance) and math.isinf(variance):
        raise InputError(
            "this noise has infinite variance, so no linear estimate is best; give a Gaussian one"
        )
    if not is_levy(process, forward):
        model = StateSpace.of(process.operator, step, forward, seen.known)
        return in_double(_by_filter, model, noise, seen)
    step = parameter("step", step)
    if seen.known.all():
        return _smoothed(noise, seen.values, 1, seen.noise_sd, step)
    known = np.flatnonzero(seen.known).astype(np.int32)
    known = np.pad(known, (0, len(seen.known) - len(known)), "edge")  # one program for any number of gaps
    return _across_gaps(noise, seen, known, step)


def _by_filter(model: StateSpace, noise: Noise, seen: Observations) -> Float[Array, " n"]:
    return smooth(model, one_gaussian(noise, model.step), seen, 1)[0]


@eqx.filter_jit
def _across_gaps(
    noise: Noise, seen: Observations, known: Int[np.ndarray, " n"], step: Array
) -> Float[Array, " n"]:
    """A gap is one weak link, and a missing sample is tied to nothing, so long gaps cost no precision."""
    given = seen.values[known]
    change = _smoothed(noise, given, jnp.diff(known), seen.noise_sd, step) - given
    return seen.interpolate(seen.values.at[known].add(change), noise.mean * step)


@eqx.filter_jit
def _smoothed(
    noise: Noise, values: Array, gaps: Array | int, noise_sd: Array, step: Array
) -> Float[Array, " n"]:
    """For samples that are `gaps` steps apart. It solves for s - y, which is small where s is not."""
    links, drifts = ratio(noise_sd**2, noise.variance * step * gaps), noise.mean * step * gaps
    below, above = (jnp.pad(jnp.broadcast_to(links, len(values) - 1), side) for side in ((1, 0), (0, 1)))
    rhs = jnp.diff(jnp.pad(links * (jnp.diff(values) - drifts), 1))[:, None]
    return values + jax.lax.linalg.tridiagonal_solve(-below, 1 + below + above, -above, rhs)[:, 0]
