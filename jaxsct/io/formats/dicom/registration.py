"""DICOM's spatial registration objects, rigid and deformable (PS3.3, sections C.20.2 and C.20.3)."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from jaxsct.core.errors import InputError, about
from jaxsct.io.formats.dicom.datasets import opened
from jaxsct.io.formats.dicom.files import dicom_files
from jaxsct.io.formats.dicom.frames import frame_digest
from jaxsct.volumes.grids import RAS_TO_LPS, Volume
from jaxsct.volumes.transforms import Transform

_PRE, _POST = "PreDeformationMatrixRegistrationSequence", "PostDeformationMatrixRegistrationSequence"
_GRID = "DeformableRegistrationGridSequence"
_STILL = Transform(np.eye(4))


class _Source(NamedTuple):
    """One item of a registration."""

    frame: str | None
    kinds: set[str]
    """The words in the names of its images' classes, such as MR or CT."""
    transform: Transform
    """From the registered frame, which is the object's own, to this one."""

    def agrees(self, other: Transform) -> bool:
        return not (self.transform.field or other.field) and np.allclose(self.transform.matrix, other.matrix)


def read_registration(path: Path, mr_frame: str | None, ct_frame: str | None) -> tuple[Transform, bool]:
    """The transform between the two frames, and whether it leads from the CT to the MR."""
    with opened(path) as registration, about(path):
        items = registration.get("RegistrationSequence") or registration.get("DeformableRegistrationSequence")
        if not items:
            raise InputError("it is DICOM, but no spatial registration")
        sources = [_source(item, path.parent) for item in items]
        own = frame_digest(str(registration.get("FrameOfReferenceUID", "")))
    if not any(each.frame == own and each.agrees(_STILL) for each in sources):
        sources.append(_Source(own, set(), _STILL))  # nothing moves in it, so it needs no item
    frames = {"MR": (mr_frame, ct_frame), "CT": (ct_frame, mr_frame)}
    found = {side: _matching(sources, side, *frames[side]) for side in frames}
    for side, other in ("MR", "CT"), ("CT", "MR"):
        if len(found[other]) == 1:
            found[side] = [each for each in found[side] if each is not found[other][0]]
        if not found[side]:
            raise InputError(f"{path} does not register this patient's {side}: it belongs to other series")
    for side, (first, *rest) in found.items():
        if not all(first.agrees(each.transform) for each in rest):
            raise InputError(
                f"{path} has several items that could be this patient's {side}; give both images as DICOM, "
                "and export the registration of these two alone"
            )
    mr, ct = found["MR"][0].transform, found["CT"][0].transform
    if not mr.field and not ct.field:
        return Transform(ct.matrix @ np.linalg.inv(mr.matrix)), False
    if not any(first.agrees(_STILL) for first, *_ in found.values()):
        raise InputError(f"{path} moves both the MR and the CT; export it with one of them fixed")
    return (mr, True) if mr.field else (ct, False)


def _matching(sources: list[_Source], kind: str, frame: str | None, other: str | None) -> list[_Source]:
    """Those in an image's frame. A converted volume has none, and can be any that nothing rules out."""
    if frame:
        possible = [each for each in sources if each.frame == frame]
    else:
        possible = [each for each in sources if kind in each.kinds or not (each.kinds or each.frame == other)]
    return [each for each in possible if kind in each.kinds] or possible


def _source(item: Dataset, folder: Path) -> _Source:
    images = item.get("ReferencedImageSequence", ())
    stated = item.get("FrameOfReferenceUID") or item.get("SourceFrameOfReferenceUID")
    frame = frame_digest(str(stated or _frame_of(images, folder)))
    kinds = {word for each in images for word in uid.UID(each.get("ReferencedSOPClassUID", "")).name.split()}
    if "SourceFrameOfReferenceUID" in item or _GRID in item:
        return _Source(frame, kinds, _to_source(item))
    matrices = item.get("MatrixRegistrationSequence") or ()
    if len(matrices) != 1 or not matrices[0].get("MatrixSequence"):
        raise InputError("each of its items must hold one MatrixRegistrationSequence, with a matrix")
    return _Source(frame, kinds, Transform(np.linalg.inv(_matrix(matrices[0], "MatrixSequence"))))


def _frame_of(images: Sequence[Dataset], folder: Path) -> str:
    """An item may name its images in place of their frame. They are looked for beside the object."""
    named = {each.get("ReferencedSOPInstanceUID") for each in images} - {None}
    for file in dicom_files(folder) if named else ():
        with contextlib.suppress(InputError), opened(file) as image:
            if image.get("SOPInstanceUID") in named:
                return image.get("FrameOfReferenceUID", "")
    return ""


def _matrix(item: Dataset, keyword: str) -> np.ndarray:
    """The product of a sequence's matrices, in RAS. The first of them is applied first.

    Their stated type is not checked, since Plastimatch calls every affine matrix RIGID.
    """
    product = np.eye(4)
    for each in item.get(keyword) or ():
        matrix = np.array(each.FrameOfReferenceTransformationMatrix, float).reshape(4, 4)
        if not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-6):  # as for RIGID, RIGID_SCALE and AFFINE
            raise InputError("the last row of a matrix is not 0, 0, 0, 1; it may be stored column by column")
        product = matrix @ product
    return RAS_TO_LPS @ product @ RAS_TO_LPS


def _to_source(item: Dataset) -> Transform:
    """post · (pre · x + Δ(x)), from the registered frame."""
    pre, post = _matrix(item, _PRE), _matrix(item, _POST)
    if not item.get(_GRID):
        return Transform(post @ pre)
    (grid,), affine = item.DeformableRegistrationGridSequence, np.eye(4)
    row, column = np.array(grid.ImageOrientationPatient, float).reshape(2, 3)
    affine[:3, :3] = np.column_stack([row, column, np.cross(row, column)]) * grid.GridResolution
    affine[:3, 3] = grid.ImagePositionPatient
    vectors = np.frombuffer(grid.VectorGridData, "<f4" if item.original_encoding[1] else ">f4")
    vectors = vectors.reshape(*grid.GridDimensions[::-1], 3)
    turned = vectors.transpose(2, 1, 0, 3) @ (post @ RAS_TO_LPS)[:3, :3].T.astype(np.float32)
    return Transform(post @ pre, Volume(turned, RAS_TO_LPS @ affine))
