"""Accuracy at the sizes of Paper IV, estimation of the parameters, capacity and operators."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.linear_model import orthogonal_mp

from benchmarks.sparse_problems import SIGMA, batch
from jaxsct import InputError
from jaxsct.inverse import Fourier, Mask, aadmm
from jaxsct.inverse.spike_slab.parameters import Parameters, Prior

TRUE = {"sigma": SIGMA, "lam": 2 * SIGMA**2, "kappa": 30 / 512}


@pytest.fixture(scope="module")
def paper():
    return batch(5, 64)[:3]


def median_error(estimate, x):
    return np.median(np.mean((np.asarray(estimate) - x) ** 2, axis=0))


def test_it_beats_omp_told_the_count_with_true_or_estimated_parameters(paper):
    matrix, x, y = paper
    known, estimated = aadmm(matrix, y, **TRUE), aadmm(matrix, y)
    assert median_error(known.value, x) < 0.9 * median_error(orthogonal_mp(matrix, y, n_nonzero_coefs=30), x)
    assert median_error(estimated.value, x) < 1.2 * median_error(known.value, x)
    for name, value in TRUE.items():
        assert np.median(getattr(estimated, name)) == pytest.approx(value, rel=0.15)


def test_estimates_follow_the_units_of_the_data_and_of_each_column(paper):
    matrix, _, y = paper
    lengths = np.geomspace(1e-3, 1e3, 512)
    plain, scaled = aadmm(matrix, y), aadmm(matrix * lengths, 1e-9 * y)
    np.testing.assert_allclose(1e9 * lengths[:, None] * scaled.value, plain.value, atol=1e-3)
    np.testing.assert_allclose(1e9 * scaled.sigma, plain.sigma, rtol=1e-3)


def test_estimation_copes_with_no_noise_no_signal_and_equal_amplitudes(paper):
    matrix, x, y = paper
    noise, flat = y - matrix @ x, np.sign(x) * (np.cumsum(x != 0, axis=0) <= 15)
    assert median_error(aadmm(matrix, matrix @ x).value, x) < 1e-11
    assert np.mean(aadmm(matrix, noise).support.sum(0)) < 0.5
    assert np.mean((aadmm(matrix, matrix @ flat + noise).support == (flat != 0)).all(0)) > 0.85


@pytest.mark.parametrize("field", ["real", "positive", "complex"])
def test_gamma_puts_the_threshold_where_spike_and_slab_are_equally_probable(field):
    sigma, scale, kappa = 0.01, 1.0, 0.05
    parameters = Parameters(*np.array([sigma, 2 * sigma**2 / scale, kappa]))
    like = np.zeros(1, complex if field == "complex" else float)
    penalty = Prior(None, None, None, field == "positive", 1).penalty(parameters, like)
    y = float(np.sqrt(penalty.gamma[0]) + penalty.lam[0] / 2)
    slab = {
        "real": stats.laplace(0, scale).pdf,
        "positive": stats.expon(0, scale).pdf,
        # Across the real axis the slab is flat, so there only the spike has a likelihood to add.
        "complex": lambda x: np.exp(-abs(x) / scale) / (2 * np.pi * scale**2) / stats.norm.pdf(0, 0, sigma),
    }[field]
    evidence = integrate.quad(lambda x: slab(x) * stats.norm.pdf(y, x, sigma), y - 6 * sigma, y + 6 * sigma)[
        0
    ]
    assert kappa * evidence == pytest.approx((1 - kappa) * stats.norm.pdf(y, 0, sigma), rel=0.02)


def test_a_support_that_outgrows_its_capacity_is_reported_or_given_room():
    matrix, _, y, model = batch(0, 32, nonzeros=1)
    y[:, 7] = np.random.default_rng(1).normal(size=128)
    with pytest.raises(InputError, match="outgrew capacity=64"):
        aadmm(matrix, y, **model, capacity=64)
    x = np.asarray(aadmm(matrix, y, **model).value)[:, 7]
    assert np.count_nonzero(x) > 64
    assert np.std(y[:, 7] - matrix @ x) < 3 * SIGMA


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU cuts a batch into parts")
def test_a_signal_gets_the_same_answer_wherever_it_stands_in_a_batch(paper, count_compilations, monkeypatch):
    monkeypatch.setattr("jaxsct.inverse.spike_slab.batches.CORES", 2)
    matrix, _, y = paper
    whole = aadmm(matrix, y, **TRUE)
    with count_compilations() as compiled:
        part = aadmm(matrix, y[:, 37:0:-1], **TRUE)
    assert "jit(recover)" not in compiled
    for name in ("value", "steps", "objective"):
        np.testing.assert_array_equal(getattr(part, name), np.asarray(getattr(whole, name))[..., 37:0:-1])


def complex_normal(random, *shape):
    return random.normal(size=shape) + 1j * random.normal(size=shape)


def test_a_complex_solution_is_optimal_on_the_true_support():
    random = np.random.default_rng(0)
    matrix, support = complex_normal(random, 40, 100), random.permutation(100) < 12
    y = matrix @ (support * np.exp(6j * random.random(100))) + 0.1 * complex_normal(random, 40)
    x = np.asarray(aadmm(matrix, y, lam=4.0, gamma=3.0).value)
    np.testing.assert_array_equal(x != 0, support)
    slope = 2 * matrix.conj().T @ (y - matrix @ x)
    np.testing.assert_allclose(slope[support], 4.0 * x[support] / np.abs(x[support]), atol=0.05)


def test_an_operator_takes_many_moves_a_step_and_finds_its_parameters():
    random = np.random.default_rng(0)
    observed, support = random.random((64, 64)) < 0.3, random.random((64, 64)) < 0.06
    x, operator = support * complex_normal(random, 64, 64), Mask(observed) @ Fourier()
    y = operator(jax.device_put(x)) + 0.01 * complex_normal(random, 64, 64) * observed
    result = aadmm(operator, y)
    assert result.converged
    assert np.all(np.diff(np.asarray(result.history)) <= 0)
    assert np.sum(result.support != support) <= 5
    assert np.sum(np.abs(result.value - x) ** 2) < 2 * support.sum() * 2 * 0.01**2 / 0.3
    assert result.sigma == pytest.approx(0.01, rel=0.1)
