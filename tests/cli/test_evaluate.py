import csv

import pytest

from jaxsct.io import Volume, read_cohort, write_prediction, write_volume
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.workflows.simulate_cohort import write_simulated_cohort


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("Private Name") / "cohort"
    write_simulated_cohort(folder, 2, size=16)
    (folder / "simulated-001").rename(folder / "<b>=1+1")
    return folder


@pytest.fixture
def predictions(cohort, tmp_path):
    folder = tmp_path / "Private Name"
    for error, patient in zip((30, 70), read_cohort(cohort), strict=True):
        estimate, sd = patient.ct + error, 0 * patient.ct + 50
        synthetic = SyntheticCT(patient.name, patient.affine, estimate, sd, estimate - sd, estimate + sd)
        write_prediction(folder, synthetic, settings={"method": "gated"})
    return folder


def read_metrics(folder):
    with (folder / "metrics.csv").open(encoding="utf-8") as file:
        return {row.pop("patient"): row for row in csv.DictReader(file)}


def test_scores_reach_the_terminal_the_csv_and_the_report(cli, cohort, predictions, tmp_path):
    run = cli("evaluate", predictions, cohort, "--out", tmp_path / "out")
    assert (run.status, run.err) == (0, "")
    assert [line.split()[:2] for line in run.out.splitlines()[1:4]] == [
        ["simulated-002", "70.0"],
        ["<b>=1+1", "30.0"],
        ["mean", "50.0"],
    ]
    found = {name: (row["mae"], row["coverage"]) for name, row in read_metrics(tmp_path / "out").items()}
    assert found == {"<b>=1+1": ("30.0", "1.0"), "simulated-002": ("70.0", "0.0")}
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "<dd>gated</dd>" in page and "Private Name" not in page and "<b>=1+1" not in page


def test_another_tools_volumes_are_scored_in_their_own_axis_order(cli, cohort, tmp_path):
    for patient in read_cohort(cohort):
        turned = Volume(patient.ct.T - 5, patient.affine[:, [2, 1, 0, 3]])
        write_volume(tmp_path / "other" / f"sct_{patient.name}.nii", turned)
    assert cli("evaluate", tmp_path / "other", cohort, "--out", tmp_path / "out").status == 0
    assert [(row["me"], "crps" in row) for row in read_metrics(tmp_path / "out").values()] == [
        ("-5.0", False)
    ] * 2


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"\x1f\x8b")])
def test_one_bad_patient_is_named_and_costs_the_others_nothing(cli, cohort, predictions, tmp_path, damage):
    damage(predictions / "simulated-002" / "sct.nii.gz")
    run = cli("evaluate", predictions, cohort, "--out", tmp_path / "out")
    assert run.status == 1 and "simulated-002 was not scored" in run.err
    assert list(read_metrics(tmp_path / "out")) == ["<b>=1+1"]
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Not scored" in page and "simulated-002" in page and "Private Name" not in page


def test_scores_are_replaced_only_by_a_run_that_loses_none(cli, cohort, predictions, tmp_path):
    def evaluate(patients, *options):
        return cli("evaluate", predictions, patients, "--out", tmp_path / "out", *options)

    one = cohort / "simulated-002"
    assert [evaluate(patients).status for patients in (one, cohort)] == [0, 0]
    assert "--overwrite" in evaluate(one).err and "--overwrite" in evaluate(cohort, "--synthrad", 2023).err
    truth = read_cohort(one)[0]
    write_prediction(predictions, SyntheticCT(truth.name, truth.affine, truth.ct + 9), overwrite=True)
    assert evaluate(cohort).status == 1 and read_metrics(tmp_path / "out")[one.name]["mae"] == "70.0"
    assert (
        evaluate(one, "--overwrite").status == 0 and read_metrics(tmp_path / "out")[one.name]["mae"] == "9.0"
    )


def test_bad_arguments_are_refused_before_anything_is_written(cli, cohort, predictions, tmp_path):
    for arguments, cause in [
        ((tmp_path / "nowhere", cohort), "does not exist"),
        ((predictions / "simulated-002" / "sct.nii.gz", cohort), "could be the synthetic CT"),
        ((predictions, cohort, "--synthrad", 2024), "2023 or 2025"),
    ]:
        run = cli("evaluate", *arguments, "--out", tmp_path / "out")
        assert run.status == 1 and cause in run.err
    assert not (tmp_path / "out").exists()
