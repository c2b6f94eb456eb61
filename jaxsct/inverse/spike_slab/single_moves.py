"""AADMM on a matrix: each step adds one coefficient to the support or removes one."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact, Int

from jaxsct.core.loop import Info, Result, Status, iterate
from jaxsct.inverse.arrays import select
from jaxsct.inverse.spike_slab.move_costs import can_join, replacement_costs, toggle_costs
from jaxsct.inverse.spike_slab.objective import Penalty, argmin, rounding_error
from jaxsct.inverse.spike_slab.support import Atoms, Support, settle, toggle

Data = tuple[Atoms, Inexact[Array, " measurements"], Penalty]


class _Best(NamedTuple):
    objective: Float[Array, ""]
    x: Inexact[Array, " coefficients"]
    over_capacity: Bool[Array, ""]
    """Whether it fills every slot, and another coefficient would improve it."""


class _Walk(NamedTuple):
    """A swap or a restart first goes uphill, so the walk is kept apart from the best fit that it has met."""

    support: Support
    objective: Float[Array, ""]
    record: Float[Array, ""]
    """The lowest objective since the last restart."""
    queued: Bool[Array, " coefficients"]
    """What must be added before the descent begins."""
    spent: Int[Array, " coefficients"]
    """+1 or −1 where adding or removing has gone uphill since the record: it is not tried again."""
    restarts: Int[Array, ""]
    best: _Best

    @classmethod
    def begin(cls, data: Data, capacity: int, queued: Bool[Array, " coefficients"]) -> "_Walk":
        atoms, y, penalty = data
        support = Support.empty(atoms, y, capacity)
        objective = support.objective(penalty)
        best = _Best(objective, support.signal, jnp.array(False))
        return cls(support, objective, objective, queued, jnp.zeros(len(atoms), int), jnp.array(0), best)


class _Move(eqx.Module):
    exact: bool
    draws: Float[Array, "restarts coefficients"]

    def __call__(self, walk: _Walk, data: Data) -> tuple[_Walk, Info]:
        walk, index, moving = self._choose(walk, data)
        walk = _moved(walk, data, index, moving)
        going = moving | (walk.restarts < len(self.draws))
        if len(self.draws):
            walk = select(moving, walk, self._restarted(walk, data))
        return walk, Info(walk.best.objective, done=~going)

    def _choose(self, walk: _Walk, data: Data) -> tuple[_Walk, Int[Array, ""], Bool[Array, ""]]:
        """The best move, and whether it is worth making."""
        (atoms, _, penalty), support, worthwhile = data, walk.support, -rounding_error(walk.objective)
        costs = toggle_costs(support, penalty, self.exact)
        blocked = (support.slot < 0) & support.used.all()
        over_capacity = (walk.objective <= walk.best.objective - worthwhile) & jnp.any(
            blocked & (costs < worthwhile)
        )
        spent = (walk.spent == jnp.where(support.slot < 0, 1, -1)) & (costs > -jnp.inf)
        costs = jnp.where(blocked | spent, jnp.inf, costs)
        queued = walk.queued & (costs < jnp.inf)
        index = argmin(jnp.where(queued, -jnp.inf, costs))
        move = index, queued[index] | (costs[index] < worthwhile)

        def swap() -> tuple[Int[Array, ""], Bool[Array, ""]]:
            """The member to remove. The next step then adds its replacement by itself."""
            swaps = costs[support.members] + replacement_costs(support, atoms, penalty)
            swaps = jnp.where(support.used, swaps, jnp.inf)
            return support.members[jnp.argmin(swaps)].astype(index.dtype), swaps.min() < worthwhile

        best = walk.best._replace(over_capacity=walk.best.over_capacity | over_capacity)
        walk = walk._replace(queued=queued, best=best)
        index, moving = jax.lax.cond(move[1], lambda: move, swap) if self.exact else move
        return walk, index, moving

    def _restarted(self, walk: _Walk, data: Data) -> _Walk:
        """From about half of the best support and as many other columns, with fresh inverses."""
        kept = walk.best.x != 0
        chance = jnp.where(kept, 0.5, (kept.sum() / 2 + 1) / (~kept).sum())
        fresh = _Walk.begin(data, len(walk.support.x), self.draws[walk.restarts] < chance)
        return fresh._replace(restarts=walk.restarts + 1, best=walk.best)


def search(
    data: Data,
    start: Bool[Array, " coefficients"],
    *,
    capacity: int,
    exact: bool,
    restarts: int,
    max_steps: int,
) -> Result[Inexact[Array, " coefficients"]]:
    """Descend from the support `start`. The history is the objective of the best fit so far."""
    step = _Move(exact, jnp.asarray(np.random.default_rng(0).random((restarts, len(start)))))
    result = iterate(step, _Walk.begin(data, capacity, start), data, max_steps=max_steps)
    best = result.value.best
    status = jnp.where(
        best.over_capacity & (capacity < min(data[0].shape)), Status.OVER_CAPACITY, result.status
    )
    return Result(best.x, status, result.steps, result.history)


def _moved(walk: _Walk, data: Data, index: Int[Array, ""], counts: Bool[Array, ""]) -> _Walk:
    """A move that does not count ends the descent. Making it anyway spares each step a copy of the state."""
    atoms, y, penalty = data
    chosen = jnp.arange(len(atoms)) == index
    support = toggle(walk.support, atoms, penalty, index)
    # While the queue is being added, the fit decides nothing, so it need not be exact.
    waiting = jnp.any(walk.queued & ~chosen & can_join(support.novelty)) & ~support.used.all()
    support = settle(support, atoms, y, penalty, counts & ~waiting)
    objective, margin = support.objective(penalty), rounding_error(walk.objective)
    complete = counts & ~waiting & jnp.all((support.x != 0) == support.used)
    record = walk.queued[index] | (complete & (objective < walk.record - margin))
    # One that left because it was 0 is barred from coming back, as nothing can bar its leaving.
    direction = jnp.where(walk.support.signal == 0, 1, -1)
    spent = jnp.where(chosen & (objective > walk.objective - margin), direction, walk.spent)
    better = complete & (objective < walk.best.objective - rounding_error(objective))
    return walk._replace(
        support=support,
        objective=objective,
        record=jnp.where(record, objective, walk.record),
        queued=walk.queued & ~chosen,
        spent=jnp.where(record, 0, spent),
        best=select(better, _Best(objective, support.signal, jnp.array(False)), walk.best),
    )
