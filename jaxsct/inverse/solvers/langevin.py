"""The posterior mean and SD of an image, approximately, by Langevin sampling."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray, ScalarLike

from jaxsct.core.checks import check_count, check_range
from jaxsct.core.draws import bulk_key
from jaxsct.core.errors import InputError, NumericalError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.arrays import energy, norm, power_iteration, ratio, squared, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.potentials.base import Pointwise, Term
from jaxsct.inverse.potentials.nonconvex import SpikeSlab
from jaxsct.inverse.solvers.problem import as_arrays, as_terms, first_guess, terms_on_domain

_ROUNDING = 0.1
"""A potential's tip is rounded off where it has risen by less than this many nats."""
_POWER_STEPS = 20


class PosteriorImage(NamedTuple):
    """The moments of each pixel that `sample_posterior` finds."""

    mean: Inexact[Array, "*image"]
    sd: Float[Array, "*image"]
    """The root mean square of the distance from the mean."""
    effective_samples: Float[Array, ""]
    """How many independent samples the run is worth, judged by how its two halves differ."""


class _Force(NamedTuple):
    """A smooth gradient of a term's potential, and a bound on its slope."""

    gradient: Callable[[Array], Array]
    stiffness: Array


def sample_posterior(
    operator: Operator,
    y: Any,
    terms: Term | Sequence[Term],
    noise_sd: ScalarLike,
    *,
    start: ArrayLike,
    key: PRNGKeyArray,
    samples: int = 2000,
) -> PosteriorImage:
    """Estimate the posterior mean and SD of an image by sampling.

    The posterior is exp(-J(x) / T), where J is what `admm` minimises for the same first arguments. `noise_sd`
    is the root mean square of the noise, so T is its square for real data and half that for complex data.

    `start` should be the minimiser. The chain is underdamped Langevin dynamics in the BAOAB splitting,
    which is exact for Gaussian priors at any stable step. It runs `samples` steps, after a third as many to
    settle. With a prior that is not convex it may stay near one mode.
    """
    terms = as_terms(terms)
    check_range("noise_sd", noise_sd)
    check_count("samples", samples, 10)
    if any(isinstance(term.potential, SpikeSlab) for term in terms):
        raise InputError("a spike-and-slab prior has no density, so its posterior cannot be sampled this way")
    y, spread, first = as_arrays(y, noise_sd, start)
    result = _sample(operator, y, spread, first, terms, key, jnp.int32(samples // 2))
    if is_concrete(result) and not np.isfinite(result.sd).all():
        raise NumericalError("sampling gave NaN or infinity: a potential grows faster than a parabola")
    return result


@eqx.filter_jit
def _sample(
    operator: Operator,
    y: Any,
    noise_sd: Array,
    start: Array,
    terms: tuple[Term, ...],
    key: Array,
    half: Array,
) -> PosteriorImage:
    back, key = operator.adjoint(y), bulk_key(key)
    start, terms = first_guess(start, back), terms_on_domain(terms, back)
    temperature = noise_sd**2 / (2 if any(map(jnp.iscomplexobj, jax.tree.leaves(y))) else 1)
    gain = jnp.mean(operator.gram_form(back).values)
    forces = [(term.operator, _force(term, temperature, gain)) for term in terms]

    def curvature(x: Array) -> Array:
        return operator.gram(x) + sum(times(op.gram(x), force.stiffness) for op, force in forces)

    probe = jax.random.normal(bulk_key(jax.random.key(0)), start.shape, start.dtype)
    stiffest = norm(power_iteration(curvature, probe, _POWER_STEPS))
    # The friction is near critical for the modes that the data hold, and never so low that the chain rings.
    step, kept = 1.3 / jnp.sqrt(stiffest), jnp.exp(-jnp.clip(jnp.sqrt(gain / stiffest), 0.03, 0.5))
    kick = jnp.sqrt(temperature * (1 - kept**2) * (2 if jnp.iscomplexobj(start) else 1))

    def advance(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        shift, velocity, total, squares = state
        x = start + shift
        gradient = operator.gram(x) - back + sum(op.adjoint(force.gradient(op(x))) for op, force in forces)
        velocity -= times(gradient, step)
        random = jax.random.normal(jax.random.fold_in(key, index), x.shape, x.dtype)
        following = times(velocity, kept) + times(random, kick)
        shift += times(velocity + following, step / 2)
        return shift, following, total + shift, squares + squared(shift)

    def run(moving: tuple[Array, ...], span: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        state = jax.lax.fori_loop(span[0], span[1], advance, (*moving, zero, zero.real))
        return state[:2], (state[2] / half, state[3] / half)

    zero, ends = jnp.zeros_like(start), jnp.array([-2 * half // 3, 0, half, 2 * half]) + half
    _, (means, squares) = jax.lax.scan(run, (zero, zero), jnp.stack([ends[:-1], ends[1:]], axis=1))
    mean = (means[1] + means[2]) / 2
    variance = jnp.maximum((squares[1] + squares[2]) / 2 - squared(mean), 0)
    return PosteriorImage(
        start + mean, jnp.sqrt(variance), ratio(4 * variance.sum(), energy(means[1] - means[2]))
    )


def _force(term: Term, temperature: Array, gain: Array) -> _Force:
    """A pointwise potential has its tip replaced by a parabola; any other, such as a constraint, by its
    Moreau envelope."""
    potential = term.potential
    if not isinstance(potential, Pointwise):
        stiffness = 30 * gain
        return _Force(lambda u: times(u - potential.prox(u, 1 / stiffness), stiffness), stiffness)
    weight, sizes = jnp.max(potential.weight), jnp.asarray(np.geomspace(1e-15, 1e15, 1000))
    rise = weight * (potential.profile(sizes) - potential.profile(0 * sizes))
    tip = sizes[jnp.argmax((rise > _ROUNDING * temperature).at[-1].set(True))]

    def gradient(u: Array) -> Array:
        magnitude = jnp.maximum(potential.magnitude(u), tip)
        return times(u, potential.weight * potential.slope(magnitude) / magnitude)

    return _Force(gradient, weight * potential.slope(tip) / tip)
