import equinox as eqx
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

import jaxsct
from jaxsct import InputError, InputWarning, Markov, Mixture, SkewNormal, Voxels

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
