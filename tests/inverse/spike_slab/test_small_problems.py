"""AADMM and ICR against enumeration and scikit-learn, on one small shape so that little is compiled."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, LassoLars

from benchmarks.sparse_problems import COLUMNS, ROWS, enumerated_optimum, objective, small_problem
from jaxsct import InputError, Status
from jaxsct.inverse import Identity, aadmm, icr, thesis_gamma


@pytest.mark.parametrize(
    ("correlation", "positive"), [(0.0, False), (0.9, False), (0.99, False), (0.9, True)]
)
def test_the_optimum_of_enumeration_is_found(correlation, positive):
    found = []
    for seed in range(20):
        matrix, y, penalty = small_problem(seed, correlation, positive)
        result = aadmm(matrix, y, nonnegative=positive, **penalty)
        reached = objective(matrix, y, result.value, **penalty)
        assert result.status == Status.CONVERGED
        assert not positive or np.all(np.asarray(result.value) >= 0)
        assert np.all(np.diff(np.asarray(result.history)) <= 0)
        assert result.objective == pytest.approx(reached, rel=1e-3)
        found.append(
            reached == pytest.approx(enumerated_optimum(matrix, y, **penalty, positive=positive), rel=1e-4)
        )
    assert np.mean(found) >= 0.95


def test_a_negative_gamma_is_always_paid():
    matrix, y, penalty = small_problem(1)
    penalty["gamma"][::4] = -0.02
    assert aadmm(matrix, y, **penalty).objective == pytest.approx(
        enumerated_optimum(matrix, y, **penalty), abs=1e-5
    )


@pytest.mark.parametrize("positive", [False, True])
def test_without_gamma_it_is_the_lasso(positive):
    for seed in range(5):
        matrix, y, _ = small_problem(seed, 0.5, positive)
        peer = Lasso(0.05 / (2 * ROWS), fit_intercept=False, positive=positive, tol=1e-12, max_iter=10**5)
        ours = aadmm(matrix, y, lam=0.05, gamma=np.zeros(COLUMNS), nonnegative=positive).value
        np.testing.assert_allclose(ours, peer.fit(matrix, y).coef_, atol=2e-3)


@given(seed=st.integers(0, 999), unit=st.sampled_from([1e-9, 1e9]), gain=st.sampled_from([1e-6, 1.0, 1e6]))
def test_units_do_not_matter(seed, unit, gain):
    matrix, y, penalty = small_problem(seed)
    scaled = aadmm(
        gain * matrix, unit * y, lam=penalty["lam"] * unit * gain, gamma=penalty["gamma"] * unit**2
    )
    np.testing.assert_allclose(scaled.value * gain / unit, aadmm(matrix, y, **penalty).value, atol=2e-3)


def test_zero_and_repeated_columns_and_zero_data():
    matrix, _, penalty = small_problem(0)
    matrix[:, 0], matrix[:, 1] = 0, matrix[:, 2]
    x = np.asarray(aadmm(matrix, 3 * matrix[:, 2] - matrix[:, 7], **penalty).value)
    assert np.count_nonzero(x) == 2
    np.testing.assert_allclose([x[1] + x[2], x[7]], [3, -1], atol=1e-3)
    assert not aadmm(matrix, np.zeros(ROWS), **penalty).support.any()


def solve_on(support, matrix, y, lam):
    x = np.zeros(COLUMNS)
    x[support] = LassoLars(lam / (2 * ROWS), fit_intercept=False).fit(matrix[:, support], y).coef_
    return x


def test_the_papers_rule_follows_the_paper():
    for seed in range(12):
        matrix, y, penalty = small_problem(seed, 0.5)
        lam, gamma, lengths, x = penalty["lam"], penalty["gamma"], (matrix**2).sum(0), np.zeros(COLUMNS)
        while True:
            c = (y - matrix @ x) @ matrix
            adding = gamma - np.maximum(np.abs(c) - lam / 2, 0) ** 2 / lengths
            costs = np.where(x == 0, adding, lengths * x**2 + 2 * x * c - lam * np.abs(x) - gamma)
            if costs.min() >= 0:
                break
            x = solve_on((x != 0) ^ (costs == costs.min()), matrix, y, lam)
        np.testing.assert_allclose(aadmm(matrix, y, rule="paper", **penalty).value, x, atol=2e-3)


def test_icr_follows_its_paper_and_does_not_beat_aadmm():
    for seed in range(1, 9):
        matrix, y, penalty = small_problem(seed)
        mean = y @ matrix / (matrix**2).sum(0)
        for count in range(1, 200):
            scale = 1 / (penalty["lam"] + penalty["gamma"] / (np.abs(mean) + 1e-12))
            x = scale * solve_on(slice(None), matrix * scale, y, 1.0)
            mean += (x - mean) / count
        result = icr(matrix, y, **penalty, tol=1e-4)
        np.testing.assert_allclose(result.value, solve_on(x != 0, matrix, y, penalty["lam"]), atol=5e-3)
        assert aadmm(matrix, y, **penalty).objective <= result.objective * (1 + 1e-4)


def test_the_gamma_of_the_thesis():
    assert thesis_gamma(0.5, 1 / np.e, 0.5) == pytest.approx(0.5)
    assert thesis_gamma(0.018, 1.0, 0.5) < 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.ones(9)}, r"y needs 8 rows, not \(9,\)"),
        ({"y": np.r_[np.ones(7), np.nan]}, r"y must be finite, but is nan at \[7\]"),
        ({"operator": np.full((ROWS, COLUMNS), np.inf)}, "the matrix must be finite"),
        ({"y": np.ones((ROWS, 0))}, "y needs 8 rows"),
        ({"lam": -1}, r"lam must lie in \[0, inf\), not -1"),
        ({"lam": None}, "gamma needs lam"),
        ({"sigma": 1}, "takes the place of sigma"),
        ({"gamma": np.ones(5)}, r"gamma must be a number or have the shape \(12,\)"),
        ({"gamma": None, "kappa": 1}, r"kappa must lie in \(0, 1\)"),
        ({"gamma": None, "sigma": 0}, r"sigma must lie in \(0, inf\)"),
        ({"rule": "fast"}, "not 'fast'"),
        ({"capacity": 0}, "capacity must be a whole number of at least 1"),
        ({"operator": Identity(), "gamma": 1, "rule": "exact"}, "for a matrix"),
    ],
)
def test_bad_input_is_refused(changes, message):
    matrix, y, penalty = small_problem(0)
    with pytest.raises(InputError, match=message):
        aadmm(**{"operator": matrix, "y": y, **penalty} | changes)


def test_under_jit_and_vmap_nan_and_too_few_slots_are_statuses():
    matrices, _, penalties = zip(*map(small_problem, range(3)), strict=True)
    x = np.zeros((3, COLUMNS))
    x[0, 4], x[1, :6], x[2, 0] = 2, [1, -2, 3, -4, 5, -6], np.nan
    solve = jax.vmap(lambda matrix, x: aadmm(matrix, matrix @ x, rule="paper", capacity=3, **penalties[0]))
    result = jax.jit(solve)(np.array(matrices), x)
    assert result.status.tolist() == [Status.CONVERGED, Status.OVER_CAPACITY, Status.NOT_FINITE]
    np.testing.assert_allclose(np.asarray(result.value)[0], x[0], atol=1e-3)
