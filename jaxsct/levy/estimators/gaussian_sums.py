"""The posterior of a process with any operator: a bank of Kalman filters, and its derivative as the smoother.

The noise of a step is a mixture of Gaussians, so the posterior is a mixture with a term for each history of
the noise. After each sample, the terms that are about equally sure of the state are merged. That keeps apart
a jump just now, a jump a while ago and no jump at all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal, norm
from jaxtyping import Array, ArrayLike, Bool, DTypeLike, Float

from jaxsct.core.blocks import matmul
from jaxsct.core.errors import InputError
from jaxsct.core.implicit import without_derivatives
from jaxsct.levy.estimators.observations import Observations
from jaxsct.levy.estimators.state_space import StateSpace
from jaxsct.levy.noises import log_grid
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.noises.stable import Gaussian

MAX_VALUES = 2**29
_FLAT = 0.3
"""The share of the digits that a flat prior's width uses up."""
_TAILS = np.log([0.9, 0.5, 0.2, 0.05, 1e-2, 2e-3, 3e-4, 4e-5, 5e-6])
"""The Gaussians of the noise start at the sizes that are exceeded with these probabilities."""


class Gaussians(NamedTuple):
    """A mixture, of numbers or of states."""

    weights: Float[Array, "*samples terms"]
    means: Float[Array, "..."]
    covariances: Float[Array, "..."]

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of a mixture of numbers."""
        mean = jnp.sum(self.weights * self.means, axis=-1)
        return mean, jnp.sum(self.weights * (self.covariances + (self.means - mean[..., None]) ** 2), axis=-1)

    def quantile(self, probability: Array) -> Float[Array, " samples"]:
        """By bisection between Cantelli's bounds. A Newton step of length zero gives it its derivative."""
        (mean, variance), sd = self.moments(), jnp.sqrt(self.covariances)

        def excess(x: Array) -> Array:
            return jnp.sum(self.weights * norm.cdf(x[:, None], self.means, sd), axis=1) - probability

        def halve(count: Array, x: Array) -> Array:
            return x - jnp.sign(excess(x)) * reach * 0.5**count

        reach = jnp.sqrt(variance / jnp.minimum(probability, 1 - probability))
        x = jax.lax.stop_gradient(jax.lax.fori_loop(1, 21, halve, mean))
        left, density = jax.jvp(excess, (x,), (jnp.ones_like(x),))
        return x - (left - jax.lax.stop_gradient(left)) / jax.lax.stop_gradient(density.clip(1e-12))


def one_gaussian(noise: Noise, step: ArrayLike) -> Gaussians:
    """With the mean and variance of the noise of a step."""
    return Gaussians(jnp.ones(1), (noise.mean * step)[None], (noise.variance * step)[None])


def as_gaussians(noise: Noise, step: ArrayLike) -> Gaussians:
    """The noise of a step: its atom, and Gaussians that EM fits to its density."""
    if isinstance(noise, Gaussian):
        return one_gaussian(noise, step)
    frame, atom = noise.frame(jnp.asarray(step)), noise.atom(step)
    x = frame.points()[:, ::4]
    sizes = (x - frame.centre) / frame.width
    mass = jnp.exp(noise.log_pdf(x, step)) * jnp.abs(sizes) * frame.width * 4 * log_grid.SPACING
    beyond = jnp.cumsum(mass.sum(axis=0)[::-1])[::-1] / mass.sum()
    # The farthest tail would give the last Gaussian an endless variance.
    mass, sizes = (mass * beyond**2 / (beyond**2 + 1e-13)).ravel(), sizes.ravel()
    place = jnp.interp(-jnp.log(beyond.clip(1e-30)), -_TAILS, jnp.arange(len(_TAILS), dtype=float))
    shares = jnp.tile(1 - jnp.abs(place - np.arange(len(_TAILS))[:, None]), 2).clip(0)

    def step_of_em(shares: Array, _: None) -> tuple[Array, Gaussians]:
        weights = shares * mass / mass.sum() + 1e-30
        means = jnp.average(jnp.broadcast_to(sizes, shares.shape), 1, weights, keepdims=True)
        variances = jnp.average((sizes - means) ** 2, 1, weights, keepdims=True) + 1e-12
        totals = weights.sum(axis=1, keepdims=True)
        logs = jnp.log(totals) + norm.logpdf(sizes, means, jnp.sqrt(variances))
        return jax.nn.softmax(logs, axis=0), Gaussians(totals[:, 0], means[:, 0], variances[:, 0])

    weights, means, variances = (each[-1] for each in jax.lax.scan(step_of_em, shares, length=50)[1])
    return Gaussians(
        jnp.append(weights * (1 - atom), atom),
        jnp.append(frame.centre + means * frame.width, frame.drift),
        jnp.append(variances * frame.width**2, 0),
    )


