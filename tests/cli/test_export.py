import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage, special

from jaxsct.io import Volume, read_volume, write_prediction, write_volume
from jaxsct.io.digests import textures
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.grids import reorient
from tests.io.scanner import (
    AXIAL,
    FLIP_XY,
    OBLIQUE,
    positions,
    rigid,
    save_enhanced,
    save_nifti,
    save_series,
    small_patient,
    turned,
)

MR, CT, _ = small_patient()
TILTED = rigid([20, 0, 0]) @ AXIAL
TILTED[:3, 2] = AXIAL[:3, 2]


def predicted(folder, data=CT, affine=AXIAL, name="anna", flags=(), kvp=None):
    return write_prediction(
        folder / "predictions", SyntheticCT(name, affine, data, flags=flags), kvp=kvp, overwrite=True
    ).parent


def read_back(folder):
    """The HU and each voxel's RAS position, as SimpleITK sees them."""
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    assert image.GetDirection() == tuple(np.eye(3).ravel())
    affine = np.diag([*image.GetSpacing(), 1])
    affine[:3, 3] = image.GetOrigin()
    return sitk.GetArrayFromImage(image).T, FLIP_XY @ affine


def validate(folder, kind="CTImage"):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy, from dicom3tools")
    files = sorted(folder.iterdir())
    with pydicom.config.strict_reading():
        assert list(pydicom.dcmread(files[-1]).iterall())
    for command in ["dciodvfy", files[0]], ["dciodvfy", files[-1]], ["dcentvfy", *files]:
        run = subprocess.run(command, capture_output=True, errors="replace")
        assert "Error" not in run.stderr, run.stderr
        assert kind in run.stderr or command[0] == "dcentvfy"


@pytest.mark.parametrize("geometry", ["axial", "sagittal", "oblique", "tilted"])
def test_same_hu_at_the_same_positions(cli, tmp_path, geometry):
    affine = {"oblique": OBLIQUE, "tilted": TILTED}.get(geometry, AXIAL)
    ct, stored = turned(CT, affine) if geometry == "sagittal" else (CT, affine)
    save_series(tmp_path / "mr", ct + 1000, stored)
    run = cli(
        "export", "dicom", predicted(tmp_path, ct, stored), "--mr", tmp_path / "mr", "--out", tmp_path / "out"
    )
    assert (run.status, run.err) == (0, "")
    hu, found = read_back(tmp_path / "out")
    index = np.moveaxis(positions(hu.shape, np.linalg.solve(affine, found)), -1, 0)
    expected = ndimage.map_coordinates(CT.astype(float), index, order=1, mode="nearest")
    np.testing.assert_allclose(hu, expected, atol=0.6)
    volumes = (hu + 1000).sum() * np.linalg.det(found), (CT + 1000).sum() * np.linalg.det(affine)
    assert volumes[0] == pytest.approx(volumes[1], rel=0.02)
    if affine is AXIAL:
        np.testing.assert_array_equal(hu, CT)
    validate(tmp_path / "out")


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("name", "charset"), [("Müller^Zoë", "ISO_IR 100"), ("Wang^Xiao=王^小", "ISO_IR 192")]
)
def test_belongs_to_the_mr_but_is_a_new_synthetic_series(cli, tmp_path, name, charset):
    tags = {
        "SpecificCharacterSet": charset,
        "PatientName": name,
        "PatientSex": "ANON",
        "StudyDate": "20260102",
    }
    mr = pydicom.dcmread(save_enhanced(tmp_path / "raw/b/1.dcm", MR, **tags))
    save_series(tmp_path / "raw/a", MR[:5], FrameOfReferenceUID="1.9")
    source = predicted(tmp_path, flags=("Another contrast.",), kvp=120)
    series = set()
    for _ in range(2):
        run = cli(
            "export",
            "dicom",
            source,
            "--mr",
            tmp_path / "raw",
            "--out",
            tmp_path / "out",
            "--description",
            "a\\b " * 30,
            "--accept-flags",
        )
        assert run.status == 0
        assert "anna: Another contrast." in run.err
        images = [pydicom.dcmread(path) for path in (tmp_path / "out").iterdir()]
        series |= {image.SeriesInstanceUID for image in images}
    assert len(series - {mr.SeriesInstanceUID}) == 2
    assert len({image.SOPInstanceUID for image in images}) == len(images) == CT.shape[2]
    image = images[0]
    for keyword in (
        "PatientName",
        "PatientID",
        "StudyInstanceUID",
        "StudyDate",
        "FrameOfReferenceUID",
        "PatientPosition",
    ):
        assert image[keyword].value == mr[keyword].value
    assert (image.Modality, image.KVP, image.PatientSex) == ("CT", 120, "")
    assert image.ImageType == ["DERIVED", "SECONDARY", "AXIAL", "SYNTHETIC"]
    assert image.SeriesDescription == ("a b " * 16).strip()
    assert "Another contrast." in image.ImageComments
    validate(tmp_path / "out")


