"""A speckled mask as a few regions that a person can look through."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

_WINDOW_MM, _DENSE, _MOST_REGIONS = 3.0, 0.2, 10


def few_regions(
    mask: Bool[np.ndarray, "x y z"], spacing: Float[np.ndarray, "3"]
) -> Bool[np.ndarray, "x y z"]:
    """Where the mask is dense, and of those regions the ten that hold most of it."""
    labels = np.zeros(mask.shape, np.int32)
    dense = ndimage.gaussian_filter(mask.astype(np.float32), _WINDOW_MM / spacing) > _DENSE
    ndimage.label(dense, np.ones((3, 3, 3)), labels)
    held = np.bincount(labels[mask], minlength=1)[1:]
    return np.isin(labels, np.argsort(-held, kind="stable")[:_MOST_REGIONS] + 1)
