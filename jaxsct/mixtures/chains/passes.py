"""The two passes over a hidden Markov chain in lanes (thesis section 6.2).

The forward pass filters: it finds each voxel's class probabilities given the voxels up to it. The
backward pass needs only those, because the posterior of a voxel and of the transition after it is the
next voxel's posterior pulled back through the prediction step: one vector-Jacobian product.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsct.core.blocks import matmul
from jaxsct.core.tracing import array_module, branch, is_concrete
from jaxsct.mixtures.chains.lanes import scan_lanes, to_lanes
from jaxsct.mixtures.probabilities import IMPOSSIBLE, exp, largest, safe_log, summed

Message = Float[Array, "classes lanes"]
Lanes = Float[Array, "steps classes lanes"]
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
        steps = -(-voxels // lanes)
        places = jnp.arange(steps, dtype=jnp.int32)[:, None] + steps * jnp.arange(lanes, dtype=jnp.int32)
        first, last = (places == 0) | (places >= voxels), places >= voxels - 1
        if starts is not None:
            first, last = first | to_lanes(starts, lanes), last | to_lanes(jnp.roll(starts, -1), lanes)
        return cls(first, last, places < voxels, places)


class Chain(eqx.Module):
    """A chain's parameters, in logarithms."""

    log_initial: Float[Array, " classes"]
    log_transition: Float[Array, "classes classes"]
    sparse: bool | Bool[Array, ""]
    """With zero transitions a class may fall below 1e-38 and matter later, so the filter keeps logarithms."""

    @classmethod
    def of(cls, initial: Array, transition: Array, sparse: bool | None = None) -> "Chain":
        if sparse is None:
            small = array_module(transition).asarray(transition).min() < SMALLEST_TRANSITION / 2
            return cls(safe_log(initial), safe_log(transition), bool(small) if is_concrete(small) else small)
        return cls(safe_log(initial), safe_log(transition), sparse)

    def predict(self, log_transition: Array, filtered: Message, link: Links) -> Message:
        """From a voxel's log-probabilities, those of the next voxel."""
        return jax.nn.logsumexp(filtered[:, None] + log_transition[..., None], axis=0)


class MappedChain(Chain):
    """A transition given as a linear map, in one lane and in logarithms; `log_transition` is empty."""

    carry: Callable[[Array, Array], Array]

    def predict(self, log_transition: Array, filtered: Message, link: Links) -> Message:
        return jnp.log(jnp.maximum(self.carry(jnp.exp(filtered[:, 0]), link.places[0] + 1), 1e-30))[:, None]


def _floored(log_transition: Array) -> Array:
    """Transpose before this, not after: XLA takes 20 times as long over a small transposed product."""
    return jnp.maximum(jnp.exp(log_transition), SMALLEST_TRANSITION**1.5)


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
    chain: Chain, observed: PyTree, links: Links, log_likelihoods: Callable[[Any], Message] = lambda x: x
) -> tuple[Float[Array, ""], Lanes]:
    """The log-likelihood, and the filtered probabilities; those of a sparse chain are logarithms."""
    forwards = _floored(chain.log_transition.T)

    def scaled(predicted: Message, given: Message, link: Links) -> tuple[Message, Array, Message]:
        logs = jnp.maximum(given, IMPOSSIBLE) + jnp.where(link.starts, chain.log_initial[:, None], 0)
        joint = exp(logs - (shift := largest(logs))) * jnp.where(link.starts, 1, predicted)
        total = summed(joint)
        filtered = joint * (1 / total)
        return matmul(forwards, filtered), shift + jnp.log(total), filtered

    def in_logarithms(predicted: Message, given: Message, link: Links) -> tuple[Message, Array, Message]:
        joint, shift = observe(chain, predicted, given, link)
        log_total = jnp.log(jnp.exp(joint).sum(0))
        filtered = joint - log_total
        return chain.predict(chain.log_transition, filtered, link), shift + log_total, filtered

    def step(predicted: Message, inputs: tuple[Any, Links]) -> tuple[Message, Array, Message]:
        given = predicted, log_likelihoods(inputs[0]), (link := inputs[1])
        following, evidence, filtered = branch(
            chain.sparse, lambda: in_logarithms(*given), lambda: scaled(*given)
        )
        return following, jnp.where(link.real, evidence, 0).sum(), filtered

    guess = jnp.where(chain.sparse, 1, SMALLEST_TRANSITION).astype(forwards.dtype)
    return scan_lanes(step, jnp.full((len(chain.log_initial), links.real.shape[1]), guess), (observed, links))


