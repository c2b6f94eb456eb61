"""Choosing the weight from the noise level, by Stein's unbiased estimate of the risk."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsct.core.workers import side_by_side
from jaxsct.inverse.arrays import energy, inner
from jaxsct.inverse.imaging.priors import Prior, Solver
from jaxsct.inverse.imaging.problem import NOISE_FLOOR, Problem

_OCTAVES = range(-12, 9)
_NOISELESS_OCTAVE = -9
_NEGLIGIBLE = 0.1
_GAUSSIAN_FACTOR = 16.0
_FIRST_RATIO, _HIGHEST_RATIO = 4.0, 64.0


class _Trial(NamedTuple):
    """The mean square of the residual, and the degrees of freedom of the fit for each measurement."""

    misfit: float
    freedom: float


def first_weight(problem: Problem, solver: Solver) -> float:
    """The weight that the noise level alone suggests."""
    weight = float(problem.noise_sd) * problem.weight_per_noise
    return weight * _GAUSSIAN_FACTOR if getattr(solver.prior, "potential", None) == "gaussian" else weight


def linked(problem: Problem, solver: Solver) -> Problem:
    """The problem with its `temporal_ratio` chosen, if it is a series that has none yet.

    The likeliest weight of a Laplace prior is inversely proportional to its value, so the ratio is that of
    the spatial term to the temporal one, on a first reconstruction. The stiller the series, the higher it is.
    """
    if problem.temporal_ratio is None or not math.isnan(problem.temporal_ratio):
        return problem
    if not isinstance(solver.prior, Prior):
        return problem.with_temporal_ratio(1.0)
    pilot, prior = problem.with_temporal_ratio(_FIRST_RATIO), replace(solver.prior, potential="laplace")
    solver = replace(solver, prior=prior)
    spatial, temporal = np.asarray(_values(pilot, prior, solver(pilot, first_weight(pilot, solver)).value))
    ratio = spatial / max(temporal / _FIRST_RATIO, spatial / _HIGHEST_RATIO) if spatial else _FIRST_RATIO
    return problem.with_temporal_ratio(ratio)


@eqx.filter_jit
def _values(problem: Problem, prior: Prior, x: Array) -> Array:
    spatial, temporal = prior.terms(problem, 1.0)[:2]
    moving = x - jnp.mean(x, axis=-problem.ndim - 1, keepdims=True)
    return jnp.stack([spatial.value(x), temporal.value(moving)])


def choose_weight(problem: Problem, solver: Solver) -> float:
    """The weight that minimises misfit + 2σ² · freedom, which estimates the error of Ax up to a constant.

    The search walks in octaves from `first_weight`. The freedom is the response of the solution to a
    little extra noise (Ramani et al., 2012), so each trial takes two solves.

    Patches need only the noise level, so their weight is the usual one for the `residual_noise_sd`.
    """
    problem = linked(problem, solver)
    if solver.patches:
        weight = choose_weight(problem, solver.first_stage)
        return residual_noise_sd(problem, solver, weight) * problem.weight_per_noise
    solver = solver.first_stage  # the estimate needs a solution that is continuous in the data
    centre = first_weight(problem, solver)
    if not float(problem.scale):  # an empty image
        return centre

    def run(octave: int) -> _Trial:
        return _trial(problem, solver, centre * 2.0**octave)

    # Only at a tiny weight does a non-convex prior show that it can explain the data exactly.
    seeds = (0,) if solver.prior.convex else (0, _NOISELESS_OCTAVE)
    return centre * 2.0 ** _descend(run, seeds, float(problem.noise_sd) ** 2)


def residual_noise_sd(problem: Problem, solver: Solver, weight: float) -> float:
    """The noise level given the fit at this weight: below the problem's if detail was taken for noise."""
    bound = math.sqrt(_noise_bound(_trial(problem, solver.first_stage, weight)))
    return max(min(float(problem.noise_sd), bound), NOISE_FLOOR)


def _trial(problem: Problem, solver: Solver, weight: float) -> _Trial:
    size = float(problem.noise_sd) * min(weight / first_weight(problem, solver), 1) / 2
    data = np.asarray(problem.data)
    spread = np.asarray(problem.observed) * np.float32(size)
    if problem.poisson:  # the noise of each count grows as its root
        spread *= np.sqrt(data / data[spread > 0].mean())
    shaken = data + _probe(data) * spread
    shaken = np.maximum(shaken, 0) if problem.poisson else shaken
    both = problem, eqx.tree_at(lambda own: own.data, problem, jax.device_put(shaken))
    x, moved = side_by_side(lambda own: solver(own, weight).value, both, data.size)
    return _Trial(*np.asarray(_measure(*both, x, moved)).tolist())


def _probe(like: np.ndarray) -> np.ndarray:
    """Random signs of unit power, the same each time. JAX's generator would take seconds to compile."""
    parts = 2 if np.iscomplexobj(like) else 1
    bits = np.random.default_rng(0).integers(2, size=parts * like.size, dtype=bool)
    signs = (bits.astype(np.finfo(like.dtype).dtype) * 2 - 1) * parts**-0.5
    return signs.view(like.dtype).reshape(like.shape)


def _descend(run: Callable[[int], _Trial], seeds: tuple[int, ...], variance: float) -> float:
    trials = {octave: run(octave) for octave in seeds}
    while True:
        noise = min(variance, *map(_noise_bound, trials.values()))
        risks = {octave: trial.misfit + 2 * noise * trial.freedom for octave, trial in trials.items()}
        best = min(risks, key=risks.__getitem__)
        # A lower weight can gain no more than the misfit that is left.
        if best == min(trials) and trials[best].misfit < _NEGLIGIBLE * noise * trials[best].freedom:
            return best
        # A walk that keeps going down takes longer strides, as the solves get slower.
        lower = max(2 * best, _OCTAVES[0]) if best == min(trials) <= -2 and len(seeds) == 1 else best - 1
        untried = [
            octave for octave in (lower, best - 1, best + 1) if octave in _OCTAVES and octave not in trials
        ]
        if not untried:
            break
        trials[untried[0]] = run(untried[0])
    if best - 1 not in risks or best + 1 not in risks:
        return best
    below, above = risks[best - 1] - risks[best], risks[best + 1] - risks[best]
    return best + (below - above) / (2 * (below + above)) if below + above > 0 else best


def _noise_bound(trial: _Trial) -> float:
    """What a fit leaves unexplained, for when fine detail was taken for noise.

    The exponent 1 would give the usual estimate, which falls to 0 with the weight; 2 would give the
    error of cross-validation, which includes the fit's own.
    """
    return trial.misfit / (1 - trial.freedom) ** 1.5 if trial.freedom < 0.9 else math.inf


@eqx.filter_jit
def _measure(problem: Problem, shaken: Problem, x: Array, moved: Array) -> Array:
    probe, fitted = shaken.data - problem.data, jax.vmap(problem.operator)(jnp.stack([x, moved - x]))
    # Not the sum of a broadcast, which XLA's threads get wrong at random on a CPU (JAX 0.10).
    count = jnp.mean(problem.observed, dtype=float) * float(probe.size)
    return jnp.stack([energy(fitted[0] - problem.data) / count, inner(probe, fitted[1]) / energy(probe)])
