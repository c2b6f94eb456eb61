import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from scipy.optimize import brentq

from benchmarks.gamma import beams, searched
from jaxsct import InputError, InputWarning
from jaxsct.sct import Volume, compare_doses, gamma_index
from jaxsct.volumes.contours import Drawing, stack_contours

AFFINE = np.diag([2, 2, 2, 1.0])


def check_against_search(reference, evaluated, percent, mm, count):
    gamma = gamma_index(reference, evaluated, percent, mm)
    voxels = np.argwhere(np.isfinite(gamma))
    for voxel in np.random.default_rng(0).permutation(voxels)[:count]:
        place, tolerance = reference.affine[:3] @ [*voxel, 1], percent / 100 * reference.data.max()
        truth = searched(evaluated, place, reference.data[*voxel], tolerance, mm)
        assert gamma[*voxel] == pytest.approx(truth, abs=0.05)
        assert gamma[*voxel] < 1 or truth > 0.9999
    return gamma


def spot(shift, sd=1.7):
    offsets = 2.0 * (np.indices((11,) * 3).T - 5) - shift
    return Volume(60 * np.exp(-np.square(offsets).sum(-1) / (2 * sd**2)).T, AFFINE)


def test_gamma_of_steep_beams_is_the_minimum_over_all_nearby_points():
    reference, evaluated = beams(10, 2, penumbra=1), 1.03 * beams(10, 2, (1.5, 0.5, 1), penumbra=1.5)
    gamma = check_against_search(Volume(reference, AFFINE), Volume(evaluated, AFFINE), 3, 2, 30)
    assert (np.isfinite(gamma) == (reference >= 0.1 * reference.max())).all()


def test_gamma_finds_a_narrow_peak():
    check_against_search(spot((0, 0, 0)), spot((2, 1, 1)), 3, 3, 30)
    fine = np.indices((21,) * 3).T - 10.0
    spots = (np.exp(-np.square(fine - by).sum(-1) / (2 * 1.7**2)).T for by in (0, [2, 1, 1]))
    assert np.nanmax(gamma_index(*(Volume(each, np.eye(4)) for each in spots), 3, 3)) < 6**0.5 / 3 + 1e-4
    hot = np.zeros((9, 9, 9))
    hot[4, 4, 4] = 1
    gamma = gamma_index(Volume(hot, np.eye(4)), Volume(np.roll(hot, (2, 1, 1), (0, 1, 2)), np.eye(4)), 3, 3)
    assert gamma[4, 4, 4] == pytest.approx(6**0.5 / 3, abs=0.002)


@pytest.mark.parametrize(("shift", "share"), [(1.95, 1), (1.999, 1), (2.4, 0)])
def test_a_penumbra_passes_if_it_moved_by_less_than_the_distance(shift, share):
    edge = 60 * special.ndtr((np.indices((40, 5, 5))[0] - 20) / 2.4)  # 4 mm from 20% to 80%
    gamma = gamma_index(Volume(edge, np.eye(4)), Volume(edge, np.eye(4) + shift * np.eye(4, k=3)))
    assert np.mean(gamma[17:23] < 1) == share


@given(st.integers(0, 999), st.sampled_from([0.7, 2, 5]), st.sampled_from([0, 0.4]), st.sampled_from([1, 9]))
def test_gamma_of_rough_doses_on_fine_coarse_flat_and_sheared_grids(seed, mm, shear, planes):
    random = np.random.default_rng(seed)
    affine = np.diag([mm, 1.3 * mm, 2, 1]) + shear * np.outer([0, 2, 0, 0], [0, 0, 1, 0]) * (planes > 1)
    evaluated = Volume(1 + 0.05 * random.normal(size=(9, 9, planes)), affine)
    within = affine @ (np.eye(4) + np.outer([3.3, 3.6, 3.2 * (planes > 1), 0], [0, 0, 0, 1]))
    check_against_search(Volume(1 + 0.08 * random.normal(size=(2, 2, 1)), within), evaluated, 2, 2, 4)


