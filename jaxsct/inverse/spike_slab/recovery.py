"""From the user's units to those of the solvers, where y and every column have length 1, and back."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Bool, Float, Inexact, PRNGKeyArray

from jaxsct.core.implicit import without_derivatives
from jaxsct.core.loop import Result, Status
from jaxsct.inverse.arrays import derivative_only, ratio, root, squared, times
from jaxsct.inverse.operators.base import Mask, Operator
from jaxsct.inverse.operators.pointwise import Matrix, Real
from jaxsct.inverse.spike_slab.algorithms import Algorithm
from jaxsct.inverse.spike_slab.objective import Penalty, Problem
from jaxsct.inverse.spike_slab.parameters import Prior, count_measured, real_parts

_PROBES = 64


class Recovery(Result[Array]):
    """A `Result` whose value is the signal, with the parameters that were given or estimated.

    The model is y = Ax + `intercept` + noise. σ and κ are None if γ was given. For a matrix of measurement
    vectors, every array has one more axis, the last, and the history is padded with NaN.
    """

    objective: Float[Array, ""]
    lam: Float[Array, " *shape"]
    gamma: Float[Array, " *shape"]
    sigma: Float[Array, ""] | None
    kappa: Float[Array, ""] | None
    intercept: Inexact[Array, ""] = eqx.field(default_factory=lambda: jnp.zeros(()))
    nonnegative: bool = eqx.field(static=True, default=False)

    @property
    def support(self) -> Bool[Array, " *shape"]:
        return self.value != 0


class Given(NamedTuple):
    """The caller's arguments; None is for one that was left out."""

    lam: Array | None
    gamma: Array | None
    sigma: Array | None
    kappa: Array | None
    column_norms: Array | None = None
    start: Array | None = None
    nonnegative: bool = False
    scale_columns: bool = False

    @property
    def complete(self) -> bool:
        """Whether nothing is left to estimate."""
        return self.gamma is not None or all(each is not None for each in (self.sigma, self.lam, self.kappa))


@eqx.filter_jit
def recover(
    operator: Operator, y: Any, given: Given, algorithm: Algorithm, centred: ArrayLike = False
) -> Recovery:
    """If the data are `centred`, they hold one measurement less."""
    with jax.default_matmul_precision("highest"):
        spent = jnp.asarray(centred) * real_parts(jax.tree.leaves(y)[0])
        operator, y = _in_one_field(operator, y, given.nonnegative)
        norms = _column_norms(operator, y) if given.column_norms is None else given.column_norms
        if not isinstance(operator, Matrix):
            return _recover(operator @ Mask(ratio(1.0, norms)), norms, y, given, algorithm, spent)
        operator = Matrix(times(operator.matrix, ratio(1.0, norms)))

        def one(y: Array) -> Recovery:
            return _recover(operator, norms, y, given, algorithm, spent)

        return one(y) if y.ndim == 1 else jax.vmap(one, 1, -1)(y)


