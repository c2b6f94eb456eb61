import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from scipy import stats

from jaxsct.io import read_model
from jaxsct.workflows.simulate_cohort import write_simulated_cohort
from tests.io.test_models import ringed_head

QUICK = "--voxels", 4000, "--features", "raw", "--no-align-training"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_simulated_cohort(folder, 3, size=24)
    return folder


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_fit_then_predict_without_ct_or_mask(cli, cohort, tmp_path):
    model, patient = tmp_path / "model", tmp_path / "new"
    assert cli("fit", cohort, "--out", model, "--method", "gmm", "--classes", 5, *QUICK).status == 0
    shutil.copytree(cohort / "simulated-001", patient)
    truth = nibabel.load(cohort / "simulated-001/ct.nii.gz")
    (patient / "ct.nii.gz").write_text("never read")
    (patient / "mask.nii.gz").unlink()
    assert cli("predict", model, patient, "--out", tmp_path / "out").status == 0

    sct, sd, lower, upper = (
        nibabel.load(tmp_path / f"out/new/sct{name}.nii.gz") for name in ("", "_sd", "_lower", "_upper")
    )
    np.testing.assert_allclose(sct.affine, truth.affine, atol=1e-4)
    assert sct.get_fdata()[0, 0, 0] == -1000 and sd.get_fdata().max() > 0
    assert np.abs(sct.get_fdata() - truth.get_fdata()).mean() < 80
    assert (lower.get_fdata() <= upper.get_fdata()).all()


def test_crossval_scores_each_patient_and_refits_the_best(cli, cohort, tmp_path):
    run = cli("crossval", cohort, "--out", tmp_path, "--method", "gmm", "--classes", 1, 5, *QUICK, "--align")
    assert run.status == 0 and "gmm 5 has the lowest MAE." in run.out
    scores = rows(tmp_path / "scores.csv")
    assert [(row["classes"], row["fold"]) for row in scores] == [(k, fold) for k in "15" for fold in "123"]

    assert "Optimistic" in run.out and all(float(row["optimistic_mae"]) > 0 for row in scores)

    worse, best = np.reshape([float(row["mae"]) for row in scores], (2, 3))
    gap = next(row for row in rows(tmp_path / "differences.csv") if row["score"] == "mae")
    # Nadeau and Bengio: the variance of k folds' mean is s² (1 / k + tested / trained).
    expected = stats.t.interval(
        0.95, 2, (worse - best).mean(), stats.tstd(worse - best) * (1 / 3 + 1 / 2) ** 0.5
    )
    np.testing.assert_allclose([float(gap["lower_95"]), float(gap["upper_95"])], expected, rtol=1e-2)
    model = read_model(tmp_path / "model.safetensors")
    assert (model.settings.classes, model.patients) == (5, 3)
    assert "Methods on left-out patients" in (tmp_path / "report.html").read_text()
    assert "--overwrite" in cli("crossval", cohort, "--out", tmp_path, "--method", "gmm", *QUICK).err


def test_only_the_same_fit_replaces_a_model(cli, cohort, tmp_path):
    def fit(patients, *options):
        return cli("fit", patients, "--out", model, "--method", "gmm", "--classes", 5, *QUICK, *options)

    (model := tmp_path / "model").write_text("someone's notes")
    assert "--overwrite" in fit(cohort).err and fit(cohort, "--overwrite").status == 0
    fitted = model.read_bytes()
    assert (
        "--overwrite" in fit(cohort, "--seed", 1).err and "--overwrite" in fit(cohort / "simulated-001").err
    )
    assert model.read_bytes() == fitted and fit(shutil.copytree(cohort, tmp_path / "moved")).status == 0


