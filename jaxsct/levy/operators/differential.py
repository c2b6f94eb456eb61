"""Ordinary differential operators with constant coefficients: products of first-order factors."""

import cmath
import itertools
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Inexact

from jaxsct.core.checks import real_array
from jaxsct.core.errors import InputError
from jaxsct.levy.compiling import compiled
from jaxsct.levy.operators.base import Grid, Stencil, Whitening, accumulate, difference

_FORGOTTEN = 12
"""The past counts until its weight has fallen by this many powers of e."""
_BASE, _DIGITS = 256, 4


class Differential(Whitening):
    """The differential operator (D - alpha_1 I) ... (D - alpha_n I), for the `poles` alpha.

    A pole of negative real part has a causal inverse, and one of positive real part an anti-causal one;
    either gives a stationary process. A pole on the imaginary axis has an inverse pinned at the origin.
    `a * b` multiplies two such operators.
    """

    poles: tuple[complex, ...] = eqx.field(static=True)
    order: float = eqx.field(static=True, repr=False)
    ndim: int = eqx.field(static=True, default=1, repr=False)

    def __init__(self, *poles: complex) -> None:
        self.poles, self.order = tuple(map(complex, poles)), float(len(poles))
        if not poles or not all(map(cmath.isfinite, self.poles)):
            raise InputError(f"a differential operator needs one or more finite poles, not {poles}")
        if any(self.poles.count(pole) != self.poles.count(pole.conjugate()) for pole in self.poles):
            raise InputError(
                f"complex poles must come in conjugate pairs, for a real process; {poles} do not"
            )

    def __mul__(self, other: "Differential") -> "Differential":
        return Differential(*self.poles, *other.poles) if isinstance(other, Differential) else NotImplemented

    def response(self, omega: ArrayLike) -> Complex[Array, "..."]:
        return jnp.prod(1j * real_array(omega)[..., None] - np.array(self.poles), axis=-1)

    def green(self, x: ArrayLike) -> Float[Array, "..."]:
        """The one that grows least: causal in the poles on the left, anti-causal in those on the right."""
        return compiled(Differential._green, self, real_array(x))

    def _green(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        causal = [pole for pole in self.poles if pole.real <= 0]
        anti = [pole for pole in self.poles if pole.real > 0]
        return jnp.where(x >= 0, _residues(causal, anti, x, 1), -_residues(anti, causal, x, -1))

    def stencil(self, step: float = 1.0) -> Stencil:
        return np.poly(np.exp(step * np.array(self.poles))).real, np.arange(self.lag + 1)

    def oversampling(self, step: float) -> int:
        return 1 if self.poles == (0,) else _cells(8 * max(1, *(abs(pole) * step for pole in self.poles)))

    def margins(self, cells: int, step: float) -> tuple[int, int]:
        def reach(rates: list[float]) -> int:
            return _cells((_FORGOTTEN + 2 * len(rates)) / min(rates) / step) if rates else 0

        before, after = (reach([sign * z.real for z in self.poles if sign * z.real > 0]) for sign in (-1, 1))
        return before, after

    def _discrete(self, samples: Grid, step: float) -> Grid:
        for growth in self._growths(step):
            change = difference(samples)
            samples = change - growth * (samples - change)
        return samples.real

    def _apply(self, samples: Grid, step: float) -> Grid:
        return self._discrete(samples, step) / self._gain(step)

    def _inverse(self, samples: Grid, step: float, origin: tuple[int, ...], p: float) -> Grid:
        growths = self._growths(step)
        samples = samples.astype(jnp.result_type(samples, *growths)) * self._gain(step)
        # The pinned factors come last, so that nothing moves their boundary values.
        for pole, growth in sorted(zip(self.poles, growths, strict=True), key=lambda pair: not pair[0].real):
            if pole.real > 0:
                following = jnp.append(samples[1:], 0) / (1 + growth)
                samples = -accumulate(following, -growth / (1 + growth), reverse=True)
            else:
                samples = accumulate(samples, growth)
            if not pole.real:
                free = jnp.exp(pole * step * (jnp.arange(len(samples)) - origin[0])) if pole else 1
                samples -= samples[origin[0]] * free
        return samples.real

    def _growths(self, step: float) -> list[complex]:
        growths = np.expm1(step * np.array(self.poles))
        return (growths if np.imag(growths).any() else np.real(growths)).tolist()

    def _gain(self, step: float) -> float:
        """The integral of the B-spline, by which L_d exceeds L."""
        if (fastest := max(abs(pole.imag) for pole in self.poles)) * step >= math.pi:
            raise InputError(f"step must lie in (0, {math.pi / fastest:g}) to follow the poles, not {step:g}")
        factors = zip(self.poles, self._growths(step), strict=True)
        return math.prod(growth / pole if pole else step for pole, growth in factors).real


def _cells(count: float) -> int:
    """Finite even for an absurd pole, so that the limit on a process's size can refuse it."""
    return math.ceil(min(count, 1e18))


def _residues(
    own: list[complex], others: list[complex], x: Float[Array, "*shape"], side: int
) -> Float[Array, "*shape"]:
    """The sum of the residues of exp(z x) / L(z) at the poles `own`, for the x whose sign is `side`.

    It is a divided difference, and so a corner of a function of a bidiagonal matrix (Opitz's formula).
    Unlike partial fractions, that holds for poles that repeat or nearly do.
    """
    if not own:
        return jnp.zeros_like(x)
    matrix = np.diag(own) + np.eye(len(own), k=-1)
    column = np.eye(len(own))[0]
    for pole in others:
        column = np.linalg.solve(matrix - pole * np.eye(len(own)), column)
    if not np.imag(own).any():  # the others are real or in pairs
        matrix, column = matrix.real, column.real
    distance = jnp.where((x >= 0) == (side > 0), side * x, 0)
    return _evolve(side * matrix, column, distance)[..., -1].real


def _evolve(
    matrix: Inexact[np.ndarray, "n n"], start: Inexact[np.ndarray, " n"], time: Float[Array, "*shape"]
) -> Inexact[Array, "*shape n"]:
    """exp(matrix time) start: a series for a fraction of a short unit, then a table for each digit above.

    Only the diagonal sets the unit, as the rest is nilpotent.
    """
    if not matrix.diagonal().any():  # a polynomial, which would outgrow the tables
        terms = (np.linalg.matrix_power(matrix, k) @ start / math.factorial(k) for k in range(len(matrix)))
        return jnp.asarray(sum(term * time[..., None] ** k for k, term in enumerate(terms)))
    unit = 2.0 ** -math.ceil(math.log2(2 * np.abs(matrix.diagonal()).max()))
    series = [np.linalg.matrix_power(unit * matrix, k) / math.factorial(k) for k in range(len(matrix) + 12)]
    units = jnp.minimum(time / unit, _BASE**_DIGITS * (1 - 2.0**-20))
    whole, state = jnp.floor(units), jnp.zeros_like(units)[..., None]
    for term in reversed(series):
        state = state * (units - whole)[..., None] + term @ start
    leap = np.sum(series, axis=0)
    for _ in range(_DIGITS):
        *table, leap = itertools.accumulate([np.eye(len(matrix)), *[leap] * _BASE], np.matmul)
        chosen = jnp.asarray(np.array(table))[(whole % _BASE).astype(int)]
        state = jnp.asarray(sum(chosen[..., k] * state[..., k, None] for k in range(len(matrix))))
        whole = jnp.floor(whole / _BASE)
    return state
