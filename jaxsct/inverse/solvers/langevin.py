"""The posterior of an image: its density, and its moments and draws by Langevin sampling."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray, ScalarLike

from jaxsct.core.checks import check_count, check_range, inexact
from jaxsct.core.draws import bulk_key
from jaxsct.core.errors import InputError, NumericalError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.arrays import energy, norm, power_iteration, ratio, squared, times
from jaxsct.inverse.operators.base import Identity, Operator
from jaxsct.inverse.operators.pointwise import Real
from jaxsct.inverse.potentials.base import Pointwise, Potential, Term
from jaxsct.inverse.potentials.convex import Ball, Gaussian, NonNegative
from jaxsct.inverse.potentials.nonconvex import SpikeSlab
from jaxsct.inverse.potentials.poisson import Poisson
from jaxsct.inverse.solvers.misfit import Quadratic
from jaxsct.inverse.solvers.problem import as_arrays, as_terms, first_guess, terms_on_domain

_ROUNDING = 0.1
"""A potential's tip is rounded off where it has risen by less than this many nats."""
_POWER_STEPS = 20
_STEP = 1.7
"""In units in which no curvature exceeds 1. The chain is stable up to 2."""
_REFUSED = {
    SpikeSlab: "a spike-and-slab prior has no density, so its posterior cannot be sampled this way",
    Poisson: "the sampler is for Gaussian noise, and takes no Poisson term; give log_posterior to another",
    Ball: "the sampler cannot keep to a Ball; its one constraint is NonNegative on the image itself",
}


class PosteriorImage(NamedTuple):
    """The moments of each pixel that `sample_posterior` finds, some draws, and how well the chains mixed."""

    mean: Inexact[Array, "*image"]
    sd: Float[Array, "*image"]
    """The root mean square of the distance from the mean."""
    effective_samples: Float[Array, ""]
    """How many independent samples the run is worth, judged by how the halves of its chains differ."""
    r_hat: Float[Array, "*image"]
    """The SD over that within half a chain. It is near 1 where the chains have mixed."""
    draws: Inexact[Array, "draws *image"]

    def quantile(self, level: ArrayLike) -> Float[np.ndarray, "..."]:
        """Of each pixel's draws, or their magnitude. A further draw lies below it with that probability."""
        draws = np.abs(self.draws) if np.iscomplexobj(self.draws) else np.asarray(self.draws)
        return np.quantile(draws, np.asarray(level), axis=0, method="weibull")


def log_posterior(
    operator: Operator, y: Any, terms: Term | Sequence[Term], noise_sd: ScalarLike
) -> Callable[[Array], Float[Array, ""]]:
    """The function x ↦ -J(x) / T of `sample_posterior`, for another sampler. It is -∞ beyond a constraint."""
    terms, (y, spread) = as_terms(terms), as_arrays(y, noise_sd)

    def log_density(x: Array) -> Float[Array, ""]:
        x = inexact(x)
        cost = energy(jax.tree.map(jnp.subtract, operator(x), y)) / 2 + sum(term.value(x) for term in terms)
        for term in terms:
            if isinstance(term.potential, NonNegative | Ball | Poisson):
                u = term.operator(x)
                if isinstance(term.potential, Ball):
                    allowed = norm(u - term.potential.centre) <= term.potential.radius
                else:
                    allowed = jnp.all(u.real >= 0)
                cost = jnp.where(allowed, cost, jnp.inf)
        return -cost / temperature(y, spread)

    return log_density


def temperature(y: Any, noise_sd: Any) -> Any:
    """The variance of the noise in each real number of y."""
    return noise_sd**2 / (2 if any(map(jnp.iscomplexobj, jax.tree.leaves(y))) else 1)


