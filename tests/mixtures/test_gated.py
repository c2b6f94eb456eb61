import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special, stats

import jaxsct
from jaxsct import GatedMixture, LinearGaussian
from jaxsct.mixtures.priors.gated import _shuffled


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
    model = jaxsct.fit_gated(
        start, data, optax.adam(optax.cosine_decay_schedule(0.1, 800)), key=key, steps=800
    ).value
    np.testing.assert_allclose(model.emission.intercepts, [-5, 5], atol=0.06)
    np.testing.assert_allclose(model.emission.slopes, [[0, 1], [0, -2]], atol=0.06)
    np.testing.assert_allclose(model.emission.sds, [0.5, 1], atol=0.04)
    np.testing.assert_allclose(model.gate.weight[1] - model.gate.weight[0], [3, 0], atol=0.2)
    true = (1 - share) * stats.norm.pdf(ct, means[0], 0.5) + share * stats.norm.pdf(ct, means[1], 1)
    assert abs(model.log_likelihood(data) - np.log(true).sum()) < 20


def test_a_round_of_batches_takes_every_voxel_and_a_short_run_spreads_over_all(key):
    assert set(np.ravel(_shuffled(key, 1003, 50, 1000)).tolist()) == set(range(1003))
    few = np.asarray(_shuffled(key, 100_000, 50, 4))
    assert len(np.unique(few)) == 200 and (few // 2000 == np.arange(50)[:, None]).all()
