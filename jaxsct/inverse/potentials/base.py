"""The interface of potentials, and the numerical prox that serves any potential given by its value."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import check_range, inexact
from jaxsct.core.implicit import without_derivatives
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.arrays import derivative_only, ratio, root, squared, times
from jaxsct.inverse.operators.base import Operator

_GRID_POINTS = 32
_BISECTIONS = 30


class Potential(eqx.Module):
    """A cost Φ of an array of coefficients: the negative logarithm of a prior, or a constraint."""

    @abc.abstractmethod
    def value(self, u: Array) -> Float[Array, ""]:
        """Φ(u). A constraint gives 0, so that the objective of an iterate that nearly meets it is finite."""

    @abc.abstractmethod
    def prox(self, v: Array, step: ArrayLike) -> Array:
        """The u that minimises ‖u − v‖² / 2 + step · Φ(u)."""

    @property
    def convex(self) -> bool | Array:
        """Whether Φ is convex. Where that depends on parameters that are being traced, it is traced too."""
        return True


class Pointwise(Potential):
    """Φ(u) = Σ weight · profile(|u|), for real or complex u; `weight` is a number or broadcasts.

    With `isotropic=True`, |u| is the length of the vector along the first axis, which is where
    `Gradient` puts its directions. A subclass needs only a non-decreasing `profile`.
    """

    weight: Array = eqx.field(converter=inexact)
    isotropic: bool = eqx.field(static=True, default=False, kw_only=True)

    def __check_init__(self) -> None:
        check_range(f"the weight of {type(self).__name__}", self.weight, ends="[]")

    @abc.abstractmethod
    def profile(self, magnitude: Array) -> Array:
        """The cost of each magnitude, before the weight."""

    def shrink(self, magnitude: Array, strength: Array) -> Array:
        """For each magnitude m, the r that minimises (r − m)² / 2 + strength · profile(r).

        Override this with a closed form, or `search` with an iteration. The result of `search` gets its
        derivatives from the condition that the cost is flat there.
        """

        def tilt(r: Array) -> Array:
            return r - magnitude + strength * self.slope(r)

        found = without_derivatives(self).search(*without_derivatives((magnitude, strength)))
        safe = jnp.where(found > 0, found, 1)
        error, curvature = jax.jvp(tilt, (safe,), (jnp.ones_like(safe),))
        return found - derivative_only(jnp.where(found > 0, ratio(error, without_derivatives(curvature)), 0))

    def search(self, magnitude: Array, strength: Array) -> Array:
        """`shrink` without derivatives: a grid on [0, m] finds the lowest basin, and bisection its floor."""

        def cost(r: Array) -> Array:
            return (r - magnitude) ** 2 / 2 + strength * self.profile(r)

        found = _minimise(cost, lambda r: r - magnitude + strength * self.slope(r), magnitude)
        return jnp.where(cost(found) < cost(jnp.zeros_like(found)), found, 0)

    def slope(self, magnitude: Array) -> Array:
        """The derivative of the profile, from which the reweighting solvers take their weights."""
        return jax.jvp(self.profile, (magnitude,), (jnp.ones_like(magnitude),))[1]

    def magnitude(self, u: Array) -> Array:
        if self.isotropic:
            # Unrolled: XLA fuses this, but not a reduction.
            return root(jnp.asarray(sum(squared(part) for part in u)))
        return root(squared(u)) if jnp.iscomplexobj(u) else jnp.abs(u)

    def value(self, u: Array) -> Float[Array, ""]:
        return jnp.sum(self.weight * self.profile(self.magnitude(u)))

    def prox(self, v: Array, step: ArrayLike) -> Array:
        magnitude = self.magnitude(v)
        return times(v, ratio(self.shrink(magnitude, self.weight * step), magnitude))


class _Opened(eqx.Module):
    """A function of each entry, with the arrays that it closes over as leaves, which have derivatives."""

    function: Callable[[Array], Array]
    shape: tuple[int, ...] = eqx.field(static=True)
    """That to which those arrays broadcast. The function is traced for it, and mapped over the other axes."""
    dtype: Any = eqx.field(static=True)

    def __call__(self, magnitude: Array) -> Array:
        mapped = [
            axis for axis in range(-magnitude.ndim, 0) if -axis > len(self.shape) or self.shape[axis] == 1
        ]
        moved = jnp.moveaxis(magnitude, mapped, range(len(mapped)))
        found = jax.vmap(self.function)(moved.reshape(-1, *self.shape).astype(self.dtype))
        return jnp.moveaxis(found.reshape(moved.shape), range(len(mapped)), mapped).astype(magnitude.dtype)


def _opened(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A function that closes over nothing traced stays as it is, so that it compiles only once."""
    traced = jax.make_jaxpr(lambda magnitude: function(magnitude))(1.0)
    if is_concrete(traced.consts):
        return function
    like = jnp.ones(traced.out_avals[0].shape, traced.out_avals[0].dtype)
    return _Opened(
        eqx.filter_closure_convert(lambda magnitude: function(magnitude), like), like.shape, like.dtype
    )


class Custom(Pointwise):
    """A potential from its profile alone: `Custom(0.1, lambda m: jnp.log1p(m / scale))`.

    It can be differentiated in whatever the function closes over.
    """

    function: Callable[[Array], Array] = eqx.field(converter=_opened)
    is_convex: bool = eqx.field(static=True, default=False, kw_only=True)

    def profile(self, magnitude: Array) -> Array:
        return self.function(magnitude)

    @property
    def convex(self) -> bool:
        return self.is_convex


class Either(Potential):
    """The potential `chosen` if a traced `condition` holds, and otherwise `other`. Both are convex."""

    condition: Array
    chosen: Potential
    other: Potential

    def value(self, u: Array) -> Float[Array, ""]:
        return jnp.where(self.condition, self.chosen.value(u), self.other.value(u))

    def prox(self, v: Array, step: ArrayLike) -> Array:
        return jnp.where(self.condition, self.chosen.prox(v, step), self.other.prox(v, step))


class Term(eqx.Module):
    """One part of an objective: `potential.value(operator(x))`."""

    operator: Operator
    potential: Potential

    def value(self, x: Array) -> Float[Array, ""]:
        return self.potential.value(self.operator(x))


def _minimise(cost: Callable[[Array], Array], tilt: Callable[[Array], Array], upper: Array) -> Array:
    """The minimiser of `cost` on (0, upper], entry by entry; `tilt` is its derivative."""

    def node(index: Array) -> Array:
        return upper * (jnp.clip(index, 0, _GRID_POINTS) / _GRID_POINTS) ** 2  # finer near 0

    def compare(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        trial = cost(node(index))
        return jnp.where(trial < best[1], index, best[0]), jnp.minimum(trial, best[1])

    def bisect(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        rising = tilt(middle) > 0
        return jnp.where(rising, bracket[0], middle), jnp.where(rising, middle, bracket[1])

    last = cost(upper)
    best, _ = jax.lax.fori_loop(1, _GRID_POINTS, compare, (jnp.full_like(last, _GRID_POINTS), last))
    low, high = jax.lax.fori_loop(0, _BISECTIONS, bisect, (node(best - 1), node(best + 1)))
    return (low + high) / 2
