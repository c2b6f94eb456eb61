"""SSIM and MS-SSIM inside a mask, as the SynthRAD challenges define them.

With s = x + y and d = x - y, both factors of SSIM take the form (S - D + 2C) / (S + D + 2C), where S and D
are the squared window means of s and d, or their window variances. That needs four box filters, not five,
and keeps small differences exact in float32.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from jaxsct.core.workers import in_threads
from jaxsct.volumes.memory_order import bounding_box, memory_order

FLOOR_HU = -1024.0
_WINDOW = 7
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_SMALLEST_SIDE = 97
"""What leaves one whole window after four halvings."""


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
        x, y = (
            np.where(mask, np.clip(image, FLOOR_HU, ceiling_hu, dtype=np.float32) - FLOOR_HU, 0)
            for image in (truth, estimate)
        )
        return cls((x + y) / (ceiling_hu - FLOOR_HU), (x - y) / (ceiling_hu - FLOOR_HU), mask)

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
        sizes: Any = [_WINDOW if length >= _WINDOW else 1 for length in self.mask.shape]
        whole = tuple(slice(size // 2, -(size // 2) or None) for size in sizes)
        if not (centres := self.mask[whole]).any():
            return math.nan, math.nan
        box, count = bounding_box(centres), math.prod(sizes)
        around = tuple(slice(span.start, span.stop + size - 1) for span, size in zip(box, sizes, strict=True))

        def moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean, square = (ndimage.uniform_filter(x, sizes)[whole][centres[box]] for x in (image, image**2))
            return mean**2, (square - mean**2) * (count / max(count - 1, 1))

        (mean_s, variance_s), (mean_d, variance_d) = in_threads(moments, [each[around] for each in self[:2]])
        mean_s += 2 * 0.01**2
        variance_s += 2 * 0.03**2
        ssim = (mean_s - mean_d) * (variance_s - variance_d) / ((mean_s + mean_d) * (variance_s + variance_d))
        return float(ssim.mean()), float((np.maximum(ssim, 0) ** np.float32(weight)).mean())


def _halve(image: np.ndarray, axis: int) -> np.ndarray:
    image = image.swapaxes(0, axis)
    halved = image[::2].copy(order="K")
    halved[1:] += image[1:-1:2]
    halved *= 0.5
    return halved.swapaxes(0, axis)
