"""Gaussian emissions with full covariances (thesis 3.2.5 and 6.1.1).

A Gaussian's log-density is linear in the monomials of degree ≤ 2 of the values, and its sufficient
statistics are those monomials' weighted sums. So both are one matrix product for all classes.
"""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import matmul
from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.mixtures.emissions.base import Density, Emission
from jaxsct.mixtures.predictive import Normal

Means = Float[Array, "classes channels"]
Covariances = Float[Array, "classes channels channels"]


class GaussianDensity(Density):
    origin: Float[Array, " channels"]
    coefficients: Float[Array, "classes monomials"]

    def affine_terms(self, values: Float[Array, "channels voxels"]) -> Float[Array, "1+channels voxels"]:
        return jnp.concatenate([jnp.ones_like(values[:1]), values - self.origin[:, None]])

    def monomials(self, values: Float[Array, "channels voxels"]) -> Float[Array, "monomials voxels"]:
        terms = self.affine_terms(values)
        rows, columns = np.triu_indices(len(terms))
        return terms[rows] * terms[columns]

    def log_likelihoods(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]:
        return matmul(self.coefficients, self.monomials(values))

    def statistics(
        self, values: Float[Array, "channels voxels"], posterior: Float[Array, "classes voxels"]
    ) -> Float[Array, "classes monomials"]:
        return jnp.einsum("kn,mn->km", posterior, self.monomials(values), precision="highest")


