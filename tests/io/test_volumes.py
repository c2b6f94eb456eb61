import gzip
import json
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError, InputWarning
from jaxsct.io import Volume, read_volume, write_volume
from tests.io.scanner import AXIAL, FLIP_XY, OBLIQUE, positions, rigid, save_itk, save_nifti

pytestmark = pytest.mark.filterwarnings("error::jaxsct.InputWarning")
DATA = np.random.default_rng(0).integers(-1000, 3000, (13, 11, 7, 2)).astype(np.int16)
SCALAR = DATA[..., 0]


def assert_is(volume, data, affine):
    np.testing.assert_array_equal(volume.data, data)
    np.testing.assert_allclose(volume.affine, affine, atol=1e-4)


def test_every_public_sample_gives_its_published_values(data_dir):
    samples = json.loads((data_dir / "formats/expected.json").read_text())["samples"]
    for name, sample in samples.items():
        with warnings.catch_warnings():
            stated = sample.get("geometry_stated", sample["affine_ras"] is not None)
            warnings.simplefilter("error" if stated else "ignore", InputWarning)
            volume = read_volume(data_dir / "formats" / sample["open"])
        values = np.abs(volume.data) if np.iscomplexobj(volume.data) else volume.data.astype(float)
        assert values.squeeze().shape == np.empty(sample["shape"]).squeeze().shape, name
        assert np.count_nonzero(~np.isfinite(values)) == sample["non_finite_voxels"], name
        found, wanted = (np.nanmin(values), np.nanmax(values), np.nanmean(values)), ("min", "max", "mean")
        tolerance = 1e-5 * np.nanmax(np.abs(values))
        np.testing.assert_allclose(found, [sample[key] for key in wanted], 0, tolerance, err_msg=name)
        if sample["affine_ras"]:
            weights = np.nansum((values - found[0]).reshape(*values.shape[:3], -1), -1)
            centroid = np.tensordot(weights, positions(values.shape, volume.affine), 3) / weights.sum()
            np.testing.assert_allclose(volume.affine, sample["affine_ras"], 0, 1e-3, err_msg=name)
            np.testing.assert_allclose(centroid, sample["centroid_above_min_ras_mm"], 0, 1e-3, err_msg=name)


@pytest.mark.parametrize("data", [SCALAR, DATA], ids=["3-D", "4-D"])
@pytest.mark.parametrize(
    ("name", "save", "options"),
    [
        ("a.nii", save_nifti, {}),
        ("a.nii.gz", save_nifti, {"kind": nib.Nifti2Image}),
        ("a.hdr", save_nifti, {"kind": nib.Nifti1Pair}),
        ("a.img.gz", save_nifti, {"kind": nib.Nifti2Pair}),
        ("a.mha", save_itk, {}),
        ("a.mha", save_itk, {"compress": False, "vector": True}),
        ("a.mhd", save_itk, {"vector": True}),
        ("a.nrrd", save_itk, {"vector": True}),
        ("a.nhdr", save_itk, {}),
    ],
)
def test_reads_what_other_programs_write(tmp_path, data, name, save, options):
    assert_is(read_volume(save(tmp_path / name, data, OBLIQUE, **options)), data, OBLIQUE)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".mha", ".nrrd"])
def test_simpleitk_reads_what_is_written(tmp_path, suffix):
    write_volume(tmp_path / f"a{suffix}", Volume(SCALAR, OBLIQUE))
    image = sitk.ReadImage(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image).T, SCALAR)
    corner = (FLIP_XY @ OBLIQUE @ [12, 10, 6, 1])[:3]
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint((12, 10, 6)), corner, atol=1e-4)


@given(
    shape=st.lists(st.integers(1, 5), min_size=3, max_size=3),
    echoes=st.sampled_from([(), (3,)]),
    dtype=st.sampled_from([bool, np.uint16, np.int64, np.float32, np.float64]),
    suffix=st.sampled_from([".nii.gz", ".NII.GZ", ".Nii.gz", ".mha", ".MHA", ".nrrd"]),
    shear=st.sampled_from([0, 0.7]),
)
def test_round_trip(tmp_path_factory, shape, echoes, dtype, suffix, shear):
    data, affine = np.random.default_rng(0).uniform(0, 9, (*shape, *echoes)).astype(dtype), OBLIQUE.copy()
    affine[1, 2] += shear
    path = tmp_path_factory.mktemp("é ü") / f"crâne 1{suffix}"
    write_volume(path, Volume(data, affine))
    assert_is(read_volume(path), data, affine)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [(SCALAR[..., None, None], SCALAR), (DATA[:, :, :, None], DATA), (SCALAR[..., 0], SCALAR[..., :1])],
)
def test_three_axes_of_space_and_no_others_of_length_one(tmp_path, stored, expected):
    assert_is(read_volume(save_nifti(tmp_path / "a.nii", stored)), expected, AXIAL)


