"""Whole sequences of classes in a hidden Markov chain: the most probable one, and random ones."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxsct.core.implicit import without_derivatives
from jaxsct.core.tracing import branch
from jaxsct.mixtures.chains.lanes import from_lanes, scan_lanes
from jaxsct.mixtures.chains.passes import Chain, Lanes, Links, Message, filter_forward, observe
from jaxsct.mixtures.probabilities import draw, largest, safe_log

Path = Int[Array, "steps lanes"]


def find_path(chain: Chain, given: Lanes, links: Links, voxels: int, key: PRNGKeyArray | None) -> Array:
    """The class of each voxel in order, `given` the log-likelihoods: at random with a key, else the best."""
    problem = without_derivatives((chain, given, links))
    path = _best_path(*problem) if key is None else _random_path(*problem, key)
    return from_lanes(path, voxels).astype(jnp.int32)


def _best_path(chain: Chain, log_likelihoods: Lanes, links: Links) -> Path:
    """Viterbi's algorithm. It keeps, for each class of the next voxel, the best class of this one."""
    classes, lanes = len(chain.log_initial), links.starts.shape[1]
    label = np.min_scalar_type(-classes)

    def forward(predicted: Message, inputs: tuple[Message, Links]) -> tuple[Message, None, Array]:
        given, link = inputs
        joint = observe(chain, predicted, given, link)[0]
        routes = joint[:, None] + chain.log_transition[..., None]
        best = largest(routes)
        pointers = jnp.where(link.ends, _first(joint == 0, label), _first(routes == best, label))
        return best, None, pointers

    def backward(following: Array, pointers: Array) -> tuple[Array, None, Array]:
        chosen = jax.lax.broadcasted_iota(label, pointers.shape, 0) == following
        labels = _least(jnp.where(chosen, pointers, classes - 1))  # a look-up is not vectorised
        return labels, None, labels

    uniform = jnp.zeros((classes, lanes), chain.log_initial.dtype)
    _, pointers = scan_lanes(forward, uniform, (log_likelihoods, links))
    return scan_lanes(backward, jnp.zeros(lanes, label), pointers, reverse=True)[1]


def _random_path(chain: Chain, log_likelihoods: Lanes, links: Links, key: PRNGKeyArray) -> Path:
    """Filter forwards, and then draw each class given the next one."""
    _, filtered = filter_forward(chain, log_likelihoods, links)

    def backward(following: Array, inputs: tuple[Message, Array, Array]) -> tuple[Array, None, Array]:
        filtered, ends, uniform = inputs
        logs = branch(chain.sparse, lambda: filtered, lambda: safe_log(filtered))
        scores = logs + jnp.where(ends, 0, chain.log_transition[:, following])
        labels = draw(scores, uniform)[0]
        return labels, None, labels

    inputs = filtered, links.ends, jax.random.uniform(key, links.ends.shape, filtered.dtype)
    return scan_lanes(backward, jnp.zeros(links.ends.shape[1], jnp.int32), inputs, reverse=True)[1]


def _first(flags: Array, label: np.dtype) -> Array:
    """The first class that is flagged. `argmax` is several times slower."""
    return _least(jnp.where(flags, jax.lax.broadcasted_iota(label, flags.shape, 0), len(flags) - 1))


def _least(labels: Array) -> Array:
    last = np.array(len(labels) - 1, labels.dtype)
    return jax.lax.reduce(labels, last, lambda a, b: jnp.where(a < b, a, b), (0,))
