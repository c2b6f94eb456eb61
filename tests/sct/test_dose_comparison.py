import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import brentq

from benchmarks.gamma import beams
from jaxsct import InputError, InputWarning
from jaxsct.sct import Volume, compare_doses, gamma_index
from jaxsct.volumes.contours import stack_contours

AFFINE = np.diag([2, 2, 2, 1.0])


def test_gamma_is_the_minimum_over_all_nearby_points():
    reference, evaluated = beams(10, 2, penumbra=2), 1.03 * beams(10, 2, (1.5, 0.5, 1), penumbra=3)
    gamma = gamma_index(Volume(reference, AFFINE), Volume(evaluated, AFFINE), 3, 2)
    assert (np.isfinite(gamma) == (reference >= 0.1 * reference.max())).all()
    voxels, offsets = np.argwhere(gamma < 1.5)[::9], np.mgrid[-15:16, -15:16, -15:16].reshape(3, -1) / 10
    for voxel in voxels:
        doses = ndimage.map_coordinates(evaluated, voxel[:, None] + offsets, order=1, cval=np.inf)
        misfits = (doses - reference[tuple(voxel)]) / (0.03 * reference.max())
        assert gamma[tuple(voxel)] == pytest.approx(
            np.nanmin(misfits**2 + (offsets**2).sum(0)) ** 0.5, abs=0.12
        )
    assert len(voxels) > 40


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


def test_pass_rates_are_those_of_pymedphys():
    pymedphys = pytest.importorskip("pymedphys")
    reference, evaluated, axes = beams(16, 2), beams(16, 2, (2, 0.5, 1.2)), (2.0 * np.arange(16),) * 3
    peer = pymedphys.gamma(axes, reference, axes, evaluated, 2, 2, 10, max_gamma=1.1, interp_algo="scipy")
    own = gamma_index(Volume(reference, AFFINE), Volume(evaluated, AFFINE))
    assert np.sum(own < 1) == pytest.approx(np.sum(peer <= 1), abs=0.005 * np.isfinite(peer).sum())


@pytest.mark.parametrize("radius", [8, 25])
def test_the_histogram_of_a_sphere_in_a_gradient_is_the_analytic_one(radius):
    affine = np.array([[3, 0, 0, -31], [0, 3, 0, -31], [0, 0, 3, -31], [0, 0, 0, 1.0]])
    x, _, z = 3 * np.indices((22,) * 3) - 31
    dose, turn = Volume(50 + 0.8 * x + 0.6 * z, affine), np.linspace(0, 2 * np.pi, 90, endpoint=False)
    rings = [
        np.c_[(radius**2 - height**2) ** 0.5 * np.c_[np.cos(turn), np.sin(turn)], 0 * turn + height]
        for height in np.arange(1 - radius, radius, 2.0)
    ]
    (sphere,) = stack_contours([rings], dose.grid)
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
