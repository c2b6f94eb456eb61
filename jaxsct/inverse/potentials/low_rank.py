"""The locally low-rank prior of a series of images (Trzasko and Manduca, 2011)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.blocks import matmul
from jaxsct.core.checks import check_count, check_range, inexact
from jaxsct.core.errors import InputError
from jaxsct.inverse.potentials.base import Potential


class LocallyLowRank(Potential):
    """weight · Σ of the singular values of each block of pixels, as a matrix of frames by pixels.

    It favours series in which neighbouring pixels follow a few common time courses. The last `ndim` axes
    are space, and are cut into blocks of side `block`. The axis before them counts the frames, and any
    further leading axes are treated apart. Blocks at the far edges may be smaller.
    """

    weight: Float[Array, ""] = eqx.field(converter=inexact)
    block: int = eqx.field(static=True, default=8)
    ndim: int = eqx.field(static=True, default=2)

    def __check_init__(self) -> None:
        check_range("the weight of LocallyLowRank", self.weight, ends="[)")
        check_count("block", self.block)

    def value(self, u: Array) -> Float[Array, ""]:
        return self.weight * jnp.sum(_each(jnp.linalg.svdvals, self._matrices(u)))

    def prox(self, v: Array, step: ArrayLike) -> Array:
        # Cutting into blocks only reorders and pads, so its transpose puts the pixels back.
        matrices, put_back = jax.vjp(self._matrices, v)
        return put_back(_shrunk(matrices, self.weight * step))[0]

    def _matrices(self, u: Array) -> Array:
        if u.ndim <= self.ndim:
            raise InputError(f"LocallyLowRank needs frames before {self.ndim} axes of space, not {u.shape}")
        frames, *space = u.shape[-self.ndim - 1 :]
        margins = [(0, 0), (0, 0), *((0, -size % self.block) for size in space)]
        padded = jnp.pad(u.reshape(-1, frames, *space), margins)
        halves = [part for size in padded.shape[2:] for part in (size // self.block, self.block)]
        cut = padded.reshape(-1, frames, *halves)
        blocks = cut.transpose(0, *range(2, cut.ndim, 2), *range(1, cut.ndim, 2))
        return blocks.reshape(-1, frames, math.prod(halves[1::2]))


@jax.custom_jvp
def _shrunk(matrices: Array, threshold: Array) -> Array:
    """With each singular value lowered by the threshold. The small Gram matrix is quicker than an SVD."""
    powers, vectors = _each(jnp.linalg.eigh, matmul(matrices, _adjoint(matrices)))
    return matmul(matmul(vectors * _kept(powers, threshold)[..., None, :], _adjoint(vectors)), matrices)


@_shrunk.defjvp
def _shrunk_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """By divided differences (Daleckii and Krein). Those of `eigh` are infinite where eigenvalues repeat."""
    (matrices, threshold), (moved, raised) = primals, tangents
    powers, vectors = _each(jnp.linalg.eigh, matmul(matrices, _adjoint(matrices)))
    kept, slope = jax.jvp(lambda powers: _kept(powers, threshold), (powers,), (jnp.ones_like(powers),))
    gaps = powers[..., None] - powers[..., None, :]
    apart = jnp.abs(gaps) > jnp.finfo(gaps.dtype).eps ** 0.5 * powers[..., None]
    steps = (kept[..., None] - kept[..., None, :]) / jnp.where(apart & (gaps != 0), gaps, 1)
    rotated, moved = matmul(_adjoint(vectors), matrices), matmul(_adjoint(vectors), moved)
    half = matmul(moved, _adjoint(rotated))
    change = jnp.where(apart, steps, slope[..., None]) * (half + _adjoint(half))
    lowered = jax.jvp(lambda threshold: _kept(powers, threshold), (threshold,), (raised,))[1]
    tangent = matmul(change, rotated) + kept[..., None] * moved + lowered[..., None] * rotated
    return matmul(vectors, kept[..., None] * rotated), matmul(vectors, tangent)


def _each(decompose: Callable[[Array], Any], matrices: Array) -> Any:
    """On a CPU a batch of decompositions waits for XLA's threads, so two batches can hang each other."""
    return jax.lax.platform_dependent(
        matrices, cpu=functools.partial(jax.lax.map, decompose), default=decompose
    )


def _kept(powers: Array, threshold: Array) -> Array:
    above = powers > threshold**2
    return jnp.where(above, 1 - threshold * jax.lax.rsqrt(jnp.where(above, powers, 1)), 0)


def _adjoint(matrices: Array) -> Array:
    return jnp.conj(matrices.mT)
