"""AADMM on an operator: each step makes many changes to the support, and needs only A and Aᴴ."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, Int, ScalarLike

from jaxsct.core.loop import Info, Result, iterate
from jaxsct.inverse.arrays import select, squared, times
from jaxsct.inverse.operators.base import Identity, Mask, Operator
from jaxsct.inverse.operators.diagonal import Diagonal
from jaxsct.inverse.solvers.admm_step import AdmmState, advance
from jaxsct.inverse.solvers.linear_steps import NormalEquations
from jaxsct.inverse.solvers.splitting import Splitting
from jaxsct.inverse.spike_slab.objective import Penalty, Problem, rounding_error
from jaxsct.inverse.spike_slab.parameters import Prior, real_parts

_BOLDEST = 0.25
_PATIENCE = 4
_SWEEPS, _CG_STEPS, _ADMM_PENALTY = 2, 3, 0.05


class _Fit(NamedTuple):
    x: Inexact[Array, " *shape"]
    residual: Any
    correlation: Inexact[Array, " *shape"]

    @classmethod
    def of(cls, x: Array, problem: Problem) -> "_Fit":
        residual = problem.residual(x)
        return cls(x, residual, problem.operator.adjoint(residual))

    def gains(self, penalty: Penalty) -> Float[Array, " *shape"]:
        """What each coefficient saves, before γ, if it alone is set at its best value and not at 0."""
        return squared(penalty.pull(self.x + self.correlation))

    def refit(self, support: Bool[Array, " *shape"], problem: Problem, sweeps: ArrayLike = _SWEEPS) -> "_Fit":
        """A few sweeps of ADMM on (6.3.3). Later steps carry on from there, so it need not converge.

        Each use of the operator compiles by itself, so one pass more of the loop finds the last residual.
        """
        x, slab = jnp.where(support, self.x, 0), problem.penalty.slab()
        force = jnp.where(support, self.correlation - problem.penalty.imbalance(x, self.correlation), 0)
        first = AdmmState(x, (x,), (force,), jnp.full(1, _ADMM_PENALTY, x.real.dtype))

        def sweep(left: Array, carry: tuple[AdmmState, _Fit]) -> tuple[AdmmState, _Fit]:
            state, last = carry[0], left == 0
            # A sweep ends with its linear step, so the sparse x is one prox further.
            target = state.x + times(state.multipliers[0], 1 / _ADMM_PENALTY)
            sparse = jnp.where(support, slab.potential.prox(target, 1 / _ADMM_PENALTY), 0)
            fit = _Fit.of(jnp.where(last, sparse, state.x), problem)
            step = _LinearStep(problem.operator, support, fit.correlation, jnp.where(last, 0, _CG_STEPS))
            return advance(state, Splitting((slab,), step, first.penalties), 1.0), fit

        return jax.lax.fori_loop(-jnp.asarray(sweeps), 1, sweep, (first, self))[1]


class _LinearStep(eqx.Module):
    """Conjugate gradients on (A_SᴴA_S + μI) x = A_Sᴴy + pull, from the previous x."""

    operator: Operator
    support: Bool[Array, " *shape"]
    correlation: Inexact[Array, " *shape"]
    """Aᴴ(y − Ax) at the previous x."""
    steps: Int[Array, ""]

    def __call__(self, pull: Array, penalties: Array, previous: Array) -> Array:
        operators = self.operator @ Mask(self.support), Identity()
        system = NormalEquations(operators, [Diagonal(1.0)] * 2, jnp.append(1, penalties))
        gap = self.support * self.correlation + pull - penalties[0] * previous
        return system.run(previous, gap, self.steps).x


class _Descent(NamedTuple):
    fit: _Fit
    share: Float[Array, ""]
    begun: Bool[Array, ""]
    """An uncounted first step only finds the start's residual, which spares compiling the operator again."""


