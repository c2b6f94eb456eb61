"""From a scanner's export to a planning series by one command."""

import json
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy import ndimage

from jaxsct.io import Volume, read_cohort, read_model, read_structures, read_volume, write_volume
from jaxsct.sct.protocol import Protocol
from jaxsct.volumes.regions import few_regions
from tests.cli.clinic import T1, T2, check_series, head, identity, scan
from tests.io.scanner import FLIP_XY, item, positions, rigid, save_enhanced, save_nifti, save_series


@pytest.fixture
def predict(cli, clinic_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options: cli("predict", clinic_model, "flat", "--out", "out", *options)


def notes(name):
    return json.loads(Path(f"out/{name}/sct.json").read_bytes())


def log(folder):
    return [json.loads(line) for line in (folder / "out/log.jsonl").read_text().splitlines()]


def draw(path, seed, contours, name="Gás", **changes):
    """An RTSTRUCT as a planning system saves it, of contours in LPS."""
    drawn = Dataset()
    drawn.update(identity(seed) | {"Modality": "RTSTRUCT", "SpecificCharacterSet": "ISO_IR 100"} | changes)
    drawn.SOPClassUID, drawn.SOPInstanceUID = uid.RTStructureSetStorage, uid.generate_uid()
    drawn.SeriesInstanceUID, drawn.StructureSetLabel = uid.generate_uid(), "Target"
    frame = {"ReferencedFrameOfReferenceUID": drawn.FrameOfReferenceUID, "ROIGenerationAlgorithm": "MANUAL"}
    drawn.StructureSetROISequence = item(ROINumber=7, ROIName=name, **frame)
    planar = [
        item(
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(each),
            ContourData=each.round(3).ravel().tolist(),
        )[0]
        for each in contours
    ]
    drawn.ROIContourSequence = item(ReferencedROINumber=7, ROIDisplayColor=[1, 2, 3], ContourSequence=planar)
    drawn.RTROIObservationsSequence = item(
        ObservationNumber=1, ReferencedROINumber=7, RTROIInterpretedType="GTV", ROIInterpreter=""
    )
    drawn.file_meta = FileMetaDataset()
    drawn.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    drawn.save_as(path, enforce_file_format=True)
    return path


def box(seed, motion=None):
    """Contours around the voxels 8 to 13 along each axis."""
    to_lps = FLIP_XY @ (np.eye(4) if motion is None else motion) @ head(seed)[0].affine
    corners = (7.4, 7.4), (13.6, 7.4), (13.6, 13.6), (7.4, 13.6)
    return [np.array([(*each, k, 1) for each in corners]) @ to_lps[:3].T for k in range(8, 14)]


def test_a_flat_folder_of_three_patients_becomes_three_planning_series(predict, clinic_model, tmp_path):
    for seed in 1, 2, 3:
        scan(tmp_path / "flat", seed, SeriesDescription="renamed")
        scan(tmp_path / "flat", seed, 0, T2)
    shutil.copy(tmp_path / "flat/1-1-0", tmp_path / "flat/copy")
    (tmp_path / "flat/notes.txt").write_text("not DICOM")
    assert predict("--dicom")[::2] == (0, "")
    for seed in 1, 2, 3:
        check_series(tmp_path / f"out/P{seed}/dicom", seed, read_model(clinic_model))
    page = (tmp_path / "out/P2/check.html").read_text("utf-8")
    assert all(each in page for each in ("P2", "series 3, renamed, 2027-01-02", "HFS"))
    assert (notes("P2")["source"][0]["uid"], notes("P2")["version"]) == ("1.2.2.3.1", version("jaxsct"))
    assert "1.2.2" not in json.dumps(read_volume("out/P2/sct.nii.gz").provenance)

    before, series = log(tmp_path), (tmp_path / "out/P1/dicom/sCT0001.dcm").stat().st_mtime_ns
    scan(tmp_path / "flat", 4)
    assert predict("--dicom").status == 0
    assert log(tmp_path)[:3] == before and [each["patient"] for each in log(tmp_path)] == [
        "P1",
        "P2",
        "P3",
        "P4",
    ]
    assert series == (tmp_path / "out/P1/dicom/sCT0001.dcm").stat().st_mtime_ns


def test_a_folder_for_each_series_is_sorted_too_and_no_id_makes_a_path(predict, tmp_path):
    for seed, patient in (1, "../a"), (2, "..\x7fa"):
        scan(tmp_path / f"flat/{seed}1", seed, PatientID=patient)
        scan(tmp_path / f"flat/{seed}2", seed, 2, T2, PatientID=patient)
    assert predict().status == 0
    assert [path.parent.name[:2] for path in tmp_path.glob("**/sct.json")] == ["a-", "a-"]


def test_a_name_never_stands_in_for_a_blank_id(predict, tmp_path):
    for seed in 1, 2:
        scan(tmp_path / "flat", seed, PatientID="")
    assert predict().status == 0 and len(list(tmp_path.glob("out/patient-*"))) == 2
    assert "ller" not in (tmp_path / "out/log.jsonl").read_text()


def test_a_named_series_is_not_passed_over_in_silence(predict, tmp_path):
    scan(tmp_path / "flat", 1)
    scan(tmp_path / "flat", 1, 2, T2, SeriesDescription="T2\x1b[2J")
    assert "series 2 'T2 [2J' is not taken" in predict("--series", 2).err


def test_the_model_knows_its_protocol_and_no_text_of_the_scanner(cli, clinic_model):
    shown = " ".join(cli("info", clinic_model).out.split())
    for words in "gradient echo", "echo time 2.5 ms", "repetition time 6 to 7 ms", "3 T", "correction 3D":
        assert words in shown
    assert b"Doe" not in clinic_model.read_bytes()


def test_two_series_that_fit_equally_are_asked_about(predict, tmp_path):
    scan(tmp_path / "flat", 1)
    scan(tmp_path / "flat", 1, 2, SeriesNumber=9, RepetitionTime=7.5, SeriesDescription="again")
    scan(tmp_path / "flat", 1, 3, SeriesNumber=10, ContrastBolusAgent="Gadovist")
    run = predict()
    assert run.status == 1 and "series 3 'Doe T1' and series 9 'again' fit mr_t1 equally" in run.err
    assert predict("--series", 9).status == 0 and notes("flat")["source"][0]["number"] == "9"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ContrastBolusAgent": "Gadovist"}, "contrast agent is given, against none"),
        ({"MagneticFieldStrength": 1.5}, "field strength is 1.5 T, against 3 T"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"]}, "distortion correction is none, against 3D"),
        ({"EchoTime": 4.6}, "echo time is 4.6 ms, against 2.5 ms"),
    ],
)
def test_another_protocol_is_flagged_and_gets_a_series_only_once_accepted(predict, tmp_path, change, words):
    scan(tmp_path / "flat", 1, **change)
    run = predict("--dicom")
    assert run.status == 3 and words in run.err and not (tmp_path / "out/flat/dicom").exists()
    assert predict("--dicom", "--accept-flags", "seen by A. B.").status == 3
    assert predict("--dicom").status == 3  # which keeps what was accepted
    assert "accepted: seen by A. B." in dcmread("out/flat/dicom/sCT0001.dcm").ImageComments
    assert [(each["event"], each.get("accepted")) for each in log(tmp_path)] == [
        ("held", None),
        ("predicted", "seen by A. B."),
    ]