def test_without_an_mr_the_folder_names_the_patient(cli, tmp_path):
    source = predicted(tmp_path, name="<b>=1+1\\é")
    run = cli("export", "dicom", source.parent, "--out", tmp_path / "out", "--position", "ffs", "--pixel", 1)
    assert "new study and frame of reference" in run.err
    image = pydicom.dcmread(tmp_path / "out/sCT0001.dcm")
    assert (image.PatientID, image.PatientPosition, image.PixelSpacing) == ("<b>=1+1 é", "FFS", [1, 1])
    validate(tmp_path / "out")


def test_real_scanners_headers_give_valid_series(cli, tmp_path, data_dir):
    for name in "dicom_mr_oblique_series", "dicom_mr_two_echoes", "dicom_mr_enhanced":
        mr = read_volume(data_dir / "formats" / name)
        source = predicted(tmp_path, np.zeros(mr.grid.shape), mr.affine)
        assert (
            cli(
                "export", "dicom", source, "--mr", data_dir / "formats" / name, "--out", tmp_path / name
            ).status
            == 0
        )
        validate(tmp_path / name)


def test_another_scan_s_mr_is_refused_but_a_respaced_one_is_not(cli, tmp_path):
    save_series(tmp_path / "mr", MR)
    options = "--mr", tmp_path / "mr", "--out", tmp_path / "out"
    source = predicted(tmp_path, affine=rigid([0, 0, 0], [3, 0, 0]) @ AXIAL)
    assert "was not made from the MR" in cli("export", "dicom", source, *options).err
    assert not (tmp_path / "out").exists()
    assert cli("export", "dicom", source, *options, "--any-mr").status == 0
    coarse = AXIAL @ rigid([0, 0, 0], [0.5, 0, 0]) @ np.diag([2, 1, 1, 1])
    assert cli("export", "dicom", predicted(tmp_path, CT[::2], coarse), *options, "--overwrite").status == 0


def test_another_examination_with_the_same_field_of_view_is_never_taken(cli, tmp_path):
    for name, frame in ("a", "1.8"), ("b", "1.9"):
        save_series(tmp_path / "raw" / name, MR, FrameOfReferenceUID=frame)
    write_volume(tmp_path / "mr.nii", read_volume(tmp_path / "raw/b"))
    synthetic = SyntheticCT("anna", AXIAL, CT, frame=read_volume(tmp_path / "mr.nii").frame)
    source, out = write_prediction(tmp_path, synthetic, format="metaimage"), tmp_path / "out"
    assert (
        "another examination" in cli("export", "dicom", source, "--mr", tmp_path / "raw/a", "--out", out).err
    )
    assert cli("export", "dicom", source, "--mr", tmp_path / "raw", "--out", out).status == 0
    assert pydicom.dcmread(out / "sCT0001.dcm").FrameOfReferenceUID == "1.9"


