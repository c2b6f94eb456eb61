"""The stable noises. They keep their shape at every step and under every window; only the scale changes."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.scipy.stats import norm
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, ScalarLike

from jaxsct.core.checks import parameter, real_array
from jaxsct.core.draws import fine_uniform
from jaxsct.inverse.arrays import power
from jaxsct.levy.noises import log_grid
from jaxsct.levy.noises.base import Noise, Step

_DISTANCES = log_grid.decades(-15, 12)
_FREQUENCIES = log_grid.decades(-18, 16.7)
_RAY = np.exp(1j * np.pi / 8)


class Gaussian(Noise):
    """Gaussian white noise, with the exponent -(sd omega)² / 2. Its integral is Brownian motion."""

    sd: Float[Array, ""]

    def __init__(self, sd: ScalarLike = 1.0) -> None:
        self.sd = parameter("sd", sd)

    def exponent(self, omega: ArrayLike) -> Float[Array, "..."]:
        return -((self.sd * real_array(omega)) ** 2) / 2

    @property
    def variance(self) -> Float[Array, ""]:
        return self.sd**2

    def __add__(self, other: Noise) -> Noise:
        return (
            Gaussian(jnp.hypot(self.sd, other.sd)) if isinstance(other, Gaussian) else super().__add__(other)
        )

    def _log_pdf(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        return norm.logpdf(x / (sd := self.sd * step**0.5)) - jnp.log(sd)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...], step: Step) -> Float[Array, "..."]:
        return self.sd * step**0.5 * jax.random.normal(key, shape)

    def _observe(self, values: Float[Array, " cells"], cells: Float[Array, " cells"]) -> Noise:
        return Gaussian(self.sd * _window_norm(values, cells, 2.0))


class SymmetricStable(Noise):
    """Symmetric stable white noise, with the exponent -|scale omega| ** alpha, for 0 < alpha <= 2.

    Its integral is a Lévy flight. alpha = 1 is the Cauchy noise, and alpha = 2 the Gaussian of variance
    2 scale².
    """

    alpha: Float[Array, ""]
    scale: Float[Array, ""]

    def __init__(self, alpha: ScalarLike, scale: ScalarLike = 1.0) -> None:
        self.alpha, self.scale = parameter("alpha", alpha, 0, 2, "(]"), parameter("scale", scale)

    def exponent(self, omega: ArrayLike) -> Float[Array, "..."]:
        return -power(jnp.abs(self.scale * real_array(omega)), self.alpha)

    @property
    def variance(self) -> Float[Array, ""]:
        return jnp.where(self.alpha == 2, 2 * self.scale**2, jnp.inf)

    @property
    def tail_index(self) -> ScalarLike:
        return self.alpha

    def _log_pdf(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        scale = self.scale * step ** (1 / self.alpha)
        return _standard_log_pdf(jnp.abs(x) / scale, self.alpha) - jnp.log(scale)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...], step: Step) -> Float[Array, "..."]:
        """The method of Chambers, Mallows and Stuck, in logarithms, with the angle taken from its pole."""
        (angle, wait), (positive, _) = fine_uniform(key, (2, *shape))
        angle, wait, alpha = jnp.pi / 2 * angle, -jnp.log1p(-wait), self.alpha
        tilt = jnp.sin(jnp.pi / 2 * jnp.minimum(alpha, 2 - alpha) + jnp.abs(1 - alpha) * angle)
        size = jnp.exp((jnp.log(step / jnp.sin(angle)) + (1 - alpha) * jnp.log(tilt / wait)) / alpha)
        return jnp.where(positive, self.scale, -self.scale) * jnp.sin(alpha * (jnp.pi / 2 - angle)) * size

    def _observe(self, values: Float[Array, " cells"], cells: Float[Array, " cells"]) -> Noise:
        return eqx.tree_at(
            lambda noise: noise.scale, self, self.scale * _window_norm(values, cells, self.alpha)
        )


class Cauchy(Noise):
    """Cauchy white noise, with the exponent -|scale omega|: the stable one of alpha = 1, in closed form."""

    scale: Float[Array, ""]

    def __init__(self, scale: ScalarLike = 1.0) -> None:
        self.scale = parameter("scale", scale)

    def exponent(self, omega: ArrayLike) -> Float[Array, "..."]:
        return -jnp.abs(self.scale * real_array(omega))

    @property
    def variance(self) -> Float[Array, ""]:
        return jnp.asarray(jnp.inf)

    @property
    def tail_index(self) -> ScalarLike:
        return 1.0

    def _log_pdf(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        scale = self.scale * step
        return -jnp.log(jnp.pi * scale) - 2 * jnp.log(jnp.hypot(1, x / scale))

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...], step: Step) -> Float[Array, "..."]:
        return SymmetricStable(1.0, self.scale)._sample(key, shape, step)

    def _observe(self, values: Float[Array, " cells"], cells: Float[Array, " cells"]) -> Noise:
        return Cauchy(self.scale * _window_norm(values, cells, 1.0))


def _standard_log_pdf(distance: Float[Array, "*shape"], alpha: Float[Array, ""]) -> Float[Array, "*shape"]:
    table = _standard_table(alpha)
    # A parabola spans the very top, where differences between nodes, and so slopes, would be rounding.
    peak = gammaln(1 + 1 / alpha) - math.log(math.pi)
    top = jax.lax.stop_gradient(0.03 * jnp.exp((gammaln(1 / alpha) - gammaln(3 / alpha)) / 2)).clip(1e-15)
    values = log_grid.interpolate(table, _DISTANCES, jnp.maximum(distance, top))
    values = jnp.where(
        distance < top, peak + (values - peak) * (jnp.minimum(distance, top) / top) ** 2, values
    )
    return jnp.where(alpha == 2, norm.logpdf(distance, 0, math.sqrt(2)), values)


def _standard_table(alpha: Float[Array, ""]) -> Float[Array, " nodes"]:
    """log p, from p(x) = Re of the integral of exp(j omega x - omega ** alpha) d omega / pi over omega > 0.

    The path is turned into the complex plane, where the integrand decays and hardly oscillates. Only the
    difference from the Gaussian (alpha = 2) is integrated, so nothing cancels in the far tail.
    """
    log_omega = jnp.asarray(np.log(log_grid.nodes(_FREQUENCIES) * _RAY))
    alive = alpha * log_omega.real < 5
    log_omega = jnp.where(alive, log_omega, 0)
    decay = jnp.exp(alpha * log_omega)
    excess = jnp.where(
        jnp.abs((2 - alpha) * log_omega.real) < 1,
        decay * jnp.expm1((2 - alpha) * log_omega),
        jnp.exp(2 * log_omega) - decay,
    )
    difference = -jnp.exp(-decay) * jnp.expm1(-jnp.where(excess.real < 80, excess, 80))

    def integrate(part: str) -> Float[Array, " nodes"]:
        def kernel(phase: np.ndarray) -> np.ndarray:
            return getattr(phase * _RAY * np.exp(1j * _RAY * phase) / np.pi, part)

        return log_grid.transform(kernel, getattr(difference, part), _FREQUENCIES, _DISTANCES)

    distance = log_grid.nodes(_DISTANCES)
    gaussian = distance * np.exp(-(distance**2) / 4) / math.sqrt(4 * math.pi)
    return jnp.log(jnp.maximum(gaussian + integrate("real") - integrate("imag"), 1e-36)) - np.log(distance)


def _window_norm(
    values: Float[Array, " n"], cells: Float[Array, " n"], alpha: ScalarLike
) -> Float[Array, ""]:
    return jnp.sum(cells * power(jnp.abs(values), alpha)) ** (1 / alpha)
