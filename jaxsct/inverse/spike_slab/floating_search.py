"""Finding the likeliest support of a matrix problem whose parameters are not known.

A floating search (Pudil et al., 1994) passes through good least-squares fits of every size, each of
which implies its own parameters and evidence. The evidence may fall before it rises, while a few large
coefficients are still missing, so the path goes well beyond the best size so far.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact

from jaxsct.core.loop import Info, iterate
from jaxsct.inverse.arrays import energy, ratio, select
from jaxsct.inverse.spike_slab.move_costs import addition_costs, removal_losses
from jaxsct.inverse.spike_slab.objective import Penalty, argmin, rounding_error
from jaxsct.inverse.spike_slab.parameters import Prior
from jaxsct.inverse.spike_slab.support import Atoms, Support, toggle

_LOOK_AHEAD = 0.3
"""How far the path goes beyond the best size, as a share of the measurements which that size leaves over."""
_CHANCE, _PATIENCE = 3.5, 15.0
"""In pure noise, the best of n columns lowers the χ² of a fit by about 2 log n − _CHANCE. The path ends
sooner, once its steps since the likeliest fit have gained _PATIENCE less than that in all."""


class _Path(NamedTuple):
    support: Support
    log_determinant: Float[Array, ""]
    misfits: Float[Array, " sizes"]
    """The least ‖y − Ax‖² met at each size."""
    shortfall: Float[Array, ""]
    deviance: Float[Array, ""]
    best: Inexact[Array, " coefficients"]


def likeliest_on_path(
    atoms: Atoms, y: Array, prior: Prior, capacity: int
) -> tuple[Inexact[Array, " coefficients"], Bool[Array, ""]]:
    """That fit, and whether it is so near the capacity that a larger one might be likelier."""
    largest = min(len(atoms), max(len(y) * 7 // 8 - 1, 1))  # some residual must be left to tell σ
    support = Support.empty(atoms, y, min(capacity, largest))
    misfits = jnp.full(len(support.x) + 1, jnp.inf).at[0].set(0)
    zero = jnp.zeros(())
    path = _Path(support, zero, misfits, zero, prior.deviance(support.signal, y, zero), support.signal)
    best = iterate(_step, path, (atoms, prior), max_steps=8 * len(misfits)).value.best
    return best, (capacity < largest) & (jnp.count_nonzero(best) > 0.9 * capacity)


def _step(path: _Path, data: tuple[Atoms, Prior]) -> tuple[_Path, Info]:
    (atoms, prior), support = data, path.support
    free = Penalty.free(path.best, prior.nonnegative)
    losses = removal_losses(support)
    if prior.nonnegative:
        losses = jnp.where(support.x < 0, -losses - 1, losses)  # these leave first, the largest foremost
    costs = jnp.where(support.slot < 0, addition_costs(free, support.correlation, support.novelty), jnp.inf)
    leaving, joining = argmin(jnp.where(support.used, losses, jnp.inf)), argmin(costs)
    misfit, size = energy(support.residual), support.used.sum()
    back = (size > 0) & (misfit + losses[leaving] < 0.999 * path.misfits[size - 1])
    found = jnp.count_nonzero(path.best)
    horizon = jnp.minimum(found + _LOOK_AHEAD * (atoms.shape[1] - found), len(support.x))
    going = back | ((size < horizon) & (costs[joining] < -rounding_error(misfit)))

    change = jnp.where(back, 1 / support.stiffness[leaving], support.novelty[joining])
    log_determinant = path.log_determinant + jnp.log(change)
    support = toggle(support, atoms, free, jnp.where(back, support.members[leaving], joining))
    counts = going & (jnp.all(support.x >= 0) if prior.nonnegative else True)
    misfits = path.misfits.at[support.used.sum()].min(jnp.where(counts, energy(support.residual), jnp.inf))
    deviance = prior.deviance(support.signal, support.residual, log_determinant)
    best = select(counts & (deviance < path.deviance), (deviance, support.signal), path[-2:])
    gain = (atoms.shape[1] - size) * jnp.log(ratio(misfit, energy(support.residual)))
    shortfall = path.shortfall + jnp.where(back, 0, 2 * np.log(len(atoms)) - _CHANCE - gain)
    shortfall = jnp.where(best[0] < path.deviance, 0, jnp.maximum(shortfall, 0))
    done = ~going | (counts & (shortfall > _PATIENCE))
    return _Path(support, log_determinant, misfits, shortfall, *best), Info(best[0], done=done)
