"""SSIM and MS-SSIM inside a mask, as the SynthRAD challenges define them.

With s = x + y and d = x - y, both factors of SSIM take the form (S - D + 2C) / (S + D + 2C), where S and D
are the squared window means of s and d, or their window variances. That needs four box filters, not five,
and keeps small differences exact in float32. Tiles stay in cache, and those outside the mask are skipped.
"""

import itertools
import math
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.core.workers import in_threads
from jaxsct.volumes.memory_order import memory_order

FLOOR_HU = -1024.0
_WINDOW = 7
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_SMALLEST_SIDE = 97
"""What leaves one whole window after four halvings."""
_TILE = (16, 32, 256)


class Similarity(NamedTuple):
    ssim: float
    ms_ssim: float


def structural_similarity(
    truth: Float[np.ndarray, "x y z"],
    estimate: Float[np.ndarray, "x y z"],
    mask: Bool[np.ndarray, "x y z"],
    ceiling_hu: float = 3071.0,
) -> Similarity:
    """Both images are clipped to -1024..`ceiling_hu`, and set to -1024 outside the mask.

    SSIM is the mean over the 7³ windows that are centred in the mask and lie wholly in the image; along an
    axis of fewer than 7 voxels, the window is one voxel thick. MS-SSIM pads each side to 97 voxels, and is
    the product over five scales of the mean of max(SSIM, 0) ** weight.
    """
    pair = _Pair.prepare(*memory_order(truth, estimate, mask), ceiling_hu=ceiling_hu)
    ssim, finest = pair.means(_SCALE_WEIGHTS[0])
    flat = pair.mask.shape[0] == 1
    factors, padded = [], pair.padded(flat)
    for level, weight in enumerate(_SCALE_WEIGHTS):
        if level == 0 and padded is pair:
            factors.append(finest)
        else:
            factors.append(padded.flat_factor(weight, level) if flat else padded.factor(weight))
        padded = padded.halved(flat)
    return Similarity(ssim, math.prod(factors))


class _Pair(NamedTuple):
    total: Float[np.ndarray, "x y z"]
    difference: Float[np.ndarray, "x y z"]
    """Like `total`, of images that run from 0 to 1."""
    mask: Bool[np.ndarray, "x y z"]

    @classmethod
    def prepare(cls, truth: np.ndarray, estimate: np.ndarray, mask: np.ndarray, *, ceiling_hu: float) -> Self:
        total, difference = np.zeros(mask.shape, np.float32), np.zeros(mask.shape, np.float32)
        scale = np.float32(1 / (ceiling_hu - FLOOR_HU))
        for index, inside in enumerate(mask):
            x, y = (
                np.clip(image[index], FLOOR_HU, ceiling_hu, dtype=np.float32) for image in (truth, estimate)
            )
            np.copyto(total[index], (x + y - 2 * FLOOR_HU) * scale, where=inside)
            np.copyto(difference[index], (x - y) * scale, where=inside)
        return cls(total, difference, mask)

    def padded(self, flat: bool) -> "_Pair":
        missing = [max(_SMALLEST_SIDE - length, 0) for length in self.mask.shape]
        widths = [(0, 0)] * flat + [(count // 2, count - count // 2) for count in missing[flat:]]
        return _Pair(*(np.pad(each, widths, mode="edge") for each in self)) if any(missing) else self

    def halved(self, flat: bool) -> "_Pair":
        """Each even voxel averaged with the one before it, which at the edge is zero."""
        total, difference, mask = self
        for axis in range(flat, 3):
            total, difference = _halve(total, axis), _halve(difference, axis)
        return _Pair(total, difference, mask[::2, ::2, ::2])

    def factor(self, weight: float) -> float:
        """One scale's part in MS-SSIM. If no window of this scale is centred in the mask, all count."""
        factor = self.means(weight)[1]
        return self._replace(mask=np.ones_like(self.mask)).means(weight)[1] if math.isnan(factor) else factor

    def flat_factor(self, weight: float, level: int) -> float:
        """`factor` of one slice padded to 97, without making them: halving darkens only the first copy."""

        def window(first: float) -> float:
            profile = np.array([first, *[1] * (_WINDOW - 1)], np.float32)[:, None, None]
            mask = self.mask.repeat(_WINDOW, axis=0)
            return _Pair(self.total * profile, self.difference * profile, mask).factor(weight)

        windows = math.ceil(_SMALLEST_SIDE / 2**level) - (_WINDOW - 1)
        return (window(0.5**level) + (windows - 1) * window(1)) / windows

    def means(self, weight: float) -> tuple[float, float]:
        """The means of SSIM and of max(SSIM, 0) ** weight, or NaN if there is no window."""
        halos = [(_WINDOW - 1) * (length >= _WINDOW) for length in self.mask.shape]
        spans = [
            [slice(start, start + step + halo) for start in range(0, length - halo, step)]
            for length, halo, step in zip(self.mask.shape, halos, _TILE, strict=True)
        ]

        def sums(tile: tuple[slice, ...]) -> tuple[float, float, int]:
            ssim = _ssim_map(self.total[tile], self.difference[tile], self.mask[tile], halos)
            return float(ssim.sum()), float((np.maximum(ssim, 0) ** np.float32(weight)).sum()), ssim.size

        plain, powered, count = np.array(in_threads(sums, itertools.product(*spans)), float).sum(0)
        return (float(plain / count), float(powered / count)) if count else (math.nan, math.nan)


def _ssim_map(total: np.ndarray, difference: np.ndarray, mask: np.ndarray, halos: list[int]) -> np.ndarray:
    """The SSIM of each of a tile's whole windows that is centred in the mask."""
    centres = mask[tuple(slice(halo // 2, -halo // 2 or None) for halo in halos)]
    used = np.flatnonzero(centres.any((0, 1)))
    if not used.size:
        return np.empty(0, np.float32)
    centres = centres[..., used[0] : used[-1] + 1]
    size = math.prod(halo + 1 for halo in halos)

    def moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image = np.ascontiguousarray(image[..., used[0] : used[-1] + 1 + halos[2]])
        squared_mean = (_window_sums(image, halos)[centres] / size) ** 2
        variance = _window_sums(image * image, halos)[centres] - size * squared_mean
        return squared_mean, variance / max(size - 1, 1)

    (mean_s, variance_s), (mean_d, variance_d) = moments(total), moments(difference)
    mean_s += 2 * 0.01**2
    variance_s += 2 * 0.03**2
    return (mean_s - mean_d) * (variance_s - variance_d) / ((mean_s + mean_d) * (variance_s + variance_d))


def _window_sums(image: np.ndarray, halos: list[int]) -> np.ndarray:
    """Sums of seven as 4 + 2 + 1: four additions along each axis."""
    for axis in np.flatnonzero(halos):
        ones = image.swapaxes(0, axis)
        twos = ones[:-2] + ones[1:-1]
        sevens = twos[:-4] + twos[2:-2]
        sevens += twos[4:]
        sevens += ones[6:]
        image = sevens.swapaxes(0, axis)
    return image


def _halve(image: np.ndarray, axis: int) -> np.ndarray:
    image = image.swapaxes(0, axis)
    halved = image[::2].copy(order="K")
    halved[1:] += image[1:-1:2]
    halved *= 0.5
    return halved.swapaxes(0, axis)
