"""Gaussian emissions (thesis 3.2.5 and 6.1.1).

A Gaussian's log-density is linear in the monomials of degree ≤ 2 of the values, and its sufficient
statistics are those monomials' weighted sums. So both are one matrix product for all classes.
"""

import itertools
import math
from typing import Any, Literal, Self, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import matmul
from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.mixtures.emissions.base import Density, Emission
from jaxsct.mixtures.emissions.incomplete import Incomplete
from jaxsct.mixtures.predictive import Normal

Means = Float[Array, "classes channels"]
Covariances = Float[Array, "classes channels channels"]
CovarianceType = Literal["full", "diag", "tied"]
Pairs = tuple[tuple[int, ...], tuple[int, ...]]


class GaussianDensity(Density):
    origin: Float[Array, " channels"]
    coefficients: Float[Array, "classes monomials"]
    pairs: Pairs = eqx.field(static=True)

    def affine_terms(self, values: Float[Array, "channels voxels"]) -> Float[Array, "1+channels voxels"]:
        return jnp.concatenate([jnp.ones_like(values[:1]), values - self.origin[:, None]])

    def monomials(self, values: Float[Array, "channels voxels"]) -> Float[Array, "monomials voxels"]:
        terms = self.affine_terms(values)
        rows, columns = np.array(self.pairs)
        return terms[rows] * terms[columns]

    def log_likelihoods(self, values: Float[Array, "channels voxels"]) -> Float[Array, "classes voxels"]:
        return matmul(self.coefficients, self.monomials(values))

    def statistics(
        self, values: Float[Array, "channels voxels"], posterior: Float[Array, "classes voxels"]
    ) -> Float[Array, "classes monomials"]:
        return matmul(self.monomials(values), posterior.T).T  # a CPU copies the right factor, the smaller


class Gaussian(Emission):
    """A normal distribution in each class.

    As in scikit-learn, EM keeps the covariances diagonal if `covariance_type` is `diag`, and equal in all
    classes if it is `tied`. They are always stored as one full matrix for each class.
    """

    means: Means
    covariances: Covariances
    floor: Float[Array, " channels"]
    """EM keeps every covariance at least as wide as `diag(floor)`, in the data's own units."""
    covariance_type: CovarianceType = eqx.field(static=True, default="full")

    def __init__(
        self,
        means: ArrayLike,
        covariances: ArrayLike,
        floor: ArrayLike | None = None,
        covariance_type: CovarianceType = "full",
    ) -> None:
        self.means = inexact(means)
        self.covariances = jnp.asarray(covariances, dtype := self.means.dtype)
        if self.means.ndim != 2 or self.covariances.shape != (*self.means.shape, self.means.shape[1]):
            raise InputError(
                "means and covariances need the shapes [classes, channels] and [classes, channels, channels],"
                f" not {list(self.means.shape)} and {list(self.covariances.shape)}"
            )
        if covariance_type not in (kinds := get_args(CovarianceType)):
            raise InputError(f"covariance_type must be one of {', '.join(kinds)}, not {covariance_type!r}")
        self.covariance_type = covariance_type
        self.covariances = self._constrained(self.covariances, np.ones(len(self.means), dtype))
        floor = 1e-6 * self.variances.min(0) if floor is None else floor
        self.floor = jnp.broadcast_to(jnp.asarray(floor, dtype), self.means.shape[1:])

    @property
    def shape(self) -> tuple[int, int]:
        return self.means.shape[-2], self.means.shape[-1]

    @property
    def variances(self) -> Float[Array, "classes channels"]:
        return jnp.diagonal(self.covariances, axis1=-2, axis2=-1)

    def _constrained(self, covariances: Covariances, counts: Float[ArrayLike, " classes"]) -> Covariances:
        """The likeliest covariances of this type, from each class's sample covariance."""
        if self.covariance_type == "tied":
            return jnp.broadcast_to(jnp.average(covariances, 0, counts), covariances.shape)
        return (
            covariances * np.eye(self.shape[1], dtype=bool) if self.covariance_type == "diag" else covariances
        )

    def pairs(self) -> Pairs:
        """Which products of two among 1 and the channels the density needs."""
        pairs = itertools.combinations_with_replacement(range(1 + self.shape[1]), 2)
        rows, columns = zip(
            *((a, b) for a, b in pairs if self.covariance_type != "diag" or a in (0, b)), strict=True
        )
        return rows, columns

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
        rows, columns = np.array(self.pairs())
        quadratic = matmul(affine.mT, affine)[:, rows, columns]
        log_scale = jnp.log(jnp.diagonal(whitening, axis1=1, axis2=2)).sum(1)
        coefficients = quadratic * np.where(rows == columns, -0.5, -1).astype(quadratic.dtype)
        return GaussianDensity(
            origin, coefficients.at[:, 0].add(log_scale - channels * math.log(math.tau) / 2), self.pairs()
        )

    def incomplete(self) -> Incomplete:
        return Incomplete(origin := self.origin(), self.means - origin, self.covariances, self.pairs())

    def moments(self, statistics: Float[Array, "classes statistics"]) -> tuple[Means, Covariances]:
        """Each class's sample mean, measured from the origin, and its sample covariance."""
        rows, columns = np.array(self.pairs())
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
        unit, filled = outer(jnp.sqrt(self.floor)), has_voxels(statistics)
        covariances = self._constrained(covariances, statistics[:, 0])
        raised, clipped = _clip_eigenvalues(covariances / unit)
        covariances = jnp.where(clipped, unit * raised, covariances)
        if self.covariance_type != "tied":
            covariances = jnp.where(filled[..., None], covariances, self.covariances)
        return self._with(jnp.where(filled, means, self.means), covariances)

    def spreads(self) -> Float[Array, " classes"]:
        return jnp.sqrt(self.variances / self.floor).max(1) - 1

    def split(self, donor: Int[Array, ""], emptied: Int[Array, ""]) -> Self:
        # The halves keep the donor's mean and covariance between them, so the density barely moves.
        widest = jnp.argmax(self.variances[donor] / self.floor)
        shift = 0.5 * self.covariances[donor, widest] * jax.lax.rsqrt(self.variances[donor, widest])
        means = self.means.at[emptied].set(self.means[donor] + shift).at[donor].add(-shift)
        narrower = self.covariances[donor] - outer(shift)
        if self.covariance_type == "tied":
            return self._with(means, self.covariances)
        return self._with(means, self.covariances.at[jnp.stack([donor, emptied])].set(narrower))

    def marginal(self) -> Self:
        return type(self)(
            self.means[:, 1:], self.covariances[:, 1:, 1:], self.floor[1:], self.covariance_type
        )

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
        rows, columns = self._free_entries()
        distinct = self.covariances[:1] if self.covariance_type == "tied" else self.covariances
        triangles = jnp.linalg.cholesky(distinct)[:, rows, columns]
        return self.means, triangles.at[:, rows == columns].set(jnp.log(triangles[:, rows == columns]))

    def with_unconstrained(self, parameters: tuple[Means, Float[Array, "classes triangle"]]) -> Self:
        means, triangles = parameters
        rows, columns = self._free_entries()
        triangles = triangles.at[:, rows == columns].set(jnp.exp(triangles[:, rows == columns]))
        factors = jnp.zeros_like(self.covariances).at[:, rows, columns].set(triangles)
        return self._with(means, matmul(factors, factors.mT))

    def _free_entries(self) -> tuple[np.ndarray, ...]:
        return (np.diag_indices if self.covariance_type == "diag" else np.tril_indices)(self.shape[1])

    def _with(self, means: Means, covariances: Covariances) -> Self:
        return eqx.tree_at(lambda old: (old.means, old.covariances), self, (means, covariances))