@pytest.mark.parametrize("shape", [(9, 9, 9), (9, 1, 9)])
def test_gamma_of_a_ramp_follows_the_formula_on_any_grid(shape):
    """With the slope g and the offset d, both in units of the criteria, gamma is d / √(1 + g²)."""
    turned = np.array([[0, 0, -1.5, 20], [0, 2, 0, 0], [3, 0, 0, -4], [0, 0, 0, 1.0]])

    def ramp(affine, shape, offset):
        x, _, z = np.tensordot(affine[:3], [*np.indices(shape), np.ones(shape)], 1)
        return Volume(50 + 0.6 * x + 0.8 * z + offset, affine)

    doses = ramp(AFFINE, shape, 0), ramp(turned, (12, shape[1], 18), 2)
    assert gamma_index(*doses, 2, 2, normalisation=100)[2:-2] == pytest.approx(0.5**0.5, abs=0.005)
    local = gamma_index(*doses, 4, 2, local=True)[4, 0, 4]
    assert local == pytest.approx(2 / np.hypot(0.04 * doses[0].data[4, 0, 4], 2), abs=0.01)


@pytest.mark.long
def test_pass_rates_are_those_of_pymedphys():
    pymedphys = pytest.importorskip("pymedphys")
    reference, evaluated, axes = (
        beams(9, 2, penumbra=2),
        beams(9, 2, (2, 0.5, 1.2), 2),
        (2.0 * np.arange(9),) * 3,
    )
    options = {"max_gamma": 1.01, "skip_once_passed": True, "interp_algo": "scipy", "interp_fraction": 20}
    peer = pymedphys.gamma(axes, reference, axes, evaluated, 2, 2, 10, **options)
    own = gamma_index(Volume(reference, AFFINE), Volume(evaluated, AFFINE))
    assert (own[peer < 0.999] < 1).all() and (own[peer > 1] > 0.94).all()


@pytest.mark.parametrize("radius", [8, 25])
def test_the_histogram_of_a_sphere_in_a_gradient_is_the_analytic_one(radius):
    affine = np.array([[3, 0, 0, -31], [0, 3, 0, -31], [0, 0, 3, -31], [0, 0, 0, 1.0]])
    x, _, z = 3 * np.indices((22,) * 3) - 31
    dose, turn = Volume(50 + 0.8 * x + 0.6 * z, affine), np.linspace(0, 2 * np.pi, 90, endpoint=False)
    rings = [
        np.c_[(radius**2 - height**2) ** 0.5 * np.c_[np.cos(turn), np.sin(turn)], 0 * turn + height]
        for height in np.arange(1 - radius, radius, 2.0)
    ]
    (sphere,) = stack_contours([Drawing(rings)], dose.grid)
    hotter = Volume(1.02 * dose.data, affine)
    figures = compare_doses(dose, hotter, {"ball": sphere.finely()}, criteria=[(3, 3)]).regions[1].figures
    for percent in 98, 95, 2:
        depth = brentq(lambda t, share: (1 - t) ** 2 * (2 + t) / 4 - share, -1, 1, percent / 100)
        assert figures[f"d{percent}_reference"] == pytest.approx(50 + radius * depth, rel=0.005)
        assert figures[f"d{percent}_difference_percent"] == pytest.approx(2, abs=0.01)
    assert figures["mean_reference"] == pytest.approx(50, rel=0.001)
    assert figures["volume_cm3"] == pytest.approx(4 / 3 * np.pi * radius**3 / 1000, rel=0.01)


def test_what_the_evaluated_dose_does_not_cover_is_said():
    dose = Volume(np.ones((8, 8, 8)), AFFINE)
    with pytest.warns(InputWarning, match="256 voxels above the threshold lie beyond"):
        assert compare_doses(dose, Volume(dose.data[:4], AFFINE)).regions[0].figures["gamma_1_1"] == 1
    with pytest.raises(InputError, match="covers no voxel"):
        compare_doses(dose, Volume(dose.data, AFFINE + 99 * np.eye(4, k=3)))
