import csv
import gc
import re
import weakref
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from jaxsct.report import Report, Table
from jaxsct.report.charts import calibration_chart
from jaxsct.report.scores import conclusions
from jaxsct.report.slices import palettes
from jaxsct.sct.metrics.voxel_sums import Spread

MARKUP = "<b>=1+1"
CLOSING = "</script><img src=x onerror=alert(1)>"
CENTRE_PIXEL = """canvas => [
    ...canvas.getContext('2d').getImageData(canvas.width / 2, canvas.height / 2, 1, 1).data
].slice(0, 3)"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, off_by, head):
    """The worst patient is a block whose CT rises by 10 HU with each axial slice, from -160."""
    ramp = np.broadcast_to(10 * np.arange(-16, 16, dtype=np.float32), head.ct.shape)
    block = replace(head, ct=ramp, mask=np.ones_like(head.mask))
    single = replace(head, mr=head.mr[:, 15:16], ct=head.ct[:, 15:16], mask=head.mask[:, 15:16])
    report = Report(3)
    report.add(*off_by(10, "=Zoë", single, sd=None, lower=None, upper=None))
    report.add(*off_by(500, MARKUP, block, flags=(CLOSING,)))
    report.add(*off_by(100, "anna"))
    folder = tmp_path_factory.mktemp("report")
    methods = Table("Methods", ["method", "mae"], [[MARKUP, 123.456]], MARKUP)
    report.write(folder, title=MARKUP, settings={"method": CLOSING, "classes": 8}, tables=[methods])
    return folder


@pytest.fixture(scope="module")
def opened(open_page, folder):
    return open_page(folder / "report.html")


@pytest.fixture
def page(opened):
    opened.set_viewport_size({"width": 1200, "height": 700})
    opened.select_option("#patient", index=0)
    return opened


def test_the_worst_patient_is_first_and_users_text_stays_text(page):
    expect(page.locator("#scores tbody button")).to_have_text([MARKUP, "anna", "=Zoë"])
    expect(page.locator("#scores td:nth-child(2)")).to_have_text(["500.0", "100.0", "10.0", "203.3", "260.8"])
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#flags li")).to_have_text([CLOSING])
    expect(page.locator("#settings dd").first).to_have_text(CLOSING)
    expect(page.locator("section").first.locator("tbody tr > *")).to_have_text([MARKUP, "123.5"])
    assert page.get_by_role("img", name="Calibration").evaluate("image => image.naturalWidth") > 400


def test_the_slider_and_the_windows_show_the_true_values(page):
    expect(page.locator("canvas")).to_have_count(15)
    axial = page.locator(".plane").first
    _, ct, _, error, sd = axial.locator("canvas").all()
    axial.locator("input").fill("22")
    expect(axial.locator("output")).to_contain_text("52 mm")
    assert ct.evaluate(CENTRE_PIXEL) == pytest.approx([255 * (60 + 1000) / 2500] * 3, abs=2)
    page.select_option("#window", "40 80")
    expect(axial.locator("figcaption").nth(1)).to_have_text("CT, 0 to 80 HU")
    assert ct.evaluate(CENTRE_PIXEL) == pytest.approx([255 * 60 / 80] * 3, abs=8)
    colours = palettes()
    assert error.evaluate(CENTRE_PIXEL) == pytest.approx(colours["RdBu_r"][192], abs=5)
    assert sd.evaluate(CENTRE_PIXEL) == pytest.approx(colours["magma"][64], abs=5)


def test_a_single_slice_without_uncertainty_shows_what_it_has(page):
    page.locator("#scores").get_by_role("button", name="=Zoë").press("Enter")
    expect(page.locator("#patient")).to_be_focused()
    expect(page.locator(".slider b")).to_have_text(["coronal"])
    expect(page.locator("canvas")).to_have_count(4)
    expect(page.locator("#flags li")).to_have_count(0)


def test_the_error_has_a_sign_leaves_out_what_is_not_scored_and_has_a_worst_slice(page):
    page.select_option("#patient", label="anna")
    axial = page.locator(".plane").first
    expect(axial.locator("figcaption").nth(3)).to_have_text("Error (sCT − CT), -1000 to 1000 HU")
    corner = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data].slice(0, 3)"
    assert axial.locator("canvas").nth(3).evaluate(corner) == [70, 70, 70]
    axial.locator("input").fill("0")
    expect(axial.locator("output")).to_have_text(re.compile(r"I \d+ mm$"))
    axial.get_by_role("button", name="Worst slice").click()
    expect(axial.locator("output")).to_contain_text("the slice of most error")


def test_after_going_back_the_pictures_are_of_the_patient_who_is_named(page, thirty):
    page.select_option("#patient", label="=Zoë")
    page.goto(thirty[0].as_uri())
    page.evaluate("setTimeout(() => history.back())")
    expect(page.locator("#shown")).to_have_text("=Zoë")
    expect(page.locator("#patient")).to_have_value("=Zoë")
    expect(page.locator(".whose")).to_have_text(["=Zoë"] * 4)


def test_in_a_narrow_window_names_stay_by_their_scores_and_sliders_stay_put(page):
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    name = page.locator("#scores tbody th").first
    before = name.bounding_box()["x"]
    assert (
        page.locator("#scores").evaluate("t => (t.parentNode.scrollLeft = 999, t.parentNode.scrollLeft)")
        > 100
    )
    assert name.bounding_box()["x"] == pytest.approx(before, abs=1)
    page.select_option("#patient", label="anna")
    axial, place = page.locator(".plane").first, "e => [e.offsetLeft, e.offsetTop, e.offsetWidth]"
    axial.locator("input").fill("0")
    expect(axial.locator("output")).to_have_text(re.compile(r"I \d+ mm$"))
    before = axial.locator("input").evaluate(place)
    axial.get_by_role("button").click()
    expect(axial.locator("output")).to_contain_text("most error")
    assert axial.locator("input").evaluate(place) == before


def test_a_printed_report_of_thirty_has_every_row_and_column_and_keeps_captions(
    open_page, thirty, check_printed
):
    page = open_page(thirty[0])
    expect(page.locator(".panels figcaption").last).to_contain_text("SD")
    check_printed(page.pdf(format="A4"))


def test_the_header_of_a_long_table_stays_in_view_while_keys_scroll_it(open_page, thirty):
    page = open_page(thirty[0])
    page.set_viewport_size({"width": 390, "height": 600})
    page.locator(".scroll").first.press("End")
    expect(page.locator("#scores tfoot")).to_be_in_viewport()
    expect(page.locator("#scores thead")).to_be_in_viewport()
    expect(page.locator("#scores tbody tr").nth(3)).not_to_be_in_viewport()


@pytest.mark.parametrize(
    ("overall", "bone", "said"),
    [
        (0.88, 0.47, "only 47% of true bone, so they cannot be"),
        (0.9, 0.86, "can be trusted for patients like these (the limits are 85% to 95%"),
        (0.7, 0.6, "too narrow"),
    ],
)
def test_a_sentence_says_whether_the_intervals_hold(overall, bone, said):
    means = {"mae": 60, "me": -9, "bone_mass": 0.42, "coverage": overall, "coverage_bone": bone}
    first, mass, intervals = conclusions(means, {"water": {"mae": 104}}, 6)
    assert "104 for water" in first and "42% of the true bone mass" in mass and said in intervals


def test_patients_who_were_trained_on_are_marked_and_left_out_of_the_means(off_by):
    report = Report(10_000)
    report.add(*off_by(10, "seen", trained_on=True))
    assert "too good" in report.conclusions()[0]
    report.add(*off_by(70, "new"))
    assert [row[:2] for row in report.table().rows[:3]] == [
        ["new", "70.0"],
        ["seen (trained on)", "10.0"],
        ["mean", "70.0"],
    ]


def test_the_csv_files_hold_every_score(folder):
    with (folder / "metrics.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:4] == ["patient", "mae", "psnr", "ssim"]
    found = [(row["patient"], float(row["mae"]), row["coverage"]) for row in rows]
    assert found == [("'=Zoë", 10, ""), (MARKUP, 500, "0.0"), ("anna", 100, "1.0")]
    with (folder / "error_by_hu.csv").open(encoding="utf-8") as file:
        bins = [[float(cell) for cell in row[1:]] for row in csv.reader(file) if row[0] == MARKUP]
    slices = {-200: 7, -100: 10, 0: 10, 100: 5}
    assert bins == [[above, above + 100, count * 32**2, 500, 500] for above, count in slices.items()]


def test_the_calibration_curve_of_normal_errors_is_the_diagonal():
    truth = np.random.default_rng(0).normal(0, 50, 20_000)
    curve, point = calibration_chart(Spread.of(truth, 0 * truth, 0 * truth + 50), {"coverage": 0.5}).curves
    assert curve.y == pytest.approx(curve.x, abs=0.01) and (point.x, point.y) == (0.9, 0.5)


def test_a_report_keeps_no_volume(off_by):
    synthetic, patient = off_by(10)
    estimate, report = weakref.ref(synthetic.estimate), Report(1)
    report.add(synthetic, patient)
    del synthetic
    gc.collect()
    assert estimate() is None and len(report) == 1
