import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from jaxsct import InputError, InputWarning
from jaxsct.core.findings import Finding
from jaxsct.io import prediction_files, read_prediction, write_prediction
from jaxsct.io.predictions import read_estimate
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT
from tests.io.scanner import OBLIQUE, save_itk, save_nifti, save_series, small_patient, turned

MR, CT, MASK = small_patient()
PATIENT = Patient(MR, OBLIQUE, ("mr_1", "mr_2"), mask=MASK == 1, name="p1")
SYNTHETIC = SyntheticCT("p1", OBLIQUE, CT + 0.5, MR[..., 0], CT - 9.0, CT + 9.0, MR / 900, ("odd é",))


@pytest.mark.parametrize("format", ["nifti", "metaimage"])
def test_round_trip(tmp_path, format):
    write_prediction(tmp_path, SYNTHETIC, format=format, kvp=110)
    assert {*tmp_path.glob("*/[!.]*")} == {
        *prediction_files(tmp_path, "p1", format=format, probabilities=True)
    }
    for folder in tmp_path, tmp_path / "p1":
        read = read_prediction(folder, PATIENT)
        for field in "estimate", "sd", "lower", "upper":
            np.testing.assert_array_equal(getattr(read, field), getattr(SYNTHETIC, field))
        estimate = read_estimate(folder)
        assert (estimate.name, estimate.volume.kvp, estimate.flags, read.flags) == (
            "p1",
            110,
            *[("odd é",)] * 2,
        )


def test_a_flag_keeps_its_remedy_and_its_place(tmp_path):
    write_prediction(
        tmp_path, replace(SYNTHETIC, flags=(Finding("A void.", "Scan again.", (1.0, 2.0, 3.0)),))
    )
    assert json.loads((tmp_path / "p1/sct.json").read_text())["flags"] == ["A void."]
    (flag,) = read_prediction(tmp_path, PATIENT).flags
    assert (flag, flag.remedy, flag.place) == ("A void.", "Scan again.", (1, 2, 3))


def test_nothing_of_an_earlier_prediction_is_left(tmp_path):
    write_prediction(tmp_path, SYNTHETIC, format="metaimage")
    write_prediction(tmp_path, replace(SYNTHETIC, probabilities=None), overwrite=True)
    assert {*tmp_path.glob("*/[!.]*")} == {*prediction_files(tmp_path, "p1")}


@pytest.mark.parametrize(
    "name", ["p1.nii", "sCT_P1.mha", "p1_synthetic.nrrd", "p1/fake_ct.nii.gz", "p1/SCT.nii"]
)
def test_another_tool_s_is_found_and_turned_to_the_patient_s_grid(tmp_path, name):
    (save_nifti if "nii" in name else save_itk)(tmp_path / name, *turned(CT, OBLIQUE))
    save_nifti(tmp_path / "p10.nii", MR[..., 0])
    read = read_prediction(tmp_path, PATIENT)
    np.testing.assert_array_equal(read.estimate, CT)
    assert read.sd is None


@pytest.mark.parametrize(("series", "given"), [("p1/export", "."), ("any name", "any name")])
def test_another_tool_s_dicom_is_found(tmp_path, series, given):
    save_series(tmp_path / series, CT, OBLIQUE, "CT")
    np.testing.assert_array_equal(read_prediction(tmp_path / given, PATIENT).estimate, CT)


def test_what_an_interrupted_prediction_left_is_not_scored(tmp_path):
    save_nifti(tmp_path / "p1/sct_lower.nii.gz", CT, OBLIQUE)
    with pytest.raises(InputError, match="cannot find the synthetic CT"):
        read_prediction(tmp_path, PATIENT)


@pytest.mark.parametrize("values", [(CT + 1000) / 4000, CT / 1000, (CT + 1000) // 8, CT + 1024])
def test_a_network_s_output_that_is_not_in_hu_is_refused(tmp_path, values):
    path = save_nifti(tmp_path / "p1.nii", values, OBLIQUE)
    for read in lambda: read_prediction(tmp_path, PATIENT), lambda: read_estimate(path):
        with pytest.raises(InputError, match=r"p1\.nii is not in HU"):
            read()


def test_water_everywhere_can_be_scored(tmp_path):
    save_nifti(tmp_path / "p1.nii", 0 * CT, OBLIQUE)
    assert not read_prediction(tmp_path, PATIENT).estimate.any()


def test_maps_of_two_runs_are_never_read_together(tmp_path):
    for run in "ab":
        write_prediction(tmp_path / run, SYNTHETIC, origin={"run": run})
    (tmp_path / "b/p1/sct_sd.nii.gz").replace(tmp_path / "a/p1/sct_sd.nii.gz")
    with pytest.raises(InputError, match=r"sct_sd.nii.gz does not belong"):
        read_prediction(tmp_path / "a", PATIENT)


def test_another_examination_s_prediction_is_not_scored(tmp_path):
    write_prediction(tmp_path, replace(SYNTHETIC, frame="a" * 16), origin={"run": "1"})
    with pytest.raises(InputError, match="another examination"):
        read_prediction(tmp_path, replace(PATIENT, frame="b" * 16))


@pytest.mark.parametrize("overwrite", [False, True])
def test_runs_that_write_at_once_leave_the_files_of_one(tmp_path, overwrite):
    def write(run):
        with contextlib.suppress(InputError):
            own = replace(SYNTHETIC, estimate=CT + run, sd=0 * CT + run)
            return write_prediction(tmp_path, own, origin={"run": run}, overwrite=overwrite)

    with ThreadPoolExecutor(6) as pool:
        assert sum(map(bool, pool.map(write, range(6)))) in range(1, 7 if overwrite else 2)
    read, run = read_prediction(tmp_path, PATIENT), json.loads((tmp_path / "p1/sct.json").read_text())["run"]
    assert (read.estimate - CT == run).all() and (read.sd == run).all()
    assert {*tmp_path.glob("*/[!.]*")} == {*prediction_files(tmp_path, "p1", probabilities=True)}


def test_holes_are_air_and_are_counted(tmp_path):
    save_nifti(tmp_path / "p1.nii", np.where(CT == 700, np.nan, CT), OBLIQUE)
    with pytest.warns(InputWarning, match=f"{(CT == 700).sum()} voxels inside the mask"):
        np.testing.assert_array_equal(
            read_prediction(tmp_path, PATIENT).estimate, np.where(CT == 700, -1000, CT)
        )


def test_none_or_two_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot find the synthetic CT of patient p1"):
        read_prediction(tmp_path, PATIENT)
    for name in "p1_a.nii", "p1_b.nii":
        save_nifti(tmp_path / name, CT)
    with pytest.raises(InputError, match="could both be it"):
        read_prediction(tmp_path, PATIENT)
