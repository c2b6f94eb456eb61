"""Norms, products and loops that treat real and complex arrays alike."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxsct.core.blocks import block_size

_FLOATS_PER_ENTRY = 8


def squared(x: Inexact[Array, " *shape"]) -> Float[Array, " *shape"]:
    """|x|², without the square root that `abs` takes of a complex number."""
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x * x


def energy(tree: Any) -> Float[Array, ""]:
    """‖x‖²."""
    return jnp.asarray(sum(inner(leaf, leaf) for leaf in jax.tree.leaves(tree)))


def inner(a: Array, b: Array) -> Float[Array, ""]:
    """Re⟨a, b⟩, the inner product under which every operator here has its adjoint."""
    return jnp.sum((jnp.conj(a) * b).real)  # from the parts, XLA would write out each before it sums


def times(x: Array, factor: Array | float) -> Array:
    """x times a real factor. JAX would make the factor complex first, which costs four products."""
    return jax.lax.complex(x.real * factor, x.imag * factor) if jnp.iscomplexobj(x) else x * factor


def ratio(top: Array | float, bottom: Array) -> Array:
    """top / bottom, but 0, with a finite derivative, where bottom is not positive."""
    positive = bottom > 0
    return jnp.where(positive, _divide(top, jnp.where(positive, bottom, 1)), 0)


@jax.custom_jvp
def _divide(top: Array | float, bottom: Array) -> Array:
    """JAX's own derivative squares the divisor, which underflows for the residuals of a settled iteration."""
    return top / bottom


_divide.defjvps(
    lambda change, _, top, bottom: change / bottom,
    lambda change, found, top, bottom: -found * change / bottom,
)


def root(x: Array) -> Array:
    """The square root, with a finite derivative at 0."""
    zero = x <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def power(x: Array, exponent: ArrayLike) -> Array:
    """x ** exponent, but 0, with a finite derivative, where x is not positive."""
    zero = x <= 0
    return jnp.where(zero, 0, jnp.where(zero, 1, x) ** exponent)


def select(condition: ArrayLike, chosen: Any, other: Any) -> Any:
    """`jnp.where` for two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def chirp(like: Array) -> Array:
    """A fixed array that is as good as a random one for probing an operator, and far quicker to compile."""
    return jnp.sin(jnp.arange(1.0, like.size + 1) ** 1.5).reshape(like.shape).astype(like.dtype)


@jax.custom_jvp
def derivative_only(x: Array) -> Array:
    """Zero, with the derivatives of x. Where none is taken, x is never computed."""
    return jnp.zeros_like(x)


derivative_only.defjvp(lambda primals, tangents: (derivative_only(primals[0]), tangents[0]))


def norm(tree: Any) -> Float[Array, ""]:
    return root(energy(tree))


def power_iteration(
    multiply: Callable[[Array], Array], start: Array, steps: int, length: Callable[[Array], Array] = norm
) -> Array:
    """The top eigenvector of a Hermitian map, with its eigenvalue, approached from below, as its `length`.

    A `length` that measures parts of the vector apart runs one iteration on each part.
    """
    return jax.lax.fori_loop(0, steps, lambda _, x: multiply(times(x, ratio(1.0, length(x)))), start)


def by_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, where it treats rows apart: as many at a time as stay in the cache."""
    count, size = len(arrays[0]), arrays[0].size
    fitting = max(1, count * block_size(size, _FLOATS_PER_ENTRY) // size)
    if fitting >= count:
        return function(*arrays)
    rows = max(each for each in range(1, fitting + 1) if count % each == 0)
    blocks = [array.reshape(-1, rows, *array.shape[1:]) for array in arrays]
    return jax.lax.collapse(jax.lax.map(lambda block: function(*block), blocks), 0, 2)
