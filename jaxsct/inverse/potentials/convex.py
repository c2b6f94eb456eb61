"""The convex priors and the constraints."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import inexact
from jaxsct.inverse.arrays import norm, ratio, times
from jaxsct.inverse.potentials.base import Pointwise, Potential


class Gaussian(Pointwise):
    """weight · ‖u‖² / 2: Tikhonov's penalty."""

    def profile(self, magnitude: Array) -> Array:
        return magnitude**2 / 2

    def shrink(self, magnitude: Array, strength: Array) -> Array:
        return magnitude / (1 + strength)

    def prox(self, v: Array, step: ArrayLike) -> Array:
        return times(v, 1 / (1 + self.weight * step))  # linear, so also differentiable at 0


class Laplace(Pointwise):
    """weight · ‖u‖₁. On an isotropic `Gradient`, this is total variation."""

    def profile(self, magnitude: Array) -> Array:
        return magnitude

    def shrink(self, magnitude: Array, strength: Array) -> Array:
        return jnp.where(magnitude > strength, magnitude - strength, 0)


class NonNegative(Potential):
    """The constraint that u is real and not negative."""

    def value(self, u: Array) -> Float[Array, ""]:
        return jnp.zeros((), u.real.dtype)

    def prox(self, v: Array, step: ArrayLike) -> Array:
        return jnp.where(v.real > 0, v.real, 0).astype(v.dtype)


class Ball(Potential):
    """The constraint ‖u − centre‖ ≤ radius; `Term(A, Ball(ε, y))` says ‖y − Ax‖ ≤ ε."""

    radius: Float[Array, ""] = eqx.field(converter=inexact)
    centre: Array = eqx.field(converter=inexact, default=0.0)

    def value(self, u: Array) -> Float[Array, ""]:
        return jnp.zeros((), u.real.dtype)

    def prox(self, v: Array, step: ArrayLike) -> Array:
        distance = norm(v - self.centre)
        kept = jnp.where(distance > self.radius, ratio(self.radius, distance), 1)
        return self.centre + times(v - self.centre, kept)
