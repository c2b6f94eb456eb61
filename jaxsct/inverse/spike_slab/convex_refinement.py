"""Iterative convex refinement (Mousavi, Monga and Tran, 2015), the baseline of AADMM."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact, Int, ScalarLike

from jaxsct.core.loop import Info, Result, iterate
from jaxsct.inverse.arrays import energy
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.solvers.admm import admm
from jaxsct.inverse.solvers.admm_step import AdmmState
from jaxsct.inverse.solvers.splitting import Update, split
from jaxsct.inverse.spike_slab.objective import Problem

_PROHIBITIVE = 4.0
"""No correlation of unit vectors can overcome a λ above 2."""


class _State(NamedTuple):
    x: Inexact[Array, " *shape"]
    mean: Inexact[Array, " *shape"]
    steps: Int[Array, ""]
    settled: Bool[Array, ""]
    solver: AdmmState | None


class _Refine(eqx.Module):
    """Minimise ‖y − Ax‖² + Σ (λ + γ / |μ|)|x|, where μ is the mean of the iterates so far.

    Once they have settled, or the steps run out, a last step solves (6.3.3) on the support, to undo the
    extra shrinkage.
    """

    update: Update | None
    tol: Float[Array, ""]
    max_steps: int

    def __call__(self, state: _State, problem: Problem) -> tuple[_State, Info]:
        penalty, last = problem.penalty, state.settled | (state.steps == max(self.max_steps - 1, 1))
        extra = jnp.minimum(penalty.gamma / (jnp.abs(state.mean) + 1e-30), _PROHIBITIVE)
        extra = jnp.where(last, _PROHIBITIVE * (state.x == 0), extra)
        term = dataclasses.replace(penalty, lam=penalty.lam + extra).slab()
        solved = admm(
            *problem[:2],
            term,
            start=state.solver,
            update=self.update,
            sweeps=5,
            max_steps=400,
            tol=self.tol / 10,
        )
        x, count = solved.value, state.steps + 1
        settled = energy(x - state.x) <= self.tol**2 * energy(x)
        info = Info(penalty.objective(x, problem.residual(x)), done=state.settled)
        return _State(x, state.mean + (x - state.mean) / count, count, settled, solved.state), info


def factorise(problem: Problem) -> Update | None:
    """For a matrix, the linear step of ADMM from one SVD, which serves every step and every signal."""
    operator, y, penalty = problem
    return split(operator, y, [penalty.slab()], None, 0).update if isinstance(operator, Matrix) else None


def refine(problem: Problem, update: Update | None, tol: ScalarLike, *, max_steps: int) -> Result[Array]:
    """Start from μ = Aᴴy, and stop when a step changes x by less than `tol` of its length."""
    operator, y, penalty = problem
    back = operator.adjoint(y)
    step = _Refine(update, jnp.asarray(tol), max_steps)
    state = _State(jnp.zeros_like(back), back, jnp.array(0), jnp.array(False), None)
    cold = admm(operator, y, penalty.slab(), update=update, max_steps=1).state
    result = iterate(step, state._replace(solver=cold), problem, max_steps=max_steps)
    return result.with_value(result.value.x)
