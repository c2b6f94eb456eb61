import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from jaxsct import InputError, InputWarning
from jaxsct.io import read_volume
from jaxsct.io.formats.dicom.frames import read_frames
from tests.io.scanner import AXIAL, OBLIQUE, positions, rigid, save_enhanced, save_series, small_patient

pytestmark = pytest.mark.filterwarnings("error::jaxsct.InputWarning")
MR, CT, _ = small_patient()
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def assert_reads(path, data, affine=AXIAL):
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.data, data)
    np.testing.assert_allclose(volume.affine, affine, atol=1e-4)


def edit(path, **tags):
    image = pydicom.dcmread(path)
    image.update(tags)
    image.save_as(path)


@pytest.mark.parametrize("compress", [False, True])
def test_shuffled_slices_and_echoes_fall_into_place(tmp_path, compress):
    save_series(tmp_path / "classic", MR, OBLIQUE, compress=compress)
    assert_reads(tmp_path / "classic", MR, OBLIQUE)
    assert_reads(save_enhanced(tmp_path / "enhanced.dcm", MR, OBLIQUE, compress=compress), MR, OBLIQUE)


def test_a_ct_is_in_hu_and_has_its_voltage(tmp_path):
    files = save_series(tmp_path, CT, modality="CT", KVP=100, compress=True)
    assert_reads(tmp_path, CT)
    assert read_volume(files[3, 0]).kvp == 100


@pytest.mark.parametrize("syntax", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_transfer_syntaxes(tmp_path, syntax):
    expected = pydicom.dcmread(SAMPLES / "MR_small.dcm").pixel_array
    shutil.copy(SAMPLES / f"MR_small_{syntax}.dcm", tmp_path)
    np.testing.assert_array_equal(read_volume(tmp_path).data[..., 0].T, expected)


@pytest.mark.parametrize(("bits", "form"), [(8, "OB"), (8, "OW"), (32, "OW")])
def test_big_endian_pixels_of_other_widths(tmp_path, bits, form):
    image = pydicom.dcmread(SAMPLES / "MR_small_bigendian.dcm")
    values = (np.arange(64 * 64).reshape(64, 64) % 251).astype(f">u{bits // 8}")
    image.update({"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": 0})
    stored = values.reshape(-1, 2)[:, ::-1] if (bits, form) == (8, "OW") else values
    image.add_new("PixelData", form, stored.tobytes())
    image.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_volume(tmp_path).data[..., 0].T, values)


def test_a_count_of_frames_with_a_decimal_point(tmp_path):
    (path,) = save_series(tmp_path, CT[..., 3:4], modality="CT", NumberOfFrames="001").values()
    path.write_bytes(path.read_bytes().replace(b"IS\4\0" + b"001 ", b"IS\4\0" + b"1.0 "))
    assert b"IS\4\0" + b"1.0 " in path.read_bytes()
    np.testing.assert_array_equal(read_volume(path).data, CT[..., 3:4])


def test_bits_beyond_those_stored_are_ignored_and_the_sign_is_kept(tmp_path):
    (path,) = save_series(tmp_path, CT[..., 3:4], modality="CT").values()
    twelve_bits = (CT[..., 3].T & 0x0FFF | 0x2000).astype("<u2")
    tags = {"BitsStored": 12, "HighBit": 11, "PixelRepresentation": 1, "RescaleIntercept": 3}
    edit(path, PixelData=twelve_bits.tobytes(), RescaleSlope=0.5, **tags)
    np.testing.assert_array_equal(read_volume(path).data, CT[..., 3:4] / 2 + 3)


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_sequences_in_every_encoding(tmp_path, implicit, undefined_lengths):
    path = save_enhanced(tmp_path / "a.dcm", MR, OBLIQUE, SpecificCharacterSet="ISO_IR 192")
    image = pydicom.dcmread(path)
    image.SeriesDescription = "crâne"
    for element in image.iterall():
        element.is_undefined_length = undefined_lengths and element.VR == "SQ"
    if implicit:
        image.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    image.save_as(path)
    assert_reads(path, MR, OBLIQUE)
    assert read_frames([path])[0].series.description == "crâne"


def test_lossy_jpeg_of_twelve_bits(tmp_path):
    shutil.copy(SAMPLES / "JPGExtended.dcm", tmp_path / "a.dcm")
    expected = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.dcm")).T
    place = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    edit(tmp_path / "a.dcm", **place)
    np.testing.assert_allclose(read_volume(tmp_path).data, expected, atol=1)


def test_lossless_jpeg_as_archives_store_it(tmp_path):
    image = sitk.GetImageFromArray(CT[..., 3:4].T)
    image.SetMetaData("0008|0060", "CT")
    sitk.WriteImage(image, tmp_path / "a.dcm", useCompression=True, compressor="JPEG")
    assert "JPEG Lossless" in pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.name
    np.testing.assert_array_equal(read_volume(tmp_path).data, CT[..., 3:4])


@pytest.mark.parametrize("form", ["bare", "deflated"])
def test_files_without_a_preamble_or_deflated(tmp_path, form):
    for path in save_series(tmp_path, CT, modality="CT").values():
        image = pydicom.dcmread(path)
        if form == "bare":
            image.preamble = None
            del image.file_meta
        else:
            image.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
        image.save_as(path, implicit_vr=form == "bare", little_endian=True)
    assert_reads(tmp_path, CT)


