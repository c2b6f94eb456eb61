import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from jaxsct.core.findings import Finding
from jaxsct.report.angles import advise_on_angles
from jaxsct.report.check import Heading, write_check
from jaxsct.sct import Patient, Scan, SyntheticCT
from jaxsct.sct.correlation import Correlation

MARKUP = "</script><b>PTV"
HEADING = Heading("MRN-0042", "<i>Doe, Jane", "series 7", "FFS", "pelvis-model", "2027-03-04")
BRIGHTEST = """canvas => {
    const reds = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
        .filter((_, at) => at % 4 == 0);
    const bright = [...reds.keys()].filter(at => reds[at] > 130);
    const mean = values => values.reduce((sum, each) => sum + each, 0) / values.length;
    return [mean(bright.map(at => at % canvas.width)), mean(bright.map(at => Math.floor(at / canvas.width)))];
}"""
BOX = "path => { const box = path.getBBox(); return [box.x, box.y, box.width, box.height]; }"


@pytest.fixture(scope="module")
def block():
    """Simulated water in voxels of 4 mm, with a bone, an unsure left side, and a front behind zeros."""
    body, affine = np.pad(np.ones((50, 50, 20), bool), 5), np.diag([4, 4, 4, 1.0])
    mr = np.where(body, 100.0, 2)
    mr[:, 50:], body[:, 50:] = 0, False
    hu, sd = np.where(body, 0.0, -1000), np.where(body, 20.0, 0)
    hu[40:44, 10:16, 8:10], sd[5:10, 22:38, 5:25] = 1000, 400
    flags = "A <i>general flag.", Finding("A void.", "Look for an implant.", (80, 120, 88))
    synthetic = SyntheticCT("<b>anna", affine, hu, sd, flags=flags, correlation=Correlation())
    tissue_ml = {"body": 1600, "bone": 0, "air": 0}
    return replace(synthetic, tissue_ml=tissue_ml), Patient(mr[..., None], affine, ("mr",))


@pytest.fixture(scope="module")
def path(tmp_path_factory, block):
    path, nothing = tmp_path_factory.mktemp("check") / "check.html", np.zeros(block[0].sd.shape, bool)
    target = nothing.copy()
    target[36:44, 10:16, 8:10] = True
    cohort = {"body": (1000, 1200, 1400), "bone": (0, 10, 20), "air": (5, 6, 7)}
    write_check(path, *block, cohort, heading=HEADING, contours={MARKUP: target, "Elsewhere": nothing})
    return path


@pytest.fixture
def page(open_page, path):
    page = open_page(path)
    expect(page.locator(".panels figcaption").last).to_contain_text("SD")
    yield page
    page.close()


@pytest.mark.parametrize(
    ("position", "front", "left"),
    [
        ("HFS", 0, 90),
        ("FFS", 0, 270),
        ("HFP", 180, 270),
        ("FFP", 180, 90),
        ("HFDR", 270, 0),
        ("HFDL", 90, 180),
        ("FFDR", 90, 0),
        ("FFDL", 270, 180),
        ("", 0, 90),
    ],
)
def test_angles_follow_the_position_and_those_through_a_cut_are_unusable(block, position, front, left):
    table, marks, sentences = advise_on_angles(block[0], Scan.of(block[1]).cuts, position)
    marked = dict(zip(range(0, 360, 15), marks, strict=True))
    unusable = {angle for angle, mark in marked.items() if mark == "unusable"}
    assert unusable == {(front + turn) % 360 for turn in range(-75, 90, 15)}
    assert marked[left] == "wide" and marked[(left + 180) % 360] == ""
    assert table.rows[left // 15][1] == "left" and float(table.rows[front // 15][4]) == pytest.approx(
        160, 0.1
    )
    assert not unusable & set(map(int, re.findall(r"(\d+)°", sentences[2])))
    assert ("not known" in sentences[0]) == (position == "")


