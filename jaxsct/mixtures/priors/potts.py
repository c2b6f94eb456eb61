"""Labels that form a Potts field: the hidden Markov random field of thesis sections 3.3 and 6.1.2."""

import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import block_size, from_blocks, matmul, sum_blocks
from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.core.limits import MAX_CLASSES
from jaxsct.lattice import Lattice
from jaxsct.mixtures.emissions.base import Density
from jaxsct.mixtures.priors.base import Blocks, Expectation, LabelPrior, floats_per_voxel
from jaxsct.mixtures.priors.potts_sweeps import (
    Field,
    Labels,
    arrange_by_coding,
    expected_terms,
    gibbs,
    label_voxels,
    mean_field,
    pseudo_information,
)
from jaxsct.mixtures.probabilities import normalise, to_logits
from jaxsct.mixtures.voxels import Voxels

_CURVATURE_VOXELS = 2**15
"""The information only scales the step, so it is taken on about this many voxels."""
_ANNEALING = 1, 10, 500
"""The first and the last inverse temperature, and the sweeps."""
STRONGEST_FIELD = 30.0
"""The bound on a logit. Without one, the estimate is infinite for a class that never borders another."""


class PseudoLikelihood(NamedTuple):
    """Derivatives of each coding's expected log pseudo-likelihood (3.3.5) in the free parameters."""

    gradient: Float[Array, "codings parameters"]
    information: Float[Array, "codings parameters parameters"]
    weight: Float[Array, " codings"]
    neighbours: Float[Array, " codings"]
    """The size of a full neighbourhood, summed like `weight`."""


