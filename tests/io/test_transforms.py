"""Registrations from other programs must move a CT as SimpleITK, or the DICOM standard's formula, does."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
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
    images = item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=f"{frame}.7") if kind else []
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


@settings(max_examples=60)
@given(
    own=st.sampled_from(["1.1", "1.2", "1.5"]),
    own_item=st.booleans(),
    named=st.sampled_from(["frames", "images", "both"]),
    converted=st.sampled_from(["", "MR", "CT", "MR CT"]),
    with_pet=st.booleans(),
    random=st.randoms(use_true_random=False),
)
def test_every_spelling_of_a_rigid_object_is_right_or_refused(
    tmp_path_factory, own, own_item, named, converted, with_pet, random
):
    folder = tmp_path_factory.mktemp("registration")
    to_ct = {
        "1.1": MOTION,
        "1.2": np.eye(4),
        "1.5": rigid([1, 2, 3], [9, 0, 0]),
        "1.6": rigid([0, 0, 0], [0, 7, 0]),
    }
    kinds = {"1.1": uid.EnhancedMRImageStorage, "1.2": uid.CTImageStorage}
    kinds |= {"1.6": uid.PositronEmissionTomographyImageStorage} if with_pet else {}
    items = []
    for frame, kind in kinds.items():
        if own_item or frame != own:
            items += rigid_item(frame, named != "frames" and kind, np.linalg.solve(to_ct[own], to_ct[frame]))
            if named == "images":
                del items[-1].FrameOfReferenceUID
                save_registration(folder / f"{frame}.dcm", frame, SOPInstanceUID=f"{frame}.7")
    random.shuffle(items)
    path = save_registration(folder / "REG", own, RegistrationSequence=items)
    volumes = [
        replace(each, frame=None) if name in converted else each
        for name, each in {"MR": MR, "CT": CT}.items()
    ]
    if named == "frames" and converted and (with_pet or own == "1.5" or converted == "MR CT"):
        with pytest.raises(InputError, match="several items that could be"):
            read_transform(path, *volumes)
    else:
        np.testing.assert_allclose(read_transform(path, *volumes).matrix, MOTION, atol=1e-6)


def test_an_object_that_cannot_move_this_ct_is_refused(tmp_path):
    mr, ct = rigid_item("1.1", uid.MRImageStorage, np.eye(4)), rigid_item("1.2", uid.CTImageStorage, MOTION)
    frameless = rigid_item("1.8", uid.CTImageStorage, MOTION)
    del frameless[0].FrameOfReferenceUID
    for items, volume, cause in [
        (
            mr + rigid_item("1.6", uid.PositronEmissionTomographyImageStorage, MOTION),
            replace(CT, frame=None),
            "other series",
        ),
        (mr + rigid_item("1.6", uid.MRImageStorage, MOTION), replace(CT, frame=None), "other series"),
        (mr + ct, replace(CT, frame=MR.frame), "other series"),
        (mr + frameless, CT, "other series"),
        (mr + ct + rigid_item("1.2", uid.CTImageStorage, np.eye(4)), CT, "several items"),
        (mr + item(FrameOfReferenceUID="1.2"), CT, "one MatrixRegistrationSequence"),
        (mr + rigid_item("1.2", uid.CTImageStorage, MOTION.T), CT, "column by column"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_transform(save_registration(tmp_path / "REG", "1.1", RegistrationSequence=items), MR, volume)


@pytest.mark.parametrize("kind", ["RIGID", "RIGID_SCALE", "AFFINE"])
def test_a_matrix_is_applied_as_it_stands_whatever_its_type(tmp_path, kind):
    items = rigid_item("1.2", uid.CTImageStorage, np.diag([1.25, 1, 1, 1]))
    items[0].MatrixRegistrationSequence[0].MatrixSequence[0].FrameOfReferenceTransformationMatrixType = kind
    path = save_registration(tmp_path / "REG", "1.1", RegistrationSequence=items)
    np.testing.assert_allclose(read_transform(path, MR, CT).matrix, np.diag([0.8, 1, 1, 1]))


def test_an_object_can_move_a_ct_within_the_frame_of_the_mr(tmp_path):
    items = rigid_item("1.1", uid.CTImageStorage, np.linalg.inv(MOTION))
    path = save_registration(tmp_path / "REG", "1.1", RegistrationSequence=items)
    np.testing.assert_allclose(
        read_transform(path, MR, replace(CT, frame=MR.frame)).matrix, MOTION, atol=1e-6
    )


def save_nrrd_field(path, space, vector, lines=""):
    path.write_bytes(
        f"NRRD0005\ntype: float\ndimension: 4\nspace: {space}\nsizes: 3 5 5 5\nendian: little\n"
        "space directions: none (99,0,0) (0,99,0) (0,0,99)\nspace origin: (-198,-198,-198)\n"
        f"encoding: raw\nkinds: vector domain domain domain\n{lines}\n".encode()
        + np.tile(np.float32(vector), 125).tobytes()
    )
    return path


@pytest.mark.parametrize(
    ("space", "vector", "lines"),
    [
        ("right-anterior-superior", (3, -2, 1), ""),
        ("RAS", (3, -2, 1), ""),
        ("left anterior superior", (-3, -2, 1), ""),
        ("left-posterior-superior", (-3, 2, 1), ""),
        ("RAS", (-2, -3, 1), "measurement frame: (0,1,0) (-1,0,0) (0,0,1)\n"),
        ("LPS", (3, -2, -1), "displacement field type:=modeling\n"),
    ],
)
def test_a_nrrd_field_is_in_its_own_space(tmp_path, space, vector, lines):
    read = read_transform(save_nrrd_field(tmp_path / "field.nrrd", space, vector, lines), MR, CT)
    np.testing.assert_allclose(read(POINTS.T).T, POINTS + np.array([3, -2, 1]), atol=0.01)


def save_nifti_field(path, vector, intent, name="", unit="mm"):
    field = nibabel.Nifti1Image(np.tile(np.float32(vector), (*CT.grid.shape, 1, 1)), WIDE)
    field.header.set_intent(intent, name=name)
    field.header.set_xyzt_units(unit)
    nibabel.save(field, path)
    return path


@pytest.mark.parametrize(("intent", "vector"), [(1006, (3, -2, 1)), (1007, (-3, 2, 1))])
def test_a_nifti_fields_intent_says_its_space(tmp_path, intent, vector):
    read = read_transform(save_nifti_field(tmp_path / "field.nii", vector, intent), MR, CT)
    np.testing.assert_allclose(read(POINTS.T).T, POINTS + np.array([3, -2, 1]), atol=0.01)


def test_refusals_name_the_cause(tmp_path):
    save_registration(
        tmp_path / "other.dcm", "1.1", RegistrationSequence=rigid_item("1.9", uid.CTImageStorage, MOTION)
    )
    np.savetxt(tmp_path / "flirt.mat", MOTION)
    save_nifti(tmp_path / "fnirt.nii", np.zeros((4, 4, 4, 3), np.float32))
    sitk.WriteTransform(sitk.Euler2DTransform(), tmp_path / "flat.tfm")
    sitk.WriteTransform(itk_affine(np.diag([-1.0, 1, 1, 1])), tmp_path / "mirror.tfm")
    save_nifti_field(tmp_path / "niftyreg.nii", (1, 1, 1), 1007, "NREG_TRANS")
    save_nifti_field(tmp_path / "plain.nii", (1, 1, 1), 0)
    save_nifti_field(tmp_path / "metres.nii", (1, 1, 1), 1007, unit="meter")
    save_nrrd_field(tmp_path / "cm.nrrd", "LPS", (1, 1, 1), 'space units: "cm" "cm" "cm"\n')
    sitk.WriteTransform(itk_affine(MOTION), tmp_path / "two.tfm")
    (tmp_path / "two.tfm").write_text(2 * (tmp_path / "two.tfm").read_text())
    save_nrrd_field(tmp_path / "xyz.nrrd", "scanner-xyz", (1, 1, 1))
    causes = {
        "xyz.nrrd": "is in the space scanner-xyz",
        "niftyreg.nii": ".* its intent is NREG_TRANS",
        "plain.nii": ".* its intent is none",
        "metres.nii": ".* not displacements in mm",
        "cm.nrrd": ".* not displacements in mm",
        "two.tfm": "lists several transforms",
        "other.dcm": "does not register this patient's",
        "flirt.mat": "is no ITK transform",
        "fnirt.nii": "is no displacement field",
        "flat.tfm": "is a transform in 2 dimensions",
        "mirror.tfm": "mirrors",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name} {cause}"):
            read_transform(tmp_path / name, MR, CT)
