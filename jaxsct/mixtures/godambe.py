"""How well the data pins down a hidden random field's parameters.

The fit solves E[s | data] = 0, where s is the emission's score together with the score of the
pseudo-likelihood. Such an estimate has the information Jᵀ V⁻¹ J (Godambe, 1960). With H the information
that known labels would give, and t their true score, Louis's (1982) identity gives both factors:

    J = H − Cov(s, t | data),    V = Var(s) − Var(s | data).

All of them are averaged over labels that the Gibbs sampler draws given the data. The covariances nearly
cancel H, so they must be precise. Distant labels are independent given the data, and their products would
add only noise. So the voxels are cut into cells along their curve, and only nearby cells are multiplied.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import block_size, matmul, pad_rows, sum_blocks, to_blocks
from jaxsct.core.loop import Info, Result, iterate
from jaxsct.mixtures.emissions.base import Density
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.base import floats_per_voxel
from jaxsct.mixtures.priors.potts import Potts
from jaxsct.mixtures.priors.potts_sweeps import Labels, expected_terms, gibbs, pseudo_information
from jaxsct.mixtures.probabilities import normalise
from jaxsct.mixtures.voxels import Voxels

Square = Float[Array, "parameters parameters"]
Members = Float[Array, "classes voxels"]
_GROUPS = 16
"""A step adds a round of sweeps to each group, and the groups' differences give the Monte Carlo error."""
_SETTLING_SWEEPS = 50
_MOST_CELLS = 2048


class _Sums(NamedTuple):
    """What the rounds so far have given."""

    rounds: Int[Array, ""]
    labels: Labels
    posterior: Members
    scores: Float[Array, "2 cells parameters"]
    """The mean of s and of t."""
    factors: Float[Array, "groups 2 parameters parameters"]
    """The sums of J and of V, without the emission's H."""


