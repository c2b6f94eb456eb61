"""Derivatives of whole and fractional order in one variable, and the mixed derivative DxDy."""

import itertools
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Complex, Float

from jaxsct.core.checks import check_count, check_range, real_array
from jaxsct.core.errors import InputError
from jaxsct.inverse.operators.fourier import fast_size
from jaxsct.levy.operators.base import (
    Grid,
    Stencil,
    Whitening,
    difference,
    extrapolated,
    integrate,
    pinned_terms,
    spline_radius,
)

_REACH = 512
_SERIES_TERMS = 20


class Derivative(Whitening):
    """The derivative of any positive `order`, with the response (j omega) ** a (-j omega) ** b.

    a = order / 2 + tau and b = order / 2 - tau. The default, tau = order / 2, is the causal D ** order;
    tau = 0 is the symmetric |omega| ** order. All are invariant to shift and scale.
    """

    order: float = eqx.field(static=True)
    tau: float = eqx.field(static=True)
    ndim: int = eqx.field(static=True, default=1, repr=False)

    def __init__(self, order: float = 1, tau: float | None = None) -> None:
        check_range("order", order, 0, 16, "(]")
        self.order, self.tau = float(order), float(order / 2 if tau is None else tau)
        check_range("tau", self.tau, -16, 16, "[]")
        if self.order.is_integer() and self._powers[1]:
            raise InputError(
                f"for the whole order {order:g}, tau must be {order / 2:g}; "
                f"|omega| ** {order:g} is FractionalLaplacian({order:g}, ndim=1)"
            )

    @property
    def is_local(self) -> bool:
        return self.order.is_integer()

    def response(self, omega: ArrayLike) -> Complex[Array, "..."]:
        omega = real_array(omega)
        return jnp.abs(omega) ** self.order * jnp.exp(1j * jnp.pi * self.tau * jnp.sign(omega))

    def green(self, x: ArrayLike) -> Float[Array, "..."]:
        x, (left, right) = real_array(x), self._sides
        power = jnp.abs(jnp.where(x == 0, 1, x)) ** (self.order - 1)
        return jnp.where(x == 0, float(self.order == 1), jnp.where(x > 0, right, left) * power)

    def stencil(self, step: float = 1.0) -> Stencil:
        lags = np.arange(self.lag + 1) if self.is_local else np.arange(-_REACH, _REACH + 1)
        weights = extrapolated(_binomials(lags, *self._powers), lags[:, None], _REACH)
        return weights[weights != 0], lags[weights != 0]

    def oversampling(self, step: float) -> int:
        return 1 if self.order == 1 else 8

    def margins(self, cells: int, step: float) -> tuple[int, int]:
        """Out to twice the window's length from the origin, where `far_field`'s series converges fast."""
        return (0, 0) if self.is_local else (2 * cells, cells if self._powers[1] else 0)

    @property
    def depends_on_p(self) -> bool:
        return not self.is_local

    def far_field(
        self, impulses: Float[Array, " far"], places: Float[np.ndarray, " far"], x: Array, p: float
    ) -> Float[Array, " points"]:
        """What `inverse` gives at x for impulses at least twice as far from the origin: a power series."""
        unit, (left, right) = np.abs(places).min(), self._sides
        degrees = np.arange(self._pins(p) + _SERIES_TERMS)[:, None]
        series = scipy.special.binom(self.order - 1, degrees) * (-unit / places) ** degrees
        series *= (
            (degrees >= self._pins(p))
            * np.where(places < 0, right, left)
            * np.abs(places) ** (self.order - 1)
        )
        return jnp.polyval(jnp.sum(series * impulses, axis=1)[::-1], x / unit)

    @property
    def _powers(self) -> tuple[float, float]:
        return self.order / 2 + self.tau, self.order / 2 - self.tau

    @property
    def _sides(self) -> tuple[float, float]:
        """Green's function at -1 and at 1."""
        causal, (a, b) = 1 / math.gamma(self.order), self._powers
        scale = causal / math.sin(math.pi * self.order) if b else 0
        return (scale * math.sin(math.pi * b), scale * math.sin(math.pi * a)) if b else (0, causal)

    def _pins(self, p: float) -> int:
        return self.lag if self.is_local else pinned_terms(self.order, 1, p)

    def _in_support(self, x: Float[Array, "..."]) -> Array:
        radius = spline_radius(self.order, _REACH)
        return super()._in_support(x) if self.is_local else jnp.abs(x - self.tau) < radius

    def _discrete(self, samples: Grid, step: float) -> Grid:
        for _ in range(self.lag):
            samples = difference(samples)
        return _binomial_filter(samples, self._powers[0] - self.lag, self._powers[1])

    def _inverse(self, samples: Grid, step: float, origin: tuple[int, ...], p: float) -> Grid:
        """A stable fractional filter, then one pinned integration for each term that must vanish."""
        (a, b), pins = self._powers, self._pins(p)
        samples = _binomial_filter(samples, pins - a, -b) * step ** (self.order - pins)
        for _ in range(pins):
            samples = integrate(samples, step, origin[0])
        return samples


