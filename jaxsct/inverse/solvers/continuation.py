"""The way from the Laplace solution to that of a non-convex prior, through weighted ℓ1 problems."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsct.core.loop import Info, iterate
from jaxsct.inverse.arrays import ratio
from jaxsct.inverse.potentials.base import Either, Pointwise, Potential
from jaxsct.inverse.potentials.convex import Laplace
from jaxsct.inverse.solvers.admm_step import AdmmState, AdmmStep, Carry
from jaxsct.inverse.solvers.splitting import Splitting

_STAGE = AdmmStep(relaxation=1.8, balance=True, sweeps=20)
_LAPLACE_STAGES = 4
_MAX_STAGES = 60
_FIRST_WIDTH = 0.1
_SHRINKAGE = 0.88


class _Outline(NamedTuple):
    """A non-convex potential, for each entry: its strongest pull towards 0, and where that acts."""

    pull: Float[Array, " *shape"]
    knee: Float[Array, " *shape"]


def continuation(state: AdmmState, problem: Splitting, like: Array, gain: Array, stepwise: bool) -> AdmmState:
    """A start for ADMM on a problem with non-convex terms; `like` is a rough image and `gain` ‖A‖².

    Each such term is first Laplace's, with the same strongest pull. Its weights then become
    pull · width / (width + |Lx|), for a width that shrinks from a tenth of max |Lx| to the potential's knee.
    """
    outlines = tuple(_outline(term.potential, term.operator(like), gain) for term in problem.terms)
    first = [_stand_in(term.potential, each, 1.0) for term, each in zip(problem.terms, outlines, strict=True)]
    state = state._replace(
        penalties=with_potentials(problem, first).penalties_near(like).astype(state.penalties.dtype)
    )
    result = iterate(
        _stage, Carry.begin(state), (problem, outlines), max_steps=_MAX_STAGES, checkpointed=stepwise
    )
    state = result.value.state
    # Below about this penalty, the prox jumps and ADMM cycles.
    least = jnp.array(
        [0.0 if each is None else 0.3 * jnp.max(ratio(each.pull, each.knee)) for each in outlines]
    )
    return state._replace(penalties=jnp.maximum(state.penalties, least.astype(state.penalties.dtype)))


def as_laplace(potential: Pointwise, weights: Array) -> Potential:
    """The weighted ℓ1 norm that stands in for a potential, unless under `jit` that turns out to be convex."""
    laplace = Laplace(weights, isotropic=potential.isotropic)
    return laplace if potential.convex is False else Either(jnp.asarray(potential.convex), potential, laplace)


def with_potentials(problem: Splitting, potentials: Sequence[Potential]) -> Splitting:
    return eqx.tree_at(lambda own: [term.potential for term in own.terms], problem, list(potentials))


def _outline(potential: Potential, coefficients: Array, gain: Array) -> _Outline | None:
    """Read off the prox, at magnitudes from the largest present down to a millionth of it."""
    if potential.convex is True or not isinstance(potential, Pointwise):
        return None
    magnitude = potential.magnitude(coefficients)

    def try_size(best: _Outline, size: Array) -> tuple[_Outline, None]:
        # Without the barrier, XLA spends long on moving the broadcast past each operation of the prox.
        sizes = jax.lax.optimization_barrier(jnp.full_like(magnitude, size))
        pull = gain * (sizes - potential.prox(sizes[None], 1 / gain)[0])
        return _Outline(jnp.maximum(pull, best.pull), jnp.where(pull > best.pull, sizes, best.knee)), None

    first = _Outline(jnp.zeros_like(magnitude), jnp.full_like(magnitude, jnp.max(magnitude)))
    return jax.lax.scan(try_size, first, jnp.max(magnitude) * jnp.geomspace(1e-6, 1, 64))[0]


def _stand_in(potential: Potential, outline: _Outline | None, relief: Array | float) -> Potential:
    if outline is None or not isinstance(potential, Pointwise):
        return potential
    return as_laplace(potential, outline.pull * relief)


def _stage(carry: Carry, given: tuple[Splitting, tuple[_Outline | None, ...]]) -> tuple[Carry, Info]:
    (state, count, _), (problem, outlines) = carry, given
    potentials, narrow = [], []
    for term, outline in zip(problem.terms, outlines, strict=True):
        potential = term.potential
        if outline is not None and isinstance(potential, Pointwise):
            magnitude = potential.magnitude(term.operator(state.x))
            width = _FIRST_WIDTH * jnp.max(magnitude) * _SHRINKAGE ** (count - _LAPLACE_STAGES)
            narrow.append(ratio(width, jnp.min(outline.knee)) < 1)
            width = jnp.maximum(width, outline.knee)
            relief = jnp.where(count < _LAPLACE_STAGES, 1, ratio(width, width + magnitude))
            potential = _stand_in(potential, outline, relief)
        potentials.append(potential)
    carry, info = _STAGE(carry, with_potentials(problem, potentials))
    return carry, Info(info.objective, done=(count > _LAPLACE_STAGES) & jnp.all(jnp.array(narrow, bool)))
