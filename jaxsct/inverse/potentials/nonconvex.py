"""Priors that are sparser than Laplace's. Each prox is the global minimum."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import check_range, inexact
from jaxsct.inverse.arrays import power, ratio, root
from jaxsct.inverse.potentials.base import Pointwise

_NEWTON_STEPS = 12


class NonConvex(Pointwise):
    @property
    def convex(self) -> bool:
        return False


class Student(NonConvex):
    """weight · Σ (dof + 1) / 2 · log(1 + |u|² / scale²): quadratic below `scale`, logarithmic above."""

    scale: Array = eqx.field(converter=inexact)
    dof: Float[Array, ""] = eqx.field(converter=inexact, default=3.0)

    def __check_init__(self) -> None:
        check_range("scale", self.scale)
        check_range("dof", self.dof)

    def profile(self, magnitude: Array) -> Array:
        return (self.dof + 1) / 2 * jnp.log1p((magnitude / self.scale) ** 2)

    def search(self, magnitude: Array, strength: Array) -> Array:
        """The cheaper of the outer roots of (r − m)(r² + 1) + 2tr, in units of the scale.

        The cubic is concave below m / 3 and convex above, so Newton's method closes in on each from its end.
        """
        m, t = magnitude / self.scale, strength * (self.dof + 1) / (2 * self.scale**2)

        def newton(r: Array, low: Array, high: Array) -> Array:
            for _ in range(_NEWTON_STEPS):
                slope = jnp.maximum(r * (3 * r - 2 * m) + 1 + 2 * t, 1e-12)
                r = jnp.clip(r - ((r - m) * (r * r + 1) + 2 * t * r) / slope, low, high)
            return r

        zero = jnp.zeros_like(m)
        small, large = newton(zero, zero, m / 3), newton(m, m / 3, m)
        saving = (large - small) * (2 * m - large - small) / 2 - t * jnp.log((1 + large**2) / (1 + small**2))
        return self.scale * jnp.where(saving > 0, large, small)


class Cauchy(Student):
    """weight · Σ log(1 + |u|² / scale²): Student's prior with one degree of freedom."""

    dof: Float[Array, ""] = eqx.field(converter=inexact, default=1.0, repr=False)


class Lp(NonConvex):
    """weight · Σ |u|^p, for 0 ≤ p ≤ 1; p = 0 counts the entries that are not 0."""

    p: Float[Array, ""] = eqx.field(converter=inexact, default=0.5)

    def __check_init__(self) -> None:
        check_range("p", self.p, 0, 1, "[]")

    def profile(self, magnitude: Array) -> Array:
        return power(magnitude, self.p)

    def search(self, magnitude: Array, strength: Array) -> Array:
        """0 up to a threshold; beyond it the cost's derivative is convex, and Newton's method descends."""
        p, r = self.p, magnitude
        smallest = (2 * strength * (1 - p)) ** (1 / (2 - p))
        threshold = jnp.where(p < 1, smallest * (2 - p) / (2 - 2 * p), strength)
        for _ in range(_NEWTON_STEPS // 2):
            pull = strength * p * r ** (p - 1)
            r = r - (r - magnitude + pull) / (1 - (1 - p) * pull / r)
        return jnp.where(magnitude > threshold, r, 0)


class SpikeSlab(NonConvex):
    """weight · ‖u‖₁ + spike · (the number of entries that are not 0): a Laplace slab beside a spike at 0."""

    spike: Array = eqx.field(converter=inexact)

    def __check_init__(self) -> None:
        check_range("spike", self.spike, ends="[]")

    def profile(self, magnitude: Array) -> Array:
        return magnitude

    def value(self, u: Array) -> Float[Array, ""]:
        magnitude = self.magnitude(u)
        return jnp.sum(self.weight * magnitude + self.spike * (magnitude > 0))

    def prox(self, v: Array, step: ArrayLike) -> Array:
        magnitude = self.magnitude(v)
        shrunk = magnitude - self.weight * step
        return v * jnp.where(shrunk > root(2 * self.spike * step), ratio(shrunk, magnitude), 0)
