import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hmmlearn.base import BaseHMM
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError, forward_backward, sample_path, viterbi

LONG = 20_011


class Peer(BaseHMM):
    """hmmlearn, reading its input as log-likelihoods."""

    def __init__(self, initial, transition):
        super().__init__(len(initial))
        self.startprob_, self.transmat_ = initial, transition

    def _compute_log_likelihood(self, log_likelihoods):
        return log_likelihoods


def problem(steps, seed=0, zeros=False):
    rng = np.random.default_rng(seed)
    transition = rng.dirichlet(np.ones(3), 3) * (1 - zeros * np.roll(np.eye(3), 1, 0))
    return (
        rng.dirichlet(np.ones(3)),
        transition / transition.sum(1, keepdims=True),
        rng.normal(size=(steps, 3)),
    )


def enumerate_paths(initial, transition, log_likelihoods, starts):
    paths = np.array(list(itertools.product(range(3), repeat=len(starts))))
    steps = np.where(starts, initial[paths], transition[np.roll(paths, 1, 1), paths])
    weights = steps.prod(1) * np.exp(log_likelihoods[np.arange(len(starts)), paths].sum(1))
    return paths, weights


@given(st.integers(0, 1000), st.booleans(), st.lists(st.booleans(), min_size=5, max_size=5))
def test_tiny_chains_agree_with_enumeration(seed, zeros, breaks):
    arguments = *problem(6, seed, zeros), np.array([True, *breaks])
    paths, weights = enumerate_paths(*arguments)
    posterior = forward_backward(*arguments)
    assert posterior.log_likelihood == pytest.approx(np.log(weights.sum()), abs=1e-5)
    expected = np.tensordot(weights / weights.sum(), np.eye(3)[paths], 1)
    np.testing.assert_allclose(posterior.marginals, expected, atol=1e-5)
    np.testing.assert_allclose(posterior.filtered[-1], expected[-1], atol=1e-5)
    np.testing.assert_array_equal(viterbi(*arguments), paths[weights.argmax()])


def test_sampled_paths_have_the_posterior_law(key):
    initial, transition, log_likelihoods = problem(3, zeros=True)
    _, weights = enumerate_paths(initial, transition, log_likelihoods, np.array([True, False, False]))
    repeats = 30_000
    starts = np.arange(3 * repeats) % 3 == 0
    drawn = sample_path(initial, transition, np.tile(log_likelihoods, (repeats, 1)), starts, key=key)
    frequencies = np.bincount(np.asarray(drawn).reshape(-1, 3) @ [9, 3, 1], minlength=27) / repeats
    np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=0.008)
    assert not frequencies[weights == 0].any()


def long_problem(kind):
    initial, transition, log_likelihoods = problem(LONG, zeros=kind in ("zeros", "outliers"))
    match kind:
        case "outliers":
            log_likelihoods[[7, 5000, 5001]] = [[-1e5] * 3, [-9e3, -3e3, -6e3], [-1e3, -7e3, -5e3]]
        case "never forgets":
            transition, log_likelihoods = 1e-7 + (1 - 3e-7) * np.eye(3), 0.01 * log_likelihoods
        case "left to right":
            initial, transition = np.eye(3)[0], np.array([[0.999, 0.001, 0], [0, 0.999, 0.001], [0, 0, 1]])
            # The last class fits best at first, so the others underflow long before they are needed.
            log_likelihoods[:300, 2] += 1
            log_likelihoods[3000:9000, 0] += 1
    return initial, transition, log_likelihoods


@pytest.mark.parametrize("kind", ["dense", "zeros", "outliers", "never forgets", "left to right"])
def test_long_chains_agree_with_hmmlearn(kind, float64):
    *parameters, log_likelihoods = long_problem(kind)
    expected, marginals = Peer(*parameters).score_samples(log_likelihoods)
    posterior = forward_backward(*parameters, log_likelihoods)
    assert posterior.log_likelihood == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(posterior.marginals, marginals, atol=1e-7)
    so_far = Peer(*parameters).predict_proba(log_likelihoods[:7001])[-1]
    np.testing.assert_allclose(posterior.filtered[7000], so_far, atol=1e-7)
    np.testing.assert_array_equal(
        viterbi(*parameters, log_likelihoods), Peer(*parameters).predict(log_likelihoods)
    )
    single = forward_backward(*parameters, log_likelihoods.astype(np.float32))
    assert single.marginals.dtype == np.float32
    assert single.log_likelihood == pytest.approx(expected, rel=1e-5, abs=5e-3)
    np.testing.assert_allclose(single.marginals, marginals, atol=2e-3)


def test_a_million_steps_in_float32_agree_with_hmmlearn():
    *parameters, log_likelihoods = problem(1_000_003)
    expected, marginals = Peer(*parameters).score_samples(log_likelihoods)
    posterior = forward_backward(*parameters, log_likelihoods)
    assert posterior.log_likelihood == pytest.approx(expected, rel=2e-6)
    np.testing.assert_allclose(posterior.marginals, marginals, atol=1e-5)


@pytest.mark.parametrize("steps", [6, LONG])
def test_the_gradient_agrees_with_finite_differences(steps, float64):
    at, other = problem(steps), problem(steps, seed=1)
    gradient = jax.jit(jax.grad(lambda arguments: forward_backward(*arguments).log_likelihood))(at)
    for index in range(3):
        change = other[index] - at[index]
        ahead, behind = (
            [x + h * change if i == index else x for i, x in enumerate(at)] for h in (1e-5, -1e-5)
        )
        slope = (forward_backward(*ahead).log_likelihood - forward_backward(*behind).log_likelihood) / 2e-5
        assert jnp.vdot(gradient[index], change) == pytest.approx(float(slope), rel=1e-4)


def test_a_linear_map_may_change_from_step_to_step():
    initial, transition, log_likelihoods = problem(3)
    matrices = jnp.stack([np.eye(3), transition, transition[::-1]])
    posterior = forward_backward(initial, lambda law, step: law @ matrices[step % 3], log_likelihoods)
    first, second, third = np.exp(log_likelihoods)
    joint = np.einsum("i,i,ij,j,jk,k->ijk", initial, first, transition, second, transition[::-1], third)
    assert posterior.log_likelihood == pytest.approx(np.log(joint.sum()), abs=1e-5)
    np.testing.assert_allclose(posterior.marginals[0], joint.sum((1, 2)) / joint.sum(), atol=1e-5)


def test_impossible_observations():
    initial, transition, log_likelihoods = problem(6)
    log_likelihoods[2, :2] = -np.inf
    _, weights = enumerate_paths(initial, transition, log_likelihoods, np.arange(6) == 0)
    posterior = forward_backward(initial, transition, log_likelihoods)
    assert posterior.log_likelihood == pytest.approx(np.log(weights.sum()), abs=1e-5)
    np.testing.assert_array_equal(posterior.marginals[2], [0, 0, 1])
    log_likelihoods[2] = -np.inf
    assert forward_backward(initial, transition, log_likelihoods).log_likelihood == -np.inf


def test_bad_parameters_are_named():
    initial, transition, log_likelihoods = problem(6)
    with pytest.raises(InputError, match="row 1 of the transition matrix must sum to 1, not 0"):
        forward_backward(initial, transition * [[1], [0], [1]], log_likelihoods)
    with pytest.raises(InputError, match=r"\[steps, classes\], not \[3\] and \[3, 6\]"):
        forward_backward(initial, transition, log_likelihoods.T)
    with pytest.raises(InputError, match="NaN"):
        viterbi(initial, transition, log_likelihoods * np.nan)
