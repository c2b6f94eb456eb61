import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy.spatial.transform import Rotation

from jaxsct.volumes.contours import Drawing, stack_contours, trace_contours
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
    inside, (x, y, z) = stack_contours([Drawing(drawn)], grid)[0].on(grid), positions(grid)
    truth = (np.abs(np.hypot(x, y) - 11) < 4) & (np.abs(z) < 10.5)
    assert np.sum(inside != truth) < 0.015 * truth.sum()  # a twentieth of a mm at the surface


@pytest.mark.parametrize(
    ("heights", "spans"),
    [
        ([-20, -18, -16, 10, 12], [(-21, -15), (9, 13)]),
        ([-12, -8, -4, -1, 1, 3, 20], [(-14, 4), (19, 21)]),
        ([0, 2, 4, 8, 10], [(-1, 5), (7, 11)]),
        ([-20, -15, -10, -8.75, -7.5, -6.25, -5, 0, 5], [(-22.5, 7.5)]),
        ([-20, 20], [(-20.5, -19.5), (19.5, 20.5)]),
        ([-20, 0, 20], [(-20.5, -19.5), (-0.5, 0.5), (19.5, 20.5)]),
        ([0, 3], [(-1.5, 4.5)]),
    ],
)
def test_gaps_stay_open_and_thicker_slices_are_filled(heights, spans):
    inside, z = (
        stack_contours([Drawing([ring(9, each) for each in heights])], GRID)[0].on(GRID),
        positions(GRID)[2, 0, 0],
    )
    assert (inside[20, 20] == np.any([(low < z) & (z < high) for low, high in spans], 0)).all()


def square(x, y, side, height=0.0):
    return np.c_[np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * side + [x, y], [height] * 4]


def pixels(*contours, exclusive=False):
    grid = Grid((40, 40, 1), np.eye(4))
    return stack_contours([Drawing(contours, exclusive)], grid)[0].on(grid).sum()


@pytest.mark.parametrize(
    ("squares", "plain", "exclusive"),
    [
        ([(2, 2, 9)], 100, 100),
        ([(2.004, 1.996, 9)], 100, 100),  # as a file rounds it
        ([(2, 2, 9), (4, 4, 4)], 91, 91),  # a hole's path is inside too
        ([(0.5, 0.5, 10), (5.5, 5.5, 10)], 175, 150),
        ([(0.5, 0.5, 10), (0.5, 0.5, 10)], 100, 0),
        ([(0.5, 0.5, 30), (5.5, 5.5, 20), (10.5, 10.5, 10)], 600, 600),
        ([(0.5, 0.5, 20), (0.5, 5.5, 10)], 300, 300),  # a hole that touches the outline
        ([(0.5, 0.5, 20), (15.5, 0.5, 20), (2.5, 2.5, 5)], 675, 575),
        ([(-5, -5, 9), (35, 35, 9)], 50, 50),
    ],
)
def test_outlines_unite_and_nested_ones_are_holes(squares, plain, exclusive):
    drawn = [square(*each) for each in squares]
    assert (pixels(*drawn), pixels(*drawn[::-1]), pixels(*drawn, exclusive=True)) == (plain, plain, exclusive)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 39)), min_size=3, max_size=3))
def test_a_triangle_through_pixel_centres_follows_picks_theorem(corners):
    points = np.array(corners)
    edges = points - np.roll(points, 1, 0)
    doubled_area = abs(edges[0, 0] * edges[1, 1] - edges[0, 1] * edges[1, 0])
    assume(doubled_area)
    assert pixels(np.c_[points, [0.0] * 3]) == (doubled_area + np.gcd(*edges.T).sum()) / 2 + 1


@settings(max_examples=40)
@given(st.integers(0, 999), st.floats(0.2, 0.9))
def test_any_mask_is_traced_and_filled_back_the_same_also_by_uniting_its_contours(seed, share):
    mask = np.random.default_rng(seed).random((12, 13, 5)) < share
    mask[..., 1::2] = False
    mask[..., 2] = np.pad(np.pad(np.pad(mask[:8, :9, 0][1:-1, 1:-1], 1), 1, constant_values=True), 1)
    grid = Grid(mask.shape, np.array([[-0.9, 0, 0, 5], [0, -1.2, 0, 7], [0, 0, 3, -40], [0, 0, 0, 1]]))
    contours = [each for _, each in trace_contours(Volume(mask, grid.affine))]
    assert (stack_contours([Drawing(contours)], grid, images=5)[0].on(grid) == mask).all()
    united = np.zeros_like(mask)
    for index, contour in trace_contours(Volume(mask, np.eye(4))):
        centres = np.indices(mask.shape[:2]).reshape(2, -1).T + np.array([0.001, 0.002])
        united[..., index] |= Path(contour[:, :2]).contains_points(centres).reshape(mask.shape[:2])
    assert (united == mask).all()