def test_unsigned_values_with_an_intercept_do_not_wrap(tmp_path):
    image = nib.Nifti1Image((SCALAR + 1024).astype(np.uint16), AXIAL)
    image.header.set_slope_inter(1, -1024)
    nib.save(image, tmp_path / "a.nii")
    assert_is(read_volume(tmp_path / "a.nii"), SCALAR, AXIAL)


def test_sform_wins_over_qform_with_a_warning(tmp_path):
    image = nib.Nifti1Image(SCALAR, AXIAL)
    image.set_qform(rigid([0, 0, 0], [3, 0, 0]) @ AXIAL, 1, update_affine=False)
    nib.save(image, tmp_path / "moved.nii")
    with pytest.warns(InputWarning, match=r"moved\.nii.*3 mm.*using the sform"):
        assert_is(read_volume(tmp_path / "moved.nii"), SCALAR, AXIAL)


@pytest.mark.parametrize("sform", [0, 1])
def test_a_quaternion_rounded_past_unit_length_is_read(tmp_path, sform):
    image = nib.Nifti1Image(SCALAR, AXIAL)
    image.set_qform(AXIAL, 1)
    image.header["sform_code"] = sform
    path = tmp_path / "a.nii"
    nib.save(image, path)
    content = bytearray(path.read_bytes())
    np.ndarray((), image.header.structarr.dtype, content)["quatern_d"] = 1.000002
    path.write_bytes(content)
    assert_is(read_volume(path), SCALAR, AXIAL)


def test_a_gzip_file_holds_no_temporary_name_and_is_repeatable(tmp_path):
    for name, data in ("a", np.ascontiguousarray(DATA)), ("b", np.asfortranarray(DATA)):
        write_volume(tmp_path / f"{name}.nii.gz", Volume(data, AXIAL))
    assert (tmp_path / "a.nii.gz").read_bytes() == (tmp_path / "b.nii.gz").read_bytes()
    np.testing.assert_array_equal(nib.load(tmp_path / "a.nii.gz").dataobj, DATA)


def test_a_metaimage_of_many_packed_pieces(tmp_path):
    data = np.random.default_rng(0).integers(-(2**15), 2**15, (80, 70, 60), np.int16)
    assert_is(read_volume(save_itk(tmp_path / "a.mha", data)), data, AXIAL)


def test_metres_become_mm(tmp_path):
    image = nib.Nifti1Image(SCALAR, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AXIAL)
    image.header.set_xyzt_units("meter", "sec")
    nib.save(image, tmp_path / "a.nii")
    assert_is(read_volume(tmp_path / "a.nii"), SCALAR, AXIAL)


@pytest.mark.parametrize(
    ("name", "line", "mm"),
    [
        ("a.nrrd", b'space units: "cm" "cm" "cm"', 10),
        ("a.nhdr", b'space units: "m" "m" "m"', 1000),
        ("a.nrrd", b'space units: "microns" "microns" "microns"', 0.001),
        ("a.nrrd", b'space units: "millimeters" "millimeters" "millimeters"', 1),
        ("a.mha", b"DistanceUnits = cm", 10),
    ],
)
def test_other_units_of_length_become_mm(tmp_path, name, line, mm):
    path = save_itk(tmp_path / name, SCALAR, np.diag([1 / mm] * 3 + [1]) @ OBLIQUE)
    path.write_bytes(
        re.sub(rb"(?=^(encoding|ElementType))", line + b"\n", path.read_bytes(), count=1, flags=re.M)
    )
    assert_is(read_volume(path), SCALAR, OBLIQUE)


