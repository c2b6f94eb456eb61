"""Skew-normal emissions (thesis 3.2.6), as x = μ + δ|t| + ε with t ~ N(0, 1) and ε ~ N(0, Γ).

Given x, |t| is s times a unit normal about τ(x) truncated to positive values, where
s² = 1 / (1 + δᵀΓ⁻¹δ) and τ = s δᵀΓ⁻¹(x − μ). So EM and the regression are closed form.
"""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import matmul
from jaxsct.mixtures.emissions.base import Density, Emission
from jaxsct.mixtures.emissions.gaussian import (
    Covariances,
    Gaussian,
    GaussianDensity,
    Means,
    has_voxels,
    outer,
    per_voxel,
)
from jaxsct.mixtures.emissions.incomplete import Incomplete
from jaxsct.mixtures.emissions.truncated import truncated_normal
from jaxsct.mixtures.predictive import SkewedNormal

_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)
_HALF_NORMAL_VARIANCE = 1 - 2 / math.pi
_HALF_NORMAL_THIRD_MOMENT = _HALF_NORMAL_MEAN * (4 / math.pi - 1)


class SkewNormalDensity(Density):
    """2 N(x; μ, Σ) Φ(τ(x))."""

    symmetric: GaussianDensity
    slants: Float[Array, "classes 1+channels"]
    """τ as an affine function of the values."""
    latent_sds: Float[Array, "classes 1"]

    def shifts(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]:
        return matmul(self.slants, self.symmetric.affine_terms(values))

    def log_likelihoods(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]:
        log_mass = truncated_normal(self.shifts(values)).log_mass
        return self.symmetric.log_likelihoods(values) + log_mass + math.log(2)

    def statistics(
        self, values: Float[Array, "channels voxels"], posterior: Float[Array, "classes voxels"]
    ) -> Float[Array, "classes statistics"]:
        """The Gaussian's, then the sums of |t|, |t| x and t²."""
        gaussian = self.symmetric.statistics(values, posterior)
        weighted = posterior * truncated_normal(self.shifts(values)).mean
        cross = jnp.einsum("kn,mn->km", weighted, self.symmetric.affine_terms(values), precision="highest")
        # E[t²] = s² (1 + τ E[|t|] / s), and τ is affine in x: no further pass is needed.
        squares = gaussian[:, :1] + (self.slants * cross).sum(1, keepdims=True)
        return jnp.concatenate([gaussian, self.latent_sds * cross, self.latent_sds**2 * squares], 1)


