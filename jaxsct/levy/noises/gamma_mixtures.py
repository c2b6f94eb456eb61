"""The Laplace and Student noises: Gaussians whose variance, or its inverse, has a gamma distribution.

The density of the one and the exponent of the other are Bessel functions K, which JAX lacks. Both are
written here as one expectation over the gamma distribution, which is differentiable in the order too.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float, ScalarLike

from jaxsct.core.checks import parameter, real_array
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.compiling import compiled
from jaxsct.levy.noises import log_grid
from jaxsct.levy.noises.base import Noise, Step

_ARGUMENTS = log_grid.decades(-14, 7)
_REACH = 30.0
"""Integrands are followed until they have fallen by this many powers of e."""


class Laplace(Noise):
    """Laplace white noise, with the exponent -log(1 + (scale omega)²).

    A unit cell has the density exp(-|x| / scale) / (2 scale). Other steps give variance-gamma densities,
    which are unbounded at 0 for steps up to 1/2.
    """

    scale: Float[Array, ""]

    def __init__(self, scale: ScalarLike = 1.0) -> None:
        self.scale = parameter("scale", scale)

    def exponent(self, omega: ArrayLike) -> Float[Array, "..."]:
        return -jnp.log1p(jnp.clip(self.scale * real_array(omega), -1e18, 1e18) ** 2)

    @property
    def variance(self) -> Float[Array, ""]:
        return 2 * self.scale**2

    def _log_pdf(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        distance = jnp.abs(x) / self.scale
        if isinstance(step, float):
            return -distance - jnp.log(2 * self.scale)
        return _log_gamma_mean(distance, real_array(step), 0.5) - jnp.log(math.sqrt(4 * math.pi) * self.scale)


class Student(Noise):
    """The white noise whose unit cell has Student's t distribution, with `degrees` of freedom, times `scale`.

    The density (1 + x²) ** -(r + 1/2) is that of degrees = 2 r and scale = 1 / sqrt(2 r). At other steps
    the distribution is no longer Student's: its core tends to Cauchy's as the step shrinks.
    """

    degrees: Float[Array, ""]
    scale: Float[Array, ""]

    def __init__(self, degrees: ScalarLike, scale: ScalarLike = 1.0) -> None:
        self.degrees, self.scale = parameter("degrees", degrees), parameter("scale", scale)

    def exponent(self, omega: ArrayLike) -> Float[Array, "..."]:
        return compiled(Student._exponent, self, real_array(omega))

    def _exponent(self, omega: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        argument = jnp.abs(jnp.sqrt(self.degrees) * self.scale * omega)
        table = _log_student_exponent(jnp.asarray(log_grid.nodes(_ARGUMENTS)), self.degrees / 2)
        return jnp.where(argument == 0, 0, -jnp.exp(log_grid.interpolate(table, _ARGUMENTS, argument)))

    @property
    def variance(self) -> Float[Array, ""]:
        finite = self.degrees > 2
        return jnp.where(
            finite, self.scale**2 * self.degrees / jnp.where(finite, self.degrees - 2, 1), jnp.inf
        )

    @property
    def tail_index(self) -> ScalarLike:
        return min(float(self.degrees), 2.0) if is_concrete(self.degrees) else jnp.minimum(self.degrees, 2)

    def _log_pdf(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        if not isinstance(step, float):
            return super()._log_pdf(x, step)
        r = self.degrees / 2
        peak = _log_gamma_peak(r) - _log_gamma_peak(r + 0.5) + r * jnp.log1p(0.5 / r) - 0.5
        peak += (jnp.log1p(0.5 / r) - math.log(2 * math.pi)) / 2 - jnp.log(self.scale)
        return peak - (r + 0.5) * jnp.log1p(jnp.clip(x / self.scale, -1e18, 1e18) ** 2 / self.degrees)


def _log_student_exponent(z: Float[Array, " nodes"], shape: Float[Array, ""]) -> Float[Array, " nodes"]:
    """log(-f), where exp(f) = E exp(-z² / 4G). Near z = 0 it is 1 - exp(f) that must be integrated."""
    log_size = 2 * jnp.log(z / 2) - jnp.log(shape)
    lowest = jnp.maximum(
        jnp.minimum(log_size, 0) - _left_reach(shape), -_left_reach(jnp.maximum(shape - 1, 1e-3))
    )
    v, log_weight = _gamma_nodes(lowest, jnp.arccosh(1 + _REACH / shape), shape, 256)
    deficit = jnp.sum(-jnp.expm1(-jnp.exp(jnp.minimum(log_size - v, 5))) * jnp.exp(log_weight), axis=0)
    near = -jnp.log1p(-jnp.clip(deficit, 1e-36, 0.5))
    return jnp.log(jnp.where(deficit < 0.5, near, jnp.maximum(-_log_gamma_mean(z, shape, 0.0), 0.1)))


def _log_gamma_mean(
    z: Float[Array, "*shape"], shape: Float[Array, ""], power: float
) -> Float[Array, "*shape"]:
    """log E[G ** -power exp(-z² / 4G)] for G of the gamma distribution, by the trapezoidal rule in log G."""
    z = jnp.clip(z, 1e-15, 1e15)
    order = jnp.abs(shape - power)
    curvature = jnp.hypot(order, z)
    steep = jnp.arccosh(1 + _REACH / curvature) + 1e-3
    gentle = jnp.minimum(jnp.log(4 + 2 * _REACH * (curvature + order) / z**2), _left_reach(order + 1e-6))
    gentle = jnp.where(z > 2 * order + 1, 2 * steep, gentle)
    rising = shape >= power
    mode = jnp.log(jnp.where(rising, curvature + order, z**2 / (curvature + order)) / (2 * shape))
    ends = mode - jnp.where(rising, gentle, steep), mode + jnp.where(rising, steep, gentle)
    v, log_weight = _gamma_nodes(*ends, shape, 128)
    terms = log_weight - power * (v + jnp.log(shape)) - jnp.exp(2 * jnp.log(z / 2) - jnp.log(shape) - v)
    return jax.nn.logsumexp(terms, axis=0)


def _gamma_nodes(low: Array, high: Array, shape: Float[Array, ""], count: int) -> tuple[Array, Array]:
    """Nodes v = log(G / shape) along a new first axis, and the logs of their probabilities."""
    low, high = jax.lax.stop_gradient(jnp.broadcast_arrays(low, high))
    v = jnp.linspace(low, high, count)
    return v, shape * (v - jnp.expm1(v)) + _log_gamma_peak(shape) + jnp.log((high - low) / (count - 1))


def _left_reach(shape: Float[Array, ""]) -> Float[Array, ""]:
    return _REACH / shape + jnp.sqrt(2 * _REACH / shape)


def _log_gamma_peak(shape: Float[Array, ""]) -> Float[Array, ""]:
    """log(shape ** shape exp(-shape) / Gamma(shape)), by Stirling's series where those terms would cancel."""
    large = jnp.maximum(shape, 5)
    series = (
        jnp.log(large / (2 * math.pi)) / 2 - (1 / 12 - (1 / 360 - 1 / (1260 * large**2)) / large**2) / large
    )
    return jnp.where(shape > 5, series, shape * jnp.log(shape) - shape - gammaln(shape))
