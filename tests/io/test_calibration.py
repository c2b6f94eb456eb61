import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsct import InputError
from jaxsct.io import read_calibration

POINTS = [[-1000, 0.001], [-480, 0.49], [0, 1], [230, 1.117], [1250, 1.695]]
ROWS = "-1000,0.001\n-480,0.49\n0,1\n230,1.117\n1250,1.695\n"
CLEAN = "HU,RED\n" + ROWS


def columns(header, template, points=POINTS):
    return "\n".join([header, *(template.format(hu=hu, red=red, mass=1.05 * red) for hu, red in points)])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        ROWS.replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250").replace("-1000", "-1.000"),
        CLEAN.replace("1250", '"1,250"').replace("-", "−"),
        f"Scanner 2 at 120 kVp\n\n{CLEAN}\nMeasured in May\n",
        columns("Relative electron density,CT number (HU)", "{red},{hu}", POINTS[::-1]),
        columns("Insert\tMass density (g/cm3)\tHU\tHU SD\tρe,w", "Bone 30%\t{mass}\t{hu}\t9\t{red}"),
        columns("", "{red}\t{hu}"),
        columns("hu,ED", "{hu:.3f},{red:.4e}"),
        columns("HU,Rel. el. density (unitless)", "{hu},{red}"),
        columns("HU,ED (rel. to H2O)", "{hu},{red}"),
        columns("HU,SPR,RED", "{hu},{mass},{red}"),
        "# HU, RED\n" + ROWS.replace("0,1\n", "# 100,9\n0,1\n"),
        "Relative electron density at 120 kVp\n" + ROWS,
        CLEAN.replace("230", "HU,RED\n230"),
    ],
)
def test_same_table_however_it_is_saved(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(read_calibration(tmp_path / "table.csv"), POINTS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("HU,Mass density (g/cm3)\n" + ROWS, "no column is electron density"),
        (
            columns("HU 80 kV,HU 120 kV,RED", "{hu},{hu},{red}"),
            "keep only one of the columns HU 80 kV, HU 120 kV",
        ),
        (columns("HU,RED", "{hu},{red}", [[hu + 1000, red] for hu, red in POINTS]), "must run from air"),
        (columns("HU,RED", "{hu},{red}", [[hu, 3.34 * red] for hu, red in POINTS]), "a density of 3.34"),
        (CLEAN.replace("1.117", "11.17"), r"rise steadily.*11\.17 at 230 HU"),
        (CLEAN.replace("1.117", ""), "line 5: expected HU and a density"),
        (CLEAN.replace("1250", "1,250"), "line 6: expected HU and a density"),
        ("", "no columns of HU"),
        (CLEAN + "HU,SPR\n" + ROWS.replace("1.117", "1.1"), "line 7: a second table"),
        (CLEAN + "80 kVp\n" + CLEAN.replace("230", "290"), "line 9: a second table"),
        ("kVp,HU,RED\n80,-1000,0\n140,-1000,0\n80,1900,1.695\n140,1100,1.695", "line 3: a second table"),
        ("Electron density phantom\n" + ROWS, "expected the titles HU and RED"),
        ("Proton calibration curve\n" + ROWS, "expected the titles HU and RED"),
        ("HU,Density (electron density phantom)\n" + ROWS, "no column is electron density"),
        ("HU,rho (Electron MC)\n" + ROWS, "no column is electron density"),
        ("HU,Density (red curve)\n" + ROWS, "no column is electron density"),
        ("Stopping powers\n" + ROWS, "expected the titles HU and RED"),
        ("x,y\n" + ROWS, "expected the titles HU and RED"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=rf"table\.csv.*{cause}"):
        read_calibration(tmp_path / "table.csv")


@pytest.mark.parametrize("title", ["SPR", "RSP", "MD", "Density", "Relative density", "rho", "Dichte"])
@pytest.mark.parametrize("line", ["HU,{}", "# HU,{}", "CT number,{}"])
def test_a_column_that_does_not_say_electrons_is_refused(tmp_path, line, title):
    (tmp_path / "table.csv").write_text(f"{line.format(title)}\n{ROWS}")
    with pytest.raises(InputError, match=f"no column is electron density.*{title}"):
        read_calibration(tmp_path / "table.csv")


@settings(max_examples=150)
@given(
    hu=st.sampled_from(["HU", "CT number", "Hounsfield units", "CT# (HU)", "Mean HU"]),
    red=st.sampled_from([None, "RED", "rED", "Rel. electron density", "Densité électronique", "e-density"]),
    others=st.lists(st.sampled_from(["SPR", "RSP", "MD", "Density", "Mass density", "HU SD"]), unique=True),
    marks=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    above=st.sampled_from(["", "# ", "Scanner A\n\n", "# Measured in May\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    random=st.randoms(),
)
def test_only_the_column_of_electrons_is_ever_read(
    tmp_path_factory, hu, red, others, marks, above, encoding, newline, random
):
    table = {title: [round(1.05 * each, 4) for _, each in POINTS] for title in others or ["SPR"]}
    table |= dict(zip([hu, red], zip(*POINTS, strict=True), strict=True))
    titles = random.sample([title for title in table if title], len(table) - (not red))
    rows = [[str(table[title][row]).replace(".", marks[1]) for title in titles] for row in range(5)]
    text = above + "\n".join(map(marks[0].join, [titles, *random.sample(rows, 5)]))
    (path := tmp_path_factory.mktemp("table") / "table.csv").write_text(text, encoding, newline=newline)
    if red:
        np.testing.assert_array_equal(read_calibration(path), POINTS)
    else:
        with pytest.raises(InputError, match="no column is electron density"):
            read_calibration(path)
