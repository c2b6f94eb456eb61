"""Cuts through simulated shapes, whose areas are known."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxsct.volumes.cuts import find_cuts
from jaxsct.volumes.outline import depth_below_outline

RADIUS = 80


def ball(spacing=(2.5, 2.5, 2.5), noise=3):
    """The image, each voxel's position, and the affine."""
    shape = (190 / np.array(spacing)).astype(int)
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = (1 - shape) / 2 * spacing
    positions = np.moveaxis(np.indices(shape), 0, -1) * spacing + affine[:3, 3]
    image = 100 * (np.linalg.norm(positions, axis=-1) < RADIUS)
    return np.abs(image + noise * np.random.default_rng(0).normal(size=shape)), positions, affine


def cuts_of(image, affine):
    return find_cuts(image, depth_below_outline(image, np.linalg.norm(affine[:3, :3], axis=0)) > 0, affine)


def disc_cm2(distance):
    return np.pi * (RADIUS**2 - distance**2) / 100


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda normal: np.linalg.norm(normal) > 0.1),
    st.floats(0, 55),
    st.sampled_from([(2.5, 2.5, 2.5), (2, 2, 4)]),
    st.sampled_from([0, 3]),
)
@example((-0.6315378, -0.3420424, 0.6958211), 34.8203125, (2.5, 2.5, 2.5), 0)  # its plane settles slowly
def test_a_cut_behind_zeros_has_its_area_and_place_at_any_slant(normal, distance, spacing, noise):
    image, positions, affine = ball(spacing, noise)
    normal = np.divide(normal, np.linalg.norm(normal))
    cuts = cuts_of(image * (positions @ normal < distance), affine)
    assert sum(cut.area_cm2 for cut in cuts) == pytest.approx(disc_cm2(distance), rel=0.2)
    largest = max(cuts, key=lambda cut: cut.area_cm2)
    assert np.linalg.norm(largest.place - distance * normal) < 8
    assert largest.entry_cm2(normal) == pytest.approx(largest.area_cm2, rel=0.02)
    assert largest.entry_cm2(-normal) == 0


@pytest.mark.parametrize("noise", [0, 3])
def test_a_whole_body_has_no_cut_even_if_its_air_is_zero(noise):
    image, _, affine = ball(noise=noise)
    assert cuts_of(image, affine) == []
    assert cuts_of(np.floor(image / 4), affine) == []  # four voxels of air in five round to zero


def test_cuts_at_the_edge_and_behind_zeros_are_named_by_the_patients_sides():
    image, positions, affine = ball()
    image = (image * (positions[..., 1] < 50))[:, :, 18:]
    affine[:3, 3] = positions[0, 0, 18]
    front, foot = cuts_of(image, affine)
    assert (front.side, foot.side) == ("front", "foot")
    assert [front.area_cm2, foot.area_cm2] == pytest.approx([disc_cm2(50)] * 2, rel=0.1)
    stored = cuts_of(image.T[::-1].copy(), affine[:, [2, 1, 0, 3]] @ np.diag([-1, 1, 1, 1]))
    assert [cut.side for cut in stored] == ["front", "foot"]


def test_a_last_slice_that_interpolation_dimmed_hides_no_cut():
    image, positions, affine = ball((2, 2, 5))
    kept = np.interp(positions[..., 2], [37.5, 42.5, 47.5], [1, 0.12, 0])
    (cut,) = cuts_of(image * kept, affine)
    assert cut.area_cm2 == pytest.approx(disc_cm2(40), rel=0.1)


def test_a_round_field_of_view_is_measured_along_its_curve():
    image, positions, affine = ball()
    (cut,) = cuts_of(image * (np.linalg.norm(positions + np.array([0, 150, 0]), axis=-1) < 190), affine)
    cap_mm = (RADIUS**2 - 40**2) / (2 * 150)
    assert cut.area_cm2 == pytest.approx(2 * np.pi * 190 * cap_mm / 100, rel=0.15)


def test_in_a_single_slice_a_cut_is_a_line():
    image, positions, affine = ball()
    (cut,) = cuts_of((image * (positions @ [0.6, 0.8, 0] < 40))[:, :, 38:39], affine)
    assert cut.side == "front" and cut.width_mm == pytest.approx(2 * (RADIUS**2 - 40**2) ** 0.5, rel=0.1)


@pytest.mark.long
@pytest.mark.parametrize("normal", [(0, 1, 0), (0.1, -1, 0.05), (-1, 0.6, 0.3), (0.3, 0.2, 1)])
def test_a_cut_through_a_real_limb_has_the_area_of_its_section_in_the_ct(data_dir, normal):
    from jaxsct.io import read_cohort

    limb, normal = read_cohort(data_dir / "limbs")[3], np.divide(normal, np.linalg.norm(normal))
    heights = np.moveaxis(np.indices(limb.mask.shape), 0, -1) @ (limb.affine[:3, :3].T @ normal)
    heights -= np.percentile(heights[limb.mask], 75)
    section = np.count_nonzero(limb.mask & (np.abs(heights) < 3)) * limb.spacing.prod() / 6
    facets = np.concatenate([cut.facets for cut in cuts_of(limb.mr[..., 0] * (heights < 0), limb.affine)])
    areas = np.linalg.norm(facets, axis=1)
    assert areas[facets @ normal > 0.995 * areas].sum() == pytest.approx(section, rel=0.2)
