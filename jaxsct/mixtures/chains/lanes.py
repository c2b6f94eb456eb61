"""A recursion along one long sequence, run on many stretches of it side by side.

The sequence is cut into lanes, whatever its chains' lengths. Each lane needs the message that the
lane before it ends with. A Markov chain forgets its past, so a short run over the end of each lane
nearly always finds that message; full passes repeat until every lane began with the very message that
its neighbour ended with. A chain that does not forget gets its messages from one run along all of it.
"""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree, Shaped

from jaxsct.core.blocks import BlockStep, RunningSum, pad_rows, scan_blocks
from jaxsct.core.implicit import differentiable_fixed_point
from jaxsct.core.loop import Info, iterate
from jaxsct.mixtures.chains.tiles import TILE_STEPS, read_tile, write_tile

_SHORTEST_LANE = 256
_WARM_UP_STEPS = 96
_MOST_PASSES = 18
"""One run along the whole sequence costs about as much."""


class InOrder(NamedTuple):
    """An input that is read where it lies. For a single pass, that is quicker than `to_lanes`."""

    rows: Shaped[Array, "voxels *rest"]


def lane_count(voxels: int, most: int) -> int:
    return min(most, 1 << max(voxels // _SHORTEST_LANE, 1).bit_length() - 1)


def _lane_length(voxels: int, lanes: int) -> int:
    return voxels if lanes == 1 else -(-voxels // (lanes * TILE_STEPS)) * TILE_STEPS


def lane_places(voxels: int, lanes: int) -> Int[Array, "steps lanes"]:
    """Where in the sequence each step of each lane is. Those from `voxels` on are padding."""
    steps = _lane_length(voxels, lanes)
    return jnp.arange(steps, dtype=jnp.int32)[:, None] + steps * jnp.arange(lanes, dtype=jnp.int32)


def to_lanes(rows: Shaped[Array, "voxels *rest"], lanes: int) -> Shaped[Array, "steps *rest lanes"]:
    steps = _lane_length(len(rows), lanes)
    return jnp.moveaxis(pad_rows(rows, lanes * steps).reshape(lanes, steps, *rows.shape[1:]), 0, -1)


def from_lanes(array: Shaped[Array, "steps *rest lanes"], voxels: int) -> Shaped[Array, "voxels *rest"]:
    return jnp.moveaxis(array, -1, 0).reshape(-1, *array.shape[1:-1])[:voxels]


def scan_lanes(
    step: BlockStep,
    guess: Shaped[Array, "*message lanes"],
    inputs: PyTree,
    *,
    reverse: bool = False,
    rows: int | None = None,
) -> tuple[PyTree, PyTree]:
    """`scan_blocks` as if the lanes ran one after another: the sum of the terms, and the outputs.

    `step` must ignore its message at the first voxel (or in reverse, the last) of the sequence, and is
    handed arbitrary values for the padding of an `InOrder`. The outputs are in lanes, or are so many `rows`.
    """
    lanes = guess.shape[-1]
    if lanes == 1:
        return _one_pass(step, guess, inputs, reverse, rows)[1:]

    def converted(width: int) -> Any:
        example = jax.eval_shape(lambda: (guess[..., :width], _read(inputs, 0, 0, width)))
        return eqx.filter_closure_convert(step, *example)

    alone = converted(1) if lanes >= _MOST_PASSES else None
    return _settled((converted(lanes), inputs), alone, guess, reverse=reverse, rows=rows)[1:]


def _is_in_order(node: Any) -> bool:
    return isinstance(node, InOrder)


def _steps(inputs: PyTree) -> int:
    return next(len(leaf) for leaf in jax.tree.leaves(inputs, _is_in_order) if not _is_in_order(leaf))


def _row(array: Array, index: Array | int) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _read(inputs: PyTree, index: Array | int, first_lane: Array | int, width: int) -> PyTree:
    places = (first_lane + jnp.arange(width)) * _steps(inputs) + index

    def read(leaf: Any) -> Array:
        if _is_in_order(leaf):
            return jnp.moveaxis(leaf.rows.at[places].get(mode="clip"), 0, -1)
        return jax.lax.dynamic_slice_in_dim(_row(leaf, index), first_lane, width, -1)

    return jax.tree.map(read, inputs, is_leaf=_is_in_order)


def _one_pass(
    step: BlockStep, incoming: Array, inputs: PyTree, reverse: bool, rows: int | None
) -> tuple[Array, PyTree, PyTree]:
    """A pass that JAX can differentiate: what each lane is handed by its neighbour, the sum, the outputs."""
    lanes = incoming.shape[-1]
    inputs = jax.tree.map(
        lambda x: to_lanes(x.rows, lanes) if _is_in_order(x) else x, inputs, is_leaf=_is_in_order
    )
    outgoing, total, outputs = scan_blocks(step, incoming, inputs, reverse=reverse)
    outputs = outputs if rows is None else jax.tree.map(lambda each: from_lanes(each, rows), outputs)
    return jnp.roll(outgoing, -1 if reverse else 1, axis=-1), total, outputs


@eqx.filter_custom_jvp
def _settled(
    recursion: tuple[BlockStep, PyTree],
    alone: BlockStep | None,
    guess: Array,
    *,
    reverse: bool,
    rows: int | None,
) -> tuple[Array, PyTree, PyTree]:
    """The messages with which the lanes begin, the sum and the outputs. `alone` is the step of one lane."""
    step, inputs = recursion
    steps, lanes = _steps(inputs), guess.shape[-1]
    _, term, output = jax.eval_shape(lambda: step(guess, _read(inputs, 0, 0, lanes)))
    in_order = jax.tree.map(lambda x: x.rows if _is_in_order(x) else None, inputs, is_leaf=_is_in_order)
    span = TILE_STEPS if jax.tree.leaves(in_order) or rows is not None else steps

    def empty(like: Any) -> Array:
        return jnp.zeros((steps, *like.shape) if rows is None else (rows, *like.shape[:-1]), like.dtype)

    def in_pass(count: Array, total: int | Array) -> Array:
        return total - 1 - count if reverse else count

    def run_tile(skipped: Array, count: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        """Those steps of a tile that are not among the first `skipped` of the pass."""
        first, (message, running, outputs) = in_pass(count, steps // span) * span, state
        ready = jax.tree.map(lambda given: read_tile(given, first, steps, lanes), in_order)

        def advance(done: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
            index = in_pass(done, steps)

            def choose(now: Array, tile: Array | None) -> Array:
                return now if tile is None else _row(tile.reshape(span, *now.shape), index - first)

            def keep(whole: Array, part: Array) -> Array:
                part, at = (
                    (part[None], index) if rows is None else (part.ravel(), (index - first) * part.size)
                )
                return jax.lax.dynamic_update_slice_in_dim(whole, part, at, 0, allow_negative_indices=False)

            message, term, output = step(
                state[0], jax.tree.map(choose, _read(inputs, index, 0, lanes), ready)
            )
            return message, state[1].add(term), jax.tree.map(keep, state[2], output)

        ends = jnp.maximum(skipped, count * span), (count + 1) * span
        if rows is None:
            return jax.lax.fori_loop(*ends, advance, state)
        tiles = jax.tree.map(lambda like: jnp.zeros(span * like.size, like.dtype), output)
        message, running, tiles = jax.lax.fori_loop(*ends, advance, (message, running, tiles))
        write = functools.partial(write_tile, first=first, steps=steps, lanes=lanes)
        return message, running, jax.tree.map(write, outputs, tiles)

    def next_pass(state: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], Info]:
        passes, incoming, _, outputs = state
        skipped = jnp.where(passes == 0, steps - _WARM_UP_STEPS, 0)
        if alone is not None:
            incoming = _in_turn(alone, incoming, inputs, passes == _MOST_PASSES, reverse)
        outgoing, running, outputs = jax.lax.fori_loop(
            skipped // span,
            steps // span,
            functools.partial(run_tile, skipped),
            (incoming, zero, outputs),
        )
        handed = jnp.roll(outgoing, -1 if reverse else 1, axis=-1)
        change = (jnp.abs(handed - incoming) / (1 + jnp.abs(handed))).max()
        settled = (passes > 0) & (change < 100 * jnp.finfo(change.dtype).eps)
        return (passes + 1, handed, running, outputs), Info(change, done=settled)

    zero = RunningSum.zeros_like(term)
    start = jnp.zeros((), jnp.int32), guess, zero, jax.tree.map(empty, output)
    _, incoming, running, outputs = iterate(next_pass, start, None, max_steps=_MOST_PASSES + 1).value
    return incoming, running.total, outputs


def _in_turn(step: BlockStep, incoming: Array, inputs: PyTree, wanted: Array, reverse: bool) -> Array:
    """If `wanted`, the exact messages, by running one lane after another."""
    steps, lanes = _steps(inputs), incoming.shape[-1]

    def run_lane(done: Array, incoming: Array) -> Array:
        lane = lanes - 1 - done if reverse else done

        def advance(done: Array, message: Array) -> Array:
            return step(message, _read(inputs, steps - 1 - done if reverse else done, lane, 1))[0]

        message = jax.lax.fori_loop(0, steps, advance, incoming[..., lane, None])
        return incoming.at[..., lane + (-1 if reverse else 1)].set(message[..., 0])

    # Not a `cond`, which under `vmap` would always run.
    return jax.lax.fori_loop(0, wanted * (lanes - 1), run_lane, incoming)


@_settled.def_jvp
def _settled_tangent(primals: Any, tangents: Any, *, reverse: bool, rows: int | None) -> tuple[Any, Any]:
    """The messages are a fixed point of a pass, so the implicit function theorem gives their derivative."""
    messages = _settled(*primals, reverse=reverse, rows=rows)[0]

    def handed(incoming: Array, recursion: tuple[BlockStep, PyTree]) -> Array:
        return _one_pass(recursion[0], incoming, recursion[1], reverse, None)[0]

    def last_pass(recursion: tuple[BlockStep, PyTree]) -> tuple[Array, PyTree, PyTree]:
        tol = jnp.asarray(100 * jnp.finfo(messages.dtype).eps)
        incoming = differentiable_fixed_point(
            handed, messages, recursion, max_steps=messages.shape[-1], tol=tol
        )
        return incoming, *_one_pass(recursion[0], incoming, recursion[1], reverse, rows)[1:]

    return eqx.filter_jvp(last_pass, primals[:1], tangents[:1])
