"""What `predict` leaves behind, and what it never replaces."""

import csv
import json
import resource
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxsct.io import Volume, read_cohort, read_volume, write_model, write_volume
from jaxsct.sct import Model, Settings, train
from jaxsct.workflows import write_simulated_cohort


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Two models of the cohort `a`, and the cohort `b`, whose patient has a namesake in `a`."""
    folder = tmp_path_factory.mktemp("predict")
    write_simulated_cohort(folder / "a", 3, size=24)
    write_simulated_cohort(folder / "b", 1, size=24, seed=1)
    for seed in 0, 1:
        settings = Settings("gmm", classes=5, voxels=4000, features="raw", seed=seed)
        write_model(folder / f"model{seed}", train(read_cohort(folder / "a"), settings))
    return folder


def contents(folder: Path):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_flag_writes_the_files_but_stops_the_work(cli, home, tmp_path):
    patient = Path(shutil.copytree(home / "a/simulated-001", tmp_path / "anna"))
    assert cli("predict", home / "model0", patient, "--out", tmp_path / "clean").status == 0
    for path in patient.glob("mr*"):
        mr = read_volume(path)
        write_volume(path, Volume(mr.data.astype(np.float32) ** 3, mr.affine))
    run = cli("predict", home / "model0", patient, "--out", tmp_path / "out")
    flags = json.loads((tmp_path / "out/anna/sct.json").read_text())["flags"]
    assert run.status == 3 and f"flagged: anna: {flags[0]}" in run.err
    assert read_volume(tmp_path / "out/anna/sct_upper.nii.gz").provenance["flags"] == flags
    export = "export", "dicom", tmp_path / "out", "--out", tmp_path / "series"
    assert (cli(*export).status, cli(*export, "--accept-flags").status) == (1, 0)


@pytest.mark.parametrize(
    ("model", "cohort", "options", "cause"),
    [
        ("model0", "b", (), "another MR"),
        ("model1", "a", (), "another model"),
        ("model0", "a", ("--estimate", "median"), "another run"),
    ],
)
def test_only_the_same_run_is_replaced(cli, home, tmp_path, model, cohort, options, cause):
    first = "predict", home / "model0", home / "a/simulated-001", "--out", tmp_path
    assert [cli(*first).status for _ in range(2)] == [0, 0]
    before = contents(tmp_path)
    second = "predict", home / model, home / cohort / "simulated-001", "--out", tmp_path, *options
    run = cli(*second)
    assert run.status == 1 and cause in run.err and contents(tmp_path) == before
    assert cli(*second, "--overwrite").status in (0, 3)
    assert all(content != before[path] for path, content in contents(tmp_path).items())


def test_a_second_run_may_add_maps_but_not_drop_them(cli, home, tmp_path):
    command = "predict", home / "model0", home / "a/simulated-001", "--out", tmp_path
    assert [cli(*command, *more).status for more in ([], ["--probabilities"])] == [0, 0]
    assert "probability map would be lost" in cli(*command).err
    assert (tmp_path / "simulated-001/sct_probabilities.nii.gz").exists()


def test_the_header_names_the_map_and_its_origin_but_no_patient(cli, home, tmp_path):
    cli("predict", home / "model0", home / "a", "--out", tmp_path)
    first, second = (read_volume(tmp_path / f"simulated-00{n}/sct_sd.nii.gz").provenance for n in (1, 2))
    assert first["map"] == "sd" and first["model"] == second["model"] and first["mr"] != second["mr"]
    assert "simulated" not in json.dumps(first)


def test_evaluate_refuses_a_mix_of_models(cli, home, tmp_path):
    for model in 0, 1:
        cli("predict", home / f"model{model}", home / f"a/simulated-00{model + 1}", "--out", tmp_path)
    run = cli("evaluate", tmp_path, home / "a", "--out", tmp_path / "scores")
    assert run.status == 1 and "different models" in run.err and not (tmp_path / "scores").exists()


@pytest.mark.parametrize("format", ["nifti", "metaimage"])
def test_a_full_disk_is_one_line_and_leaves_the_earlier_sct_whole(cli, home, tmp_path, format):
    command = "predict", home / "model0", home / "a/simulated-001", "--out", tmp_path, "--format", format
    assert cli(*command).status == 0
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        run = cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (run.status, run.err) == (1, f"error: cannot write {tmp_path / 'simulated-001'}: File too large\n")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("arrays", [np, jax.numpy])
def test_running_out_of_memory_is_one_line(cli, home, tmp_path, monkeypatch, arrays):
    monkeypatch.setattr(Model, "predict", lambda *_, **__: np.asarray(arrays.ones((2**30, 2**20), np.uint8)))
    run = cli("predict", home / "model0", home / "b", "--out", tmp_path)
    assert run.status == 1 and run.err.startswith("error: out of memory") and run.err.count("\n") == 1


def test_samples_follow_the_maps_beside_them_and_are_scored(cli, home, tmp_path):
    command = "predict", home / "model0", home / "a/simulated-001", "--out", tmp_path
    assert cli(*command, "--samples", 40).status == 0
    samples, mean, lower, upper = (
        read_volume(tmp_path / f"simulated-001/sct{name}.nii.gz").data
        for name in ("_samples", "", "_lower", "_upper")
    )
    body = upper - lower > 100
    assert samples.shape == (24, 24, 24, 40) and (samples[upper == lower] == -1000).all()
    held = (lower[..., None] <= samples) & (samples <= upper[..., None])
    assert held[body].mean() == pytest.approx(0.9, abs=0.03)
    assert np.corrcoef(samples.mean(3)[body], mean[body])[0, 1] > 0.95
    run = cli("evaluate", tmp_path, home / "a/simulated-001", "--out", tmp_path / "scores")
    assert "bands on range from the samples" in run.out and "trained on every patient" in run.out
    assert cli(*command, "--overwrite").status == 0 and not list(tmp_path.glob("*/sct_samples*"))


def test_a_training_patient_is_marked_and_left_out_of_the_means(cli, home, tmp_path):
    for cohort, name in ("a", "seen"), ("b", "new"):
        shutil.copytree(home / cohort / "simulated-001", tmp_path / "cohort" / name)
    cli("predict", home / "model0", tmp_path / "cohort", "--out", tmp_path / "out")
    run = cli("evaluate", tmp_path / "out", tmp_path / "cohort", "--out", tmp_path)
    lines = {line.split()[0].lower(): line for line in run.out.splitlines() if line.strip()}
    assert run.status == 0 and "trained" in lines["seen"] and "trained" not in lines["new"]
    rows = csv.DictReader((tmp_path / "metrics.csv").read_text("utf-8-sig").splitlines())
    assert {row["patient"]: row["trained_on"] for row in rows} == {"seen": "1", "new": "0"}
    assert "trained on" in (tmp_path / "report.html").read_text("utf-8")


def test_a_pair_that_prepare_flagged_stops_fit_once_the_model_is_written(cli, home, tmp_path):
    shutil.copytree(home / "a", tmp_path / "a")
    (tmp_path / "a/simulated-002/prepare.json").write_text(json.dumps({"flags": ["the outlines are apart"]}))
    options = "--method", "gmm", "--classes", 5, "--voxels", 4000, "--features", "raw"
    run = cli("fit", tmp_path / "a", "--out", tmp_path / "model", *options)
    assert run.status == 3 and "flagged: patient simulated-002" in run.err and (tmp_path / "model").exists()
