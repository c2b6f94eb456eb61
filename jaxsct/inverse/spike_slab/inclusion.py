"""The posterior probability that each coefficient is not zero, by sampling supports.

The Laplace slab is a Gaussian whose variance has a gamma distribution. Given the variances, the values
integrate out exactly, so the chain moves only over supports and variances. It jumps at every step, with rates
that favour the likelier moves (Zanella, 2020), and each state counts for the time that it would have lasted.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float, Inexact, Int, PRNGKeyArray

from jaxsct.core.blocks import bucket
from jaxsct.core.checks import check_count
from jaxsct.core.draws import bulk_key
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.arrays import ratio, squared, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.solvers.problem import as_arrays
from jaxsct.inverse.spike_slab.checks import check_problem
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


class _Chain(NamedTuple):
    members: Int[Array, " slots"]
    """The coefficient in each slot, or −1."""
    variances: Float[Array, " slots"]
    overlaps: Inexact[Array, "slots coefficients"]
    """The members' rows of AᴴA."""


def inclusion_probabilities(
    matrix: Matrix | ArrayLike, y: ArrayLike, fit: Recovery, *, key: PRNGKeyArray, steps: int | None = None
) -> Float[Array, "coefficients *signals"]:
    """The posterior probability that each coefficient is not zero, given the σ, λ and κ of `fit`.

    `fit` is the result of `aadmm` or `icr` for the same matrix and y. The probabilities come from a Markov
    chain that starts at its support. It makes `steps` moves: by default 100,000 for a dozen coefficients,
    and fewer for more, down to 10,000.
    """
    if isinstance(matrix, Operator) and not isinstance(matrix, Matrix):
        raise InputError("inclusion probabilities need a matrix, not another operator")
    if fit.sigma is None or fit.kappa is None or fit.nonnegative:
        raise InputError("inclusion probabilities need a fit without gamma and without nonnegative")
    operator, (data,) = matrix if isinstance(matrix, Matrix) else Matrix(*as_arrays(matrix)), as_arrays(y)
    check_problem(operator, data, Given(None, None, None, None))
    rows, columns = operator.matrix.shape
    if fit.value.shape != (columns, *data.shape[1:]):
        raise InputError(f"the fit has the shape {fit.value.shape}, so it is not for this matrix and y")
    steps, size = int(np.clip(1_200_000 // columns, 10_000, 100_000)) if steps is None else steps, rows
    check_count("steps", steps, 10)
    if is_concrete(fit):
        size = int(1.5 * max(np.count_nonzero(fit.value, axis=0).max(), columns * np.mean(fit.kappa)))
    return _probabilities(
        operator.matrix, data, fit, key, min(columns, bucket(size + _SPARE_SLOTS, 4)), steps
    )


@eqx.filter_jit
def _probabilities(
    matrix: Array, y: Array, fit: Recovery, key: PRNGKeyArray, slots: int, steps: int
) -> Array:
    def one(signal: tuple[Array, Recovery]) -> Array:
        with jax.default_matmul_precision("highest"):
            return _sample(*_begin(matrix, *signal, slots), bulk_key(key), steps)

    y, fit, matrix = jax.lax.stop_gradient((y, fit, matrix))
    if y.ndim == 1:
        return one((y, fit))
    return jax.lax.map(one, jax.tree.map(lambda each: jnp.moveaxis(each, -1, 0), (y, fit))).T


def _begin(matrix: Array, y: Array, fit: Recovery, slots: int) -> tuple[_Model, _Chain]:
    assert fit.sigma is not None and fit.kappa is not None
    matrix, y = (centre(each.astype(jnp.result_type(matrix, y)), fit.intercept != 0) for each in (matrix, y))
    norms = lengths(matrix)
    atoms = times(matrix, ratio(1.0, norms)).T
    scale = jnp.where(norms > 0, 2 * ratio(fit.sigma * norms, fit.lam), 1)
    nodes = jnp.asarray(_VARIANCES.astype(scale.dtype))
    weights = jax.nn.log_softmax((real_parts(y) + 1) / 2 * jnp.log(nodes) - nodes)
    log_odds = weights[:, None] + jnp.broadcast_to(jnp.log(fit.kappa / (1 - fit.kappa)), norms.shape)
    model = _Model(atoms, atoms.conj() @ times(y, 1 / fit.sigma), 2 * jnp.outer(nodes, scale**2), log_odds)
    (members,) = jnp.nonzero(fit.support, size=slots, fill_value=-1)
    return model, _Chain(members, 2 * scale[members] ** 2, atoms[members].conj() @ atoms.T)


def _log_odds(chain: _Chain, model: _Model) -> Float[Array, "nodes coefficients"]:
    """Of each coefficient's having each variance, against its being 0, given all the others."""
    used = chain.members >= 0
    ridge = jnp.where(used, 1 / chain.variances + 10 * jnp.finfo(chain.variances.dtype).eps, 1)
    overlaps = chain.overlaps * used[:, None]
    factor = jnp.linalg.cholesky(overlaps[:, chain.members] * used + jnp.diag(ridge))
    inverse = solve_triangular(factor, jnp.eye(len(used), dtype=factor.dtype), lower=True)
    explained, fitted = inverse @ overlaps, inverse @ (model.back[chain.members] * used)
    # With the others integrated out, a coefficient's likelihood is Gaussian, of mean pull / precision.
    precision = squared(model.atoms).sum(1) - squared(explained).sum(0)
    pull = model.back - fitted @ explained.conj()
    spread, places = squared(inverse).sum(0), jnp.where(used, chain.members, len(pull))
    precision = jnp.maximum(precision.at[places].set(1 / spread - ridge, mode="drop"), 0)
    pull = pull.at[places].set(times(fitted @ inverse.conj(), 1 / spread), mode="drop")
    widening = 1 + model.variances * precision
    return (
        model.log_odds
        + (squared(pull) * model.variances / widening - real_parts(pull) * jnp.log(widening)) / 2
    )


def _sample(model: _Model, first: _Chain, key: PRNGKeyArray, steps: int) -> Float[Array, " coefficients"]:
    def step(carry: tuple[_Chain, Array, Array], drawn: tuple[Array, Array]) -> tuple[tuple, None]:
        (chain, total, duration), (counts, uniforms) = carry, drawn
        each = _log_odds(chain, model)
        odds = jax.nn.logsumexp(each, 0)
        inside = (chain.members[:, None] == jnp.arange(len(odds))).any(0)
        joining = jnp.where((chain.members >= 0).all(), -jnp.inf, odds / 2)
        rates = jnp.where(inside, jnp.logaddexp(-odds / 2, np.log(_REFRESH_RATE)), joining)
        index = _draw(rates, uniforms[0])
        leaves = inside[index] & (jnp.log(uniforms[1]) < -odds[index] / 2 - rates[index])
        slot = jnp.argmin(jnp.where(chain.members == index, -2, chain.members))
        chain = _Chain(
            chain.members.at[slot].set(jnp.where(leaves, -1, index)),
            chain.variances.at[slot].set(model.variances[_draw(each[:, index], uniforms[2]), index]),
            chain.overlaps.at[slot].set(model.atoms @ model.atoms[index].conj()),
        )
        stay = counts * jnp.exp(-jax.nn.logsumexp(rates))
        return (chain, total + stay * jax.nn.sigmoid(odds), duration + stay), None

    zero = jnp.zeros_like(model.back.real)
    drawn = jnp.arange(steps) >= steps // 10, jax.random.uniform(key, (steps, 3))
    (_, total, duration), _ = jax.lax.scan(step, (first, zero, zero[0]), drawn)
    return total / duration


def _draw(logits: Float[Array, " choices"], uniform: Float[Array, ""]) -> Int[Array, ""]:
    below = jnp.cumsum(jnp.exp(logits - logits.max()))
    return jnp.sum(below[:-1] <= uniform * below[-1])
