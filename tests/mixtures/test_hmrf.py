import itertools

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

import jaxsct
from benchmarks.mixtures import field_numbers, fitted_field, simulated_fields
from jaxsct import InputError, InputWarning, Mixture, Potts, Voxels
from jaxsct.mixtures import coding_estimates, field_information

TREND, DEPENDENCE = np.array([0, 0.3, -0.2]), np.array([0.45, 0.3, 0.5])
sample = eqx.filter_jit(Potts.sample)


@pytest.mark.parametrize("neighbourhood", [6, pytest.param(26, marks=pytest.mark.long)])
def test_marginals_draws_and_the_best_labels_agree_with_enumeration_on_a_masked_lattice(
    neighbourhood, gaussian, key
):
    mask = np.ones((2, 2, 3), bool)
    mask[0, 0, 1] = mask[1, 1, 0] = mask[0, 1, 2] = mask[1, 0, 2] = False
    volume = np.random.default_rng(0).normal([0, 0.8], 0.7, (*mask.shape, 2))
    data = Voxels.from_volume(volume, mask, neighbourhood=neighbourhood)
    emission = gaussian()

    where = np.argwhere(mask)
    gaps = np.abs(where[:, None] - where)
    first, second = np.nonzero(np.triu((gaps.sum(2) if neighbourhood == 6 else gaps.max(2)) == 1))
    labels = np.array(list(itertools.product(range(3), repeat=len(where))))
    laws = map(multivariate_normal, emission.means, emission.covariances)
    evidence = np.stack([law.logpdf(volume[mask]) for law in laws], 1) + TREND
    pairs = (labels[:, first] == labels[:, second]) * DEPENDENCE[labels[:, first]]
    weights = np.exp(evidence[np.arange(len(where)), labels].sum(1) + pairs.sum(1))
    exact = np.tensordot(weights / weights.sum(), np.eye(3)[labels], 1)
    alone = np.exp(evidence) / np.exp(evidence).sum(1, keepdims=True)

    model = Mixture(emission, Potts(TREND, DEPENDENCE, posterior_sweeps=4000))
    sampled, mean_field = (
        data.to_volume(model.posterior(data, key=each), mask.shape) for each in (key, None)
    )
    np.testing.assert_allclose(sampled[mask], exact, atol=0.02)
    assert np.abs(mean_field[mask] - exact).max() < np.abs(alone - exact).max() / 2

    def in_order(found):
        return np.asarray(data.to_volume(found, mask.shape))[mask]

    np.testing.assert_array_equal(in_order(model.viterbi(data)), labels[weights.argmax()])
    model = Mixture(emission, Potts(TREND, DEPENDENCE, posterior_sweeps=2))
    draws = in_order(jax.vmap(lambda key: model.sample_labels(data, key=key))(jax.random.split(key, 2000)).T)
    agreeing = weights @ (labels[:, first] == labels[:, second]) / weights.sum()
    np.testing.assert_allclose((draws[first] == draws[second]).mean(1), agreeing, atol=0.04)

    # A voxel's density given the others' values is a ratio of two sums over all labels.
    own = (evidence - TREND)[np.arange(len(where)), labels]
    given_the_rest = np.log(weights.sum() / (weights @ np.exp(-own))).sum()
    bic = Mixture(emission, Potts(TREND, DEPENDENCE, posterior_sweeps=400)).bic(data)
    assert bic == pytest.approx(20 * np.log(len(where)) - 2 * given_the_rest, abs=0.1)


@pytest.fixture(scope="module")
def field(gaussian, key):
    lattice = jaxsct.lattice.build_lattice(np.random.default_rng(0).random((32, 32, 32)) < 0.9)
    labels = sample(Potts(TREND, DEPENDENCE), key, lattice, 30)
    return Voxels(np.asarray(eqx.filter_jit(gaussian().sample)(jax.random.key(9), labels)), None, lattice)


def test_known_parameters_are_recovered_from_every_seed(field, gaussian):
    for key in map(jax.random.key, (1, 2)):
        result = jaxsct.fit(jaxsct.hmrf(field, 3, key=key), field, key=key)
        assert result.converged
        model = result.value
        order = np.argsort(model.emission.means[:, 0])
        np.testing.assert_allclose(model.prior.dependence[order], DEPENDENCE, atol=0.04)
        np.testing.assert_allclose(model.prior.trend[order] - model.prior.trend[order[0]], TREND, atol=0.12)
        np.testing.assert_allclose(model.emission.means[order], gaussian().means, atol=0.06)


def test_classes_that_never_mix_keep_finite_parameters(field, key):
    halves = 50.0 * (np.asarray(field.lattice.sites) // 1024 // 11)
    data = Voxels(np.random.default_rng(0).normal(halves[:, None], 1, (len(halves), 2)), None, field.lattice)
    result = jaxsct.fit(jaxsct.hmrf(data, 3, key=key), data, key=key)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.value))
    assert result.value.prior.dependence.min() > 1
    assert np.diff(result.history).min() > -1e-3


