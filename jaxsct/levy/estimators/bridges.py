"""The posterior of a Lévy process at a missing sample, between what is known before and after it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsct.levy.estimators.transitions import Transitions, convolve

POOLS = 16
"""From afar, a window counts as this many points; its own number is a multiple."""
_OUTER_CELLS = 64


class Side(NamedTuple):
    """What the samples on one side say about the nearest of them that was observed."""

    message: Float[Array, " points"]
    centre: Float[Array, ""]
    """The middle of its window, in cells."""
    duration: Int[Array, ""]
    exists: Bool[Array, ""]


def bridge(
    transitions: Transitions, before: Side, after: Side
) -> tuple[Float[Array, " cells+1"], Float[Array, " cells"]]:
    """The edges of some cells, and the posterior probability of each.

    The value may have stayed near either neighbour, however far apart they are, or lie anywhere else. So
    there are lattice windows at both, and around and between them cells that grow geometrically.
    """
    points, half = len(before.message), len(before.message) / 2
    frames = transitions.frame(before.duration), transitions.frame(after.duration)
    ends = jnp.round(jnp.stack([before.centre + frames[0].centre, after.centre - frames[1].centre]))
    low, high = ends.min(), ends.max()
    reach = half + 30 * jnp.maximum(frames[0].width, frames[1].width)
    outward, inward = _growing(half, reach), _growing(half, jnp.maximum((high - low) / 2, half))
    window = jnp.arange(points + 1) - half
    parts = [
        low - outward[::-1],
        low + window,
        low + inward,
        high - inward[::-1],
        high + window,
        high + outward,
    ]
    parts = [part if index < 3 else jnp.maximum(part, low + half) for index, part in enumerate(parts)]
    # Like parts and the two sides are batched, as each copy of a table look-up is slow to compile.
    sides, signs = jax.tree.map(lambda *both: jnp.stack(both), before, after), jnp.array([1, -1])
    outer = jnp.stack([parts[index] for index in (0, 2, 3, 5)])

    def carried(side: Side, sign: Array) -> Array:
        on = jax.vmap(_on_lattice, (None, None, None, 0))(transitions, side, sign, jnp.stack([low, high]))
        off = _off_lattice(transitions, side, sign, (outer[:, 1:] + outer[:, :-1]) / 2 - 0.5)
        return jnp.where(side.exists, jnp.concatenate([off[0], on[0], off[1], off[2], on[1], off[3]]), 0)

    logs = jax.vmap(carried)(sides, signs).sum(axis=0)
    edges = jnp.concatenate([parts[0][:1], *(part[1:] for part in parts)]) - 0.5
    widths = jnp.diff(edges)
    return edges, jax.nn.softmax(logs + jnp.log(widths.clip(1e-30)), where=widths > 0)


def _growing(start: float, end: Float[Array, ""]) -> Float[Array, " edges"]:
    return start * (end / start) ** np.linspace(0, 1, _OUTER_CELLS + 1)


def _on_lattice(
    transitions: Transitions, side: Side, sign: Array, centre: Float[Array, ""]
) -> Float[Array, " points"]:
    """The side's message, carried forwards (`sign` 1) or backwards to the window around `centre`."""
    logs = transitions.log_kernel(side.duration, sign * (centre - side.centre), len(side.message), sign)
    return jnp.log(convolve(jnp.exp(logs - logs.max()), side.message).clip(1e-36)) + logs.max()


def _off_lattice(
    transitions: Transitions, side: Side, sign: Array, x: Float[Array, "*cells"]
) -> Float[Array, "*cells"]:
    """From this far, a few pooled points stand for a window."""
    weights = side.message.reshape(POOLS, -1) + 1e-30
    places = jnp.arange(len(side.message)).reshape(POOLS, -1) - len(side.message) // 2
    pooled = jnp.average(places, axis=1, weights=weights)
    logs = transitions.log_density(side.duration, sign * (x[..., None] - side.centre - pooled))
    return jax.nn.logsumexp(logs + jnp.log(weights.sum(axis=1)), axis=-1)
