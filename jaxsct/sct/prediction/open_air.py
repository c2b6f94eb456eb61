"""Where the MR shows that there is no bone, or no tissue at all, whatever a method predicts."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsct.sct.metrics.voxel_sums import CAVITY_HU
from jaxsct.sct.patient import BONE_HU
from jaxsct.sct.scan import Scan
from jaxsct.volumes.filters import within
from jaxsct.volumes.outline import ways_out

_RIM_MM, _CUT_MM = 3.0, 6.0
_DARK = 0.3


class OpenAir(NamedTuple):
    exposed: Bool[Array | np.ndarray, "*patients i j k"]
    """The air that lies open to the room."""
    empty: Bool[Array | np.ndarray, "*patients i j k"]
    """That in a gap through the body, or well outside it."""

    @classmethod
    def of(cls, scan: Scan, margin_mm: float) -> Self:
        """Within the margin, the model has learned what lies outside the outline, and is believed."""
        brightness = scan.mr.mean(0)
        ways, blank = ways_out(brightness, scan.depth, scan.spacing), brightness == 0
        if blank.any():  # the body may go on there, so a bone that ends at the blank is not exposed
            measured = ~within(blank, _CUT_MM, scan.spacing)
            ways = np.where(blank, ways, ways_out(brightness, scan.depth, scan.spacing, measured))
        walls = within((ways > 1) & ~blank, 1.1 * scan.spacing[:2].max(), scan.spacing)
        exposed = (ways > 0) | walls | (scan.depth < -margin_mm)
        empty = (ways > 1) | ((scan.depth < -max(margin_mm, _RIM_MM)) & (brightness < _DARK))
        return cls(scan.to_file(exposed), scan.to_file(empty))

    def rules_out(self, hu: Float[Array | np.ndarray, "i j k"]) -> Bool[Array | np.ndarray, "i j k"]:
        return (self.exposed & (hu > BONE_HU)) | (self.empty & (hu > CAVITY_HU))
