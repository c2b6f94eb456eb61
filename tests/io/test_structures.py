import csv
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread

from jaxsct import InputError, InputWarning
from jaxsct.io import (
    Volume,
    read_cohort,
    read_structures,
    read_volume,
    write_ct_series,
    write_prediction,
    write_volume,
)
from jaxsct.io.formats.dicom.frames import frame_digest
from jaxsct.io.formats.dicom.structures import read_contours
from jaxsct.sct import SyntheticCT, resample, simulate_patient
from jaxsct.workflows import export_dicom
from tests.io.planning_system import save_structures
from tests.io.scanner import item

UNSURE = np.pad(np.ones((6, 6, 6), bool), 9)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A head, whose sCT is 10 HU too high and unsure in a box, as a cohort, a prediction and a series."""
    folder, head = tmp_path_factory.mktemp("structures"), simulate_patient(0, size=24, name="anna")
    write_volume(folder / "cohort/anna/mr.nii", Volume(head.mr[..., 0], head.affine))
    write_volume(folder / "cohort/anna/ct.nii", Volume(head.ct.round(), head.affine))
    sd = np.where(UNSURE, 250.0, 20)
    write_prediction(folder / "predictions", SyntheticCT("anna", head.affine, head.ct.round() + 10, sd))
    with pytest.warns(match="without --mr"):
        export_dicom(folder / "predictions", folder / "series/anna", structures=True, position="HFS")
    return folder, head


def test_an_exported_set_reads_back_the_same_and_is_valid(exported):
    folder, head = exported
    series = read_volume(folder / "series/anna")
    masks = read_structures(folder / "series/anna/structures.dcm", series)
    assert (masks["Bone"] == (series.data > 200)).all() and masks["Body"][series.data > -400].all()
    unsure = read_structures(folder / "series/anna", Volume(head.ct, head.affine))["Uncertain"]
    assert (unsure == UNSURE).all()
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
    folder, _ = exported
    inputs = folder / "predictions", folder / "cohort", "--out", tmp_path
    assert cli("evaluate", *inputs, "--structures", folder / "series").status == 0
    with (tmp_path / "structures.csv").open(encoding="utf-8") as file:
        rows = {row["structure"]: row for row in csv.DictReader(file)}
    assert [float(row["me"]) for row in rows.values()] == [10] * 3
    assert float(rows["Uncertain"]["volume_cm3"]) == pytest.approx(UNSURE.sum() * (25.6 / 24) ** 3)
    run = cli("evaluate", *inputs, "--structures", folder / "cohort", "--overwrite")
    assert run.status == 1 and "no DICOM RTSTRUCT" in run.err


def box(low, high, z):
    return [[low, low, z], [high, low, z], [high, high, z], [low, high, z]]


def image(slices, mm):
    """Its indices are DICOM's coordinates in the plane."""
    return Volume(np.zeros((24, 24, slices)), np.diag([-1, -1, mm, 1.0]))


