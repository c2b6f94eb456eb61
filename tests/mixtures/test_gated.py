import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

import jaxsct
from jaxsct import GatedMixture, InputError, LinearGaussian, Mixture
from jaxsct.mixtures import Gated
from jaxsct.mixtures.gated import _shuffled


def test_any_module_is_a_gate_and_known_parameters_are_recovered(key):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(8192, 2))
    share = special.expit(3 * features[:, 0])
    means = np.stack([-5 + features[:, 1], 5 - 2 * features[:, 1]])
    ct = np.where(rng.random(len(share)) < share, rng.normal(means[1], 1), rng.normal(means[0], 0.5))
    data = np.column_stack([ct, features])

    start = GatedMixture(
        LinearGaussian.spanning(jnp.array([-3.0, 3.0]), 2, 0.2), eqx.nn.Linear(2, 2, key=key)
    )
    result = jaxsct.fit_gated(
        start, data, optax.adam(optax.cosine_decay_schedule(0.1, 800)), key=key, steps=800
    )
    model = result.value
    assert result.converged
    assert not jaxsct.fit_gated(start, data, optax.adam(1e-3), key=key, steps=100).converged
    assert not jaxsct.fit_gated(start, data, optax.adam(1e-7), key=key, steps=800).converged  # it has stalled
    np.testing.assert_allclose(model.emission.intercepts, [-5, 5], atol=0.06)
    np.testing.assert_allclose(model.emission.slopes, [[0, 1], [0, -2]], atol=0.06)
    np.testing.assert_allclose(model.emission.sds, [0.5, 1], atol=0.04)
    np.testing.assert_allclose(model.gate.weight[1] - model.gate.weight[0], [3, 0], atol=0.2)
    true = (1 - share) * stats.norm.pdf(ct, means[0], 0.5) + share * stats.norm.pdf(ct, means[1], 1)
    assert abs(model.log_likelihood(data) - np.log(true).sum()) < 20


def test_a_gated_mixture_is_a_mixture_whose_posterior_follows_bayes_rule(gaussian, key):
    gate, data = eqx.nn.Linear(1, 3, key=key), np.random.default_rng(0).normal(size=(5, 2))
    model, emission = Mixture(gaussian(), Gated(gate, 3)), gaussian()
    classes = zip(np.asarray(emission.means), np.asarray(emission.covariances), strict=True)
    given_mr = [
        stats.multivariate_normal(mean, spread).pdf(data)
        / stats.norm(mean[1], spread[1, 1] ** 0.5).pdf(data[:, 1])
        for mean, spread in classes
    ]
    joint = special.softmax(data[:, 1:] @ gate.weight.T + gate.bias, 1) * np.transpose(given_mr)
    np.testing.assert_allclose(model.posterior(data), joint / joint.sum(1, keepdims=True), atol=1e-5)
    with pytest.raises(InputError, match="train it with fit_gated"):
        jaxsct.fit(model, data)
    with pytest.raises(InputError, match="`sample`, which Gated does not define"):
        model.sample(key, 5)


def test_a_round_of_batches_takes_every_voxel_and_a_short_run_spreads_over_all(key):
    assert set(np.ravel(_shuffled(key, 1003, 50, 1000)).tolist()) == set(range(1003))
    few = np.asarray(_shuffled(key, 100_000, 50, 4))
    assert len(np.unique(few)) == 200 and (few // 2000 == np.arange(50)[:, None]).all()