def test_what_a_field_cannot_do_is_explained(field, gaussian, key):
    model = Mixture(gaussian(), Potts(TREND, DEPENDENCE))
    with pytest.raises(InputError, match="key="):
        jaxsct.fit(model, field)
    with pytest.raises(InputError, match="from_volume"):
        jaxsct.hmrf(field.values, 3, key=key)
    with pytest.raises(InputError, match="intractable"):
        model.log_likelihood(field)


def test_a_bounded_field_fits_its_trend_to_the_bound(field, key):
    result = jaxsct.fit(jaxsct.hmrf(field, 3, key=key, strongest=1.2), field, key=key)
    assert result.converged
    np.testing.assert_allclose(result.value.prior.dependence, 1.2 / 6, rtol=1e-4)
    seen, drawn = result.value.posterior(field).mean(0), sample(result.value.prior, key, field.lattice, 30)
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), seen, atol=0.03)


@pytest.mark.long
def test_standard_errors_match_the_spread_of_fits_to_simulated_fields(field, gaussian, key):
    """The benchmark `mixtures --only coverage` does this with 100 fields."""
    truth, scores = Mixture(gaussian(), Potts(TREND, DEPENDENCE)), []
    for seed in range(4):
        labels = sample(truth.prior, jax.random.key(seed), field.lattice, 30)
        values = eqx.filter_jit(truth.emission.sample)(jax.random.key(10 + seed), labels)
        data = Voxels(np.asarray(values), None, field.lattice)
        fitted = jaxsct.fit(truth, data, key=key).value
        if not scores:
            errors = jaxsct.standard_errors(fitted, data, key=key, tol=0.1)
        found, true, sizes = (
            np.r_[np.ravel(model.emission.means), model.prior.trend[1:], model.prior.dependence]
            for model in jax.device_get((fitted, truth, errors))
        )
        scores.append((found - true) / sizes)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.5
    with pytest.raises(InputError, match="key="):
        jaxsct.standard_errors(fitted, data)
    with pytest.raises(InputError, match="no derivative"):
        jax.eval_shape(jax.grad(lambda start: jaxsct.fit(start, data, key=key).value.prior.trend[1]), truth)


@pytest.fixture(scope="module")
def overlapping():
    return fitted_field(*simulated_fields()["58², one channel"], 0)


@pytest.mark.long
def test_standard_errors_vary_between_keys_as_little_as_is_reported(overlapping, key):
    results = [field_information(*overlapping, key=each, tol=0.05) for each in jax.random.split(key, 6)]
    errors = np.sqrt([np.diag(np.linalg.inv(result.value)) for result in results])
    assert all(result.converged and result.history[-1] < 0.05 for result in results)
    assert 0.01 < (errors.std(0, ddof=1) / errors.mean(0)).max() < 0.08
    with pytest.warns(InputWarning, match="Monte Carlo error"):
        errors = jaxsct.standard_errors(*overlapping, key=key, tol=1e-4, max_steps=2)
    assert field_numbers(errors)[1] == pytest.approx(0.025, rel=0.25)  # the middle mean's, from replicates


@pytest.mark.long
def test_the_criterion_finds_the_number_of_classes(overlapping, key):
    three, data = overlapping
    two, four = (jaxsct.fit(jaxsct.hmrf(data, classes, key=key), data, key=key).value for classes in (2, 4))
    assert three.bic(data) < min(two.bic(data), four.bic(data)) - 10


def test_each_codings_estimate_maximises_its_own_pseudo_likelihood(field, key):
    """The values show the labels, so SciPy can find that maximum."""
    lattice, prior = field.lattice, Potts(TREND, DEPENDENCE)
    labels = np.asarray(sample(prior, key, lattice, 30))
    model = Mixture(jaxsct.Gaussian([[0], [1], [2]], np.full((3, 1, 1), 1e-3)), prior)
    found = coding_estimates(model, Voxels(labels[:, None], None, lattice), key=key, steps=1)
    counts = np.eye(4)[np.append(labels, 3)[lattice.neighbours]].sum(1)[:, :3]

    def cost(free, own):
        logits = np.r_[0, free[:2]] + free[2:] * counts[own]
        return -np.take_along_axis(log_softmax(logits, 1), labels[own, None], 1).mean()

    best = [
        minimize(cost, np.r_[TREND[1:], DEPENDENCE], lattice.coding == each, tol=1e-7).x for each in (0, 1)
    ]
    assert np.abs(best[0] - best[1]).max() > 0.03
    np.testing.assert_allclose([each.unconstrained() for each in found], best, atol=0.005)
