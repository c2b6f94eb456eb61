"""The whitening operators of sparse processes: the gradient and the (fractional) Laplacian."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from jaxsct.core.checks import inexact
from jaxsct.inverse.arrays import power
from jaxsct.inverse.operators.axes import as_axes, chosen_axes
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal


class Gradient(Operator):
    """Forward differences along some axes, stacked on a new first axis.

    Those are the given `axes`, or else the last `ndim`, or else all. Unless `periodic`, the difference
    across the far edge is 0 (a reflecting boundary).
    """

    ndim: int | None = eqx.field(static=True, default=None)
    periodic: bool = eqx.field(static=True, default=True)
    axes: tuple[int, ...] | None = eqx.field(static=True, default=None, kw_only=True, converter=as_axes)

    def __call__(self, x: Inexact[Array, " *shape"]) -> Inexact[Array, "axes *shape"]:
        axes = chosen_axes(x.ndim, self.ndim, self.axes)
        return jnp.stack([self._inside(jnp.roll(x, -1, axis) - x, axis) for axis in axes])

    def adjoint(self, y: Inexact[Array, "axes *shape"]) -> Inexact[Array, " *shape"]:
        axes = chosen_axes(y.ndim - 1, self.ndim, self.axes)
        parts = {axis: self._inside(part, axis) for axis, part in zip(axes, y, strict=True)}
        return jnp.asarray(sum(jnp.roll(part, 1, axis) - part for axis, part in parts.items()))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        own = _second_difference(like, self.ndim, self.periodic, self.axes)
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


def _second_difference(
    like: Array, ndim: int | None, periodic: bool, axes: tuple[int, ...] | None = None
) -> Diagonal:
    """∇ᴴ∇ has the eigenvalues Σ 4 sin²(ω / 2), at the frequencies of the DFT or of the DCT."""
    axes = chosen_axes(like.ndim, ndim, axes)
    sizes = [like.shape[axis] if axis in axes else 1 for axis in range(min(axes), 0)]
    halves = np.ix_(*(np.pi * np.arange(size) / (size if periodic else 2 * size) for size in sizes))
    values = sum(jnp.asarray(4 * np.sin(half) ** 2, jnp.finfo(like.dtype).dtype) for half in halves)
    return Diagonal(values, "fourier" if periodic else "cosine")
