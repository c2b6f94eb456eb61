"""Expectation-maximisation for every mixture (thesis 6.1 and 6.2)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError, warn
from jaxsct.core.implicit import differentiable_fixed_point, differentiable_run, near_rounding, stepwise_only
from jaxsct.core.loop import Info, Result, finish, iterate
from jaxsct.core.tracing import is_concrete
from jaxsct.mixtures.emissions.gaussian import has_voxels
from jaxsct.mixtures.mixture import Mixture
from jaxsct.mixtures.priors.base import Blocks, Expectation
from jaxsct.mixtures.priors.gated import Gated
from jaxsct.mixtures.voxels import Data, Voxels, as_voxels, is_volume

_TREND_STEPS = 10
_MOST_TANGENT_STEPS = 2000
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
"""XLA would fill only half of AVX-512's registers. JAX takes such options only for the outermost `jit`."""
_iterate_wide = eqx.filter_jit(iterate, compiler_options=WIDE_VECTORS)  # pyright: ignore[reportCallIssue]


class Arranged(NamedTuple):
    blocks: Blocks
    missing: bool


class State(NamedTuple):
    model: Mixture
    recent: Float[Array | np.ndarray, " trend_steps"]
    """The last objectives, from which a Monte Carlo fit tells its progress from its noise."""
    restarts: Int[Array | np.ndarray, ""]
    steps: Int[Array | np.ndarray, ""]
    warm: Any = None
    key: Any = None
    """Step i draws from `fold_in(key, i)`."""

    @classmethod
    def after(cls, model: Mixture, history: Float[np.ndarray, " steps"]) -> "State":
        recent = np.append(np.full(_TREND_STEPS, np.nan), history)[-_TREND_STEPS:]
        return cls(
            model,
            recent.astype(jax.tree.leaves(model)[0].dtype),
            np.array(0, np.int32),
            np.array(len(history), np.int32),
        )


def em_step(
    model: Mixture, data: Data, *, key: PRNGKeyArray | None = None
) -> tuple[Mixture, Float[Array, ""]]:
    """The model after one step, and the mean log-likelihood a voxel before it.

    A random field's sampler starts afresh here, from `key`; `fit` keeps it warm between steps.
    """
    return _one_step(model, *checked(model, data, key))


def fit(
    model: Mixture,
    data: Data,
    *,
    max_steps: int = 100,
    tol: float = 1e-5,
    key: PRNGKeyArray | None = None,
) -> Result[Mixture]:
    """Run EM until the mean log-likelihood a voxel gains less than `tol` a step.

    A random field needs a `key`; it stops when its gain is lost in the Monte Carlo noise.

    If it converged, the derivatives of the model and of the last entry of the history are those of EM's fixed
    point. Otherwise, as with `tol=0`, they pass through the steps taken. A random field has none.
    """
    voxels, key = checked(model, data, key)
    voxels = eqx.tree_at(lambda old: old.values, voxels, inexact(voxels.values))  # sooner than JAX's own copy
    state, arranged = _begin(to_fit(model, data), voxels, key)
    # A field's fit is refused a derivative where the fixed point's is asked for.
    return differentiable_run(_run, state, arranged, max_steps, tol, tol=None if model.prior.samples else tol)


def _run(state: State, arranged: Arranged, max_steps: int, tol: float, stepwise: bool) -> Result[Mixture]:
    if is_concrete(state, arranged, tol):
        result = _iterate_wide(_step, state, arranged, max_steps=max_steps, tol=np.asarray(tol, float))
        return reported(finish(result, "EM"))
    given = stepwise_only((state, arranged), stepwise)
    result = reported(iterate(_step, *given, max_steps=max_steps, tol=tol, name="EM", checkpointed=stepwise))
    if stepwise or is_concrete(state, arranged):
        return result
    last, values = result.steps - 1, arranged.blocks.values
    model, objective = differentiable_fixed_point(
        _plain_step,
        (result.value, result.history[last].astype(values.dtype)),
        (state.model, arranged),
        max_steps=_MOST_TANGENT_STEPS,
        tol=jnp.asarray(near_rounding(values)),
    )
    return Result(model, result.status, result.steps, result.history.at[last].set(objective))


def _plain_step(point: tuple[Mixture, Array], given: tuple[Mixture, Arranged]) -> tuple[Mixture, Array]:
    """A step without restarts. What it leaves as it is, such as the floor, comes from the given start."""
    (model, _), (start, (blocks, missing)) = point, given
    if model.prior.samples:
        raise InputError("the fit of a random field draws samples, so it has no derivative")
    density = model.density(missing)
    expectation, _ = model.prior.expect(
        density, blocks, model.prior.start(density, blocks), jax.random.key(0)
    )
    new = Mixture(model.emission.maximise(expectation.emission), model.prior.maximise(expectation))
    new = jax.tree.map(lambda new, old, first: first if new is old else new, new, model, start)
    return new, expectation.log_likelihood / expectation.emission[:, 0].sum()


