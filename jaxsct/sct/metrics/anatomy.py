"""Errors of anatomy, which an average hides and a misregistration of a few mm hardly touches."""

import numpy as np

from jaxsct.sct.patient import AIR_HU, BONE_HU
from jaxsct.volumes.filters import Image, Mask, Spacing, smooth, within

_FAINT_BONE_HU = 150.0
_FAR_MM = 12.0


def anatomy_scores(truth: Image, estimate: Image, voxels: Mask, spacing: Spacing) -> dict[str, float]:
    """The bone that is invented and lost, in ml, and the stripes across the last axis, in HU."""
    truth, ml = np.nan_to_num(truth, nan=AIR_HU), spacing.prod() / 1000
    boneless = voxels & ~within(smooth(truth, 1.0, spacing) > _FAINT_BONE_HU, _FAR_MM, spacing)
    unseen = voxels & ~within(estimate > _FAINT_BONE_HU, _FAR_MM, spacing)
    bends = np.diff(estimate, 2)[boneless[..., :-2] & boneless[..., 1:-1] & boneless[..., 2:]]
    return {
        "invented_bone_ml": float(np.count_nonzero(boneless & (estimate > BONE_HU)) * ml),
        "lost_bone_ml": float(np.count_nonzero(unseen & (truth > BONE_HU)) * ml),
    } | ({"stripes": float(np.square(bends, dtype=float).mean() ** 0.5)} if bends.size else {})