def test_the_page_states_the_cut_the_structures_and_the_remedy_and_users_text_stays_text(page):
    area = re.search(r"at the\s+front \((\d+)\scm²\)\.", page.locator("#cuts").inner_text())[1]
    assert float(area) == pytest.approx(20 * 8, rel=0.1)
    expect(page.locator("#conclusions")).to_contain_text("from 0° to 75°, 285° to 345° are unusable")
    rows = page.locator("section").first.locator("tbody tr")
    expect(rows.first.locator("> *")).to_have_text([MARKUP, "6.1", "500", "50", "0", "20", "0"])
    expect(rows.last.locator("> *")).to_have_text(["Elsewhere", "0.0", *"–––––"])
    expect(page.locator("#flags li").first).to_have_text("A <i>general flag.")
    expect(page.locator("#flags li").last).to_contain_text("What to do: Look for an implant.")
    expect(page.locator("h1")).to_have_text("Synthetic CT of <b>anna")
    expect(page.locator("body")).to_contain_text("body (more than any)")


def test_each_plane_opens_on_the_bone_and_outlines_it_where_it_lies(page):
    boxes = [16, 44, 4, 6], [16, 20, 4, 2], [44, 20, 6, 2]  # with the right, the front and the head first
    for plane, (x, y, width, height) in zip(page.locator(".plane").all(), boxes, strict=True):
        assert plane.locator("path[stroke=orange]").evaluate(BOX) == [x, y, width, height]
        middle = plane.locator("canvas").nth(1).evaluate(BRIGHTEST)
        assert middle == pytest.approx([x + (width - 1) / 2, y + (height - 1) / 2], abs=0.3)
    assert page.locator(".plane path").nth(3).evaluate(BOX) == [16, 44, 8, 6]
    assert [each.get_attribute("max") for each in page.get_by_role("slider").all()] == ["29", "59", "59"]


def test_the_keyboard_alone_reaches_a_flag_its_slices_the_window_and_the_outlines(page):
    where, keys = page.locator("output"), page.keyboard
    keys.press("Tab")
    keys.press("Enter")
    expect(where).to_have_text(["S 88 mm", "A 120 mm", "R 80 mm"])
    expect(page.locator(".plane .picture i").first).to_be_in_viewport()
    keys.press("ArrowRight")
    expect(where.first).to_have_text("S 92 mm")
    expect(page.locator(".plane .picture i").first).to_be_hidden()
    for key in "Shift+Tab", "Shift+Tab", "Space":
        keys.press(key)
    expect(page.locator(".plane").first.locator("figure").first.locator("path")).to_have_count(4)
    for key in *["Shift+Tab"] * 4, "ArrowDown":
        keys.press(key)
    expect(page.locator(".plane figcaption").nth(1)).to_have_text("sCT, -500 to 1300 HU")


def test_a_click_moves_the_other_planes_and_then_the_wheel_goes_through_slices(page):
    picture = page.locator(".plane .picture").first
    side = picture.bounding_box()["width"]
    picture.click(position={"x": side * 10.5 / 60, "y": side * 20.5 / 60})
    expect(page.locator("output")).to_have_text(["S 32 mm", "A 156 mm", "R 196 mm"])
    page.mouse.wheel(0, 100)
    expect(page.locator("output").first).to_have_text("S 28 mm")


def test_at_390_px_nothing_overflows_and_no_label_is_small(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    sizes = "all => all.map(each => parseFloat(getComputedStyle(each).fontSize))"
    assert min(page.locator("body *:visible").evaluate_all(sizes)) >= 11
    assert page.locator(".plane .picture").first.bounding_box()["width"] > 350


def test_every_printed_sheet_names_the_patient_and_each_flag_has_its_pictures(page, pdf_text):
    pdf = page.pdf(format="A4")
    *sheets, _ = pdf_text(pdf).split("\f")
    assert len(sheets) == 3
    for sheet in sheets:
        assert all(each in sheet for each in HEADING) and "flagged" in sheet
    assert "coronal, A 120 mm" in sheets[0] and sheets[1].count("SD, 0 to 800") == 3
    assert sheets[2].count("unusable") == 11 and "Show the place" not in sheets[0]
    words = re.findall(r'yMin="([\d.]+)" xMax="[\d.]+" yMax="([\d.]+)"', pdf_text(pdf, "-bbox"))
    assert min(float(low) - float(top) for top, low in words) > 8  # in points
