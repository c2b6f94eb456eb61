import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from jaxsct.report import Report
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.phantom import simulate_patient
from jaxsct.sct.synthetic import SyntheticCT


@pytest.fixture(scope="module")
def open_page():
    """Opens a file in Chromium. It has to work with no error and no request for another file."""
    chromium, faults = shutil.which("chromium") or shutil.which("chromium-browser"), []
    if chromium is None:
        pytest.skip("needs chromium")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

    def opened(path):
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
        page.goto(path.as_uri())
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        yield opened
        browser.close()
    assert not faults


@pytest.fixture
def pdf_text():
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")

    def text(pdf, option="-layout"):
        run = subprocess.run(["pdftotext", option, "-", "-"], input=pdf, capture_output=True, check=True)
        return run.stdout.decode()

    return text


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
def check_printed(thirty, pdf_text):
    """Asserts of a PDF of `thirty` that no row or column is lost and no picture leaves its caption."""

    def check(pdf):
        text, row = pdf_text(pdf), thirty[1].rows[0]
        assert len(row) == 19
        for half in row[1:10], row[10:]:
            assert " ".join(text.split()).count(" ".join(half)) == 31  # with the mean
        assert text.count("a-patient-") == 3 * 30 + 1 + 15  # the tables, the heading and the pictures
        for sheet in text.split("\f"):
            planes = len(re.findall("Axial|Coronal|Sagittal", sheet))
            assert sheet.count("MR (") == sheet.count("SD, 0 to 800") == planes

    return check
