"""The posterior of a process given noisy samples; for L = D, by forward-backward on a moving lattice."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, ArrayLike, Float, Int, ScalarLike

from jaxsct.core.blocks import bucket
from jaxsct.core.checks import check_count, parameter
from jaxsct.core.errors import InputError, warn
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.compiling import in_double
from jaxsct.levy.estimators.bridges import POOLS, Side, bridge
from jaxsct.levy.estimators.gaussian_sums import as_gaussians, is_resolved, smooth
from jaxsct.levy.estimators.observations import Observations, as_process, is_levy
from jaxsct.levy.estimators.state_space import StateSpace
from jaxsct.levy.estimators.transitions import Transitions, convolve
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.processes.process import Process
from jaxsct.mixtures.chains.forward_backward import Posterior, forward_backward

MAX_POINTS = 2048
MAX_VALUES = 2**30
"""Samples times `points`."""
POINTS_A_FILTER = 4
_WINDOW = 12
"""The width of a sample's window, in noise SDs. The truth lies outside it twice in a billion times."""
_EXACT_GAPS = 32
_BATCH = 64


class Estimate(NamedTuple):
    """The posterior of a process at each sample, as `mmse` finds it."""

    mean: Float[Array, " n"]
    sd: Float[Array, " n"]
    lower: Float[Array, " n"]
    upper: Float[Array, " n"]
    """With `lower`, the central credible interval at each sample."""
    log_likelihood: Float[Array, ""]
    """Of the observed samples, with a flat prior on a free start. It is differentiable."""


class Gaps(NamedTuple):
    """The distinct numbers of steps to a known neighbour, and each sample's indices into them."""

    lengths: Float[np.ndarray, " distinct"]
    since_previous: Int[np.ndarray, " n"]
    to_before: Int[np.ndarray, " n"]
    to_after: Int[np.ndarray, " n"]
    missing: Int[np.ndarray, " missing"]

    @staticmethod
    def of(seen: Observations) -> "Gaps":
        index = np.arange(len(seen.known))
        gaps = np.abs([np.diff(seen.before, prepend=seen.before[0]), index - seen.before, seen.after - index])
        # Long gaps are rounded by at most 1.6%, which bounds the number of distributions to tabulate.
        unit = 2 ** np.log2(np.maximum(gaps / _EXACT_GAPS, 1)).astype(int)
        lengths, which = np.unique(np.maximum(np.round(gaps / unit) * unit, 1), return_inverse=True)
        since_previous, to_before, to_after = which.reshape(gaps.shape)
        missing = _padded(np.flatnonzero(~seen.known))
        return Gaps(_padded(lengths), since_previous, to_before, to_after, missing)


