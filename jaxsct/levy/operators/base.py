"""What every whitening operator L has, and the recursion that inverts the local ones."""

import abc
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, Int

from jaxsct.core.checks import check_range, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.compiling import compiled

Origin = int | tuple[int, ...]
Stencil = tuple[Float[np.ndarray, " taps"], Int[np.ndarray, "taps *axes"]]
Grid = Float[Array, "*grid"]


class Whitening(eqx.Module):
    """A shift-invariant operator L, which turns a process s into the white noise w = L s.

    `response`, `green` and `bspline` are functions of a continuous variable, which has a last axis of
    coordinates if `ndim` > 1. The other methods act on samples that lie `step` apart, and tend to their
    continuous namesakes as the step shrinks. An operator's parameters are plain numbers, not leaves: they
    decide the form of its inverse.
    """

    ndim: eqx.AbstractVar[int]
    order: eqx.AbstractVar[float]

    @abc.abstractmethod
    def response(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        """The frequency response."""

    @abc.abstractmethod
    def green(self, x: ArrayLike) -> Float[Array, "..."]:
        """The function rho with L rho = delta."""

    @abc.abstractmethod
    def stencil(self, step: float = 1.0) -> Stencil:
        """The weights d[k] and lags k of the discrete version L_d s(x) = sum of d[k] s(x - k step)."""

    def discrete(self, samples: ArrayLike, step: float = 1.0) -> Grid:
        """L_d s: the generalised increments. The first `lag` along each axis reach outside the samples."""
        return compiled(type(self)._discrete, self, *self._on_grid(samples, step))

    def apply(self, samples: ArrayLike, step: float = 1.0) -> Grid:
        """L s, by differences or in Fourier space."""
        return compiled(type(self)._apply, self, *self._on_grid(samples, step))

    def adjoint(self, samples: ArrayLike, step: float = 1.0) -> Grid:
        """L* phi, the adjoint of `apply`."""
        return transpose(lambda s: self.apply(s, step), real_array(samples))

    def inverse(self, samples: ArrayLike, step: float = 1.0, origin: Origin = 0, p: float = 2.0) -> Grid:
        """The right inverse whose adjoint is stable in Lp.

        Where L has a null space, the result and as many of its derivatives as need be vanish at the sample
        of index `origin`. The input counts as zero outside the grid.
        """
        grid, step = self._on_grid(samples, step)
        origins = tuple(np.broadcast_to(origin, self.ndim).tolist())
        if not all(0 <= index < size for index, size in zip(origins, grid.shape, strict=True)):
            raise InputError(f"origin must be an index into the shape {grid.shape}, not {origin}")
        check_range("p", p)
        return compiled(type(self)._inverse, self, grid, step, origins, float(p))

    def adjoint_inverse(
        self, samples: ArrayLike, step: float = 1.0, origin: Origin = 0, p: float = 2.0
    ) -> Grid:
        """The left inverse of L*: the window under which the noise gives <s, phi>."""
        return transpose(lambda w: self.inverse(w, step, origin, p), real_array(samples))

    def bspline(self, x: ArrayLike, step: float = 1.0) -> Float[Array, "..."]:
        """beta = L_d rho, the most local of the splines with knots `step` apart."""
        check_range("step", step)
        x, (weights, lags) = real_array(x), self.stencil(step)
        inside = self._in_support(x / step)
        return jnp.where(inside, sum_of_greens(self, x, real_array(lags * step), real_array(weights)), 0)

    @property
    def lag(self) -> int:
        """How many earlier samples an increment needs; an operator that is not local also leans on others."""
        return math.ceil(self.order)

    def oversampling(self, step: float) -> int:
        """How many cells a step of a simulation needs."""
        return 1

    def margins(self, cells: int, step: float) -> tuple[int, int]:
        """How many more cells of noise, before and after, a window of so many cells depends on."""
        return 0, 0

    @property
    def depends_on_p(self) -> bool:
        """Whether each Lp has an inverse of its own, and some have none."""
        return False

    @abc.abstractmethod
    def _discrete(self, samples: Grid, step: float) -> Grid: ...

    @abc.abstractmethod
    def _inverse(self, samples: Grid, step: float, origin: tuple[int, ...], p: float) -> Grid: ...

    def _apply(self, samples: Grid, step: float) -> Grid:
        return self._discrete(samples, step) / step**self.order

    def _in_support(self, x: Float[Array, "..."]) -> Array:
        inside = (x >= 0) & (x < self.lag)
        return inside.all(axis=-1) if self.ndim > 1 else inside

    def _on_grid(self, samples: ArrayLike, step: float) -> tuple[Grid, float]:
        """Both, checked. The step is a plain number where it can be, as some filters are built from it."""
        check_range("step", step)
        grid = real_array(samples)
        if grid.ndim != self.ndim or not grid.size:
            raise InputError(
                f"{type(self).__name__} acts on {self.ndim}-D arrays, not on the shape {grid.shape}"
            )
        return grid, float(step) if is_concrete(step) else step

    def _points(self, x: ArrayLike) -> Float[Array, "... axes"]:
        x = real_array(x)
        if self.ndim > 1 and x.shape[-1:] != (self.ndim,):
            raise InputError(f"points need a last axis of {self.ndim} coordinates, not the shape {x.shape}")
        return x if self.ndim > 1 else x[..., None]


@eqx.filter_jit
def sum_of_greens(
    operator: Whitening, x: Array, knots: Float[Array, "knots *axes"], weights: Float[Array, " knots"]
) -> Float[Array, "..."]:
    """One knot at a time, so that memory is that of the result."""

    def add(total: Array, impulse: tuple[Array, Array]) -> tuple[Array, None]:
        return total + impulse[1] * operator.green(x - impulse[0]), None

    return jax.lax.scan(add, jnp.zeros(operator._points(x).shape[:-1]), (knots, weights))[0]


def transpose(linear: Callable[[Grid], Grid], values: Grid) -> Grid:
    """The adjoint of a linear map that keeps the shape."""
    return jax.vjp(linear, jnp.zeros_like(values))[1](values)[0]


def difference(samples: Grid, axis: int = 0) -> Grid:
    """s[k] - s[k - 1], with the first sample repeated before the start."""
    return jnp.diff(samples, axis=axis, prepend=jax.lax.slice_in_dim(samples, 0, 1, axis=axis))


def accumulate(values: Inexact[Array, "n *rest"], growth: complex = 0.0, reverse: bool = False) -> Array:
    """s[k] = (1 + growth) s[k - 1] + values[k].

    It runs in order, unlike `jnp.cumsum`, so that a sum stays exactly constant over a run of zeros.
    """

    def step(total: Array, value: Array) -> tuple[Array, Array]:
        total = total + (growth * total + value if growth else value)
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(values[0]), values, reverse=reverse, unroll=8)[1]


