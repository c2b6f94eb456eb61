"""A prior made of the user's own terms, with the one free weight that `restore` chooses."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.inverse.imaging.problem import Problem
from jaxsct.inverse.potentials.base import Pointwise, Potential, Term
from jaxsct.inverse.potentials.convex import Ball, NonNegative
from jaxsct.inverse.potentials.nonconvex import SpikeSlab


class OwnPrior(eqx.Module):
    own: tuple[Term, ...]

    @property
    def convex(self) -> bool:
        return all(term.potential.convex is True for term in self.own)

    def terms(self, problem: Problem, weight: ArrayLike) -> list[Term]:
        return [Term(term.operator, _weighted(term.potential, jnp.asarray(weight))) for term in self.own]


def _weighted(potential: Potential, weight: Array) -> Potential:
    if isinstance(potential, NonNegative | Ball):  # no weight changes them, and solvers look for their type
        return potential
    if isinstance(potential, SpikeSlab):
        potential = eqx.tree_at(lambda own: own.spike, potential, potential.spike * weight)
    if isinstance(potential, Pointwise):  # which ADMM knows how to start
        return eqx.tree_at(lambda own: own.weight, potential, potential.weight * weight)
    return _Weighted(potential, weight)


class _Weighted(Potential):
    potential: Potential
    weight: Float[Array, ""]

    def value(self, u: Array) -> Float[Array, ""]:
        return self.weight * self.potential.value(u)

    def prox(self, v: Array, step: ArrayLike) -> Array:
        return self.potential.prox(v, self.weight * step)

    @property
    def convex(self) -> bool | Array:
        return self.potential.convex
