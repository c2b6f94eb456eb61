"""A recursion along one long sequence, run on many stretches of it side by side.

The sequence is cut into lanes, whatever its chains' lengths. Each lane needs the message that the
lane before it ends with. A Markov chain forgets its past, so a short run over the end of each lane
nearly always finds that message; full passes repeat until every lane began with the very message that
its neighbour ended with. After j passes the first j lanes are right, so the result is always exact.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree, Shaped

from jaxsct.core.blocks import BlockStep, RunningSum, pad_rows, scan_blocks, step_shapes
from jaxsct.core.loop import Info, iterate

_SHORTEST_LANE = 256
_WARM_UP_STEPS = 96


def lane_count(voxels: int, most: int) -> int:
    return min(most, 1 << max(voxels // _SHORTEST_LANE, 1).bit_length() - 1)


def to_lanes(
    rows: Shaped[Array, "voxels *rest"], lanes: int, fill: Any = 0
) -> Shaped[Array, "steps *rest lanes"]:
    steps = -(-len(rows) // lanes)
    return jnp.moveaxis(pad_rows(rows, lanes * steps, fill).reshape(lanes, steps, *rows.shape[1:]), 0, -1)


def from_lanes(array: Shaped[Array, "steps *rest lanes"], voxels: int) -> Shaped[Array, "voxels *rest"]:
    return jnp.moveaxis(array, -1, 0).reshape(-1, *array.shape[1:-1])[:voxels]


def scan_lanes(
    step: BlockStep, guess: Shaped[Array, "*message lanes"], inputs: PyTree, *, reverse: bool = False
) -> tuple[PyTree, PyTree]:
    """`scan_blocks` as if the lanes ran one after another: the sum of the terms, and the outputs.

    `step` must ignore its message at the first voxel (or in reverse, the last) of the sequence.
    """
    steps, lanes = len(jax.tree.leaves(inputs)[0]), guess.shape[-1]
    if lanes == 1:
        return scan_blocks(step, guess, inputs, reverse=reverse)[1:]
    _, term, output = step_shapes(step, guess, inputs)
    outputs = jax.tree.map(lambda like: jnp.zeros((steps, *like.shape), like.dtype), output)

    def advance(done: Array, state: tuple[Array, RunningSum, PyTree]) -> tuple[Array, RunningSum, PyTree]:
        index = steps - 1 - done if reverse else done
        message, term, output = step(state[0], jax.tree.map(lambda array: array[index], inputs))
        outputs = jax.tree.map(lambda old, new: old.at[index].set(new), state[2], output)
        return message, state[1].add(term), outputs

    def one_pass(state: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], Info]:
        first, incoming, _, outputs = state
        outgoing, running, outputs = jax.lax.fori_loop(first, steps, advance, (incoming, zero, outputs))
        handed = jnp.roll(outgoing, -1 if reverse else 1, axis=-1)
        change = (jnp.abs(handed - incoming) / (1 + jnp.abs(handed))).max()
        settled = (first == 0) & (change < 100 * jnp.finfo(change.dtype).eps)
        return (jnp.zeros_like(first), handed, running, outputs), Info(change, done=settled)

    zero = RunningSum.zeros_like(term)
    start = jnp.array(steps - _WARM_UP_STEPS), guess, zero, outputs
    _, _, running, outputs = iterate(one_pass, start, None, max_steps=lanes + 2).value
    return running.total, outputs
