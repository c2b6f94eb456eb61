"""What adding, removing or swapping a coefficient would change the objective by.

With the others refitted and their signs held, the costs are exact. With the others fixed, which is a
curvature of 1 for columns of length 1, they are the paper's upper bounds.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact

from jaxsct.core.blocks import matmul
from jaxsct.inverse.arrays import squared
from jaxsct.inverse.spike_slab.objective import Penalty
from jaxsct.inverse.spike_slab.support import Atoms, Support

_SLOTS_AT_ONCE = 32


def addition_costs(
    penalty: Penalty,
    correlation: Inexact[Array, " *shape"],
    novelty: Float[Array, " *shape"],
    exact: bool = True,
) -> Float[Array, " *shape"]:
    """γ − (|c| − λ/2)₊² / curvature."""
    gain = squared(penalty.pull(correlation)) / (novelty if exact else 1)
    return jnp.where(can_join(novelty), penalty.gamma - gain, jnp.inf)


def can_join(novelty: Float[Array, " *shape"]) -> Bool[Array, " *shape"]:
    """A column that the support spans, to rounding, cannot."""
    return novelty > 300 * jnp.finfo(novelty.dtype).eps


def removal_losses(support: Support, exact: bool = True) -> Float[Array, " slots"]:
    """|x|² · curvature. A member that the inner solve has set to 0 gets −∞, so that it leaves first."""
    return jnp.where(support.x == 0, -jnp.inf, squared(support.x) * (support.stiffness if exact else 1))


def toggle_costs(support: Support, penalty: Penalty, exact: bool = True) -> Float[Array, " coefficients"]:
    """Of removing each member, which saves its γ, and of adding each other coefficient."""
    removal = removal_losses(support, exact)[support.slot] - penalty.gamma
    addition = addition_costs(penalty, support.correlation, support.novelty, exact)
    return jnp.where(support.slot >= 0, removal, addition)


def replacement_costs(support: Support, atoms: Atoms, penalty: Penalty) -> Float[Array, " slots"]:
    """For each member, the cost of the best addition once it has gone; a swap costs its removal plus this."""
    scale, width = jnp.sqrt(support.stiffness), min(_SLOTS_AT_ONCE, len(support.x))

    def add_some(part: Array, found: Array) -> Array:
        inverse, x, own = (
            jax.lax.dynamic_slice_in_dim(each, part * width, width)
            for each in (support.inverse, support.x, scale)
        )
        # Row j: each column's part along the one direction that only member j spans.
        freed = matmul((inverse.conj() * own[:, None]) @ support.atoms, atoms.conj().T)
        correlation = support.correlation + (x * own)[:, None] * freed
        costs = addition_costs(penalty, correlation, support.novelty + squared(freed))
        least = jnp.where(support.slot < 0, costs, jnp.inf).min(1)
        return jax.lax.dynamic_update_slice_in_dim(found, least, part * width, 0)

    # The lowest slots fill first, and the rest are mostly free.
    return jax.lax.fori_loop(0, support.slot.max() // width + 1, add_some, jnp.full_like(scale, jnp.inf))
