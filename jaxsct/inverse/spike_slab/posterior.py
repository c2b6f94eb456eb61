"""The posterior of a sparse signal, by sampling supports.

The Laplace slab is a Gaussian whose variance has a gamma distribution. Given the variances, the values
integrate out exactly, so the chain moves only over supports and variances. It jumps at every step, with rates
that favour the likelier moves (Zanella, 2020), and each state counts for the time that it would have lasted.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float, Inexact, Int, PRNGKeyArray

from jaxsct.core.blocks import RunningSum, bucket
from jaxsct.core.checks import check_count
from jaxsct.core.draws import bulk_key
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.arrays import ratio, root, squared, times
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.spike_slab.checks import checked_problem
from jaxsct.inverse.spike_slab.intercept import centre
from jaxsct.inverse.spike_slab.parameters import real_parts
from jaxsct.inverse.spike_slab.recovery import Given, Recovery, lengths

_VARIANCES = np.geomspace(1e-5, 20, 24)
"""The nodes of the gamma distribution, in units of its scale."""
_REFRESH_RATE = 0.1
_SPARE_SLOTS = 16


class _Model(NamedTuple):
    """For columns of length 1 and noise of SD 1."""

    atoms: Inexact[Array, "coefficients measurements"]
    back: Inexact[Array, " coefficients"]
    variances: Float[Array, "nodes coefficients"]
    log_odds: Float[Array, "nodes coefficients"]
    """Of each variance against the spike, under the prior."""
    guess: Inexact[Array, " coefficients"]
    """The fit. About it, the variance of a large coefficient is not lost to rounding."""


class _Chain(NamedTuple):
    members: Int[Array, " slots"]
    """The coefficient in each slot, or −1."""
    variances: Float[Array, " slots"]
    overlaps: Inexact[Array, "slots coefficients"]
    """The members' rows of AᴴA."""


class SpikeSlabPosterior(eqx.Module):
    """What the data say of each coefficient. With many signals, each array has them on its last axis."""

    mean: Inexact[Array, "coefficients *signals"]
    sd: Float[Array, "coefficients *signals"]
    inclusion: Float[Array, "coefficients *signals"]
    """The probability that the coefficient is not zero."""
    draws: Inexact[Array, "draws coefficients *signals"]
    intercept: Inexact[Array, " *signals"]
    """That which goes with the mean; 0 if the fit has none."""


def inclusion_probabilities(
    matrix: Matrix | ArrayLike, y: ArrayLike, fit: Recovery, *, key: PRNGKeyArray, steps: int | None = None
) -> Float[Array, "coefficients *signals"]:
    """The `inclusion` of `spike_slab_posterior`."""
    return spike_slab_posterior(matrix, y, fit, key=key, steps=steps, draws=1).inclusion


