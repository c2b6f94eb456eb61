"""The blocked reduction behind every E-step.

Voxels are cut into blocks with the voxel axis last, so that each operation is vectorised along it
and a block's intermediates stay in the cache. The blocks' sums are added with Kahan's compensation,
so that float32 loses nothing over millions of voxels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree, Shaped

_CPU_BLOCK_FLOATS = 2**18
_ACCELERATOR_BLOCK_FLOATS = 2**26


def matmul(left: ArrayLike, right: ArrayLike) -> Array:
    """At full precision: a GPU's default, TF32, keeps three digits."""
    product = jnp.matmul(left, right, precision="highest")
    if not jnp.issubdtype(product.dtype, jnp.floating):
        return product
    # This changes no value. It keeps jaxlib 0.10.2 from fusing the product with a reduction that follows,
    # which on a CPU gives wrong sums over long, narrow arrays.
    return jax.lax.reduce_precision(product, jnp.finfo(product.dtype).nexp, jnp.finfo(product.dtype).nmant)


def bucket(count: int, sizes_an_octave: int = 1) -> int:
    """The next of a few sizes to pad to, since each new size compiles again. By default, a power of two."""
    step = max((1 << (count - 1).bit_length()) // (2 * sizes_an_octave), 1)
    return -(-count // step) * step


def block_size(voxels: int, floats_per_voxel: int) -> int:
    """A power of two of voxels that fits a CPU's cache, or fills an accelerator."""
    floats = _CPU_BLOCK_FLOATS if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK_FLOATS
    fitting = 1 << max(floats // floats_per_voxel, 256).bit_length() - 1
    return min(fitting, bucket(voxels))


def pad_rows(rows: Shaped[Array, "rows *rest"], count: int) -> Shaped[Array, "count *rest"]:
    return jnp.pad(rows, [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def to_blocks(rows: Shaped[Array, "voxels *rest"], size: int) -> Shaped[Array, "blocks *rest size"]:
    """The last block is padded with zeros."""
    count = -(-len(rows) // size)
    return jnp.moveaxis(pad_rows(rows, count * size).reshape(count, size, *rows.shape[1:]), 1, -1)


def from_blocks(blocks: Shaped[Array, "blocks *rest size"]) -> Shaped[Array, "voxels *rest"]:
    return jnp.moveaxis(blocks, -1, 1).reshape(-1, *blocks.shape[1:-1])


class RunningSum(NamedTuple):
    """A sum of pytrees that remembers what rounding dropped."""

    total: PyTree
    excess: PyTree

    @classmethod
    def zeros_like(cls, term: PyTree) -> "RunningSum":
        zeros = jax.tree.map(jnp.zeros_like, term)
        return cls(zeros, zeros)

    def add(self, term: PyTree) -> "RunningSum":
        term = jax.tree.map(jnp.subtract, term, self.excess)
        total = jax.tree.map(jnp.add, self.total, term)
        return RunningSum(total, jax.tree.map(lambda new, old, x: (new - old) - x, total, self.total, term))


BlockStep = Callable[[Any, Any], tuple[Any, PyTree, PyTree]]
"""`(carry, block) -> (carry, term to sum, output to stack)`."""


def step_shapes(step: BlockStep, carry: Any, blocks: PyTree) -> tuple[Any, PyTree, PyTree]:
    return jax.eval_shape(lambda: step(carry, jax.tree.map(lambda array: array[0], blocks)))


def scan_blocks(
    step: BlockStep, carry: Any, blocks: PyTree, *, reverse: bool = False
) -> tuple[Any, PyTree, PyTree]:
    """The last carry, the sum of the terms, and the stacked outputs."""

    # Recomputing a block for its gradient is cheaper than keeping all blocks' intermediates.
    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def body(state: tuple[Any, RunningSum], block: PyTree) -> tuple[tuple[Any, RunningSum], PyTree]:
        carry, term, output = step(state[0], block)
        return (carry, state[1].add(term)), output

    zero = RunningSum.zeros_like(step_shapes(step, carry, blocks)[1])
    (carry, running), outputs = jax.lax.scan(body, (carry, zero), blocks, reverse=reverse)
    return carry, running.total, outputs


def sum_blocks(term: Callable[[Any], PyTree], blocks: PyTree) -> PyTree:
    """The sum of `term(block)` over the leading axis of `blocks`."""
    return scan_blocks(lambda _, block: (None, term(block), None), None, blocks)[1]
