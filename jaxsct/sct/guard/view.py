"""What the guard's measurements are made on, and what they give."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsct.core.findings import Place
from jaxsct.sct.scan import Scan
from jaxsct.volumes.filters import Image, Mask, Spacing
from jaxsct.volumes.grids import Volume, shrink

_COARSE_MM = 2.5


class Reading(NamedTuple):
    """One measurement of a patient. The larger the value, the worse."""

    value: float
    subject: str = ""
    """The channel or the side that was measured."""
    place: Place | None = None
    area_cm2: float = 0.0
    """Of a cut."""


class View(NamedTuple):
    """A patient's scan, and the same on a coarse grid, which is enough to see a local fault."""

    scan: Scan
    whole_mask: Mask
    """On the scan's own grid."""
    channels: tuple[str, ...]
    mr: Float[np.ndarray, "channels x y z"]
    brightness: Image
    """The mean of the channels."""
    depth: Image
    mask: Mask
    affine: Float[np.ndarray, "4 4"]
    spacing: Spacing

    @classmethod
    def of(cls, scan: Scan, channels: tuple[str, ...], mask: Mask) -> "View":
        """The mask has the scan's axes."""
        depth, share, *mr = (
            shrink(Volume(each, scan.affine), _COARSE_MM) for each in (scan.depth, mask, *scan.mr)
        )
        stack = np.stack([channel.data for channel in mr])
        return cls(
            scan,
            mask,
            channels,
            stack,
            stack.mean(0),
            depth.data,
            share.data > 0.5,
            depth.affine,
            depth.grid.spacing,
        )

    def place(self, index: ArrayLike) -> Place:
        x, y, z = (self.affine[:3] @ np.append(index, 1)).tolist()
        return x, y, z

    def peak(self, image: Image, subject: str = "") -> Reading:
        """The largest value of an image on the coarse grid, and where it lies."""
        index = np.unravel_index(image.argmax(), image.shape)
        return Reading(max(float(image[index]), 0), subject, self.place(np.array(index)))

    def share(self, part: Mask, subject: str = "") -> Reading:
        """The size of a region in percent of the body's, and its voxel nearest to its centre."""
        if not len(indices := np.argwhere(part)):
            return Reading(0.0, subject)
        middle = indices[np.linalg.norm((indices - indices.mean(0)) * self.spacing, axis=1).argmin()]
        return Reading(
            100 * len(indices) / max(np.count_nonzero(self.depth > 0), 1), subject, self.place(middle)
        )