def _spectrum(matrices: Covariances) -> tuple[Array, Array, Array]:
    eigenvalues, axes = jnp.linalg.eigh(matrices)
    # A floor below the rounding of the widest axis would not keep the matrix positive definite.
    return eigenvalues, axes, jnp.maximum(1, 4 * jnp.finfo(matrices.dtype).eps * eigenvalues[:, -1:])


@jax.custom_jvp
def _clip_eigenvalues(matrices: Covariances) -> tuple[Covariances, Float[Array, "classes 1 1"]]:
    """The matrices with their eigenvalues raised to 1, and 1 for each that this changes."""
    eigenvalues, axes, least = _spectrum(matrices)
    raised = matmul(axes * jnp.maximum(eigenvalues, least)[:, None], axes.mT)
    return (raised + raised.mT) / 2, (eigenvalues[:, :1] < least)[..., None].astype(matrices.dtype)


@_clip_eigenvalues.defjvp
def _clipped_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """By divided differences (Daleckii and Krein), since `eigh` has no derivative at equal eigenvalues."""
    eigenvalues, axes, least = _spectrum(jax.lax.stop_gradient(primals[0]))
    above = jnp.maximum(eigenvalues - least, 0)
    gaps, rises = (each[:, :, None] - each[:, None] for each in (eigenvalues, above))
    slopes = jnp.where(gaps == 0, (above > 0)[:, None], jnp.clip(rises / jnp.where(gaps == 0, 1, gaps), 0, 1))
    tangent = matmul(matmul(axes, slopes * matmul(matmul(axes.mT, tangents[0]), axes)), axes.mT)
    value = _clip_eigenvalues(*primals)
    return value, (tangent, jnp.zeros_like(value[1]))


def outer(vectors: Float[Array, "*batch n"]) -> Float[Array, "*batch n n"]:
    return vectors[..., :, None] * vectors[..., None, :]


def has_voxels(statistics: Float[Array, "classes statistics"]) -> Array:
    """A column that is false for classes whose share of the voxels is lost in rounding."""
    return statistics[:, :1] > 1e-10 * statistics[:, 0].sum()


def per_voxel(statistics: Float[Array, "classes statistics"]) -> Float[Array, "classes statistics"]:
    return statistics / jnp.where(has_voxels(statistics), statistics[:, :1], 1)
