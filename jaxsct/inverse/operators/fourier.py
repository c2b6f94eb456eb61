"""The centred FFT, the DCT and convolution."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Complex

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import squared
from jaxsct.inverse.operators.axes import chosen_axes
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal, cosine_transform, filtered


class Fourier(Operator):
    """The unitary DFT of the last `ndim` axes (by default all), with both origins at index N // 2."""

    ndim: int | None = eqx.field(static=True, default=None)

    def __call__(self, x: Array) -> Array:
        axes = chosen_axes(x.ndim, self.ndim, None)
        return jnp.fft.fftshift(jnp.fft.fftn(jnp.fft.ifftshift(x, axes), axes=axes, norm="ortho"), axes)

    def adjoint(self, y: Array) -> Array:
        axes = chosen_axes(y.ndim, self.ndim, None)
        return jnp.fft.fftshift(jnp.fft.ifftn(jnp.fft.ifftshift(y, axes), axes=axes, norm="ortho"), axes)

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        # The shifts of the image cancel in FᴴWF, which is a convolution.
        form, count = form.within("pixel"), self.ndim or like.ndim
        values = jnp.fft.ifftshift(form.values, range(-min(count, form.values.ndim), 0))
        batch = tuple(axis for axis in range(values.ndim - count) if values.shape[axis] > 1)
        return Diagonal(jnp.mean(values, batch, keepdims=True), "fourier", form.exact and not batch)


class Dct(Operator):
    """The orthonormal DCT-II of the last `ndim` axes (by default all)."""

    ndim: int | None = eqx.field(static=True, default=None)

    def __call__(self, x: Array) -> Array:
        return cosine_transform(x, chosen_axes(x.ndim, self.ndim, None))

    def adjoint(self, y: Array) -> Array:
        return cosine_transform(y, chosen_axes(y.ndim, self.ndim, None), inverse=True)

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        form = form.within("pixel")
        if form.values.ndim > (self.ndim or like.ndim):
            return form.within("cosine")
        return Diagonal(form.values, "cosine", form.exact)


class Convolution(Operator):
    """Convolution of images of a given `shape` with a `kernel` whose origin is at index size // 2.

    The result has the image's shape. Unless `periodic`, the image is 0 outside its frame.
    """

    response: Complex[Array, " *grid"]
    shape: tuple[int, ...] = eqx.field(static=True)
    real: bool = eqx.field(static=True)

    def __init__(self, kernel: ArrayLike, shape: tuple[int, ...], periodic: bool = True) -> None:
        kernel, self.shape = inexact(kernel), tuple(shape)
        if kernel.ndim != len(shape) or (periodic and np.any(np.greater(kernel.shape, shape))):
            raise InputError(f"a kernel of shape {kernel.shape} does not fit in images of shape {shape}")
        grid = shape if periodic else [fast_size(n + k) for n, k in zip(shape, kernel.shape, strict=True)]
        self.response, self.real = _response(kernel, tuple(grid)), not jnp.iscomplexobj(kernel)

    def __call__(self, x: Array) -> Array:
        return self._filter(x, self.response)

    def adjoint(self, y: Array) -> Array:
        return self._filter(y, jnp.conj(self.response))

    def gram(self, x: Array) -> Array:
        x = x if self.real else x.astype(self.response.dtype)
        return self.gram_form(x)(x) if self.response.shape == self.shape else self.adjoint(self(x))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        gain = squared(self.response)
        if gain.shape == self.shape:
            return form.scaled(gain, "fourier")
        return form.scaled(nearest_circulant(jnp.fft.ifftn(gain), self.shape), "fourier").approximate()

    def _filter(self, x: Array, response: Array) -> Array:
        if x.shape[-len(self.shape) :] != self.shape:
            raise InputError(f"this Convolution is for the shape {self.shape}, not {x.shape}")
        return padded_filter(x if self.real else x.astype(response.dtype), response)


def padded_filter(x: Array, response: Array) -> Array:
    """Pad the last axes of x with zeros to the shape of `response`, filter, and cut back."""
    count = response.ndim
    extra = np.subtract(response.shape, x.shape[-count:])
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - count) + [(0, size) for size in extra])
    return filtered(padded, response, range(-count, 0))[(..., *map(slice, x.shape[-count:]))]


def nearest_circulant(correlation: Array, shape: tuple[int, ...]) -> Array:
    """The eigenvalues of the circulant matrix nearest to a Toeplitz one (T. Chan, 1988).

    `correlation` holds the Toeplitz matrix's entries by lag, in the order of `fftfreq`.
    """
    for axis, size in enumerate(shape):
        length = correlation.shape[axis]
        lags = np.fft.ifftshift(np.arange(length) - length // 2)
        window = np.maximum(1 - np.abs(lags) / size, 0).reshape(-1, *[1] * (correlation.ndim - 1))
        rows = jnp.moveaxis(correlation, axis, 0) * jnp.asarray(window, correlation.real.dtype)
        folded = jnp.zeros((size, *rows.shape[1:]), rows.dtype).at[lags % size].add(rows)
        correlation = jnp.moveaxis(folded, 0, axis)
    return jnp.maximum(jnp.fft.fftn(correlation).real, 0)


def fast_size(size: int) -> int:
    """The smallest length from `size` up that has no prime factor above 5."""
    return scipy.fft.next_fast_len(size, real=True)


@eqx.filter_jit
def _response(kernel: Array, grid: tuple[int, ...]) -> Array:
    """An axis at a time, so that only the last transform has the full size."""
    for axis, (size, width) in enumerate(zip(grid, kernel.shape, strict=True)):
        padded = jnp.pad(kernel, [(0, (size - width) * (each == axis)) for each in range(kernel.ndim)])
        kernel = jnp.fft.fft(jnp.roll(padded, -(width // 2), axis), axis=axis)
    return kernel