def integrate(values: Grid, step: float, origin: int, axis: int = 0) -> Grid:
    """The antiderivative that vanishes at the origin."""
    values = jnp.moveaxis(values, axis, 0) * step
    before = -accumulate(values[1 : origin + 1], reverse=True) if origin else values[:0]
    return jnp.moveaxis(jnp.concatenate([before, accumulate(values[origin:].at[0].set(0))]), 0, axis)


def pinned_terms(order: float, ndim: int, p: float) -> int:
    """How many orders of Taylor terms a scale-invariant inverse must remove to be stable in Lp."""
    hurst = order - ndim + ndim / p
    nearest = round(hurst)
    if nearest >= 0 and abs(hurst - nearest) < 1e-6:
        low, high = max(order - 1, 0) if nearest else 0, order + 1
        raise InputError(
            f"an operator of order {order:g} in {ndim}-D has no inverse that is stable for p = {p:g}, as "
            f"H = order - d + d / p is the whole number {nearest}; the order may lie in ({low:g}, {order:g}) "
            f"or ({order:g}, {high:g})"
        )
    return max(math.ceil(hurst), 0)


def extrapolated(
    weights: np.ndarray, lags: Int[np.ndarray, "taps axes"], reach: int, logarithmic: bool = False
) -> np.ndarray:
    """Weights of an endless stencil, cut at `reach`, with the outer half standing in for all that is cut.

    The part of a B-spline's sum that lies beyond the lag K falls as K ** -d, times log K + 1 / d if
    Green's function is `logarithmic`.
    """
    outer = np.abs(lags).max(axis=1) > reach // 2
    ends, ndim = np.array([reach // 2, reach]) + 0.5, lags.shape[1]
    from_half, cut = (np.log(ends) + 1 / ndim if logarithmic else 1) / ends**ndim
    return weights * np.where(outer, from_half / (from_half - cut), 1)


def spline_radius(order: float, reach: int) -> float:
    """Beyond this, an endless B-spline is smaller than the error of its sum, and is given as 0."""
    return min(reach / 4, max(order + 1, float(jnp.finfo(jnp.zeros(()).dtype).eps) ** (-0.5 / order)))
