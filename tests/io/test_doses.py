import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread

from jaxsct import InputError
from jaxsct.io import read_dose
from tests.io.planning_system import AFFINE, DOSE, save_dose, save_plan
from tests.io.scanner import item

ONES = np.ones(DOSE.shape)
SHARES = {1: 0.5, 2: 0.3, 3: 0.2}


def save_planes(path, dose, *arguments, **changes):
    for index in range(dose.shape[2]):
        place = {"ImagePositionPatient": [-10, -20, 30 + 4 * index], "GridFrameOffsetVector": None}
        save_dose(
            path.with_name(f"{path.name}-{index * 7 % 10}"), dose[..., [index]], *arguments, **place | changes
        )


def test_a_dose_lies_where_its_header_says_however_its_planes_are_listed(tmp_path):
    def read(offsets, dose=DOSE, **changes):
        return read_dose(
            save_dose(tmp_path / "RD", dose, GridFrameOffsetVector=list(offsets), **changes)
        ).volume

    for volume in read(range(0, 40, 4)), read(range(30, 70, 4)):
        assert volume.data == pytest.approx(DOSE, abs=0.001) and volume.affine == pytest.approx(AFFINE)
    assert read(range(0, -40, -4)).affine[2].tolist() == [0, 0, -4, 30]
    feet_first = {"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]}
    assert read(range(0, 40, 4), **feet_first).affine[2].tolist() == [0, 0, -4, 30]
    assert read(range(30, 70, 4), **feet_first).affine[2].tolist() == [0, 0, 4, 30]
    assert read([0, 4, 12], DOSE[..., :3]).data[..., 2] == pytest.approx(DOSE[..., 1:3].mean(2), abs=0.001)


@settings(max_examples=25)
@given(
    files=st.sets(st.sampled_from(["1", "2", "3", "12", "123", "group 1", "group 2", "plan"]), max_size=5),
    kind=st.sampled_from(["BEAM", "BEAM_SESSION", "BRACHY", "BRACHY_SESSION"]),
    two_groups=st.booleans(),
    planes=st.booleans(),
    one_uid=st.booleans(),
)
def test_any_export_of_a_plan_gives_its_dose_or_names_a_missing_beam(
    tmp_path_factory, files, kind, two_groups, planes, one_uid
):
    folder, groups = tmp_path_factory.mktemp("plan"), {1: [1, 2], 2: [3]} if two_groups else {1: [1, 2, 3]}
    save_plan(folder / "RP", groups, "BRACHY" in kind, "IonBeamSequence" if planes else "BeamSequence")
    save, covered, dose = save_planes if planes else save_dose, set(), DOSE[..., :3]
    for name in sorted(files - ({"123"} if two_groups else {"group 2"}) | {"1"}):
        if name == "plan":
            beams, label = [1, 2, 3], ("PLAN",)
        elif "group" in name:
            beams, label = (
                groups[int(name[-1])],
                ("FRACTION" + "_SESSION" * ("SESSION" in kind), (), int(name[-1])),
            )
        else:
            beams = [int(each) for each in name]
            label = kind, beams, 2 if two_groups and name == "3" else 1
        save(
            folder / name,
            dose * sum(map(SHARES.get, beams)),
            *label,
            **{"SOPInstanceUID": "1.4"} if one_uid else {},
        )
        covered.update(beams)
    shutil.copytree(folder, folder / "copy", ignore=shutil.ignore_patterns("copy"))
    if two_groups and "SESSION" in kind and 3 in covered and "plan" not in files:
        with pytest.raises(InputError, match="several fraction groups"):
            read_dose(folder)
    elif missing := set(SHARES) - covered:
        with pytest.raises(InputError, match=f"lacks the dose of beam {min(missing)}"):
            read_dose(folder)
    else:
        volume = read_dose(folder).volume
        assert np.allclose(volume.data, dose, atol=0.002) and np.allclose(volume.affine, AFFINE)


@pytest.mark.parametrize(
    ("gy", "label", "outcome"),
    [
        (60, ("BEAM", [1, 2]), 60),
        (0, ("BEAM", [1, 2]), 60),
        (60, ("FRACTION",), 60),
        (5, ("FRACTION", (), 2), 65),
        (0, ("PLAN",), 60),
        (2, ("FRACTION_SESSION",), 60),
        (2, ("BEAM_SESSION", [1]), 60),
        (0.02, ("CONTROL_POINT", [1]), 60),
        (2, ("RECORD",), 60),
        (61, ("PLAN_OVERVIEW",), 61),
        (10, ("FRACTION",), "do not agree"),
        (11, ("BEAM", [2]), "do not agree"),
        (20, ("BEAM", [2, 3]), 70),
        (2, ("BEAM", [1, 2, 3]), "do not agree"),
        (2, ("BEAM_SESSION", [3]), "lacks the dose of beam 3"),
        (60, ("BEAM",), "does not say which beams"),
    ],
)
def test_beams_of_50_and_10_gy_beside_another_dose(tmp_path, gy, label, outcome):
    save_dose(tmp_path / "a", 50 * ONES, "BEAM", [1])
    save_dose(tmp_path / "b", 10 * ONES, "BEAM", [2])
    save_dose(tmp_path / "c", gy * ONES, *label)
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            read_dose(tmp_path)
    else:
        assert np.allclose(read_dose(tmp_path).volume.data, outcome)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"DoseType": "ERROR"}, "DoseType ERROR"),
        ({"DoseType": "EFFECTIVE"}, "not parts of one"),
        ({"DoseUnits": "CODED"}, "DoseUnits CODED"),
        ({"DoseUnits": "RELATIVE"}, "not parts of one"),
        ({"DoseSummationType": "TOTAL"}, "DoseSummationType TOTAL"),
        ({"DoseGridScaling": None}, "lacks DoseGridScaling"),
        ({"DoseGridScaling": -0.001}, "must be above 0"),
        ({"PixelData": None}, "lacks PixelData"),
        ({"FrameOfReferenceUID": "1.3"}, "several plans"),
        ({"PixelSpacing": [2, 2]}, "different grids"),
        ({"GridFrameOffsetVector": list(range(2, 42, 4))}, "starts neither at 0"),
        ({"GridFrameOffsetVector": [0] * 10}, "in order"),
    ],
)
def test_a_beam_that_cannot_be_added_is_refused(tmp_path, changes, cause):
    save_dose(tmp_path / "a", DOSE, "BEAM", [1])
    save_dose(tmp_path / "b", DOSE, "BEAM", [2], **changes)
    with pytest.raises(InputError, match=cause):
        read_dose(tmp_path)


