"""How well the data pins down a hidden random field's parameters.

The fit solves E[s | data] = 0, where s is the emission's score together with the score of the
pseudo-likelihood. Such an estimate has the information Jᵀ V⁻¹ J (Godambe, 1960). With H the information
that known labels would give, and t their true score, Louis's (1982) identity gives both factors:

    J = H − Cov(s, t | data),    V = Var(s) − Var(s | data).

All of them are averaged over labels that the Gibbs sampler draws given the data.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsct.core.blocks import matmul, sum_blocks
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.potts import Potts
from jaxsct.mixtures.priors.potts_sweeps import Labels, expected_terms, gibbs, pseudo_information
from jaxsct.mixtures.probabilities import normalise
from jaxsct.mixtures.voxels import Voxels

_PATCH_VOXELS = 2**14
"""So many voxels along the curve form a compact patch, whose scores hardly depend on the next patch's."""
_SAMPLES_A_PARAMETER = 50
_ROUNDS = _SETTLING_SWEEPS = 30


@eqx.filter_jit
def field_information(
    model: Mixture, voxels: Voxels, key: PRNGKeyArray
) -> Float[Array, "parameters parameters"]:
    prior, voxels = model.prior, model.conform(voxels)
    assert isinstance(prior, Potts) and voxels.lattice is not None
    at, unravel = ravel_pytree(model.emission.unconstrained())
    blocks, places = prior.layout(voxels)
    density = model.density(voxels.missing)
    neighbours = jnp.transpose(voxels.lattice.neighbours) % (len(places) + 1)
    sweep = functools.partial(gibbs, prior.field, blocks.log_likelihoods(density), blocks)
    patches = -(-len(places) // _PATCH_VOXELS)
    size = -(-len(places) // patches)
    sweeps = -(-_SAMPLES_A_PARAMETER * len(model.parameters()) // (patches * _ROUNDS))

    def in_patches(columns: Float[Array, "rows voxels"]) -> Float[Array, "patches rows voxels"]:
        padded = jnp.pad(columns, [(0, 0), (0, patches * size - len(places))])
        return padded.reshape(len(columns), patches, size).swapaxes(0, 1)

    def around(columns: Array, fill: int) -> Array:
        """With a last column for a neighbour that is missing, whose place -1 wraps round to it."""
        return jnp.concatenate([columns, jnp.full_like(columns[..., :1], fill)], -1)

    def emission_score(parameters: Array, values: Array, members: Array) -> Array:
        def log_likelihood(parameters: Array) -> Array:
            moved = Mixture(model.emission.with_unconstrained(unravel(parameters)), prior)
            return (members * moved.density(voxels.missing).log_likelihoods(values)).sum()

        return jax.grad(log_likelihood)(parameters)

    values, weights = in_patches(jnp.transpose(voxels.values)), jnp.asarray(voxels.weights)

    def describe(drawn: Labels) -> tuple[Array, Array, Array]:
        """Each voxel's class as a unit vector, its neighbours' counts, and its chances given those."""
        labels = drawn.reshape(-1)[places]
        counts = prior.field.counts(around(labels, -1), neighbours)
        chances = normalise(prior.field.logits(counts))[0] * (labels >= 0)
        return jax.nn.one_hot(labels, prior.classes, axis=0, dtype=at.dtype), counts, chances

    def sample_scores(drawn: Labels, key: PRNGKeyArray) -> tuple[Labels, tuple[Array, Array]]:
        members, counts, chances = describe(drawn)
        emission = jax.lax.map(
            lambda each: emission_score(at, *each), (values, in_patches(members * weights))
        )
        # Each pair of neighbours is in the field's energy once.
        terms = expected_terms(counts, members - chances), expected_terms(counts / 2, members)
        sums = (matmul(in_patches(each), jnp.ones(size, at.dtype)) for each in terms)
        used, true = (jnp.concatenate([emission, each], 1) for each in sums)
        return sweep(drawn, key, 1)[0], (used, true)

    def one_round(
        state: tuple[Labels, Array], keys: PRNGKeyArray
    ) -> tuple[tuple[Labels, Array], tuple[Any, ...]]:
        """Means over all the voxels need far fewer samples than covariances do."""
        drawn, scores = jax.lax.scan(sample_scores, state[0], keys)
        members, counts, chances = describe(drawn)
        pseudo = expected_terms(counts, members - chances)
        # Given the other labels a voxel's pseudo-score has the mean 0, so only neighbours' are correlated.
        variance = matmul(pseudo, (pseudo + around(pseudo, 0)[:, neighbours].sum(1)).T)
        curvature = pseudo_information(counts, chances, weights > 0)
        return (drawn, state[1] + members / _ROUNDS), (scores, curvature, variance)

    settling_key, key = jax.random.split(key)
    start = sweep(prior.start(density, blocks), settling_key, _SETTLING_SWEEPS)[0]
    (_, posterior), ((used, true), curvature, variance) = jax.lax.scan(
        one_round,
        (start, jnp.zeros((prior.classes, len(places)), at.dtype)),
        jax.random.split(key, (_ROUNDS, sweeps)),
    )

    def hessian(patch: tuple[Array, Array]) -> Array:
        score = functools.partial(emission_score, values=patch[0], members=patch[1])
        return jax.lax.map(lambda axis: jax.jvp(score, (at,), (axis,))[1], jnp.eye(len(at), dtype=at.dtype))

    def covariance(left: Array, right: Array) -> Array:
        left, right = ((each - each.mean((0, 1))).reshape(-1, each.shape[-1]) for each in (left, right))
        return matmul(left.T, right) / (_ROUNDS * sweeps - 1)

    known = -sum_blocks(hessian, (values, in_patches(posterior * weights)))
    slope = jax.scipy.linalg.block_diag(known, curvature.mean(0)) - covariance(used, true)
    spread = jax.scipy.linalg.block_diag(known, variance.mean(0)) - covariance(used, used)
    return matmul(slope.T, matmul(scaled_inverse(spread), slope))


def scaled_inverse(matrix: Float[Array, "parameters parameters"]) -> Float[Array, "parameters parameters"]:
    """Scaled to a unit diagonal first, as the parameters' units differ by many orders of magnitude."""
    scales = jax.lax.rsqrt(jnp.maximum(jnp.abs(jnp.diag(matrix)), 1e-30))
    return jnp.linalg.pinv(matrix * scales * scales[:, None], hermitian=True) * scales * scales[:, None]