class Potts(LabelPrior):
    """P(class k | neighbours) ∝ exp(a_k + b_k n_k), where n_k neighbours have class k (3.3.4).

    A posterior is estimated by Gibbs sampling when a key is given, and otherwise by mean field.
    A voxel's weight is the power of its likelihood, and one of weight 0 is no one's neighbour.
    """

    trend: Float[Array, " classes"] = eqx.field(converter=inexact)
    """a; a fit keeps the first at 0."""
    dependence: Float[Array, " classes"] = eqx.field(converter=inexact)
    """b."""
    sweeps: int = eqx.field(static=True, default=5)
    """Of the sampler in each step of a fit."""
    posterior_sweeps: int = eqx.field(static=True, default=20)
    """Averaged for a posterior, after a quarter as many to settle. Mean field runs only that quarter."""
    strongest: float = eqx.field(static=True, default=STRONGEST_FIELD)
    """A fit keeps b times the size of the neighbourhood below this."""
    samples: ClassVar[bool] = True

    @classmethod
    def from_weights(cls, weights: Float[Array, " classes"]) -> Self:
        """The field that is the independent prior of these weights."""
        return cls(jnp.insert(to_logits(jnp.maximum(weights, 1e-6)), 0, 0), jnp.zeros_like(weights))

    @property
    def classes(self) -> int:
        return self.trend.shape[-1]

    def check(self) -> None:
        if self.trend.shape != self.dependence.shape or self.classes > MAX_CLASSES:
            raise InputError(
                f"a Potts field needs a trend and a dependence for each of at most {MAX_CLASSES} classes"
            )

    @property
    def field(self) -> Field:
        return Field(self.trend, self.dependence)

    def layout(self, voxels: Voxels) -> tuple[Blocks, Int[Array, " voxels"]]:
        """The blocks, and each voxel's flat place in them."""
        if voxels.lattice is None or not voxels.spatial:
            raise InputError("a random field needs to know each voxel's neighbours: use Voxels.from_volume")
        per_coding = -(-len(voxels.values) // (4 * voxels.lattice.codings))
        size = block_size(per_coding, floats_per_voxel(voxels, self.classes))
        values, weights, lattice = jax.tree.map(jnp.asarray, (voxels.values, voxels.weights, voxels.lattice))
        return arrange_by_coding(values, weights, lattice, size)

    def arrange(self, voxels: Voxels) -> Blocks:
        return self.layout(voxels)[0]

    def start(self, density: Density, blocks: Blocks) -> Labels:
        return label_voxels(blocks.log_likelihoods(density).argmax(1), blocks.weights)

    def expect(
        self, density: Density, blocks: Blocks, warm: Labels, key: PRNGKeyArray
    ) -> tuple[Expectation, Labels]:
        """The stand-in for the log-likelihood is that of each voxel given its neighbours' labels."""
        log_likelihoods = blocks.log_likelihoods(density)
        labels, marginals = gibbs(self.field, log_likelihoods, blocks, warm, key, self.sweeps)
        stride = min(max(blocks.weights.size // _CURVATURE_VOXELS, 1), 32) | 1

        def term(inputs: tuple[Blocks, Array, Array]) -> Expectation:
            block, log_likelihoods, marginals = inputs
            counts = self.field.counts(labels, block.links.neighbours)
            logits = self.field.logits(counts)
            posterior, evidence = normalise(logits + log_likelihoods)
            (chances, scale), present = normalise(logits), block.weights > 0
            weight = present.sum(dtype=posterior.dtype)
            derivatives = PseudoLikelihood(
                matmul(expected_terms(counts, posterior - chances), present.astype(posterior.dtype)),
                stride * pseudo_information(counts[:, ::stride], chances[:, ::stride], present[::stride]),
                weight,
                weight * len(block.links.neighbours),
            )
            return Expectation(
                (present * (evidence - scale)).sum(),
                density.statistics(block.values, marginals * block.weights),
                jax.tree.map(lambda sums: jnp.tensordot(block.links.coding, sums, 0), derivatives),
            )

        return sum_blocks(term, (blocks, log_likelihoods, marginals)), labels

    def maximise(self, expectation: Expectation) -> Self:
        """The EM-gradient step η + I⁻¹∇ of (6.1.6), taken for each coding and averaged.

        Newton's step is only good while the logits change little, and unguarded it is what makes
        this fit unstable. So each parameter is damped in proportion to its gradient: none then moves
        a logit by much more than 1, and near the optimum the damping vanishes.
        """
        gradient, information, weight, neighbours = expectation.prior
        is_trend, free = np.arange(2 * self.classes - 1) < self.classes - 1, self.unconstrained()
        reach = jnp.where(is_trend, 1, neighbours.sum() / weight.sum())
        bounds = jnp.where(is_trend, STRONGEST_FIELD, self.strongest) / reach
        diagonal = jnp.diagonal(information, axis1=1, axis2=2)
        damping = jnp.abs(gradient) * reach / 2 + 1e-4 * diagonal + 1e-7 * weight.sum()
        # A parameter that presses on its bound is held still, or the others would count on its moving.
        damping *= jnp.where(free * jnp.sign(gradient.sum(0)) > 0.999 * bounds, 1e9, 1)
        steps = jnp.linalg.solve(information + jax.vmap(jnp.diag)(damping), gradient[..., None])[..., 0]
        free += (steps * weight[:, None]).sum(0) / weight.sum()
        return self.with_unconstrained(jnp.clip(free, -bounds, bounds))

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        trend = self.trend.at[jnp.stack([donor, emptied])].set(self.trend[donor] - math.log(2))
        dependence = self.dependence.at[emptied].set(self.dependence[donor])
        return dataclasses.replace(self, trend=trend - trend[0], dependence=dependence)

    def log_likelihood(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        raise InputError(
            "a random field's likelihood is intractable; its fit's history holds a pseudo-likelihood"
        )

    def posterior(
        self, density: Density, voxels: Voxels, key: PRNGKeyArray | None
    ) -> Float[Array, "voxels classes"]:
        blocks, places = self.layout(voxels)
        log_likelihoods, settling = blocks.log_likelihoods(density), max(self.posterior_sweeps // 4, 1)
        if key is None:
            return mean_field(self.field, log_likelihoods, blocks, settling)[places]
        labels = label_voxels(log_likelihoods.argmax(1), blocks.weights)
        # A stored model holds a seed, and its predictions are the draws of this generator.
        sweep = functools.partial(gibbs, self.field, log_likelihoods, blocks, generator="rbg")
        settling_key, sweeping_key = jax.random.split(key)
        _, marginals = sweep(sweep(labels, settling_key, settling)[0], sweeping_key, self.posterior_sweeps)
        return from_blocks(marginals)[places]

    def viterbi(self, density: Density, voxels: Voxels) -> Int[Array, " voxels"]:
        """By simulated annealing, which ends so cold that no single change makes the labels likelier."""
        coldness = np.append(np.geomspace(*_ANNEALING), [1e6] * 8)
        return self._cooled(density, voxels, jax.random.key(0), coldness)

    def sample_labels(self, density: Density, voxels: Voxels, key: PRNGKeyArray) -> Int[Array, " voxels"]:
        return self._cooled(density, voxels, key, np.ones(10 * self.posterior_sweeps))

    def _cooled(self, density: Density, voxels: Voxels, key: PRNGKeyArray, coldness: np.ndarray) -> Array:
        """The labels after a sweep of the posterior raised to each of these powers."""
        blocks, places = self.layout(voxels)
        log_likelihoods = blocks.log_likelihoods(density)

        def sweep(labels: Labels, given: tuple[Array, PRNGKeyArray]) -> tuple[Labels, None]:
            field, evidence = jax.tree.map(lambda logits: given[0] * logits, (self.field, log_likelihoods))
            return gibbs(field, evidence, blocks, labels, given[1], 1)[0], None

        given = jnp.asarray(coldness, log_likelihoods.dtype), jax.random.split(key, len(coldness))
        labels, _ = jax.lax.scan(sweep, self.start(density, blocks), given)
        return jnp.maximum(labels.reshape(-1)[places], 0).astype(jnp.int32)

    def goodness(self, density: Density, voxels: Voxels) -> Float[Array, ""]:
        """Σ log p(a voxel's values | all the others'), the pseudo-likelihood of the data themselves.

        Each factor is the harmonic mean, over the posterior, of the density given the neighbours' labels.
        """
        blocks, key, draws = self.arrange(voxels), jax.random.key(0), 10 * self.posterior_sweeps
        log_likelihoods = blocks.log_likelihoods(density)
        sweep = functools.partial(gibbs, self.field, log_likelihoods, blocks)

        def add(index: Array, state: tuple[Labels, Array]) -> tuple[Labels, Array]:
            labels = sweep(state[0], jax.random.fold_in(key, index), 1)[0]

            def surprise(block: tuple[Array, Array]) -> Array:
                logits = self.field.logits(self.field.counts(labels, block[0]))
                return normalise(logits)[1] - normalise(logits + block[1])[1]

            return labels, jnp.logaddexp(
                state[1], jax.lax.map(surprise, (blocks.links.neighbours, log_likelihoods))
            )

        labels = sweep(self.start(density, blocks), key, self.posterior_sweeps)[0]
        _, total = jax.lax.fori_loop(0, draws, add, (labels, jnp.full_like(blocks.weights, -jnp.inf)))
        return jnp.sum(math.log(draws) - total, where=blocks.weights > 0)

    def sample(self, key: PRNGKeyArray, where: int | Lattice, sweeps: int = 200) -> Int[Array, " voxels"]:
        """The labels after so many Gibbs sweeps, from independent ones."""
        if not isinstance(where, Lattice) or not where.spatial:
            raise InputError(
                "a random field is sampled on a lattice, such as Voxels.from_volume(...).lattice"
            )
        nothing = Voxels(jnp.zeros((len(where.sites), 1), self.trend.dtype), None, where)
        (blocks, places), (start_key, key) = self.layout(nothing), jax.random.split(key)
        labels = jax.random.categorical(start_key, self.trend, shape=blocks.weights.shape)
        flat = blocks.values * self.trend[:, None]
        labels, _ = gibbs(self.field, flat, blocks, label_voxels(labels, blocks.weights), key, sweeps)
        return labels.reshape(-1)[places].astype(jnp.int32)

    def unconstrained(self) -> Float[Array, " 2*classes-1"]:
        return jnp.concatenate([self.trend[1:] - self.trend[0], self.dependence])

    def with_unconstrained(self, parameters: Float[Array, " 2*classes-1"]) -> Self:
        trend, dependence = jnp.split(jnp.pad(parameters, (1, 0)), 2)
        return dataclasses.replace(self, trend=trend, dependence=dependence)
