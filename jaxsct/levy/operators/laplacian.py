"""The fractional Laplacians: the only operators that are invariant to shift, scale and rotation."""

import itertools
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import check_count, check_range
from jaxsct.inverse.arrays import power
from jaxsct.inverse.operators import differences
from jaxsct.levy.operators.base import Grid, Stencil, Whitening, extrapolated, pinned_terms, spline_radius


class FractionalLaplacian(Whitening):
    """The whitening operator (-Laplacian) ** (order / 2), with the response |omega| ** order.

    On a grid it wraps around. The inverse is the generalised Riesz potential, which removes Taylor terms at
    the origin. With `periodic=True` the domain is a torus: the inverse then removes only the mean, and exists
    for every order.
    """

    order: float = eqx.field(static=True)
    ndim: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    def __init__(self, order: float, ndim: int = 2, periodic: bool = False) -> None:
        check_range("order", order, 0, 8, "(]")
        check_count("ndim", ndim)
        check_range("ndim", ndim, 1, 3, "[]")
        self.order, self.ndim, self.periodic = float(order), ndim, periodic

    def response(self, omega: ArrayLike) -> Float[Array, "..."]:
        return jnp.sum(self._points(omega) ** 2, axis=-1) ** (self.order / 2)

    def green(self, x: ArrayLike) -> Float[Array, "..."]:
        """C |x| ** (order - d), times log |x| if that power is 0, 2, 4, ...; given as 0 at the origin."""
        squared = jnp.sum(self._points(x) ** 2, axis=-1)
        safe, half = jnp.where(squared > 0, squared, 1), (self.order - self.ndim) / 2
        if self._is_logarithmic:
            factor = -((-1) ** half) * jnp.log(safe) / math.gamma(half + 1)
        else:
            factor = math.gamma(-half)
        scale = 2**self.order * math.pi ** (self.ndim / 2) * math.gamma(self.order / 2)
        return jnp.where(squared > 0, factor * safe**half / scale, 0)

    def stencil(self, step: float = 1.0) -> Stencil:
        """That of the response (4 sum of sin²(omega / 2)) ** (order / 2), whose B-spline is polyharmonic."""
        size = self._reach * (128, 32, 8)[self.ndim - 1]
        sines = np.ix_(*[4 * np.sin(np.pi * np.arange(size) / size) ** 2] * self.ndim)
        taps = np.fft.ifftn(sum(sines) ** (self.order / 2)).real
        lags = np.array(list(itertools.product(range(-self._reach, self._reach + 1), repeat=self.ndim)))
        weights = extrapolated(taps[tuple(lags.T)], lags, self._reach, self._is_logarithmic)
        kept = np.abs(weights) > 1e-15 * 4**self.order
        return weights[kept], (lags if self.ndim > 1 else lags[:, 0])[kept]

    @property
    def lag(self) -> int:
        return 0

    def margins(self, cells: int, step: float) -> tuple[int, int]:
        return (0, 0) if self.periodic else (cells // 2, cells - cells // 2)

    @property
    def depends_on_p(self) -> bool:
        return not self.periodic

    @property
    def _is_logarithmic(self) -> bool:
        return self.order >= self.ndim and (self.order - self.ndim) % 2 == 0

    @property
    def _reach(self) -> int:
        return (512, 32, 12)[self.ndim - 1]

    def _pins(self, p: float) -> int:
        return 0 if self.periodic else pinned_terms(self.order, self.ndim, p)

    def _in_support(self, x: Float[Array, "..."]) -> Array:
        return jnp.abs(self._points(x)).max(axis=-1) < spline_radius(self.order, self._reach)

    def _discrete(self, samples: Grid, step: float) -> Grid:
        return differences.FractionalLaplacian(self.order)(samples)

    def _apply(self, samples: Grid, step: float) -> Grid:
        return _radial_filter(samples, self.order) / step**self.order

    def _inverse(self, samples: Grid, step: float, origin: tuple[int, ...], p: float) -> Grid:
        field = _radial_filter(samples, -self.order) * step**self.order
        return field - _taylor_polynomial(field, origin, self._pins(p))


def _radial_filter(samples: Grid, order: float) -> Grid:
    """Multiply the spectrum by |omega| ** order, and its mean by 0."""
    *others, last = samples.shape
    axes = jnp.ix_(*map(jnp.fft.fftfreq, others), jnp.fft.rfftfreq(last))
    squared = jnp.asarray(sum((2 * jnp.pi * axis) ** 2 for axis in axes))
    return jnp.fft.irfftn(jnp.fft.rfftn(samples) * power(squared, order / 2), samples.shape)


def _taylor_polynomial(field: Grid, origin: tuple[int, ...], terms: int) -> Array:
    """The terms of degree below `terms`, with derivatives by central differences."""
    around = jnp.arange(-terms, terms + 1)
    patch = field[
        jnp.ix_(*((index + around) % size for index, size in zip(origin, field.shape, strict=True)))
    ]
    offsets = jnp.ix_(
        *(jnp.arange(float(size)) - index for index, size in zip(origin, field.shape, strict=True))
    )
    total = jnp.zeros(())
    for degree in range(terms):
        for axes in itertools.product(range(field.ndim), repeat=degree):
            derivative, monomial = patch, 1 / math.factorial(degree)
            for axis in axes:
                derivative = jnp.asarray(jnp.gradient(derivative, axis=axis))
                monomial = monomial * offsets[axis]
            total += derivative[(terms,) * field.ndim] * monomial
    return total
