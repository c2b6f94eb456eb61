import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from jaxsct.report import Report
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.phantom import simulate_patient
from jaxsct.sct.synthetic import SyntheticCT


@pytest.fixture(scope="session")
def head():
    return simulate_patient(0, size=32)


@pytest.fixture(scope="session")
def off_by(head):
    """`off_by(hu, name)` gives a synthetic CT that is too high by that much everywhere, and its patient."""

    def make(hu, name="anna", patient=head, **fields):
        estimate, sd = patient.ct + hu, np.full_like(patient.ct, 200)
        synthetic = SyntheticCT(name, patient.affine, estimate, sd, estimate - sd, estimate + sd)
        return replace(synthetic, **fields), replace(patient, name=name)

    return make


@pytest.fixture(scope="session")
def thirty(tmp_path_factory, off_by, head):
    """The page and the table of thirty patients with long names and equal scores."""
    report = Report(10_000)
    report.add(*off_by(10, correlation=Correlation()))
    (entry,) = report._entries
    report._entries = [entry._replace(name=f"a-patient-with-a-long-name-{number:02}") for number in range(30)]
    return report.write(tmp_path_factory.mktemp("thirty")), report.table()


@pytest.fixture
def check_printed(thirty):
    """Asserts of a PDF of `thirty` that no row or column is lost and no picture leaves its caption."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")

    def check(pdf):
        run = subprocess.run(["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True, check=True)
        text, row = run.stdout.decode(), thirty[1].rows[0]
        assert len(row) == 19
        for half in row[1:10], row[10:]:
            assert " ".join(text.split()).count(" ".join(half)) == 31  # with the mean
        assert text.count("a-patient-") == 2 * 30 + 1 + 15  # the tables, the heading and the pictures
        for sheet in text.split("\f"):
            planes = len(re.findall("Axial|Coronal|Sagittal", sheet))
            assert sheet.count("MR (") == sheet.count("SD, 0 to 800") == planes

    return check
