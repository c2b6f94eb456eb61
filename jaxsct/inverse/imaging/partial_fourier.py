"""Scans that measure only part of one side of k-space: finding their centre, and their smooth phase."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float

from jaxsct.inverse.arrays import ratio, root, squared, times
from jaxsct.inverse.imaging.espirit import sampled_centre
from jaxsct.inverse.potentials.base import Potential

_USUAL_FRACTIONS = np.array([5 / 8, 3 / 4, 7 / 8, 9 / 16])
_PEAK_ERROR = 2
"""By how many samples a smooth phase may move the peak from k = 0."""
_DISTINCT_PEAK = 8
_LOPSIDED = 0.8
_WIDEST_WINDOW = 64


def profiles(power: Float[np.ndarray, " *grid"]) -> list[Float[np.ndarray, " size"]]:
    """The power summed over all axes but one, for each axis."""
    axes = range(power.ndim)
    return [power.sum(tuple(other for other in axes if other != axis), float) for axis in axes]


def has_peak(profile: Float[np.ndarray, " size"]) -> bool:
    """Whether the power along an axis has a peak as distinct as that at the centre of k-space."""
    measured = np.sort(profile[profile > 0])
    return len(measured) > 1 and bool(measured[-1] > _DISTINCT_PEAK * np.median(measured[:-1]))


def find_centre(
    power: Float[np.ndarray, " *grid"], wanted: Sequence[int] | None = None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The index of k = 0, and the size of a grid that holds every sample once that is at N // 2.

    They are N // 2 and N along any axis whose peak is not clearly elsewhere. As the peak may miss k = 0 by a
    sample or two, a size that is `wanted`, or that makes a usual fraction, is taken if it is that close.
    """
    found = map(_centre_and_size, profiles(power), wanted or [0] * power.ndim)
    centre, size = zip(*found, strict=True)
    if not wanted and power.shape[:1] == power.shape[1:2] and 1 < np.prod(size) / power.size < 1.2:
        return tuple(n // 2 for n in power.shape), power.shape  # a square is seldom 7/8 of an oblong
    return centre, size


def _centre_and_size(profile: Float[np.ndarray, " size"], wanted: int) -> tuple[int, int]:
    size, peak = len(profile), int(profile.argmax())
    # A peak at the very edge is that of k-space which was never centred.
    partial = abs(peak - size // 2) > max(_PEAK_ERROR, size / 20) and min(peak, size - 1 - peak) > _PEAK_ERROR
    if not (partial and has_peak(profile)):
        return size // 2, size
    first, last = np.flatnonzero(profile)[[0, -1]].tolist()
    usual = 2 * np.round((last + 1 - first) / _USUAL_FRACTIONS / 2).astype(int)
    for whole in [wanted, size, *usual.tolist(), 2 * max(peak - first, last + 1 - peak)]:
        centre = first + whole // 2 if peak - first > last - peak else last + 1 - (whole + 1) // 2
        if abs(centre - peak) <= _PEAK_ERROR and whole >= size:
            return centre, whole
    return peak, size


def recentred(kspace: np.ndarray, centre: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """The last axes on a grid of this `shape`, with the index `centre` at N // 2."""
    old = kspace.shape[-len(shape) :]
    shifts = np.floor_divide(shape, 2) - centre
    if tuple(shape) == old and not shifts.any():
        return kspace
    low, high = np.maximum(shifts, 0), np.minimum(shifts + old, shape)
    moved = np.zeros((*kspace.shape[: -len(shape)], *shape), kspace.dtype)
    moved[(..., *map(slice, low, high))] = kspace[(..., *map(slice, low - shifts, high - shifts))]
    return moved


def phase_window(frames: Bool[np.ndarray, "frames *grid"]) -> Float[np.ndarray, " *grid"] | None:
    """If the scan is partial, a taper over the centre of k-space that every frame has on both sides."""
    observed, reached = np.asarray(frames.all(axis=0)), profiles(np.asarray(frames.any(axis=0)))
    sides = [np.abs(np.flatnonzero(each)[[0, -1]] + 0.5 - len(each) / 2) for each in reached]
    if all(min(pair) + 1 >= _LOPSIDED * max(pair) for pair in sides):
        return None
    tapers = []
    for size, part in zip(observed.shape, sampled_centre(observed, _WIDEST_WINDOW), strict=True):
        width = min(size // 2 - part.start, part.stop - 1 - size // 2) + 1
        if width < min(3, size // 2):
            return None
        tapers.append(np.cos(np.pi / 2 * np.minimum(np.abs(np.arange(size) - size // 2) / width, 1)) ** 2)
    return np.asarray(math.prod(np.ix_(*tapers)), np.float32)


class KnownPhase(Potential):
    """weight · Σ |Im(u / phase)|: u has the phase of a `reference` image, but for a few places."""

    weight: Array
    reference: Complex[Array, " *shape"]

    def value(self, u: Array) -> Float[Array, ""]:
        return self.weight * jnp.sum(jnp.abs((u * jnp.conj(self._across)).real))

    def prox(self, v: Array, step: ArrayLike) -> Array:
        most = self.weight * step
        off = (v * jnp.conj(self._across)).real
        return v - times(self._across, jnp.clip(off, -most, most))

    @property
    def _across(self) -> Array:
        return 1j * times(self.reference, ratio(1.0, root(squared(self.reference))))
