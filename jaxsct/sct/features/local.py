"""The few features that a mixture models together with the CT."""

import numpy as np
from jaxtyping import Float, Int

from jaxsct.core.workers import in_threads
from jaxsct.sct.options import VoxelOptions
from jaxsct.sct.scan import Scan
from jaxsct.volumes.filters import smooth

_CT_RESOLUTION_HU = 10.0
_MR_RESOLUTION = 0.01
_DEPTH_RESOLUTION_MM = 0.5


def local_features(
    scan: Scan, sites: Int[np.ndarray, " voxels"], settings: VoxelOptions
) -> Float[np.ndarray, "voxels features"]:
    """At flat indices of the scan: the channels, then their local means, their local SDs and the depth."""
    channels, raw = len(scan.mr), settings.features == "raw"
    rows = np.empty((channels if raw else 3 * channels + 1, len(sites)), np.float32)

    def describe(channel: int) -> None:
        image = scan.mr[channel]
        rows[channel] = image.take(sites)
        if not raw:
            mean = rows[channels + channel] = smooth(image, settings.local_mm, scan.spacing).take(sites)
            square = smooth(image**2, settings.local_mm, scan.spacing).take(sites)
            rows[2 * channels + channel] = np.sqrt(np.maximum(square - mean**2, 0))

    in_threads(describe, range(channels))
    if not raw:
        rows[-1] = scan.depth.take(sites)
    return rows.T


def variance_floor(columns: int, settings: VoxelOptions) -> Float[np.ndarray, " columns"]:
    """For the CT and the features. CT is quantised and air often constant, so a class could collapse."""
    sds = np.full(columns, _MR_RESOLUTION, np.float32)
    sds[0] = _CT_RESOLUTION_HU
    if settings.features == "local":
        sds[-1] = _DEPTH_RESOLUTION_MM
    return sds**2