class SkewNormal(Emission):
    """A skew-normal distribution in each class; zero skews give the Gaussian."""

    base: Gaussian
    """The distribution of μ + ε."""
    skews: Float[Array, "classes channels"] = eqx.field(converter=jnp.asarray)
    """δ."""

    @classmethod
    def from_moments(cls, gaussian: Gaussian, third_moments: Float[Array, "classes channels"]) -> Self:
        """With the Gaussian's means and covariances, and as much of this skew as they allow.

        δ = 0 is a stationary point of EM, so a fit must start from the sample's skewness.
        """
        skews = jnp.cbrt(third_moments / _HALF_NORMAL_THIRD_MOMENT)
        share = _HALF_NORMAL_VARIANCE * (matmul(gaussian.whitening(), skews[..., None]) ** 2).sum(1)
        skews *= jnp.sqrt(0.7 / jnp.maximum(share, 0.7))
        covariances = gaussian.covariances - _HALF_NORMAL_VARIANCE * outer(skews)
        means = gaussian.means - _HALF_NORMAL_MEAN * skews
        return cls(gaussian.updated(means, covariances, jnp.ones_like(means)), skews)

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape

    @property
    def means(self) -> Means:
        return self.base.means + _HALF_NORMAL_MEAN * self.skews

    @property
    def scale_matrices(self) -> Covariances:
        """The thesis's Σ = Γ + δδᵀ."""
        return self.base.covariances + outer(self.skews)

    @property
    def lambdas(self) -> Float[Array, "classes channels"]:
        """The thesis's λ = Σ^(-1/2) δ / sqrt(1 − δᵀΣ⁻¹δ), with the symmetric root."""
        eigenvalues, axes = jnp.linalg.eigh(self.scale_matrices)
        inverse_roots = matmul(axes * jax.lax.rsqrt(eigenvalues)[:, None], axes.mT)
        return matmul(inverse_roots, self.skews[..., None])[..., 0] / self.density().latent_sds

    @property
    def _symmetric(self) -> Gaussian:
        """N(μ, Σ), whose covariances are full whatever the type of Γ."""
        return Gaussian(self.base.means, self.scale_matrices, self.base.floor)

    def incomplete(self) -> Incomplete:
        origin, (rows, columns), t = self.base.origin(), self._symmetric.pairs(), 1 + self.shape[1]
        loadings = jnp.pad(self.skews, [(0, 0), (0, 1)], constant_values=1)
        covariances = jnp.pad(self.base.covariances, [(0, 0), (0, 1), (0, 1)]) + outer(loadings)
        pairs = (*rows, *range(t + 1)), (*columns, *[t] * (t + 1))
        return Incomplete(origin, jnp.pad(self.base.means - origin, [(0, 0), (0, 1)]), covariances, pairs)

    def density(self) -> SkewNormalDensity:
        origin, whitening = self.base.origin(), self.base.whitening()
        whitened = matmul(whitening, self.skews[..., None])
        latent_sds = jax.lax.rsqrt(1 + (whitened**2).sum(1))
        slopes = latent_sds * matmul(whitening.mT, whitened)[..., 0]
        intercepts = (slopes * (origin - self.base.means)).sum(1, keepdims=True)
        symmetric = self._symmetric.density(origin)
        return SkewNormalDensity(symmetric, jnp.concatenate([intercepts, slopes], 1), latent_sds)

    def maximise(self, statistics: Float[Array, "classes statistics"]) -> Self:
        """The least-squares regression of x on 1 and |t| gives μ, δ and Γ at once."""
        offsets, covariances = self._symmetric.moments(statistics)
        latent = per_voxel(statistics)[:, -self.shape[1] - 2 :]
        mean, cross, square = latent[:, :1], latent[:, 1:-1], latent[:, -1:]
        variance = jnp.maximum(square - mean**2, 1e-6)
        skews = (cross - mean * offsets) / variance
        means = self.base.origin() + offsets - mean * skews
        base = self.base.updated(means, covariances - variance[..., None] * outer(skews), statistics)
        return type(self)(base, jnp.where(has_voxels(statistics), skews, self.skews))

    def spreads(self) -> Float[Array, " classes"]:
        return self.base.spreads()

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        return type(self)(self.base.split(donor, emptied), self.skews.at[emptied].set(self.skews[donor]))

    def marginal(self) -> Self:
        return type(self)(self.base.marginal(), self.skews[:, 1:])

    def conditional(self, features: Float[Array, "features voxels"]) -> SkewedNormal:
        marginal = self.marginal().density()
        direct = self.skews[:, :1] - (self.base.regression()[0] * self.skews[:, 1:]).sum(1, keepdims=True)
        return SkewedNormal(
            self.base.conditional(features), direct * marginal.latent_sds, marginal.shifts(features)
        )

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " voxels"]) -> Float[Array, "voxels channels"]:
        base_key, latent_key = jax.random.split(key)
        latent = jnp.abs(jax.random.normal(latent_key, (len(labels), 1), self.skews.dtype))
        return self.base.sample(base_key, labels) + latent * self.skews[labels]

    def unconstrained(self) -> tuple[Any, Float[Array, "classes channels"]]:
        return self.base.unconstrained(), self.skews

    def with_unconstrained(self, parameters: tuple[Any, Float[Array, "classes channels"]]) -> Self:
        return type(self)(self.base.with_unconstrained(parameters[0]), parameters[1])
