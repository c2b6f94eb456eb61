"""Maximum-likelihood fits of noises to a signal's increments, and their ranking."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, ScalarLike

from jaxsct.core.checks import check_range, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.loop import Result, finish
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.maximum_likelihood import maximise, parameters
from jaxsct.levy.noises.base import Noise, Step, as_step
from jaxsct.levy.noises.gamma_mixtures import Laplace, Student
from jaxsct.levy.noises.poisson import CompoundPoisson
from jaxsct.levy.noises.stable import Cauchy, Gaussian, SymmetricStable


class Candidate(NamedTuple):
    """A fitted noise and its score, as `rank_noises` lists them."""

    name: str
    noise: Noise
    log_likelihood: float
    bic: float
    """The parameters times the log of the number of increments, less twice the log-likelihood."""


def log_likelihood(noise: Noise, increments: ArrayLike, step: ScalarLike = 1.0) -> Float[Array, ""]:
    """The log-likelihood of independent increments under a noise, with exact zeros as its atom or rounding.

    The smallest increment that is not zero is taken as the data's resolution. A zero stands for anything
    below half of that, so its density is that probability, with the atom, over the resolution. Noises with
    and without an atom can then be compared, in any units, and on quantised data too. NaN is left out.
    """
    return _log_likelihood(noise, real_array(increments).ravel(), as_step(step))


@eqx.filter_jit
def _log_likelihood(noise: Noise, values: Float[Array, " n"], step: Step) -> Float[Array, ""]:
    known, values = ~jnp.isnan(values), jnp.where(jnp.isnan(values), 0, values)
    resolution = jnp.min(jnp.abs(values), where=values != 0, initial=jnp.inf)
    roots, weights = np.polynomial.legendre.leggauss(32)
    # The nodes crowd towards 0, where the density may be infinite.
    nodes, weights = resolution / 2 * roots**5, 5 * roots**4 * weights / 2
    logs = noise.log_pdf(jnp.concatenate([jnp.where(values == 0, resolution, values), nodes]), step)
    of_zero = jnp.logaddexp(
        jax.nn.logsumexp(logs[len(values) :], b=weights),
        noise._log_atom(real_array(step)) - jnp.log(resolution),
    )
    return jnp.sum(jnp.where(values == 0, of_zero, logs[: len(values)]), where=known)


def fit_noise(
    start: Noise, increments: ArrayLike, step: float = 1.0, *, max_steps: int = 200, tol: float = 1e-4
) -> Result[Noise]:
    """The noise of `start`'s form that most likely gave independent `increments` over cells of size `step`.

    Every field named sd, scale, rate, alpha or degrees is fitted, also within sums and amplitudes. The
    history is the mean log-likelihood, and `tol` bounds the relative change that the parameters still need.
    """
    data = _checked(increments), as_step(step)
    return finish(
        maximise(_mean_log_likelihood, start, data, max_steps, real_array(tol)), "the fit of the noise"
    )


def _mean_log_likelihood(noise: Noise, data: tuple[Float[Array, " n"], Step]) -> Float[Array, ""]:
    return _log_likelihood(noise, *data) / jnp.sum(~jnp.isnan(data[0]))


def rank_noises(
    increments: ArrayLike, step: float = 1.0, candidates: Mapping[str, Noise] | None = None
) -> list[Candidate]:
    """Fit each candidate, and sort them by the Bayesian information criterion, best first.

    By default they are the Gaussian, Laplace, Student, Cauchy, stable and compound Poisson noises.
    """
    values = _checked(increments)
    check_range("step", step)
    known = np.asarray(values, float)[~np.isnan(values)]
    starts = _usual_candidates(known, step) if candidates is None else candidates
    ranking = []
    for name, start in starts.items():
        fit = fit_noise(start, values, step)
        total = float(np.asarray(fit.history)[-1]) * len(known)
        bic = len(parameters(start)) * math.log(len(known)) - 2 * total
        ranking.append(Candidate(name, fit.value, total, bic))
    return sorted(ranking, key=lambda candidate: candidate.bic)


def _usual_candidates(values: np.ndarray, step: float) -> dict[str, Noise]:
    """Started from moments and medians."""
    rms, typical = math.sqrt(np.mean(values**2)), float(np.median(np.abs(values[values != 0])))
    impulses = min(-math.log(max(np.mean(values == 0), 1e-9)), 5.0)
    return {
        "gaussian": Gaussian(rms / math.sqrt(step)),
        "laplace": Laplace(typical / math.sqrt(max(step, 1))),
        "student": Student(3.0, typical / math.sqrt(step)),
        "cauchy": Cauchy(typical / step),
        "stable": SymmetricStable(1.5, typical / step ** (1 / 1.5)),
        "compound-poisson": CompoundPoisson(
            impulses / step, Gaussian(1.5 * typical / math.sqrt(max(impulses, 1)))
        ),
    }


def _checked(increments: ArrayLike) -> Float[Array, " n"]:
    """Increments that are NaN, as beside a missing sample, are left out."""
    values = real_array(increments).ravel()
    if not is_concrete(values):
        return values
    known = np.asarray(values)[~np.isnan(values)]
    check_range("increments", known, -math.inf)
    if np.count_nonzero(known) < 2:
        raise InputError("a fit needs at least two increments that are not zero")
    return values