def test_attenuation_takes_the_recorded_or_the_given_voltage(cli, tmp_path):
    out = tmp_path / "mu.nii.gz"
    assert "give it as --kvp" in cli("export", "attenuation", predicted(tmp_path), "--out", out).err
    for options, bone in ((), 0.12971), (("--kvp", 120, "--overwrite"), 0.1338):
        assert cli("export", "attenuation", predicted(tmp_path, kvp=100), "--out", out, *options).status == 0
        np.testing.assert_allclose(read_volume(out).data[CT == 700], bone, atol=1e-6)


def test_density_and_radiographs(cli, tmp_path):
    source, table = save_nifti(tmp_path / "other.nii", CT, OBLIQUE), tmp_path / "table.csv"
    table.write_text("HU;RED\n-1000;0\n0;1\n500;1,25\n")
    run = cli("export", "density", source, "--calibration", table, "--out", tmp_path / "red.mha")
    assert run.status == 3 and f"flagged: {(CT == 700).sum()} voxels lie above the table's last" in run.err
    density = read_volume(tmp_path / "red.mha")
    np.testing.assert_allclose(density.data, np.interp(CT, [-1000, 0, 500], [0, 1, 1.25]), atol=1e-6)
    np.testing.assert_allclose(density.affine, OBLIQUE, atol=1e-5)

    for name in "drr.png", "drr.nii":
        assert (
            cli(
                "export", "drr", source, "--angle", 40, "--isocentre", 1, -2, 3, "--out", tmp_path / name
            ).status
            == 0
        )
    drr = read_volume(tmp_path / "drr.nii")
    np.testing.assert_allclose(drr.grid.centre, [-1, 2, 3], atol=1e-4)
    assert np.corrcoef(np.ravel(Image.open(tmp_path / "drr.png")), drr.data.T.ravel())[0, 1] > 0.8


