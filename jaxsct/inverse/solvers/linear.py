"""The solvers for Gaussian priors: Tikhonov's and Wiener's."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import inexact
from jaxsct.core.implicit import differentiable_fixed_point, stepwise_only
from jaxsct.core.loop import Info, Result, iterate
from jaxsct.inverse.arrays import inner, norm, ratio, root, times
from jaxsct.inverse.operators.base import Identity, Mask, Operator
from jaxsct.inverse.operators.diagonal import add_forms
from jaxsct.inverse.operators.fourier import Fourier
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.potentials.convex import Gaussian
from jaxsct.inverse.solvers.linear_steps import Descent, IterativeSolve, NormalEquations
from jaxsct.inverse.solvers.misfit import Quadratic, unsettled_share
from jaxsct.inverse.solvers.problem import Task, first_guess, on_domain, run

_STEPS_FOR_DERIVATIVES = 10


def tikhonov(
    operator: Operator,
    y: Any,
    weight: ArrayLike,
    transform: Operator | None = None,
    *,
    start: ArrayLike | None = None,
    max_steps: int = 500,
    tol: ArrayLike = 1e-5,
) -> Result[Array]:
    """Minimise ‖y − Ax‖² / 2 + weight · ‖Lx‖² / 2, with L the `transform` (by default the identity).

    If AᴴA and LᴴL are diagonal in one basis, this is a division there, which counts as one step. Otherwise it
    is conjugate gradients, preconditioned by such a division, and `tol` bounds the relative residual.
    """
    term = Term(Identity() if transform is None else transform, Gaussian(weight))
    if np.ndim(weight):  # it belongs to the coefficients Lx, whichever basis the system is diagonal in
        term = Term(Mask(root(inexact(weight))) @ term.operator, Gaussian(1.0))
    return run("conjugate gradients", _solve, Task(operator, y, (term,), start, max_steps, tol))


def wiener(
    operator: Operator, y: Any, noise_sd: ArrayLike, spectrum: Float[ArrayLike, " *shape"], **options: Any
) -> Result[Array]:
    """The posterior mean of a stationary Gaussian signal in white noise; `options` are `tikhonov`'s.

    `spectrum` is the expected |Fourier()(x)|², so with the zero frequency at its centre.
    """
    return tikhonov(operator, y, 1.0, Mask(_whitening(noise_sd, spectrum)) @ Fourier(), **options)


@jax.jit
def _whitening(noise_sd: ArrayLike, spectrum: ArrayLike) -> Array:
    return jnp.divide(noise_sd, jnp.sqrt(jnp.maximum(spectrum, 1e-12 * jnp.max(spectrum))))


@eqx.filter_jit
def _solve(task: Task, stepwise: bool) -> Result[Array]:
    operator, y, (term,), start, max_steps, tol = task
    assert isinstance(term.potential, Gaussian)
    data = Quadratic(operator, y)
    rhs = data.back_projection
    operators = operator, on_domain(term.operator, rhs)
    forms = tuple(each.gram_form(rhs) for each in operators)
    factors = jnp.append(1, term.potential.weight).astype(rhs.real.dtype)
    system = NormalEquations(operators, forms, factors)
    x = first_guess(start, rhs)
    if add_forms(forms, list(factors)).exact:
        x = system.preconditioner(rhs)
        objective = jax.lax.stop_gradient(data.data_energy - inner(x, rhs)) / 2
        solved = iterate(
            lambda _, __: (None, Info(objective, done=jnp.array(True))), None, None, max_steps=max_steps
        )
        return solved.with_value(x)
    system, looped, x = stepwise_only((system, data, x), stepwise)
    first = system.begin(x, looped.back_projection - (0 if start is None else system(x)))
    result = iterate(_step, first, (system, looped), max_steps=max_steps, tol=tol, checkpointed=stepwise)
    residual = ratio(norm(result.value.residual), norm(rhs)) if stepwise else None
    given = IterativeSolve(operators, forms, _STEPS_FOR_DERIVATIVES), rhs, factors
    x = differentiable_fixed_point(
        _refine, result.value.x, given, max_steps=max_steps, tol=tol, residual=residual
    )
    return result.with_value(x)


def _step(state: Descent, given: tuple[NormalEquations, Quadratic]) -> tuple[Descent, Info]:
    system, data = given
    size = norm(data.back_projection)
    rounding = jnp.finfo(size.dtype).eps * size
    # A residual that went on falling would underflow, and CG would then diverge.
    going = norm(state.residual) > rounding / 100
    state = system.descend(dataclasses.replace(state, alignment=going * state.alignment))
    objective = (data.data_energy - inner(state.x, data.back_projection + state.residual)) / 2
    pull = times(system.operators[1].gram(state.x), system.factors[1])
    prior, imbalance = inner(state.x, pull) / 2, norm(state.residual)
    doubt = unsettled_share(prior, objective - prior, imbalance + rounding, norm(pull))
    # Where only a weak prior holds x, a residual that is small beside the data can still hide a large error.
    residual = ratio(imbalance, jnp.clip(100 * norm(pull), size / 30, size))
    return state, Info(objective, jnp.maximum(residual, doubt**2 / 10))


def _refine(x: Array, given: tuple[IterativeSolve, Array, Array]) -> Array:
    solve, rhs, factors = given
    return solve(rhs, factors, x)
