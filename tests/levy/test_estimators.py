"""The estimators against dense Gaussian algebra, enumeration of the jumps, brute force and each other."""

import itertools

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

from jaxsct import InputError, InputWarning, levy
from jaxsct.inverse import Gradient, Identity, Laplace, Term, admm

SIZE = 2000


def gaussian_posterior(y, noise_sd, variances):
    """The mean, SD and log-evidence when the increments have these variances and the start is unknown."""
    known = ~np.isnan(y)
    walk = np.append(0, np.cumsum(variances))
    prior = 1e6 + np.minimum.outer(walk, walk)
    data = prior[np.ix_(known, known)] + noise_sd**2 * np.eye(known.sum())
    gain = np.linalg.solve(data, prior[known]).T
    evidence = -(y[known] @ np.linalg.solve(data, y[known]) + np.linalg.slogdet(2 * np.pi * data)[1]) / 2
    return (
        gain @ y[known],
        np.sqrt((prior - gain @ prior[known]).diagonal()),
        evidence + np.log(2e6 * np.pi) / 2,
    )


def test_mmse_map_and_wiener_agree_for_brownian_motion():
    rng = np.random.default_rng(0)
    y = 50 + np.cumsum(rng.normal(size=200)) + 1.5 * rng.normal(size=200)
    y[[0, 30, 199]] = y[100:110] = np.nan
    mean, sd, evidence = gaussian_posterior(y, 1.5, np.ones(199))
    process, options = levy.brownian_motion(2.0), {"noise_sd": 1.5, "step": 0.25}
    estimate = levy.mmse(process, y, **options)
    np.testing.assert_allclose(levy.lmmse(process, y, **options), mean, atol=1e-3)
    np.testing.assert_allclose(levy.map_estimate(process, y, **options).value, mean, atol=5e-3)
    np.testing.assert_allclose(estimate.mean, mean, atol=2e-3)
    np.testing.assert_allclose(estimate.sd, sd, rtol=5e-3)
    np.testing.assert_allclose(
        [estimate.lower, estimate.upper], stats.norm.interval(0.9, mean, sd), atol=0.02
    )
    assert estimate.log_likelihood == pytest.approx(evidence, abs=0.05)
    with pytest.warns(InputWarning, match="noise SDs from where the prior puts it"):
        jumped = levy.mmse(process, y := y + 100 * (np.arange(200) > 60), **options)
    np.testing.assert_allclose(jumped.mean, gaussian_posterior(y, 1.5, np.ones(199))[0], atol=2e-3)


def test_mmse_of_a_compound_poisson_process_is_the_sum_over_all_counts_of_jumps():
    y, rate = np.array([0.1, -0.4, np.nan, 2.5, 2.2]), 0.2
    counts = np.array(list(itertools.product(range(5), repeat=4)))
    means, sds, evidence = map(
        np.array, zip(*(gaussian_posterior(y, 0.5, 4 * k) for k in counts), strict=True)
    )
    logs = evidence + stats.poisson.logpmf(counts, rate).sum(axis=1)
    weights = special.softmax(logs)
    estimate = levy.mmse(levy.CompoundPoisson(rate, levy.Gaussian(2.0)), y, 0.5)
    np.testing.assert_allclose(estimate.mean, weights @ means, atol=2e-3)
    np.testing.assert_allclose(
        estimate.sd**2, weights @ (sds**2 + means**2) - (weights @ means) ** 2, rtol=0.01
    )
    np.testing.assert_allclose(weights @ stats.norm.cdf(estimate.upper, means, sds), 0.95, atol=2e-3)
    assert estimate.log_likelihood == pytest.approx(special.logsumexp(logs), abs=0.01)