def test_a_file_of_dvhs_is_skipped_but_a_second_dose_of_the_plan_is_not(tmp_path):
    save_dose(tmp_path / "dvh", PixelData=None, Rows=None, DVHSequence=item(DVHType="CUMULATIVE"))
    with pytest.raises(InputError, match="only DVHs"):
        read_dose(tmp_path)
    save_dose(tmp_path / "plan")
    assert np.allclose(read_dose(tmp_path).volume.data, DOSE, atol=0.001)
    save_dose(tmp_path / "second")
    with pytest.raises(InputError, match="several doses"):
        read_dose(tmp_path)


def test_the_plan_in_a_folder_of_its_own_shows_a_missing_and_a_foreign_beam(tmp_path):
    save_plan(tmp_path / "RTPLAN" / "RP", {1: [1, 2, 3]})
    for beams, cause in (
        ((1, 2), r"lacks the dose of beam 3 \(Field 3\)"),
        ((3, 4), "beam 4, which its RTPLAN"),
    ):
        for beam in beams:
            save_dose(tmp_path / "RTDOSE" / str(beam), DOSE, "BEAM", [beam])
        with pytest.raises(InputError, match=cause):
            read_dose(tmp_path / "RTDOSE")


def test_a_fraction_group_without_a_number_is_not_added_to_its_own_beams(tmp_path):
    for beam, gy in (1, 50), (2, 10):
        save_dose(tmp_path / str(beam), gy * ONES, "BEAM", [beam], 2)
    total = dcmread(save_dose(tmp_path / "total", 60 * ONES, "FRACTION"))
    del total.ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence
    total.save_as(tmp_path / "total")
    assert np.allclose(read_dose(tmp_path).volume.data, 60)


def test_a_missing_plane_is_not_filled_in(tmp_path):
    save_planes(tmp_path / "RD", DOSE)
    (tmp_path / "RD-1").unlink()
    with pytest.raises(InputError, match="one is missing"):
        read_dose(tmp_path)


def test_a_real_plans_beams_count_once_beside_their_total_and_none_may_be_missing(data_dir, tmp_path):
    folder = shutil.copytree(
        data_dir / "radiotherapy" / "phantom", tmp_path / "plan", copy_function=shutil.copyfile
    )
    folder.chmod(0o700)
    dose, files = (
        read_dose(folder).volume.data,
        sorted(folder.glob("RD*"), key=lambda file: file.stat().st_size),
    )
    total = dcmread(files[-1])
    total.PixelData, total.DoseGridScaling = np.rint(1000 * dose.T).astype(np.uint16).tobytes(), 0.001
    total.save_as(files[-1])
    assert read_dose(folder).volume.data.max() == dose.max() == pytest.approx(17.2, abs=0.05)
    for file in files[-1], *folder.glob("RD*3611079142.dcm"):
        file.unlink()
    with pytest.raises(InputError, match=r"lacks the dose of beam 3 \(B3_electrons\)"):
        read_dose(folder)
