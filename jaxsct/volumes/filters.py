"""Smoothing and growing volumes, by lengths in mm."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

Image = Float[np.ndarray, "x y z"]
Mask = Bool[np.ndarray, "x y z"]
Spacing = Float[np.ndarray, "3"]


def smooth(
    image: Image, sd_mm: float, spacing: Spacing, strides: Int[np.ndarray, "3"] | tuple[int, ...] = (1, 1, 1)
) -> Image:
    """A Gaussian average at every so many voxels; beyond the edges the image goes on unchanged."""
    image = np.asarray(image, np.float32)
    for axis in np.flatnonzero(np.array(image.shape) > 1).tolist():
        image = ndimage.gaussian_filter1d(image, sd_mm / spacing[axis], axis, mode="nearest", truncate=3)
        image = image[(slice(None),) * axis + np.index_exp[:: strides[axis]]]
    return np.ascontiguousarray(image)


def within(mask: Mask, radius_mm: float, spacing: Spacing) -> Mask:
    """The mask, and the voxels less than so far from it."""
    return rim_distance(mask, spacing) > -radius_mm


def rim_distance(mask: Mask, spacing: Spacing) -> Image:
    """In mm to the mask's nearest outermost voxel; positive inside. The volume's edges are no rim."""
    import SimpleITK as sitk

    if mask.all() or not mask.any():
        return np.full(mask.shape, np.inf if mask.any() else -np.inf, np.float32)
    # ITK spends as long on a line of one voxel as on a long one, so a single slice goes as a 2-D image.
    axes = np.delete(range(3), np.argmin(mask.shape) if 1 in mask.shape else [])
    image = sitk.GetImageFromArray(mask.view(np.uint8).reshape(np.take(mask.shape, axes)), isVector=False)
    image.SetSpacing(spacing[axes[::-1]].tolist())
    distance = sitk.SignedMaurerDistanceMap(
        image, insideIsPositive=True, squaredDistance=False, useImageSpacing=True
    )
    return sitk.GetArrayFromImage(distance).reshape(mask.shape)
