"""One step of ADMM, with its residuals and the balancing of its penalties."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.loop import Info
from jaxsct.inverse.arrays import energy, norm, power, ratio, root, times
from jaxsct.inverse.potentials.convex import Ball
from jaxsct.inverse.solvers.misfit import Misfit
from jaxsct.inverse.solvers.splitting import Splitting

_PROGRESS, _GROWTH = 0.999, 1.3
_MOST_GROWTH = 100
_ROUNDING = 64
"""A residual of so many rounding errors has not stalled: it can fall no further."""
_SETTLING = 40
"""Sweeps for which the data's penalty stays put. Balancing would lower it while that still slows ADMM."""


class AdmmState(NamedTuple):
    """All that ADMM carries: x, and for each term its split u ≈ Lx, its multiplier α and its penalty μ."""

    x: Array
    splits: tuple[Array, ...]
    multipliers: tuple[Array, ...]
    penalties: Float[Array, " terms"]


class Carry(NamedTuple):
    """The state of the loop: that of ADMM, the steps taken and the residual after the last."""

    state: AdmmState
    steps: Int[Array, ""]
    residual: Float[Array, ""]

    @staticmethod
    def begin(state: AdmmState) -> "Carry":
        return Carry(state, jnp.int32(0), jnp.full((), jnp.inf, state.penalties.dtype))


class _Norms(NamedTuple):
    """Squared norms for each term, in the metric of the penalties."""

    primal: Array  # μ‖Lx − u‖²
    dual: Array  # μ‖change of u in one sweep‖²
    size: Array  # μ‖u‖², or for a ball μ‖u − centre‖²
    force: Array  # ‖α‖² / μ


def advance(state: AdmmState, problem: Splitting, relaxation: float, sweeps: int = 1) -> AdmmState:
    """Sweeps of u = prox(h + α/μ; 1/μ);  α += μ(h − u);  x = (AᴴA + Σ μLᴴL)⁻¹(Aᴴy + Σ Lᴴ(μu − α)).

    h = u + relaxation · (Lx − u) for a convex term. Any other would overshoot for ever, and has h = Lx.
    Between sweeps the target t = u + α/μ stands in for α, which saves a pass over each term's arrays.
    """
    terms, penalties = problem.terms, state.penalties

    def sweep(_: Array, moving: tuple[Array, list[Array], list[Array]]) -> tuple[Array, Any, Any]:
        x, splits, targets = moving[0], [], []
        for term, u, t, mu in zip(terms, *moving[1:], penalties, strict=True):
            targets.append(t + times(term.operator(x) - u, 1 + (relaxation - 1) * term.potential.convex))
            splits.append(term.potential.prox(targets[-1], 1 / mu))
        return problem.linear_step(splits, targets, penalties, x), splits, targets

    targets = [u + times(alpha, 1 / mu) for u, alpha, mu in zip(*state[1:], strict=True)]
    x, splits, targets = jax.lax.fori_loop(0, sweeps, sweep, (state.x, list(state.splits), targets))
    multipliers = tuple(times(t - u, mu) for u, t, mu in zip(splits, targets, penalties, strict=True))
    return AdmmState(x, tuple(splits), multipliers, penalties)


class AdmmStep(eqx.Module):
    """The step for `iterate`: some sweeps, then a look at the residuals."""

    relaxation: float
    balance: bool
    sweeps: int

    def __call__(self, carry: Carry, problem: Splitting) -> tuple[Carry, Info]:
        old, count, before = carry
        new = advance(old, problem.after(count * self.sweeps), self.relaxation, self.sweeps)
        norms = _norms(old, new, problem, self.sweeps)
        objective = problem.objective(new.x, new.splits, new.multipliers)
        convex = jnp.array([term.potential.convex for term in problem.terms])
        growth = new.penalties / problem.penalties
        residual = jnp.maximum(
            _residual(norms, jnp.where(convex, growth, 1)), _infeasibility(norms, new, problem)
        )
        if self.balance:
            change = _rebalancing(norms, count, growth, problem)
            # A non-convex term cycles if its penalty is too low, which shows as a residual that stalls.
            stalled = residual > jnp.maximum(
                _PROGRESS**self.sweeps * before, _ROUNDING * jnp.finfo(before.dtype).eps
            )
            change = jnp.where(convex, change, jnp.where(stalled, _GROWTH, 1))
            if isinstance(problem.terms[0].potential, Misfit):
                # Samples that no image can fit would drive up the penalty of a bounded term for ever.
                held = (count * self.sweeps < _SETTLING) | (problem.bound is not None)
                change = change.at[0].set(jnp.where(held, 1, change[0]))
            new = new._replace(penalties=new.penalties * change)
        return Carry(new, count + 1, jax.lax.stop_gradient(residual)), Info(objective, residual)