def reported(result: Result[State]) -> Result[Mixture]:
    if is_concrete(result.value.restarts) and (restarts := int(result.value.restarts)):
        message = f"a class lost all its voxels and was restarted by splitting another ({restarts} in all)"
        warn(message, stacklevel=3)
    return result.with_value(result.value.model)


def to_fit(model: Mixture, data: Data) -> Mixture:
    """A model that is fitted to a volume remembers that, so that it can refuse data without a lattice."""
    return Mixture(model.emission, model.prior.for_volumes()) if is_volume(data) else model


def checked(model: Mixture, data: Data, key: PRNGKeyArray | None) -> tuple[Voxels, PRNGKeyArray | None]:
    if isinstance(model.prior, Gated):
        raise InputError("a gate has no EM step: train it with fit_gated")
    model.prior.check()
    if model.prior.samples and key is None:
        raise InputError("fitting a random field draws samples: pass key=jax.random.key(seed)")
    return as_voxels(data, model.channels), key if model.prior.samples else None


@eqx.filter_jit
def _begin(model: Mixture, voxels: Voxels, key: PRNGKeyArray | None) -> tuple[State, Arranged]:
    blocks = model.prior.arrange(model.conform(voxels))
    model = jax.tree.map(lambda leaf: leaf.astype(blocks.values.dtype), model)
    warm = model.prior.start(model.density(voxels.missing), blocks)
    key_data = jax.random.key_data(jax.random.key(0) if key is None else key)
    return State.after(model, np.zeros(0))._replace(warm=warm, key=key_data), Arranged(blocks, voxels.missing)


@eqx.filter_jit
def _one_step(model: Mixture, voxels: Voxels, key: PRNGKeyArray | None) -> tuple[Mixture, Float[Array, ""]]:
    state, info = _step(*_begin(model, voxels, key))
    return state.model, info.objective


def _step(state: State, data: Arranged) -> tuple[State, Info]:
    model, key = state.model, jax.random.fold_in(jax.random.wrap_key_data(state.key), state.steps)
    expectation, warm = model.prior.expect(model.density(data.missing), data.blocks, state.warm, key)
    return conclude(state._replace(warm=warm), expectation)


def conclude(state: State, expectation: Expectation) -> tuple[State, Info]:
    """The rest of a step, after its E-step."""
    objective = expectation.log_likelihood / expectation.emission[:, 0].sum()
    model, restarted = _maximise(state.model, expectation)
    recent = jnp.append(state.recent[1:], objective)
    gain = _gain_beyond_noise(recent) if model.prior.samples else jnp.abs(recent[-1] - recent[-2])
    # The two halves of a split class part slowly at first, which must not pass for convergence.
    residual = jnp.where(jnp.isnan(gain) | restarted, jnp.inf, gain)
    state = State(model, recent, state.restarts + restarted, state.steps + 1, state.warm, state.key)
    return state, Info(objective, residual)


def _maximise(model: Mixture, expectation: Expectation) -> tuple[Mixture, Array]:
    """The M-step. A class that has lost its voxels takes half of the largest and widest one."""
    model = Mixture(model.emission.maximise(expectation.emission), model.prior.maximise(expectation))
    filled = has_voxels(expectation.emission)[:, 0]
    spare = expectation.emission[:, 0] * (model.emission.spreads() - 1)
    donor, emptied = spare.argmax(), filled.argmin()
    restarted = ~filled[emptied] & filled[donor] & (spare[donor] > 0)
    split = Mixture(model.emission.split(donor, emptied), model.prior.split(donor, emptied))
    return jax.tree.map(lambda new, old: jnp.where(restarted, new, old), split, model), restarted


def _gain_beyond_noise(recent: Float[Array, " steps"]) -> Float[Array, ""]:
    """The objective's slope, less three standard errors of it.

    The noise is read from second differences, which a smooth approach to the optimum hardly touches.
    """
    times = jnp.arange(len(recent), dtype=recent.dtype) - (len(recent) - 1) / 2
    slope = (times * (recent - recent[-1])).sum() / (times**2).sum()
    noise = jnp.median(jnp.abs(jnp.diff(recent, 2))) / 1.65  # the median of |N(0, 6)|
    return jnp.maximum(jnp.abs(slope) - 3 * noise / jnp.sqrt((times**2).sum()), 0)