def _recover(
    operator: Operator, norms: Array, y: Any, given: Given, algorithm: Algorithm, spent: Array
) -> Recovery:
    """The searches take no derivatives. What they find gets them from its conditions of optimality."""
    length = lengths(ravel_pytree(y)[0])
    length = jnp.where(length == 0, 1, length)
    y = jax.tree.map(lambda part: times(part, 1 / length), y)
    units = length * (1 if given.scale_columns else jnp.where(norms > 0, norms, 1))
    lam = None if given.lam is None else given.lam / units
    sigma = None if given.sigma is None else given.sigma / length
    prior = Prior(sigma, lam, given.kappa, given.nonnegative, count_measured(operator, y) - spent)
    like, frozen = operator.adjoint(y), without_derivatives((operator, y, prior))
    start = None if given.start is None else times(given.start.astype(like.dtype), norms / length)
    if given.complete:
        fit, over_capacity = algorithm.first_guess(*frozen) if start is None else start, False
    else:
        fit, over_capacity = algorithm.likeliest(*frozen)
        fit = Problem(operator, y, Penalty.free(like, given.nonnegative)).differentiable(fit)
    if given.gamma is None:
        parameters = prior.fill(fit, jax.tree.map(jnp.subtract, y, operator(fit)))
        penalty = prior.penalty(parameters, fit)
        sigma, kappa, gamma = parameters.sigma * length, parameters.kappa, penalty.gamma * length**2
    else:
        sigma, kappa, gamma = None, None, jnp.broadcast_to(given.gamma, fit.shape)
        scaled = jnp.maximum(gamma, 0) / length / length
        penalty = Penalty(jnp.broadcast_to(jnp.asarray(lam), fit.shape), scaled, given.nonnegative)
    problem = Problem(operator, y, penalty)
    result = algorithm.solve(*without_derivatives((problem, fit if start is None else start)))
    x, paid, status = problem.differentiable(result.value), jnp.minimum(gamma, 0).sum(), result.status
    if isinstance(operator, Matrix):
        settled = problem.is_settled(result.value, algorithm.slack)
        status = jnp.where(result.converged & ~settled, Status.MAX_STEPS, status)
    estimated = given.gamma is None and given.sigma is None
    ambiguous = prior.is_ambiguous(result.value, problem.residual(result.value), penalty, estimated)
    status = jnp.where((status == Status.CONVERGED) & ambiguous, Status.AMBIGUOUS, status)
    objective = result.history[result.steps - 1] + derivative_only(penalty.objective(x, problem.residual(x)))
    return Recovery(
        value=times(x, ratio(length, norms)),
        status=jnp.where(over_capacity, Status.OVER_CAPACITY, status),
        steps=result.steps,
        history=jax.lax.stop_gradient(result.history * length**2 + paid),
        objective=objective * length**2 + paid,
        lam=penalty.lam * length * norms,
        gamma=gamma,
        sigma=sigma,
        kappa=kappa,
        intercept=jnp.zeros((), x.dtype),
        nonnegative=given.nonnegative,
    )


def _in_one_field(operator: Operator, y: Any, nonnegative: bool) -> tuple[Operator, Any]:
    """A matrix and its data are both real or both complex. A non-negative signal is real."""
    if not isinstance(operator, Matrix):
        return operator @ Real() if nonnegative and jnp.iscomplexobj(operator.adjoint(y)) else operator, y
    matrix, y = (array.astype(jnp.result_type(operator.matrix, y)) for array in (operator.matrix, y))
    if nonnegative and jnp.iscomplexobj(y):
        matrix, y = (jnp.concatenate([array.real, array.imag]) for array in (matrix, y))
    return Matrix(matrix), y


def _column_norms(operator: Operator, y: Any) -> Float[Array, " *shape"]:
    """Exact for a matrix. Otherwise from random probes, to about a tenth."""
    if isinstance(operator, Matrix):
        return lengths(operator.matrix)
    keys = jax.random.split(jax.random.key(0), _PROBES)
    empty = jnp.zeros_like(operator.adjoint(y).real)
    total = jax.lax.fori_loop(
        0, _PROBES, lambda i, total: total + squared(probe(operator, y, keys[i])), empty
    )
    return jnp.sqrt(total / _PROBES)


def probe(operator: Operator, y: Any, key: PRNGKeyArray) -> Inexact[Array, " *shape"]:
    """Aᴴz for random signs z in the shape of y. Its mean square is the squared length of each column."""
    flat, unflatten = ravel_pytree(y)
    noise = jax.random.normal(key, flat.shape, flat.dtype)
    signs = jnp.sign(noise.real) + 1j * jnp.sign(noise.imag) if jnp.iscomplexobj(flat) else jnp.sign(noise)
    back = operator.adjoint(unflatten(signs))
    return times(back, 0.5**0.5 if jnp.iscomplexobj(flat) and jnp.iscomplexobj(back) else 1)


def lengths(columns: Inexact[Array, "rows *columns"]) -> Float[Array, " *columns"]:
    """Without squares that overflow or underflow."""
    peak = jax.lax.stop_gradient(jnp.abs(columns).max(0))
    return peak * root(squared(times(columns, ratio(1.0, peak))).sum(0))