def test_a_tilted_gantry_keeps_its_geometry(tmp_path):
    tilted = rigid([20, 0, 0]) @ AXIAL
    tilted[:3, 2] = AXIAL[:3, 2]
    save_series(tmp_path, CT, tilted, "CT")
    assert_reads(tmp_path, CT, tilted)


@pytest.mark.parametrize("lost", [1, 4, 6])
def test_a_missing_slice_is_refused(tmp_path, lost):
    files = save_series(tmp_path, CT, modality="CT")
    files[lost, 0].unlink()
    neighbours = f"{files[lost - 1, 0].name} and {files[lost + 1, 0].name} are 6 mm apart"
    with pytest.raises(InputError, match=f"a slice is missing.*{neighbours}"):
        read_volume(tmp_path)


def test_an_echo_never_stands_in_for_a_slice(tmp_path):
    files = save_series(tmp_path, MR[:, :, :2])
    files[0, 0].unlink()
    with pytest.raises(InputError, match="an image is missing"):
        read_volume(tmp_path)
    files[1, 1].unlink()
    with pytest.raises(InputError, match="different echo times"):
        read_volume(tmp_path)


@pytest.mark.filterwarnings("ignore:End of file")
@pytest.mark.parametrize(("kept", "compress"), [(140, False), (400, False), (-10, False), (-20, True)])
def test_a_truncated_last_slice_is_not_dropped(tmp_path, kept, compress):
    last = save_series(tmp_path, CT, modality="CT", compress=compress)[7, 0]
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(InputError, match=last.name):
        read_volume(tmp_path)


def test_slices_of_two_thicknesses_are_interpolated(tmp_path):
    thick = AXIAL @ np.diag([1, 1, 2, 1])
    thick[2, 3] += 4 * 3 + 3
    for prefix, affine in ("A", AXIAL), ("B", thick):
        heights = positions((4, 4, 4), affine)[..., 2] * 10
        save_series(tmp_path, heights, affine, "CT", prefix=prefix, SeriesInstanceUID="1.2")
    with pytest.warns(InputWarning, match="several thicknesses"):
        volume = read_volume(tmp_path)
    np.testing.assert_allclose(
        volume.data, positions(volume.data.shape, volume.affine)[..., 2] * 10, atol=1e-3
    )
    np.testing.assert_allclose(volume.affine, AXIAL, atol=1e-4)


def test_what_lies_beside_a_series_is_ignored(tmp_path):
    files = save_series(tmp_path, CT, modality="CT")
    save_series(
        tmp_path, CT[:5, :5, :1], OBLIQUE, "CT", prefix="S", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    for name in "rtstruct.dcm", "rtdose.dcm", "rtplan.dcm", "SC_rgb_rle.dcm", "dicomdirtests/DICOMDIR":
        shutil.copy(SAMPLES / name, tmp_path)
    shutil.copy(files[2, 0], tmp_path / "IM2 (copy)")
    (tmp_path / "._IM1.dcm").write_bytes(b"\0\5\26\7")
    (tmp_path / "README").write_text("notes")
    assert_reads(tmp_path, CT)


def test_the_reference_image_of_a_reformat_is_left_out(tmp_path):
    save_series(tmp_path, MR[..., 0], SeriesInstanceUID="1.2")
    save_series(tmp_path, MR[:, :, :1, 0], rigid([90, 0, 0]) @ AXIAL, prefix="R", SeriesInstanceUID="1.2")
    assert_reads(tmp_path, MR[..., 0])


def test_echoes_in_series_of_their_own_are_stacked(tmp_path):
    save_series(tmp_path / "7", MR[..., 1], EchoTime=2.4)
    save_series(tmp_path / "8", MR[..., 0], EchoTime=0.07)
    assert_reads(tmp_path, MR)


@pytest.mark.parametrize("shift", [0, 24])
def test_two_series_are_never_mixed_but_a_file_names_one(tmp_path, shift):
    save_series(tmp_path, MR[..., 0], SeriesDescription="before")
    moved = rigid([0, 0, 0], [0, 0, shift]) @ AXIAL
    files = save_series(tmp_path, MR[..., 1], moved, prefix="B", SeriesDescription="after")
    with pytest.raises(InputError, match=r"2 series \(MR 'after', 8 slices; MR 'before'"):
        read_volume(tmp_path)
    assert_reads(files[0, 0], MR[..., 1], moved)


@pytest.mark.filterwarnings("error")
def test_malformed_uids_draw_no_warning_for_each_slice(tmp_path):
    for (index, _), path in save_series(tmp_path, CT, modality="CT").items():
        with pydicom.config.disable_value_validation():
            edit(path, SOPInstanceUID=f"1.02.{index}")
    assert_reads(tmp_path, CT)


def test_a_file_that_changes_is_read_again(tmp_path):
    (path,) = save_series(tmp_path, CT[..., 3:4], modality="CT").values()
    before = read_volume(path).data
    edit(path, RescaleIntercept="-1000.0000")
    np.testing.assert_array_equal(read_volume(path).data, before + 24)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"Rows": 65535, "Columns": 65535}, "claims 65535 x 65535"),
        ({"NumberOfFrames": 3}, "position of each"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"PixelSpacing": None}, "PixelSpacing"),
        ({"ImagePositionPatient": [90, 0, -5]}, "along one line"),
    ],
)
def test_refusals_name_the_cause(tmp_path, tags, cause):
    edit(save_series(tmp_path, CT, modality="CT")[3, 0], **tags)
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path)