def sample_posterior(
    operator: Operator,
    y: Any,
    terms: Term | Sequence[Term],
    noise_sd: ScalarLike,
    *,
    start: ArrayLike,
    key: PRNGKeyArray,
    samples: int = 2000,
    chains: int = 2,
    draws: int = 40,
) -> PosteriorImage:
    """Estimate the posterior mean and SD of an image by sampling, and keep some `draws`.

    The posterior is exp(-J(x) / T), where J is what `admm` minimises for the same first arguments. `noise_sd`
    is the root mean square of the noise, so T is its square for real data and half that for complex data.

    `start` should be the minimiser. The `chains` share `samples` steps, after a third as many to settle.
    With a prior that is not convex they may stay near one mode. Every draw keeps to `NonNegative`.
    """
    terms = as_terms(terms)
    check_range("noise_sd", noise_sd)
    for term in terms:
        if message := _REFUSED.get(type(term.potential)):
            raise InputError(message)
        if isinstance(term.potential, NonNegative) and not isinstance(term.operator, Identity):
            raise InputError("the sampler keeps to NonNegative only on the image itself, that is on Identity")
    y, spread, first = as_arrays(y, noise_sd, start)
    return run_chains(_dynamics(operator, y, spread, first, terms), key, samples, chains, draws)


class Dynamics(eqx.Module):
    """Underdamped Langevin dynamics in the BAOAB splitting, exact for Gaussian priors at any stable step."""

    data: Quadratic
    terms: tuple[Term, ...]
    temperature: Float[Array, ""]
    start: Array
    mass: Float[Array, " *broadcast"]
    """A diagonal bound on the curvature, so that each pixel moves at its own pace."""
    friction: Float[Array, ""]
    nonnegative: bool = eqx.field(static=True)

    def walk(
        self, moving: tuple[Array, Array], key: Array, steps: Array, observe: Callable[[Array], Any]
    ) -> tuple[tuple[Array, Array], Any]:
        """x and its velocity after these steps, and the mean of `observe(x)` over them."""
        gain = jnp.mean(self.data.operator.gram_form(self.start).values)
        forces = [
            (term.operator, _force(term.potential, self.temperature, gain).gradient) for term in self.terms
        ]
        kept, parts = jnp.exp(-self.friction), 2 if jnp.iscomplexobj(self.start) else 1
        kick = jnp.sqrt(self.temperature * (1 - kept**2) * parts / self.mass)

        def drift(x: Array, velocity: Array) -> tuple[Array, Array]:
            x += times(velocity, _STEP / 2)
            return (jnp.abs(x), jnp.where(x < 0, -velocity, velocity)) if self.nonnegative else (x, velocity)

        def advance(index: Array, state: tuple[tuple[Array, Array], Any]) -> tuple[tuple[Array, Array], Any]:
            (x, velocity), sums = state
            gradient = self.data.gradient(x) + sum(op.adjoint(force(op(x))) for op, force in forces)
            between, velocity = drift(x, velocity - times(gradient, _STEP / self.mass))
            random = jax.random.normal(jax.random.fold_in(key, index), x.shape, x.dtype)
            moving = drift(between, times(velocity, kept) + times(random, kick))
            return moving, jax.tree.map(jnp.add, sums, observe(x))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(observe, self.start))
        moving, sums = jax.lax.fori_loop(0, steps, advance, (moving, zeros))
        return moving, jax.tree.map(lambda total: total / steps, sums)


