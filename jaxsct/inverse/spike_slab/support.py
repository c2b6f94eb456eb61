"""A support in a fixed number of slots, with inverse Gram matrices that rank-one updates keep current."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact, Int

from jaxsct.inverse.arrays import energy, ratio, squared
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.solvers.admm import admm
from jaxsct.inverse.solvers.admm_step import AdmmState
from jaxsct.inverse.spike_slab.objective import Penalty, resolution

_ADMM_PENALTY = 0.2
_ADMM_STEPS = 300

Atoms = Inexact[Array, "coefficients measurements"]
"""The columns of A, scaled to length 1, as rows."""


class Support(NamedTuple):
    """A fit on a set S of columns. In a free slot, x and the inverses are 0."""

    slot: Int[Array, " coefficients"]
    """Where each coefficient is held, or −1."""
    members: Int[Array, " slots"]
    """The coefficient in each slot, or −1."""
    atoms: Inexact[Array, "slots measurements"]
    inverse: Inexact[Array, "slots slots"]
    """H = (A_SᴴA_S)⁻¹, for the costs of moves."""
    admm_inverse: Inexact[Array, "slots slots"]
    """(A_SᴴA_S + μI)⁻¹, for the linear step of ADMM."""
    novelty: Float[Array, " coefficients"]
    """The squared length of the part of each column that lies outside the span of S."""
    x: Inexact[Array, " slots"]
    residual: Inexact[Array, " measurements"]
    correlation: Inexact[Array, " coefficients"]
    """Aᴴ(y − Ax)."""

    @classmethod
    def empty(cls, atoms: Atoms, y: Array, capacity: int) -> "Support":
        square = jnp.zeros((capacity, capacity), y.dtype)
        return cls(
            slot=jnp.full(len(atoms), -1),
            members=jnp.full(capacity, -1),
            atoms=jnp.zeros((capacity, len(y)), y.dtype),
            inverse=square,
            admm_inverse=square,
            novelty=squared(atoms).sum(1),
            x=jnp.zeros(capacity, y.dtype),
            residual=y,
            correlation=_correlate(atoms, y),
        )

    @property
    def used(self) -> Bool[Array, " slots"]:
        return self.members >= 0

    @property
    def stiffness(self) -> Float[Array, " slots"]:
        """1 / H_jj: the squared length of the part of each member outside the span of the others."""
        return ratio(1.0, jnp.diagonal(self.inverse).real)

    @property
    def signal(self) -> Inexact[Array, " coefficients"]:
        return jnp.where(self.slot >= 0, self.x[self.slot], 0)

    def objective(self, penalty: Penalty) -> Float[Array, ""]:
        return penalty.at(self.members).objective(self.x, self.residual)


def toggle(support: Support, atoms: Atoms, penalty: Penalty, index: Int[Array, ""]) -> Support:
    """Add a coefficient or remove it, and move the others to their new optimum if their signs hold.

    Both are one step along a direction z: e − H A_Sᴴa to add the column a, and He to remove it, with
    e the unit vector of its slot. H gains or loses zzᴴ / ‖A_S z‖².
    """
    # By reductions: XLA would repeat a look-up in `slot` for every entry of the inverses.
    own, atom = support.members == index, atoms[index]
    adding, slot = ~own.any(), jnp.argmin(jnp.where(own, -2, support.members))
    here, sign = jnp.arange(len(support.x)) == slot, jnp.where(adding, 1, -1)
    members = jnp.where(here, jnp.where(adding, index, -1), support.members)
    held, used = support.atoms.at[slot].set(atom), members >= 0

    overlap = jnp.where(adding, -_correlate(held, atom), here)
    direction = support.inverse @ overlap + (here & adding)
    image = direction @ held
    pivot, response = energy(image), _correlate(atoms, image)
    pull = penalty.at(index).pull(support.correlation[index])
    length = jnp.where(adding, pull / pivot, -support.x[slot] / direction[slot])

    admm_direction = support.admm_inverse @ overlap
    admm_pivot = jnp.where(adding, 1 + _ADMM_PENALTY, 0) - sign * jnp.vdot(admm_direction, overlap).real

    def updated(inverse: Array, direction: Array, pivot: Array) -> Array:
        change = jnp.outer(direction * (sign / pivot), direction.conj())
        return jnp.where(used & used[:, None], inverse + change, 0)

    return Support(
        slot=jnp.where(jnp.arange(len(atoms)) == index, jnp.where(adding, slot, -1), support.slot),
        members=members,
        atoms=held,
        inverse=updated(support.inverse, direction, pivot),
        admm_inverse=updated(support.admm_inverse, admm_direction + (here & adding), admm_pivot),
        novelty=support.novelty - squared(response) * (sign / pivot),
        x=jnp.where(used, support.x + length * direction, 0),
        residual=support.residual - length * image,
        correlation=support.correlation - length * response,
    )


def settle(support: Support, atoms: Atoms, y: Array, penalty: Penalty, wanted: Bool[Array, ""]) -> Support:
    """If `wanted`, solve (6.3.3) on the support by ADMM, unless x is already optimal there."""
    penalty = penalty.at(support.members)
    imbalance = jnp.where(support.used, penalty.imbalance(support.x, support.correlation[support.members]), 0)

    def solve() -> tuple[Array, Array, Array]:
        # `Matrix(atoms.T)` would transpose and measure the columns, which takes longer than the solve.
        columns = Matrix(jnp.where(support.used[:, None], support.atoms.conj(), 0)).H
        # Newton's step is the solution if it turns no sign, and a poor start if it does.
        x = support.x + support.inverse @ imbalance
        x = jnp.where(jnp.all((x * support.x.conj()).real >= 0), x, support.x)
        start = AdmmState(
            x, (x,), (columns.adjoint(y - columns(x)),), jnp.full(1, _ADMM_PENALTY, x.real.dtype)
        )
        x = admm(
            columns,
            y,
            penalty.slab(),
            start=start,
            update=jax.tree_util.Partial(_linear_step, support.admm_inverse),
            balance=False,
            max_steps=_ADMM_STEPS,
            tol=jnp.finfo(y.dtype).eps ** 0.5 / 10,
        ).value
        residual = y - columns(x)
        return x, residual, _correlate(atoms, residual)

    unsettled = energy(imbalance) > resolution(y) ** 2
    if penalty.nonnegative:
        unsettled |= jnp.any(support.x < 0)
    x, residual, correlation = jax.lax.cond(wanted & unsettled, solve, lambda: support[-3:])
    return support._replace(x=x, residual=residual, correlation=correlation)


def _correlate(atoms: Array, vector: Array) -> Array:
    return (atoms @ vector.conj()).conj()


def _linear_step(inverse: Array, rhs: Array, _penalties: Array, _previous: Array) -> Array:
    return inverse @ rhs
