"""The data term of photon counts."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import check_range, inexact
from jaxsct.inverse.arrays import ratio, root
from jaxsct.inverse.potentials.base import Potential


class Poisson(Potential):
    """Σ weight · (u − counts + counts · log(counts / u)): how unlikely the counts are if their means are u.

    `Term(A, Poisson(counts))` says that the counts are Poisson draws with the means Ax. The weight
    broadcasts, and is 0 where nothing was counted.
    """

    counts: Float[Array, " *shape"] = eqx.field(converter=inexact)
    weight: Array = eqx.field(converter=inexact, default=1.0)

    def __check_init__(self) -> None:
        check_range("the counts of Poisson", self.counts, ends="[)")
        check_range("the weight of Poisson", self.weight, ends="[)")

    def value(self, u: Array) -> Float[Array, ""]:
        # A mean at or below 0 breaks a constraint, and like any other that adds nothing.
        seen = (self.counts > 0) & (u > 0)
        surprise = self.counts * jnp.log(jnp.where(seen, self.counts, 1) / jnp.where(seen, u, 1))
        return jnp.sum(self.weight * (u - self.counts + surprise))

    def prox(self, v: Array, step: ArrayLike) -> Array:
        """The positive root of u² − (v − s) u − s · counts, for s = step · weight."""
        strength = self.weight * step
        middle, product = (v - strength) / 2, strength * self.counts
        larger = jnp.abs(middle) + root(middle**2 + product)  # the root of the other sign would cancel
        return jnp.where(strength > 0, jnp.where(middle > 0, larger, ratio(product, larger)), v)