def test_a_pair_that_cannot_be_aligned_is_named_and_stops_the_fit(cli, cohort, tmp_path):
    write_simulated_cohort(tmp_path / "cohort", 4, size=24)
    ct = nibabel.load(path := tmp_path / "cohort/simulated-002/ct.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.roll(ct.get_fdata(), 11, 1), ct.affine), path)
    run = cli(
        "fit", tmp_path / "cohort", "--out", tmp_path / "m", "--method", "gmm", "--classes", 5, *QUICK[:4]
    )
    assert run.status == 3 and "simulated-002: The CT" in " ".join(run.err.split())
    assert "left out" in run.out and read_model(tmp_path / "m").settings.align_training

    run = cli("fit", cohort, "--out", tmp_path / "adapted", "--start", tmp_path / "m")
    assert run.status == 1 and "gmm, which cannot be adapted" in run.err
    assert "is an input" in cli("fit", cohort, "--out", tmp_path / "m", "--start", tmp_path / "m").err


def test_auto_chooses_the_classes_by_cross_validation(cli, cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsct.sct.options.Options.usual_counts", ("1", "5"))
    run = cli("fit", cohort, "--out", tmp_path / "model", "--method", "gmm", "--classes", "auto", *QUICK)
    assert run.status == 0 and read_model(tmp_path / "model").settings.classes == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit {cohort} --out {tmp}/m --method svm", "svm"),
        ("fit {cohort} --out {tmp}/m --classes 0", "from 1 to 127"),
        ("fit {cohort} --out {tmp}/m --classes many", "'many'"),
        ("fit {cohort} --out {tmp}/m --method rgmm --route-at-hu 500", "routing threshold"),
        ("fit {cohort} --out {cohort}/simulated-001/ct.nii.gz", "is an input"),
        ("fit {cohort} --out {tmp}", "is a folder"),
        ("fit {tmp}/nowhere --out {tmp}/m", "nowhere"),
        ("predict {tmp}/absent {cohort} --out {tmp}/p", "absent does not exist"),
        ("predict {cohort}/simulated-001/ct.nii.gz {cohort} --out {tmp}/p", "ct.nii.gz"),
        ("crossval {cohort} --out {tmp}/c --folds 7", "from 2 to 3 folds"),
        ("crossval {cohort} --out {tmp}/c --method gmm svm", "svm"),
    ],
)
def test_bad_input_gets_one_line(cli, cohort, tmp_path, arguments, cause):
    run = cli(*(word.format(cohort=cohort, tmp=tmp_path) for word in arguments.split()))
    assert run.status != 0 and cause in run.err and len(run.err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    code = "import sys; from jaxsct.cli.main import main; main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "Examples:" in words and not {"jax", "numpy", "matplotlib", "SimpleITK"} & set(words.split())


def test_a_model_of_a_corrected_cohort_corrects_a_raw_patient(cli, cohort, tmp_path, rough_n4):
    prepared, model = tmp_path / "prepared", tmp_path / "model"
    cli("prepare", cohort, "--out", prepared, "--n4", "--no-register")
    for record in prepared.glob("*/prepare.json"):  # as if only the volumes had been copied
        record.unlink()
    cli("fit", prepared, "--out", model, "--method", "gmm", "--classes", 5, *QUICK)
    assert "corrected by N4" in cli("info", model).out
    for name, source in ("raw", cohort), ("corrected", prepared):
        assert cli("predict", model, source / "simulated-001", "--out", tmp_path / name).status == 0
    raw, corrected = (
        nibabel.load(tmp_path / name / "simulated-001/sct.nii.gz") for name in ("raw", "corrected")
    )
    np.testing.assert_allclose(raw.get_fdata(), corrected.get_fdata(), atol=1)
    assert json.loads((tmp_path / "raw/simulated-001/sct.json").read_text())["trained_on"]


@pytest.mark.parametrize(("short", "words"), [("mr_flip30_*", "has no data"), ("mr_flip10_*", "cuts off")])
def test_a_series_that_covers_fewer_slices_is_stopped(cli, cohort, tmp_path, short, words):
    cli("fit", cohort, "--out", tmp_path / "model", "--method", "gmm", "--classes", 5, *QUICK)
    patient = shutil.copytree(cohort / "simulated-001", tmp_path / "new")
    for path in patient.glob(short):
        nibabel.save(nibabel.load(path, mmap=False).slicer[:, :, :17], path)
    run = cli("predict", tmp_path / "model", patient, "--out", tmp_path / "out")
    assert run.status == 3 and words in run.err
    assert words in " ".join(json.loads((tmp_path / "out/new/sct.json").read_text())["flags"])


@pytest.mark.long
def test_start_matches_a_single_channel_of_another_name_and_info_names_the_parent(cli, tmp_path):
    head, parent = ringed_head(), Path(__file__).parents[1] / "io/stored/version-2/gated.safetensors"
    (folder := tmp_path / "cohort" / "new").mkdir(parents=True)
    for name, volume in ("mr_other", head.mr[..., 0]), ("ct", head.ct):
        nibabel.save(nibabel.Nifti1Image(volume, head.affine), folder / f"{name}.nii.gz")
    options = "--start", parent, "--max-steps", 2, "--no-align-training"
    assert cli("fit", folder.parent, "--out", tmp_path / "model", *options).status == 0
    digest = cli("info", parent).out.split()[-1]
    assert f"Adapted from: the model {digest}" in " ".join(cli("info", tmp_path / "model").out.split())
