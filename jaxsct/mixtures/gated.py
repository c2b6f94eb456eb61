"""The gated mixture, and its training by gradient steps.

The other mixtures model the features too, and spend their classes on doing so. This one is trained on
the conditional likelihood of the CT alone, so it can take hundreds of features.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsct.core.checks import check_count
from jaxsct.core.errors import InputError
from jaxsct.core.loop import Info, Result, Status, iterate
from jaxsct.core.tracing import branch
from jaxsct.mixtures.emissions.base import Emission
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.gated import Gate, Gated
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels

if TYPE_CHECKING:
    import optax

_FEWEST_STEPS_TO_JUDGE = 20
_JUDGED_VOXELS = 2**13
_JITTER = 10
"""At a constant learning rate, the last model stays this many times `tol` short of the optimum."""


class GatedMixture(Mixture):
    """A mixture whose class probabilities come from `gate`, through a `Gated` label prior."""

    def __init__(self, emission: Emission, gate: Gate) -> None:
        self.emission, self.prior = emission, Gated(gate, emission.shape[0])

    @property
    def gate(self) -> Gate:
        """The network that gives each voxel's class logits."""
        return cast(Gated, self.prior).gate


class Batches(NamedTuple):
    values: Float[Array, "voxels batches channels"]
    weights: Float[Array, "voxels batches"]


def _mean_log_likelihood(model: GatedMixture, values: Array, weights: Array) -> Float[Array, ""]:
    log_probs = model.regress(values[:, 1:]).log_prob(values[:, 0])
    return (weights / jnp.maximum(weights.sum(), 1e-30) * log_probs).sum()


def _step(
    state: tuple[GatedMixture, Any, Array], given: tuple["optax.GradientTransformation", Batches]
) -> tuple[Any, Info]:
    """One Optax update. Step i trains on batch i, going round again after the last."""
    (model, optimiser_state, steps), (optimiser, batches) = state, given
    batch, parameters = [each[:, steps % each.shape[1]] for each in batches], model.trainable()
    loss = jax.value_and_grad(lambda free: -_mean_log_likelihood(model.with_trainable(free), *batch))
    value, gradient = loss(parameters)
    updates, optimiser_state = optimiser.update(gradient, optimiser_state, parameters)
    model = model.with_trainable(eqx.apply_updates(parameters, updates))
    return (model, optimiser_state, steps + 1), Info(-value)


def fit_gated(
    model: GatedMixture,
    data: Data,
    optimiser: "optax.GradientTransformation",
    *,
    key: PRNGKeyArray,
    steps: int = 1000,
    batch: int = 1024,
    tol: float = 1e-3,
) -> Result[GatedMixture]:
    """Maximise the likelihood of the data's first channel, given the others, on shuffled batches.

    It takes all the steps, as a schedule of the learning rate expects. It has converged if the last quarter
    of them changed the mean log-likelihood by less than `tol`, beyond the noise of the batches, and no step
    along the gradient would gain ten times that. So a learning rate that is too low does not pass for it.
    """
    voxels: Voxels = as_voxels(data)
    if voxels.missing:
        raise InputError("a gate needs every channel of a voxel, so none may be missing")
    check_count("batch", batch)
    count, batch = len(voxels.values), min(batch, len(voxels.values))
    rows = _shuffled(key, count, batch, steps)
    weights = jnp.asarray(voxels.weights)[rows]
    batches = Batches(jnp.where(weights[..., None] > 0, jnp.asarray(voxels.values)[rows], 0), weights)
    start = model, optimiser.init(model.trainable()), jnp.zeros((), jnp.int32)
    result = iterate(_step, start, (optimiser, batches), max_steps=steps, name="training the gate")
    converged = branch(
        _has_settled(result.history, tol),
        lambda: _gain_left(result.value[0], batches) < _JITTER * tol,
        lambda: jnp.array(False),
    )
    status = jnp.where(converged, jnp.int32(Status.CONVERGED), result.status)
    return Result(result.value[0], status, result.steps, result.history)


@jax.jit
def _has_settled(history: Float[Array, " steps"], tol: float) -> Bool[Array, ""]:
    quarter = len(history) // 4
    if quarter < _FEWEST_STEPS_TO_JUDGE:
        return jnp.array(False)
    before, after = history[-2 * quarter :].reshape(2, quarter)
    error = jnp.diff(after).std() / quarter**0.5  # of the change between the two means
    return jnp.abs(after.mean() - before.mean()) < tol + 3 * error


@eqx.filter_jit
def _gain_left(model: GatedMixture, batches: Batches) -> Float[Array, ""]:
    """The most that a step along the gradient adds to the mean log-likelihood of the first few batches."""
    count = -(-_JUDGED_VOXELS // len(batches.weights))
    judged = [each[:, :count].reshape(-1, *each.shape[2:]) for each in batches]
    now, restore = ravel_pytree(model.trainable())

    def mean(parameters: Array) -> Array:
        return _mean_log_likelihood(model.with_trainable(restore(parameters)), *judged)

    reached, gradient = jax.value_and_grad(mean)(now)
    lengths = 3.0 ** jnp.arange(-8, 2) / jnp.maximum(jnp.linalg.norm(gradient), 1e-30)
    return jnp.nanmax(jax.lax.map(lambda length: mean(now + length * gradient), lengths)) - reached


@jax.jit(static_argnums=(1, 2, 3))
def _shuffled(key: PRNGKeyArray, count: int, batch: int, steps: int) -> Int[Array, "batch batches"]:
    """Each batch takes one voxel from each of `batch` stretches, and a round of batches takes them all.

    A permutation of all the voxels would take longer than the training.
    """
    stretch, (order_key, shift_key) = -(-count // batch), jax.random.split(key)
    order = jax.random.permutation(order_key, stretch)[:steps]
    within = (order + jax.random.randint(shift_key, (batch, 1), 0, stretch)) % stretch
    return (stretch * jnp.arange(batch)[:, None] + within) % count