@pytest.mark.parametrize("compress", [False, True])
def test_a_metaimage_s_slope_and_offset_are_applied(tmp_path, compress):
    path = save_itk(tmp_path / "a.mha", (2 * (SCALAR + 1024)).astype(np.uint16), compress=compress)
    lines = b"ElementToIntensityFunctionSlope = 0.5\nElementToIntensityFunctionOffset = -1024\nElementType"
    path.write_bytes(path.read_bytes().replace(b"ElementType", lines))
    assert_is(read_volume(path), SCALAR, AXIAL)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_the_header_keeps_what_is_known_of_a_volume(tmp_path, suffix):
    provenance = {"map": "lower", "flags": ['A "void" of 3 cm³ := \\ \n' + "far " * 300]}
    write_volume(tmp_path / f"a{suffix}", Volume(SCALAR, AXIAL, 120, "0123456789abcdef", provenance))
    read = read_volume(tmp_path / f"a{suffix}")
    assert (read.kvp, read.frame, read.provenance) == (120, "0123456789abcdef", provenance)
    sitk.WriteImage(sitk.ReadImage(tmp_path / f"a{suffix}"), tmp_path / "copy.mha")
    copied = read_volume(tmp_path / "copy.mha").provenance
    assert copied["map"] == "lower" and copied["flags"]


def test_packing_need_not_match_the_name(tmp_path):
    plain = save_nifti(tmp_path / "a.nii", SCALAR).read_bytes()
    for name, content in ("unpacked.nii.gz", plain), ("packed.nii", gzip.compress(plain)):
        (tmp_path / name).write_bytes(content)
        assert_is(read_volume(tmp_path / name), SCALAR, AXIAL)


@pytest.mark.parametrize("kept", [0, 0.1, 0.6, 0.99])
@pytest.mark.parametrize("name", ["cut.nii.gz", "cut.nii", "cut.mha", "cut.nrrd", "cut.mhd"])
def test_a_truncated_file_is_refused_by_name(tmp_path, name, kept):
    path = (save_nifti if "nii" in name else save_itk)(tmp_path / name, SCALAR)
    if name.endswith("mhd"):  # without the size, ITK itself would not notice
        path.write_text(re.sub(r"CompressedDataSize.*\n", "", path.read_text()))
    cut = path.with_suffix(".zraw") if name.endswith("mhd") else path
    cut.write_bytes(cut.read_bytes()[: int(kept * cut.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_volume(path)


@pytest.mark.parametrize("name", ["bad.nii.gz", "bad.mha"])
def test_damage_inside_packed_data_is_refused(tmp_path, name):
    path = (save_nifti if "nii" in name else save_itk)(tmp_path / name, SCALAR)
    content = bytearray(path.read_bytes())
    content[-400] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_volume(path)


def test_damaged_nrrd_files_side_by_side_each_keep_their_cause(tmp_path, capfd):
    write_volume(tmp_path / "a.nrrd", Volume(SCALAR, AXIAL))
    paths = [tmp_path / f"{lost}.nrrd" for lost in (200, 400, 600, 800)]
    for path in paths:
        path.write_bytes((tmp_path / "a.nrrd").read_bytes()[: -int(path.stem)])

    def cause(path):
        with pytest.raises(InputError) as refusal:
            read_volume(path)
        return str(refusal.value)

    with ThreadPoolExecutor(4) as pool:
        causes = list(pool.map(cause, paths * 25))
    assert causes == [cause(path) for path in paths] * 25
    assert not capfd.readouterr().err


def test_a_huge_claim_is_refused_from_the_header(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(99))
    (tmp_path / "huge.mha").write_text(
        "NDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 30000 30000 30000\nencoding: raw\n\nxx"
    )
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name} claims 30000 x 30000 x 30000"):
            read_volume(path)


def test_packed_data_beyond_the_header_s_claim_is_refused(tmp_path):
    path = save_itk(tmp_path / "long.mha", SCALAR)
    path.write_bytes(path.read_bytes().replace(b"DimSize = 13 11 7", b"DimSize = 13 11 2"))
    with pytest.raises(InputError, match=r"long\.mha is truncated or damaged"):
        read_volume(path)


def test_refusals_name_the_cause(tmp_path):
    nib.save(nib.AnalyzeImage(SCALAR, AXIAL), tmp_path / "old.hdr")
    save_nifti(tmp_path / "colour.nii", np.zeros((2, 2, 2), [(name, "u1") for name in "RGB"]))
    flat = nib.Nifti1Image(SCALAR, None)
    flat.header.set_sform(np.diag([1, 1, 0, 1]), 1)
    nib.save(flat, tmp_path / "flat.nii")
    (tmp_path / "a.txt").write_text("text")
    causes = {"old.hdr": "Analyze", "colour.nii": "colours", "flat.nii": "geometry", "a.txt": "not DICOM"}
    for name, cause in (causes | {"absent.nii": "does not exist"}).items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_volume(tmp_path / name)
    with pytest.raises(InputError, match=r"must end in one of \.nii\.gz"):
        write_volume(tmp_path / "a.png", Volume(SCALAR, AXIAL))