def smooth(
    model: StateSpace, noise: Gaussians, seen: Observations, terms: int
) -> tuple[Float[Array, " n"], Gaussians, Float[Array, ""]]:
    """The posterior mean, the posterior about that mean in units of `noise_sd`, and the log-likelihood.

    The slopes of the log-likelihood in a term's weight, mean and covariance are its posterior probability,
    and what the later samples add to its first and second moments.
    """
    (total, filtered), slopes = jax.value_and_grad(_filter, has_aux=True)(
        _no_nudges(model, noise, seen, terms), model, noise, seen
    )
    both = jnp.concatenate([filtered, slopes], axis=1)[-len(seen.known) :]
    means, variances, weights, first, second = both.swapaxes(0, 1)
    origin = jax.lax.stop_gradient(means[:, :1])
    shift = jnp.sum(weights * (means - origin) + first, axis=1, keepdims=True)
    offsets = means - origin - shift
    second = weights * (variances + offsets**2) + 2 * (first * offsets + second)
    # Merging leaves small errors in these moments. A term that they spoil counts only if all are spoilt.
    sound = (weights > 1e-9) & (second > 0)
    weights = jnp.where(sound, weights, 1e-18)
    second = jnp.where(sound, second / weights, variances + offsets**2) + 1e-12
    first = jnp.clip(offsets + sound * first / weights, -jnp.sqrt(second), jnp.sqrt(second))
    about = Gaussians(weights / weights.sum(axis=1, keepdims=True), first, (second - first**2).clip(1e-12))
    return (origin + shift)[:, 0] * seen.noise_sd, about, total


def is_resolved(model: StateSpace, kind: DTypeLike) -> Bool[Array, " n"]:
    """Whether rounding in this precision leaves a sample's posterior variance right to about 5%."""
    starting = jnp.arange(len(model.log_losses)) <= model.first[0] + model.roughest + model.margins[0]
    return model.log_losses + np.log(jnp.finfo(kind).eps) * (1 - _FLAT * starting) < np.log(0.05)


def log_evidence(model: StateSpace, noise: Gaussians, seen: Observations, terms: int) -> Float[Array, ""]:
    """The log-likelihood of `smooth` alone."""
    return _filter(_no_nudges(model, noise, seen, terms), model, noise, seen)[0]


def _no_nudges(model: StateSpace, noise: Gaussians, seen: Observations, terms: int) -> Array:
    steps, terms = len(seen.known) + sum(model.margins), terms if len(noise.weights) > 1 else 1
    if (size := steps * terms * model.transition.size) > MAX_VALUES:
        raise InputError(
            f"the filters would keep {size:.3g} numbers, and the limit is {MAX_VALUES:.3g}; "
            "use fewer samples, points or taps"
        )
    return jnp.zeros((steps, 3, terms))


def _filter(
    nudges: Float[Array, "steps 3 terms"], model: StateSpace, noise: Gaussians, seen: Observations
) -> tuple[Float[Array, ""], Float[Array, "steps 2 terms"]]:
    """The log-likelihood, and each term's mean and variance of the signal, in units of `noise_sd`."""
    values, terms = seen.values / seen.noise_sd, nudges.shape[-1]
    noise = Gaussians(noise.weights, noise.means / seen.noise_sd, noise.covariances / seen.noise_sd**2)
    mean, variance = noise.moments()

    def step(bank: Gaussians, row: tuple[Array, ...]) -> tuple[Gaussians, tuple[Array, Array]]:
        value, known, nudge = row
        bank, evidence = _update(_predict(bank, model, noise), value, known, model.output)
        bank = _merge(bank, terms, model.roughest) if terms > 1 else bank
        pull = bank.covariances[:, model.signal]
        nudged = Gaussians(
            bank.weights * (1 + nudge[0]),
            bank.means + nudge[1, :, None] * pull,
            bank.covariances + nudge[2, :, None, None] * _outer(pull),
        )
        return nudged, (evidence, jnp.stack([bank.means[:, model.signal], pull[:, model.signal]]))

    start, flatness = _start(model, values, mean, variance)
    rows = (jnp.pad(each, model.margins) for each in (values, seen.known))
    bank = jax.tree.map(lambda each: jnp.broadcast_to(each, (terms, *each.shape)), start)
    bank = bank._replace(weights=bank.weights / terms)
    bank, (evidence, filtered) = jax.lax.scan(jax.checkpoint(step), bank, (*rows, nudges))
    # What dies away towards the past is stationary at the end.
    ends, end_mean, end_covariance = model.anticausal
    logs = (
        multivariate_normal.logpdf(
            matmul(bank.means, ends.T),
            mean * end_mean,
            _through(ends, bank.covariances) + variance * end_covariance,
        )
        if len(ends)
        else jnp.zeros(terms)
    )
    scale = jnp.log(seen.noise_sd) * (seen.known.sum() - model.pinned.shape[1])
    flatness += len(nudges) * model.growth
    return evidence.sum() + jax.nn.logsumexp(logs, b=bank.weights) + flatness - scale, filtered