@pytest.mark.filterwarnings("ignore:The value length")  # of INTERPOLATED_PLANAR
@given(
    holes=st.sampled_from(["nested", "keyhole", "exclusive"]),
    filled_in=st.booleans(),
    slabs=st.sampled_from(["unstated", "stated", "offset", "source planes"]),
    closed_twice=st.booleans(),
    implicit=st.booleans(),
    random=st.randoms(use_true_random=False),
)
def test_every_spelling_of_a_tube_is_the_same(
    tmp_path_factory, holes, filled_in, slabs, closed_twice, implicit, random
):
    contours = []
    for z in range(3, 19, 3):
        outer, inner = (box(*ends, z - (slabs == "offset")) for ends in ((2, 21), (8, 15)))
        rings = [outer + outer[:1] + inner[:1] + inner[::-1]] if holes == "keyhole" else [outer, inner]
        kind = (
            "CLOSEDPLANAR_XOR"
            if holes == "exclusive"
            else "INTERPOLATED_PLANAR"
            if filled_in and z % 9
            else "CLOSED_PLANAR"
        )
        tags = {"ContourSlabThickness": 3} if slabs in ("stated", "offset") else {}
        tags |= {"ContourOffsetVector": [0, 0, 1]} if slabs == "offset" else {}
        for ring in rings:
            ring = np.roll(ring[:: random.choice([1, -1])], random.randrange(4), 0).tolist()
            contours.append((ring + ring[:closed_twice], kind, tags))
    random.shuffle(contours)
    planes = (
        {"SourcePixelPlanesCharacteristicsSequence": item(SpacingBetweenSlices=3)}
        if slabs == "source planes"
        else {}
    )
    drawn = {
        "Tube": contours,
        "Point": [([[1, 1, 3]], "POINT", {})],
        "Wire": [(box(1, 5, 3), "OPEN_NONPLANAR", {})],
        "Empty": [],
    }
    path = save_structures(tmp_path_factory.mktemp("tube") / "RS", drawn, implicit=implicit, **planes)
    truth = np.zeros((24, 24, 24), bool)
    truth[2:22, 2:22, 2:20], truth[9:15, 9:15] = True, False
    (mask,) = read_structures(path, image(24, 1)).values()
    assert (mask == truth).all()


@pytest.mark.parametrize(
    ("heights", "images", "tags", "slices"),
    [
        ([10, 50], 0, {}, 2),
        ([10, 50], 2, {}, 2),
        ([10, 14, 18], 0, {}, 6),
        ([10, 18, 26], 0, {}, 3),
        ([10, 14, 18], 40, {}, 3),  # it was drawn on these very slices, and skips some
        ([10, 14, 18], 0, {"ContourSlabThickness": 2}, 3),
        ([10], 0, {"ContourSlabThickness": 6}, 3),
        ([10, 26, 42, 58], 4, {}, 32),  # it was drawn on four thick slices
        ([10, 26, 42, 58], 90, {}, 4),
    ],
)
def test_the_images_slices_say_what_a_gap_is(tmp_path, heights, images, tags, slices):
    drawn = {"Markers": [(box(2, 6, z), "CLOSED_PLANAR", tags) for z in heights]}
    path = save_structures(tmp_path / "RS", drawn, images)
    assert read_structures(path, image(40, 2))["Markers"].sum() == 25 * slices


@pytest.mark.parametrize(
    ("heights", "places", "mm"),
    [([0.5, 8.5, 16.5], [3, 7, 11], 6), ([0.5, 6.5], [8, 7], 12), ([0.5, 15.5, 18.5], [1, 2, 3], 27)],
)
def test_the_order_of_the_listed_images_shows_which_planes_are_neighbours(tmp_path, heights, places, mm):
    images = [{"ContourImageSequence": item(ReferencedSOPInstanceUID=f"1.{each}")} for each in places]
    drawn = {
        "Seeds": [(box(2, 6, z + 20), "CLOSED_PLANAR", tags) for z, tags in zip(heights, images, strict=True)]
    }
    assert (
        read_structures(save_structures(tmp_path / "RS", drawn, 30), image(60, 1))["Seeds"].sum() == 25 * mm
    )


def test_one_structure_does_not_spoil_another(tmp_path):
    drawn = {
        name: [(box(2, 6, z), "CLOSED_PLANAR", {}) for z in range(10, 30, step)]
        for name, step in (("PTV", 2), ("Fine", 1))
    }
    drawn["Applicator"] = [
        (box(2, 6, 0), "CLOSED_PLANAR", {}),
        (np.roll(box(2, 9, 0), 1, 1), "CLOSED_PLANAR", {}),
    ]
    drawn["Elsewhere"] = drawn["PTV"]
    dataset = dcmread(save_structures(tmp_path / "RS", drawn, 40))
    dataset.StructureSetROISequence[3].ReferencedFrameOfReferenceUID = "1.3"
    dataset.save_as(tmp_path / "RS")
    with pytest.warns(InputWarning, match="Applicator is left out|left out Elsewhere") as warned:
        found = read_contours(tmp_path / "RS", replace(image(40, 2), frame=frame_digest("1.2")))
    assert len(warned) == 2 and list(found) == ["PTV", "Fine"] and np.diff(found["PTV"].slabs).sum() == 20
    with pytest.warns(InputWarning), pytest.raises(InputError, match="several frames"):
        read_contours(tmp_path / "RS", image(40, 2))


