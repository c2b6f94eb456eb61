"""What adding, removing or swapping a coefficient would change the objective by.

With the others refitted and their signs held, the costs are exact. With the others fixed, which is a
curvature of 1 for columns of length 1, they are the paper's upper bounds.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from jaxsct.core.blocks import matmul
from jaxsct.inverse.arrays import squared
from jaxsct.inverse.spike_slab.objective import Penalty
from jaxsct.inverse.spike_slab.support import Atoms, Support


def addition_costs(
    penalty: Penalty,
    correlation: Inexact[Array, " *shape"],
    novelty: Float[Array, " *shape"],
    exact: bool = True,
) -> Float[Array, " *shape"]:
    """γ − (|c| − λ/2)₊² / curvature. A column that the support spans, to rounding, cannot join it."""
    gain = squared(penalty.pull(correlation)) / (novelty if exact else 1)
    return jnp.where(novelty > 300 * jnp.finfo(novelty.dtype).eps, penalty.gamma - gain, jnp.inf)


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
    scale = jnp.sqrt(support.stiffness)
    # Row j: each column's part along the one direction that only member j spans.
    freed = matmul((support.inverse.conj() * scale[:, None]) @ support.atoms, atoms.conj().T)
    correlation = support.correlation + (support.x * scale)[:, None] * freed
    costs = addition_costs(penalty, correlation, support.novelty + squared(freed))
    return jnp.where(support.slot < 0, costs, jnp.inf).min(1)
