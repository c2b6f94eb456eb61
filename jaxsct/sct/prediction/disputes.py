"""Whole pieces of bone or air that one plane of a volume shows and another does not."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from jaxsct.core.findings import Finding
from jaxsct.volumes.filters import Image, Mask, within
from jaxsct.volumes.grids import Grid

_TISSUES = {"bone": (1, 200, 150), "air": (-1, 500, 200)}
"""The sign of its HU, and how far from water they lie where it is claimed and where it is borne out."""
_STEP_MM, _FAR_MM, _JOINED_MM = 3.0, 12.0, 8.0
_LEAST_ML, _LEAST_DRAWN_ML = 15.0, 4.0
"""A piece is flagged if it is so large, or if the sCT has so much of it."""
_BLIND = 0.1
"""A plane with a smaller share is no witness there."""
_MOST_PIECES = 3
_REMEDY = "Look at the MR there in all three planes, and correct the sCT if it is wrong."


def disputes(
    estimate: Image, planes: Float[np.ndarray, "x y z 2 3"], body: Mask, affine: Float[np.ndarray, "4 4"]
) -> Iterator[Finding]:
    """The largest pieces in the body. `planes` has the three readings of each voxel, and their shares."""
    strides = np.maximum(np.rint(_STEP_MM / Grid(body.shape, affine).spacing), 1).astype(int)
    estimate, planes, body = (each[*(np.s_[::step] for step in strides)] for each in (estimate, planes, body))
    affine = affine * [*strides, 1]
    spacing, (readings, shares) = Grid(body.shape, affine).spacing, np.moveaxis(planes, (3, 4), (0, 1))
    for tissue, (sign, claimed, borne_out) in _TISSUES.items():
        amounts = sign * readings.astype(np.float32)
        if not (doubted := body & (amounts.max(0) > claimed)).any():
            continue
        unseen = np.array([~within(each > borne_out, _FAR_MM, spacing) for each in amounts])
        doubted &= (unseen & (shares > _BLIND)).any(0)
        pieces = np.zeros(body.shape, np.int32)
        ndimage.label(within(doubted, _JOINED_MM, spacing), output=pieces)
        drawn = doubted & (sign * estimate > claimed)
        whole_ml, drawn_ml = (
            np.bincount(pieces[each], minlength=pieces.max() + 1) * spacing.prod() / 1000
            for each in (doubted, drawn)
        )
        sizes = np.maximum(whole_ml / _LEAST_ML, drawn_ml / _LEAST_DRAWN_ML)
        for piece in np.argsort(-sizes)[: min(np.count_nonzero(sizes > 1), _MOST_PIECES)]:
            points = np.argwhere((pieces == piece) & (drawn if drawn_ml[piece] > 1 else doubted))
            middle = points[np.linalg.norm((points - points.mean(0)) * spacing, axis=1).argmin()]
            x, y, z = (affine[:3] @ [*middle, 1]).tolist()
            what = (
                f"The three planes disagree about {whole_ml[piece]:.0f} ml of {tissue} near RAS "
                f"({x:z.0f}, {y:z.0f}, {z:z.0f}) mm, of which the sCT has {drawn_ml[piece]:.0f} ml."
            )
            yield Finding(what, _REMEDY, (x, y, z))
