from dataclasses import replace

import numpy as np
import pytest

from jaxsct.io import read_cohort
from jaxsct.sct.phantom import simulate_patient
from jaxsct.sct.preparation import prepare_patient
from jaxsct.volumes.grids import Grid, Volume, resample
from tests.io.scanner import positions, rigid, turned


@pytest.fixture(scope="module")
def head():
    return simulate_patient(3, size=64)


def alone(patient):
    return replace(patient, ct=None, mask=None)


def largest_move(transform, patient):
    points = positions(patient.mask.shape, patient.affine)[patient.mask]
    return np.linalg.norm(points @ transform[:3, :3].T + transform[:3, 3] - points, axis=1).max()


def test_finds_a_head_in_a_long_ct_with_a_couch_and_another_origin(head):
    ct = np.pad(head.ct, [(8, 8), (6, 0), (50, 0)], constant_values=-1000)
    ct[12:-12, 16:-14, :44] = 30  # shoulders
    back = np.flatnonzero(head.mask.any((0, 2)))[0] + 6
    ct[:, back - 4 : back - 1] = 300
    affine = head.affine @ rigid([0, 0, 0], [-8, -6, -50])
    motion = rigid([9, -5, 8], [130, -240, 900])
    prepared, alignment = prepare_patient(alone(head), Volume(*turned(ct, motion @ affine), kvp=120))
    assert largest_move(alignment.transform @ motion, head) < 1.5
    assert alignment.turn_degrees == pytest.approx(np.linalg.norm([9, -5, 8]), abs=0.5)
    assert (alignment.flags, prepared.kvp) == ((), 120)
    assert prepared.mask[head.mask].mean() > 0.95
    assert (prepared.ct[:, : back - 7] > 0).any()
    assert not prepared.mask[:, : back - 7].any()


def test_one_slice_moves_within_its_plane_and_a_ct_s_mask_moves_with_it(head):
    flat = replace(head, mr=head.mr[:, :, 36:37], ct=head.ct[:, :, 36:37], mask=head.mask[:, :, 36:37])
    motion = rigid([0, 0, 5], [6, -8, 0])
    ct, mask = (Volume(each, motion @ head.affine) for each in (flat.ct, flat.mask))
    prepared, alignment = prepare_patient(alone(flat), ct, ct_mask=mask)
    assert largest_move(alignment.transform @ motion, flat) < 1.5
    np.testing.assert_allclose(alignment.transform[2], [0, 0, 1, 0], atol=1e-5)
    assert (prepared.mask != flat.mask).mean() < 0.003


def test_poor_fits_are_flagged_and_the_mask_ends_with_the_ct(head):
    def flags(data, shift=0, register=False):
        motion = rigid([0, 0, 0], [shift, 0, 0])
        prepared, alignment = prepare_patient(
            alone(head), Volume(data, motion @ head.affine), register=register
        )
        return " ".join(alignment.flags), prepared

    assert flags(head.ct)[0] == ""
    assert "apart" in flags(head.ct, shift=12)[0]
    assert "little of the same anatomy" in flags(np.where(head.mask, 0.0, -1000), register=True)[0]
    text, prepared = flags(head.ct[:, :, :20])
    assert "covers only" in text
    assert not prepared.mask[:, :, 20:].any()


def test_n4_removes_most_of_a_known_field_and_keeps_the_ratio_of_echoes(head):
    field = np.exp(positions(head.mask.shape, head.affine) @ [0.004, -0.003, 0.002]).astype(np.float32)
    plain, biased = (
        prepare_patient(replace(head, mr=mr), correct_bias=True)[0].mr
        for mr in (head.mr, head.mr * field[..., None])
    )
    inside = head.mask & (head.mr > 0).all(-1)
    assert np.log(biased[inside] / plain[inside]).std() < 0.2 * np.log(field[inside]).std()
    np.testing.assert_allclose((biased[inside] / head.mr[inside]).std(-1), 0, atol=1e-5)


def test_another_spacing_keeps_everything_in_place(head):
    prepared, _ = prepare_patient(
        replace(head, ct=None), Volume(head.ct, head.affine), register=False, spacing=5
    )
    np.testing.assert_allclose(prepared.spacing, 5)
    for new, old in (
        (prepared.mask, head.mask),
        (prepared.mr[..., 1], head.mr[..., 1]),
        (prepared.ct + 1000, head.ct + 1000),
    ):
        centres = [
            np.tensordot(data, positions(data.shape, affine), 3) / data.sum()
            for data, affine in ((new, prepared.affine), (old, head.affine))
        ]
        np.testing.assert_allclose(*centres, atol=0.3)


@pytest.mark.parametrize("name", ["STS_034", "STS_035"])  # the hardest two; the benchmark has all five
def test_undoes_10_mm_and_5_degrees_on_a_real_limb(data_dir, name):
    """The CT is resampled, so that neither its header nor its field of view gives the motion away.

    The limb deformed between the two examinations, so the reference is where the unmoved CT ends.
    """
    (limb,) = read_cohort(data_dir / "limbs" / name)
    grid = Grid(limb.ct.shape, limb.affine)
    motion = rigid(np.array([2, -1, 2]) * 5 / 3, np.array([2, 2, -1]) * 10 / 3, grid.centre)
    larger = Grid(tuple(np.add(grid.shape, [40, 40, 12])), limb.affine @ rigid([0, 0, 0], [-20, -20, -6]))
    moved = resample(Volume(limb.ct, motion @ limb.affine), larger, outside=-1000)
    _, alignment = prepare_patient(alone(limb), Volume(moved, larger.affine))
    _, still = prepare_patient(alone(limb), Volume(limb.ct, limb.affine))
    assert largest_move(np.linalg.inv(still.transform) @ alignment.transform @ motion, limb) < 1.5
    assert largest_move(still.transform, limb) < (10 if name == "STS_034" else 6)
    assert alignment.flags == ()
