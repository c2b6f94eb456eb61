"""The objective (6.3.2), ‖y − Ax‖² + Σ λᵢ|xᵢ| + Σ ωᵢγᵢ, in the units that the solvers work in."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int

from jaxsct.core.implicit import differentiable_fixed_point
from jaxsct.inverse.arrays import energy, ratio, root, squared, times
from jaxsct.inverse.operators.base import Identity, Mask, Operator
from jaxsct.inverse.operators.diagonal import Diagonal
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.potentials.convex import Laplace
from jaxsct.inverse.solvers.linear_steps import IterativeSolve


class Penalty(eqx.Module):
    """λ and γ of each coefficient.

    Where γ < 0, ω = 1 is best whatever x is. That is a constant, so solvers see such a γ as 0.
    """

    lam: Float[Array, " *shape"]
    gamma: Float[Array, " *shape"]
    nonnegative: bool = eqx.field(static=True, default=False)

    @staticmethod
    def free(like: Array, nonnegative: bool) -> "Penalty":
        """That of a least-squares fit."""
        return Penalty(jnp.zeros_like(like.real), jnp.zeros_like(like.real), nonnegative)

    def at(self, index: Array) -> "Penalty":
        return Penalty(self.lam[index], self.gamma[index], self.nonnegative)

    def objective(self, x: Inexact[Array, " *shape"], residual: Any) -> Float[Array, ""]:
        return energy(residual) + jnp.sum(self.lam * jnp.abs(x) + jnp.where(x != 0, self.gamma, 0))

    def pull(self, correlation: Inexact[Array, " *shape"]) -> Inexact[Array, " *shape"]:
        """What is left of Aᴴ(y − Ax) to pull a zero coefficient up, once λ/2 has been paid."""
        return self.slab().potential.prox(correlation, 1.0)

    def imbalance(self, x: Array, correlation: Array) -> Inexact[Array, " *shape"]:
        """Minus half the objective's slope. It vanishes on the support when x solves (6.3.3)."""
        direction = 1 if self.nonnegative else times(x, ratio(1.0, jnp.abs(x)))
        return jnp.where(x != 0, correlation - self.lam / 2 * direction, self.pull(correlation))

    def slab(self) -> Term:
        """The ℓ1 term for `admm`, whose objective is half of ours."""
        return Term(Identity(), (_PositiveLaplace if self.nonnegative else Laplace)(self.lam / 2))


class Problem(NamedTuple):
    """y and every column of the operator have length 1, or are 0."""

    operator: Operator
    y: Any
    penalty: Penalty

    def residual(self, x: Array) -> Any:
        return jax.tree.map(jnp.subtract, self.y, self.operator(x))

    def is_settled(self, x: Array, slack: float) -> Bool[Array, ""]:
        """Whether the coefficients without a spike, in which the objective is convex, are at their optimum.

        A search can stall short of that once its support spans all the measurements.
        """
        imbalance = jnp.abs(self.penalty.imbalance(x, self.operator.adjoint(self.residual(x))))
        allowed = slack * (self.penalty.lam / 300 + 2 * resolution(x))
        return ~jnp.any((self.penalty.gamma == 0) & (imbalance > allowed))

    def differentiable(self, x: Array) -> Array:
        """x, which is optimal on its support, with the derivatives that it has while that support holds."""
        return differentiable_fixed_point(_refit, x, self, max_steps=200, tol=jnp.asarray(resolution(x)))


def _refit(x: Array, problem: Problem) -> Array:
    """A step of reweighted least squares on the support of x."""
    support = Mask(x != 0)
    ridge = jnp.where(x != 0, ratio(problem.penalty.lam / 2, root(squared(x))), 1)
    solve = IterativeSolve(
        (problem.operator @ support, Mask(root(ridge))), (Diagonal(1.0), Diagonal(ridge)), 20
    )
    return solve(support(problem.operator.adjoint(problem.y)), jnp.ones(2, ridge.dtype), x)


def resolution(like: Array) -> float:
    """The least change in a y of length 1 that is not rounding."""
    return 30 * float(jnp.finfo(like.dtype).eps)


def rounding_error(objective: Float[Array, ""]) -> Float[Array, ""]:
    """Changes of the objective below this are rounding."""
    return resolution(objective) * (objective / 10 + resolution(objective))


def argmin(costs: Float[Array, " moves"]) -> Int[Array, ""]:
    """`argmin` by two plain reductions, which a CPU runs several times faster than XLA's paired one."""
    return jnp.where(costs > costs.min(), len(costs), jnp.arange(len(costs))).min()


class _PositiveLaplace(Laplace):
    def prox(self, v: Array, step: ArrayLike) -> Array:
        return jnp.maximum(v - step * self.weight, 0)
