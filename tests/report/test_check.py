import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import colormaps

from jaxsct.report.check import write_check
from jaxsct.report.planes import Views
from jaxsct.report.sections import COLOUR_MAPS, Sections, palette
from jaxsct.sct import Patient, SyntheticCT
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.guard import Flag
from jaxsct.volumes.grids import Volume


def test_the_page_names_the_beams_to_avoid_the_cut_and_each_flags_place(tmp_path):
    """A block of water that the field of view cuts at the top, with an unsure patch below its left side."""
    body, affine = np.pad(np.ones((50, 50, 10), bool), [(5, 5), (5, 5), (5, 0)]), np.diag([4, 4, 4, 1.0])
    sd = np.where(body, 20.0, 0)
    sd[5:10, 22:38, 5:] = 400
    synthetic = SyntheticCT("<b>anna", affine, np.where(body, 0.0, -1000), sd, correlation=Correlation())
    synthetic = replace(synthetic, flags=("A <i>general flag.", Flag("A void.", (40, 40, 40))))
    synthetic = replace(synthetic, tissue_ml={"body": 1600, "bone": 0, "air": 0})
    cohort = {"body": (1000, 1200, 1400), "bone": (0, 10, 20), "air": (5, 6, 7)}
    write_check(tmp_path / "check.html", synthetic, Patient(body[..., None] * 1.0, affine, ("mr",)), cohort)
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    avoided = re.search("Beams from (.*) are clearly", page)[1].split(", ")
    assert "90°" in avoided and "270°" not in avoided
    assert "cuts the body at the top." in page and "<td>400.0</td><td>100%</td>" in page
    assert "body (more than any)" in page and "air (less than any)" in page and "bone</th>" in page
    assert re.findall('<img alt="([^"]*)"', page) == ["The sCT on the MR", "The 90% band on range", "Flag 2"]
    assert "<b>anna" not in page and "<i>" not in page and "This patient is flagged" in page


@pytest.mark.parametrize("name", COLOUR_MAPS)
def test_the_colours_are_those_of_the_other_figures(name):
    np.testing.assert_allclose(palette(name), 255 * colormaps[name](np.arange(256))[:, :3], atol=13)


def test_an_outline_lies_where_the_level_is_crossed_with_the_patients_right_on_the_left():
    ramp = np.broadcast_to(np.arange(40.0)[:, None, None], (40, 40, 1))
    views = Views.around(Volume(ramp >= 0, np.eye(4)), {"MR": 0 * ramp})
    sections = Sections(views, (0, 0, 0), [("MR", "")])
    sections.outline(0, ramp, 29.5, "red", "a quarter of the way from the right")
    picture = np.asarray(sections.finished(""))
    row = picture[len(picture) // 2]
    panel, line = np.flatnonzero(row[:, 1] == 0), np.flatnonzero(row[:, 0] > row[:, 1])
    assert (line.mean() - panel[0]) / np.ptp(panel) == pytest.approx(0.25, abs=0.004) and len(line) < 4
