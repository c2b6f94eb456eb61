import math

import numpy as np
import pytest
from scipy import ndimage

from jaxsct import InputError
from jaxsct.sct.radiograph import radiograph
from jaxsct.volumes.grids import Volume
from tests.io.scanner import AXIAL, OBLIQUE, positions

SHAPE, RADIUS = (60, 46, 30), 18


def ball(affine, offset):
    """Of water, this far to the right, front and head of the volume's centre."""
    points = positions(SHAPE, affine)
    centre = points.mean((0, 1, 2)) + offset
    water = np.clip((RADIUS - np.linalg.norm(points - centre, axis=-1)) / 3 + 0.5, 0, 1)
    return Volume(1000 * water - 1000, affine), centre


@pytest.mark.parametrize(
    ("affine", "angle", "distance"), [(AXIAL, 0, math.inf), (AXIAL, 125, 150), (OBLIQUE, 270, 300)]
)
def test_each_ray_gives_its_chord_through_a_ball(affine, angle, distance):
    ct, centre = ball(affine, [12, -9, 14])
    image = radiograph(ct, angle, source_distance=distance, isocentre=ct.grid.centre + 3)
    pixels = positions(image.data.shape, image.affine)
    towards_source = np.array([-np.sin(np.radians(angle)), np.cos(np.radians(angle)), 0])
    rays = pixels - (ct.grid.centre + 3 + min(distance, 1e9) * towards_source)
    miss = np.linalg.norm(np.cross(pixels - centre, rays), axis=-1) / np.linalg.norm(rays, axis=-1)
    middle = miss < 0.7 * RADIUS
    np.testing.assert_allclose(image.data[middle], 2 * np.sqrt(RADIUS**2 - miss[middle] ** 2), atol=0.9)
    assert middle.sum() > 100
    assert image.data[miss > RADIUS + 7].max() < 1e-3


def test_from_the_front_the_patient_s_left_is_on_the_right_and_the_head_is_up():
    image = radiograph(ball(AXIAL, [-15, 0, 9])[0], 0, source_distance=math.inf)
    place = ndimage.center_of_mass(image.data) - (np.array(image.data.shape) - 1) / 2
    np.testing.assert_allclose(place * 1.5, [15, -9, 0], atol=0.1)


@pytest.mark.parametrize(
    "options", [{"source_distance": 20}, {"pixel": 0}, {"pixel": 1e-4}, {"angle": math.nan}]
)
def test_impossible_settings_are_refused(options):
    with pytest.raises(InputError):
        radiograph(ball(AXIAL, 0)[0], **options)
