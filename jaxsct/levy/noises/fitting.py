"""Maximum-likelihood fits of noises to a signal's increments, and their ranking."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, ScalarLike

from jaxsct.core.checks import check_range, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.loop import Info, Result, finish, iterate
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.noises.base import Noise, Step, as_step
from jaxsct.levy.noises.gamma_mixtures import Laplace, Student
from jaxsct.levy.noises.poisson import CompoundPoisson
from jaxsct.levy.noises.stable import Cauchy, Gaussian, SymmetricStable

_UPPER_LIMITS = {"sd": math.inf, "scale": math.inf, "rate": math.inf, "alpha": 2.0, "degrees": 1000.0}
"""The fields that are fitted. All are positive."""


class Candidate(NamedTuple):
    """A fitted noise and its score, as `rank_noises` lists them."""

    name: str
    noise: Noise
    log_likelihood: float
    bic: float
    """The parameters times the log of the number of increments, less twice the log-likelihood."""


class _Problem(NamedTuple):
    start: Noise
    increments: Float[Array, " n"]
    step: Step


class _Search(NamedTuple):
    point: Float[Array, " parameters"]
    value: Float[Array, ""]
    gradient: Float[Array, " parameters"]
    inverse_hessian: Float[Array, "parameters parameters"]
    length: Float[Array, ""]


def log_likelihood(noise: Noise, increments: ArrayLike, step: ScalarLike = 1.0) -> Float[Array, ""]:
    """The log-likelihood of independent increments under a noise, with exact zeros as its atom or rounding.

    The smallest increment that is not zero is taken as the data's resolution. A zero stands for anything
    below half of that, so its density is that probability, with the atom, over the resolution. Noises with
    and without an atom can then be compared, in any units, and on quantised data too.
    """
    return _log_likelihood(noise, real_array(increments).ravel(), as_step(step))


@eqx.filter_jit
def _log_likelihood(noise: Noise, values: Float[Array, " n"], step: Step) -> Float[Array, ""]:
    resolution = jnp.min(jnp.abs(values), where=values != 0, initial=jnp.inf)
    roots, weights = np.polynomial.legendre.leggauss(32)
    # The nodes crowd towards 0, where the density may be infinite.
    nodes, weights = resolution / 2 * roots**5, 5 * roots**4 * weights / 2
    logs = noise.log_pdf(jnp.concatenate([jnp.where(values == 0, resolution, values), nodes]), step)
    of_zero = jnp.logaddexp(
        jax.nn.logsumexp(logs[len(values) :], b=weights),
        noise._log_atom(real_array(step)) - jnp.log(resolution),
    )
    return jnp.sum(jnp.where(values == 0, of_zero, logs[: len(values)]))


def fit_noise(
    start: Noise, increments: ArrayLike, step: float = 1.0, *, max_steps: int = 200, tol: float = 1e-4
) -> Result[Noise]:
    """The noise of `start`'s form that most likely gave independent `increments` over cells of size `step`.

    Every field named sd, scale, rate, alpha or degrees is fitted, also within sums and amplitudes. The
    history is the mean log-likelihood, and `tol` bounds the relative change that the parameters still need.
    """
    problem = _Problem(start, _checked(increments), as_step(step))
    return finish(_fit(problem, max_steps, real_array(tol)), "the fit of the noise")


@eqx.filter_jit
def _fit(problem: _Problem, max_steps: int, tol: Float[Array, ""]) -> Result[Noise]:
    point = jnp.stack([_free(leaf, limit) for leaf, limit in _parameters(problem.start)])
    search = _Search(point, real_array(-np.inf), 0 * point, jnp.eye(len(point)), real_array(1.0))
    result = iterate(_climb, search, problem, max_steps=max_steps, tol=tol)
    return result.with_value(_with_parameters(problem.start, result.value.point))


def rank_noises(
    increments: ArrayLike, step: float = 1.0, candidates: Mapping[str, Noise] | None = None
) -> list[Candidate]:
    """Fit each candidate, and sort them by the Bayesian information criterion, best first.

    By default they are the Gaussian, Laplace, Student, Cauchy, stable and compound Poisson noises.
    """
    values = _checked(increments)
    check_range("step", step)
    ranking = []
    for name, start in (
        _usual_candidates(np.asarray(values, float), step) if candidates is None else candidates
    ).items():
        fit = fit_noise(start, values, step)
        total = float(np.asarray(fit.history)[-1]) * len(values)
        ranking.append(
            Candidate(name, fit.value, total, len(_parameters(start)) * math.log(len(values)) - 2 * total)
        )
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


def _climb(search: _Search, problem: _Problem) -> tuple[_Search, Info]:
    """A step of BFGS that is tried, and kept only if it gains. Otherwise the next try is shorter."""

    def mean_log_likelihood(point: Array) -> Float[Array, ""]:
        noise = _with_parameters(problem.start, point)
        return _log_likelihood(noise, problem.increments, problem.step) / len(problem.increments)

    direction = jnp.sum(search.inverse_hessian * search.gradient, axis=1)
    move = search.length * direction / jnp.maximum(jnp.abs(direction).max(), 1)
    value, gradient = jax.value_and_grad(mean_log_likelihood)(search.point + move)
    inverse_hessian = _bfgs_update(search.inverse_hessian, move, search.gradient - gradient)
    accepted = _Search(search.point + move, value, gradient, inverse_hessian, jnp.ones_like(value))
    gains = (value > search.value) & jnp.isfinite(gradient).all()
    new = jax.tree.map(
        lambda a, b: jnp.where(gains, a, b), accepted, search._replace(length=search.length / 4)
    )
    return new, Info(new.value, jnp.where(jnp.isfinite(search.value), jnp.abs(move).max(), jnp.inf))


def _bfgs_update(inverse: Array, move: Float[Array, " n"], change: Float[Array, " n"]) -> Float[Array, "n n"]:
    """Where the objective is not concave along the move, the next one is just made longer."""
    curvature = jnp.sum(move * change)
    projection = jnp.eye(len(move)) - jnp.outer(move, change) / curvature
    updated = jnp.einsum("ij,jk,lk", projection, inverse, projection, precision="highest")
    return jnp.where(
        curvature > 0, updated + jnp.outer(move, move) / curvature, (1 + jnp.any(move != 0)) * inverse
    )


def _limit(path: tuple[Any, ...], leaf: Any) -> float | None:
    return (
        _UPPER_LIMITS.get(getattr(path[-1], "name", ""))
        if eqx.is_inexact_array(leaf) and not leaf.ndim
        else None
    )


def _parameters(noise: Noise) -> list[tuple[Array, float]]:
    found = [
        (leaf, limit) for path, leaf in jax.tree.leaves_with_path(noise) if (limit := _limit(path, leaf))
    ]
    if not found:
        raise InputError(f"the noise has no field to fit: none is named {', '.join(_UPPER_LIMITS)}")
    return found


def _free(value: Array, limit: float) -> Array:
    """From (0, limit) to the whole line."""
    value = jnp.clip(value, 1e-30, 0.999 * limit)
    return jnp.log(value) - jnp.log1p(-value / limit)


def _with_parameters(noise: Noise, point: Float[Array, " parameters"]) -> Noise:
    free = iter(point)

    def bounded(path: tuple[Any, ...], leaf: Any) -> Any:
        if (limit := _limit(path, leaf)) is None:
            return leaf
        value = next(free)
        return jnp.exp(value) if math.isinf(limit) else limit * jax.nn.sigmoid(value - math.log(limit))

    return jax.tree.map_with_path(bounded, noise)


def _checked(increments: ArrayLike) -> Float[Array, " n"]:
    """Increments that are NaN, as beside a missing sample, are left out."""
    values = real_array(increments).ravel()
    if not is_concrete(values):
        return values
    known = np.asarray(values)[~np.isnan(values)]
    check_range("increments", known, -math.inf)
    if np.count_nonzero(known) < 2:
        raise InputError("a fit needs at least two increments that are not zero")
    return jnp.asarray(known)
