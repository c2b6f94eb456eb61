"""Solving one problem, or every frame of a series at a weight chosen once."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.core.workers import side_by_side
from jaxsct.inverse.imaging.priors import Solver
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.inverse.imaging.weight import choose_weight, first_weight, linked
from jaxsct.inverse.potentials.base import Term


class Restored(NamedTuple):
    """An image in the units of its data, with the weight and the noise level behind it."""

    image: np.ndarray
    weight: float
    """Relative to the image's intensity, so it does not change with the units of the data."""
    noise_sd: float
    """Relative to the image's intensity too."""
    steps: int
    converged: bool


def restore(
    problem: Problem, solver: Solver | Term | Sequence[Term] | None = None, weight: float | None = None
) -> Restored:
    """The MAP image, by default with total variation and the weight of `choose_weight`.

    A `Term` of your own, or several, stand for the `Solver` that has them as its prior.
    """
    solver = solver if isinstance(solver, Solver) else Solver() if solver is None else Solver(solver)
    problem = linked(problem, solver)
    if weight is None:
        weight = choose_weight(problem, solver)
    elif not 0 < weight < math.inf:
        raise InputError(f"the weight must be a positive number, not {weight}")
    result = solver(problem, weight)
    converged = not np.asarray(result.status)
    return Restored(
        problem.image(result.value), weight, float(problem.noise_sd), int(result.steps), converged
    )


def restore_series(
    problem: Callable[[int], Problem], count: int, typical: int, solver: Solver, weight: float | None = None
) -> Iterator[Restored]:
    """The images of a series, `restore` of `problem(0)` to `problem(count − 1)`, on all local devices.

    Without a `weight`, it is chosen on the `typical` frame, and follows the noise level on the others.
    Each frame's problem is built on the device that solves it, so `problem` is called from several threads.
    """
    reference = linked(problem(typical), solver)
    factor = 0.0 if weight is not None else choose_weight(reference, solver) / first_weight(reference, solver)

    def solve(index: int) -> Restored:
        own = reference if index == typical else problem(index)
        if reference.temporal_ratio is not None:
            own = own.with_temporal_ratio(float(reference.temporal_ratio))
        return restore(own, solver, factor * first_weight(own, solver) if weight is None else weight)

    return side_by_side(solve, range(count), reference.data.size, spread=True)