class Gaussian(Emission):
    """A normal distribution in each class."""

    means: Means
    covariances: Covariances
    floor: Float[Array, " channels"]
    """EM keeps every covariance at least as wide as `diag(floor)`, in the data's own units."""

    def __init__(self, means: ArrayLike, covariances: ArrayLike, floor: ArrayLike | None = None) -> None:
        self.means = inexact(means)
        self.covariances = jnp.asarray(covariances, dtype := self.means.dtype)
        if self.means.ndim != 2 or self.covariances.shape != (*self.means.shape, self.means.shape[1]):
            raise InputError(
                "means and covariances need the shapes [classes, channels] and [classes, channels, channels],"
                f" not {list(self.means.shape)} and {list(self.covariances.shape)}"
            )
        floor = 1e-6 * self.variances.min(0) if floor is None else floor
        self.floor = jnp.broadcast_to(jnp.asarray(floor, dtype), self.means.shape[1:])

    @property
    def shape(self) -> tuple[int, int]:
        return self.means.shape[-2], self.means.shape[-1]

    @property
    def variances(self) -> Float[Array, "classes channels"]:
        return jnp.diagonal(self.covariances, axis1=-2, axis2=-1)

    def origin(self) -> Float[Array, " channels"]:
        """The point about which monomials are taken: in each channel, the mean of one of the classes.

        Rounding grows as (distance from the origin / SD)², so the origin belongs inside the narrowest
        class, such as air, and not at the data's mean. The cap keeps a stray class from claiming it.
        """
        rounding = jnp.minimum((self.means[:, None] - self.means) ** 2 / self.variances, 1e6).sum(1)
        return jax.lax.stop_gradient(jnp.take_along_axis(self.means, rounding.argmin(0)[None], 0)[0])

    def whitening(self) -> Covariances:
        """The inverse of each covariance's Cholesky factor."""
        factors = jnp.linalg.cholesky(self.covariances)
        identity = jnp.broadcast_to(jnp.eye(self.shape[1], dtype=factors.dtype), factors.shape)
        return jax.lax.linalg.triangular_solve(factors, identity, left_side=True, lower=True)

    def density(self, origin: Float[Array, " channels"] | None = None) -> GaussianDensity:
        origin = self.origin() if origin is None else origin
        whitening, channels = self.whitening(), self.shape[1]
        affine = jnp.concatenate([matmul(whitening, (origin - self.means)[..., None]), whitening], -1)
        rows, columns = np.triu_indices(channels + 1)
        quadratic = matmul(affine.mT, affine)[:, rows, columns]
        log_scale = jnp.log(jnp.diagonal(whitening, axis1=1, axis2=2)).sum(1)
        coefficients = quadratic * np.where(rows == columns, -0.5, -1).astype(quadratic.dtype)
        return GaussianDensity(
            origin, coefficients.at[:, 0].add(log_scale - channels * math.log(math.tau) / 2)
        )

    def moments(self, statistics: Float[Array, "classes statistics"]) -> tuple[Means, Covariances]:
        """Each class's sample mean, measured from the origin, and its sample covariance."""
        rows, columns = np.triu_indices(self.shape[1] + 1)
        places = np.zeros((self.shape[1] + 1,) * 2, int)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        products = per_voxel(statistics)[:, places]
        offsets = products[:, 0, 1:]
        return offsets, products[:, 1:, 1:] - outer(offsets)

    def maximise(self, statistics: Float[Array, "classes statistics"]) -> Self:
        offsets, covariances = self.moments(statistics)
        return self.updated(self.origin() + offsets, covariances, statistics)

    def updated(self, means: Means, covariances: Covariances, statistics: Array) -> Self:
        """With new parameters for the classes that have voxels, raised to the floor.

        Clipping the eigenvalues is the exact M-step under the floor, so the likelihood cannot fall,
        and it leaves a covariance that is wide enough as it is.
        """
        unit = outer(jnp.sqrt(self.floor))
        eigenvalues, axes = jnp.linalg.eigh(jax.lax.stop_gradient(covariances / unit))
        # A floor below the rounding of the widest axis would not keep the matrix positive definite.
        least = jnp.maximum(1, 4 * jnp.finfo(unit.dtype).eps * eigenvalues[:, -1:])
        raised = matmul(axes * jnp.maximum(eigenvalues, least)[:, None], axes.mT)
        raised = unit * (raised + raised.mT) / 2 + (covariances - jax.lax.stop_gradient(covariances))
        covariances = jnp.where((eigenvalues[:, :1] < least)[..., None], raised, covariances)
        filled = has_voxels(statistics)
        return self._with(
            jnp.where(filled, means, self.means), jnp.where(filled[..., None], covariances, self.covariances)
        )

    def spreads(self) -> Float[Array, " classes"]:
        return jnp.sqrt(self.variances / self.floor).max(1) - 1

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        # The halves keep the donor's mean and covariance between them, so the density barely moves.
        widest = jnp.argmax(self.variances[donor] / self.floor)
        shift = 0.5 * self.covariances[donor, widest] * jax.lax.rsqrt(self.variances[donor, widest])
        means = self.means.at[emptied].set(self.means[donor] + shift).at[donor].add(-shift)
        narrower = self.covariances[donor] - outer(shift)
        return self._with(means, self.covariances.at[jnp.stack([donor, emptied])].set(narrower))

    def marginal(self) -> Self:
        return type(self)(self.means[:, 1:], self.covariances[:, 1:, 1:], self.floor[1:])

    def regression(self) -> tuple[Float[Array, "classes features"], Float[Array, " classes"]]:
        """Each class's slopes of the first channel on the others, and the residual SD."""
        # With the first channel moved last, the last row of the whitening is its scaled residual.
        last = np.roll(np.arange(self.shape[1]), -1)
        row = self._with(self.means[:, last], self.covariances[:, last][:, :, last]).whitening()[:, -1]
        return -row[:, :-1] / row[:, -1:], 1 / row[:, -1]

    def conditional(self, features: Float[Array, "features voxels"]) -> Normal:
        slopes, sds = self.regression()
        origin = self.origin()[1:]
        intercepts = self.means[:, 0] + (slopes * (origin - self.means[:, 1:])).sum(1)
        return Normal(intercepts[:, None] + matmul(slopes, features - origin[:, None]), sds[:, None])

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " voxels"]) -> Float[Array, "voxels channels"]:
        noise = jax.random.normal(key, (len(labels), 1, self.shape[1]), self.means.dtype)
        return self.means[labels] + (jnp.linalg.cholesky(self.covariances)[labels] * noise).sum(-1)

    def unconstrained(self) -> tuple[Means, Float[Array, "classes triangle"]]:
        """The means, and the lower triangles of the Cholesky factors with logarithms on the diagonal."""
        rows, columns = np.tril_indices(self.shape[1])
        triangles = jnp.linalg.cholesky(self.covariances)[:, rows, columns]
        return self.means, triangles.at[:, rows == columns].apply(jnp.log)

    def with_unconstrained(self, parameters: tuple[Means, Float[Array, "classes triangle"]]) -> Self:
        means, triangles = parameters
        rows, columns = np.tril_indices(self.shape[1])
        triangles = triangles.at[:, rows == columns].set(jnp.exp(triangles[:, rows == columns]))
        factors = jnp.zeros_like(self.covariances).at[:, rows, columns].set(triangles)
        return self._with(means, matmul(factors, factors.mT))

    def _with(self, means: Means, covariances: Covariances) -> Self:
        return eqx.tree_at(lambda old: (old.means, old.covariances), self, (means, covariances))


def outer(vectors: Float[Array, "*batch n"]) -> Float[Array, "*batch n n"]:
    return vectors[..., :, None] * vectors[..., None, :]


def has_voxels(statistics: Float[Array, "classes statistics"]) -> Array:
    """A column that is false for classes whose share of the voxels is lost in rounding."""
    return statistics[:, :1] > 1e-10 * statistics[:, 0].sum()


def per_voxel(statistics: Float[Array, "classes statistics"]) -> Float[Array, "classes statistics"]:
    return statistics / jnp.where(has_voxels(statistics), statistics[:, :1], 1)
