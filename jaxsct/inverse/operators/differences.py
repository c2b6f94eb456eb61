"""The whitening operators of sparse processes: the gradient and the (fractional) Laplacian."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from jaxsct.core.checks import inexact
from jaxsct.inverse.arrays import power
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal


class Gradient(Operator):
    """Forward differences along the last `ndim` axes (by default all), stacked on a new first axis.

    Unless `periodic`, the difference across the far edge is 0 (a reflecting boundary).
    """

    ndim: int | None = eqx.field(static=True, default=None)
    periodic: bool = eqx.field(static=True, default=True)

    def __call__(self, x: Inexact[Array, " *shape"]) -> Inexact[Array, "axes *shape"]:
        axes = range(-(self.ndim or x.ndim), 0)
        return jnp.stack([self._inside(jnp.roll(x, -1, axis) - x, axis) for axis in axes])

    def adjoint(self, y: Inexact[Array, "axes *shape"]) -> Inexact[Array, " *shape"]:
        parts = {axis: self._inside(y[axis], axis) for axis in range(-len(y), 0)}
        return jnp.asarray(sum(jnp.roll(part, 1, axis) - part for axis, part in parts.items()))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        own = _second_difference(like, self.ndim, self.periodic)
        gain = form if form.values.size == 1 else Diagonal(jnp.mean(form.values), exact=False)
        return gain.scaled(own.values, own.basis)

    def _inside(self, differences: Array, axis: int) -> Array:
        if self.periodic:
            return differences
        index = jax.lax.broadcasted_iota(int, differences.shape, differences.ndim + axis)
        return jnp.where(index < differences.shape[axis] - 1, differences, 0)


class Laplacian(Operator):
    """The discrete Laplacian Δ = −∇ᴴ∇, with the axes and the boundary of `Gradient`."""

    ndim: int | None = eqx.field(static=True, default=None)
    periodic: bool = eqx.field(static=True, default=True)

    def __call__(self, x: Array) -> Array:
        return -Gradient(self.ndim, self.periodic).gram(x)

    def adjoint(self, y: Array) -> Array:
        return self(y)

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        own = _second_difference(like, self.ndim, self.periodic)
        return form.scaled(own.values**2, own.basis)


class FractionalLaplacian(Operator):
    """(−Δ)^(order / 2), whose frequency response grows as |ω|^order; order 2 is −`Laplacian`."""

    order: Float[Array, ""] = eqx.field(converter=inexact)
    ndim: int | None = eqx.field(static=True, default=None)
    periodic: bool = eqx.field(static=True, default=True)

    def __call__(self, x: Array) -> Array:
        return self._power(x, self.order / 2)(x)

    def adjoint(self, y: Array) -> Array:
        return self(y)

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        own = self._power(like, self.order)
        return form.scaled(own.values, own.basis)

    def _power(self, like: Array, exponent: Array) -> Diagonal:
        form = _second_difference(like, self.ndim, self.periodic)
        return form.map(lambda values: power(values, exponent))


def _second_difference(like: Array, ndim: int | None, periodic: bool) -> Diagonal:
    """∇ᴴ∇ has the eigenvalues Σ 4 sin²(ω / 2), at the frequencies of the DFT or of the DCT."""
    sizes = like.shape[-(ndim or like.ndim) :]
    halves = np.ix_(*(np.pi * np.arange(size) / (size if periodic else 2 * size) for size in sizes))
    values = sum(jnp.asarray(4 * np.sin(half) ** 2, jnp.finfo(like.dtype).dtype) for half in halves)
    return Diagonal(values, "fourier" if periodic else "cosine")
