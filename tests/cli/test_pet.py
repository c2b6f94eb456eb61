"""`evaluate --pet`, and a patient's PET on its way through `prepare`."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from jaxsct.io import read_cohort, read_volume
from jaxsct.sct.phantom import simulate_patient
from tests.io.scanner import rigid, save_nifti, save_series


@pytest.fixture(scope="module")
def head():
    return simulate_patient(1, size=48)


def read_figures(folder):
    with (folder / "pet.csv").open(encoding="utf-8") as file:
        return {(row["patient"], row["image"], row["structure"]): row for row in csv.DictReader(file)}


@pytest.mark.long
def test_lost_bone_lowers_the_uptake_beside_it_and_the_true_ct_changes_nothing(cli, head, tmp_path):
    head = replace(head, **{name: getattr(head, name)[:, :, 30:31] for name in ("mr", "ct", "mask")})
    boneless = np.minimum(head.ct, 50)
    for name, hu in ("same", head.ct), ("boneless", boneless), ("hot", boneless):
        for stem, values in ("mr", head.mr[..., 0]), ("ct", head.ct), ("mask", head.mask.astype("u1")):
            save_nifti(tmp_path / f"cohort/{name}/{stem}.nii", values, head.affine)
        save_nifti(tmp_path / f"scts/{name}.nii", hu, head.affine)
    frames = np.stack([0 * head.ct, np.where(head.ct > 500, 9, np.nan)], -1)
    save_nifti(tmp_path / "cohort/hot/pet.nii", frames, head.affine)
    run = cli("evaluate", tmp_path / "scts", tmp_path / "cohort", "--out", tmp_path / "out", "--pet")
    assert run.status == 0 and "PET uptake" in run.out
    assert "PET uptake" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    found = read_figures(tmp_path / "out")

    def mean(name, image="sCT", region="whole volume"):
        return float(found[name, image, region]["mean_percent"])

    assert [found[name, "sCT", "near bone"]["activity"] for name in ("same", "hot")] == ["uniform", "PET"]
    assert float(found["same", "sCT", "whole volume"]["absolute_percent"]) == 0
    assert mean("boneless", region="near bone") < mean("boneless") < -3
    assert mean("hot") < 0 and abs(mean("hot") - mean("boneless")) > 0.5
    assert mean("same", "water") < -3 and abs(mean("same", "bulk density")) < 2


@pytest.mark.long
def test_a_real_pet_gives_each_structure_its_error(cli, data_dir, tmp_path):
    patient = data_dir / "radiotherapy/STS_008"
    cli(
        "evaluate",
        patient / "ct",
        patient,
        "--out",
        tmp_path,
        "--pet",
        "--structures",
        patient / "structures",
    )
    found = read_figures(tmp_path)
    own, water = (found["STS_008", image, "GTV_Mass_PET"] for image in ("sCT", "water"))
    assert (own["activity"], float(own["maximum_percent"])) == ("PET", 0)
    assert float(water["absolute_percent"]) > 0.5


def test_prepare_moves_a_pet_with_its_ct(cli, head, tmp_path):
    save_nifti(tmp_path / "raw/anna/mr.nii", head.mr[..., 0], head.affine)
    for stem, values in ("ct", head.ct), ("pet", head.mask.astype("f4")):
        save_nifti(tmp_path / f"raw/anna/{stem}.nii", values, rigid([0, 4, 3], [16, 8, 0]) @ head.affine)
    assert cli("prepare", tmp_path / "raw", "--out", tmp_path / "out").status == 0
    assert np.abs(read_volume(tmp_path / "out/anna/pet.nii.gz").affine - head.affine).max() < 2


def test_a_folder_named_pet_may_hold_other_series_too(cli, head, tmp_path):
    save_nifti(tmp_path / "raw/anna/mr.nii", head.mr[..., 0], head.affine)
    save_series(tmp_path / "raw/anna/pet/a", head.ct, head.affine, modality="CT")
    save_series(tmp_path / "raw/anna/pet/b", head.mr[::2, ::2, :, 0], head.affine, modality="PT")
    run = cli("prepare", tmp_path / "raw", "--out", tmp_path / "out", "--no-register")
    assert run.status == 0 and "the PET is left out" in run.err
    np.testing.assert_array_equal(read_cohort(tmp_path / "out")[0].ct, head.ct)
