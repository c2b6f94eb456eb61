"""The model's σ, λ and κ (5.0.3): the γ that they imply, their estimates from a fit, and its evidence."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from jaxsct.inverse.arrays import chirp, energy
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.spike_slab.objective import Penalty, resolution

FEW_COEFFICIENTS = 64
"""Among so few, a search with restarts all but always finds the best support."""
_UNEXPLAINED, _EVIDENCE = 0.03, 25
"""A fit whose estimated noise is over this share of y needs so many more nats of evidence."""


def thesis_gamma(sigma: ArrayLike, lam: ArrayLike, kappa: ArrayLike) -> Float[Array, " *shape"]:
    """The cost of a non-zero as the thesis has it in (6.3.2): γ = 2σ² log(4σ²(1 − κ) / (λκ)).

    It weighs the slab's density against the spike's probability, so it depends on the units of x.
    """
    sigma, lam, kappa = map(jnp.asarray, (sigma, lam, kappa))
    return 2 * sigma**2 * jnp.log(4 * sigma**2 * (1 - kappa) / (lam * kappa))


class Parameters(NamedTuple):
    sigma: Float[Array, ""]
    """The standard deviation of the noise; of its real and its imaginary part, if it is complex."""
    lam: Float[Array, " *shape"]
    """The slab's density falls as exp(−λ|x| / 2σ²)."""
    kappa: Float[Array, " *shape"]
    """The prior probability of a non-zero."""


class Prior(eqx.Module):
    """What is known of the parameters, for a y and columns of length 1. None is for the data to say."""

    sigma: Float[Array, ""] | None
    lam: Float[Array, " *shape"] | None
    kappa: Float[Array, " *shape"] | None
    nonnegative: bool = eqx.field(static=True)
    measured: Int[Array, ""]
    """How many real numbers the data hold."""

    def fill(self, x: Inexact[Array, " *shape"], residual: Any) -> Parameters:
        """The unknown parameters, from a least-squares fit x."""
        count, parts = jnp.count_nonzero(x), real_parts(x)
        sigma, lam, kappa = self.sigma, self.lam, self.kappa
        if sigma is None:
            freedom = jnp.maximum(self.measured - parts * count, 1)
            sigma = jnp.sqrt((energy(residual) + resolution(x) ** 2) / freedom)
        if lam is None:
            # One imagined coefficient of 3σ, the least that can be seen, gives an empty fit a slab too.
            lam = 2 * sigma**2 * parts * (count + 1) / (jnp.abs(x).sum() + 3 * sigma)
        return Parameters(sigma, lam, (count + 1) / (x.size + 2) if kappa is None else kappa)

    def penalty(self, parameters: Parameters, like: Inexact[Array, " *shape"]) -> Penalty:
        """With the γ of the most probable support, each of whose values is integrated out.

        For a real x that is 2σ² log(4σ²(1 − κ) / (λκ · σ√(2π))): the thesis's γ with x measured against
        its own uncertainty, which frees it of units.
        """
        sigma, lam, kappa = parameters
        width = 2 * sigma / lam / jnp.sqrt(2 * jnp.pi)  # of the slab, over that of the likelihood
        volume = 2 * jnp.pi * width**2 if real_parts(like) == 2 else width if self.nonnegative else 2 * width
        gamma = 2 * sigma**2 * jnp.log(volume * (1 - kappa) / kappa)
        lam, gamma = (jnp.broadcast_to(value, like.shape) for value in (lam, jnp.maximum(gamma, 0)))
        return Penalty(lam, gamma, self.nonnegative)

    def deviance(self, x: Array, residual: Any, log_determinant: Array) -> Float[Array, ""]:
        """−2 log p(y, support) by Laplace's method, given log det A_SᴴA_S: the lower, the likelier."""
        sigma, _, kappa = parameters = self.fill(x, residual)
        noise = self.measured * jnp.log(2 * jnp.pi * sigma**2)
        spikes = -2 * x.size * jnp.mean(jnp.log1p(-kappa))
        fit = self.penalty(parameters, x).objective(x, residual) / sigma**2
        return fit + noise + spikes + real_parts(x) * log_determinant

    def is_ambiguous(self, x: Array, residual: Any, penalty: Penalty, estimated: bool) -> Bool[Array, ""]:
        """Whether a fit to a y of length 1 stands out too little from chance to be taken for the signal.

        With fewer measurements than unknowns, some support always fits. The `evidence` is minus the log of
        how many supports of this size would fit a random y as well; each one's share of it has a beta law.
        A search that failed ends with little evidence for each non-zero, or calls what it missed noise.
        """
        parts, misfit = real_parts(x), jnp.clip(energy(residual), resolution(x) ** 2, 1 - resolution(x))
        count = jnp.sum((x != 0) & (penalty.gamma > 0))
        used, left = parts * count / 2, jnp.maximum(self.measured - parts * jnp.count_nonzero(x), 0) / 2
        supports = gammaln(x.size + 1) - gammaln(count + 1) - gammaln(x.size - count + 1)
        chance = left * jnp.log(misfit) + used * jnp.log1p(-misfit)
        chance += gammaln(left + used) - gammaln(left + 1) - gammaln(used)
        evidence = jnp.where(count > 0, -supports - chance, 0)
        weak = estimated & (misfit > _UNEXPLAINED) & (evidence < 2 * count + _EVIDENCE)
        searched = jnp.sum(penalty.gamma > 0) > FEW_COEFFICIENTS
        return searched & (self.measured < parts * x.size) & ((evidence < count) | weak)


def count_measured(operator: Operator, y: Any) -> Int[Array, ""]:
    """The real numbers in y, but for the zeros that a sampling mask leaves, which hold no noise."""
    seen = operator(chirp(operator.adjoint(y)))
    pairs = zip(jax.tree.leaves(y), jax.tree.leaves(seen), strict=True)
    return jnp.asarray(sum(real_parts(part) * jnp.sum((part != 0) | (reach != 0)) for part, reach in pairs))


def real_parts(array: Array) -> int:
    return 2 if jnp.iscomplexobj(array) else 1