@eqx.filter_jit
def sample_information(
    model: Mixture, voxels: Voxels, key: PRNGKeyArray, tol: Float[Array, ""], max_steps: int
) -> Result[Square]:
    prior, voxels = model.prior, model.conform(voxels)
    assert isinstance(prior, Potts) and voxels.lattice is not None
    (blocks, places), density = prior.layout(voxels), model.density(voxels.missing)
    log_likelihoods, count = blocks.log_likelihoods(density), len(places)
    neighbours = jnp.transpose(voxels.lattice.neighbours) % (count + 1)
    # The cells grow with the data, so that ever fewer close voxels lie in cells that are not near.
    size = -(-count // min(8 * math.isqrt(count), count // 6 + 1, _MOST_CELLS))
    near, sweeps = _near_cells(neighbours, size).astype(log_likelihoods.dtype), min(2**20 // count + 5, 25)
    emission_scores = _emission_scores(model, voxels, size)

    def sweep(state: tuple[Labels, Members], key: PRNGKeyArray) -> tuple[Any, tuple[Array, Array]]:
        """It gives each cell's s and t, and the field's part of H and of Var(s)."""
        drawn = gibbs(prior.field, log_likelihoods, blocks, state[0], key, 1)[0]
        labels = drawn.reshape(-1)[places]
        members = jax.nn.one_hot(labels, prior.classes, axis=0, dtype=near.dtype)
        counts = prior.field.counts(jnp.append(labels, jnp.int8(-1)), neighbours)
        chances = normalise(prior.field.logits(counts))[0] * (labels >= 0)
        # Each pair of neighbours is in the field's energy once.
        pseudo, true = expected_terms(counts, members - chances).T, expected_terms(counts / 2, members).T
        emission = emission_scores(members)
        scores = [jnp.hstack([emission, to_blocks(each, size).sum(2)]) for each in (pseudo, true)]
        # Given the other labels a voxel's pseudo-score has the mean 0, so only neighbours' are correlated.
        padded = pad_rows(pseudo, count + 1)
        variance = matmul(pseudo.T, sum((padded[side] for side in neighbours), pseudo))
        shown = pseudo_information(counts, chances, labels >= 0), variance
        return (drawn, state[1] + members / sweeps), (jnp.stack(scores), jnp.stack(shown))

    def one_round(group: Array, sums: _Sums) -> _Sums:
        keys, share = jax.random.split(jax.random.fold_in(key, sums.rounds), sweeps), 1 / (sums.rounds + 1)
        (drawn, members), (found, shown) = jax.lax.scan(sweep, (sums.labels, 0 * sums.posterior), keys)
        # About this centre, the rounds' covariances add up to that of all their samples (Welford, 1962).
        news = found.mean(0) - sums.scores
        used, true = (found - found.mean(0) + jnp.sqrt(1 - share) * news).transpose(1, 2, 0, 3)
        around = matmul(near, used.reshape(len(near), -1)).reshape(-1, used.shape[-1]).T
        hidden = jnp.stack([matmul(around, each.reshape(around.shape[::-1])) for each in (true, used)])
        own = slice(-shown.shape[-1], None)
        factors = sums.factors.at[group].add((-hidden / sweeps).at[:, own, own].add(shown.mean(0)))
        posterior = sums.posterior + share * (members - sums.posterior)
        return _Sums(sums.rounds + 1, drawn, posterior, sums.scores + share * news, factors)

    def step(sums: _Sums, known: Square) -> tuple[_Sums, Info]:
        sums = jax.lax.fori_loop(0, _GROUPS, one_round, sums)
        error = _jackknife_error(known + sums.factors * (_GROUPS / sums.rounds))
        return sums, Info(error, error)

    start = prior.start(density, blocks)
    drawn, marginals = gibbs(prior.field, log_likelihoods, blocks, start, key, _SETTLING_SWEEPS)
    posterior = marginals.swapaxes(0, 1).reshape(prior.classes, -1)[:, places]
    known = _known_labels_information(model, voxels, posterior)  # this rough one serves for the error
    nothing = jnp.zeros((2, len(near), len(known)), known.dtype)
    sums = _Sums(jnp.int32(0), drawn, posterior, nothing, jnp.zeros((_GROUPS, 2, *known.shape), known.dtype))
    result = iterate(step, sums, known, max_steps=max_steps, tol=tol)
    sums = result.value
    slope, spread = (
        _known_labels_information(model, voxels, sums.posterior) + sums.factors.sum(0) / sums.rounds
    )
    information = matmul(slope.T, matmul(scaled_inverse((spread + spread.T) / 2), slope))
    return result.with_value(information)


def _near_cells(neighbours: Int[Array, "neighbours voxels"], size: int) -> Array:
    """Whether two cells of so many voxels hold voxels that are neighbours, or that share a neighbour."""
    voxels = neighbours.shape[1]
    cells = -(-voxels // size)
    around = jnp.vstack([jnp.arange(voxels), neighbours])
    around = jnp.where(around < voxels, around // size, cells)
    return jax.lax.scan(
        lambda near, side: (near.at[side, around].set(True, mode="drop"), None),
        jnp.eye(cells, dtype=bool),
        around,
    )[0]


def _density_of(model: Mixture, missing: bool) -> tuple[Callable[[Array], Density], Array]:
    """The density as a function of the emission's free parameters, and their values."""
    at, unravel = ravel_pytree(model.emission.unconstrained())
    return lambda free: Mixture(model.emission.with_unconstrained(unravel(free)), model.prior).density(
        missing
    ), at


def _emission_scores(model: Mixture, voxels: Voxels, size: int) -> Callable[[Members], Array]:
    """Each cell's score is taken in the density's own numbers, which one matrix turns into parameters."""
    (density_of, at), values = _density_of(model, voxels.missing), to_blocks(jnp.asarray(voxels.values), size)

    def numbers(density: Any) -> Array:
        return ravel_pytree(eqx.filter(density, eqx.is_inexact_array))[0]

    @eqx.filter_grad
    def slope(density: Density, values: Array, members: Array) -> Array:
        return (members * density.log_likelihoods(values)).sum()

    density, jacobian = density_of(at), jax.jacfwd(lambda free: numbers(density_of(free)))(at)

    def scores(members: Members) -> Float[Array, "cells parameters"]:
        cells = values, to_blocks((members * voxels.weights).T, size)
        return matmul(jax.vmap(lambda cell: numbers(slope(density, *cell)))(cells), jacobian)

    return scores


def _known_labels_information(model: Mixture, voxels: Voxels, posterior: Members) -> Square:
    """The emission's part of H, with zeros for the field's parameters."""
    density_of, at = _density_of(model, voxels.missing)

    def hessian(block: tuple[Array, Array]) -> Array:
        score = jax.grad(lambda free: (block[1] * density_of(free).log_likelihoods(block[0])).sum())
        return jax.lax.map(lambda axis: jax.jvp(score, (at,), (axis,))[1], jnp.eye(len(at), dtype=at.dtype))

    size = block_size(len(voxels.values), floats_per_voxel(voxels, model.classes))
    blocks = to_blocks(jnp.asarray(voxels.values), size), to_blocks((posterior * voxels.weights).T, size)
    return -jnp.pad(sum_blocks(hessian, blocks), (0, 2 * model.classes - 1))


def _jackknife_error(factors: Float[Array, "groups 2 parameters parameters"]) -> Float[Array, ""]:
    """The largest relative Monte Carlo error of a standard error, by leaving out each group in turn."""
    slopes, spreads = ((factors.sum(0) - factors) / (len(factors) - 1)).swapaxes(0, 1)
    inverses = jax.vmap(lambda slope: scaled_inverse(slope, symmetric=False))(slopes)
    variances = (matmul(inverses, spreads) * inverses).sum(-1)
    sizes = jnp.maximum(jnp.abs(variances.mean(0)), jnp.finfo(variances.dtype).tiny)
    return jnp.max((variances / sizes).std(0)) * math.sqrt(len(factors) - 1) / 2


def scaled_inverse(matrix: Square, symmetric: bool = True) -> Square:
    """Scaled to a unit diagonal first, as the parameters' units differ by many orders of magnitude."""
    scales = jax.lax.rsqrt(jnp.maximum(jnp.abs(jnp.diag(matrix)), 1e-30))
    return jnp.linalg.pinv(matrix * scales * scales[:, None], hermitian=symmetric) * scales * scales[:, None]
