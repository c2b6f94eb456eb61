"""The linear step of ADMM and of the quadratic solvers: solve (Σ factorᵢ AᵢᴴAᵢ) x = rhs."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsct.core.implicit import near_rounding
from jaxsct.inverse.arrays import derivative_only, inner, norm, ratio, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal, add_forms, common_basis
from jaxsct.inverse.operators.pointwise import Matrix


class DiagonalSolve(eqx.Module):
    """A division in the basis that the Gram operators share.

    One that is diagonal in pixels, such as that of coil maps, among others that are diagonal in
    frequency, is replaced by its largest value, and the excess is taken at the previous x. That adds a
    proximal term which vanishes at the solution, so ADMM converges as before.
    """

    forms: tuple[Diagonal, ...]

    def __call__(self, rhs: Array, factors: Float[Array, " operators"], previous: Array) -> Array:
        basis, forms = common_basis(self.forms), []
        for form, factor in zip(self.forms, factors, strict=True):
            if not form.fits(basis):
                rhs = rhs + times(previous, factor * (jnp.max(form.values) - form.values))
                form = form.map(jnp.max)
            forms.append(form)
        return pseudo_inverse(add_forms(forms, list(factors)))(rhs)

    @staticmethod
    def suits(forms: Sequence[Diagonal]) -> bool:
        basis = common_basis(forms)
        return all(form.exact and (form.fits(basis) or form.basis == "pixel") for form in forms)


class MatrixSolve(eqx.Module):
    """A matrix plus multiples of the identity: one SVD serves every value of the factors."""

    matrix: Matrix
    directions: Matrix
    eigenvalues: Float[Array, " rank"]
    gains: Float[Array, " others"]

    def __init__(self, matrix: Matrix, others: Sequence[Diagonal]) -> None:
        # The SVD has no derivative where singular values repeat, as they do for orthogonal rows.
        _, singular, directions = jnp.linalg.svd(jax.lax.stop_gradient(matrix.matrix), full_matrices=False)
        self.matrix, self.directions, self.eigenvalues = matrix, Matrix(directions), singular**2
        self.gains = jnp.array([form.values.reshape(()) for form in others])

    def __call__(self, rhs: Array, factors: Float[Array, " operators"], previous: Array) -> Array:
        x = self._solve(rhs, factors)
        by_matrix = derivative_only(self.matrix.gram(jax.lax.stop_gradient(times(x, factors[0]))))
        return x - derivative_only(self._solve(by_matrix, factors))

    def _solve(self, rhs: Array, factors: Float[Array, " operators"]) -> Array:
        shift = jnp.sum(factors[1:] * self.gains)
        eigenvalues = factors[0] * self.eigenvalues.reshape(-1, *[1] * (rhs.ndim - 1))
        parts = self.directions(rhs)
        if len(self.eigenvalues) == len(rhs):
            return self.directions.adjoint(times(parts, ratio(1.0, eigenvalues + shift)))
        removed = self.directions.adjoint(times(parts, ratio(eigenvalues, eigenvalues + shift)))
        return times(rhs - removed, 1 / shift)


class IterativeSolve(eqx.Module):
    """A few preconditioned CG steps from the previous x. Their error vanishes as the iterates settle."""

    operators: tuple[Operator, ...]
    forms: tuple[Diagonal, ...]
    steps: int | Array
    stepwise: bool | Array = False
    """Whether derivatives pass through steps of CG that fall short. Otherwise they solve the same system."""

    def __call__(self, rhs: Array, factors: Float[Array, " operators"], previous: Array) -> Array:
        system = NormalEquations(self.operators, self.forms, factors)

        def descend(residual: Array) -> Descent:
            return system.run(jnp.zeros_like(residual), residual, self.steps)

        residual = rhs - system(previous)
        change = jax.lax.custom_linear_solve(
            system, residual, lambda _, each: descend(each).x, lambda _, each: descend(each.conj()).x.conj()
        )
        if self.stepwise is False:
            return previous + change
        last = descend(residual)
        short = self.stepwise & (norm(last.residual) > near_rounding(rhs) * norm(rhs))
        return previous + jax.lax.stop_gradient(last.x) + derivative_only(jnp.where(short, last.x, change))


class Descent(eqx.Module):
    """The state of conjugate gradients; `alignment` is ⟨residual, preconditioned residual⟩."""

    x: Array
    residual: Array
    direction: Array
    alignment: Float[Array, ""]


class NormalEquations(eqx.Module):
    """The operator Σ factorᵢ AᵢᴴAᵢ, and conjugate gradients on it, preconditioned by its diagonal form."""

    operators: tuple[Operator, ...]
    factors: Float[Array, " operators"]
    preconditioner: Diagonal

    def __init__(self, operators: Sequence[Operator], forms: Sequence[Diagonal], factors: Array) -> None:
        self.operators, self.factors = tuple(operators), factors
        total = add_forms(forms, list(factors))
        # An approximate form may vanish where the operator does not.
        floor = 0.0 if total.exact else 1e-3 * jnp.mean(total.values)
        self.preconditioner = pseudo_inverse(total.map(lambda values: values + floor))

    def __call__(self, x: Array) -> Array:
        grams = (times(op.gram(x), factor) for op, factor in zip(self.operators, self.factors, strict=True))
        return jnp.asarray(sum(grams))

    def begin(self, x: Array, residual: Array) -> Descent:
        direction = self.preconditioner(residual)
        return Descent(x, residual, direction, inner(residual, direction))

    def descend(self, state: Descent) -> Descent:
        image = self(state.direction)
        length = ratio(state.alignment, inner(state.direction, image))
        new = self.begin(state.x + times(state.direction, length), state.residual - times(image, length))
        direction = new.direction + times(state.direction, ratio(new.alignment, state.alignment))
        return Descent(new.x, new.residual, direction, new.alignment)

    def run(self, x: Array, residual: Array, steps: int | Array) -> Descent:
        return jax.lax.fori_loop(0, steps, lambda _, state: self.descend(state), self.begin(x, residual))


def pseudo_inverse(form: Diagonal) -> Diagonal:
    """What no operator sees stays 0, as does the mean of an image known only by its differences."""
    return form.map(lambda values: ratio(1.0, values))
