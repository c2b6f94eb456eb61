"""A constant offset of the measurements, which is fitted without a prior by centring the problem."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Inexact

from jaxsct.core.blocks import matmul
from jaxsct.inverse.arrays import select
from jaxsct.inverse.operators.pointwise import Matrix
from jaxsct.inverse.spike_slab.algorithms import Algorithm
from jaxsct.inverse.spike_slab.objective import resolution
from jaxsct.inverse.spike_slab.recovery import Given, Recovery, lengths, recover


def centre(columns: Inexact[Array, "rows *columns"], wanted: ArrayLike) -> Inexact[Array, "rows *columns"]:
    """Less their means, if that is `wanted`. A constant column becomes 0, not its rounding errors."""
    centred = columns - wanted * columns.mean(0)
    return jnp.where(lengths(centred) > resolution(columns) * lengths(columns), centred, 0)


@eqx.filter_jit
def with_intercept(
    operator: Matrix, y: Array, given: Given, algorithm: Algorithm, wanted: ArrayLike = True
) -> Recovery:
    result = recover(Matrix(centre(operator.matrix, wanted)), centre(y, wanted), given, algorithm, wanted)
    intercept = wanted * (y.mean(0) - matmul(operator.matrix.mean(0), result.value))
    return dataclasses.replace(result, intercept=intercept)


@eqx.filter_jit
def with_intercept_if_needed(operator: Matrix, y: Array, given: Given, algorithm: Algorithm) -> Recovery:
    """A column of ones competes with the others. A signal whose search takes it is solved again, centred."""
    matrix = operator.matrix
    has_constant = jnp.any((matrix == matrix[0]).all(0) & (matrix[0] != 0))
    operator = Matrix(jnp.column_stack([matrix, jnp.full(len(matrix), ~has_constant, matrix.dtype)]))
    given = jax.tree.map(lambda each: jnp.append(each, each.mean()) if jnp.ndim(each) else each, given)

    def solve(centred: Array) -> Recovery:
        return with_intercept(operator, y, given, algorithm, centred)

    def attempt(last: Recovery, centred: Array) -> tuple[Recovery, None]:
        wanted = ~centred | last.support[-1]
        return jax.lax.cond(wanted.any(), lambda: select(wanted, solve(centred), last), lambda: last), None

    passes = jnp.array([False, True])  # in a loop, so that the search compiles once
    result, _ = jax.lax.scan(attempt, jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, passes[0])), passes)
    kappa = result.kappa if result.kappa is None or result.kappa.ndim < y.ndim else result.kappa[:-1]
    own = {name: getattr(result, name)[:-1] for name in ("value", "lam", "gamma")}
    return dataclasses.replace(result, kappa=kappa, **own)