def test_a_series_that_has_grown_replaces_its_partial_sct_but_no_other_does(predict, clinic_model, tmp_path):
    for path in scan(tmp_path / "flat", 1)[15:]:
        path.unlink()
    assert predict("--dicom", "--accept-flags").status in (0, 3)
    files = scan(tmp_path / "flat", 1)
    assert predict("--dicom").status == 0
    check_series(tmp_path / "out/flat/dicom", 1, read_model(clinic_model))
    other = dcmread(files[12])
    other.PixelData = other.PixelData[::-1]
    other.save_as(files[12])
    assert "--overwrite" in predict("--dicom").err


@pytest.mark.parametrize("kept", [None, 900, 2000])
def test_a_damaged_series_fails_its_patient_and_no_other_series_stands_in(predict, tmp_path, kept):
    scan(tmp_path / "flat", 2)
    scan(tmp_path / "flat", 1, 2, T2)
    path = scan(tmp_path / "flat", 1)[10 if kept is None else -1]
    path.write_bytes(path.read_bytes()[:kept]) if kept else path.unlink()
    run = predict()
    assert run.status == 1 and "P1 was not predicted" in run.err
    assert [each.name for each in tmp_path.glob("out/P*")] == ["P2"]


def test_a_sidecar_and_an_enhanced_file_give_the_protocol_too(tmp_path):
    mr = head(1)[0]
    save_nifti(tmp_path / "a/mr.nii.gz", mr.data, mr.affine)
    sidecar = {
        "ScanningSequence": "GR\\IR",
        "ScanOptions": "IR\\FS",
        "MRAcquisitionType": "3D",
        "FlipAngle": 9,
    }
    sidecar |= {"EchoTime": 0.005, "RepetitionTime": 2.3, "InversionTime": 0.9, "MagneticFieldStrength": 3}
    (tmp_path / "a/mr.json").write_text(
        json.dumps(sidecar | {"ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"]})
    )
    expected = Protocol("inverted gradient echo", "magnitude", "3D", "on", None, "none", 5, 2300, 900, 9, 3)
    assert read_cohort(tmp_path / "a", ct=False)[0].protocol("mr") == expected
    path = save_enhanced(
        tmp_path / "b/1.dcm", mr.data, mr.affine, EchoPulseSequence="SPIN", MagneticFieldStrength=1.5
    )
    image = dcmread(path)
    image.SharedFunctionalGroupsSequence[0].MRTimingAndRelatedParametersSequence = item(RepetitionTime=500)
    image.save_as(path)
    found = read_cohort(tmp_path / "b", ct=False)[0].protocol("mr")
    assert (found.sequence, found.echo_time, found.repetition_time, found.field_strength) == (
        "spin echo",
        5,
        500,
        1.5,
    )


