import csv

import pytest

from jaxsct.io import Volume, write_volume
from tests.io.planning_system import AFFINE, DOSE, save_plan
from tests.io.planning_system import save_dose as save


def test_the_figures_reach_the_terminal_the_csv_and_the_page(cli, tmp_path):
    write_volume(tmp_path / "b.nii", Volume(DOSE.T + 1.6, AFFINE[:, [2, 1, 0, 3]]))
    run = cli(
        "compare-dose", save(tmp_path / "<b>.dcm"), tmp_path / "b.nii", "--out", tmp_path, "--gamma", "3%/2mm"
    )
    assert (run.status, run.err) == (0, "") and "whole volume" in run.out
    with (tmp_path / "dose.csv").open(encoding="utf-8") as file:
        (whole,) = csv.DictReader(file)
    assert (whole["gamma_3_3"], whole["gamma_3_2"]) == ("1.0", "1.0") and 0.5 < float(whole["gamma_1_1"]) < 1
    assert float(whole["d2_evaluated"]) - float(whole["d2_reference"]) == pytest.approx(1.6, abs=0.002)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "100.0% pass 3%/3 mm" in page and "&lt;b&gt;.dcm" in page and page.count("<img") == 1
    doses = tmp_path / "<b>.dcm", tmp_path / "b.nii"
    for other in doses, (*doses[::-1], "--gamma", "3/2"):
        assert "--overwrite" in cli("compare-dose", *other, "--out", tmp_path).err
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page
    assert cli("compare-dose", *doses, "--out", tmp_path, "--gamma", "3/2", "--gamma", "4/4").status == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"DoseUnits": "RELATIVE"}, "the other is relative"),
        ({"FrameOfReferenceUID": "1.3", "ImagePositionPatient": [0, 0, 0]}, "frames of reference"),
        ({"Modality": "RTPLAN"}, "is not a DICOM RTDOSE"),
        ({"GridFrameOffsetVector": [0]}, "position of each"),
        ({"DoseType": "EFFECTIVE"}, "The other is the effective dose"),
        ({"kind": "BEAM", "beams": [2]}, "dose of all fractions of beam 2"),
        ({"kind": "FRACTION_SESSION"}, "dose of one fraction"),
        ({"kind": "MULTI_PLAN"}, "dose of several plans"),
        ({"kind": "RECORD"}, "dose of a treatment record"),
        ({"kind": "CONTROL_POINT", "beams": [1]}, "dose of control points"),
    ],
)
def test_doses_that_cannot_be_compared_are_refused(cli, tmp_path, changes, cause):
    run = cli(
        "compare-dose", save(tmp_path / "a"), save(tmp_path / "b", **changes), "--out", tmp_path / "out"
    )
    assert run.status == 1 and cause in run.err and not (tmp_path / "out").exists()


def test_the_page_says_what_was_summed_and_a_sum_must_be_of_the_same_beams(cli, tmp_path):
    for beam in 1, 2:
        save(tmp_path / "beams" / f"{beam}.dcm", DOSE / 2, "BEAM", [beam])
    doses = save(tmp_path / "plan" / "RD"), tmp_path / "beams"
    assert cli("compare-dose", *doses, "--out", tmp_path / "unproven").status == 0
    run = cli(
        "compare-dose",
        save(tmp_path / "three" / "RD", 1.5 * DOSE / 2),
        doses[1],
        "--out",
        tmp_path / "unlike",
    )
    assert run.status == 3 and "a beam may be missing" in run.err
    other = save(tmp_path / "other" / "RD", DOSE, "BEAM", [1, 3])
    assert "beam 1, beam 3" in cli("compare-dose", other, doses[1], "--out", tmp_path / "out").err
    save_plan(tmp_path / "beams" / "RP", {1: [1, 2]})
    assert cli("compare-dose", doses[0], doses[1] / "1.dcm", "--out", tmp_path / "out").status == 1
    assert cli("compare-dose", *doses, "--out", tmp_path / "out").err == ""
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "beam 1 (Field 1), beam 2 (Field 2), summed from 2 doses" in page and "Head &lt;1&gt;" in page


def test_a_dose_that_covers_only_part_of_the_reference_is_flagged(cli, tmp_path):
    run = cli("compare-dose", save(tmp_path / "a"), save(tmp_path / "b", DOSE[:7]), "--out", tmp_path / "out")
    assert run.status == 3 and "lie beyond" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_real_plans_beams_and_structures(cli, data_dir, tmp_path):
    plan = data_dir / "radiotherapy" / "phantom"
    assert cli("compare-dose", plan, plan, "--structures", plan, "--out", tmp_path).status == 0
    with (tmp_path / "dose.csv").open(encoding="utf-8") as file:
        rows = {row["structure"]: row for row in csv.DictReader(file)}
    assert len(rows) == 8 and rows["Small"]["gamma_1_1"] == "1.0"
    assert float(rows["Small"]["mean_reference"]) > float(rows["Big"]["mean_reference"]) > 0
