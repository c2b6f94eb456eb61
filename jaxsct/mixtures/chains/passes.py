"""The two passes over a hidden Markov chain in lanes (thesis section 6.2).

The forward pass filters: it scales the probabilities at each step so that the largest is 1. The
backward pass needs only those, because the posterior of a voxel and of the transition after it is the
next voxel's posterior pulled back through the prediction step: one vector-Jacobian product.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsct.core.blocks import matmul
from jaxsct.core.tracing import array_module, is_concrete
from jaxsct.mixtures.chains.lanes import InOrder, lane_places, scan_lanes, to_lanes
from jaxsct.mixtures.probabilities import IMPOSSIBLE, largest, safe_log

Message = Float[Array, "classes lanes"]
Lanes = Float[Array, "steps classes lanes"]
Prediction = Callable[[Float[Array, "classes classes"], Message], Message]
"""From the log-transition and a voxel's log-probabilities, those of the next voxel."""
SMALLEST_TRANSITION = 1e-12
"""From this up, a class whose scaled probability underflows is refilled at the next step."""


class Links(NamedTuple):
    """Where each voxel stands in its chain. The padding after the last is made of chains of one."""

    starts: Bool[Array, "steps lanes"]
    ends: Bool[Array, "steps lanes"]
    real: Bool[Array, "steps lanes"]
    places: Int[Array, "steps lanes"]

    @classmethod
    def build(cls, voxels: int, lanes: int, starts: Bool[Array, " voxels"] | None) -> "Links":
        places = lane_places(voxels, lanes)
        first, last = (places == 0) | (places >= voxels), places >= voxels - 1
        if starts is not None:
            first, last = first | to_lanes(starts, lanes), last | to_lanes(jnp.roll(starts, -1), lanes)
        return cls(first, last, places < voxels, places)


class Chain(eqx.Module):
    """A chain's parameters, in logarithms."""

    log_initial: Float[Array, " classes"]
    log_transition: Float[Array, "classes classes"]
    sparse: bool | Bool[Array, ""]
    """With zero transitions a class may fall below 1e-38 and matter later, so sums stay in logarithms."""

    @classmethod
    def of(cls, initial: Array, transition: Array, sparse: bool | None = None) -> "Chain":
        if sparse is None:
            small = array_module(transition).asarray(transition).min() < SMALLEST_TRANSITION / 2
            return cls(safe_log(initial), safe_log(transition), bool(small) if is_concrete(small) else small)
        return cls(safe_log(initial), safe_log(transition), sparse)

    def with_prediction(self, use: Callable[[Prediction], Any], places: Int[Array, " lanes"]) -> Any:
        """`use` of the prediction step that suits this chain."""
        if isinstance(self.sparse, bool):
            return use(_predict_in_logarithms if self.sparse else _predict_scaled)
        return jax.lax.cond(self.sparse, lambda: use(_predict_in_logarithms), lambda: use(_predict_scaled))


def _predict_scaled(log_transition: Array, filtered: Message) -> Message:
    return jnp.log(matmul(_floored(log_transition.T), jnp.exp(filtered)))


def _floored(log_transition: Array) -> Array:
    """Transpose before this, not after: XLA takes 20 times as long over a small transposed product."""
    return jnp.exp(jnp.maximum(log_transition, 1.5 * math.log(SMALLEST_TRANSITION)))


def _pull_back(predict: Prediction, log_transition: Array, filtered: Message, following: Message) -> Any:
    """The vector-Jacobian product of `predict`, written out where JAX's would hold a transposed product."""
    if predict is not _predict_scaled:
        return jax.vjp(predict, log_transition, filtered)[1](following)
    transition, shares = _floored(log_transition), jnp.exp(filtered)
    gains = following / matmul(_floored(log_transition.T), shares)
    return transition * matmul(shares, gains.T), shares * matmul(transition, gains)


def _predict_in_logarithms(log_transition: Array, filtered: Message) -> Message:
    return jax.nn.logsumexp(filtered[:, None] + log_transition[..., None], axis=0)


class MappedChain(Chain):
    """A transition given as a linear map, in one lane; `log_transition` is empty."""

    carry: Callable[[Array, Array], Array]

    def with_prediction(self, use: Callable[[Prediction], Any], places: Int[Array, " lanes"]) -> Any:
        def predict(_: Array, filtered: Message) -> Message:
            return jnp.log(jnp.maximum(self.carry(jnp.exp(filtered[:, 0]), places[0] + 1), 1e-30))[:, None]

        return use(predict)