class Counts(NamedTuple):
    """Expected numbers of chains that start in each class, and of transitions."""

    initial: Float[Array, " classes"]
    transition: Float[Array, "classes classes"]


def smooth_backward(
    chain: Chain,
    filtered: Lanes,
    links: Links,
    observed: PyTree = None,
    use: Callable[[Any, Message], tuple[PyTree, PyTree]] = lambda _, posterior: (None, posterior),
    counted: bool = True,
) -> tuple[Counts, PyTree, PyTree]:
    """The expected counts, and the sum and the stack of the two things that `use` makes of each posterior."""
    forwards, backwards = _floored(chain.log_transition.T), _floored(chain.log_transition)

    def scaled(filtered: Message, following: Message, link: Links) -> tuple[Array, Message]:
        gains = following / matmul(forwards, filtered)
        pulled = jnp.where(link.ends, 1, matmul(backwards, gains))
        return backwards * matmul(filtered, gains.T), filtered * pulled

    def in_logarithms(filtered: Message, following: Message, link: Links) -> tuple[Array, Message]:
        _, pull = jax.vjp(functools.partial(chain.predict, link=link), chain.log_transition, filtered)
        pairs, pulled = pull(following)
        return pairs, jnp.where(link.ends, jnp.exp(filtered), jnp.maximum(pulled, 0))

    def step(following: Message, inputs: tuple[Message, Links, Any]) -> tuple[Message, PyTree, PyTree]:
        filtered, link, observed = inputs
        given = filtered, jnp.where(link.ends, 0, following), link
        pairs, posterior = branch(chain.sparse, lambda: in_logarithms(*given), lambda: scaled(*given))
        posterior *= 1 / summed(posterior)
        term, output = use(observed, posterior)
        counts = Counts(matmul(posterior, (link.starts & link.real).astype(posterior.dtype)), pairs)
        return posterior, (counts if counted else None, term), output

    uniform = jnp.full_like(filtered[0], 1 / len(chain.log_initial))
    (counts, total), outputs = scan_lanes(step, uniform, (filtered, links, observed), reverse=True)
    return counts, total, outputs


def infer(chain: Chain, log_likelihoods: Lanes, links: Links) -> tuple[Float[Array, ""], Lanes, Lanes]:
    """The log-likelihood, the posteriors and the filtered probabilities."""
    total, filtered = filter_forward(chain, log_likelihoods, links)
    if links.starts.shape[1] > 1:
        total = _by_fishers_identity((chain, log_likelihoods), total, filtered, links)
    shares = branch(chain.sparse, lambda: jnp.exp(filtered), lambda: filtered)
    return total, smooth_backward(chain, filtered, links, counted=False)[2], shares


@eqx.filter_custom_jvp
def _by_fishers_identity(given: tuple[Chain, Lanes], total: Array, filtered: Lanes, links: Links) -> Array:
    """`total`. Its gradient is the expected counts, which take far less than the derivative of the passes."""
    return total


@_by_fishers_identity.def_jvp
def _counts_as_gradient(primals: Any, tangents: Any) -> tuple[Array, Array]:
    ((chain, _), total, filtered, links), (changes, given) = primals, tangents[0]
    counts, _, posteriors = smooth_backward(chain, filtered, links)
    pairs = zip((*counts, posteriors), (changes.log_initial, changes.log_transition, given), strict=True)
    change = sum(((count * each).sum() for count, each in pairs if each is not None), jnp.zeros_like(total))
    return _by_fishers_identity(*primals), change