class MixedDerivative(Whitening):
    """The mixed derivative DxDy, or in `ndim` dimensions the product of the derivatives along all axes."""

    ndim: int = eqx.field(static=True)
    order: float = eqx.field(static=True, repr=False)

    def __init__(self, ndim: int = 2) -> None:
        check_count("ndim", ndim, 2)
        self.ndim, self.order = ndim, float(ndim)

    @property
    def lag(self) -> int:
        return 1

    def response(self, omega: ArrayLike) -> Complex[Array, "..."]:
        return jnp.prod(1j * self._points(omega), axis=-1)

    def green(self, x: ArrayLike) -> Float[Array, "..."]:
        return jnp.all(self._points(x) >= 0, axis=-1).astype(float)

    def stencil(self, step: float = 1.0) -> Stencil:
        lags = np.array(list(itertools.product((0, 1), repeat=self.ndim)))
        return (-1.0) ** lags.sum(axis=1), lags

    def _discrete(self, samples: Grid, step: float) -> Grid:
        for axis in range(self.ndim):
            samples = difference(samples, axis)
        return samples

    def _inverse(self, samples: Grid, step: float, origin: tuple[int, ...], p: float) -> Grid:
        for axis, index in enumerate(origin):
            samples = integrate(samples, step, index, axis)
        return samples


def _binomials(lags: np.ndarray, a: float, b: float) -> Float[np.ndarray, " lags"]:
    """The coefficients of (1 - 1/z) ** a (1 - z) ** b, for a + b > -1."""
    first, second = a + 1 - lags, b + 1 + lags
    size = np.exp(math.lgamma(a + b + 1) - scipy.special.gammaln(first) - scipy.special.gammaln(second))
    return (
        np.where(size > 0, (-1.0) ** lags * scipy.special.gammasgn(first) * scipy.special.gammasgn(second), 0)
        * size
    )


def _binomial_filter(samples: Float[Array, " n"], a: float, b: float) -> Float[Array, " n"]:
    if not (a or b):
        return samples
    size = fast_size(2 * len(samples))
    lags = (jnp.arange(size) + size // 2) % size - size // 2
    near = jnp.clip(lags, -_REACH, _REACH)
    # Far taps follow a power law, which saves keeping a constant as long as the signal.
    decay = jnp.where(lags == near, 1, (lags - (a - b) / 2) / (near - (a - b) / 2)) ** -(a + b + 1)
    taps = jnp.asarray(_binomials(np.arange(-_REACH, _REACH + 1), a, b))[near + _REACH] * decay
    return jnp.fft.irfft(jnp.fft.rfft(samples, size) * jnp.fft.rfft(taps), size)[: len(samples)]
