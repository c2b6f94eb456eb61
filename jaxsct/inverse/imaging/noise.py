"""The noise level, from where the signal is weakest. Fine detail can only make these estimates too high."""

import numpy as np
from jaxtyping import Complex, Float
from numpy.lib.stride_tricks import sliding_window_view

_OUTER_SHARE = 0.1
_MOST_SAMPLES = 20_000
_MEDIAN_OF_ABS_NORMAL = 0.6745


def kspace_noise(
    samples: Complex[np.ndarray, "coils samples"], radius: Float[np.ndarray, " samples"]
) -> float:
    """The root mean square of complex noise, from the median power of each coil's outermost samples."""
    radius = radius.round(4)  # so that a ring of samples is kept or dropped whole
    stride = max(1, round(_OUTER_SHARE * radius.size / _MOST_SAMPLES))
    outer = samples[:, np.flatnonzero(radius >= np.quantile(radius, 1 - _OUTER_SHARE))[::stride]]
    return float(np.sqrt(np.mean(np.median(np.abs(outer) ** 2, axis=1)) / np.log(2)))


def image_noise(image: Float[np.ndarray, " *shape"]) -> float:
    """The standard deviation of white noise, from the median of third differences along every axis.

    Pixels at the image's extremes are left out, as clipping has taken their noise away.
    """
    detail, clipped = image, (image == image.min()) | (image == image.max())
    for axis, size in enumerate(image.shape):
        order = min(3, size - 1)
        detail = np.diff(detail, order, axis) / np.sqrt((1, 2, 6, 20)[order])
        clipped = np.logical_or.reduce([*np.moveaxis(sliding_window_view(clipped, order + 1, axis), -1, 0)])
    usable = detail[~clipped] if np.mean(~clipped) > 0.02 else detail
    return float(np.median(np.abs(usable)) / _MEDIAN_OF_ABS_NORMAL)
