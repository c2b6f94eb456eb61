"""Classes that model only the first channel, as a linear function of the others plus Gaussian noise."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsct.core.blocks import matmul
from jaxsct.mixtures.emissions.base import Emission
from jaxsct.mixtures.predictive import Normal


class LinearGaussian(Emission):
    """In class k, CT ~ N(intercepts[k] + slopes[k] · features, sds[k]²), for features of about unit size."""

    intercepts: Float[Array, " classes"]
    slopes: Float[Array, "classes features"]
    sds: Float[Array, " classes"]
    least_sd: float = eqx.field(static=True)

    @classmethod
    def spanning(cls, levels: Float[Array, " classes"], features: int, least_sd: float) -> Self:
        """Flat classes at these rising levels, each wide enough to overlap its neighbours."""
        gaps = jnp.gradient(levels) if len(levels) > 1 else jnp.full(1, 50 * least_sd)
        return cls(
            levels, jnp.zeros((len(levels), features)), least_sd * 1.1 + 0.6 * jnp.asarray(gaps), least_sd
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.slopes.shape[-2], 1 + self.slopes.shape[-1]

    def conditional(self, features: Float[Array, "features voxels"]) -> Normal:
        return Normal(self.intercepts[:, None] + matmul(features.T, self.slopes.T).T, self.sds[:, None])

    def unconstrained(self) -> tuple[Array, Array, Array]:
        """In units in which one learning rate suits all."""
        unit = 6 * self.least_sd
        return self.intercepts / unit, self.slopes * (6 / unit), jnp.log(self.sds - self.least_sd)

    def with_unconstrained(self, parameters: tuple[Array, Array, Array]) -> Self:
        intercepts, slopes, log_excess = parameters
        unit = 6 * self.least_sd
        return type(self)(
            intercepts * unit, slopes * (unit / 6), self.least_sd + jnp.exp(log_excess), self.least_sd
        )