def test_a_contour_that_was_cut_short_is_refused(tmp_path):
    drawn = {"Body": [(box(2, 6, 0)[:3], "CLOSED_PLANAR", {"NumberOfContourPoints": 4})]}
    with pytest.raises(InputError, match="Body has a contour with fewer points"):
        read_structures(save_structures(tmp_path / "RS", drawn), image(3, 1))


def test_contours_of_other_kinds_are_named(tmp_path):
    def read(kind):
        drawn = {"Lung": [(box(2, 11, 0), "CLOSED_PLANAR", {}), (box(2, 11, 1), kind, {})]}
        return read_structures(save_structures(tmp_path / "RS", drawn), image(3, 1))["Lung"].sum()

    for kind in "CLOSED_NONPLANAR", "CLOSEDPLANAR_XOR":
        with pytest.raises(InputError, match=f"Lung .* {kind}"):
            read(kind)
    with pytest.warns(InputWarning, match="Lung also has open contours"):
        assert read("OPEN_PLANAR") == 100


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("plastimatch"), reason="needs Plastimatch")
@pytest.mark.filterwarnings("ignore:without --mr")
def test_plastimatch_finds_the_volumes_that_were_exported(tmp_path):
    head = simulate_patient(0, size=64, name="anna")
    speckle = np.where((head.ct > -500) & (np.random.default_rng(0).random(head.ct.shape) < 0.7), 250.0, 20)
    write_prediction(tmp_path / "sct", SyntheticCT("anna", head.affine, head.ct.round(), speckle))
    export_dicom(tmp_path / "sct", tmp_path / "series", structures=True, position="HFS")
    command = [
        "plastimatch",
        "convert",
        "--input",
        tmp_path / "series",
        "--output-prefix",
        tmp_path / "masks",
    ]
    subprocess.run(command, check=True, capture_output=True)
    series = read_volume(tmp_path / "series")
    masks = read_structures(tmp_path / "series", series)
    assert (masks["Bone"] == (series.data > 200)).all() and len(masks) == 3
    for name, mask in masks.items():
        peer = read_volume(tmp_path / "masks" / f"{name}.mha")
        assert peer.data.sum() * peer.grid.voxel_cm3 == pytest.approx(
            mask.sum() * series.grid.voxel_cm3, rel=0.02
        )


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


def carried(folder, drawn):
    """The set as it lies beside a series of `image(12, 1)`."""
    source = save_structures(folder / "RS", drawn)
    write_ct_series(folder / "series", image(12, 1), position="HFS", contours=[source])
    return [each.ContourSequence for each in dcmread(folder / "series/contours1.dcm").ROIContourSequence]


@pytest.mark.filterwarnings("ignore:.*parallel planes")
def test_structures_of_one_name_keep_their_own_contours_when_they_are_cut_anew(tmp_path):
    crossed = [box(2, 6, 3.3), np.roll(box(2, 6, 3.3), 1, axis=1)]
    between_slices = [box(12, 20, z) for z in (3.3, 4.3, 5.3)]
    drawn = {"PTV": crossed, "PTV ": between_slices}
    first, second = carried(
        tmp_path, {key: [(each, "CLOSED_PLANAR", {}) for each in drawn[key]] for key in drawn}
    )
    assert [each.ContourData for each in first] == [np.ravel(each).tolist() for each in crossed]
    assert [each.ContourData[2] for each in second] == [3, 4, 5]


def test_a_set_of_markers_alone_is_carried_on(tmp_path):
    ((marker,),) = carried(tmp_path, {"Isocentre": [([5, 6, 3.3], "POINT", {})]})
    assert marker.ContourData == [5, 6, 3.3]
