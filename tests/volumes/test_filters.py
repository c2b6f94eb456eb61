"""The fast filters against scipy.ndimage, on volumes of any shape and spacing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from jaxsct.volumes.filters import smooth, surface, within
from jaxsct.volumes.outline import at_least_deep, signed_distance

SHAPES = st.tuples(*[st.sampled_from([1, 2, 7, 19, 70])] * 3)
SPACINGS = st.tuples(*[st.sampled_from([0.7, 1.0, 1.3, 4.0])] * 3).map(np.array)


@given(SHAPES, SPACINGS, st.floats(0.1, 9), st.tuples(*[st.integers(1, 3)] * 3))
def test_smoothing_is_a_gaussian_filter(shape, spacing, sd_mm, strides):
    image = np.random.default_rng(0).normal(size=shape[::-1]).T
    expected = ndimage.gaussian_filter(image, sd_mm / spacing, mode="nearest", truncate=3)
    x, y, z = strides
    np.testing.assert_allclose(smooth(image, sd_mm, spacing, strides), expected[::x, ::y, ::z], atol=1e-5)


@given(SHAPES, SPACINGS, st.sampled_from([-2.0, 0.55, 2.31, 8.53]))
def test_growing_is_a_threshold_of_the_distance(shape, spacing, radius_mm):
    mask = np.random.default_rng(0).random(shape) < 0.002
    mask[0, -1, 0] = True
    expected = ndimage.distance_transform_edt(~mask, spacing) < radius_mm
    np.testing.assert_array_equal(within(mask, radius_mm, spacing), expected)


@given(SHAPES)
def test_the_surface_is_what_erosion_removes(shape):
    mask = np.random.default_rng(0).random(shape) < 0.97
    core = ndimage.binary_erosion(mask, np.ones((3, 3, 3)), border_value=1)
    np.testing.assert_array_equal(surface(mask), mask & ~core)


@pytest.mark.parametrize("shape", [(30, 24, 20), (40, 1, 30), (40, 30, 1)])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.5, 0.7, 3), (1.28, 1.28, 1.28), (4, 4, 4), (5, 6, 7)])
def test_the_deep_voxels_are_those_of_the_map_of_distances(shape, spacing):
    mask, spacing = (
        ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 3) > 0,
        np.array(spacing),
    )
    np.testing.assert_array_equal(surface(mask), mask & ~ndimage.minimum_filter(mask, 3, mode="nearest"))
    np.testing.assert_array_equal(at_least_deep(mask, 2, spacing), signed_distance(mask, 1.0 * spacing) >= 2)
