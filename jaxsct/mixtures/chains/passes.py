"""The two passes over a hidden Markov chain in lanes (thesis section 6.2).

The forward pass filters: it scales the probabilities at each step so that the largest is 1. The
backward pass needs only those, because the posterior of a voxel and of the transition after it is the
next voxel's posterior pulled back through the prediction step: one vector-Jacobian product.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsct.core.blocks import matmul
from jaxsct.mixtures.chains.lanes import scan_lanes, to_lanes
from jaxsct.mixtures.probabilities import IMPOSSIBLE, normalise

Message = Float[Array, "classes lanes"]
Lanes = Float[Array, "steps classes lanes"]
SMALLEST_TRANSITION = 1e-12
"""From this up, a class whose scaled probability underflows is refilled at the next step."""


class Links(NamedTuple):
    """Where each voxel stands in its chain."""

    starts: Bool[Array, "steps lanes"]
    ends: Bool[Array, "steps lanes"]
    places: Int[Array, "steps lanes"]

    @classmethod
    def build(cls, starts: Bool[Array, " voxels"], lanes: int) -> "Links":
        starts = starts.at[0].set(True)
        places = to_lanes(jnp.arange(len(starts)), lanes)
        return cls(to_lanes(starts, lanes, True), to_lanes(jnp.roll(starts, -1), lanes, True), places)


class Chain(eqx.Module):
    """A chain's parameters in logarithms, and its prediction step in scaled probabilities."""

    log_initial: Float[Array, " classes"]
    log_transition: Float[Array, "classes classes"]

    def predict(self, filtered: Message, places: Int[Array, " lanes"]) -> Message:
        """The log-probabilities of the next voxel's classes, from this one's."""
        return jnp.log(matmul(jnp.exp(self.log_transition).T, jnp.exp(filtered)))


class SparseChain(Chain):
    """With zero transitions a class may fall below 1e-38 and matter later, so sums stay in logarithms."""

    def predict(self, filtered: Message, places: Int[Array, " lanes"]) -> Message:
        return jax.nn.logsumexp(filtered[:, None] + self.log_transition[..., None], axis=0)


class MappedChain(Chain):
    """A transition given as a linear map, in one lane; `log_transition` is empty."""

    carry: Callable[[Array, Array], Array]

    def predict(self, filtered: Message, places: Int[Array, " lanes"]) -> Message:
        carried = self.carry(jnp.exp(filtered[:, 0]), places[0] + 1)
        return jnp.log(jnp.maximum(carried, 1e-30))[:, None]


def filter_forward(
    chain: Chain, log_likelihoods: Callable[[Any], Message], observed: PyTree, links: Links
) -> tuple[Float[Array, ""], Lanes]:
    """The log-likelihood, and each voxel's log-probabilities given those up to it, shifted to a peak of 0."""

    def step(predicted: Message, inputs: tuple[Any, Links]) -> tuple[Message, Array, Message]:
        observed, link = inputs
        joint = jnp.where(link.starts, chain.log_initial[:, None], predicted) + log_likelihoods(observed)
        peak = jax.lax.stop_gradient(joint.max(0))
        filtered = jnp.maximum(joint - peak, IMPOSSIBLE)
        log_total = jnp.log(jnp.exp(filtered).sum(0))
        return chain.predict(filtered, link.places) - log_total, (peak + log_total).sum(), filtered

    uniform = jnp.zeros((len(chain.log_initial), links.starts.shape[1]), chain.log_initial.dtype)
    return scan_lanes(step, uniform, (observed, links))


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
) -> tuple[Counts, PyTree, PyTree]:
    """The expected counts, and the sum and the stack of the two things that `use` makes of each posterior."""

    def step(following: Message, inputs: tuple[Message, Links, Any]) -> tuple[Message, PyTree, PyTree]:
        filtered, link, observed = inputs

        def predict(log_transition: Array, filtered: Message) -> Message:
            return dataclasses.replace(chain, log_transition=log_transition).predict(filtered, link.places)

        _, pull_back = jax.vjp(predict, chain.log_transition, filtered)
        pairs, pulled = pull_back(jnp.where(link.ends, 0, following))
        posterior = jnp.where(link.ends, jnp.exp(filtered), jnp.maximum(pulled, 0))
        posterior *= 1 / posterior.sum(0)
        term, output = use(observed, posterior)
        counts = Counts(jnp.where(link.starts, posterior, 0).sum(1), pairs)
        return posterior, (counts, term), output

    (counts, total), outputs = scan_lanes(
        step, normalise(filtered[0])[0], (filtered, links, observed), reverse=True
    )
    return counts, total, outputs


def infer(chain: Chain, log_likelihoods: Lanes, links: Links) -> tuple[Float[Array, ""], Lanes, Lanes]:
    """The log-likelihood, which `grad` and `hessian` can differentiate, the posteriors and the filter."""
    total, filtered = filter_forward(chain, lambda given: given, log_likelihoods, links)
    counts, _, posteriors = smooth_backward(chain, filtered, links)
    if links.starts.shape[1] > 1:
        # The passes over the lanes have no reverse derivative, but Fisher's identity gives it.
        parameters = chain.log_initial, chain.log_transition, log_likelihoods
        total = _with_gradients(total, parameters, (*counts, posteriors))
    return total, posteriors, jax.nn.softmax(filtered, axis=1)


@jax.custom_jvp
def _with_gradients(value: Array, parameters: tuple[Array, ...], gradients: tuple[Array, ...]) -> Array:
    return value


@_with_gradients.defjvp
def _apply_gradients(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    products = [(gradient * change).sum() for gradient, change in zip(primals[2], tangents[1], strict=True)]
    return _with_gradients(*primals), jnp.stack(products).sum()
