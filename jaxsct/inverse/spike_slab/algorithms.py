"""The solvers behind one interface, so that scaling, estimation and batches are written once."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Bool

from jaxsct.core.loop import Result
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.spike_slab.bulk_moves import bulk_search, likeliest_in_bulk
from jaxsct.inverse.spike_slab.convex_refinement import factorise, refine
from jaxsct.inverse.spike_slab.floating_search import likeliest_on_path
from jaxsct.inverse.spike_slab.objective import Problem
from jaxsct.inverse.spike_slab.parameters import Prior
from jaxsct.inverse.spike_slab.single_moves import search


class Algorithm(eqx.Module):
    capacity: int | None
    """The slots of a support. Without them, parameters are estimated in bulk."""
    max_steps: int
    slack: ClassVar[float] = 5.0
    """For `Problem.is_settled`. An algorithm with a tolerance of its own stops short by design."""

    @abc.abstractmethod
    def solve(self, problem: Problem, start: Array) -> Result[Array]: ...

    def first_guess(self, operator: Operator, y: Any, prior: Prior) -> Array:
        """Where to start if neither the caller nor the estimation of parameters has said."""
        return jnp.zeros_like(operator.adjoint(y))

    def likeliest(self, operator: Operator, y: Any, prior: Prior) -> tuple[Array, Bool[Array, ""]]:
        """The fit to estimate the parameters from, and whether the capacity was too small to find it."""
        if self.capacity is None:
            return likeliest_in_bulk(operator, y, prior), jnp.array(False)
        return _in_turn(likeliest_on_path, capacity=self.capacity)(_atoms(operator), y, prior)


class SingleMoves(Algorithm):
    exact: bool
    restarts: int
    slack: ClassVar[float] = 1.0

    def solve(self, problem: Problem, start: Array) -> Result[Array]:
        solver = _in_turn(search, **vars(self))
        return solver((_atoms(problem.operator), problem.y, problem.penalty), start != 0)


class BulkMoves(Algorithm):
    tol: Array

    def first_guess(self, operator: Operator, y: Any, prior: Prior) -> Array:
        """A descent from 0 would keep its early mistakes, which the falling γ of this path prunes."""
        return likeliest_in_bulk(operator, y, dataclasses.replace(prior, sigma=None, lam=None, kappa=None))

    def solve(self, problem: Problem, start: Array) -> Result[Array]:
        return bulk_search(problem, start, max_steps=self.max_steps, tol=self.tol)


class Refinement(Algorithm):
    tol: Array

    def solve(self, problem: Problem, start: Array) -> Result[Array]:
        return _in_turn(refine, max_steps=self.max_steps)(problem, factorise(problem), self.tol)


def _atoms(operator: Operator) -> Array:
    assert isinstance(operator, Matrix)
    return operator.matrix.T


def _in_turn(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """On a CPU, `vmap` takes the signals one at a time.

    Each then stays in the cache, stops when it is done, and skips the branches that it does not need.
    """

    def call(*arrays: Any) -> Any:
        return function(*arrays, **options)

    return sequential_vmap(call) if jax.default_backend() == "cpu" else call
