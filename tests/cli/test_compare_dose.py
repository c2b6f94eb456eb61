import csv
import shutil

import numpy as np
import pytest
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from benchmarks.gamma import beams
from jaxsct import InputError
from jaxsct.io import Volume, read_dose, write_volume

DOSE = beams(14, 3)[:, :12, :10]
AFFINE = np.array([[-3, 0, 0, 10], [0, -2, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1.0]])


def save(path, dose=DOSE, beam=None, **changes):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    image.set_pixel_data(np.rint(1000 * dose.T).astype(np.uint16), "MONOCHROME2", 16)
    image.SOPClassUID, image.Modality, image.DoseGridScaling = uid.RTDoseStorage, "RTDOSE", 0.001
    image.ImagePositionPatient, image.PixelSpacing = [-10, -20, 30], [2, 3]
    image.ImageOrientationPatient, image.GridFrameOffsetVector = [1, 0, 0, 0, 1, 0], list(range(0, 40, 4))
    image.DoseUnits, image.DoseSummationType, image.FrameOfReferenceUID = (
        "GY",
        "BEAM" if beam else "PLAN",
        "1.2",
    )
    image.update(changes)
    path.parent.mkdir(exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def test_a_dose_lies_where_its_header_says_however_its_planes_are_listed(tmp_path):
    for offsets in range(0, 40, 4), range(30, 70, 4):
        volume = read_dose(save(tmp_path / "RD", GridFrameOffsetVector=list(offsets))).volume
        assert volume.data == pytest.approx(DOSE, abs=0.001) and volume.affine == pytest.approx(AFFINE)
    downwards = read_dose(save(tmp_path / "RD", GridFrameOffsetVector=list(range(0, -40, -4)))).volume
    assert downwards.affine[2].tolist() == [0, 0, -4, 30]
    uneven = read_dose(save(tmp_path / "RD", DOSE[..., :3], GridFrameOffsetVector=[0, 4, 12])).volume
    assert uneven.data[..., 2] == pytest.approx(DOSE[..., 1:3].mean(2), abs=0.001)


def test_beams_are_added_once_and_not_to_the_dose_of_their_plan(tmp_path):
    for beam in 1, 2:
        shutil.copy(save(tmp_path / f"{beam}.dcm", DOSE / 2, beam), tmp_path / "copy.dcm")
    assert read_dose(tmp_path).volume.data == pytest.approx(DOSE, abs=0.002)
    save(tmp_path / "plan.dcm")
    assert read_dose(tmp_path).volume.data == pytest.approx(DOSE, abs=0.002)
    save(tmp_path / "second.dcm")
    with pytest.raises(InputError, match="several doses"):
        read_dose(tmp_path)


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
    ],
)
def test_doses_that_cannot_be_compared_are_refused(cli, tmp_path, changes, cause):
    run = cli(
        "compare-dose", save(tmp_path / "a"), save(tmp_path / "b", **changes), "--out", tmp_path / "out"
    )
    assert run.status == 1 and cause in run.err and not (tmp_path / "out").exists()


def test_a_real_plans_beams_and_structures(cli, data_dir, tmp_path):
    plan = data_dir / "radiotherapy" / "phantom"
    assert cli("compare-dose", plan, plan, "--structures", plan, "--out", tmp_path).status == 0
    with (tmp_path / "dose.csv").open(encoding="utf-8") as file:
        rows = {row["structure"]: row for row in csv.DictReader(file)}
    assert len(rows) == 8 and rows["Small"]["gamma_1_1"] == "1.0"
    assert float(rows["Small"]["mean_reference"]) > float(rows["Big"]["mean_reference"]) > 0
