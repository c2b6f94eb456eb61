"""Registrations as other programs save them: ITK's transforms, displacement fields and DICOM objects."""

import re
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk

from jaxsct.core.errors import InputError
from jaxsct.io.formats import itk
from jaxsct.io.formats.dicom.files import is_dicom
from jaxsct.io.formats.dicom.registration import read_registration
from jaxsct.io.formats.volumes import read_header, read_volume, volume_stem
from jaxsct.io.limits import reading
from jaxsct.volumes.grids import RAS_TO_LPS, Grid, Volume
from jaxsct.volumes.transforms import Transform, coarse_grid

_LPS = -1, -1, 1
_SPACES = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": _LPS}
"""The signs that turn a vector to RAS."""
_KINDS = {"domain", "space", "list", "vector", "covariant-vector", "3-vector", "none", "???"}


def read_transform(path: Path, mr: Volume, ct: Volume, *, invert: bool = False) -> Transform:
    """From a point of the MR to the same point of the CT, as ITK states it with the MR fixed.

    `invert` is for a file that was made with the CT fixed. A DICOM object states its own direction.
    """
    with reading(path):
        if is_dicom(path):
            transform, invert = read_registration(path, mr.frame, ct.frame)
        elif volume_stem(path):
            transform, forwards = _read_field(path)
            invert ^= forwards
        else:
            transform = _read_itk(path, coarse_grid(ct.grid) if invert else mr.grid)
        matrix = transform.nearest_matrix()
    if not np.isfinite(matrix).all() or not 0.5 < np.linalg.det(matrix) < 2:
        raise InputError(f"{path} mirrors the CT or changes its size greatly, so it registers no patient")
    return transform.inverse(mr.grid) if invert else transform


def _read_field(path: Path) -> tuple[Transform, bool]:
    """And whether it says that it leads from the moving image to the fixed one, as Slicer's can."""
    shape, is_nifti = read_header(path).shape, path.suffix.lower() not in (".nrrd", ".nhdr", ".mha", ".mhd")
    if shape[3:] not in ((3,), (1, 3)) or (is_nifti and len(shape) == 4):
        raise InputError(
            f"{path} is no displacement field as ITK, ANTs or Slicer save it: one vector in mm for each voxel"
        )
    fields = _nifti_fields(path) if is_nifti else itk.header_fields(path)
    if (itk.mm_per_unit(path, fields) != 1).any() or not _KINDS.issuperset(fields.get("kinds", "").split()):
        raise InputError(f"{path} holds positions, colours or other units, and not displacements in mm")
    # ITK turns a NRRD's grid to LPS, but not its vectors.
    space = fields.get("space", "lps")
    if not (signs := _SPACES.get(re.sub(r"ight|eft|osterior|nterior|uperior|\W", "", space.lower()))):
        raise InputError(f"{path} is in the space {space}, which has no patient's axes; save it in LPS")
    axes = np.array(re.findall(r"[^\s(),]+", fields.get("measurement frame", "")) or np.eye(3), float)
    field, forwards = read_volume(path), fields.get("displacement field type") == "=modeling"
    vectors = field.data @ (axes.reshape(3, 3) * signs).astype(np.float32)
    return Transform(np.eye(4), Volume(vectors, field.affine)), forwards


def _nifti_fields(path: Path) -> dict[str, str]:
    """What its header says of the vectors, in NRRD's words."""
    header: Any = nibabel.load(path).header  # pyright: ignore[reportPrivateImportUsage]
    intent, _, name = header.get_intent()
    if intent not in ("displacement vector", "vector") or name == "NREG_TRANS":
        raise InputError(f"{path} is no displacement field of ITK's, as its intent is {name or intent}")
    return {"space": "lps" if intent == "vector" else "ras", "units": header.get_xyzt_units()[0]}


def _read_itk(path: Path, fixed: Grid) -> Transform:
    try:
        transform = sitk.ReadTransform(str(path))
    except RuntimeError:
        raise InputError(
            f"{path} is no ITK transform (.tfm, .txt, .mat or .h5), displacement field or DICOM registration"
        ) from None
    listed = re.findall(rb"^Transform: *(\w+)", path.read_bytes(), re.MULTILINE)
    if len(listed) > 1 and not listed[0].startswith(b"Composite"):  # ITK would take the first alone
        raise InputError(f"{path} lists several transforms; save them as one composite transform")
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
    vectors = sitk.GetArrayFromImage(field).transpose(2, 1, 0, 3) * np.array(_LPS, np.float32)
    return Transform(np.eye(4), Volume(vectors, fixed.affine))