def test_the_clinicians_contours_reach_the_page_and_the_series_point_for_point(predict, tmp_path):
    for seed in 1, 2:
        scan(tmp_path / "flat", seed)
    assert predict("--dicom").status == 0
    first = dcmread("out/P1/dicom/sCT0001.dcm").SOPInstanceUID
    source = dcmread(draw(tmp_path / "flat/RS", 1, box(1), StudyInstanceUID="1.9"))
    assert predict("--dicom").status == 0 and not list(tmp_path.glob("out/P2/dicom/contours*"))
    assert "Gás" in (tmp_path / "out/P1/check.html").read_text("utf-8")
    images = {each.SOPInstanceUID: each for each in map(dcmread, tmp_path.glob("out/P1/dicom/sCT*"))}
    carried = dcmread("out/P1/dicom/contours1.dcm")
    assert first in images and carried.SOPInstanceUID != source.SOPInstanceUID
    assert (carried.StructureSetROISequence[0].ROIName, carried.PatientName) == ("Gás", "Müller^1")
    assert carried.RTROIObservationsSequence[0].RTROIInterpretedType == "GTV"
    for new, old in zip(
        *(each.ROIContourSequence[0].ContourSequence for each in (carried, source)), strict=True
    ):
        image = images[new.ContourImageSequence[0].ReferencedSOPInstanceUID]
        assert new.ContourData == old.ContourData
        assert image.ImagePositionPatient[2] == pytest.approx(new.ContourData[2], abs=0.01)
    for name in ("contours1.dcm", "sCT0001.dcm") if shutil.which("dciodvfy") else ():
        run = subprocess.run(["dciodvfy", f"out/P1/dicom/{name}"], capture_output=True, errors="replace")
        assert "Error" not in run.stderr, run.stderr