def mmse(
    prior: Noise | Process,
    samples: ArrayLike,
    noise_sd: ScalarLike,
    *,
    step: ScalarLike = 1.0,
    observed: ArrayLike | None = None,
    forward: ArrayLike | None = None,
    level: ScalarLike = 0.9,
    points: int = 128,
) -> Estimate:
    """The posterior mean, SD and credible band of a process, from samples with Gaussian errors.

    `prior` is the process, or its noise if L = D. A start that the operator leaves free is taken as unknown.
    Samples that are NaN, or false in `observed`, are missing; under `jit` or `vmap` only `observed` can say
    so. `forward` is the impulse response through which they were measured, with lag 0 at its middle tap.
    More `points` resolve the posterior more finely. Time and memory are linear in the samples.
    """
    process, seen = as_process(prior), Observations.of(samples, noise_sd, observed)
    level = parameter("level", level, 0, 1)
    check_points(points, len(seen.known))
    if is_levy(process, forward):
        given = seen, Gaps.of(seen), parameter("step", step), level, points
        estimate, at_edge, cells = _estimate(process.noise, *given)
        if not is_concrete(at_edge, cells) or _lattice_suffices(np.asarray(at_edge), np.asarray(cells)):
            return estimate
    model = StateSpace.of(process.operator, step, forward, seen.known)
    estimate = in_double(_by_filters, model, process.noise, seen, level, points // POINTS_A_FILTER)
    if is_concrete(estimate) and (lost := np.isnan(estimate.sd)).any():
        warn(
            f"rounding would spoil the SD and the band of {lost.sum()} samples, from sample {lost.argmax()} "
            "on, so they are NaN; a gap is too long for an operator of this order"
        )
    return estimate


def check_points(points: int, samples: int) -> None:
    check_count("points", points, 2 * POOLS)
    if points % POOLS or points > MAX_POINTS:
        raise InputError(f"points must be a multiple of {POOLS}, and the limit is {MAX_POINTS}, not {points}")
    if samples * points > MAX_VALUES:
        raise InputError(f"samples times points is {samples * points:.3g}, and the limit is {MAX_VALUES:.3g}")


def marginal_likelihood(
    noise: Noise, seen: Observations, gaps: Gaps, step: Array, points: int
) -> Float[Array, ""]:
    """The `log_likelihood` of `mmse`, without its work on the missing samples."""
    observed_only = gaps._replace(missing=gaps.missing[:0])
    return _estimate(noise, seen, observed_only, step, jnp.zeros(()), points)[0].log_likelihood


def _by_filters(model: StateSpace, noise: Noise, seen: Observations, level: Array, terms: int) -> Estimate:
    mean, about, total = smooth(model, as_gaussians(noise, model.step), seen, terms)
    lost = jnp.where(is_resolved(model, mean.dtype), 0, jnp.nan)
    lower, upper = mean + seen.noise_sd * jax.vmap(about.quantile)((1 + level * np.array([-1, 1])) / 2) + lost
    return Estimate(mean, seen.noise_sd * jnp.sqrt(about.moments()[1]) + lost, lower, upper, total)


@eqx.filter_jit
def _estimate(
    noise: Noise, seen: Observations, gaps: Gaps, step: Array, level: Array, points: int
) -> tuple[Estimate, Float[Array, " n"], Float[Array, " n"]]:
    """Also each sample's probability at its window's edges, and its SD in cells."""
    cell = jax.lax.stop_gradient(seen.noise_sd) * (_WINDOW / points)
    transitions = Transitions.of(noise, step * gaps.lengths, cell)
    centres, lattice = jnp.round(seen.values / cell), jnp.arange(points) - points // 2
    errors = (seen.values - centres * cell)[:, None] - lattice * cell
    log_likelihoods = jnp.where(seen.known[:, None], norm.logpdf(errors, 0, seen.noise_sd), 0)
    chain = _smooth(transitions, seen, gaps, centres, log_likelihoods)
    edges = jnp.append(lattice, points // 2) - 0.5
    mean, sd, lower, upper = jax.vmap(_summarise, (None, 0, None))(edges, chain.marginals, level)
    spread = jnp.stack([sd, lower, upper])
    if len(gaps.missing):
        spread = spread.at[:, gaps.missing].set(
            _in_gaps(transitions, seen, gaps, centres, log_likelihoods, chain, level)
        )
    mean, lower, upper = ((centres + each) * cell for each in (mean, *spread[1:]))
    total = chain.log_likelihood + jnp.log(points * cell)
    estimate = Estimate(seen.interpolate(mean, noise.mean * step), spread[0] * cell, lower, upper, total)
    at_edge = (chain.filtered + chain.marginals)[:, :: points - 1].max(axis=1)
    return estimate, jnp.where(seen.known, at_edge, 0), spread[0]


def _smooth(
    transitions: Transitions, seen: Observations, gaps: Gaps, centres: Array, log_likelihoods: Array
) -> Posterior:
    """The chain stands still at a missing sample, and crosses the whole gap at the next known one."""
    points = log_likelihoods.shape[1]
    shifts = jnp.diff(centres, prepend=centres[0])
    logs = jax.vmap(transitions.log_kernel, (0, 0, None))(jnp.asarray(gaps.since_previous), shifts, points)
    moving = jnp.diff(seen.before, prepend=seen.before[0]) > 0
    peaks = jax.lax.stop_gradient(jnp.where(moving, logs.max(axis=1), 0))
    kernels = jnp.where(
        moving[:, None], jnp.exp((logs - peaks[:, None]).clip(-80, 0.1)), jnp.arange(1 - points, points) == 0
    )
    chain = forward_backward(
        np.full(points, 1 / points), lambda before, at: convolve(kernels[at], before), log_likelihoods
    )
    return chain._replace(log_likelihood=chain.log_likelihood + peaks.sum())


def _in_gaps(
    transitions: Transitions,
    seen: Observations,
    gaps: Gaps,
    centres: Array,
    log_likelihoods: Array,
    chain: Posterior,
    level: Array,
) -> Float[Array, "3 missing"]:
    """The SD and the band, in cells from the window's centre."""

    def summarise(index: Int[Array, ""]) -> Float[Array, " 3"]:
        left, right = jnp.asarray(seen.before)[index], jnp.asarray(seen.after)[index]
        # The later samples' likelihood is the posterior with the earlier ones' prediction divided out.
        later = chain.marginals[right] / chain.filtered[right].clip(1e-30)
        later *= jax.nn.softmax(log_likelihoods[right])
        before = Side(chain.filtered[left], jnp.zeros(()), jnp.asarray(gaps.to_before)[index], left < index)
        shift = centres[right] - centres[left]
        after = Side(later / later.sum(), shift, jnp.asarray(gaps.to_after)[index], right > index)
        return jnp.stack(_summarise(*bridge(transitions, before, after), level)[1:])

    batch = 8 if len(gaps.missing) > 8 and chain.filtered.shape[1] <= 256 else None
    return jax.lax.map(summarise, gaps.missing, batch_size=batch).T


def _summarise(
    edges: Float[Array, " cells+1"], masses: Float[Array, " cells"], level: Array
) -> tuple[Array, ...]:
    middles, widths = (edges[1:] + edges[:-1]) / 2, jnp.diff(edges)
    mean, below = jnp.sum(masses * middles), jnp.cumsum(masses) - masses

    def quantile(probability: Array) -> Float[Array, ""]:
        cell = jnp.sum(below < probability) - 1
        share = (probability - below[cell]) / masses[cell].clip(1e-30)
        return edges[cell] + widths[cell] * share.clip(0, 1)

    sd = jnp.sqrt(jnp.sum(masses * (middles - mean) ** 2))
    return mean, sd, quantile((1 - level) / 2), quantile((1 + level) / 2)


def _padded(values: np.ndarray) -> np.ndarray:
    """To one of few lengths, so that a new pattern of missing samples seldom compiles."""
    unit = _BATCH if len(values) > 8 else 1
    return np.resize(values, unit * bucket(-(-len(values) // unit), 4))


def _lattice_suffices(at_edge: np.ndarray, cells: np.ndarray) -> bool:
    """Whether the posterior stays within its windows, and is wider than their cells."""
    if at_edge.max() > 0.05:
        message = (
            f"sample {at_edge.argmax()} lies more than {_WINDOW // 2} noise SDs from where the prior puts "
            "it; noise_sd is too small, or the prior has too few jumps"
        )
        warn(message, stacklevel=3)
    return at_edge.max() <= 0.05 and np.median(cells) >= 0.5