def observe(chain: Chain, predicted: Message, given: Message, link: Links) -> tuple[Message, Array]:
    """The prediction times the likelihoods, in logarithms shifted to a peak of 0; and that shift.

    The likelihoods' own peak is taken out first, so that an outlier cannot swamp the prediction.
    """
    given = jnp.maximum(given, IMPOSSIBLE)
    best = largest(given)
    joint = jnp.where(link.starts, chain.log_initial[:, None], predicted) + (given - best)
    peak = largest(joint)
    return jnp.maximum(joint - peak, IMPOSSIBLE), best + peak


def filter_forward(
    chain: Chain,
    observed: PyTree,
    links: Links,
    log_likelihoods: Callable[[Any], Message] = lambda given: given,
    rows: int | None = None,
) -> tuple[Float[Array, ""], Array]:
    """The log-likelihood, and each voxel's log-probabilities given the voxels up to it, perhaps as `rows`."""

    def step(predicted: Message, inputs: tuple[Any, Links]) -> tuple[Message, Array, Message]:
        observed, link = inputs
        joint, shift = observe(chain, predicted, log_likelihoods(observed), link)
        log_total = jnp.log(jnp.exp(joint).sum(0))
        following = chain.with_prediction(lambda predict: predict(chain.log_transition, joint), link.places)
        return following - log_total, jnp.where(link.real, shift + log_total, 0).sum(), joint - log_total

    uniform = jnp.zeros((len(chain.log_initial), links.starts.shape[1]), chain.log_initial.dtype)
    return scan_lanes(step, uniform, (observed, links), rows=rows)


class Counts(NamedTuple):
    """Expected numbers of chains that start in each class, and of transitions."""

    initial: Float[Array, " classes"]
    transition: Float[Array, "classes classes"]


def smooth_backward(
    chain: Chain,
    filtered: Lanes | InOrder,
    links: Links,
    observed: PyTree = None,
    use: Callable[[Any, Message], tuple[PyTree, PyTree]] = lambda _, posterior: (None, posterior),
    rows: int | None = None,
    counted: bool = True,
) -> tuple[Counts, PyTree, PyTree]:
    """The expected counts, and the sum and the stack of the two things that `use` makes of each posterior."""

    def step(following: Message, inputs: tuple[Message, Links, Any]) -> tuple[Message, PyTree, PyTree]:
        filtered, link, observed = inputs

        def pull_back(predict: Prediction) -> tuple[Array, Message]:
            return _pull_back(predict, chain.log_transition, filtered, jnp.where(link.ends, 0, following))

        pairs, pulled = chain.with_prediction(pull_back, link.places)
        posterior = jnp.where(link.ends, jnp.exp(filtered), jnp.maximum(pulled, 0))
        posterior *= 1 / posterior.sum(0)
        term, output = use(observed, posterior)
        counts = Counts(jnp.where(link.starts & link.real, posterior, 0).sum(1), pairs)
        return posterior, (counts if counted else None, term), output

    classes, lanes = len(chain.log_initial), links.starts.shape[1]
    uniform = jnp.full((classes, lanes), 1 / classes, chain.log_initial.dtype)
    (counts, total), outputs = scan_lanes(step, uniform, (filtered, links, observed), reverse=True, rows=rows)
    return counts, total, outputs


def infer(
    chain: Chain, log_likelihoods: Lanes | InOrder, links: Links
) -> tuple[Float[Array, ""], Array, Array]:
    """The log-likelihood, the posteriors and the filter's logarithms, both laid out as the input is."""
    given = log_likelihoods.rows if isinstance(log_likelihoods, InOrder) else log_likelihoods
    rows = len(given) if isinstance(log_likelihoods, InOrder) else None
    total, logs = filter_forward(chain, log_likelihoods, links, rows=rows)
    filtered = logs if rows is None else InOrder(logs)
    if links.starts.shape[1] > 1:
        total = _by_fishers_identity((chain, given), total, filtered, links, rows=rows)
    return total, smooth_backward(chain, filtered, links, rows=rows, counted=False)[2], logs


@eqx.filter_custom_jvp
def _by_fishers_identity(
    parameters: tuple[Chain, Array],
    total: Array,
    filtered: Lanes | InOrder,
    links: Links,
    *,
    rows: int | None,
) -> Array:
    """`total`. Its gradient is the expected counts, which take far less than the derivative of the passes."""
    return total


@_by_fishers_identity.def_jvp
def _counts_as_gradient(primals: Any, tangents: Any, *, rows: int | None) -> tuple[Array, Array]:
    ((chain, _), total, filtered, links), (changes, given) = primals, tangents[0]
    counts, _, posteriors = smooth_backward(chain, filtered, links, rows=rows)
    pairs = zip((*counts, posteriors), (changes.log_initial, changes.log_transition, given), strict=True)
    change = sum(((count * each).sum() for count, each in pairs if each is not None), jnp.zeros_like(total))
    return _by_fishers_identity(*primals, rows=rows), change