def test_a_thin_bone_shows_in_the_picture_of_a_radiograph(cli, tmp_path):
    hu = np.pad(np.zeros((20, 40, 20), np.float32), 2, constant_values=-1000)
    hu[10:14, 20:23] = 1100  # which adds 8% to the rays through it
    write_volume(tmp_path / "ct.nii", Volume(hu, np.diag([5, 5, 5, 1.0])))
    assert cli("export", "drr", tmp_path / "ct.nii", "--out", tmp_path / "drr.png").status == 0
    picture = np.asarray(Image.open(tmp_path / "drr.png"))
    row, middle = picture[len(picture) // 2].astype(int), picture.shape[1] // 2
    assert row[middle] - row[middle + 6] > 60


def test_refusals(cli, tmp_path):
    source, mr = predicted(tmp_path, kvp=120), tmp_path / "mr"
    predicted(tmp_path, name="bo")
    files = save_series(mr, MR)
    shifted = save_nifti(tmp_path / "shifted.nii", CT + 1024)
    for cause, arguments in {
        "needs a new or empty folder": ("dicom", source, "--mr", mr, "--out", mr),
        "holds no DICOM MR series": ("dicom", source, "--mr", source, "--out", tmp_path / "out"),
        "holds 2 patients": ("dicom", source.parent, "--out", tmp_path / "out"),
        "is not in HU": ("dicom", shifted, "--out", tmp_path / "out"),
        "is an input": ("attenuation", source, "--out", source / "sct.nii.gz"),
        "must end in one of": ("attenuation", source, "--out", tmp_path / "mu"),
    }.items():
        run = cli("export", *arguments)
        assert run.status == 1
        assert cause in run.err
    assert all(path.exists() for path in files.values())


@pytest.mark.parametrize("format", ["nifti", "metaimage"])
def test_the_header_shows_a_renamed_bound_or_flagged_ct(cli, tmp_path, format):
    synthetic = SyntheticCT("anna", AXIAL, CT, CT + 1000, CT - 9, CT + 9, flags=("A signal void.",))
    estimate = write_prediction(tmp_path, synthetic, format=format, kvp=120)
    causes = {"": "flagged: A signal void.", "_sd": "standard deviation", "_lower": "lower bound"}
    copy, out = tmp_path / estimate.name.replace("sct", "copy"), tmp_path / "mu.nii"
    for ending, cause in reversed(causes.items()):
        shutil.copy(estimate.with_name(estimate.name.replace("sct", f"sct{ending}")), copy)
        for command in "attenuation", "dicom", "drr":
            run = cli("export", command, copy, "--out", out)
            assert run.status == 1 and cause in run.err and not out.exists()
    assert cli("export", "attenuation", copy, "--out", out, "--accept-flags").status == 0
    assert "is an attenuation map" in cli("export", "dicom", out, "--out", tmp_path / "series").err
    assert cli("export", "dicom", copy, "--out", tmp_path / "series", "--accept-flags").status == 0
    assert "flagged: A signal void." in cli("export", "attenuation", tmp_path / "series", "--out", out).err


@pytest.mark.parametrize(
    ("command", "name"),
    [("dicom", "series"), ("attenuation", "mu.nii.gz"), ("attenuation", "mu.mha"), ("drr", "a.png")],
)
def test_one_patient_s_export_does_not_replace_another_s(cli, tmp_path, command, name):
    first, second = (predicted(tmp_path / str(seed), small_patient(seed=seed)[1], kvp=120) for seed in (1, 2))
    out = tmp_path / name

    def contents():
        return [path.read_bytes() for path in (sorted(out.iterdir()) if out.is_dir() else [out])]

    assert [cli("export", command, first, "--out", out).status for _ in range(2)] == [0, 0]
    before, run = contents(), cli("export", command, second, "--out", out)
    assert run.status == 1 and "--overwrite" in run.err and contents() == before
    assert cli("export", command, second, "--out", out, "--overwrite").status == 0
    assert contents() != before


def test_an_sct_from_converted_files_is_matched_to_its_mr_by_the_voxels(cli, tmp_path):
    for seed in 0, 1:
        save_series(tmp_path / str(seed), small_patient(seed=seed)[0])
    origin = {"scans": textures(Volume(*turned(0.1 * MR[..., 1], AXIAL)))}
    source = write_prediction(tmp_path, SyntheticCT("anna", AXIAL, CT), origin=origin)
    assert (
        "other voxels"
        in cli("export", "dicom", source, "--mr", tmp_path / "1", "--out", tmp_path / "out").err
    )
    assert cli("export", "dicom", source, "--mr", tmp_path / "0", "--out", tmp_path / "out").status == 0


@pytest.mark.parametrize(
    ("across", "down", "text"), [(2, 2.00000105, "2.0"), (0.976562, 0.9765621, "0.976562")]
)
def test_pixels_that_should_be_square_are(cli, tmp_path, across, down, text):
    source = predicted(tmp_path, affine=np.diag([-across, -down, 3.27, 1]), name="long name " * 9 + "=" * 4)
    assert cli("export", "dicom", source, "--out", tmp_path / "out").status == 0
    image = pydicom.dcmread(tmp_path / "out/sCT0008.dcm")
    assert [*map(str, image.PixelSpacing), str(image.SliceThickness)] == [text, text, "3.27"]
    validate(tmp_path / "out")


@pytest.mark.parametrize("affine", [AXIAL, OBLIQUE], ids=["axial", "oblique"])
def test_the_true_ct_is_the_twin_of_the_synthetic_one(cli, tmp_path, affine):
    truth = small_patient(seed=5)[1]
    save_nifti(tmp_path / "anna/mr.nii", MR, affine)
    save_nifti(tmp_path / "anna/ct.nii", *turned(truth, affine))
    cli("export", "dicom", predicted(tmp_path, truth, affine), "--out", tmp_path / "expected")
    for given in "anna", "anna/ct.nii":
        options = "--true-ct", tmp_path / given, "--position", "HFS", "--out", tmp_path / "plan"
        assert cli("export", "dicom", predicted(tmp_path, CT, affine), *options).status == 0
        for found, expected in zip(
            *map(read_back, (tmp_path / "plan-true-ct", tmp_path / "expected")), strict=True
        ):
            np.testing.assert_array_equal(found, expected)
    one, other = (pydicom.dcmread(min((tmp_path / name).iterdir())) for name in ("plan", "plan-true-ct"))
    for keyword in "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientPosition":
        assert one[keyword].value == other[keyword].value
    assert one.SeriesInstanceUID != other.SeriesInstanceUID and "SYNTHETIC" not in other.ImageType
    validate(tmp_path / "plan-true-ct")


def test_a_true_ct_that_is_not_registered_is_refused(cli, tmp_path):
    save_series(tmp_path / "ct", CT, modality="CT")
    source = write_prediction(tmp_path, SyntheticCT("anna", AXIAL, CT, frame="a" * 16))
    run = cli("export", "dicom", source, "--true-ct", tmp_path / "ct", "--out", tmp_path / "out")
    assert "another frame of reference" in run.err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("fwhm", [0, 7])
def test_attenuation_is_averaged_and_smoothed_on_a_pet_s_grid(cli, tmp_path, fwhm):
    """A slab of water from 20 to 31 mm, against the exact mean of its blurred profile over each voxel."""
    ct = np.full((60, 9, 9), -1000, np.int16)
    ct[20:31] = 0
    pet = np.array([[-4.3, 0, 0, 50], [0, 4, 0, 2], [0, 0, 3, 2], [0, 0, 0, 1]])
    save_series(tmp_path / "pet", np.ones((11, 2, 2)), pet, "PT")
    source = predicted(tmp_path, ct, rigid([0, 0, 0], [0.5, 0, 0]), kvp=120)
    x = (50 - 4.3 * np.arange(11))[:, None] + np.linspace(-2.15, 2.15, 999)
    expected = 0.096 * np.subtract(
        *(special.ndtr((x - edge) / (fwhm / 2.355 + 1e-9)) for edge in (20, 31))
    ).mean(1)
    for name in "mu.nii", "series":
        options = "--like", tmp_path / "pet", "--fwhm", fwhm, "--out", tmp_path / name
        assert cli("export", "attenuation", source, *options)[::2] == (0, "")
        found = reorient(read_volume(tmp_path / name), pet)
        np.testing.assert_allclose(found.affine, pet, atol=1e-4)
        np.testing.assert_allclose(found.data[:, 1, 1], expected, atol=0.001 if fwhm else 0.004)
    image = pydicom.dcmread(tmp_path / "series/MU0001.dcm")
    assert (image.Units, image.PatientID, image.FrameOfReferenceUID) == ("1CM", "4711", "1.2.3.5")
    validate(tmp_path / "series", "PETImage")


def test_a_pet_of_another_examination_is_refused_and_a_longer_one_is_noted(cli, tmp_path):
    save_series(tmp_path / "pet", np.ones((12, 10, 16)), modality="PT")
    source = write_prediction(tmp_path, SyntheticCT("anna", AXIAL, CT, frame="a" * 16), kvp=120)
    command = "export", "attenuation", source, "--like", tmp_path / "pet", "--out", tmp_path / "mu.nii"
    assert "another examination" in cli(*command).err
    run = cli(*command, "--any-pet")
    assert run.status == 3 and "50% of the activity" in read_volume(command[-1]).provenance["doubts"][0]


def test_a_true_ct_that_covers_part_of_the_body_is_flagged(cli, tmp_path):
    short = save_nifti(tmp_path / "ct.nii", CT[..., :4])
    run = cli("export", "dicom", predicted(tmp_path), "--true-ct", short, "--out", tmp_path / "out")
    words = f"The true CT covers {(CT[..., :4] > -400).sum() / (CT > -400).sum():.0%} of the body"
    assert run.status == 3 and f"flagged: {words}" in run.err
    assert words in pydicom.dcmread(tmp_path / "out-true-ct/CT0001.dcm").ImageComments