def _start(model: StateSpace, values: Array, mean: Array, variance: Array) -> tuple[Gaussians, Array]:
    """The state before the first sample, and what makes the likelihood that of a flat prior.

    Causal modes are stationary. The others are as wide as the precision bears, about the first samples.
    """
    given = jax.lax.stop_gradient(values[model.first])
    start = matmul(model.fit, given)
    wide = jnp.finfo(values.dtype).eps ** -_FLAT
    misfit = len(given) + jnp.sum((given - matmul(model.response, start)) ** 2)
    flat = jax.scipy.linalg.block_diag(
        wide * jax.lax.stop_gradient(variance) * model.anticausal.covariance,
        wide * misfit * jnp.diag(jnp.sum(model.fit**2, axis=1)),
    )
    basis = jnp.hstack(
        [jnp.linalg.pinv(jnp.vstack([model.causal.rows, model.anticausal.rows])), model.pinned]
    )
    means = jnp.concatenate([mean * model.causal.mean, mean * model.anticausal.mean, start])
    covariance = _through(basis, jax.scipy.linalg.block_diag(variance * model.causal.covariance, flat))
    return Gaussians(jnp.ones(()), matmul(basis, means), covariance), jnp.linalg.slogdet(2 * np.pi * flat)[
        1
    ] / 2


def _predict(bank: Gaussians, model: StateSpace, noise: Gaussians) -> Gaussians:
    """Every term, followed by every Gaussian of the noise."""
    means = matmul(bank.means, model.transition.T)[:, None] + noise.means[:, None] * model.drift
    covariances = _through(model.transition, bank.covariances)
    # Rounding must not leave a variance negative where one direction is far wider than another.
    covariances *= 1 + 4 * jnp.finfo(means.dtype).eps * np.eye(len(model.drift))
    covariances = covariances[:, None] + noise.covariances[:, None, None] * model.spread
    pairs = Gaussians(jnp.outer(bank.weights, noise.weights), means, covariances)
    return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), pairs)


def _update(bank: Gaussians, value: Array, known: Array, output: int) -> tuple[Gaussians, Array]:
    """Kalman's. What concerns the output is written so that nothing cancels after a long gap."""
    pull, error = bank.covariances[:, output], known * (value - bank.means[:, output])[:, None]
    total, here = 1 + known * pull[:, output, None].clip(0), np.arange(pull.shape[1]) == output
    gain = pull / total
    means = jnp.where(here & known, value - error / total, bank.means + gain * error)
    covariances = bank.covariances - known * _outer(pull) / total[..., None]
    covariances = jnp.where(here, gain[:, :, None], jnp.where(here[:, None], gain[:, None], covariances))
    logs = known * norm.logpdf(error, 0, jnp.sqrt(total))[:, 0] + jnp.log(bank.weights.clip(1e-30))
    evidence = jax.nn.logsumexp(logs)
    return Gaussians(jnp.exp(logs - evidence), means, covariances), evidence


def _merge(bank: Gaussians, terms: int, roughest: int) -> Gaussians:
    """Each term is shared between two neighbours on a scale of its variance, so the result is continuous."""
    # Any sharing is as valid as another, and its derivative would only add noise.
    held = without_derivatives(bank)
    variances = held.covariances[:, roughest, roughest].clip(1e-30)
    typical = jnp.exp(jnp.sum(held.weights * jnp.log(variances)))
    place = jnp.log(variances + 0.03 * typical)
    place = (terms - 1) * (place - place.min()) / jnp.maximum(jnp.ptp(place), 1e-3)
    shares = ((1 - jnp.abs(place - np.arange(terms)[:, None])).clip(0) + 1e-15) * bank.weights
    weights = shares.sum(axis=1)
    shares /= weights[:, None]
    centre = matmul(held.weights, held.means)
    offsets = bank.means - centre
    means = matmul(shares, offsets)
    seconds = matmul(shares, (bank.covariances + _outer(offsets)).reshape(len(offsets), -1))
    return Gaussians(weights, centre + means, seconds.reshape(terms, len(centre), -1) - _outer(means))


def _outer(vectors: Float[Array, "terms state"]) -> Float[Array, "terms state state"]:
    return vectors[:, :, None] * vectors[:, None]


def _through(matrix: Array | np.ndarray, covariances: Array) -> Array:
    return matmul(matmul(matrix, covariances), matrix.T)
