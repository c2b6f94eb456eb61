import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from jaxsct.volumes.deformable import _expand, _voxel_bases, register_deformable, tissue_shares, warp
from jaxsct.volumes.interpolation import interpolate

SPACING = np.array([2.0, 2.0, 4.0])


def limb(points, second_bone=True):
    """A closed form, so that a moved copy needs no interpolation."""
    x, y, z = points

    def disc(cx, cy, radius):
        return 1 / (1 + np.exp(np.clip((np.hypot(x - cx, y - cy) - radius) * 1.5, -30, 30)))

    hu = -1000 + 900 * disc(60, 60, 48) + 150 * disc(60, 58, 36 + 3 * np.sin(z / 9))
    hu += 1200 * (disc(48 + z / 8, 50, 12) - disc(48 + z / 8, 50, 6))
    return (hu + 1000 * disc(80, 72, 7) * second_bone).astype(np.float32)


def grid(slices=12):
    return np.indices((60, 60, slices)) * SPACING[:, None, None, None]


def displacement(knots):
    return _expand(knots, _voxel_bases((60, 60, 12), SPACING))


@given(st.integers(0, 999), st.sampled_from([(5, 6, 7), (4, 1, 5), (2, 2, 1)]))
def test_interpolation_is_scipys_and_its_slopes_are_its_differences(seed, shape):
    rng = np.random.default_rng(seed)
    images, index = rng.normal(size=(2, *shape)), rng.uniform(-1, 7, (3, 40))
    values, slopes = interpolate(images, index, slopes=True)
    np.testing.assert_allclose(
        values[1], ndimage.map_coordinates(images[1], index, order=1, mode="nearest"), atol=1e-9
    )
    for axis, step in enumerate(1e-7 * np.eye(3)[..., None]):
        np.testing.assert_allclose(
            slopes[axis], (interpolate(images, index + step)[0] - values) / 1e-7, atol=1e-4
        )


@pytest.mark.parametrize("slices", [1, 12])
def test_a_smooth_deformation_is_undone(slices):
    points = grid(slices)
    moves = np.stack(
        [5 + 2 * np.sin(points[1] / 40), -4 * np.cos(points[0] / 70 + points[2] / 90), 0 * points[0]]
    )
    truth, ct = limb(points), limb(points + moves)
    bending = register_deformable(tissue_shares(truth), ct, SPACING)
    error = np.nanmean(np.abs(warp([ct], bending.knots, SPACING)[0] - truth))
    assert error < 0.25 * np.abs(ct - truth).mean()
    assert bending.moved_mm == pytest.approx(np.linalg.norm(moves, axis=0)[truth > -500].mean(), rel=0.2)
    assert bending.after.min() > 0.98 > bending.before.max()


def test_an_aligned_ct_stays_and_a_missed_bone_keeps_its_size():
    ct = limb(grid())
    assert register_deformable(tissue_shares(ct), ct, SPACING).moved_mm < 0.05
    knots = register_deformable(tissue_shares(limb(grid(), second_bone=False)), ct, SPACING).knots
    bent = warp([ct], knots, SPACING)[0]
    around = np.s_[32:48, 28:44, 1:-1]
    assert np.nansum(np.maximum(bent[around] - 100, 0)) == pytest.approx(
        np.maximum(ct[around] - 100, 0).sum(), rel=0.08
    )


def test_nothing_folds_even_between_unrelated_images():
    rng = np.random.default_rng(0)
    one, other = (4000 * ndimage.gaussian_filter(rng.normal(size=(60, 60, 12)), 3) for _ in range(2))
    knots = register_deformable(tissue_shares(one), other, SPACING).knots
    slopes = np.array([np.gradient(each, *SPACING) for each in displacement(knots)])
    assert np.linalg.det(np.moveaxis(slopes, (0, 1), (-2, -1)) + np.eye(3)).min() > 0.15


def test_warping_follows_the_displacement():
    rng, ct = np.random.default_rng(1), limb(grid())
    knots = rng.normal(0, 3, (3, 7, 7, 4)).astype(np.float32)
    index = (grid() + displacement(knots)) / SPACING[:, None, None, None]
    warped = warp([ct], knots, SPACING)[0]
    known = np.isfinite(warped)
    np.testing.assert_allclose(
        warped[known], ndimage.map_coordinates(ct, index, order=1, mode="nearest")[known], atol=0.1
    )
    assert not known[index[2] < -0.6].any() and known.mean() > 0.85
