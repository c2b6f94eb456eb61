import csv
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread

from jaxsct import InputError
from jaxsct.io import Volume, read_cohort, read_structures, read_volume, write_prediction, write_volume
from jaxsct.sct import SyntheticCT, resample, simulate_patient
from jaxsct.workflows import export_dicom


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A head, whose sCT is 10 HU too high and unsure in bone, as a cohort, a prediction and a series."""
    folder, head = tmp_path_factory.mktemp("structures"), simulate_patient(0, size=24, name="anna")
    write_volume(folder / "cohort/anna/mr.nii", Volume(head.mr[..., 0], head.affine))
    write_volume(folder / "cohort/anna/ct.nii", Volume(head.ct.round(), head.affine))
    sd = np.where(head.ct > 300, 250.0, 20)
    write_prediction(folder / "predictions", SyntheticCT("anna", head.affine, head.ct.round() + 10, sd))
    with pytest.warns(match="without --mr"):
        export_dicom(folder / "predictions", folder / "series/anna", structures=True, position="HFS")
    return folder, head


def test_an_exported_set_reads_back_the_same_and_is_valid(exported):
    folder, head = exported
    series = read_volume(folder / "series/anna")
    masks = read_structures(folder / "series/anna/structures.dcm", series)
    assert (masks["Bone"] == (series.data > 200)).all() and masks["Body"][series.data > -500].all()
    unsure = read_structures(folder / "series/anna", Volume(head.ct, head.affine))["Uncertain"]
    assert unsure.any() and (unsure == (head.ct > 300)).all()
    with pytest.raises(InputError, match="another DICOM frame"):
        read_structures(folder / "series/anna", replace(series, frame="0" * 16))
    if shutil.which("dciodvfy"):
        run = subprocess.run(
            ["dciodvfy", folder / "series/anna/structures.dcm"], capture_output=True, text=True
        )
        assert "RTStructureSet" in run.stderr and "Error" not in run.stderr, run.stderr


def test_a_body_contour_is_a_mask(exported, tmp_path):
    folder, head = exported
    patient = shutil.copytree(folder / "cohort/anna", tmp_path / "anna")
    drawn = dcmread(folder / "series/anna/structures.dcm")
    drawn.save_as(patient / "mask.dcm")
    assert (
        read_cohort(patient)[0].mask == read_structures(patient, Volume(head.ct, head.affine))["Body"]
    ).all()
    drawn.RTROIObservationsSequence[0].RTROIInterpretedType = "ORGAN"
    drawn.StructureSetROISequence[0].ROIName = "Bone"
    drawn.save_as(patient / "mask.dcm")
    with pytest.raises(InputError, match=r"one body contour .* holds Bone, Bone \(2\), Uncertain"):
        read_cohort(patient)[0]


def test_evaluate_scores_each_structure(cli, exported, tmp_path):
    folder, head = exported
    inputs = folder / "predictions", folder / "cohort", "--out", tmp_path
    assert cli("evaluate", *inputs, "--structures", folder / "series").status == 0
    with (tmp_path / "structures.csv").open(encoding="utf-8") as file:
        rows = {row["structure"]: row for row in csv.DictReader(file)}
    assert [float(row["me"]) for row in rows.values()] == [10] * 3
    assert float(rows["Uncertain"]["volume_cm3"]) == pytest.approx((head.ct > 300).sum() * (25.6 / 24) ** 3)
    run = cli("evaluate", *inputs, "--structures", folder / "cohort", "--overwrite")
    assert run.status == 1 and "no DICOM RTSTRUCT" in run.err


@pytest.mark.parametrize("patient", ["STS_008", "STS_035"])
@pytest.mark.parametrize("image", ["ct", "mr_t1", "pet"])
def test_real_structures_are_their_authors_masks(data_dir, patient, image):
    folder = data_dir / "radiotherapy"
    volume = read_volume(folder / patient / image)
    (mask,) = read_structures(folder / patient / "structures" / f"{image}.dcm", volume).values()
    truth = (
        resample(read_volume(folder / "masks" / f"{patient}_{image}.nii.gz"), volume.grid, outside=0) > 0.5
    )
    assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.995
