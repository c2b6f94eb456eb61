import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxsct.volumes.grids import Grid, Volume, resample, shrink, to_axial
from tests.io.scanner import AXIAL, OBLIQUE, positions, rigid, turned

SHAPE = 14, 13, 12
orders = st.permutations([0, 1, 2])
signs = st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3)


def ramp(shape, affine):
    """Linear in space, so that interpolation and averaging are exact."""
    return (positions(shape, affine) @ [3, -2, 5]).astype(np.float32)


@given(orders, signs)
def test_other_axes_keep_the_exact_values(order, sign):
    data = np.random.default_rng(0).random(SHAPE, np.float32)
    oblique, straight = (Volume(*turned(data, affine, order, sign)) for affine in (OBLIQUE, AXIAL))
    np.testing.assert_array_equal(resample(oblique, Grid(SHAPE, OBLIQUE)), data)
    axial = to_axial(straight, outside=0)
    np.testing.assert_array_equal(axial.data, data)
    np.testing.assert_allclose(axial.affine, AXIAL, atol=1e-9)


@given(st.lists(st.floats(-40, 40), min_size=3, max_size=3), st.floats(-1, 1), st.sampled_from([None, 1.25]))
def test_axial_slices_hold_all_of_an_oblique_or_sheared_volume(turn, shear, pixel):
    affine = rigid(turn) @ AXIAL
    affine[1, 2] += shear
    axial = to_axial(Volume(ramp(SHAPE, affine), affine), outside=np.nan, pixel=pixel)
    np.testing.assert_array_equal(np.sign(axial.affine[:3, :3]), np.diag([-1, -1, 1]))
    assert pixel is None or tuple(axial.grid.spacing[:2]) == (pixel, pixel)
    index = positions(axial.data.shape, np.linalg.solve(affine, axial.affine))
    within = ((index >= 0) & (index <= np.array(SHAPE) - 1)).all(-1)
    np.testing.assert_allclose(axial.data[within], ramp(axial.data.shape, axial.affine)[within], atol=0.1)
    assert (np.ptp(axial.grid.corners, axis=0) > np.ptp(Grid(SHAPE, affine).corners, axis=0) - 0.05).all()


def test_a_tenth_of_a_mm_is_not_rounding():
    grid = Grid((512, 512, 100), AXIAL)
    assert not grid.matches(Grid(grid.shape, rigid([0, 0, 0], [0.1, 0, 0]) @ AXIAL))
    assert not grid.matches(Grid(grid.shape, rigid([0, 0, 0.1], centre=grid.centre) @ AXIAL))


@given(orders, st.floats(1, 7))
def test_shrinking_keeps_values_in_place(order, mm):
    small = shrink(Volume(*turned(ramp(SHAPE, OBLIQUE), OBLIQUE, order)), mm)
    np.testing.assert_allclose(small.data, ramp(small.data.shape, small.affine), atol=1e-3)
    assert small.grid.spacing.min() > 0.6 * mm
