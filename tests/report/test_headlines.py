"""What the dose report and the cross-validation say first, on simulated doses and scores."""

import numpy as np
import pytest
from playwright.sync_api import expect

from jaxsct.report.comparison import _conclusions
from jaxsct.report.dose import dose_conclusions, write_dose_report
from jaxsct.sct import Comparison, Settings, compare_doses
from jaxsct.volumes.grids import Volume

AFFINE = np.diag([4, 4, 4, 1.0])


@pytest.fixture(scope="module")
def doses():
    """A tumour bed is 10% too hot in three voxels of four, and half a cord lies below the threshold."""
    dose, (bed, cord, lens) = np.full((30, 30, 20), 60.0), np.zeros((3, 30, 30, 20), bool)
    dose[:5] = 1
    bed[14:22, 10:14, 8:12] = cord[2:8, 3:6] = lens[:2, :2] = True
    evaluated = dose.copy()
    evaluated[16:22, 9:15, 7:13] *= 1.1
    masks = {"<b>Tumour bed": bed, "Cord": cord, "Lens": lens}
    structures = {name: Volume(mask, AFFINE) for name, mask in masks.items()}
    return compare_doses(Volume(dose, AFFINE), Volume(evaluated, AFFINE), structures, criteria=[(3, 1)])


def test_a_failing_structure_is_named_before_the_rate_of_the_whole(doses):
    failing, whole, counted = dose_conclusions(doses)
    assert failing == "At 3%/1 mm, fewer than 95% of the voxels pass in: <b>Tumour bed (25.0%)."
    assert f"{1 - 6**3 / (25 * 30 * 20):.1%} pass" in whole
    assert counted.startswith("Gamma counted only 50% of Cord, 0% of Lens.")


def test_the_dose_page_names_the_plan_and_leads_to_each_structure(doses, tmp_path, open_page, pdf_text):
    settings = {"reference": "the plan <Prostate>", "flag 1": "a beam may be missing"}
    page = open_page(write_dose_report(tmp_path, doses, title="Anna's dose", unit="Gy", settings=settings))
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("#conclusions")).to_contain_text("Reference: the plan <Prostate>")
    expect(page.locator("#conclusions li")).to_have_text(["a beam may be missing"])
    expect(page.locator("th:has(.flag)")).to_have_text(["<b>Tumour bed fails 3%/1 mm"])
    page.get_by_role("link", name="Tumour bed").press("Enter")
    gamma = page.locator(".plane").first.locator("figure").last
    expect(gamma.locator("figcaption")).to_contain_text("Gamma for 3%/1 mm")
    box = "path => { const box = path.getBBox(); return [box.x, box.y, box.width, box.height]; }"
    assert [each.evaluate(box) for each in gamma.locator("path").all()[:2]] == [[8, 15, 6, 6], [8, 16, 8, 4]]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert all("Anna's dose" in sheet for sheet in pdf_text(page.pdf(format="A4")).split("\f")[:-1])


def test_a_method_without_bone_is_named_though_its_mae_is_the_lowest():
    def scores(maes, dices, mass):
        return [
            {"mae": mae, "dice_bone": dice, "bone_mass": mass} for mae, dice in zip(maes, dices, strict=True)
        ]

    found = scores([50, 70, 60], [0, 0, 0.01], 0.01), scores([55, 66, 62], [0.7, 0.72, 0.74], 0.9)
    candidates = Settings("gmm", classes=2), Settings("hmm", classes=8)
    overall, bone, warning = _conclusions(Comparison(candidates, "abc", [0, 1, 2], [], found, 0, None))
    assert overall.startswith("gmm 2 has the lowest MAE. By that score alone, these 3 patients cannot")
    assert bone.startswith("hmm 8 is best in bone") and bone.endswith("better than gmm 2.")
    assert warning.startswith("gmm 2 finds almost no bone")
