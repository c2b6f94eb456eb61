"""DICOM's spatial registration objects, rigid and deformable (PS3.3, sections C.20.2 and C.20.3)."""

from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.datasets import opened
from jaxsct.io.formats.dicom.frames import frame_digest
from jaxsct.volumes.grids import RAS_TO_LPS, Volume
from jaxsct.volumes.transforms import Transform

_PRE, _POST = "PreDeformationMatrixRegistrationSequence", "PostDeformationMatrixRegistrationSequence"


def read_registration(path: Path, mr_frame: str | None, ct_frame: str | None) -> tuple[Transform, bool]:
    """The transform between the two frames, and whether it leads from the CT to the MR."""
    frames = {"MR": mr_frame, "CT": ct_frame}
    with opened(path) as registration:
        items = registration.get("RegistrationSequence") or registration.get("DeformableRegistrationSequence")
        if not items:
            raise InputError(f"{path} is DICOM, but no spatial registration")
        sides = {_side(item, frames): item for item in sorted(items, key=_moves)}
        own = frame_digest(str(registration.get("FrameOfReferenceUID", "")))
        # The object's own frame needs no item, since nothing moves in it.
        lacking = [side for side in frames if side not in sides]
        if len(lacking) > 1 or any(frames[side] not in (None, own) for side in lacking):
            raise InputError(f"{path} does not register this patient's {' and '.join(lacking)}")
        mr, ct = (sides.get(side, Dataset()) for side in frames)
        if "RegistrationSequence" in registration:
            return Transform(np.linalg.solve(_to_registered(ct), _to_registered(mr))), False
        if _moves(mr) and _moves(ct):
            raise InputError(f"{path} deforms both the MR and the CT; export it with one of them fixed")
        return _to_source(mr if _moves(mr) else ct), _moves(mr)


def _side(item: Dataset, frames: dict[str, str | None]) -> str | None:
    """By its frame or, where the item or a converted volume has none, by the kind of its images."""
    frame = frame_digest(str(item.get("FrameOfReferenceUID") or item.get("SourceFrameOfReferenceUID") or ""))
    kinds = {uid.UID(each.ReferencedSOPClassUID).name for each in item.get("ReferencedImageSequence", ())}
    matching = [side for side, known in frames.items() if frame and known == frame]
    if len(matching) == 1:
        return matching[0]
    possible = matching or [side for side, known in frames.items() if not (frame and known)]
    return next((side for side in possible if any(f"{side} Image" in kind for kind in kinds)), None)


def _moves(item: Dataset) -> bool:
    matrices = _matrix(item, _PRE), _matrix(item, _POST)
    return bool(item.get("DeformableRegistrationGridSequence")) or not np.allclose(matrices, np.eye(4))


def _matrix(item: Dataset, keyword: str) -> np.ndarray:
    """The product of a sequence's matrices, in RAS. The first of them is applied first."""
    product = np.eye(4)
    for each in item.get(keyword) or ():
        product = np.array(each.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) @ product
    return RAS_TO_LPS @ product @ RAS_TO_LPS


def _to_registered(item: Dataset) -> np.ndarray:
    return _matrix((item.get("MatrixRegistrationSequence") or [Dataset()])[0], "MatrixSequence")


def _to_source(item: Dataset) -> Transform:
    """post · (pre · x + Δ(x)), from the registered frame."""
    pre, post = _matrix(item, _PRE), _matrix(item, _POST)
    if not item.get("DeformableRegistrationGridSequence"):
        return Transform(post @ pre)
    grid, affine = item.DeformableRegistrationGridSequence[0], np.eye(4)
    row, column = np.array(grid.ImageOrientationPatient, float).reshape(2, 3)
    affine[:3, :3] = np.column_stack([row, column, np.cross(row, column)]) * grid.GridResolution
    affine[:3, 3] = grid.ImagePositionPatient
    vectors = np.frombuffer(grid.VectorGridData, "<f4").reshape(*grid.GridDimensions[::-1], 3)
    turned = vectors.transpose(2, 1, 0, 3) @ (post @ RAS_TO_LPS)[:3, :3].T.astype(np.float32)
    return Transform(post @ pre, Volume(turned, RAS_TO_LPS @ affine))
