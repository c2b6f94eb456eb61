"""A few numbers that sum up an MR: each channel's contrast, and the body's thickness."""

import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError
from jaxsct.sct.scan import Scan

Signature = Float[np.ndarray, " values"]
Contrast = Float[np.ndarray, "channels 16"]

PERCENTILES = (5, 15, 30, 50, 70, 97)
_DEPTHS_MM = (2, 5, 8, 12, 17, 25, 40)
_CORE_PERCENTILES = (10, 50, 90)
_SHELL_MM = 2.0
_SAMPLE_VOXELS = 2**16


def signature(scan: Scan) -> Signature:
    """The log of the mean depth, then 16 values of each normalised channel inside the outline.

    Those are its percentiles, its mean at depths that span skin, fat, bone and what lies beneath, and the
    percentiles of its deeper half.
    """
    inside = np.flatnonzero(scan.depth > 0)
    inside = inside[:: inside.size // _SAMPLE_VOXELS + 1]
    depth = scan.depth.take(inside)
    _, shells, counts = np.unique(depth // _SHELL_MM, return_inverse=True, return_counts=True)
    parts = [np.log([depth.mean()])]
    for channel in scan.mr:
        values = channel.take(inside)
        profile = np.interp(
            _DEPTHS_MM, np.bincount(shells, depth) / counts, np.bincount(shells, values) / counts
        )
        core = values[depth >= np.median(depth)]
        parts += [np.percentile(values, PERCENTILES), profile, np.percentile(core, _CORE_PERCENTILES)]
    return np.concatenate(parts)


def split(signature: Signature, channels: int) -> tuple[Float[np.ndarray, "1 1"], Contrast]:
    values = np.asarray(signature, float)
    if values.shape != (1 + channels * len((*PERCENTILES, *_DEPTHS_MM, *_CORE_PERCENTILES)),):
        raise InputError(f"the guard is for {channels} MR channels, and the signature is not")
    return values[:1, None], values[1:].reshape(channels, -1)
