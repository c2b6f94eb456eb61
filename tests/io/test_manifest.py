import csv
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsct import InputError, InputWarning
from jaxsct.io import read_cohort
from tests.io.scanner import save_nifti, save_series, small_patient

MR, CT, MASK = small_patient()
CLEAN = "patient,mr_t1,ct,mask\n007,scans/Åsa,scans/a b.nii,scans/m.nii\nZoë,scans/t1.nii,scans/a b.nii,\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manifest")
    save_series(folder / "scans/Åsa", MR[..., 0])
    for name, data in ("t1", MR[..., 1]), ("a b", CT), ("m", MASK):
        save_nifti(folder / f"scans/{name}.nii", data)
    return folder


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"Cohort of 2026,,,\n\n{CLEAN},,,\n".encode("utf-8-sig"),
        CLEAN.replace("/", "\\").replace(",", ", ").replace(", \n", ", N/A\n").encode(),
        CLEAN.replace("patient,mr_t1,ct,mask", '"Patient ID",MR T1,CT file,Mask,Notes').encode(),
    ],
)
def test_same_cohort_however_it_is_saved(home, content):
    (home / "list.csv").write_bytes(content)
    first, second = cohort = read_cohort(home / "list.csv")
    assert (cohort.names, cohort.channels) == (("007", "Zoë"), ("mr_t1",))
    np.testing.assert_array_equal(np.concatenate([first.mr, second.mr], -1), MR)
    np.testing.assert_array_equal(second.ct, CT)
    np.testing.assert_array_equal(first.mask, MASK)
    assert second.mask is None
    assert home / "list.csv" in cohort.files


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Zoë", "007", "lines 2 and 3 are both patient 007"),
        ("Zoë", "../up", r"line 3: '\.\./up' cannot be the name"),
        ("Zoë", "Doe, Zoë,x", "line 3 has 5 cells under 4 titles"),
        ("t1.nii", "t2.nii", r"patient Zoë: .*t2\.nii does not exist"),
        (",mask", ",body", "the column 'body' lists images"),
        (",mask", ",CT", "two columns are named ct"),
        *(
            ("patient", title, f"pseudonyms; the titles are {title}")
            for title in ("MRN", "Name", "Patient name")
        ),
        ("mr_t1", "t1", "needs a header such as"),
    ],
)
def test_refusals_name_the_cause(home, old, new, cause):
    (home / "bad.csv").write_text(CLEAN.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=cause):
        read_cohort(home / "bad.csv")


@pytest.mark.parametrize("name", ["赌脸斑谅赌", "Ωμέγα", "<b>=1+1"])
def test_names_stay_as_they_are(home, name):
    (home / "names.csv").write_text(CLEAN.replace("Zoë", name).replace("Åsa", "t1.nii"), encoding="utf-8")
    assert read_cohort(home / "names.csv").names == ("007", name)


COLUMNS = {"patient": ["007", "Zoë"], "mr_t1": ["scans/Åsa", "scans/t1.nii"], "ct": ["scans/a b.nii"] * 2}
NOTES = {
    "Name": ["Doe, Jane", "Roe; Rita"],
    "Patient name": ["Doe^Jane", ""],
    "MRN": ["4711", "4712"],
    "PatientID": ["A4711", "A4712"],
    "MR date": ["01/02/2024", "3-Feb-2024"],
    "mr_year": ["2024", "n/a"],
    "CT date": ["", "2024-02-01"],
    "Site": ["scans", "."],
    "Comment": ["~5 mm shift", 'said "ouch" ' * 40],
}


def save(path, columns, separator=",", encoding="utf-8", quoting=csv.QUOTE_MINIMAL):
    with path.open("w", encoding=encoding, newline="") as file:
        rows = [columns, *zip(*columns.values(), strict=True)]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    return path


@settings(max_examples=60)
@given(
    notes=st.sets(st.sampled_from(sorted(NOTES))),
    case=st.sampled_from([str, str.upper, str.title]),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    random=st.randoms(),
)
def test_notes_and_real_names_change_nothing(home, notes, case, separator, encoding, quoting, random):
    columns = [*COLUMNS.items(), *((title, NOTES[title]) for title in sorted(notes))]
    columns = {case(title): cells for title, cells in random.sample(columns, len(columns))}
    with warnings.catch_warnings(action="error"):
        cohort = read_cohort(save(home / "any.csv", columns, separator, encoding, quoting))
    assert (cohort.names, cohort.channels) == (("007", "Zoë"), ("mr_t1",))
    assert [patient.find("ct") for patient in cohort.patients] == [home / "scans/a b.nii"] * 2


@pytest.mark.parametrize("title", ["Name", "MRN"])
def test_a_real_name_before_the_code_reaches_no_output(home, title):
    images = {role: COLUMNS[role] for role in ("mr_t1", "ct")}
    for code in "patient", "Subject ID":
        path = save(home / "named.csv", {title: NOTES[title], code: COLUMNS["patient"]} | images)
        assert read_cohort(path).names == ("007", "Zoë")
    for first, second in (title, "Alias"), ("Patient ID", "Study number"), ("Patient", "Pseudonym"):
        columns = {first: NOTES[title], second: "ab"}
        with pytest.raises(InputError, match=f"pseudonyms; the titles are {', '.join(columns)}"):
            read_cohort(save(home / "named.csv", columns | images))


@pytest.mark.parametrize("code", ["patient", "Subject", "Patient ID"])
def test_notes_that_differ_between_patients_are_no_pseudonyms(home, code):
    notes = {"Age": [61, 47], "Sex": "FM", "Scanner": ["Aera", "Sola"], "Anonymised": ["yes", "no"]}
    columns = {code if title == "patient" else title: cells for title, cells in COLUMNS.items()}
    assert read_cohort(save(home / "notes.csv", notes | columns)).names == ("007", "Zoë")


@pytest.mark.parametrize(
    ("title", "cells", "cause"),
    [
        ("T2", ["scans/Åsa", "scans/Åsa"], "the column 'T2' lists images"),
        ("body", ["", "scans/m.nii"], "the column 'body' lists images"),
        ("MR T2", ["lost/1", "lost/2"], "lost/1 does not exist"),
        ("mr_t2", ["T2_TSE", "T2_TSE"], "T2_TSE does not exist"),
        ("registration", ["a.tfm", "b.tfm"], "name it ct, mask, transform"),
    ],
)
def test_no_column_of_images_is_dropped(home, title, cells, cause):
    with pytest.raises(InputError, match=cause):
        read_cohort(save(home / "more.csv", COLUMNS | {title: cells}))


def test_words_under_the_title_of_a_channel_are_named_as_notes(home):
    with pytest.warns(InputWarning, match="'MR scanner' lists no images"):
        cohort = read_cohort(save(home / "more.csv", COLUMNS | {"MR scanner": ["Aera", "Ingenia"]}))
    assert cohort.channels == ("mr_t1",)
