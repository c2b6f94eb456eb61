import equinox as eqx
import jax
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

import jaxsct
from jaxsct import Gaussian, InputError, InputWarning, Markov, Mixture, SkewNormal, Voxels

INITIAL = np.array([0.2, 0.3, 0.5])
TRANSITION = np.array([[0.9, 0.07, 0.03], [0.1, 0.7, 0.2], [0.02, 0.08, 0.9]])
STEPS = 20_000


@pytest.mark.parametrize("ragged", [False, True])
def test_baum_welch_agrees_with_hmmlearn(ragged, float64, gaussian, key):
    mask = np.random.default_rng(0).random((24, 24, 24)) < (0.99 if ragged else 2)
    mask[5:8] = not ragged
    lattice = jaxsct.lattice.build_lattice(mask)
    values = np.asarray(
        Mixture(gaussian(), Markov(INITIAL, TRANSITION)).sample(key, lattice.padded(24**3))[0]
    )
    values = values[: len(lattice.sites)]
    data = Voxels(values, None, lattice).padded(24**3) if ragged else values
    lengths = np.diff([*np.flatnonzero(lattice.starts), len(values)]) if ragged else None
    start = Mixture(gaussian(), Markov.from_weights(INITIAL))

    peer = GaussianHMM(3, "full", covars_prior=0, n_iter=3, tol=-1, init_params="")
    peer.startprob_, peer.transmat_ = np.array(start.prior.initial), np.array(start.prior.transition)
    peer.means_, peer.covars_ = np.array(start.emission.means), np.array(start.emission.covariances)
    peer.fit(np.asarray(values), lengths)
    result = jaxsct.fit(start, data, max_steps=3, tol=0)
    model = result.value
    np.testing.assert_allclose(result.history * len(values), list(peer.monitor_.history), rtol=1e-9)
    np.testing.assert_allclose(model.prior.initial, peer.startprob_, atol=1e-8)
    np.testing.assert_allclose(model.prior.transition, peer.transmat_, rtol=1e-7)
    np.testing.assert_allclose(model.emission.covariances, peer.covars_, rtol=1e-7)
    np.testing.assert_allclose(
        np.asarray(model.posterior(data))[: len(values)], peer.predict_proba(values, lengths), atol=1e-7
    )


@pytest.mark.parametrize("kind", ["diag", "tied"])
def test_sequences_of_several_lengths_and_their_best_paths_agree_with_hmmlearn(kind, float64, gaussian):
    rng, lengths, full = np.random.default_rng(0), [700, 1, 60, 339], gaussian()
    values = rng.normal(np.repeat(np.asarray(full.means)[rng.integers(3, size=220)], 5, 0))
    data = Voxels.concatenate(np.split(values, np.cumsum(lengths)[:-1]))
    start = Mixture(Gaussian(full.means, full.covariances, None, kind), Markov(INITIAL, TRANSITION))
    matrices = np.asarray(start.emission.covariances)

    peer = GaussianHMM(
        3, kind, covars_prior=0, covars_weight=0 if kind == "diag" else 2, n_iter=5, tol=-1, init_params=""
    )
    peer.startprob_, peer.transmat_, peer.means_ = INITIAL, TRANSITION, np.array(full.means)
    peer.covars_ = np.diagonal(matrices, 0, 1, 2) if kind == "diag" else matrices[0]
    peer.fit(values, lengths)
    model = jaxsct.fit(start, data, max_steps=5, tol=0).value
    np.testing.assert_allclose(model.prior.initial, peer.startprob_, atol=1e-8)
    np.testing.assert_allclose(model.prior.transition, peer.transmat_, rtol=1e-7)
    np.testing.assert_allclose(model.emission.covariances, peer.covars_, rtol=1e-7)
    np.testing.assert_array_equal(model.viterbi(data), peer.predict(values, lengths))


def test_plain_sequences_stay_separate_chains():
    parts = [
        Voxels(np.random.default_rng(seed).normal(10 * (seed % 2), 1, (5 + seed % 3, 1)))
        for seed in range(20)
    ]
    start = Mixture(Gaussian([[1.0], [9.0]], np.ones((2, 1, 1))), Markov([0.5, 0.5], np.full((2, 2), 0.5)))
    for result in jaxsct.fit(start, Voxels.concatenate(parts)), jaxsct.fit_shards(start, parts):
        np.testing.assert_allclose(result.value.prior.transition, np.eye(2), atol=1e-6)
    padded = Voxels.stack([np.c_[[0.0, 0.1, 9.9, 10]], np.c_[np.arange(9.0)]])
    stepped = jax.vmap(lambda data: jaxsct.em_step(start, data)[0].prior.transition)(padded)
    np.testing.assert_allclose(stepped[0], [[0.5, 0.5], [0, 1]], atol=1e-6)


