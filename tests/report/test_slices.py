import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from jaxsct.report import write_figure
from jaxsct.report.planes import Views
from jaxsct.report.slices import encode_slices


def test_slices_are_shown_as_a_radiologist_views_them_however_they_are_stored(off_by, head):
    right_front_top = np.zeros_like(head.ct)
    right_front_top[16:, 16:, 16:] = 1
    affine = np.array([[0, 0, -2, 9], [3, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
    stored = replace(head, ct=right_front_top.transpose(1, 2, 0)[:, ::-1, ::-1], affine=affine)
    views = Views.of(*off_by(0, patient=stored), np.ones_like(head.mask))
    assert [plane.sides[:2] for plane in views.planes] == ["RA", "RS", "AS"]
    assert [views.size_mm(plane) for plane in views.planes] == [(64, 96), (64, 32), (96, 32)]
    assert views.position_mm(views.planes[2], 31) == 9
    for plane in views.planes:
        image = views.cut(plane, 20)["CT"]
        assert image[:16, :16].all() and image.sum() == 16**2


@pytest.mark.parametrize("budget", [0, 30_000, 10**7])
def test_slices_keep_to_their_budget_and_include_the_worst(off_by, head, budget):
    synthetic, patient = off_by(0)
    synthetic.estimate[:, :, 9] += 300
    views = Views.of(synthetic, patient, head.mask)
    planes = encode_slices(views, budget)
    counts = [len(plane["slices"]) for plane in planes]
    if budget == 0:
        assert counts == [1, 1, 1]
        return
    assert [each["place"] for each in planes[0]["slices"] if each["worst"]] == [f"I {124 - 8 * 9} mm"]
    if budget == 30_000:
        assert 0.8 * budget < len(json.dumps(planes)) < 1.1 * budget
    else:
        assert counts == list(views.voxels.shape[::-1])


def test_the_figure_has_a_column_for_each_image_that_exists(off_by, head, tmp_path):
    synthetic, patient = off_by(100, r"$\broken{$")
    write_figure(tmp_path / "all.png", synthetic, patient)
    write_figure(tmp_path / "new.png", synthetic, replace(patient, ct=None))
    with Image.open(tmp_path / "all.png") as scored, Image.open(tmp_path / "new.png") as new:
        assert scored.width / new.width == pytest.approx(5 / 3, rel=0.01)
        assert (np.asarray(scored.convert("L")) < 50).mean() > 0.1
