"""All of a series is read, each frame once, and only with the same patient's other series."""

import shutil

import numpy as np
import pydicom
import pytest

from jaxsct import InputError
from jaxsct.io import read_cohort, read_volume
from tests.io.scanner import item, save_enhanced, save_series, small_patient

pytestmark = pytest.mark.filterwarnings("error::jaxsct.InputWarning")
MR, CT, _ = small_patient()


def move(files, folder, chosen):
    folder.mkdir(parents=True)
    for (depth, echo), path in files.items():
        if chosen(depth, echo):
            path.rename(folder / path.name)


def at(milliseconds):
    def describe(group, _):
        group.MREchoSequence = item(EffectiveEchoTime=milliseconds)

    return describe


@pytest.mark.parametrize("chosen", [lambda k, _: k > 3, lambda k, _: k % 2], ids=["halves", "alternate"])
@pytest.mark.parametrize("names", ["a b c d", "mr disc2/1 ct disc2/2", "mr_t1 mr_t1_copy CT ct_rest"])
def test_a_series_in_two_folders_is_read_whole(tmp_path, names, chosen):
    first, second, third, fourth = (tmp_path / "anna" / name for name in names.split())
    move(save_series(first, MR), second, chosen)
    move(save_series(third, CT, modality="CT"), fourth, chosen)
    (tmp_path / "list.csv").write_text(f"patient,mr,ct\nanna,anna/{first.name},anna/{third.name}\n")
    for given in tmp_path, tmp_path / "anna", tmp_path / "list.csv":
        (patient,) = read_cohort(given)
        np.testing.assert_array_equal(patient.mr, MR)
        np.testing.assert_array_equal(patient.ct, CT)


@pytest.mark.parametrize(("names", "channels"), [("a b", "mr_1 mr_2"), ("mr_in mr_out", "mr_in mr_out")])
def test_the_echoes_of_a_series_in_two_folders_are_each_one_channel(tmp_path, names, channels):
    first, second = (tmp_path / "anna" / name for name in names.split())
    move(save_series(first, MR), second, lambda _, echo: echo)
    (patient,) = read_cohort(tmp_path / "anna", ct=False)
    assert patient.channels == tuple(channels.split())
    np.testing.assert_array_equal(patient.mr, MR)


@pytest.mark.parametrize("uids", [("1.5", "1.5"), ("1.5", "1.6")], ids=["one series", "two"])
def test_an_enhanced_file_for_each_echo(tmp_path, uids):
    for echo, name in enumerate(["b.dcm", "a.dcm"]):
        tags = {"SeriesInstanceUID": uids[echo], "SeriesDescription": "ute"}
        path = save_enhanced(tmp_path / "anna/1" / name, MR[..., echo], describe=at(1.0 + echo), **tags)
    (tmp_path / "list.csv").write_text("patient,mr_1,mr_2\nanna,anna/1/b.dcm,anna/1/a.dcm\n")
    for given in tmp_path, tmp_path / "list.csv":
        (patient,) = read_cohort(given, ct=False)
        assert patient.channels == ("mr_1", "mr_2")
        np.testing.assert_array_equal(patient.mr, MR)
    np.testing.assert_array_equal(read_volume(path).data, MR if uids[0] == uids[1] else MR[..., 1])


def test_the_magnitude_of_an_enhanced_file_is_the_channel(tmp_path):
    def describe(group, echo):
        at(5.0)(group, echo)
        kind = ["ORIGINAL", "PRIMARY", "T1", "NONE"]
        part = ["PHASE", "MAGNITUDE"][echo]
        group.MRImageFrameTypeSequence = item(FrameType=kind, ComplexImageComponent=part)

    np.testing.assert_array_equal(
        read_volume(save_enhanced(tmp_path / "a", MR, describe=describe)).data, MR[..., 1]
    )


@pytest.mark.parametrize("phase", [["P", "ND"], ["PHASE MAP", "P", "FFE"], ["R_FFE", "R", "FFE"], "GE"])
@pytest.mark.parametrize("uid", ["1.5", "1.6"], ids=["one series", "two"])
def test_the_magnitude_of_classic_files_is_the_channel(tmp_path, phase, uid):
    kind = ["ORIGINAL", "PRIMARY"]
    save_series(tmp_path / "b", MR[..., 0], SeriesInstanceUID="1.5", ImageType=[*kind, "M"])
    tags = {"Manufacturer": "GE MEDICAL SYSTEMS"} if phase == "GE" else {"ImageType": kind + phase}
    for path in save_series(tmp_path / "a", MR[..., 1], SeriesInstanceUID=uid, **tags).values():
        image = pydicom.dcmread(path)
        image.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 1)
        image.save_as(path)
    np.testing.assert_array_equal(read_cohort(tmp_path, ct=False)[0].mr, MR[..., :1])