def test_contours_of_oblique_slices_are_cut_along_the_axial_ones(predict, tmp_path):
    motion, mr = rigid([20, 0, 0]), head(1)[0]
    save_series(tmp_path / "flat", mr.data, motion @ mr.affine, **identity(1) | T1)
    draw(tmp_path / "flat/RS", 1, box(1, motion))
    assert predict("--dicom", "--accept-flags").status in (0, 3)
    series = read_volume("out/flat/dicom")
    contours = dcmread("out/flat/dicom/contours1.dcm").ROIContourSequence[0].ContourSequence
    assert max(np.ptp(each.ContourData[2::3]) for each in contours) == 0
    inside = (
        np.abs(positions(series.grid.shape, np.linalg.solve(motion @ mr.affine, series.affine)) - 10.5) < 3.05
    ).all(-1)
    mask = read_structures("out/flat/dicom/contours1.dcm", series)["Gás"]
    assert 2 * (mask & inside).sum() / (mask.sum() + inside.sum()) > 0.95


def test_an_export_sets_the_hu_within_a_structure_and_records_that(cli, predict, tmp_path):
    scan(tmp_path / "flat", 1)
    scan(tmp_path / "flat", 1, 0, T2)
    draw(tmp_path / "flat/RS", 1, box(1))
    scan(tmp_path / "flat", 3)
    assert predict().status == 0
    export = "export", "dicom", "--accept-flags", "out/P1", "--mr", "flat", "--out", "series"
    assert "the MR's are Gás" in cli(*export, "--set-hu", "Gas=0").err
    assert cli(*export, "--set-hu", "Gás").status == 2
    assert "not drawn in the frame" in cli(*export, "--contours", draw(tmp_path / "other", 2, box(2))).err
    assert cli(*export, "--set-hu", "Gás=-123").status == 0
    expected = np.rint(read_volume("out/P1/sct.nii.gz").data)
    expected[8:14, 8:14, 8:14] = -123
    np.testing.assert_array_equal(read_volume("series").data, expected)
    image = dcmread("series/sCT0001.dcm")
    assert "Gás was set to -123 HU" in image.ImageComments and (tmp_path / "series/contours1.dcm").exists()
    assert image.RelatedSeriesSequence[0].SeriesInstanceUID == "1.2.1.3.1"
    assert log(tmp_path)[-1]["overrides"] == {"Gás": -123}


def test_a_file_without_orientation_gets_no_left_and_right_unasked(cli, clinic_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, volume in zip(("mr_t1", "ct"), head(1)[::2], strict=True):
        write_volume(f"raw/a/{name}.nii", Volume(volume.data, volume.affine, oriented=False))
    cli("prepare", "raw", "--out", "cohort", "--no-register")
    for source in "raw", "cohort":
        run = cli("predict", clinic_model, source, "--out", f"from-{source}", "--dicom")
        assert run.status == 3 and "flagged: a: The image states no orientation" in run.err
    for source in "from-raw/a", "from-cohort/a", "raw/a/ct.nii":
        run = cli("export", "dicom", source, "--out", "series")
        assert run.status == 1 and "left and right are a guess" in run.err
    assert not list(tmp_path.rglob("*.dcm"))


@pytest.mark.parametrize(("seed", "slices", "status"), [(1, 24, 0), (2, 24, 3), (2, 22, 3)])
def test_scoring_another_patient_s_sct_is_flagged(cli, predict, tmp_path, seed, slices, status):
    save_nifti(tmp_path / "flat/a/mr_t1.nii", head(1)[0].data, head(1)[0].affine)
    for name, volume in zip(("mr_t1", "ct"), head(seed)[::2], strict=True):
        save_nifti(tmp_path / f"cohort/a/{name}.nii", volume.data[..., :slices], volume.affine)
    predict()
    assert cli("evaluate", "out", "cohort", "--out", "scores").status == status
    page = Path("scores/report.html").read_text("utf-8")
    assert ("was not made from this patient" in page) == bool(status) and "can show a face" in page


def test_specks_of_doubt_become_a_few_regions():
    random = np.random.default_rng(0)
    specks, dense = random.random((60, 60, 30)) < 0.01, np.zeros((60, 60, 30), bool)
    dense[5:20, 5:20, 5:15] = dense[35:55, 30:50, 15:25] = True
    regions = few_regions(specks | (dense & (random.random(dense.shape) < 0.5)), np.array([1.0, 1, 2]))
    assert ndimage.label(regions)[1] == 2 and regions[dense].mean() > 0.8 and regions[~dense].mean() < 0.02
    assert not few_regions(np.zeros((3, 3, 1), bool), np.ones(3)).any()
