"""Gaussian and skew-normal classes for voxels in which some channels are missing, marked by NaN.

Each voxel's Gaussian is conditioned on one observed channel after another, as in a Kalman filter. That
gives the density of what was seen, and the mean and covariance of what was not, for any pattern at once.
A skew-normal is a Gaussian with one more channel, t, of which it is only known that it is positive.
"""

import functools
import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.core.blocks import block_size, from_blocks, to_blocks
from jaxsct.mixtures.emissions.base import Density, Emission
from jaxsct.mixtures.emissions.truncated import LOG_ROOT_TAU, truncated_normal
from jaxsct.mixtures.predictive import ClassDistributions, Normal, SkewedNormal

Values = Float[Array, "channels voxels"]
_UNROLLED_CHANNELS = 16
"""The updates of so many channels fuse, which is several times as fast as a loop."""


class _Given(NamedTuple):
    """Each class's Gaussian, given a voxel's observed channels."""

    log_density: Float[Array, "classes voxels"]
    means: Float[Array, "variables classes voxels"]
    covariances: Float[Array, "variables variables classes voxels"]

    def latent(self) -> tuple[Array, Array]:
        """The mean of t, and its covariance with every variable, both divided by its SD."""
        scale = jax.lax.rsqrt(self.covariances[-1, -1])
        return self.means[-1] * scale, self.covariances[-1] * scale


class Incomplete(Emission, Density):
    """The variables are the channels, measured from `origin`, and then t if the classes are skewed."""

    origin: Float[Array, " channels"]
    means: Float[Array, "classes variables"]
    covariances: Float[Array, "classes variables variables"]
    monomials: tuple[tuple[int, ...], tuple[int, ...]] = eqx.field(static=True)
    """The statistics are the products of these pairs among 1 and the variables."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.means), len(self.origin)

    @property
    def _skewed(self) -> bool:
        return self.means.shape[1] > len(self.origin)

    def density(self) -> Self:
        return self

    def marginal(self) -> Self:
        return type(self)(self.origin[1:], self.means[:, 1:], self.covariances[:, 1:, 1:], ((), ()))

    def _given(self, values: Values) -> _Given:
        def observe(channel: Array | int, before: _Given) -> _Given:
            seen, column = ~jnp.isnan(values[channel]), before.covariances[channel]
            surprise = jnp.where(seen, values[channel], 0) - self.origin[channel] - before.means[channel]
            variance = jnp.where(seen, column[channel], 1)
            precision = seen / variance
            return _Given(
                before.log_density - (surprise**2 * precision + jnp.log(variance)) / 2 - seen * LOG_ROOT_TAU,
                before.means + column * (surprise * precision),
                before.covariances - column[:, None] * (column * precision),
            )

        zeros = jnp.zeros((len(self.means), values.shape[1]), values.dtype)
        prior = _Given(zeros, self.means.T[..., None] + zeros, self.covariances.T[..., None] + zeros)
        if len(values) > _UNROLLED_CHANNELS:
            return jax.lax.fori_loop(0, len(values), observe, prior)
        return functools.reduce(lambda before, channel: observe(channel, before), range(len(values)), prior)

    def log_likelihoods(self, values: Values) -> Float[Array, "classes voxels"]:
        given = self._given(values)
        if not self._skewed:
            return given.log_density
        return given.log_density + truncated_normal(given.latent()[0]).log_mass + math.log(2)

    def statistics(
        self, values: Values, posterior: Float[Array, "classes voxels"]
    ) -> Float[Array, "classes statistics"]:
        """The expectations of the complete data's statistics, so the M-step is the usual one."""
        _, means, covariances = given = self._given(values)
        if self._skewed:
            shifts, loadings = given.latent()
            positive = truncated_normal(shifts)
            means += loadings * (positive.mean - shifts)
            covariances += loadings[:, None] * loadings * (positive.variance - 1)
        terms = jnp.concatenate([jnp.ones_like(means[:1]), means])
        spread = jnp.pad((covariances * posterior).sum(-1), [(1, 0), (1, 0), (0, 0)])
        products = jnp.einsum("akn,bkn->abk", terms * posterior, terms, precision="highest") + spread
        return products[tuple(map(np.array, self.monomials))].T

    def conditional(self, features: Float[Array, "features voxels"]) -> ClassDistributions:
        def of_block(block: Float[Array, "features voxels"]) -> ClassDistributions:
            given = self._given(jnp.insert(block, 0, jnp.nan, axis=0))
            means, variances = self.origin[0] + given.means[0], given.covariances[0, 0]
            if not self._skewed:
                return Normal(means, jnp.sqrt(variances))
            shifts, (loadings, *_) = given.latent()
            return SkewedNormal(
                Normal(means - loadings * shifts, jnp.sqrt(variances - loadings**2)), loadings, shifts
            )

        count = features.shape[1]
        blocks = jax.lax.map(of_block, to_blocks(features.T, block_size(count, self.covariances.size)))
        return jax.tree.map(lambda each: from_blocks(each)[:count].T, blocks)