def spike_slab_posterior(
    matrix: Matrix | ArrayLike,
    y: ArrayLike,
    fit: Recovery,
    *,
    key: PRNGKeyArray,
    steps: int | None = None,
    draws: int = 1000,
) -> SpikeSlabPosterior:
    """The posterior over all supports, given the σ, λ and κ of `fit`. Its mean serves to predict.

    `fit` is the result of `aadmm` or `icr` for the same matrix and y. A Markov chain starts at its support,
    and makes `steps` moves: by default 100,000 for a dozen coefficients, and fewer for more, down to 10,000.
    """
    operator, data = checked_problem(matrix, y, Given(None, None, None, None))
    if not isinstance(operator, Matrix):
        raise InputError("the posterior needs a matrix, not another operator")
    if fit.sigma is None or fit.kappa is None or fit.nonnegative:
        raise InputError("the posterior needs a fit without gamma and without nonnegative")
    rows, columns = operator.matrix.shape
    if fit.value.shape != (columns, *data.shape[1:]):
        raise InputError(f"the fit has the shape {fit.value.shape}, so it is not for this matrix and y")
    steps, size = int(np.clip(1_200_000 // columns, 10_000, 100_000)) if steps is None else steps, rows
    check_count("steps", steps, 10)
    check_count("draws", draws)
    if is_concrete(fit):
        size = int(1.5 * max(np.count_nonzero(fit.value, axis=0).max(), columns * np.mean(fit.kappa)))
    slots = min(columns, bucket(size + _SPARE_SLOTS, 4))
    return _posterior(operator.matrix, data, fit, key, slots, steps, draws)


@eqx.filter_jit
def _posterior(
    matrix: Array, y: Array, fit: Recovery, key: PRNGKeyArray, slots: int, steps: int, draws: int
) -> SpikeSlabPosterior:
    def one(signal: tuple[Array, Recovery]) -> SpikeSlabPosterior:
        (y, fit), (chain_key, value_key) = signal, jax.random.split(bulk_key(key))
        with jax.default_matmul_precision("highest"):
            model, first, units = _begin(matrix, y, fit, slots)
            (inclusion, shift, square), states = _sample(model, first, chain_key, steps, draws)
            values = jax.lax.map(
                lambda each: _values(model, *each), (*states, _normal(value_key, states[1], model.back))
            )
            mean, sd = times(model.guess + shift, units), root(square - squared(shift)) * units
            intercept = (fit.intercept != 0) * (y.mean() - matrix.mean(0) @ mean)
            return SpikeSlabPosterior(mean, sd, inclusion, times(values, units), intercept)

    y, fit, matrix = jax.lax.stop_gradient((y, fit, matrix))
    if y.ndim == 1:
        return one((y, fit))
    found = jax.lax.map(one, jax.tree.map(lambda each: jnp.moveaxis(each, -1, 0), (y, fit)))
    return jax.tree.map(lambda each: jnp.moveaxis(each, 0, -1), found)


def _begin(matrix: Array, y: Array, fit: Recovery, slots: int) -> tuple[_Model, _Chain, Array]:
    """The last is the unit in which the model measures each coefficient."""
    assert fit.sigma is not None and fit.kappa is not None
    matrix, y = (centre(each.astype(jnp.result_type(matrix, y)), fit.intercept != 0) for each in (matrix, y))
    norms = lengths(matrix)
    atoms = times(matrix, ratio(1.0, norms)).T
    scale = jnp.where(norms > 0, 2 * ratio(fit.sigma * norms, fit.lam), 1)
    nodes = jnp.asarray(_VARIANCES.astype(scale.dtype))
    weights = jax.nn.log_softmax((real_parts(y) + 1) / 2 * jnp.log(nodes) - nodes)
    log_odds = weights[:, None] + jnp.broadcast_to(jnp.log(fit.kappa / (1 - fit.kappa)), norms.shape)
    back, guess = atoms.conj() @ times(y, 1 / fit.sigma), times(fit.value, norms / fit.sigma)
    model = _Model(atoms, back, 2 * jnp.outer(nodes, scale**2), log_odds, guess)
    (members,) = jnp.nonzero(fit.support, size=slots, fill_value=-1)
    first = _Chain(members, 2 * scale[members] ** 2, atoms[members].conj() @ atoms.T)
    return model, first, jnp.where(norms > 0, ratio(fit.sigma, norms), 0)


def _whitened(members: Array, variances: Array, gram: Array, model: _Model) -> tuple[Array, Array, Array]:
    """The members' values are inverseᴴ (fitted + white noise). The last is their prior's precision."""
    used = members >= 0
    ridge = jnp.where(used, 1 / variances + 10 * jnp.finfo(variances.dtype).eps, 1)
    factor = jnp.linalg.cholesky(gram * used * used[:, None] + jnp.diag(ridge))
    inverse = solve_triangular(factor, jnp.eye(len(used), dtype=factor.dtype), lower=True)
    return inverse, inverse @ (model.back[members] * used), ridge


def _likelihoods(chain: _Chain, model: _Model) -> tuple[Array, Array]:
    """With the others integrated out, a coefficient's likelihood is Gaussian, of mean pull / precision."""
    inverse, fitted, ridge = _whitened(*chain[:2], chain.overlaps[:, chain.members], model)
    used = chain.members >= 0
    explained = inverse @ (chain.overlaps * used[:, None])
    precision = squared(model.atoms).sum(1) - squared(explained).sum(0)
    pull = model.back - fitted @ explained.conj()
    spread, places = squared(inverse).sum(0), jnp.where(used, chain.members, len(pull))
    precision = jnp.maximum(precision.at[places].set(1 / spread - ridge, mode="drop"), 0)
    return pull.at[places].set(times(fitted @ inverse.conj(), 1 / spread), mode="drop"), precision


def _sample(model: _Model, first: _Chain, key: PRNGKeyArray, steps: int, draws: int) -> tuple[Any, Any]:
    """The inclusion and two moments about the guess; and the members and variances of each draw."""
    parts = real_parts(model.back)

    def step(carry: tuple[_Chain, RunningSum], drawn: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (chain, sums), (counts, uniforms) = carry, drawn
        pull, precision = _likelihoods(chain, model)
        widening = 1 + model.variances * precision
        spreads = model.variances / widening
        each = model.log_odds + (squared(pull) * spreads - parts * jnp.log(widening)) / 2
        odds = jax.nn.logsumexp(each, 0)
        inside = (chain.members[:, None] == jnp.arange(len(odds))).any(0)
        joining = jnp.where((chain.members >= 0).all(), -jnp.inf, odds / 2)
        rates = jnp.where(inside, jnp.logaddexp(-odds / 2, np.log(_REFRESH_RATE)), joining)
        index = _draw(rates, uniforms[0])
        leaves = inside[index] & (jnp.log(uniforms[1]) < -odds[index] / 2 - rates[index])
        slot = jnp.argmin(jnp.where(chain.members == index, -2, chain.members))
        moved = _Chain(
            chain.members.at[slot].set(jnp.where(leaves, -1, index)),
            chain.variances.at[slot].set(model.variances[_draw(each[:, index], uniforms[2]), index]),
            chain.overlaps.at[slot].set(model.atoms @ model.atoms[index].conj()),
        )
        # The moments given all other coefficients are exact, and far less noisy than those of draws.
        used, unused = jax.nn.sigmoid(odds), jax.nn.sigmoid(-odds)
        chances, shifts = used * jax.nn.softmax(each, 0), times(pull, spreads) - model.guess
        shift = times(shifts, chances).sum(0) - times(model.guess, unused)
        square = (chances * (squared(shifts) + parts * spreads)).sum(0) + unused * squared(model.guess)
        stay = counts * jnp.exp(-jax.nn.logsumexp(rates))
        return (moved, sums.add((stay * used, times(shift, stay), stay * square))), (stay, chain[:2])

    nothing = RunningSum.zeros_like((model.back.real, model.back, model.back.real))
    drawn = jnp.arange(steps) >= steps // 10, jax.random.uniform(key, (steps, 3))
    (_, sums), (stays, states) = jax.lax.scan(step, (first, nothing), drawn)
    clock = jnp.cumsum(stays)
    chosen = jnp.searchsorted(clock, (jnp.arange(draws) + 0.5) / draws * clock[-1])
    return [times(each, 1 / clock[-1]) for each in sums.total], [each[chosen] for each in states]


def _normal(key: PRNGKeyArray, shaped: Array, like: Array) -> Array:
    """Of SD 1 in each part, if it is complex."""
    return jax.random.normal(key, shaped.shape, like.dtype) * real_parts(like) ** 0.5


def _values(model: _Model, members: Array, variances: Array, noise: Array) -> Inexact[Array, " coefficients"]:
    atoms = model.atoms[members]
    inverse, fitted, _ = _whitened(members, variances, atoms.conj() @ atoms.T, model)
    return jnp.zeros_like(model.back).at[members].add((members >= 0) * ((fitted + noise) @ inverse.conj()))


def _draw(logits: Float[Array, " choices"], uniform: Float[Array, ""]) -> Int[Array, ""]:
    below = jnp.cumsum(jnp.exp(logits - logits.max()))
    return jnp.sum(below[:-1] <= uniform * below[-1])
