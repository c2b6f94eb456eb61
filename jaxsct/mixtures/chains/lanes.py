"""A recursion along one long sequence, run on many stretches of it side by side.

The sequence is cut into lanes, whatever its chains' lengths. Each lane needs the message that the
lane before it ends with. A Markov chain forgets its past, so a short run over the end of each lane
nearly always finds that message; full passes repeat until every lane began with the very message that
its neighbour ended with. A chain that does not forget gets its messages from one run along all of it.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree, Shaped

from jaxsct.core.blocks import BlockStep, RunningSum, pad_rows, scan_blocks, step_shapes
from jaxsct.core.implicit import differentiable_fixed_point
from jaxsct.core.loop import Info, iterate

_SHORTEST_LANE = 256
_WARM_UP_STEPS = 96
_MOST_PASSES = 18
"""One run along the whole sequence costs about as much."""


def lane_count(voxels: int, most: int) -> int:
    return min(most, 1 << max(voxels // _SHORTEST_LANE, 1).bit_length() - 1)


def to_lanes(rows: Shaped[Array, "voxels *rest"], lanes: int) -> Shaped[Array, "steps *rest lanes"]:
    steps = -(-len(rows) // lanes)
    return jnp.moveaxis(pad_rows(rows, lanes * steps).reshape(lanes, steps, *rows.shape[1:]), 0, -1)


def from_lanes(array: Shaped[Array, "steps *rest lanes"], voxels: int) -> Shaped[Array, "voxels *rest"]:
    return jnp.moveaxis(array, -1, 0).reshape(-1, *array.shape[1:-1])[:voxels]


def scan_lanes(
    step: BlockStep, guess: Shaped[Array, "*message lanes"], inputs: PyTree, *, reverse: bool = False
) -> tuple[PyTree, PyTree]:
    """`scan_blocks` as if the lanes ran one after another: the sum of the terms, and the outputs.

    `step` must ignore its message at the first voxel (or in reverse, the last) of the sequence. Messages
    are compared to within the rounding of their own size, or of the `guess` if that is larger.
    """
    lanes = guess.shape[-1]
    if lanes == 1:
        return _one_pass(step, guess, inputs, reverse)[1:]

    def converted(width: int) -> Any:
        example = jax.eval_shape(lambda: (guess[..., :width], _read(inputs, 0, 0, width)))
        return eqx.filter_closure_convert(step, *example)

    alone = converted(1) if lanes >= _MOST_PASSES else None
    return _settled((converted(lanes), inputs), alone, guess, reverse=reverse)[1:]


def _read(inputs: PyTree, index: Array | int, first_lane: Array | int, width: int) -> PyTree:
    def read(leaf: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False, allow_negative_indices=False)
        return jax.lax.dynamic_slice_in_dim(row, first_lane, width, -1)

    return jax.tree.map(read, inputs)


def _one_pass(step: BlockStep, incoming: Array, inputs: PyTree, reverse: bool) -> tuple[Array, Any, Any]:
    """A pass that JAX can differentiate: what each lane is handed by its neighbour, the sum, the outputs."""
    outgoing, total, outputs = scan_blocks(step, incoming, inputs, reverse=reverse)
    return jnp.roll(outgoing, -1 if reverse else 1, axis=-1), total, outputs


@eqx.filter_custom_jvp
def _settled(
    recursion: tuple[BlockStep, PyTree], alone: BlockStep | None, guess: Array, *, reverse: bool
) -> tuple[Array, PyTree, PyTree]:
    """The messages with which the lanes begin, the sum and the outputs. `alone` is the step of one lane."""
    step, inputs = recursion
    steps, lanes = len(jax.tree.leaves(inputs)[0]), guess.shape[-1]
    _, term, output = step_shapes(step, guess, inputs)

    def advance(done: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        index = steps - 1 - done if reverse else done
        message, term, output = step(state[0], _read(inputs, index, 0, lanes))
        keep = functools.partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return message, state[1].add(term), jax.tree.map(keep, state[2], output)

    def next_pass(state: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], Info]:
        passes, incoming, _, outputs = state
        if alone is not None:
            incoming = _in_turn(alone, incoming, inputs, passes == _MOST_PASSES, reverse)
        first = jnp.where(passes == 0, steps - _WARM_UP_STEPS, 0)
        outgoing, running, outputs = jax.lax.fori_loop(first, steps, advance, (incoming, zero, outputs))
        handed = jnp.roll(outgoing, -1 if reverse else 1, axis=-1)
        rounding = 100 * jnp.finfo(jnp.result_type(guess, 1.0)).eps * (jnp.abs(guess) + jnp.abs(handed))
        excess = (jnp.abs(handed - incoming) - rounding).max()
        return (passes + 1, handed, running, outputs), Info(excess, done=(passes > 0) & (excess <= 0))

    zero = RunningSum.zeros_like(term)
    empty = jax.tree.map(lambda like: jnp.zeros((steps, *like.shape), like.dtype), output)
    start = jnp.zeros((), jnp.int32), guess, zero, empty
    _, incoming, running, outputs = iterate(next_pass, start, None, max_steps=_MOST_PASSES + 1).value
    return incoming, running.total, outputs


def _in_turn(step: BlockStep, incoming: Array, inputs: PyTree, wanted: Array, reverse: bool) -> Array:
    """If `wanted`, the exact messages, by running one lane after another."""
    steps, lanes = len(jax.tree.leaves(inputs)[0]), incoming.shape[-1]

    def run_lane(done: Array, incoming: Array) -> Array:
        lane = lanes - 1 - done if reverse else done

        def advance(done: Array, message: Array) -> Array:
            return step(message, _read(inputs, steps - 1 - done if reverse else done, lane, 1))[0]

        message = jax.lax.fori_loop(0, steps, advance, incoming[..., lane, None])
        return incoming.at[..., lane + (-1 if reverse else 1)].set(message[..., 0])

    # Not a `cond`, which under `vmap` would always run.
    return jax.lax.fori_loop(0, wanted * (lanes - 1), run_lane, incoming)


@_settled.def_jvp
def _settled_tangent(primals: Any, tangents: Any, *, reverse: bool) -> tuple[Any, Any]:
    """The messages are a fixed point of a pass, so the implicit function theorem gives their derivative."""
    messages = _settled(*primals, reverse=reverse)[0]

    def handed(incoming: Array, recursion: tuple[BlockStep, PyTree]) -> Array:
        return _one_pass(recursion[0], incoming, recursion[1], reverse)[0]

    def last_pass(recursion: tuple[BlockStep, PyTree]) -> tuple[Array, PyTree, PyTree]:
        tol = jnp.asarray(100 * jnp.finfo(messages.dtype).eps)
        incoming = differentiable_fixed_point(
            handed, messages, recursion, max_steps=messages.shape[-1], tol=tol
        )
        return incoming, *_one_pass(recursion[0], incoming, recursion[1], reverse)[1:]

    return eqx.filter_jvp(last_pass, primals[:1], tangents[:1])
