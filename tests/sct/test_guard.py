import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError
from jaxsct.io import read_cohort
from jaxsct.sct.guard import Norm, fit_guard, signature
from jaxsct.sct.phantom import SEQUENCES, simulate_cohort, simulate_patient
from jaxsct.sct.scan import Scan

CHANNELS = tuple(SEQUENCES)


def sign(patient, **changes):
    return signature(Scan.of(replace(patient, **changes)))


@pytest.fixture(scope="module")
def signatures():
    return [sign(patient) for patient in simulate_cohort(12, size=32, seed=7)]


@pytest.fixture(scope="module")
def guard(signatures):
    return fit_guard(signatures[:5], CHANNELS)


@pytest.fixture(scope="module")
def head():
    return simulate_patient(11, size=32)


@pytest.mark.parametrize("patients", [1, 2, 5])
def test_ordinary_patients_pass_with_a_small_cohort(signatures, patients):
    guard = fit_guard(signatures[:patients], CHANNELS)
    assert [guard.flags(each) for each in signatures] == [()] * len(signatures)


@given(st.permutations(range(3)), st.sampled_from([1e-3, 1e3]))
def test_a_signature_ignores_scale_axis_order_and_flips(head, axes, scale):
    flip = np.diag([-1.0, 1, 1, 1])
    mr = scale * np.float32([1, 2, 3, 4]) * head.mr.transpose(*axes, 3)[::-1]
    turned = sign(head, mr=mr, affine=head.affine[:, [*axes, 3]] @ flip, ct=None, mask=None)
    np.testing.assert_allclose(turned, sign(head), atol=1e-4)


@pytest.mark.parametrize("swapped", list(itertools.combinations(range(4), 2)))
def test_swapped_channels_are_named(guard, head, swapped):
    mr = head.mr.copy()
    mr[..., swapped] = head.mr[..., swapped[::-1]]
    (flag,) = guard.flags(sign(head, mr=mr))
    assert "swapped" in flag
    assert [channel in flag for channel in CHANNELS] == [index in swapped for index in range(4)]


def test_repeats_of_one_sequence_are_not_called_swapped():
    def repeated(seed):
        patient = simulate_patient(seed, size=24)
        noise = np.random.default_rng(seed).normal(0, 20, patient.mr.shape)
        return sign(patient, mr=np.abs(patient.mr[..., :1] + noise))

    guard = fit_guard([repeated(0)], CHANNELS)
    assert not any(guard.flags(repeated(seed)) for seed in range(1, 6))


def test_a_channel_of_another_contrast_is_named(guard, head):
    mr = head.mr.copy()
    mr[..., 2] = head.mask * (mr[..., 2].max() - mr[..., 2])
    (flag,) = guard.flags(sign(head, mr=mr))
    assert f"contrast of {CHANNELS[2]}" in flag


def test_a_much_thicker_body_is_flagged(guard, head):
    assert "another body part" in guard.flags(sign(head, affine=head.affine * [3, 3, 3, 1]))[-1]


def test_distance_is_about_one_for_a_draw_from_the_cohorts_distribution():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(4000, 1, 3)) @ [[1, 0.9, 0], [0, 0.2, 0], [0, 0, 5]]
    norm = Norm.fit(samples[:2000], usual_sd=0.1, least_sd=0)
    assert np.mean([norm.distance(each) ** 2 for each in samples[2000:]]) == pytest.approx(1, abs=0.08)
    assert norm.distance(np.array([[1, -0.9, 0]])) > 4


def test_signatures_that_do_not_fit_are_refused(guard, signatures):
    with pytest.raises(InputError, match="at least one"):
        fit_guard([], CHANNELS)
    with pytest.raises(InputError, match="4 MR channels"):
        guard.flags(signatures[0][:17])


def test_a_guard_of_real_heads(data_dir):
    heads = read_cohort(data_dir / "heads")
    guard = fit_guard([sign(heads[index]) for index in range(0, 120, 6)], heads.channels)
    validation = list(heads[3::12])
    assert sum(bool(guard.flags(sign(head))) for head in validation) <= 1
    for head in validation[::3]:
        inverted = head.mr.max() - head.mr
        assert guard.flags(sign(head, mr=inverted))
        assert guard.flags(sign(head, mr=inverted * head.mask[..., None]))
        assert "looks like a CT" in guard.flags(sign(head, mr=head.ct[..., None]))[0]
    assert guard.flags(sign(read_cohort(data_dir / "limbs")[2]))