@pytest.mark.parametrize("name", ["poisson", "cauchy"])
def test_mmse_beats_the_best_tv_and_linear_estimates_and_its_bands_cover(name):
    rng = np.random.default_rng(0)
    if name == "poisson":
        noise, jumps = levy.CompoundPoisson(0.1), rng.poisson(0.1, SIZE) ** 0.5 * rng.normal(size=SIZE)
    else:
        noise, jumps = levy.Cauchy(0.05), 0.05 * rng.standard_cauchy(SIZE)
    signal = np.cumsum(jumps)
    for sd in (0.1, 0.5):
        y = signal + sd * rng.normal(size=SIZE)
        estimate = jax.device_get(levy.mmse(noise, y, sd))
        assert 0.87 < np.mean((estimate.lower < signal) & (signal < estimate.upper)) < 0.93
        rivals = [levy.lmmse(levy.Gaussian(sd * ratio), y, sd) for ratio in np.geomspace(0.1, 30, 12)]
        for weight in sd * np.geomspace(0.5, 4, 7):
            term = Term(Gradient(periodic=False), Laplace(weight))
            rivals.append(admm(Identity(), y, term, sweeps=5, tol=1e-3).value)
        errors = np.mean((np.array([estimate.mean, *rivals]) - signal) ** 2, axis=1)
        assert errors[0] < errors[1:].min()


@pytest.mark.parametrize("unit", [1.0, 1e3])
def test_a_prior_learned_from_noisy_samples_gains_what_the_true_one_does(unit):
    rng = np.random.default_rng(0)
    signal = unit * np.cumsum(0.05 * rng.standard_cauchy(SIZE))
    y = signal + 0.3 * unit * rng.normal(size=SIZE)
    fit = levy.fit_process(levy.Cauchy(0.01), y, points=32)
    assert fit.converged
    np.testing.assert_allclose(
        [fit.value.noise.scale, fit.value.noise_sd], [0.05 * unit, 0.3 * unit], rtol=0.15
    )
    learned, true = (
        levy.mmse(prior, y, sd).mean for prior, sd in (fit.value, (levy.Cauchy(0.05 * unit), 0.3 * unit))
    )
    assert 20 * np.log10(np.linalg.norm(learned - signal) / np.linalg.norm(true - signal)) < 0.2


def test_a_convex_noise_potential_takes_the_same_path_under_jit():
    y = np.cumsum(np.random.default_rng(0).laplace(size=40))

    def solve(scale):
        return admm(Identity(), y, Term(Gradient(), levy.NoisePotential(levy.Laplace(scale))))

    plain, traced = solve(0.5), jax.jit(solve)(0.5)
    np.testing.assert_allclose(traced.value, plain.value, atol=1e-2)
    np.testing.assert_allclose(traced.history[:5], plain.history[:5], rtol=1e-4)


