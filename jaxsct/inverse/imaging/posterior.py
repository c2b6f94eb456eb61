"""Error bars for an image, from a posterior whose prior is fitted to the data by marginal likelihood.

The weight that suits a MAP image makes a poor distribution of images: it is as rough in empty air as at an
edge. Here the first three differences are Gaussian, with a variance that changes smoothly from place to
place. Stochastic EM fits that variance, the balance of the differences, and the noise level.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy.ndimage import gaussian_filter, maximum_filter

from jaxsct.core.checks import check_range
from jaxsct.core.draws import bulk_key
from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import chirp, norm, power_iteration
from jaxsct.inverse.imaging.priors import Solver
from jaxsct.inverse.imaging.problem import NOISE_FLOOR, Problem
from jaxsct.inverse.imaging.weight import choose_weight, linked, residual_noise_sd
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.differences import Gradient, Laplacian
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.potentials.convex import Gaussian, NonNegative
from jaxsct.inverse.solvers.langevin import Dynamics, run_chains, sample_posterior, temperature
from jaxsct.inverse.solvers.misfit import Quadratic

_ROUNDS, _ROUND_SHARE = 30, 0.01
_WINDOW = 0.8
"""The SD, in pixels, of the window in which a variance is fitted."""
_LEAST_VARIANCE = 0.01
"""Of a difference, over that of the noise."""
_HASTE, _BALANCE_HASTE = 1.5, 4.0
"""Steps of EM are lengthened by these factors, as most of what it averages over was never measured."""
_FRICTION = 0.04
_HIGHEST_R_HAT = 1.3


class ErrorBars(NamedTuple):
    """The posterior of an image, in the units of its data."""

    mean: np.ndarray
    sd: np.ndarray
    """The root mean square of the distance from the mean."""
    magnitude_sd: np.ndarray
    """The same for the magnitude, in which an error of the phase does not count."""
    draws: np.ndarray
    effective_samples: float
    r_hat: float
    """All but a twentieth of the pixels have a lower R-hat."""

    @property
    def mixed(self) -> bool:
        return self.r_hat < _HIGHEST_R_HAT


def error_bars(
    problem: Problem,
    solver: Solver | None = None,
    weight: float | None = None,
    *,
    key: PRNGKeyArray,
    noise_known: bool = False,
    samples: int = 2000,
    chains: int = 2,
    draws: int = 0,
) -> ErrorBars:
    """The posterior mean and SD of a problem's image, and some `draws`.

    Without a `weight`, the prior is fitted to the data, starting from the solver's image. With one, it is the
    solver's prior at that weight. Patches always take the fitted prior's spread, about their own image.
    The noise level is fitted too, unless the problem's is `noise_known`. For the rest see `sample_posterior`.
    """
    solver = solver or Solver()
    if problem.poisson:
        raise InputError("error bars are for Gaussian noise, not for Poisson counts")
    check_range("the weight", 1 if weight is None else weight)
    problem = linked(problem, solver)
    chosen = weight or choose_weight(problem, solver)
    x = np.asarray(solver(problem, chosen).value)
    nonnegative = any(isinstance(term.potential, NonNegative) for term in solver.prior.terms(problem, chosen))
    noise_sd = float(problem.noise_sd) if noise_known else residual_noise_sd(problem, solver, chosen)
    phase = np.ones((), x.dtype) if nonnegative else problem.smooth_phase(x)
    parts = _FromParts(phase, 2 if np.iscomplexobj(x) and not nonnegative else 1)
    if weight and not solver.patches:
        terms = [
            term if isinstance(term.potential, NonNegative) else Term(term.operator @ parts, term.potential)
            for term in solver.prior.terms(problem, weight)
        ]
        limits = {"key": key, "samples": samples, "chains": chains, "draws": draws}
        found = sample_posterior(
            problem.operator @ parts, problem.data, terms, noise_sd, start=parts.adjoint(x), **limits
        )
    else:
        fit_key, key = jax.random.split(key)
        steps = max(round(_ROUND_SHARE * samples), 10)
        dynamics = _fitted(problem, parts, x, noise_sd, noise_known, nonnegative, fit_key, steps)
        found = run_chains(dynamics, key, samples, chains, draws)
    mean, sd, effective, r_hat, drawn = jax.device_get(found)
    if solver.patches:
        centre = np.asarray(parts.adjoint(x))
        mean, drawn = centre, np.maximum(drawn - mean + centre, 0 if nonnegative else -np.inf)

    def length(values: np.ndarray) -> np.ndarray:
        return problem.image(np.linalg.norm(values, axis=0))

    def over(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)

    image, spread = problem.image(parts(jnp.asarray(mean))), length(sd)
    mixing = over(spread, length(sd / r_hat))[spread > 0]
    return ErrorBars(
        image,
        spread,
        over(length(mean * sd), length(mean)) * np.asarray(problem.scale),
        np.array([problem.image(parts(each)) for each in drawn], image.dtype).reshape(-1, *image.shape),
        float(effective),
        float(np.quantile(mixing, 0.95)) if mixing.size else 1.0,
    )


class _FromParts(Operator):
    """An image from its part along a `phase`, and perhaps its part across it, which is far smaller."""

    phase: np.ndarray
    count: int = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        return (x[0] + 1j * x[1] if self.count == 2 else x[0]) * self.phase

    def adjoint(self, y: ArrayLike) -> Array:
        aligned = jnp.conj(self.phase) * y
        return jnp.stack([aligned.real, aligned.imag][: self.count])


def _fitted(
    problem: Problem,
    parts: _FromParts,
    x: np.ndarray,
    noise_sd: float,
    noise_known: bool,
    nonnegative: bool,
    key: PRNGKeyArray,
    steps: int,
) -> Dynamics:
    """The prior is Σ balance · |band(x)|² / (2 variance), over the bands and the pixels.

    At the likeliest prior, that is as large under the posterior as under the prior itself: 1/2 a pixel,
    of which each band has its share of the spectrum.
    """
    first, second = Gradient(problem.ndim), Laplacian(problem.ndim)
    bands: list[Operator] = [first, second, first @ second]
    if problem.temporal_ratio is not None:
        bands.append(Gradient(axes=-problem.ndim - 1))
    data, strongest, squares, spectra = _begin(problem, parts, x, bands)
    squares, spectra, space = np.asarray(squares), np.asarray(spectra), range(-problem.ndim, 0)
    heat = temperature(problem.data, noise_sd)
    count = np.broadcast_to(problem.observed, problem.data.shape).sum() * (1 + np.iscomplexobj(problem.data))
    balance, key = np.array([1, 0.5, 0.1, 1][: len(bands)]), bulk_key(key)

    def local(squares: np.ndarray) -> np.ndarray:
        return gaussian_filter(np.tensordot(balance, squares, 1), _WINDOW, mode="wrap", axes=space)

    def dynamics(start: Array) -> Dynamics:
        weights = heat / variance
        nearby = maximum_filter(weights, 3, mode="wrap", axes=space)
        mass = float(strongest) + balance @ spectra.max(1) * nearby
        mass *= 1 + 2 * nonnegative  # a bounce needs shorter steps
        numbers = heat, mass, _FRICTION, *np.multiply.outer(balance, weights)
        noise, inertia, friction, *each = (jnp.asarray(np.asarray(value, start.dtype)) for value in numbers)
        terms = tuple(map(Term, bands, map(Gaussian, each)))
        return Dynamics(data, terms, noise, start, inertia, friction, nonnegative)

    start = jnp.asarray(data.origin)
    variance, moving = (np.sqrt(local(squares)) + np.sqrt(heat) / 2) ** 2, (start, 0 * start)
    for index in range(_ROUNDS):
        moving, (squares, misfit) = _round(dynamics(start), moving, key, np.int32(index), np.int32(steps))
        squares, noise = np.asarray(squares), heat * balance @ spectra.mean(1) / spectra[0].mean()
        # Air has no structure, so it must not vote on the balance.
        found = balance * (squares / (variance + noise)).reshape(len(bands), -1).sum(1, float)
        expected = balance * np.mean(spectra / np.maximum(balance @ spectra, 1e-9), axis=1)
        wanted = np.maximum(expected, 1e-9) / np.maximum(found, 1e-9)
        variance *= (local(squares) / variance) ** _HASTE / balance.sum()
        balance *= np.exp(np.clip(_BALANCE_HASTE * np.log(wanted / wanted[0]), -0.3, 0.3))
        balance = np.clip(balance, 0.01, [1, 10, 100, 100][: len(bands)])
        variance = np.maximum(variance * balance.sum(), _LEAST_VARIANCE * noise)
        heat = heat if noise_known else max(2 * float(misfit) / count, NOISE_FLOOR**2)
    return dynamics(moving[0])


@eqx.filter_jit
def _begin(
    problem: Problem, parts: _FromParts, x: ArrayLike, bands: Sequence[Operator]
) -> tuple[Quadratic, Float[Array, ""], Array, Float[Array, "bands frequencies"]]:
    """The misfit about x, its greatest curvature, and each band's squares and spectrum."""
    start = parts.adjoint(x)
    strongest = 1.1 * norm(power_iteration(problem.operator.gram, chirp(jnp.asarray(x)) + 1, 10))
    spectra = jnp.stack(jnp.broadcast_arrays(*(band.gram_form(start).values for band in bands)))
    data = Quadratic(problem.operator @ parts, problem.data, start)
    return data, strongest, _squares(bands, start), spectra.reshape(len(bands), -1)


@eqx.filter_jit
def _round(
    dynamics: Dynamics, moving: tuple[Array, Array], key: Array, index: Any, steps: Any
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    def observe(x: Array) -> tuple[Array, Array]:
        return _squares([term.operator for term in dynamics.terms], x), dynamics.data.value(x)

    return dynamics.walk(moving, jax.random.fold_in(key, index), steps, observe)


def _squares(bands: Sequence[Operator], x: Array) -> Float[Array, "bands *image"]:
    return jnp.stack([sum(part**2 for part in band(x).reshape(-1, *x.shape)) for band in bands])
