"""The simulated PET scan, against a cylinder whose projections are known."""

import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.sct.physics.uptake import PetScan, uptake_errors
from jaxsct.volumes.grids import Volume

RADIUS_CM = 7.0


def cylinder(shape, axis):
    """Water, on voxels of 2 mm."""
    offsets = np.delete(np.indices(shape).T - (np.array(shape) - 1) / 2, axis, -1).T
    body = np.hypot(*offsets) < 5 * RADIUS_CM
    return Volume(np.where(body, 0.0, -1000), np.diag([2.0, 2, 2, 1])), body


@pytest.mark.parametrize(("shape", "axis"), [((90, 84, 2), 2), ((1, 84, 90), 0)])
def test_too_little_attenuation_loses_what_each_chord_says(shape, axis):
    ct, body = cylinder(shape, axis)
    scan = PetScan(ct, body, Volume(body, ct.affine))
    assert np.median(scan.reference[body]) == pytest.approx(1, abs=0.01)
    np.testing.assert_array_equal(scan.uptake(np.where(body, ct.data, 500)), scan.reference)
    regions = {"all": np.ones(shape, bool), "none": np.zeros(shape, bool)}
    errors = uptake_errors(scan.uptake(ct.data - 100), scan.reference, regions)
    chords = 2 * RADIUS_CM * np.sqrt(1 - np.linspace(-1, 1, 999) ** 2)
    lost = 100 * np.average(np.expm1(-0.0096 * chords), weights=chords)
    assert errors["all"]["mean_percent"] == pytest.approx(lost, rel=0.02)
    assert errors["all"]["absolute_percent"] == pytest.approx(-lost, rel=0.03)
    assert np.isnan(list(errors["none"].values())).all()


def test_a_pet_that_lies_elsewhere_is_refused():
    ct, body = cylinder((90, 84, 2), 2)
    with pytest.raises(InputError, match="no activity within"):
        PetScan(ct, body, Volume(body, ct.affine + 500 * np.eye(4, k=3)))
