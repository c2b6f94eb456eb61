"""Inference in a hidden Markov chain, from a plain array of log-likelihoods."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxsct.core.blocks import block_size
from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.mixtures.chains.lanes import from_lanes, lane_count, scan_lanes, to_lanes
from jaxsct.mixtures.chains.passes import (
    SMALLEST_TRANSITION,
    Chain,
    Lanes,
    Links,
    MappedChain,
    Message,
    SparseChain,
    filter_forward,
    infer,
)
from jaxsct.mixtures.probabilities import IMPOSSIBLE, check_distributions, draw, normalise, safe_log

LinearMap = Callable[[Float[Array, " classes"], Int[Array, ""]], Float[Array, " classes"]]
"""`(probabilities, step) -> probabilities`: carries the class probabilities from `step - 1` to `step`."""
_SPARSE_LANES = 64  # such a chain may never forget its start, and then needs a pass for each lane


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
    return _trace_back(*_checked(initial, transition, log_likelihoods, starts), None)


def sample_path(
    initial: Float[ArrayLike, " classes"],
    transition: Float[ArrayLike, "classes classes"],
    log_likelihoods: Float[ArrayLike, "steps classes"],
    starts: Bool[ArrayLike, " steps"] | None = None,
    *,
    key: PRNGKeyArray,
) -> Int[Array, " steps"]:
    """A sequence of classes drawn from the posterior, by filtering forwards and sampling backwards."""
    return _trace_back(*_checked(initial, transition, log_likelihoods, starts), key)


def is_sparse(transition: Float[Array, "classes classes"]) -> bool:
    """Whether some transition is, or under tracing may be, too small for scaled probabilities."""
    return not is_concrete(transition) or bool(np.asarray(transition).min() < SMALLEST_TRANSITION / 2)


def lanes_for(chain: Chain, voxels: int, floats_per_voxel: int) -> int:
    most = {MappedChain: 1, SparseChain: _SPARSE_LANES}.get(type(chain))
    return lane_count(voxels, most or block_size(voxels, 4 * floats_per_voxel))


def _checked(
    initial: ArrayLike,
    transition: ArrayLike | LinearMap,
    log_likelihoods: ArrayLike,
    starts: ArrayLike | None,
) -> tuple[Chain, Array, Array]:
    given = inexact(log_likelihoods)
    first = jnp.asarray(initial, given.dtype)
    if given.ndim != 2 or not given.size or first.shape != given.shape[1:]:
        raise InputError(
            "initial and log_likelihoods need the shapes [classes] and [steps, classes],"
            f" not {list(first.shape)} and {list(given.shape)}"
        )
    if is_concrete(given) and not np.asarray(given).max() < np.inf:
        raise InputError("log_likelihoods holds NaN or +infinity")
    check_distributions(first, "the initial distribution")
    flags = jnp.zeros(len(given), bool) if starts is None else jnp.asarray(starts, bool)
    if flags.shape != given.shape[:1]:
        raise InputError(f"starts needs one flag for each of the {len(given)} steps, not {list(flags.shape)}")
    if callable(transition):
        return MappedChain(safe_log(first), jnp.zeros((0, 0), given.dtype), transition), given, flags
    matrix = jnp.asarray(transition, given.dtype)
    if matrix.shape != first.shape * 2:
        raise InputError(f"transition needs the shape {[len(first)] * 2}, not {list(matrix.shape)}")
    check_distributions(matrix, "the transition matrix")
    return (SparseChain if is_sparse(matrix) else Chain)(safe_log(first), safe_log(matrix)), given, flags


def _in_lanes(chain: Chain, log_likelihoods: Array, starts: Array) -> tuple[Lanes, Links, Array]:
    """Each step's peak is taken out first, so that an outlier cannot swamp the prediction."""
    lanes = lanes_for(chain, len(starts), 3 * log_likelihoods.shape[1])
    peaks = jax.lax.stop_gradient(log_likelihoods.max(1, keepdims=True))
    relative = jnp.maximum(log_likelihoods - jnp.where(jnp.isfinite(peaks), peaks, 0), IMPOSSIBLE)
    return to_lanes(relative, lanes), Links.build(starts, lanes), peaks.sum()


@eqx.filter_jit
def _forward_backward(chain: Chain, log_likelihoods: Array, starts: Array) -> Posterior:
    relative, links, peaks = _in_lanes(chain, log_likelihoods, starts)
    total, marginals, filtered = infer(chain, relative, links)
    total = jnp.where(total < IMPOSSIBLE / 2, -jnp.inf, total + peaks)
    return Posterior(from_lanes(marginals, len(starts)), total, from_lanes(filtered, len(starts)))


class _BestPath(SparseChain):
    def predict(self, filtered: Message, places: Int[Array, " lanes"]) -> Message:
        return (filtered[:, None] + self.log_transition[..., None]).max(0)


@eqx.filter_jit
def _trace_back(chain: Chain, log_likelihoods: Array, starts: Array, key: PRNGKeyArray | None) -> Array:
    """Choose each class given the next one: at random with a key, and otherwise the best."""
    if isinstance(chain, MappedChain):
        raise InputError("a path needs the transition as a matrix")
    relative, links, _ = _in_lanes(chain, log_likelihoods, starts)
    forward = _BestPath(chain.log_initial, chain.log_transition) if key is None else chain
    _, filtered = filter_forward(forward, lambda given: given, relative, links)
    uniform = None if key is None else jax.random.uniform(key, links.ends.shape, filtered.dtype)

    def step(following: Array, inputs: tuple[Message, Array, Array | None]) -> tuple[Array, None, Array]:
        filtered, ends, uniform = inputs
        scores = filtered + jnp.where(ends, 0, chain.log_transition[:, following])
        labels = (
            scores.argmax(0).astype(jnp.int32) if uniform is None else draw(normalise(scores)[0], uniform)
        )
        return labels, None, labels

    guess = jnp.zeros(links.ends.shape[1], jnp.int32)
    return from_lanes(scan_lanes(step, guess, (filtered, links.ends, uniform), reverse=True)[1], len(starts))