def bulk_search(problem: Problem, start: Array, *, max_steps: int, tol: ScalarLike) -> Result[Array]:
    """Descend from the signal `start` until a step gains less than `tol` of the objective."""
    residual = jax.tree.map(jnp.zeros_like, jax.eval_shape(problem.residual, start))
    blank = _Fit(start, residual, jnp.zeros_like(start))
    state = _Descent(blank, jnp.array(_BOLDEST, float), jnp.array(False))
    result = iterate(_descend, state, problem, max_steps=max_steps + 1, tol=tol)
    return Result(result.value.fit.x, result.status, result.steps - 1, result.history[1:])


def _descend(state: _Descent, problem: Problem) -> tuple[_Descent, Info]:
    """Make each move that saves at least a `share` of what the best of its kind does.

    The paper's bounds hold for one move alone. If together the moves go uphill, they are undone and the
    share rises, at last to 1.
    """
    (fit, share, begun), penalty = state, problem.penalty
    inside = fit.x != 0
    savings = jnp.where(inside, -1, 1) * (fit.gains(penalty) - penalty.gamma)
    best = jnp.where(inside, *(jnp.max(savings, where=side, initial=0) for side in (inside, ~inside)))
    moves = begun & (savings > 0) & (savings >= share * best)
    trial = fit.refit(inside ^ moves, problem, begun * _SWEEPS)
    before, after = (penalty.objective(each.x, each.residual) for each in (fit, trial))
    before = jnp.where(begun, before, jnp.inf)
    better = ~begun | (after < before - rounding_error(before))
    progress = jnp.where(better, (before - after) / after, jnp.inf)
    stuck = ~better & (~moves.any() | (share == 1))
    share = jnp.where(better, jnp.maximum(share / 2, _BOLDEST), jnp.minimum(2 * share, 1))
    state = _Descent(select(better, trial, fit), share, jnp.array(True))
    return state, Info(jnp.where(better, after, before), progress, done=stuck)


class _Path(NamedTuple):
    fit: _Fit
    deviance: Float[Array, ""]
    best: Inexact[Array, " *shape"]
    idle: Int[Array, ""]


def likeliest_in_bulk(operator: Operator, y: Any, prior: Prior) -> Inexact[Array, " *shape"]:
    """The likeliest of ever larger least-squares fits, each of which takes its γ from the one before."""
    back = operator.adjoint(y)
    empty = jnp.zeros_like(back)
    path = _Path(_Fit(empty, y, back), prior.deviance(empty, y, jnp.zeros(())), empty, jnp.array(0))
    problem = Problem(operator, y, Penalty.free(empty, prior.nonnegative))
    return iterate(_grow, path, (problem, prior), max_steps=200).value.best


def _grow(path: _Path, data: tuple[Problem, Prior]) -> tuple[_Path, Info]:
    (problem, prior), fit = data, path.fit
    gains, inside = fit.gains(problem.penalty), fit.x != 0
    gamma = prior.penalty(prior.fill(fit.x, fit.residual), fit.x).gamma
    # The path must go on where no addition pays yet: the σ of an incomplete fit is too high.
    best = jnp.max(gains, where=~inside, initial=0)
    entry = jnp.clip(gamma, _BOLDEST * best, 0.7 * best)
    fit = fit.refit(gains > jnp.where(inside, jnp.minimum(gamma, entry), entry), problem)
    # log det A_SᴴA_S as for a random matrix: Σ log(1 − j/m) over j < k.
    rows = prior.measured / real_parts(fit.x)
    load = jnp.minimum(jnp.count_nonzero(fit.x) / rows, 0.99)
    deviance = prior.deviance(fit.x, fit.residual, -rows * (load + (1 - load) * jnp.log1p(-load)))
    likelier = (deviance < path.deviance) & (load < 7 / 8)
    idle = jnp.where(deviance < path.deviance - 1, 0, path.idle + 1)
    deviance, x = select(likelier, (deviance, fit.x), (path.deviance, path.best))
    return _Path(fit, deviance, x, idle), Info(deviance, done=(idle >= _PATIENCE) | (load >= 7 / 8))