def test_the_chains_of_a_volume_cannot_be_lost(key):
    data = Voxels.from_volume(np.random.default_rng(0).normal(size=(4, 4, 4, 2)))
    model = jaxsct.hmm(data, 2, key=key)
    by_hand = Mixture(model.emission, Markov(model.prior.initial, model.prior.transition, sparse=False))
    for each in model, jaxsct.fit(by_hand, data).value, jaxsct.fit_shards(by_hand, [data], max_steps=1).value:
        with pytest.raises(InputError, match=r"data\.features"):
            each.regress(data.values[:, 1:])
    with pytest.raises(InputError, match="neighbours"):
        Mixture(model.emission, jaxsct.Potts([0, 0], [1, 1])).regress(data.values[:, 1:])
    assert data.features.lattice is data.lattice and data.features.values.shape == (64, 1)


def test_zero_transitions_are_not_parameters(gaussian):
    cyclic, data = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.3, 0, 0.7]]), np.zeros((10, 2))
    model = Mixture(gaussian(), Markov(INITIAL, cyclic))
    count = (model.bic(data) + 2 * model.log_likelihood(data)) / np.log(10)
    assert count == pytest.approx(3 * (2 + 3) + 3, abs=1e-3)
    again = jax.jit(lambda model: model.with_parameters(model.parameters()))(model)
    np.testing.assert_allclose(again.prior.transition, cyclic, rtol=1e-5)
    assert eqx.tree_equal(jax.jit(Markov)(INITIAL, TRANSITION), Markov(INITIAL, TRANSITION))


def test_a_skew_normal_chain_recovers_its_parameters(gaussian, key):
    skews = np.array([[-2.5, 0.5], [0.5, 3.0], [3.0, -1.0]])
    data, _ = Mixture(SkewNormal(gaussian(), skews), Markov(INITIAL, TRANSITION)).sample(key, STEPS)
    result = jaxsct.fit(jaxsct.hmm(data, 3, key=key, skew=True), data)
    order = np.argsort(result.value.emission.means[:, 0])
    assert np.diff(result.history).min() > -1e-5
    np.testing.assert_allclose(result.value.prior.transition[order][:, order], TRANSITION, atol=0.02)
    np.testing.assert_allclose(result.value.emission.skews[order], skews, atol=0.25)


def test_forbidden_transitions_stay_forbidden(gaussian, key):
    cyclic = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.3, 0, 0.7]])
    data, _ = Mixture(gaussian(), Markov(INITIAL, cyclic)).sample(key, STEPS)
    fitted = jaxsct.fit(Mixture(gaussian(), Markov(INITIAL, (cyclic > 0) / 2)), data).value.prior.transition
    np.testing.assert_allclose(fitted, cyclic, atol=0.02)
    np.testing.assert_array_equal(fitted == 0, cyclic == 0)


def test_a_class_that_is_never_visited_leaves_valid_rows(gaussian, key):
    model = Mixture(gaussian(), Markov(INITIAL, TRANSITION))
    data, _ = model.sample(key, STEPS)
    start = eqx.tree_at(lambda model: model.emission.means, model, model.emission.means.at[1].set(1e4))
    with pytest.warns(InputWarning, match="restarted"):
        result = jaxsct.fit(start, data)
    np.testing.assert_allclose(result.value.prior.transition.sum(1), 1, atol=1e-5)
    assert result.history[-1] * STEPS > model.log_likelihood(data)


def test_a_supplied_row_of_zeros_is_named():
    with pytest.raises(InputError, match="row 2 of the transition matrix"):
        Markov(INITIAL, TRANSITION * [[1], [1], [0]])


@pytest.mark.parametrize("prior", [Markov([0.5, 0.3, 0.2], TRANSITION), jaxsct.Independent([0.5, 0.3, 0.2])])
def test_draws_of_the_labels_have_the_posteriors_frequencies(prior, gaussian, key):
    model, data = Mixture(gaussian(), prior), np.random.default_rng(0).normal([0, 0.8], 0.7, (6, 2))
    draws = jax.vmap(lambda key: model.sample_labels(data, key=key))(jax.random.split(key, 4000))
    np.testing.assert_allclose(np.eye(3)[draws].mean(0), model.posterior(data), atol=0.03)