def _norms(old: AdmmState, new: AdmmState, problem: Splitting, sweeps: int) -> _Norms:
    rows = []
    for term, before, u, alpha, mu in zip(problem.terms, old.splits, *new[1:], strict=True):
        primal, dual = energy(term.operator(new.x) - u), energy(u - before) / sweeps**2
        size = energy(u - term.potential.centre if isinstance(term.potential, Ball) else u)
        rows.append([mu * primal, mu * dual, mu * size, energy(times(alpha, jax.lax.rsqrt(mu)))])
    norms = _Norms(*jnp.array(rows).T)
    if problem.origins is None:
        return norms
    # x is found as an offset from the origin, so it is no more exact than that, even where it is 0.
    rounding = (4 * jnp.finfo(new.x.dtype).eps) ** 2 * jnp.array([energy(each) for each in problem.origins])
    return norms._replace(primal=jnp.maximum(norms.primal - new.penalties * rounding, 0))


def _residual(norms: _Norms, growth: Float[Array, " terms"]) -> Float[Array, ""]:
    """How far the next sweep would move, relative to the multipliers or, if those vanish, to the splits.

    After the linear step, Lx − u is the residual of the whole fixed point, primal and dual alike. A penalty
    that has grown far beyond the usual one makes every move small beside its split, so that counts for less,
    and the move may even be lost to rounding.
    """
    size = jnp.sum(norms.size * jnp.minimum(_MOST_GROWTH / growth, 1) ** 2)
    lost = jnp.where(growth > _MOST_GROWTH, jnp.finfo(size.dtype).eps ** 2 * norms.size, 0)
    primal, force = jnp.sum(norms.primal + lost), jnp.sum(norms.force)
    return jnp.sqrt(ratio(primal, jnp.maximum(force, (size + force + primal) / 100)))


def _infeasibility(norms: _Norms, state: AdmmState, problem: Splitting) -> Float[Array, ""]:
    """How far x is from its split in each ball, beside the ball itself, which no iterate can inflate."""
    worst = jnp.zeros((), norms.primal.dtype)
    for term, primal, mu in zip(problem.terms, norms.primal, state.penalties, strict=True):
        if isinstance(ball := term.potential, Ball):
            reach = jnp.maximum(norm(ball.centre), ball.radius)
            worst = jnp.maximum(
                worst, ratio(jnp.sqrt(primal / mu), jnp.clip(300 * ball.radius, reach / 10, reach))
            )
    return worst


def _rebalancing(
    norms: _Norms, count: Int[Array, ""], growth: Array, problem: Splitting
) -> Float[Array, " terms"]:
    """Factors that move each penalty towards equal relative residuals (Wohlberg, 2017).

    Their bound tends to 1 fast enough for the penalties to converge, and with them ADMM.
    """
    scale = ratio(1.0, norms.size + norms.force)  # so that the products neither overflow nor vanish
    primal, dual = norms.primal * (norms.force * scale), norms.dual * (norms.size * scale)
    limit = 1 + 1 / (1 + (count / 30) ** 2)
    # A split that stays at 0 asks for ever more, even when 0 is the answer.
    stuck = jnp.where(growth < 10, limit, 1)
    change = jnp.clip(jnp.where(dual > 0, power(ratio(primal, dual), 0.125), stuck), 1 / limit, limit)
    change = jnp.where(primal > 0, change, 1)
    balls = np.array([isinstance(term.potential, Ball) for term in problem.terms])
    if balls.any():
        # A ball's split hardly moves, so its dual residual says nothing. It acts as a quadratic of the weight
        # ‖α‖ / radius, and its penalty follows that, as far as rounding allows beside the other penalties.
        others = 1.0 if balls.all() or problem.data is not None else jnp.max(growth[~balls])
        wanted = jnp.where(norms.size > 0, growth * root(ratio(norms.force, norms.size)), jnp.inf)
        wanted = jnp.clip(wanted, others / 10, others * 1000)
        change = jnp.where(balls, jnp.clip(jnp.sqrt(wanted / growth), 1 / limit, limit), change)
    return change.astype(primal.dtype)
