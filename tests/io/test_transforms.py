"""Registrations from other programs must move a CT as SimpleITK, or the DICOM standard's formula, does."""

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from jaxsct import InputError
from jaxsct.io import Volume
from jaxsct.io.formats.dicom.frames import frame_digest
from jaxsct.io.formats.transforms import read_transform
from jaxsct.volumes.grids import resample
from tests.io.scanner import AXIAL, FLIP_XY, OBLIQUE, item, itk_affine, positions, rigid, save_itk, save_nifti

MOTION = rigid([3, -4, 5], [4, -3, 2])
WIDE = rigid([0, 0, 0], [30, 30, -30]) @ AXIAL
MR = Volume(np.zeros((12, 10, 8)), OBLIQUE, frame=frame_digest("1.1"))
CT = Volume(positions((60, 50, 30), WIDE) @ [9, -5, 7], WIDE, frame=frame_digest("1.2"))
POINTS = positions(MR.grid.shape, OBLIQUE).reshape(-1, 3)


def bend(points):
    return 2 * np.sin(points[..., [1, 2, 0]] / 15)


def bent(points):
    return points @ MOTION[:3, :3].T + MOTION[:3, 3] + bend(points)


def spline(folder):
    transform = sitk.BSplineTransformInitializer(
        sitk.ReadImage(save_itk(folder / "ct.mha", CT.data, WIDE)), [3] * 3
    )
    transform.SetParameters(np.random.default_rng(0).normal(0, 4, transform.GetNumberOfParameters()))
    return sitk.CompositeTransform([itk_affine(MOTION), transform])


def by_itk(transform, points):
    return np.array([transform.TransformPoint(each) for each in points * [-1, -1, 1]]) * [-1, -1, 1]


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("name", ["rigid.tfm", "rigid.mat", "spline.h5", "field.nii.gz", "field.nrrd"])
def test_what_itk_writes(tmp_path, name, invert):
    euler = sitk.Euler3DTransform((5, -20, 3), 0.05, -0.1, 0.08, (4, -3, 2))
    transform = euler if "rigid" in name else spline(tmp_path)
    if "field" in name:
        field = sitk.TransformToDisplacementFieldFilter()
        field.SetReferenceImage(sitk.ReadImage(tmp_path / "ct.mha"))
        sitk.WriteImage(field.Execute(transform), tmp_path / name)
    else:
        sitk.WriteTransform(transform, tmp_path / name)
    read = read_transform(tmp_path / name, MR, CT, invert=invert)
    found = read(POINTS.T).T
    np.testing.assert_allclose(
        *(by_itk(transform, found), POINTS) if invert else (found, by_itk(transform, POINTS)), atol=0.15
    )
    moved = resample(read.moved(CT, MR.grid), MR.grid)
    np.testing.assert_allclose(moved.ravel(), found @ [9, -5, 7], atol=0.01)


def matrices(*steps):
    lps = ([f"{value:.9f}" for value in (FLIP_XY @ step @ FLIP_XY).ravel()] for step in steps)
    return [item(FrameOfReferenceTransformationMatrix=each)[0] for each in lps]


def save_registration(path, frame, **sequence):
    registration = Dataset()
    registration.file_meta = FileMetaDataset()
    registration.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    registration.SOPClassUID, registration.SOPInstanceUID = uid.SpatialRegistrationStorage, "1.3"
    registration.update({"FrameOfReferenceUID": frame, **sequence})
    registration.save_as(path, enforce_file_format=True)
    return path


def rigid_item(frame, kind, *steps):
    images = item(ReferencedSOPClassUID=kind)
    sequence = item(MatrixSequence=matrices(*steps))
    return item(
        FrameOfReferenceUID=frame, ReferencedImageSequence=images, MatrixRegistrationSequence=sequence
    )


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("fixed", ["1.1", "1.2", "1.2 without an item"])
def test_a_rigid_dicom_object_says_its_own_direction(tmp_path, fixed, converted):
    first = rigid([10, 0, 0], [0, 5, 0])
    steps = (
        [(np.eye(4),), (np.linalg.inv(MOTION),)]
        if fixed == "1.1"
        else [(first, MOTION @ np.linalg.inv(first)), (np.eye(4),)]
    )
    items = rigid_item("1.1", uid.MRImageStorage, *steps[0]) + rigid_item(
        "1.2", uid.CTImageStorage, *steps[1]
    )
    path = save_registration(
        tmp_path / "REG", fixed[:3], RegistrationSequence=items[: 1 if "item" in fixed else 2]
    )
    volumes = [Volume(each.data, each.affine) for each in (MR, CT)] if converted else (MR, CT)
    np.testing.assert_allclose(read_transform(path, *volumes).matrix, MOTION, atol=1e-6)


@pytest.mark.parametrize(("fixed", "source"), [("1.1", "1.2"), ("1.2", "1.1")])
def test_a_deformable_dicom_object(tmp_path, fixed, source):
    post, lps = rigid([0, 6, 0], [1, 2, 3]), FLIP_XY @ WIDE
    vectors = bend(positions(CT.grid.shape, WIDE)) @ post[:3, :3] * [-1, -1, 1]
    grid = item(
        ImagePositionPatient=list(lps[:3, 3]),
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        GridDimensions=list(CT.grid.shape),
        GridResolution=list(CT.grid.spacing),
        VectorGridData=vectors.transpose(2, 1, 0, 3).astype("<f4").tobytes(),
    )
    sequence = item(SourceFrameOfReferenceUID=fixed) + item(
        SourceFrameOfReferenceUID=source,
        PreDeformationMatrixRegistrationSequence=matrices(np.linalg.solve(post, MOTION)),
        PostDeformationMatrixRegistrationSequence=matrices(post),
        DeformableRegistrationGridSequence=grid,
    )
    path = save_registration(tmp_path / "a.dcm", fixed, DeformableRegistrationSequence=sequence)
    found = read_transform(path, MR, CT)(POINTS.T).T
    np.testing.assert_allclose(*(found, bent(POINTS)) if fixed == "1.1" else (bent(found), POINTS), atol=0.1)


def test_refusals_name_the_cause(tmp_path):
    save_registration(
        tmp_path / "other.dcm", "1.1", RegistrationSequence=rigid_item("1.9", uid.CTImageStorage, MOTION)
    )
    np.savetxt(tmp_path / "flirt.mat", MOTION)
    save_nifti(tmp_path / "fnirt.nii", np.zeros((4, 4, 4, 3), np.float32))
    sitk.WriteTransform(sitk.Euler2DTransform(), tmp_path / "flat.tfm")
    sitk.WriteTransform(itk_affine(np.diag([-1.0, 1, 1, 1])), tmp_path / "mirror.tfm")
    causes = {
        "other.dcm": "does not register this patient's",
        "flirt.mat": "is no ITK transform",
        "fnirt.nii": "is no displacement field",
        "flat.tfm": "is a transform in 2 dimensions",
        "mirror.tfm": "mirrors",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name} {cause}"):
            read_transform(tmp_path / name, MR, CT)
