"""A continuous signal as coefficients of an operator's B-splines, and its samples through an aperture."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsct.core.checks import check_range, real_array
from jaxsct.core.errors import InputError
from jaxsct.inverse.operators.base import Operator
from jaxsct.levy.compiling import in_double
from jaxsct.levy.operators.base import Whitening
from jaxsct.levy.operators.derivative import Derivative
from jaxsct.levy.operators.differential import Differential


class Aperture(eqx.Module):
    """What a sample sees: the signal's mean over a `width` that is centred on it.

    `profile` weighs equal parts of that width, from left to right. A width of 0 gives values at points.
    """

    width: float = eqx.field(static=True)
    profile: tuple[float, ...] = eqx.field(static=True)

    def __init__(self, width: float = 0.0, profile: ArrayLike | list[float] = 1.0) -> None:
        check_range("width", width, ends="[)")
        check_range("the sum of the profile", np.sum(profile))
        self.width, self.profile = float(width), tuple((np.ravel(profile) / np.sum(profile)).tolist())

    def green(self, operator: Differential, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Its samples of Green's function. They are exact, as that of L D is the integral of that of L."""
        if not self.width:
            return operator.green(x)
        edges = self.width * np.linspace(-0.5, 0.5, len(self.profile) + 1)
        integrals = jnp.diff((operator * Differential(0)).green(x[..., None] + edges))
        return jnp.sum(integrals * np.array(self.profile), axis=-1) * len(self.profile) / self.width


POINTS = Aperture()


class SplineSamples(Operator):
    """The forward model from coefficients to samples that `BSplines.sampling` gives."""

    weights: Float[Array, "*points taps"]
    indices: Int[Array, "*points taps"]
    size: int = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        if x.shape != (self.size,):
            raise InputError(
                f"there are {self.size} B-splines, but the coefficients have the shape {x.shape}"
            )
        return jnp.sum(self.weights * x[self.indices], axis=-1)

    def adjoint(self, y: Array) -> Array:
        parts = self.weights * y[..., None]
        return jnp.zeros(self.size, parts.dtype).at[self.indices].add(parts)


class BSplines(eqx.Module):
    """The L-splines from `start` to `stop` with knots `step` apart: the sums of `size` shifted B-splines.

    L s is then a train of impulses whose weights are `Increments(operator, step)` of the coefficients. So a
    potential on those is a prior on the continuous signal.
    """

    operator: Differential = eqx.field(static=True)
    start: float = eqx.field(static=True)
    stop: float = eqx.field(static=True)
    step: float = eqx.field(static=True)

    def __init__(self, operator: Whitening, start: float, stop: float, step: float = 1.0) -> None:
        check_range("stop - start", stop - start)
        check_range("step", step)
        self.operator = as_differential(operator)
        self.start, self.stop, self.step = float(start), float(stop), float(step)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return math.floor((self.stop - self.start) / self.step + 1e-4) + self.operator.lag

    def sampling(self, x: ArrayLike, aperture: Aperture = POINTS) -> Operator:
        """The operator from the coefficients to the samples at `x`, for any solver of `jaxsct.inverse`."""
        margin = aperture.width / 2 - 1e-4 * self.step
        check_range("x, with its aperture,", x, self.start + margin, self.stop - margin, "[]")
        return in_double(BSplines._sampling, self, real_array(x), aperture)

    def evaluate(self, coefficients: ArrayLike, x: ArrayLike) -> Float[Array, "..."]:
        """The signal at any points between `start` and `stop`."""
        return self.sampling(x)(real_array(coefficients))

    def _sampling(self, x: Float[Array, "*points"], aperture: Aperture) -> SplineSamples:
        x, (stencil, lags) = (x - self.start).clip(0), self.operator.stencil(self.step)
        taps = self.operator.lag + math.ceil(aperture.width / self.step)
        knots = jnp.floor((x + aperture.width / 2) / self.step).astype(np.int32)[..., None] - np.arange(taps)
        greens = aperture.green(
            self.operator, (x[..., None] - knots * self.step)[..., None] - lags * self.step
        )
        indices = (knots + self.operator.lag - 1).clip(0, self.size - 1).astype(np.int32)
        return SplineSamples(jnp.sum(greens * stencil, axis=-1), indices, self.size)


def as_differential(operator: Whitening) -> Differential:
    if isinstance(operator, Derivative) and operator.is_local:
        return Differential(*[0] * operator.lag)
    if not isinstance(operator, Differential):
        raise InputError(
            f"the operator must be a Differential or a Derivative of whole order, not {operator}"
        )
    return operator
