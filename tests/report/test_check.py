import re
from dataclasses import replace

import numpy as np

from jaxsct.report.check import write_check
from jaxsct.sct import Patient, SyntheticCT
from jaxsct.sct.correlation import Correlation


def test_the_page_names_the_beams_to_avoid_the_cut_and_each_flags_place(tmp_path):
    """A block of water that the field of view cuts at the top, with an unsure patch below its left side."""
    body, affine = np.pad(np.ones((50, 50, 10), bool), [(5, 5), (5, 5), (5, 0)]), np.diag([4, 4, 4, 1.0])
    sd = np.where(body, 20.0, 0)
    sd[5:10, 22:38, 5:] = 400
    synthetic = SyntheticCT("<b>anna", affine, np.where(body, 0.0, -1000), sd, correlation=Correlation())
    synthetic = replace(synthetic, flags=("A <i>general flag.", Finding("A void.", place=(40, 40, 40))))
    synthetic = replace(synthetic, tissue_ml={"body": 1600, "bone": 0, "air": 0})
    cohort = {"body": (1000, 1200, 1400), "bone": (0, 10, 20), "air": (5, 6, 7)}
    write_check(tmp_path / "check.html", synthetic, Patient(body[..., None] * 1.0, affine, ("mr",)), cohort)
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    avoided = re.search("Beams from (.*) are clearly", page)[1].split(", ")
    assert "90°" in avoided and "270°" not in avoided
    assert "cuts the body at the top." in page and "<td>400.0</td><td>100%</td>" in page
    assert "body (more than any)" in page and "air (less than any)" in page and "bone</th>" in page
    assert re.findall('data-place="([^"]*)"', page) == ["[40, 40, 40]"]
    assert "<b>anna" not in page and "<i>" not in page and "This patient is flagged" in page
