import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from jaxsct import InputWarning
from jaxsct.io import read_cohort, read_volume
from jaxsct.sct.phantom import simulate_patient
from tests.io.scanner import itk_affine, rigid, save_itk, save_nifti, save_series


@pytest.fixture(scope="module")
def head():
    return simulate_patient(1, size=48)


@pytest.fixture
def raw(tmp_path, head):
    save_nifti(tmp_path / "raw/anna/mr.nii", head.mr[..., 0], head.affine)
    save_nifti(tmp_path / "raw/anna/ct.nii", head.ct, head.affine)
    return tmp_path / "raw"


def test_dicom_becomes_a_cohort(cli, tmp_path, head):
    motion = rigid([0, 4, 3], [6, 8, 0])
    save_series(tmp_path / "raw/anna/mr_ute", head.mr[..., :2], head.affine)
    save_series(
        tmp_path / "raw/anna/ct", head.ct, motion @ head.affine, "CT", KVP=100, FrameOfReferenceUID="1.9"
    )
    run = cli("prepare", tmp_path / "raw", "--out", tmp_path / "cohort")
    assert (run.status, run.err) == (0, "")
    (patient,) = read_cohort(tmp_path / "cohort")
    assert (patient.name, patient.channels, patient.kvp) == ("anna", ("mr_ute_1", "mr_ute_2"), 100)
    np.testing.assert_array_equal(patient.mr, head.mr[..., :2])
    assert patient.frame and patient.frame == read_volume(tmp_path / "raw/anna/mr_ute").frame
    assert np.abs(patient.ct - head.ct)[patient.mask].mean() < 30
    text = (tmp_path / "cohort/anna/prepare.json").read_text()
    np.testing.assert_allclose(json.loads(text)["alignment"]["transform"] @ motion, np.eye(4), atol=0.7)
    assert "Doe" not in text
    picture = np.asarray(Image.open(tmp_path / "cohort/overview/anna.png").convert("RGB")).astype(int)
    for colour in (255, 165, 0), (0, 191, 255), (0, 255, 0):
        assert (np.abs(picture - colour).sum(-1) < 90).sum() > 100


def test_a_poor_fit_is_flagged_here_and_in_training_and_a_bad_patient_fails_alone(cli, raw, head):
    save_nifti(raw / "anna/ct.nii", head.ct, rigid([0, 0, 0], [20, 0, 0]) @ head.affine)
    save_nifti(raw / "new/mr.nii", head.mr[..., 0], head.affine)
    save_nifti(raw / "bo/mr.nii", head.ct).write_bytes(b"")
    out = raw.parent / "cohort"
    run = cli("prepare", raw, "--out", out, "--no-register")
    assert run.status == 1
    for message in "patient anna is poorly registered", "bo was not prepared", "patient new has no CT":
        assert message in run.err
    assert sorted(path.name for path in out.glob("[!.]*")) == ["anna", "new", "overview"]
    with pytest.warns(InputWarning, match="anna is poorly registered"):
        read_cohort(out / "anna")


def test_a_second_run_does_only_what_is_missing_or_changed(cli, raw, head):
    out = raw.parent / "cohort"

    def rewrites(*options):
        before = [path.stat().st_mtime_ns for path in out.glob("anna/*")]
        assert cli("prepare", raw, "--out", out, "--no-register", *options).status == 0
        return before != [path.stat().st_mtime_ns for path in out.glob("anna/*")]

    assert rewrites()
    assert not rewrites()
    (out / "overview/anna.png").unlink()
    assert rewrites()
    save_nifti(raw / "anna/ct.nii", head.ct + 1, head.affine)
    assert rewrites()
    assert rewrites("--spacing", 8)


def test_neither_inputs_nor_edits_are_overwritten(cli, raw, head):
    out = raw.parent / "cohort"
    cli("prepare", raw, "--out", out, "--no-register")
    edited = save_nifti(out / "anna/mask.nii.gz", head.mask.astype(np.uint8), head.affine).read_bytes()
    cases = (
        (raw, out, "mask.nii.gz has been changed"),
        (raw, raw, "within the input"),
        (raw / "anna", raw, "holds inputs"),
    )
    for source, target, cause in cases:
        run = cli("prepare", source, "--out", target)
        assert run.status == 1
        assert cause in run.err
    assert (out / "anna/mask.nii.gz").read_bytes() == edited


def test_a_poor_fit_stops_prepare_each_time(cli, raw, head):
    save_nifti(raw / "anna/ct.nii", head.ct, rigid([0, 0, 0], [20, 0, 0]) @ head.affine)
    assert [cli("prepare", raw, "--out", raw.parent / "out", "--no-register").status for _ in "12"] == [3, 3]


def test_a_namesake_does_not_replace_a_prepared_patient(cli, raw, head):
    command = "prepare", raw, "--out", raw.parent / "out"
    (raw / "anna/ct.nii").unlink()
    assert cli(*command).status == 0
    save_nifti(raw / "anna/mr.nii", simulate_patient(2, size=48).mr[..., 0], head.affine)
    run = cli(*command)
    assert run.status == 1 and "another MR" in run.err
    np.testing.assert_array_equal(read_volume(raw.parent / "out/anna/mr.nii.gz").data, head.mr[..., 0])
    assert cli(*command, "--overwrite").status == 0


def test_a_given_registration_is_used_and_its_direction_is_checked(cli, raw, head):
    motion = rigid([0, 4, 3], [6, 8, 0])
    save_nifti(raw / "anna/ct.nii", head.ct, motion @ head.affine)
    sitk.WriteTransform(itk_affine(np.linalg.inv(motion)), raw / "anna/mr_to_ct.tfm")
    command = "prepare", raw, "--out", raw.parent / "out", "--transform", "*.tfm"
    run = cli(*command)
    assert run.status == 3 and "so use --invert-transform" in run.err
    assert cli(*command, "--invert-transform")[::2] == (0, "")
    np.testing.assert_allclose(read_cohort(raw.parent / "out")[0].ct, head.ct, atol=1)
    record = json.loads((raw.parent / "out/anna/prepare.json").read_text())["alignment"]
    np.testing.assert_allclose(record["transform"] @ motion, np.eye(4), atol=1e-6)
    assert record["turn_degrees"] == pytest.approx(5)


def test_a_field_is_no_channel_and_a_patient_without_one_fails_alone(cli, raw, head):
    save_nifti(raw / "anna/ct.nii", head.ct, rigid([0, 0, 0], [16, 0, 0]) @ head.affine)
    shutil.copytree(raw / "anna", raw / "bo")
    save_itk(raw / "anna/mr_warp.mha", np.full((*head.ct.shape, 3), [-16.0, 0, 0]), head.affine, vector=True)
    run = cli("prepare", raw, "--out", raw.parent / "out", "--transform", "mr_warp.mha")
    assert run.status == 1 and "bo/mr_warp.mha does not exist" in run.err
    (patient,) = read_cohort(raw.parent / "out")
    assert patient.channels == ("mr",)
    np.testing.assert_allclose(patient.ct, head.ct, atol=1)
