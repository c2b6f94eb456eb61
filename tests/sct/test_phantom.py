import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError
from jaxsct.sct.phantom import simulate_cohort, simulate_patient
from jaxsct.sct.phantom.tissues import REPETITION_MS, TISSUES, spoiled_gradient_echo


@pytest.fixture(scope="module")
def head():
    return simulate_patient(3, size=96)


@pytest.mark.parametrize("flip", [10, 30])
def test_signal_is_the_limit_of_repeated_pulses(flip):
    tissue, longitudinal = TISSUES["muscle"], 1.0
    for _ in range(5000):
        tipped = longitudinal * np.cos(np.radians(flip))
        longitudinal = 1 - (1 - tipped) * np.exp(-REPETITION_MS / tissue.t1_ms)
    expected = tissue.proton_density * longitudinal * np.sin(np.radians(flip)) / np.e
    assert spoiled_gradient_echo(tissue, flip, tissue.t2_star_ms) == pytest.approx(expected)


@given(st.integers(0, 2**32), st.integers(16, 28))
def test_any_head_fits_its_field_of_view(seed, size):
    patient = simulate_patient(seed, size=size)
    assert patient.mr.shape == (size, size, size, 4)
    assert patient.mr.dtype == patient.ct.dtype == np.float32
    assert np.isfinite(patient.mr).all() and patient.mr.min() >= 0
    np.testing.assert_allclose(patient.spacing * size, 256)
    assert 2.8 < patient.mask.mean() * 2.56**3 < 5.5  # litres, with the neck
    assert not (patient.mask[[0, -1]].any() or patient.mask[:, 0].any() or patient.mask[..., -1].any())


def test_a_coarse_head_is_the_average_of_a_fine_one(head):
    coarse = simulate_patient(3, size=32)
    averaged = head.ct.reshape(32, 3, 32, 3, 32, 3).mean((1, 3, 5))
    error = np.abs(coarse.ct - averaged)[coarse.mask].mean()
    other = np.abs(simulate_patient(4, size=32).ct - averaged)[coarse.mask].mean()
    assert error < 60 and other > 3 * error


def test_bone_and_air_overlap_in_mr_and_stand_apart_from_soft_tissue(head):
    bone, air = head.mr[head.ct > 1100], head.mr[head.mask & (head.ct < -950)]
    soft = head.mr[np.abs(head.ct - 35) < 20]
    assert min(len(bone), len(air)) > 500

    def separation(first, second):
        gap = first.mean(0) - second.mean(0)
        return np.sqrt(gap @ np.linalg.solve((np.cov(first.T) + np.cov(second.T)) / 2, gap))

    assert 0.5 < separation(bone, air) < 3 < separation(bone, soft)


def test_the_background_is_rayleigh_noise(head):
    noise = head.mr[:8, :8].ravel()
    assert noise.mean() / noise.std() == pytest.approx(np.sqrt(np.pi / (4 - np.pi)), rel=0.02)


def test_a_cohort_is_lazy_and_repeatable(count_compilations):
    with count_compilations() as compiled:
        cohort = simulate_cohort(10**6, size=16, seed=2)
        assert len(cohort) == 10**6 and cohort[-1].name == "simulated-1000000"
        assert [patient.name for patient in cohort[1:3]] == ["simulated-002", "simulated-003"]
        np.testing.assert_array_equal(cohort[1].mr, simulate_cohort(2, size=16, seed=2)[1].mr)
        assert not np.array_equal(cohort[1].mask, simulate_cohort(2, size=16, seed=3)[1].mask)
    assert not compiled


@pytest.mark.parametrize(
    ("arguments", "cause"), [({"size": 4}, "size"), ({"seed": -1}, "seed"), ({"patients": 0}, "patient")]
)
def test_bad_settings_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        simulate_cohort(**{"patients": 2} | arguments)
