"""Each untidy patient must equal the clean one, or be refused with the cause."""

import numpy as np
import pytest
from scipy import ndimage

from jaxsct import InputError, InputWarning
from jaxsct.io import read_cohort, read_volume
from jaxsct.io.cohort.masks import _is_image
from tests.io.scanner import (
    AXIAL,
    positions,
    rigid,
    save_enhanced,
    save_itk,
    save_nifti,
    save_patient,
    save_series,
    small_patient,
    turned,
)

pytestmark = pytest.mark.filterwarnings("error::jaxsct.InputWarning")
MR, CT, MASK = small_patient()


def assert_clean(patient):
    np.testing.assert_array_equal(patient.mr, MR)
    np.testing.assert_array_equal(patient.ct, CT)
    np.testing.assert_array_equal(patient.mask, MASK == 1)
    np.testing.assert_allclose(patient.affine, AXIAL, atol=1e-4)
    assert (patient.mr.dtype, patient.ct.dtype, patient.mask.dtype) == (np.float32, np.float32, bool)


def changed(volume, index, value):
    volume = volume.astype(np.float32)
    volume[index] = value
    return volume


ROUNDED = AXIAL + 1e-4 * np.array([1, 1, 1, 0])[:, None]
TWINS = {
    "clean": {},
    "other axes": {
        "ct": turned(CT, AXIAL),
        "mask": turned(MASK, AXIAL, (1, 0, 2)),
        "mr_e2": turned(MR[..., 1], AXIAL),
    },
    "rounded affines": {"ct": (CT, ROUNDED), "mask": turned(MASK, ROUNDED)},
    "trailing axes": {"ct": CT[..., None], "mask": MASK[..., None, None]},
    "stacked echoes": {"mr_e1": None, "mr_e2": None, "mr": MR},
    "five axes": {"mr_e1": None, "mr_e2": None, "mr": MR[:, :, :, None]},
    "complex MR": {"mr_e1": (1j * MR[..., 0]).astype(np.complex64)},
    "padding": {"ct": changed(changed(CT, 0, -3024), -1, -2000)},
    "mask of 255": {"mask": 255 * MASK},
    "float mask": {"mask": np.where(MASK, 0.9999, 1e-6)},
    "mask of -1 and 1": {"mask": 2 * MASK.astype(np.int8) - 1},
    "map of labels": {
        "mask": MASK * (1 + np.arange(12) // 4 + 7 * np.arange(10)[:, None]).T[..., None].astype(np.uint8)
    },
    "soft mask": {"mask": 0.7 * MASK + 0.3 * ndimage.uniform_filter(1.0 * MASK)},
    "NaN outside": {"mask": changed(MASK, 0, np.nan), "mr_e1": changed(MR[..., 0], MASK == 0, np.nan)},
    "metaimage": {"save": save_itk, "suffix": ".mha"},
    "nrrd": {"save": save_itk, "suffix": ".nhdr", "ct": turned(CT, AXIAL)},
}


@pytest.mark.parametrize("name", TWINS)
def test_same_as_the_clean_patient(tmp_path, name):
    (patient,) = read_cohort(save_patient(tmp_path, **TWINS[name]))
    if name == "NaN outside":
        patient.ct[MASK == 0] = -1000
    assert_clean(patient)


def test_rounding_that_adds_up_across_a_wide_volume_is_no_reason_to_resample(tmp_path):
    ct = np.random.default_rng(0).integers(-1000, 1000, (900, 4, 1)).astype(np.int16)
    save_patient(tmp_path, mr_e1=ct, mr_e2=None, mask=None, ct=(ct, ROUNDED))
    np.testing.assert_array_equal(read_cohort(tmp_path)[0].ct, ct)


@pytest.mark.parametrize("enhanced", [False, True])
def test_dicom_is_the_same_too(tmp_path, enhanced):
    save_enhanced(tmp_path / "mr_ute.dcm", MR) if enhanced else save_series(tmp_path / "MR_UTE/0001", MR)
    save_series(tmp_path / "CT", *turned(CT, AXIAL), "CT", KVP=120)
    save_nifti(tmp_path / "mask.nii", MASK)
    (patient,) = read_cohort(tmp_path)
    assert_clean(patient)
    assert (patient.channels, patient.kvp) == (("mr_ute_1", "mr_ute_2"), 120)


def test_another_grid_is_resampled_in_world_space_with_a_warning(tmp_path):
    def field(shape, affine):
        return positions(shape, affine) @ [9, -5, 7] - 400

    other = rigid([5, 0, 10], [9, 12, -2]) @ AXIAL @ np.diag([0.8, 0.7, 0.5, 1])
    save_patient(tmp_path, ct=(field((30, 30, 12), other), other))
    with pytest.warns(
        InputWarning, match=r"ct\.nii\.gz \(30 x 30 x 12.*resampled.*12 x 10 x 8|no finite CT"
    ) as caught:
        ct = read_cohort(tmp_path)[0].ct
    index = positions(ct.shape, np.linalg.solve(other, AXIAL))
    within = ((index > 0) & (index < [29, 29, 11])).all(-1)
    np.testing.assert_allclose(ct[within], field(ct.shape, AXIAL)[within], atol=1e-2)
    assert within.sum() > 400
    assert len(caught) == 2
    assert np.isnan(ct[index[..., 2] > 11.5]).all()
    assert f"{np.isnan(ct[MASK == 1]).sum()} voxels inside the mask" in str(caught[-1].message)


def test_a_finer_mask_is_resampled(tmp_path):
    fine = AXIAL @ np.array([[0.5, 0, 0, -0.25], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    with pytest.warns(InputWarning, match="mask.*resampled"):
        assert_clean(read_cohort(save_patient(tmp_path, mask=(MASK.repeat(2, 0), fine)))[0])


def test_unregistered_dicom_is_sent_to_prepare(tmp_path):
    save_series(tmp_path / "mr", MR)
    save_series(tmp_path / "ct", CT, rigid([0, 0, 5]) @ AXIAL, "CT", FrameOfReferenceUID="1.9")
    with pytest.raises(InputError, match="not registered; run jaxsct prepare"):
        read_cohort(tmp_path)[0]


@pytest.mark.parametrize("padding", [24, 63536])
def test_an_unstated_offset_is_refused_or_shifted_on_request(tmp_path, padding):
    save_patient(tmp_path / "clean")
    save_patient(tmp_path / "shifted", ct=changed(CT + 1024, 0, padding).astype(np.uint16))
    with pytest.raises(InputError, match=r"shifted/ct\.nii\.gz is not in HU.*--ct-offset"):
        read_cohort(tmp_path)[1]
    for patient in read_cohort(tmp_path, ct_offset=1024):
        assert_clean(patient)


def test_a_crop_without_air_and_metal_are_left_as_they_are(tmp_path):
    ct = changed(np.where(MASK, CT, 30), (5, 5, 5), 20000)
    np.testing.assert_array_equal(read_cohort(save_patient(tmp_path, ct=ct))[0].ct, ct)


def test_invalid_voxels_inside_the_mask_are_left_out_and_counted(tmp_path):
    mr = changed(changed(np.full(MASK.shape, 50), (3, 3, 2), np.inf), np.s_[6:9, 4:7, 3:6], np.nan)
    save_patient(tmp_path, mr_e1=mr, ct=changed(CT, (4, 2, 1), -np.inf))
    with pytest.warns(InputWarning) as caught:
        (patient,) = read_cohort(tmp_path)
    assert [str(each.message).split(": ")[1].split()[0] for each in caught] == ["1", "28"]
    assert np.isnan(patient.ct).sum() == 29
    assert np.isfinite(patient.mr).all()
    assert patient.mr[3, 3, 2, 0] == pytest.approx(50)
    assert patient.mask[3, 3, 2]
    assert not patient.mask[7, 5, 4]


@pytest.mark.parametrize(
    ("replaced", "cause"),
    [
        ({"mask": 0 * MASK}, r"patient bo: the mask .* is empty"),
        ({"ct": (CT, rigid([0, 0, 0], [500, 0, 0]) @ AXIAL)}, r"\(511.8.*does not overlap the MR.*\(11.8"),
        ({"ct": MR}, r"ct\.nii\.gz must hold one real volume"),
        ({"ct": (CT + 1000) / 2000}, "not in HU"),
        ({"ct": CT / 1000}, "not in HU: its values run only from -1 to 0.7"),
        ({"mask": CT}, "mask.nii.gz is not a mask but an image, with values from -1000 to 700"),
        ({"mask": CT + 1024}, "not a mask"),
        ({"mask": MR[..., 0]}, "not a mask"),
        ({"mask": MR[..., 0] / 900}, "not a mask"),
    ],
)
def test_refused_when_loaded(tmp_path, replaced, cause):
    with pytest.raises(InputError, match=cause):
        read_cohort(save_patient(tmp_path / "bo", **replaced))[0]


@pytest.mark.parametrize(
    ("replaced", "cause"),
    [
        ({"mr_e2": None}, "patient anna lacks the channel mr_e2"),
        ({"mr_e2": None, "mr_e3": CT}, r"patient anna lacks the channel mr_e2 \(it has mr_e1, mr_e3\)"),
        ({"mr_e1": None, "mr_e2": None}, "patient anna lacks the channel mr_e1, mr_e2"),
        ({"ct": None}, "patient anna has no CT"),
    ],
)
def test_refused_before_any_patient_is_loaded(tmp_path, replaced, cause):
    for name in "anna", "bo", "cy":
        save_patient(tmp_path / name, **replaced if name == "anna" else {})
    with pytest.raises(InputError, match=cause):
        read_cohort(tmp_path)


def test_for_prediction_a_bad_patient_fails_alone_and_no_ct_is_opened(tmp_path):
    save_patient(tmp_path / "anna", mr_e2=None)
    (save_patient(tmp_path / "bo") / "mr_e1.nii.gz").write_bytes(b"")
    save_nifti(save_patient(tmp_path / "cy") / "mr_e1.nii", CT)
    for name in "ct.nii.gz", "mr_unused.nii.gz":
        (save_patient(tmp_path / "di", ct=None) / name).write_bytes(b"junk")
    cohort = read_cohort(tmp_path, ct=False, channels=["mr_e2", "mr_e1"])
    for index, cause in enumerate(["anna lacks", "bo/mr_e1.nii.gz", "are both mr_e1"]):
        with pytest.raises(InputError, match=cause):
            cohort[index]
    np.testing.assert_array_equal(cohort[3].mr, MR[..., ::-1])
    assert cohort[3].ct is None
    assert tmp_path / "di/ct.nii.gz" in cohort.files
    assert cohort[2:].names == ("cy", "di")


def test_stacked_and_separate_echoes_stand_in_for_each_other(tmp_path):
    stacked = save_patient(tmp_path / "stacked", mr_e1=None, mr_e2=None, mr=MR)
    separate = save_patient(tmp_path / "separate", mr_e1=None, mr_e2=None, mr_9=MR[..., 0], mr_10=MR[..., 1])
    for folder, channels in (stacked, ("mr_e1", "mr_e2")), (separate, ("mr_ute_1", "mr_ute_2")):
        with pytest.warns(InputWarning, match="taking"):
            assert_clean(read_cohort(folder, channels=channels)[0])
    with pytest.raises(InputError, match="lacks the channel mr_fat, mr_water"):
        read_cohort(stacked, channels=["mr_water", "mr_fat"])


def test_only_an_unnamed_mr_stands_in_for_a_named_one(tmp_path):
    save_nifti(tmp_path / "anna/mr.nii", MR[..., 0])
    save_nifti(tmp_path / "bo/mr_t2.nii", MR[..., 0])
    cohort = read_cohort(tmp_path, ct=False, channels=["mr_t1"])
    with pytest.warns(InputWarning, match="taking mr as mr_t1"):
        assert cohort[0].channels == ("mr_t1",)
    with pytest.raises(InputError, match="bo lacks the channel mr_t1"):
        cohort[1]


def test_real_masks_pass_and_no_real_image_does(data_dir):
    for folder in sorted(data_dir.glob("heads/*"))[::12] + sorted(data_dir.glob("limbs/*"))[::9]:
        ct, mr, mask = (read_volume(folder / f"{name}.nii.gz").data for name in ("ct", "mr_t1", "mask"))
        soft = ndimage.uniform_filter(mask.astype(np.float32), (5, 5, 1))
        labels = mask * np.digitize(ndimage.uniform_filter(ct, (5, 5, 1)), [-2000, -300, -30, 0, 200, 800])
        assert not any(map(_is_image, [mask, soft, np.rint(255 * soft), labels])), folder.name
        assert all(map(_is_image, [ct, ct + 1024, mr, mr / mr.max(), 255.0 * mr // mr.max()])), folder.name