@pytest.mark.parametrize("told_by", ["private type", "index"])
def test_several_image_types_in_one_file_are_all_kept(tmp_path, told_by):
    def describe(group, echo):
        at(0.0)(group, echo)
        if told_by == "index":
            group.FrameContentSequence = item(DimensionIndexValues=[1, 1 + echo])
        else:
            own = item(ImageType=["DERIVED", "PRIMARY", "FW"[echo], "FW"[echo], "DERIVED"])
            group.private_block(0x2005, "Philips MR Imaging DD 005", create=True)
            group.add_new(0x2005140F, "SQ", own)

    np.testing.assert_array_equal(read_volume(save_enhanced(tmp_path / "a", MR, describe=describe)).data, MR)


def test_only_equal_pixels_make_a_copy(tmp_path):
    tags = {"SeriesInstanceUID": "1.5", "SOPInstanceUID": "1.5.1"}
    files = save_series(tmp_path, MR[..., 0], prefix="A", **tags)
    shutil.copy(files[1, 0], tmp_path / "copy")
    save_series(tmp_path / "sent again", MR[..., 0], compress=True, SeriesInstanceUID="1.5")
    np.testing.assert_array_equal(read_volume(tmp_path).data, MR[..., 0])
    save_series(tmp_path / "then", MR[..., 1], **tags)
    with pytest.raises(InputError, match="missing or repeated"):  # the blank end slices are alike in both
        read_volume(tmp_path)
    shutil.rmtree(tmp_path / "then")
    save_series(tmp_path / "then", MR[..., 1] + 1, **tags)
    np.testing.assert_array_equal(read_volume(tmp_path).data, MR + np.arange(2))


KNOWN = {"PatientBirthDate": "19700101", "PatientSex": "F"}


@pytest.mark.parametrize("folders", [("mr_t1", "ct"), ("1", "2")], ids=["named", "sorted by headers"])
@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PatientID": "4712"}, "PatientIDs"),
        ({"PatientBirthDate": "19710101"}, "birth dates"),
        ({"PatientSex": "M"}, "sexes"),
        ({"PatientID": "", "PatientName": "Roe^Rita"}, "names"),
    ],
)
def test_two_people_are_paired_only_by_a_manifest(cli, tmp_path, folders, tags, cause):
    mr, ct = (tmp_path / "raw/anna" / name for name in folders)
    save_series(mr, MR[..., 0], SeriesDescription="T1", **KNOWN)
    save_series(ct, CT, modality="CT", SeriesDescription="Plan", **KNOWN | tags)
    with pytest.raises(InputError, match=f"MR series 'T1'.*CT series 'Plan'.*different {cause}"):
        read_cohort(tmp_path / "raw")
    run = cli("prepare", tmp_path / "raw", "--out", tmp_path / "out")
    assert run.status == 1 and f"different {cause}" in run.err
    (tmp_path / "list.csv").write_text(f"patient,mr,ct\nanna,{mr},{ct}\n")
    np.testing.assert_array_equal(read_cohort(tmp_path / "list.csv")[0].ct, CT)


def test_blanks_and_a_changed_name_do_not_part_a_patient(tmp_path):
    save_series(tmp_path / "mr", MR, **KNOWN)
    save_series(tmp_path / "ct", CT, modality="CT", PatientSex="O", PatientName="Roe^Rita")
    np.testing.assert_array_equal(read_cohort(tmp_path)[0].ct, CT)


def test_two_people_s_channels_are_refused_for_prediction_too(tmp_path):
    save_series(tmp_path / "anna/mr_t1", MR[..., 0])
    save_series(tmp_path / "anna/mr_t2", MR[..., 1], PatientID="4712")
    with pytest.raises(InputError, match=r"mr_t1.*mr_t2.*different PatientIDs"):
        read_cohort(tmp_path, ct=False)[0]


@pytest.mark.parametrize("tag", ["FrameOfReferenceUID", "StudyInstanceUID"])
def test_channels_of_two_examinations_are_not_combined_unchecked(tmp_path, tag):
    save_series(tmp_path / "anna/mr_t1", MR[..., 0])
    save_series(tmp_path / "anna/mr_t2", MR[..., 1], **{tag: "1.9"})
    with pytest.raises(InputError, match=r"mr_t1.*mr_t2.*different examinations"):
        read_cohort(tmp_path, ct=False)[0]
