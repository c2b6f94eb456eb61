"""The knots and weights of an L-spline from its samples, off any grid."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.blocks import bucket
from jaxsct.core.checks import check_count, check_range
from jaxsct.core.errors import InputError
from jaxsct.levy.operators.base import Whitening
from jaxsct.levy.operators.differential import Differential
from jaxsct.levy.operators.sampling import POINTS, Aperture, as_differential
from jaxsct.levy.operators.splines import Spline

_CANDIDATE_VALUES = 2**23
_PRICE = 3
"""A knot must raise twice the log-likelihood by this, times the log of the number of samples."""

Vector = Float[np.ndarray, " size"]


class FittedSpline(NamedTuple):
    """What `fit_spline` finds. The standard errors are those of the Cramér-Rao bound at the fit."""

    knots: Vector
    weights: Vector
    knots_sd: Vector
    weights_sd: Vector
    noise_sd: float
    spline: Spline
    """The whole signal. Its further knots lie outside the samples, and add the part that L removes."""


def fit_spline(
    operator: Whitening,
    samples: ArrayLike,
    count: int | None = None,
    *,
    x: ArrayLike | None = None,
    aperture: Aperture = POINTS,
) -> FittedSpline:
    """The L-spline with `count` free knots that fits the samples best in least squares.

    The samples lie at `x`, by default 0, 1, 2, ..., and NaN is left out. Without a `count`, an information
    criterion chooses it. Knots are added and removed one at a time, and all slide after each change.
    """
    operator, samples = as_differential(operator), np.ma.filled(np.ma.asarray(samples) * 1.0, np.nan)
    x = np.arange(samples.size, dtype=float) if x is None else np.asarray(x, float)
    if samples.ndim != 1 or x.shape != samples.shape or np.iscomplexobj(samples):
        raise InputError(f"samples must be real and 1-D, with one x each, not {samples.shape} and {x.shape}")
    x, samples = x[~np.isnan(samples)], samples[~np.isnan(samples)]
    check_range("samples and x", [samples, x], -math.inf)
    if operator.lag == 1 and not aperture.width:
        raise InputError("values at points cannot place a jump between two samples; give their Aperture")
    if count is not None:
        check_count("count", count, 0)
    if (most := (len(np.unique(x)) - operator.lag - 1) // 3) < (count or 1):
        raise InputError(f"a knot needs three samples, so these {len(x)} allow only {max(most, 0)}")
    with jax.enable_x64():  # Green's functions that overlap this much are too alike for float32
        problem = _Problem(operator, aperture, x, samples)
        fit = _search(problem, count, most)
    jacobian, inner = np.hstack([fit.columns, fit.slopes]), slice(operator.lag, len(fit.weights))
    noise_sd, norms = math.sqrt(fit.squares / (len(x) - jacobian.shape[1])), _norms(jacobian)
    _, sizes, directions = np.linalg.svd(jacobian / norms, full_matrices=False)
    sd = noise_sd * np.linalg.norm(directions.T / sizes.clip(1e-30), axis=1) / norms
    knots_sd = sd[inner.stop :] / np.abs(fit.weights[inner]).clip(1e-30)
    spline = Spline(operator, np.append(problem.outer, fit.knots), fit.weights)
    return FittedSpline(fit.knots, fit.weights[inner], knots_sd, sd[inner], noise_sd, spline)


class _Fit(NamedTuple):
    knots: Vector
    weights: Vector
    """Of the outer knots, then of these."""
    columns: Float[np.ndarray, "n weights"]
    slopes: Float[np.ndarray, "n knots"]
    residual: Vector
    squares: float


class _Problem:
    def __init__(self, operator: Differential, aperture: Aperture, x: Vector, samples: Vector) -> None:
        self.operator, self.aperture, self.x, self.y = operator, aperture, x, samples.astype(float)
        self.rounding = (
            len(x) * ((4 * float(np.finfo(samples.dtype).eps) + 1e-10) * np.abs(self.y).max()) ** 2
        )
        places, poles = np.unique(x), np.array(operator.poles)
        self.ends = places[0], places[-1]
        away = aperture.width / 2 + np.arange(1, len(poles) + 1) / max(1 / np.ptp(x), *np.abs(poles))
        self.outer = np.where(np.sort(np.real(poles)) > 0, places[-1] + away[::-1], places[0] - away)
        self.candidates = (places[1:] + places[:-1])[:: 1 + len(x) ** 2 // _CANDIDATE_VALUES] / 2
        self.trials = self._greens(self.candidates)[0]

    def fit(self, knots: Vector) -> _Fit:
        columns, slopes = self._greens(np.append(self.outer, knots))
        weights = _least_squares(columns, self.y)
        residual = self.y - columns @ weights
        return _Fit(
            knots, weights, columns, slopes[:, len(self.outer) :], residual, float(residual @ residual)
        )

    def slide(self, knots: Vector) -> _Fit:
        """Gauss-Newton. The misfit has kinks, so a knot that turns back is damped, and the others are not."""
        best = fit = self.fit(np.sort(knots))
        damping, last, idle = np.zeros(len(knots)), np.zeros(len(knots)), 0
        while idle < 6 and len(knots) and best.squares > 1e-4 * self.rounding:
            basis = np.linalg.qr(fit.columns)[0]
            own = (fit.slopes - basis @ (basis.T @ fit.slopes)) * fit.weights[len(self.outer) :]
            damped = np.vstack([own, np.diag(np.sqrt(damping + 1e-9) * _norms(own))])
            move = _least_squares(damped, np.pad(fit.residual, (0, len(knots))))
            room = np.diff(fit.knots, prepend=self.ends[0], append=self.ends[1]) / 2.1
            move = move.clip(-room[:-1], room[1:])
            damping, last = np.where(move * last < 0, 3 * damping + 0.5, damping / 2), move
            fit = self.fit(fit.knots + move)
            idle = 0 if fit.squares < best.squares * (1 - 0.01 / len(self.y)) else idle + 1
            best = min(best, fit, key=lambda each: each.squares)
        return best

    def across_kinks(self, fit: _Fit) -> _Fit:
        """A knot may have settled one sample away from a better place."""
        for shift in np.array([-0.5, 0.5]) * np.ptp(self.x) / len(self.x):
            others = self.slide(np.clip(fit.knots + shift, *self.ends)).knots
            for own in np.eye(len(others), dtype=bool):
                fit = min(fit, self.fit(np.where(own, others, fit.knots)), key=lambda each: each.squares)
        return self.slide(fit.knots)

    def with_one_more(self, fit: _Fit) -> _Fit:
        basis = scipy.linalg.orth(_unit(np.hstack([fit.columns, fit.slopes])))
        new = self.trials - basis @ (basis.T @ self.trials)
        gains = np.abs(fit.residual @ new) / (_norms(new) + 1e-12 * _norms(self.trials))
        return self.slide(np.append(fit.knots, self.candidates[gains.argmax()]))

    def with_one_less(self, fit: _Fit) -> _Fit:
        """Without the knot that the others, by sliding a little, stand in for best."""
        small = np.asarray(np.linalg.qr(np.column_stack([fit.columns, fit.slopes, self.y]), mode="r"))

        def loss(knot: int) -> float:
            rest = np.delete(small, [len(self.outer) + knot, len(fit.weights) + knot, -1], axis=1)
            return float(np.linalg.norm(small[:, -1] - rest @ _least_squares(rest, small[:, -1])))

        return self.slide(np.delete(fit.knots, min(range(len(fit.knots)), key=loss)))

    def _greens(self, knots: Vector) -> list[Float[np.ndarray, "n knots"]]:
        padded = np.resize(knots, bucket(max(len(knots), 16)))
        both = _greens(self.operator, self.aperture, jnp.asarray(self.x), jnp.asarray(padded))
        return [np.asarray(each)[:, : len(knots)] for each in both]


def _search(problem: _Problem, count: int | None, most: int) -> _Fit:
    """Go well past the best number of knots and come back, for as long as that finds a better fit."""
    size = len(problem.y)

    def cost(fit: _Fit) -> tuple[int, float]:
        misfit = size * math.log(fit.squares + problem.rounding + 1e-300)
        return 0 if count is None else abs(len(fit.knots) - count), misfit + _PRICE * math.log(size) * len(
            fit.knots
        )

    best = problem.fit(np.zeros(0))
    while True:
        fit = start = best
        while len(fit.knots) < min(most, 6 + 1.25 * len(best.knots)):
            best = min(best, fit := problem.with_one_more(fit), key=cost)
        while len(fit.knots) > max(len(best.knots) - 2, 0):
            fit = problem.with_one_less(fit)
            if len(fit.knots) <= len(best.knots):
                fit = problem.across_kinks(fit)
            best = min(best, fit, key=cost)
        if len(best.knots) == len(start.knots) and cost(best)[1] > cost(start)[1] - 0.1:
            return best


@eqx.filter_jit
def _greens(operator: Differential, aperture: Aperture, x: Array, knots: Array) -> tuple[Array, Array]:
    """The samples of an impulse at each knot, and their slopes as it moves."""
    return jax.jvp(
        lambda knots: aperture.green(operator, x[:, None] - knots), (knots,), (jnp.ones_like(knots),)
    )


def _norms(columns: Float[np.ndarray, "n columns"]) -> Vector:
    return np.linalg.norm(columns, axis=0).clip(1e-150)


def _unit(columns: Float[np.ndarray, "n columns"]) -> Float[np.ndarray, "n columns"]:
    return columns / _norms(columns)


def _least_squares(columns: Float[np.ndarray, "n columns"], y: Vector) -> Vector:
    return np.linalg.lstsq(_unit(columns), y)[0] / _norms(columns)
