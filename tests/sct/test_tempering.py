import numpy as np

from jaxsct import Gaussian, Markov, Mixture, Voxels
from jaxsct.sct.methods.tempering import Tempering


def test_runs_with_a_level_of_their_own_no_longer_bias_the_ct():
    """Each run of air or bone has its own MR level, which a hidden Markov model takes for many signs."""
    rng = np.random.default_rng(0)
    bone = np.repeat(rng.random(400) < 0.25, 40)
    mr = 0.6 * bone + np.repeat(rng.normal(0, 0.95, 400), 40) + rng.normal(0, 0.3, len(bone))
    ct = rng.normal(np.where(bone, 1000, -1000), 50)
    emission = Gaussian(np.array([[-1000, 0], [1000, 0.6]]), np.array([np.diag([2500, 1])] * 2))
    model, features = (
        Mixture(emission, Markov.from_weights(np.array([0.75, 0.25]), 0.975)),
        Voxels(mr[:, None]),
    )

    tempering = Tempering.fit(model, Voxels(np.column_stack([ct, mr])), None)
    assert model.marginal().posterior(features)[:, 1].mean() - bone.mean() > 0.08
    assert abs(tempering.posterior(model, features, None)[:, 1].mean() - bone.mean()) < 0.02
