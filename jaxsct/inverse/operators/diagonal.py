"""The diagonal form of a Gram operator AᴴA, from which solvers learn what they can invert directly."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.inverse.arrays import times

Basis = Literal["pixel", "fourier", "cosine"]


class Diagonal(eqx.Module):
    """A positive semi-definite operator that multiplies by `values` in some orthonormal basis.

    `values` broadcasts against the trailing axes of its argument; Fourier values are in the order of
    `fftfreq`. A single value is a multiple of the identity, in every basis. A form that is not `exact`
    only resembles the operator, and serves as a preconditioner.
    """

    values: Float[Array, " *shape"] = eqx.field(converter=jnp.asarray)
    basis: Basis = eqx.field(static=True, default="pixel")
    exact: bool = eqx.field(static=True, default=True)

    def __call__(self, x: Array) -> Array:
        # Along an axis where the values do not vary, the transform and its inverse cancel.
        axes = [axis for axis in range(-self.values.ndim, 0) if self.values.shape[axis] > 1]
        if self.basis == "pixel" or not axes:
            return times(x, self.values)
        if self.basis == "cosine":
            return cosine_transform(times(cosine_transform(x, axes), self.values), axes, inverse=True)
        return filtered(x, self.values, axes)

    def fits(self, basis: Basis) -> bool:
        return self.basis == basis or self.values.size == 1

    def map(self, function: Callable[[Array], Array]) -> "Diagonal":
        """A function of the operator, such as its inverse: the same function of its values."""
        return Diagonal(function(self.values), self.basis, self.exact)

    def approximate(self) -> "Diagonal":
        return Diagonal(self.values, self.basis, exact=False)

    def within(self, basis: Basis) -> "Diagonal":
        """The form itself if it is diagonal in `basis`, and otherwise its mean as an approximation."""
        if self.fits(basis):
            return Diagonal(self.values, basis, self.exact)
        return Diagonal(jnp.mean(self.values), basis, exact=False)

    def scaled(self, values: Array, basis: Basis) -> "Diagonal":
        """The product with an operator that multiplies by `values` in `basis`."""
        return self.within(basis).map(lambda own: own * values)

    def windowed(self, gain: Array) -> "Diagonal":
        """The form between a window of pixels and its adjoint; `gain` is the window's square."""
        if self.fits("pixel"):
            return self.scaled(gain, "pixel")
        if not gain.ndim:
            return self.map(lambda values: values * gain)
        typical_gain = jnp.sum(gain**2) / jnp.maximum(jnp.sum(gain), jnp.finfo(gain.dtype).tiny)
        return self.map(lambda values: values * typical_gain).approximate()


def common_basis(forms: Sequence[Diagonal]) -> Basis:
    """The basis in which to add `forms`. Frequencies come first, as they cause most ill-conditioning."""
    needed = {form.basis for form in forms if form.values.size > 1}
    return "fourier" if "fourier" in needed else "cosine" if "cosine" in needed else "pixel"


def add_forms(forms: Sequence[Diagonal], factors: Sequence[Array | float]) -> Diagonal:
    basis = common_basis(forms)
    forms = [form.within(basis) for form in forms]
    values = sum(factor * form.values for form, factor in zip(forms, factors, strict=True))
    return Diagonal(values, basis, all(form.exact for form in forms))


def filtered(x: Array, response: Array, axes: Sequence[int]) -> Array:
    """Multiply the DFT of x along the negative `axes`. A real x needs a response that keeps it real."""
    multiply = jnp.multiply if jnp.iscomplexobj(response) else times
    if jnp.iscomplexobj(x):
        return jnp.fft.ifftn(multiply(jnp.fft.fftn(x, axes=axes), response), axes=axes)
    half = jax.lax.slice_in_dim(response, 0, x.shape[axes[-1]] // 2 + 1, axis=response.ndim + axes[-1])
    return jnp.fft.irfftn(multiply(jnp.fft.rfftn(x, axes=axes), half), [x.shape[a] for a in axes], axes)


def by_parts(transform: Callable[[Array], Array], x: Array) -> Array:
    """Apply a real transform of the last axes to the real and the imaginary part, compiling it once."""
    return jax.lax.complex(*transform(jnp.stack([x.real, x.imag]))) if jnp.iscomplexobj(x) else transform(x)


def cosine_transform(x: Array, axes: Sequence[int], inverse: bool = False) -> Array:
    """The orthonormal DCT-II along the negative `axes`."""
    along = _inverse_dct if inverse else _dct
    return by_parts(lambda part: functools.reduce(along, axes, part), x)


def _dct(x: Array, axis: int) -> Array:
    """Makhoul's method (1980) on a real FFT, which is three times as fast as JAX's own on a complex one."""
    x = jnp.moveaxis(x, axis, -1)
    half = jnp.fft.rfft(jnp.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1)) * _twiddles(x)
    upper = -half.imag[..., 1 : (x.shape[-1] + 1) // 2][..., ::-1]
    return jnp.moveaxis(jnp.concatenate([half.real, upper], -1), -1, axis)


def _inverse_dct(y: Array, axis: int) -> Array:
    y = jnp.moveaxis(y, axis, -1)
    size, last = y.shape[-1], [(0, 0, 0)] * (y.ndim - 1)
    upper = jnp.concatenate([jnp.zeros_like(y[..., :1]), y[..., (size + 1) // 2 :][..., ::-1]], -1)
    mixed = jnp.fft.irfft(jax.lax.complex(y[..., : size // 2 + 1], -upper) * (1 / _twiddles(y)), size)
    even, odd = mixed[..., : (size + 1) // 2], mixed[..., (size + 1) // 2 :][..., ::-1]
    pairs = jnp.stack([even, jax.lax.pad(odd, y.dtype.type(0), [*last, (0, size % 2, 0)])], -1)
    return jnp.moveaxis(pairs.reshape(*y.shape[:-1], -1)[..., :size], -1, axis)


def _twiddles(x: Array) -> np.ndarray:
    size = x.shape[-1]
    index = np.arange(size // 2 + 1)
    factors = np.sqrt(np.where(index, 2, 1) / size) * np.exp(-0.5j * np.pi / size * index)
    return factors.astype(np.result_type(x.dtype, np.complex64))
