"""The data term ‖y − Ax‖² / 2."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsct.inverse.arrays import by_rows, energy, inner, ratio, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal
from jaxsct.inverse.potentials.base import Potential


class Quadratic(eqx.Module):
    """‖y − Ax‖² / 2, expanded about an `origin` so that it needs only the Gram operator.

    About an origin that fits the data, the right-hand side of the linear step is small, and so is the
    rounding error that a small penalty magnifies where A sees nothing.
    """

    operator: Operator
    origin: Array | None
    back_projection: Array
    data_energy: Float[Array, ""]

    def __init__(self, operator: Operator, y: Any, origin: Array | None = None) -> None:
        rest = y if origin is None else jax.tree.map(jnp.subtract, y, operator(origin))
        self.operator, self.origin = operator, origin
        self.back_projection, self.data_energy = operator.adjoint(rest), energy(rest)

    def gradient(self, x: Array) -> Array:
        return self.operator.gram(self._offset(x)) - self.back_projection

    def value(self, x: Array, gradient: Array | None = None) -> Float[Array, ""]:
        gradient = self.gradient(x) if gradient is None else gradient
        return (inner(self._offset(x), gradient - self.back_projection) + self.data_energy) / 2

    def _offset(self, x: Array) -> Array:
        return x if self.origin is None else x - self.origin


class Misfit(Potential):
    """The data term as a potential, for an operator whose Gram operator has the diagonal `form`."""

    data: Quadratic
    form: Diagonal

    def value(self, u: Array) -> Float[Array, ""]:
        return self.data.value(u)

    def prox(self, v: Array, step: ArrayLike) -> Array:
        inverse = self.form.map(lambda values: 1 / (1 + values * step))

        def solve(v: Array, back_projection: Array) -> Array:
            return inverse(v + times(back_projection, jnp.asarray(step)))

        if inverse.fits("pixel") or inverse.values.ndim >= v.ndim:
            return solve(v, self.data.back_projection)
        return by_rows(solve, v, self.data.back_projection)  # the transforms of each coil


def unsettled_share(
    prior: Array, misfit: Array, imbalance: Array, force: Array, inexact: Array | float = 0.0
) -> Float[Array, ""]:
    """About the share of the objective that could still be saved in the `prior`'s part of it.

    Where the data do not hold x, a weak prior moves it so slowly that every step looks small beside x. The
    `imbalance` of the two gradients must therefore be small beside either `force` too.
    """
    unsettled = jnp.where(imbalance < force, ratio(imbalance, force), 1)
    return ratio(jnp.abs(prior) * unsettled + inexact, jnp.abs(prior) + jnp.maximum(misfit, 0))
