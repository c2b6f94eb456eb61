"""Orthogonal wavelet transforms of any size, with cycle spinning."""

import functools
import itertools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import times
from jaxsct.inverse.operators.axes import as_axes, chosen_axes
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal, by_parts

Taps = tuple[tuple[float, ...], tuple[float, ...]]


class Wavelet(Operator):
    """The periodic wavelet transform along some axes, as one array of the same shape.

    Those are the given `axes`, or else the last `ndim`, or else all.
    `name` is "haar", "db2" to "db38", or another orthogonal wavelet of PyWavelets, whose `coeffs_to_array`
    has the same layout. Where a length is odd, its last sample joins the approximation as it is, so
    the transform is orthogonal at every size. An axis stops being split at length 1.

    With `spins` > 1, the transforms of that many shifts of the image are stacked on a new first axis,
    over √spins: a tight frame that hides the blocks of one grid.
    """

    name: str = eqx.field(static=True, default="db2")
    levels: int = eqx.field(static=True, default=4)
    ndim: int | None = eqx.field(static=True, default=None)
    spins: int = eqx.field(static=True, default=1)
    axes: tuple[int, ...] | None = eqx.field(static=True, default=None, kw_only=True, converter=as_axes)

    def __check_init__(self) -> None:
        _taps(self.name)
        if self.levels < 1 or self.spins < 1:
            raise InputError(f"levels and spins must be at least 1, not {self.levels} and {self.spins}")

    def __call__(self, x: Array) -> Array:
        axes = self._axes(x.ndim)
        if self.spins > 1:
            shifted = [jnp.roll(x, shift, axes) for shift in self._shifts(len(axes))]
            x = times(jnp.stack(shifted), self.spins**-0.5)
        return by_parts(functools.partial(_analyse, taps=_taps(self.name), axes=axes, levels=self.levels), x)

    def adjoint(self, y: Array) -> Array:
        axes = self._axes(y.ndim - (self.spins > 1))
        x = by_parts(functools.partial(_synthesise, taps=_taps(self.name), axes=axes, levels=self.levels), y)
        if self.spins == 1:
            return x
        back = (jnp.roll(part, -shift, axes) for part, shift in zip(x, self._shifts(len(axes)), strict=True))
        return times(jnp.asarray(sum(back)), self.spins**-0.5)

    def gram(self, x: Array) -> Array:
        return x

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        return form if form.values.size == 1 else super().pull_back(form, like)

    def bands(self, shape: tuple[int, ...]) -> Int[np.ndarray, " *shape"]:
        """The subband of each coefficient: 0 for the approximation, then from coarse to fine."""
        axes = self._axes(len(shape))
        whole = [shape[axis] if axis in axes else 1 for axis in range(axes[0], 0)]
        shape = tuple(shape[axis] for axis in axes)
        labels, count = np.zeros(shape, int), 2 ** len(shape) - 1
        for level in range(self.levels - 1, -1, -1):
            halves = [(slice((size + 1) // 2), slice((size + 1) // 2, size)) for size in shape]
            for index, block in enumerate(itertools.product(*halves)):
                labels[block] = level * count + index if index else 0
            shape = tuple((size + 1) // 2 for size in shape)
        return labels.reshape(whole)

    def _axes(self, ndim: int) -> tuple[int, ...]:
        return tuple(sorted(chosen_axes(ndim, self.ndim, self.axes)))

    def _shifts(self, ndim: int) -> Int[np.ndarray, "spins axes"]:
        """Odd multiples of 0, 1, 2, ...: any 2ᵏ in a row visit every offset below 2ᵏ along each axis."""
        spins = np.arange(self.spins)[:, None]
        return (spins * (2 * np.arange(ndim) + 1) + (spins // 2) * (np.arange(ndim) % 2)) % 2**self.levels


@functools.cache
def _taps(name: str) -> Taps:
    import pywt

    known = name in pywt.wavelist(kind="discrete") and name != "dmey"  # pyright: ignore[reportAttributeAccessIssue]
    wavelet = pywt.Wavelet(name) if known else None  # pyright: ignore[reportAttributeAccessIssue]
    if wavelet is None or not wavelet.orthogonal:
        raise InputError(f"{name!r} is not an orthogonal wavelet; try haar, db2, db4, sym4 or coif2")
    return tuple(wavelet.rec_lo), tuple(wavelet.rec_hi)


@eqx.filter_jit  # solvers apply it in many places, and it is slow to trace
def _analyse(x: Array, taps: Taps, axes: tuple[int, ...], levels: int) -> Array:
    for axis in axes:
        x = _split(x, taps, x.ndim + axis)
    deeper = functools.partial(_analyse, taps=taps, axes=axes, levels=levels - 1)
    return _in_approximation(deeper, x, axes) if levels > 1 else x


@eqx.filter_jit
def _synthesise(y: Array, taps: Taps, axes: tuple[int, ...], levels: int) -> Array:
    deeper = functools.partial(_synthesise, taps=taps, axes=axes, levels=levels - 1)
    y = _in_approximation(deeper, y, axes) if levels > 1 else y
    for axis in axes:
        y = _merge(y, taps, y.ndim + axis)
    return y


def _in_approximation(transform: Callable[[Array], Array], x: Array, axes: tuple[int, ...]) -> Array:
    corner = (..., *(slice((x.shape[axis] + 1) // 2 if axis in axes else None) for axis in range(axes[0], 0)))
    return jax.lax.dynamic_update_slice(x, transform(x[corner]), (0,) * x.ndim)


def _split(x: Array, taps: Taps, axis: int) -> Array:
    """band[k] = Σⱼ tap[j] · x[2k + j − delay], periodically."""
    even, delay = x.shape[axis] // 2 * 2, len(taps[0]) // 2 - 1
    if not even:
        return x
    cut = functools.partial(jax.lax.slice_in_dim, axis=axis)
    wrapped = _wrap(cut(x, 0, even), delay, delay, axis)
    low, high = (sum(tap * cut(wrapped, j, j + even - 1, 2) for j, tap in enumerate(row)) for row in taps)
    return jnp.concatenate([low, cut(x, even, None), high], axis)


def _merge(y: Array, taps: Taps, axis: int) -> Array:
    """The transpose of `_split`, for the even and the odd samples apart."""
    half, delay = y.shape[axis] // 2, len(taps[0]) // 2 - 1
    if not half:
        return y
    cut, reach = functools.partial(jax.lax.slice_in_dim, axis=axis), math.ceil(delay / 2)
    bands = [_wrap(band, reach, reach, axis) for band in (cut(y, 0, half), cut(y, -half, None))]
    phases = [[], []]
    for band, row in zip(bands, taps, strict=True):
        for j, tap in enumerate(row):
            lag, phase = divmod(j - delay, 2)
            phases[phase].append(tap * cut(band, reach - lag, reach - lag + half))
    pairs = jnp.stack([sum(terms) for terms in phases], axis + 1)
    return jnp.concatenate(
        [jax.lax.collapse(pairs, axis, axis + 2), cut(y, half, y.shape[axis] - half)], axis
    )


def _wrap(x: Array, before: int, after: int, axis: int) -> Array:
    return jnp.pad(x, [(before, after) if each == axis else (0, 0) for each in range(x.ndim)], mode="wrap")
