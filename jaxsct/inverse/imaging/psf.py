"""Cleaning a point-spread function that was measured, as the image of a bead."""

import numpy as np
from jaxtyping import Float, Real

from jaxsct.core.errors import InputError

_NARROWEST = 7
"""A kernel with fewer pixels a side is too small to show a background."""
_FLATNESS = 0.2
_MEDIAN_OF_ABS_NORMAL = 0.6745


def measured_psf(image: Real[np.ndarray, " *shape"]) -> Float[np.ndarray, " *kernel"]:
    """The point-spread function in an image of a bead: without its background, and centred.

    The background is the level far from the bead, if the image has flattened out there. Beyond the bead its
    noise is set to 0. The centroid is then moved to index size // 2, by whole pixels.
    """
    if image.dtype.kind not in "biuf" or not np.isfinite(image).all():
        raise InputError("the PSF must be real and finite, with a positive sum")
    psf = _without_background(image.astype(float))
    if not psf.sum() > 0:
        raise InputError("the PSF must be real and finite, with a positive sum")
    offsets = np.abs(np.indices(psf.shape).T - np.floor_divide(psf.shape, 2)).T.reshape(psf.ndim, -1)
    if np.any(offsets @ psf.ravel() > np.maximum(1, 0.4 * np.array(psf.shape)) * psf.sum()):
        raise InputError("the PSF has its weight at the edges; its origin must be near its centre")
    # A centroid between two pixels goes to the later one, as the centre of an even size does.
    shifts = np.floor_divide(psf.shape, 2) - np.floor(_centroid(psf) + 0.55).astype(int)
    return np.pad(psf, [(2 * max(shift, 0), 2 * max(-shift, 0)) for shift in shifts])


def _without_background(image: np.ndarray) -> np.ndarray:
    if max(image.shape) < _NARROWEST or not np.ptp(image):
        return image
    bright = image > (image.min() + image.max()) / 2
    distance = np.linalg.norm((np.indices(image.shape).T - _centroid(bright)) / image.shape, axis=-1).T
    middle, far = np.quantile(distance, [0.6, 0.8])
    outer, inner = image[distance >= far], image[(distance >= middle) & (distance <= far)]
    deviations = np.abs(outer - np.median(outer))
    # Whole numbers with little noise have a median deviation of 0.
    noise = np.median(deviations) / _MEDIAN_OF_ABS_NORMAL or np.mean(
        deviations * (deviations < np.ptp(image) / 20)
    )
    level = outer[deviations <= 4 * noise].mean()
    # The tail of a formula's PSF keeps falling, and is part of it.
    fall = np.median(inner) - np.median(outer)
    slope = min(abs(fall), abs(inner.mean() - level)) - 4 * noise / np.sqrt(min(inner.size, outer.size))
    if slope > _FLATNESS * min(abs(level), (image.max() - level) / 4) or image.max() < level + 5 * noise:
        return image
    return (image - level) * (_near_bead(image - level, noise) if noise else 1)


def _near_bead(image: np.ndarray, noise: float) -> np.ndarray:
    """The regions whose signal stands out of the noise once it is smoothed, and a pixel round them."""
    from scipy import ndimage

    smooth = ndimage.uniform_filter(image, 3, mode="constant")
    everyone = np.ones((3,) * image.ndim)
    parts = ndimage.label(smooth > 3 * noise / np.sqrt(everyone.size), everyone)[0]  # pyright: ignore[reportIndexIssue]
    # Any part, such as a ring or a second lobe, counts if noise cannot explain its peak.
    sure = np.unique(parts[smooth > 6 * noise / np.sqrt(everyone.size)])
    return ndimage.binary_dilation(np.isin(parts, sure), everyone)


def _centroid(weights: np.ndarray) -> np.ndarray:
    return np.indices(weights.shape).reshape(weights.ndim, -1) @ weights.ravel() / weights.sum()