@pytest.mark.long
def test_a_posterior_that_is_finer_than_the_lattice_is_resolved():
    estimate = levy.mmse(levy.CompoundPoisson(1e-7), np.zeros(SIZE), 1.0)
    assert estimate.upper[SIZE // 2] == pytest.approx(1.645 / SIZE**0.5, rel=0.02)


@pytest.mark.parametrize(
    ("make", "log_pdf"),
    [
        (lambda: levy.Laplace(0.5), stats.laplace(0, 0.5).logpdf),
        (lambda: levy.Student(2.0, 0.1), stats.t(2, 0, 0.1).logpdf),
    ],
    ids=["laplace", "student"],
)
def test_tabulated_prox_finds_the_global_minimum(make, log_pdf):
    potential, v, u = levy.NoisePotential(make(), 0.5), np.linspace(-6, 6, 97), np.linspace(-6, 6, 24001)
    found, value = jax.device_get(jax.jit(lambda p: (p.prox(v, 0.8), p.value(v)))(potential))
    least = np.min((u[:, None] - v) ** 2 / 2 - 0.4 * log_pdf(u)[:, None], axis=0)
    assert np.max((found - v) ** 2 / 2 - 0.4 * log_pdf(found) - least) < 1e-4
    assert value == pytest.approx(-0.5 * log_pdf(v).sum(), rel=1e-4)
    assert potential.convex == isinstance(make(), levy.Laplace)


def test_map_under_a_cauchy_prior_is_the_minimum():
    """The potential is not convex, but at this scale the objective is, so BFGS finds its one minimum."""
    rng = np.random.default_rng(0)
    y = np.cumsum(0.35 * rng.standard_cauchy(40)) + 0.3 * rng.normal(size=40)
    best = optimize.minimize(
        lambda s: np.sum((s - y) ** 2) / 0.18 + np.log1p((np.diff(s) / 0.35) ** 2).sum(), y
    )
    found = levy.map_estimate(levy.Cauchy(0.35), y, 0.3)
    assert found.converged
    np.testing.assert_allclose(found.value, best.x, atol=3e-3)


def test_increments_operator_is_the_discrete_operator_with_its_adjoint():
    operator, (x, y) = levy.Increments(levy.Derivative(2)), np.random.default_rng(0).normal(size=(2, 12))
    forward, back = jax.device_get(jax.jit(lambda x, y: (operator(x), operator.adjoint(y)))(x, y))
    np.testing.assert_allclose(forward, np.append([0, 0], np.diff(x, 2)), atol=1e-5)
    assert forward @ y == pytest.approx(x @ back, rel=1e-4)


def test_ranking_finds_the_noise_and_scipys_maximum():
    increments = 0.3 * np.random.default_rng(0).standard_t(3, 2000)
    starts = {"gaussian": levy.Gaussian(), "student": levy.Student(10.0)}
    best, other = levy.rank_noises(increments, candidates=starts)
    degrees, _, scale = stats.t.fit(increments, floc=0)
    assert best.name == "student"
    np.testing.assert_allclose([best.noise.degrees, best.noise.scale], [degrees, scale], rtol=5e-3)
    assert best.log_likelihood == pytest.approx(stats.t.logpdf(increments, degrees, 0, scale).sum(), abs=0.02)
    assert other.noise.sd == pytest.approx(np.mean(increments**2) ** 0.5, rel=1e-3)


def test_fit_counts_exact_zeros_as_the_atom():
    rng = np.random.default_rng(0)
    increments = 3e4 * rng.poisson(0.4 * 0.5, 10_000) ** 0.5 * rng.normal(size=10_000)
    fit = levy.fit_noise(levy.CompoundPoisson(2.0, levy.Gaussian(1e4)), increments, step=0.5)
    assert fit.converged
    np.testing.assert_allclose([fit.value.rate, fit.value.amplitude.sd], [0.4, 3e4], rtol=0.04)


Y = np.arange(4.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: levy.lmmse(levy.Cauchy(), Y, 1.0), "infinite variance"),
        (lambda: levy.map_estimate(levy.CompoundPoisson(), Y, 1.0), "MAP estimate is degenerate"),
        (lambda: levy.mmse(levy.Process(levy.Gaussian(), levy.Derivative(1.2, 0)), Y, 1.0), "causal"),
        (lambda: levy.mmse(levy.mondrian_process(), Y, 1.0), "for signals"),
        (lambda: levy.mmse(levy.Cauchy(), Y, 1.0, forward=[1, 1]), "odd number"),
        (lambda: levy.mmse(levy.Cauchy(), Y, 1.0, forward=Identity()), "impulse response"),
        (lambda: levy.mmse(levy.Cauchy(), Y, 1.0, forward=[1, 0, -1]), "where the process starts"),
        (lambda: levy.mmse(levy.Cauchy(), Y, 0.0), "noise_sd must lie in"),
        (lambda: levy.mmse(levy.Cauchy(), Y * np.nan, 1.0), "every sample is missing"),
        (lambda: levy.mmse(levy.Cauchy(), Y + np.inf, 1.0), "samples must lie in"),
        (lambda: levy.mmse(levy.Cauchy(), Y + 1e9, 1.0), "subtract their offset"),
        (lambda: levy.mmse(levy.Cauchy(), Y + 1j, 1.0), "must be real"),
        (lambda: levy.mmse(levy.Cauchy(), Y, 1.0, level=90), r"level must lie in \(0, 1\)"),
        (lambda: levy.mmse(levy.Cauchy(), Y, 1.0, observed=[True]), "one flag"),
        (lambda: levy.mmse(levy.Cauchy(), Y, 1.0, points=2**30), "the limit is"),
        (lambda: levy.fit_process(levy.Cauchy(), 0 * Y), "must not all be equal"),
        (lambda: levy.rank_noises(0 * Y), "not zero"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
