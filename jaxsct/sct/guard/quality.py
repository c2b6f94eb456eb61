"""Measuring the faults that spread over a whole MR: noise, ghosts, blur and the bias field."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from jaxsct.sct.guard.view import Reading, View
from jaxsct.volumes.grids import thinned

_AXES = "left to right", "back to front", "foot to head"
_LINES = 2048
_PROBE_MM = 2.0
_MEDIAN_TO_SD = 1.4826


def noise(view: View) -> Iterator[Reading]:
    """Each channel's noise inside the body, in percent of bright tissue.

    It is the median size of the finest diagonal wavelet, which anatomy leaves almost untouched.
    """
    scan = view.scan
    axes = np.argsort(np.where(np.array(scan.depth.shape) > 1, scan.spacing, np.inf), stable=True)[:2]
    first, second = np.array([scan.depth[0].size, scan.depth.shape[2], 1])[axes]
    sites = np.flatnonzero(scan.depth > 0)
    sites = sites[:: sites.size // 2**16 + 1]
    corners = sites + np.array([[0], [first], [second], [first + second]])
    for name, channel in zip(view.channels, scan.mr, strict=True):
        details = np.abs([0.5, -0.5, -0.5, 0.5] @ channel.take(corners, mode="clip"))
        yield Reading(100 * _MEDIAN_TO_SD * float(np.median(details)), name)


def background(view: View) -> Iterator[Reading]:
    """The signal in the air around the body, in percent of bright tissue."""
    air = _air(view)
    yield Reading(100 * float(np.percentile(air, 75)) if air.size else 0.0)


def ghosts(view: View) -> Iterator[Reading]:
    """How uneven that signal is, where it was not blanked. Noise lifts all air alike, and ghosts do not."""
    air = _air(view)
    yield Reading(100 * float(np.ptp(np.percentile(air[air > 0], [10, 90]))) if air.any() else 0.0)


def _air(view: View) -> np.ndarray:
    return view.brightness[(view.depth < -5) & (view.depth > -30)]


def blur(view: View) -> Iterator[Reading]:
    """The SD, in mm, of the Gaussian that would give each channel's edges their width along each axis.

    Smoothing an edge of width w by s multiplies the sum of its slope's fourth power by (1 + s² / w²) ** -1.5.
    """
    for (name, channel), axis in itertools.product(zip(view.channels, view.scan.mr, strict=True), range(3)):
        lines, step = np.moveaxis(channel, axis, -1), view.scan.spacing[axis]
        stride = max(int((lines[..., 0].size / _LINES) ** 0.5), 1)
        slopes, probe = np.diff(lines[::stride, ::stride]), max(_PROBE_MM, step)
        width = 0.0
        if slopes.shape[-1] > 8 and slopes.any():
            smoothed = ndimage.gaussian_filter1d(slopes, probe / step, mode="constant")
            ratio = np.square(slopes**2).sum() / np.square(smoothed**2).sum()
            width = probe / max(ratio ** (2 / 3) - 1, 1e-2) ** 0.5
        yield Reading(float(width), f"{name}, from {_AXES[axis]},")


def bias(view: View) -> Iterator[Reading]:
    """How much each channel's brightness drifts across the body: the SD, in percent, of a quadratic trend.

    The trend is fitted beside one with the depth below the skin, since fat lies mostly at the surface.
    """
    depth, mr = thinned(view.depth, 2**15), np.stack([thinned(channel, 2**15) for channel in view.mr])
    body = depth > min(2, depth.max() / 2)
    points = np.argwhere(body).T.astype(float)
    points = (points - points.mean(1, keepdims=True)) / (points.std(1, keepdims=True) + 1e-6)
    trends = np.array([*points, *(a * b for a, b in itertools.combinations_with_replacement(points, 2))])
    terms = np.array([*trends, *(np.exp(-depth[body] / mm) for mm in (5, 15, np.inf))]).T
    for name, values in zip(view.channels, mr[:, body], strict=True):
        logarithm, fitted = np.log(values + 0.02), np.full(len(values), np.log(np.median(values) + 0.02))
        weights = np.zeros(terms.shape[1])
        for _ in range(3):  # bone and air, which are far darker than the trend, are left out
            kept = logarithm > fitted - 0.7
            weights = np.linalg.lstsq(terms[kept], logarithm[kept])[0]
            fitted = terms @ weights
        yield Reading(100 * float((weights[: len(trends)] @ trends).std()), name)
