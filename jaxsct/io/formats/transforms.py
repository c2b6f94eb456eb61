"""Registrations as other programs save them: ITK's transforms, displacement fields and DICOM objects."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.files import is_dicom
from jaxsct.io.formats.volumes import read_header, read_volume, volume_stem
from jaxsct.io.limits import reading
from jaxsct.volumes.grids import RAS_TO_LPS, Grid, Volume
from jaxsct.volumes.transforms import Transform, coarse_grid


def read_transform(path: Path, mr: Volume, ct: Volume, *, invert: bool = False) -> Transform:
    """From a point of the MR to the same point of the CT, as ITK states it with the MR fixed.

    `invert` is for a file that was made with the CT fixed. A DICOM object states its own direction.
    """
    with reading(path):
        if is_dicom(path):
            from jaxsct.io.formats.dicom.registration import read_registration

            transform, invert = read_registration(path, mr.frame, ct.frame)
        elif volume_stem(path):
            transform = _read_field(path)
        else:
            transform = _read_itk(path, coarse_grid(ct.grid) if invert else mr.grid)
        matrix = transform.nearest_matrix()
    if not np.isfinite(matrix).all() or not 0.5 < np.linalg.det(matrix) < 2:
        raise InputError(f"{path} mirrors the CT or changes its size greatly, so it registers no patient")
    return transform.inverse(mr.grid) if invert else transform


def _read_field(path: Path) -> Transform:
    """Each format has its own convention for the vectors' signs, which ITK knows."""
    shape = read_header(path).shape
    if shape[3:] not in ((3,), (1, 3)) or (".nii" in path.name.lower() and len(shape) == 4):
        raise InputError(
            f"{path} is no displacement field as ITK, ANTs or Slicer save it: one vector in mm for each voxel"
        )
    affine = read_volume(path).affine  # this also refuses a damaged file, which ITK would not
    return Transform(np.eye(4), _in_ras(sitk.ReadImage(str(path), sitk.sitkVectorFloat32), affine))


def _read_itk(path: Path, fixed: Grid) -> Transform:
    try:
        transform = sitk.ReadTransform(str(path))
    except RuntimeError:
        raise InputError(
            f"{path} is no ITK transform (.tfm, .txt, .mat or .h5), displacement field or DICOM registration"
        ) from None
    if transform.GetDimension() != 3:
        raise InputError(f"{path} is a transform in {transform.GetDimension()} dimensions, not in 3")
    if transform.IsLinear():
        origin, *ends = (np.array(transform.TransformPoint(each)) for each in np.eye(4, 3, -1).tolist())
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([*(end - origin for end in ends), origin])
        return Transform(RAS_TO_LPS @ matrix @ RAS_TO_LPS)
    lps = RAS_TO_LPS @ fixed.affine
    geometry = lps[:3, 3], fixed.spacing, (lps[:3, :3] / fixed.spacing).ravel()
    field = sitk.TransformToDisplacementField(
        transform, sitk.sitkVectorFloat32, fixed.shape, *(each.tolist() for each in geometry)
    )
    return Transform(np.eye(4), _in_ras(field, fixed.affine))


def _in_ras(field: sitk.Image, affine: np.ndarray) -> Volume:
    return Volume(
        sitk.GetArrayFromImage(field).transpose(2, 1, 0, 3) * np.array([-1, -1, 1], np.float32), affine
    )