def run_chains(
    dynamics: Dynamics, key: PRNGKeyArray, samples: int, chains: int, draws: int
) -> PosteriorImage:
    for name, count, least in ("samples", samples, 10), ("chains", chains, 1), ("draws", draws, 0):
        check_count(name, count, least)
    stretches = max(-(-draws // (2 * chains)), 1)
    result = _run(
        dynamics, key, np.int32(max(samples // (2 * chains * stretches), 2)), chains, stretches, draws
    )
    if is_concrete(result) and not np.isfinite(result.sd).all():
        raise NumericalError("sampling gave NaN or infinity: a potential grows faster than a parabola")
    return result


@eqx.filter_jit
def _run(
    dynamics: Dynamics, key: Array, steps: Any, chains: int, stretches: int, draws: int
) -> PosteriorImage:
    """Each chain settles, and runs two halves. Each of these has `stretches` that end in a draw."""
    start, zero = dynamics.start, jnp.zeros_like(dynamics.start)

    def stretch(state: Any, given: tuple[Array, Array]) -> tuple[Any, Array]:
        moving, moments = dynamics.walk(state[0], *given, lambda x: (x - start, squared(x - start)))
        return (moving, jax.tree.map(jnp.add, state[1], moments)), moving[0]

    def part(moving: Any, given: tuple[Array, Array]) -> tuple[Any, Any]:
        each = jax.random.split(given[0], stretches), jnp.full(stretches, given[1])
        (moving, sums), ends = jax.lax.scan(stretch, (moving, (zero, zero.real)), each)
        return moving, (sums[0] / stretches, sums[1] / stretches, ends)

    def chain(key: Array) -> Any:
        lengths = jnp.array([2 * steps // 3, steps, steps])
        _, found = jax.lax.scan(part, (start, zero), (jax.random.split(key, 3), lengths))
        return jax.tree.map(lambda each: each[1:], found)

    means, squares, ends = jax.lax.map(chain, jax.random.split(bulk_key(key), chains))
    mean = means.mean((0, 1))
    within = jnp.maximum(squares - squared(means), 0).mean((0, 1))
    between = squared(means - mean).sum((0, 1)) / (2 * chains - 1)
    return PosteriorImage(
        start + mean,
        jnp.sqrt(within + between),
        ratio(2 * chains * jnp.sum(within + between), between.sum()),
        jnp.sqrt(1 + ratio(between, within)),
        ends.reshape(-1, *start.shape)[:draws],
    )


@eqx.filter_jit
def _dynamics(operator: Operator, y: Any, noise_sd: Array, start: Array, terms: tuple[Term, ...]) -> Dynamics:
    priors = [term for term in terms if not isinstance(term.potential, NonNegative)]
    if nonnegative := len(priors) < len(terms):
        operator = operator @ Real() if jnp.iscomplexobj(operator.adjoint(y)) else operator
        start = jnp.maximum(start.real, 0)
    back, heat = operator.adjoint(y), temperature(y, noise_sd)
    start, priors = first_guess(start, back), terms_on_domain(priors, back)
    gain = jnp.mean(operator.gram_form(back).values)

    def curvature(x: Array) -> Array:
        bends = (
            times(term.operator.gram(x), _force(term.potential, heat, gain).stiffness) for term in priors
        )
        return operator.gram(x) + sum(bends)

    probe = jax.random.normal(bulk_key(jax.random.key(0)), start.shape, start.dtype)
    stiffest, data = norm(power_iteration(curvature, probe, _POWER_STEPS)), Quadratic(operator, y, start)
    # The margin is for the rounded tips. Beside a wall, the posterior is as thin as the data press on it.
    mass = 1.7 * stiffest
    if nonnegative:
        mass = 10 * mass + 120 * jnp.where(start > 0, 0, jnp.maximum(-data.back_projection, 0)) ** 2 / heat
    # The friction is near critical for the modes that the data hold, and never so low that the chain rings.
    friction = jnp.clip(jnp.sqrt(gain / jnp.mean(mass)), 0.03, 0.5)
    return Dynamics(data, priors, heat, start, mass, friction, nonnegative)


class _Force(NamedTuple):
    """A smooth gradient of a potential, and a bound on its slope."""

    gradient: Callable[[Array], Array]
    stiffness: Array


def _force(potential: Potential, temperature: Array, gain: Array) -> _Force:
    """A pointwise potential has its tip replaced by a parabola, and any other by its Moreau envelope."""
    if isinstance(potential, Gaussian):
        return _Force(lambda u: times(u, potential.weight), jnp.max(potential.weight))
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
