"""The outline and the features, on shapes whose answers are known."""

import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.sct import Patient, Scan
from jaxsct.sct.features.context import Context, context_features
from jaxsct.sct.features.local import local_features
from jaxsct.sct.features.stencil import Stencil, map_names
from jaxsct.sct.options import VoxelOptions


def ball(shape, spacing, contrast=lambda x, radius: 1.0):
    """A body of radius 40 mm in noise, with a dark shell like a skull."""
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2) * spacing
    radius = np.linalg.norm(offsets, axis=-1)
    mr = np.where((radius < 40) & (np.abs(radius - 30) > 3), contrast(offsets[..., 0], radius), 0)
    mr = np.abs(mr + np.random.default_rng(0).normal(0, 0.01, shape)).astype(np.float32)
    return Patient(mr[..., None], np.diag([*spacing, 1]), ("mr",)), radius


@pytest.mark.parametrize(
    ("shape", "spacing"), [((50, 50, 50), (2, 2, 2)), ((100, 100, 25), (1, 1, 4)), ((100, 1, 100), (1, 5, 1))]
)
def test_the_depth_is_in_mm_below_the_skin(shape, spacing):
    patient, radius = ball(shape, spacing)
    assert np.abs(Scan.of(patient).depth - (40 - radius)).mean() < 1.5


def test_a_blank_mr_is_refused():
    with pytest.raises(InputError, match="P1: the MR is blank"):
        Scan.of(Patient(np.zeros((8, 8, 8, 1)), np.eye(4), ("mr",), name="P1"))


def test_local_features_are_gaussian_averages_in_mm():
    patient, _ = ball((100, 50, 33), (1, 2, 3))
    scan, site = Scan.of(patient), (82, 25, 16)
    distances = np.linalg.norm((np.moveaxis(np.indices(scan.depth.shape), 0, -1) - site) * (1, 2, 3), axis=-1)
    weights, image = np.exp(-((distances / VoxelOptions.local_mm) ** 2) / 2), scan.mr[0]
    mean = np.average(image, weights=weights)
    expected = [image[site], mean, np.average((image - mean) ** 2, weights=weights) ** 0.5, scan.depth[site]]
    found = local_features(scan, np.array([np.ravel_multi_index(site, image.shape)]), VoxelOptions())
    np.testing.assert_allclose(found[0], expected, atol=0.01)


def test_context_features_are_read_at_their_offsets_in_mm():
    """Inside the shell the MR's root is a ramp along x, which smoothing leaves as it is."""
    patient, _ = ball((100, 50, 33), (1, 2, 3), lambda x, radius: (1 + x / 60) ** 2)
    scan, stencil = Scan.of(patient), Stencil(1, planar=False, wide=True)
    site = np.ravel_multi_index((50, 25, 16), scan.depth.shape)
    features = np.asarray(context_features(Context.of(scan), np.array([site]), stencil))[0]
    columns = stencil.columns()
    near = ~columns.offsets[3:].any(0) & (columns.maps <= map_names(1).index(("mr0", 1)))
    roots = features[near] / 3 + 0.7
    np.testing.assert_allclose(roots / roots[0], 1 + columns.offsets[0, near] / 60, atol=0.025)
    assert np.ptp(roots / roots[0]) > 0.25
