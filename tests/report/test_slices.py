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
    assert [views.size_mm(plane) for plane in views.planes] == [[64, 96], [64, 32], [96, 32]]
    assert views.affine[0] @ [31, 0, 0, 1] == 9
    for plane in views.planes:
        image = plane.cut(views.volumes["CT"], 20)
        assert image[:16, :16].all() and image.sum() == 16**2


@pytest.mark.parametrize("budget", [0, 30_000, 10**7])
def test_slices_keep_to_their_budget_and_include_the_worst(off_by, head, budget):
    views = Views.of(*off_by(0), head.mask)
    slices = encode_slices(views, views.centre, worst=[3, 4, 5], budget_bytes=budget)
    kept = [sorted(plane["jpegs"]) for plane in slices["planes"]][::-1]
    if budget == 0:
        assert kept == [[index] for index in views.centre]
    elif budget == 30_000:
        assert 0.8 * budget < len(json.dumps(slices)) < 1.1 * budget
        assert all(worst in each for worst, each in zip([3, 4, 5], kept, strict=True))
        assert all(np.diff([-1, *each, 24]).max() < 12 for each in kept)
    else:
        assert kept == [list(range(side)) for side in views.voxels.shape]


def test_the_figure_has_a_column_for_each_image_that_exists(off_by, head, tmp_path):
    synthetic, patient = off_by(100, r"$\broken{$")
    write_figure(tmp_path / "all.png", synthetic, patient)
    write_figure(tmp_path / "new.png", synthetic, replace(patient, ct=None))
    with Image.open(tmp_path / "all.png") as scored, Image.open(tmp_path / "new.png") as new:
        assert scored.width / new.width == pytest.approx(5 / 3, rel=0.01)
        assert (np.asarray(scored.convert("L")) < 50).mean() > 0.1
