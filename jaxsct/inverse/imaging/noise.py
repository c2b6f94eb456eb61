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
    return float(np.sqrt(np.mean(np.median(np.abs(outermost(samples, radius)) ** 2, axis=1)) / np.log(2)))


def outermost(
    samples: Complex[np.ndarray, "coils samples"], radius: Float[np.ndarray, " samples"]
) -> Complex[np.ndarray, "coils outer"]:
    radius = radius.round(4)  # so that a ring of samples is kept or dropped whole
    stride = max(1, round(_OUTER_SHARE * radius.size / _MOST_SAMPLES))
    return samples[:, np.flatnonzero(radius >= np.quantile(radius, 1 - _OUTER_SHARE))[::stride]]


def image_noise(image: Float[np.ndarray, " *shape"]) -> float:
    """The standard deviation of white noise, from the median of third differences along every axis.

    Pixels at the image's extremes are left out, as clipping has taken their noise away.
    """
    clipped = (image == image.min()) | (image == image.max())
    for axis, size in enumerate(image.shape):
        windows = sliding_window_view(clipped, min(4, size), axis)
        clipped = np.logical_or.reduce([*np.moveaxis(windows, -1, 0)])
    detail = _detail(image)
    usable = detail[~clipped] if np.mean(~clipped) > 0.02 else detail
    return float(np.median(np.abs(usable)) / _MEDIAN_OF_ABS_NORMAL)


def photon_noise(image: Float[np.ndarray, " *shape"]) -> float:
    """The root mean square of a noise that differs from pixel to pixel, which a median would misjudge."""
    return float(np.sqrt(np.mean(_detail(image) ** 2)))


def _detail(image: Float[np.ndarray, " *shape"]) -> np.ndarray:
    """Third differences along every axis, scaled to keep the variance of white noise."""
    for axis, size in enumerate(image.shape):
        order = min(3, size - 1)
        image = np.diff(image, order, axis) / np.sqrt((1, 2, 6, 20)[order])
    return image
