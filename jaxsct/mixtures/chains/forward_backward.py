"""Inference in a hidden Markov chain, from a plain array of log-likelihoods."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import block_size
from jaxsct.core.checks import floats, inexact
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import array_module, is_concrete
from jaxsct.mixtures.chains.lanes import from_lanes, lane_count, to_lanes
from jaxsct.mixtures.chains.passes import Chain, Links, MappedChain, infer
from jaxsct.mixtures.chains.paths import find_path
from jaxsct.mixtures.probabilities import IMPOSSIBLE, check_distributions, safe_log

LinearMap = Callable[[Float[Array, " classes"], Int[Array, ""]], Float[Array, " classes"]]
"""`(probabilities, step) -> probabilities`: carries the class probabilities from `step - 1` to `step`."""


class Posterior(NamedTuple):
    """What `forward_backward` finds."""

    marginals: Float[Array, "steps classes"]
    log_likelihood: Float[Array, ""]
    filtered: Float[Array, "steps classes"]
    """Each step's class probabilities given only the steps up to it."""


def forward_backward(
    initial: Float[ArrayLike, " classes"],
    transition: Float[ArrayLike, "classes classes"] | LinearMap,
    log_likelihoods: Float[ArrayLike, "steps classes"],
    starts: Bool[ArrayLike, " steps"] | None = None,
) -> Posterior:
    """Each step's class probabilities given all steps, and the log-likelihood (thesis 6.2.9, 6.2.16).

    `transition[i, j]` is the probability of going from class i to class j. `starts` marks the steps at
    which a new, independent chain begins.
    """
    return _forward_backward(*_checked(initial, transition, log_likelihoods, starts))


def viterbi(
    initial: Float[ArrayLike, " classes"],
    transition: Float[ArrayLike, "classes classes"],
    log_likelihoods: Float[ArrayLike, "steps classes"],
    starts: Bool[ArrayLike, " steps"] | None = None,
) -> Int[Array, " steps"]:
    """The most probable sequence of classes."""
    return _path(*_checked(initial, transition, log_likelihoods, starts), None)


def sample_path(
    initial: Float[ArrayLike, " classes"],
    transition: Float[ArrayLike, "classes classes"],
    log_likelihoods: Float[ArrayLike, "steps classes"],
    starts: Bool[ArrayLike, " steps"] | None = None,
    *,
    key: PRNGKeyArray,
) -> Int[Array, " steps"]:
    """A sequence of classes drawn from the posterior, by filtering forwards and sampling backwards."""
    return _path(*_checked(initial, transition, log_likelihoods, starts), key)


def _checked(
    initial: ArrayLike,
    transition: ArrayLike | LinearMap,
    log_likelihoods: ArrayLike,
    starts: ArrayLike | None,
) -> tuple[Chain, Array, Array | None]:
    given = inexact(log_likelihoods)
    first = floats(initial).astype(given.dtype)
    if given.ndim != 2 or not given.size or first.shape != given.shape[1:]:
        raise InputError(
            "initial and log_likelihoods need the shapes [classes] and [steps, classes],"
            f" not {list(first.shape)} and {list(given.shape)}"
        )
    if is_concrete(given) and not np.asarray(given).max() < np.inf:
        raise InputError("log_likelihoods holds NaN or +infinity")
    check_distributions(first, "the initial distribution")
    flags = None if starts is None else array_module(starts).asarray(starts, bool)
    if flags is not None and flags.shape != given.shape[:1]:
        raise InputError(f"starts needs one flag for each of the {len(given)} steps, not {list(flags.shape)}")
    if callable(transition):
        return MappedChain(safe_log(first), jnp.zeros((0, 0), given.dtype), True, transition), given, flags
    matrix = floats(transition).astype(given.dtype)
    if matrix.shape != first.shape * 2:
        raise InputError(f"transition needs the shape {[len(first)] * 2}, not {list(matrix.shape)}")
    check_distributions(matrix, "the transition matrix")
    return Chain.of(first, matrix), given, flags


def _in_lanes(chain: Chain, log_likelihoods: Array, starts: Array | None) -> tuple[Chain, Array, Links]:
    steps, classes = log_likelihoods.shape
    lanes = 1 if isinstance(chain, MappedChain) else lane_count(steps, block_size(steps, 96 * classes))
    return chain, to_lanes(log_likelihoods, lanes), Links.build(steps, lanes, starts)


@eqx.filter_jit
def _forward_backward(chain: Chain, log_likelihoods: Array, starts: Array | None) -> Posterior:
    total, *found = infer(*_in_lanes(chain, log_likelihoods, starts))
    marginals, filtered = (from_lanes(each, len(log_likelihoods)) for each in found)
    return Posterior(marginals, jnp.where(total < IMPOSSIBLE / 2, -jnp.inf, total), filtered)


@eqx.filter_jit
def _path(chain: Chain, log_likelihoods: Array, starts: Array | None, key: PRNGKeyArray | None) -> Array:
    if isinstance(chain, MappedChain):
        raise InputError("a path needs the transition as a matrix")
    return find_path(*_in_lanes(chain, log_likelihoods, starts), len(log_likelihoods), key)
