"""The processes that have names."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, ScalarLike

from jaxsct.core.checks import check_range, parameter, real_array
from jaxsct.core.draws import bulk_key
from jaxsct.inverse.operators.fourier import fast_size
from jaxsct.levy.noises.base import Law, Noise, Shape, as_shape
from jaxsct.levy.noises.poisson import CompoundPoisson
from jaxsct.levy.noises.stable import Gaussian, SymmetricStable
from jaxsct.levy.operators.derivative import Derivative, MixedDerivative
from jaxsct.levy.operators.laplacian import FractionalLaplacian
from jaxsct.levy.processes.process import Process


def brownian_motion(sd: ScalarLike = 1.0) -> Process:
    """Brownian motion, in which s(t) has the variance sd² t."""
    return Process(Gaussian(sd))


def compound_poisson_process(rate: ScalarLike = 1.0, amplitude: Law | None = None) -> Process:
    """The process that is constant between jumps, of which there are `rate` in unit time on average."""
    return Process(CompoundPoisson(rate, amplitude))


def levy_flight(alpha: ScalarLike = 1.0, scale: ScalarLike = 1.0) -> Process:
    """The process with independent symmetric stable increments; by default Cauchy's."""
    return Process(SymmetricStable(alpha, scale))


def mondrian_process(rate: ScalarLike = 30.0, amplitude: Law | None = None) -> Process:
    """The image with DxDy s = w: constant on rectangles, with `rate` corners in a unit area on average."""
    return Process(CompoundPoisson(rate, amplitude), MixedDerivative())


def self_similar_field(
    hurst: float, ndim: int = 2, noise: Noise | None = None, periodic: bool = True
) -> Process:
    """The isotropic field in d = `ndim` dimensions whose power spectrum falls as |omega| ** -(2 hurst + d).

    It solves (-Laplacian) ** ((hurst + d / 2) / 2) s = w. The `noise` is Gaussian by default; a compound
    Poisson one gives a sparse field with the same spectrum. A periodic field has zero mean. Any other is cut
    from one twice as wide, and pinned at the origin.
    """
    check_range("hurst", hurst, 0, 4, "(]")
    return Process(
        Gaussian() if noise is None else noise, FractionalLaplacian(hurst + ndim / 2, ndim, periodic)
    )


def fractional_motion(hurst: float, noise: Noise) -> Process:
    """The process with D ** (hurst + 1/2) s = w: for compound Poisson noise, fBm's sparse counterpart.

    For hurst < 1 it has fBm's covariance, times the noise's variance over Gamma(2 hurst + 1) sin(pi hurst).
    """
    check_range("hurst", hurst, 0, 4, "(]")
    return Process(noise, Derivative(hurst + 0.5))


class FractionalBrownianMotion(Process):
    """The Gaussian process with stationary increments and Var s(t) = sd² t ** (2 hurst), for 0 < hurst < 1.

    Its samples have exactly its `covariance`. For larger exponents, see `fractional_motion`.
    """

    def __init__(self, hurst: float, sd: ScalarLike = 1.0) -> None:
        check_range("hurst", hurst, 0, 1)
        super().__init__(Gaussian(parameter("sd", sd) * _noise_per_sd(hurst)), Derivative(hurst + 0.5))

    @property
    def hurst(self) -> float:
        return self.operator.order - 0.5

    @property
    def sd(self) -> Float[Array, ""]:
        return jnp.sqrt(self.noise.variance) / _noise_per_sd(self.hurst)

    def covariance(self, s: ArrayLike, t: ArrayLike) -> Float[Array, "..."]:
        """The covariance of the values at the times s and t."""
        s, t, power = real_array(s), real_array(t), 2 * self.hurst
        return self.sd**2 / 2 * (jnp.abs(s) ** power + jnp.abs(t) ** power - jnp.abs(s - t) ** power)

    def sample(self, key: PRNGKeyArray, shape: Shape, step: float = 1.0) -> Float[Array, " samples"]:
        (size,) = self._layout(as_shape(shape), step).shape
        return self.sd * step**self.hurst * _embedded_path(key, size, real_array(self.hurst))

    def law(self, weights: ArrayLike, step: float = 1.0) -> Noise:
        weights = real_array(weights)
        self._layout(weights.shape, step)
        return Gaussian(self.sd * step**self.hurst * _sd_of_sum(weights, real_array(self.hurst)))


def _noise_per_sd(hurst: float) -> float:
    return math.sqrt(math.gamma(2 * hurst + 1) * math.sin(math.pi * hurst))


@eqx.filter_jit
def _embedded_path(key: PRNGKeyArray, size: int, hurst: Float[Array, ""]) -> Float[Array, " size"]:
    """Davies and Harte's method: the increments' covariance is part of a circulant, which an FFT factors."""
    period = 2 * fast_size(size)
    white = jnp.fft.rfft(jax.random.normal(bulk_key(key), (period,)))
    increments = jnp.fft.irfft(jnp.sqrt(_increment_spectrum(period, hurst)) * white, period)
    return jnp.cumsum(increments[:size].at[0].set(0))


@jax.jit
def _sd_of_sum(weights: Float[Array, " size"], hurst: Float[Array, ""]) -> Float[Array, ""]:
    period = 2 * fast_size(len(weights))
    on_increments = jnp.fft.rfft(jnp.cumsum(weights[::-1])[:-1], period)
    return jnp.sqrt(
        jnp.fft.irfft(_increment_spectrum(period, hurst) * jnp.abs(on_increments) ** 2, period)[0]
    )


def _increment_spectrum(period: int, hurst: Float[Array, ""]) -> Float[Array, " frequencies"]:
    """The covariance at lag k is half the second difference of k ** 2H. From k = 8 on, where that would
    cancel, it is summed as a series in 1 / k²."""
    lag, power = jnp.minimum(jnp.arange(period), period - jnp.arange(period)).astype(float), 2 * hurst
    direct = ((lag + 1) ** power - 2 * lag**power + jnp.abs(lag - 1) ** power) / 2
    far, series = jnp.maximum(lag, 8), 0.0
    for k in (10, 8, 6, 4, 2):
        series = (power - k + 2) * (power - k + 1) / (k * (k - 1) * far**2) * (1 + series)
    return jnp.fft.rfft(jnp.where(lag < 8, direct, far**power * series)).real.clip(0)
