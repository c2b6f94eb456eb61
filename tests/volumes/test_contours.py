import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from jaxsct.volumes.contours import stack_contours, trace_contours
from jaxsct.volumes.grids import Grid, Volume, centred_grid

GRID = centred_grid(np.array([40, 40, 60]), np.eye(3), np.array([0, 0, 0.1]))


def ring(radius, height):
    turn = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    return np.c_[radius * np.cos(turn), radius * np.sin(turn), 0 * turn + height]


def positions(grid):
    return np.tensordot(grid.affine[:3], [*np.indices(grid.shape), np.ones(grid.shape)], 1)


@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 0, 30), (90, 0, 0), (20, 10, 0)])
def test_a_tube_keeps_its_hole_on_any_grid(degrees):
    axes = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * [1, 1.3, 2]
    grid = centred_grid(np.array([40, 31, 21]), axes, np.full(3, 0.2))
    drawn = [ring(radius, height) for height in range(-9, 10, 3) for radius in (15, 7, 7)]
    inside, (x, y, z) = stack_contours([drawn], grid)[0].on(grid), positions(grid)
    truth = (np.abs(np.hypot(x, y) - 11) < 4) & (np.abs(z) < 10.5)
    assert np.sum(inside != truth) < 0.015 * truth.sum()  # a twentieth of a mm at the surface


@pytest.mark.parametrize(
    ("heights", "spans"),
    [
        ([-20, -18, -16, 10, 12], [(-21, -15), (9, 13)]),
        ([-12, -8, -4, -1, 1, 3, 20], [(-14, 4), (19, 21)]),
        ([0, 2, 4, 8, 10], [(-1, 5), (7, 11)]),
    ],
)
def test_gaps_stay_open_and_thicker_slices_are_filled(heights, spans):
    inside, z = (
        stack_contours([[ring(9, each) for each in heights]], GRID)[0].on(GRID),
        positions(GRID)[2, 0, 0],
    )
    assert (inside[20, 20] == np.any([(low < z) & (z < high) for low, high in spans], 0)).all()


@given(arrays(bool, (6, 7, 5)))
def test_any_mask_is_traced_and_filled_back_the_same(mask):
    grid = Grid(mask.shape, np.array([[-0.9, 0, 0, 5], [0, -1.2, 0, 7], [0, 0, 3, -40], [0, 0, 0, 1]]))
    mask[2, 2, 2] = True
    drawn = [[each for _, each in trace_contours(Volume(part, grid.affine))] for part in (mask, mask | True)]
    assert (stack_contours(drawn, grid)[0].on(grid) == mask).all()
