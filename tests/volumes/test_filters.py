"""The filters against scipy.ndimage, on volumes of any shape and spacing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from jaxsct.volumes.filters import smooth, within

SHAPES = st.tuples(*[st.sampled_from([1, 2, 7, 19, 70])] * 3)
SPACINGS = st.tuples(*[st.sampled_from([0.7, 1.0, 1.3, 4.0])] * 3).map(np.array)


@given(SHAPES, SPACINGS, st.floats(0.1, 9), st.tuples(*[st.integers(1, 3)] * 3))
def test_smoothing_is_a_gaussian_filter(shape, spacing, sd_mm, strides):
    image = np.random.default_rng(0).normal(size=shape[::-1]).T
    expected = ndimage.gaussian_filter(image, sd_mm / spacing, mode="nearest", truncate=3)
    x, y, z = strides
    np.testing.assert_allclose(smooth(image, sd_mm, spacing, strides), expected[::x, ::y, ::z], atol=1e-5)


@given(SHAPES, SPACINGS, st.sampled_from([0.55, 2.31, 8.53]))
def test_growing_is_a_threshold_of_the_distance(shape, spacing, radius_mm):
    mask = np.random.default_rng(0).random(shape) < 0.002
    mask[0, -1, 0] = True
    expected = ndimage.distance_transform_edt(~mask, spacing) < radius_mm
    np.testing.assert_array_equal(within(mask, radius_mm, spacing), expected)
