"""Reading a volume in three planes: their fusion, their disputes, and the features that the guard watches."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsct.mixtures.predictive import Normal, Predictive
from jaxsct.sct import Patient, Scan
from jaxsct.sct.network.crops import Sizes, Target, cut_window
from jaxsct.sct.network.familiarity import Familiarity, portrait, probes
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.planes import Sides, fuse, plane_shares, tissues
from jaxsct.sct.network.prediction import predict_slices
from jaxsct.sct.network.views import Slices, View
from jaxsct.sct.prediction.disputes import disputes

VIEW, PLANAR = View(1.5, 1, (-3.0, 0.0, 3.0)), View(1.5, 1, (0.0,))
LEVELS = np.float32([-1000, -100, 40, 300, 1200])[:, None]
SOFT, BONE = np.float32([1e-3, 1e-3, 0.996, 1e-3, 1e-3]), np.float32([1e-3, 1e-3, 1e-3, 1e-3, 0.996])


def reading(probabilities):
    return Predictive(jnp.asarray(probabilities)[:, None], Normal(LEVELS, 0 * LEVELS + 20))


@jax.jit
def fused(axial, coronal, sagittal, shares=(1 / 3,) * 3):
    tables = (
        each.reshape(1, 1, 1, -1)
        for each in (*map(tissues, map(reading, (coronal, sagittal))), jnp.array(shares))
    )
    return fuse(reading(axial), Sides(*tables), jnp.zeros((1, 3), int), jnp.ones(3), VIEW)


@given(st.integers(0, 99))
def test_the_tissues_keep_the_mean_and_the_fusion_is_a_distribution(seed):
    three = np.random.default_rng(seed).dirichlet(np.full(5, 0.3), 3).astype("f4")
    result = fused(*three)
    np.testing.assert_allclose(result.readings, three @ LEVELS, atol=2)
    assert result.probabilities.sum() == pytest.approx(1, abs=1e-5) and result.probabilities.min() >= 0


def test_two_planes_outvote_one_unless_they_are_blind_and_disagreement_widens():
    assert fused(BONE, SOFT, SOFT).mean() < 300 and fused(SOFT, BONE, BONE).mean() > 900
    assert fused(BONE, SOFT, SOFT, (0.9, 0.05, 0.05)).mean() > 1100
    assert fused(SOFT, SOFT, BONE).sd() > 4 * fused(SOFT, SOFT, SOFT).sd()


def as_slices(volume, spacing=(1.5, 1.5, 1.5)):
    """Of a volume with the axes z, x and y."""
    return Slices(volume[:, None].astype(np.float16), np.float32(spacing), np.array(0))


@pytest.mark.parametrize(("normal", "plane"), [(0, 0), (2, 1), (1, 2)])
def test_a_plane_counts_for_little_where_a_sheet_lies_in_it(normal, plane):
    sheet = np.moveaxis(np.ones((40, 40, 40)) * (np.abs(np.arange(40) - 20) > 2), 2, normal)
    shares = plane_shares(as_slices(sheet), PLANAR)
    middle = shares[20, 10, 10]
    assert middle[plane] < 0.02 and np.delete(middle, plane) == pytest.approx([0.5, 0.5], abs=0.02)
    assert (plane_shares(as_slices(sheet[:6]), PLANAR) == [1, 0, 0]).all()


class Brightness(eqx.Module):
    """A trunk that finds the image, and a mixture whose mean is a straight line of it."""

    def __call__(self, image, inside):
        return image

    def gate(self, features):
        return jnp.zeros(1)

    @property
    def emission(self):
        return self

    def conditional(self, features):
        return Normal(300 * features[:1], jnp.ones((1, 1)))


@settings(max_examples=3)
@given(st.sampled_from([1.0, 1.5, 3.0]), st.integers(0, 5))
def test_each_plane_reads_the_same_voxel(thickness, extra):
    shape, spacing = (42, 28 + extra, 33), np.array([thickness, 1.5, 1.5])
    ramp = np.tensordot([0.01, 0.02, -0.015], np.indices(shape), 1)
    slices, network = as_slices(((ramp + 2) / 3) ** 2, spacing), Network(Brightness(), Brightness(), PLANAR)
    places = np.argwhere(np.random.default_rng(extra).random(shape)[:-1] < 0.002).astype("i4")
    chunks = predict_slices([network], slices, places.T, plane_shares(slices, PLANAR))
    readings = np.concatenate([each.readings[:, : len(places[rows])] for rows, each in chunks], 1)
    np.testing.assert_allclose(readings, [300 * ramp[*places.T]] * 3, atol=4)


def test_crops_are_cut_from_all_three_planes_of_a_volume_with_the_head_up():
    z, x, y = np.indices((30, 30, 30))
    slices, rng = as_slices(z + 2 * x + 4 * y), np.random.default_rng(0)
    target = Target.of(slices.mr[:, 0], z >= 0, np.empty((0, 4)), rng)
    windows = [cut_window(slices, target, PLANAR, Sizes(8, 16, 1), rng) for _ in range(200)]
    slopes = [tuple(np.nanmean(np.diff(each.ct, axis=axis)) for axis in (0, 1)) for each in windows]
    assert [slopes.count(each) / 200 for each in [(2, 4), (2, 1), (4, 1)]] == pytest.approx(
        [0.5, 0.25, 0.25], abs=0.1
    )
    assert all((each.mr[0, 0] == np.nan_to_num(each.ct)).all() for each in windows)


AFFINE = np.array([[1.5, 0, 0, -10], [0, 1.5, 0, 20], [0, 0, 3, 5], [0, 0, 0, 1]])
RAS = np.moveaxis(np.indices((80, 60, 30)), 0, -1) @ AFFINE[:3, :3] + AFFINE[:3, 3]


def ball(centre, ml):
    return np.linalg.norm(RAS - centre, axis=-1) < 10 * (ml * 3 / 4 / np.pi) ** (1 / 3)


def disputed(readings, estimate, shares=(1 / 3,) * 3):
    planes = np.stack(np.broadcast_arrays(np.stack(readings, -1), shares), -2)
    return list(disputes(estimate, planes, np.ones(RAS.shape[:3], bool), AFFINE))


@pytest.mark.parametrize(("hu", "tissue"), [(700, "bone"), (-900, "air")])
def test_a_piece_that_one_plane_lacks_is_flagged_with_its_place_and_volume(hu, tissue):
    real, invented = hu * ball([15, 60, 50], 20), hu * ball([80, 70, 45], 20)
    for estimate, drawn in (real + invented, 20), (real, 0):
        (flag,) = disputed([real + invented, real, real], estimate)
        assert np.linalg.norm(np.subtract(flag.place, [80, 70, 45])) < 3
        assert f"20 ml of {tissue}" in flag and f"the sCT has {drawn} ml" in flag
    assert disputed([real + invented, real + invented, real], real + invented, (0.48, 0.48, 0.04)) == []


def test_edges_that_differ_are_no_dispute_and_a_small_piece_only_if_it_is_drawn():
    real, moved, small = (
        700 * ball(*each) for each in [([15, 60, 50], 30), ([21, 60, 50], 30), ([80, 70, 45], 7)]
    )
    assert disputed([real + small, moved, real], real) == []
    assert len(disputed([real + small, moved, real], real + small)) == 1


def limb(seed, fat=1.0):
    """Muscle inside a ring of fat."""
    rng, radius = np.random.default_rng(seed), np.hypot(*np.ogrid[-32:32, -32:32])[..., None]
    mr = np.select([radius < 20, radius < rng.uniform(25, 28)], [rng.uniform(0.38, 0.42), fat], 0.01)
    return Scan.of(
        Patient(mr[..., None] + 0.005 * rng.random((64, 64, 1, 1)), np.diag([1.5, 1.5, 1.5, 1]), ("mr",))
    )


def test_features_unlike_the_training_cohorts_are_flagged():
    network = Network(Brightness(), Brightness(), PLANAR)
    portraits = [portrait(network, Slices.of(each), probes(each)) for each in map(limb, range(8))]
    familiarity = Familiarity.of(portraits)
    assert [familiarity.flags(network, limb(seed)) for seed in range(8, 12)] == [()] * 4
    (flag,) = familiarity.flags(network, limb(8, fat=0.25))
    assert "unlike those that it learned from" in flag and Familiarity.of(portraits[:2]) is None
