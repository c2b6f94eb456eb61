"""The proximal map of a whole `Term`, for the solvers that do not split off its operator."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsct.inverse.arrays import chirp, norm, power_iteration, times
from jaxsct.inverse.potentials.base import Term

_DUAL_STEPS, _POWER_STEPS = 10, 30


class DualProx(eqx.Module):
    """The x that minimises ‖x − v‖² / 2 + step · Φ(Lx), for a convex Φ and any L (Beck and Teboulle, 2009).

    That x is v − step · Lᴴp for a slope p of Φ, which accelerated proximal steps on the dual problem find.
    Each call takes a few from the p of the last, so their error vanishes as the outer iteration settles.
    """

    term: Term
    gain: Float[Array, ""]
    """A bound on ‖L‖²."""

    def __init__(self, term: Term, like: Array) -> None:
        operator, form = term.operator, term.operator.gram_form(like)
        gain = (
            form.values.max()
            if form.exact
            else 1.1 * norm(power_iteration(operator.gram, chirp(like), _POWER_STEPS))
        )
        self.term, self.gain = term, gain

    def __call__(self, v: Array, step: Array, slope: Array) -> tuple[Array, Array, Array]:
        """x, the new slope, and the coefficients at which Φ has that slope. These tend to Lx."""
        operator, reach = self.term.operator, step * self.gain

        def ascend(count: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            slope, ahead, _ = state
            target = times(ahead, reach) + operator(v - times(operator.adjoint(ahead), step))
            coefficients = self.term.potential.prox(target, reach)
            new = times(target - coefficients, 1 / reach)
            return new, new + times(new - slope, (count / (count + 3)).astype(reach.dtype)), coefficients

        slope, _, coefficients = jax.lax.fori_loop(
            0, _DUAL_STEPS, ascend, (slope, slope, jnp.zeros_like(slope))
        )
        return v - times(operator.adjoint(slope), step), slope, coefficients
