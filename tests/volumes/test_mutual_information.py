import numpy as np
import pytest
from scipy import interpolate, ndimage, stats

from jaxsct.volumes.mutual_information import BINS, Lookup, Samples, match_and_slope
from tests.io.scanner import rigid

STEP = np.array([0.3, -0.5, 0.2, 9, -14, 6])


@pytest.fixture(scope="module")
def scene():
    """A smooth CT, and samples of a related MR, of which many lie on its edge or beyond."""
    rng = np.random.default_rng(0)
    ct = ndimage.gaussian_filter(rng.normal(size=(12, 13, 11)), 1.5)
    ct = np.interp(ct, [ct.min(), ct.max()], [1.5, BINS - 2.5]).astype(np.float32)
    to_index = (rigid([5, 10, -20], [5, 6, 5]) @ np.diag([0.5, 0.4, 0.6, 1]))[:3]
    points = rng.uniform(-14, 14, (3, 20000)).astype(np.float32)
    mr = (
        BINS
        - 1
        - ndimage.map_coordinates(ct, to_index[:, :3] @ points + to_index[:, 3:], order=1, mode="nearest")
    )
    return ct, Samples(points, mr), Lookup(ct, to_index)


def definition(step, ct, samples, table):
    length = np.linalg.norm(step[3:])
    motion = rigid(np.degrees(2 * np.arctan(length / 120)) * step[3:] / length, step[:3])
    index = table.to_index @ motion @ np.vstack([samples.points, np.ones_like(samples.values)])
    values = ndimage.map_coordinates(ct.astype(float), index, order=1, mode="nearest")
    weights = ndimage.map_coordinates(np.ones(ct.shape), index, order=1, mode="grid-constant")
    window = interpolate.BSpline.basis_element(np.arange(-1.5, 2))
    mr, ct = (window((each[:, None] - np.arange(BINS)).clip(-1.5, 1.5)) for each in (samples.values, values))
    joint = mr.T @ (ct * weights[:, None]) + 1e-3
    apart = stats.entropy(joint.sum(0)) + stats.entropy(joint.sum(1))
    return 2 * (1 - stats.entropy(joint.ravel()) / apart), weights.mean(), motion


def test_the_measure_and_its_gradient_follow_the_definition(scene):
    match, slope = match_and_slope(STEP, *scene[1:])
    shared, overlap, motion = definition(STEP, *scene)
    assert (match.shared, match.overlap) == pytest.approx((shared, overlap), rel=1e-5)
    np.testing.assert_allclose(match.pose, motion, atol=1e-12)
    rises = [definition(STEP + nudge, *scene)[0] - shared for nudge in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(slope, np.array(rises) / 1e-5, atol=2e-3 * np.abs(slope).max())
