from dataclasses import replace

import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.io import read_cohort
from jaxsct.sct import Patient, Scan
from jaxsct.sct.phantom import simulate_patient
from jaxsct.sct.preparation import align_channel, prepare_patient
from jaxsct.volumes.grids import Grid, Volume, resample
from jaxsct.volumes.registration import search_pose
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


def test_the_headers_pose_is_kept_if_the_bones_fit_better_there(data_dir):
    """In this limb the soft tissue pulls the femur's cortex on to bright marrow."""
    (limb,) = read_cohort(data_dir / "limbs" / "STS_049")
    _, alignment = prepare_patient(alone(limb), Volume(limb.ct, limb.affine))
    np.testing.assert_array_equal(alignment.transform, np.eye(4))


def test_soft_tissue_that_moved_does_not_pull_a_bone_out_of_place():
    x, y, z = np.moveaxis(positions((70, 70, 24), affine := np.diag([2.0, 2, 3, 1])), -1, 0) - 70

    def limb(shift):
        radius, flesh = np.hypot(x, y), np.hypot(x - shift, y)
        fat = (flesh > 44) | (np.sin((x - shift) / 5) * np.sin(y / 6) * np.sin(z / 9) > 0.2)
        return np.select([radius < 6, radius < 11, flesh > 58, fat], [1, 3, 0, 1], 2)

    patient = Patient(np.float32([0, 1, 0.4, 0.05])[limb(0)][..., None], affine, ("mr",))
    ct = Volume(np.float32([-1000, -100, 50, 1200])[limb(6)], affine)
    assert abs(search_pose(ct, Volume(patient.mr[..., 0], affine), Scan.of(patient).depth).pose[0, 3]) > 4
    assert prepare_patient(patient, ct)[1].shift_mm < 1


def test_a_channel_of_another_examination_is_registered_or_refused(head):
    motion, first = rigid([6, -4, 9], [40, -90, 300]), Volume(head.mr[..., :2], head.affine, frame="first")
    aligned = align_channel(first, Volume(*turned(head.mr[..., 2:], motion @ head.affine), frame="second"))
    error = aligned.affine @ np.linalg.inv(turned(head.mr[..., 2:], head.affine)[1])
    assert largest_move(error, head) < 1 and aligned.frame == "first"
    with pytest.raises(InputError, match="too little of the same anatomy"):
        align_channel(first, Volume(np.random.default_rng(0).random((30, 30, 30)), head.affine))


def test_tissue_beyond_the_mrs_data_is_no_misfit_but_a_shift_still_is(head):
    def flags(mr, shift):
        ct = Volume(head.ct, rigid([0, 0, 0], [shift, 0, 0]) @ head.affine)
        return prepare_patient(replace(alone(head), mr=mr), ct, register=False)[1].flags

    box = np.zeros_like(head.mr)
    box[22:42, 20:44] = head.mr[22:42, 20:44]
    assert flags(box, 0) == ()
    assert "apart" in flags(head.mr * head.mask[..., None], 12)[0]
