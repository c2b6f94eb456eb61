"""Built from an operator's Green's function: splines with free knots, and wavelets that act like it."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import check_count, real_array
from jaxsct.core.errors import InputError
from jaxsct.levy.noises.base import Shape, as_shape
from jaxsct.levy.operators.base import Grid, Whitening, sum_of_greens


class Spline(eqx.Module):
    """The L-spline s(x) = sum of weights[n] rho(x - knots[n]), for which L s is a train of impulses."""

    operator: Whitening
    knots: Float[Array, "knots *axes"] = eqx.field(converter=real_array)
    weights: Float[Array, " knots"] = eqx.field(converter=real_array)

    def __check_init__(self) -> None:
        expected = (self.weights.size, self.operator.ndim)[: 1 + (self.operator.ndim > 1)]
        if self.weights.ndim != 1 or self.knots.shape != expected:
            raise InputError(
                f"weights of shape {self.weights.shape} need knots of {expected}, not {self.knots.shape}"
            )

    def __call__(self, x: ArrayLike) -> Float[Array, "..."]:
        return sum_of_greens(self.operator, real_array(x), self.knots, self.weights)


class OperatorWavelet(NamedTuple):
    wavelet: Grid
    """psi = L* phi, of unit norm."""
    smoothing: Grid
    """phi. So <s, psi> = <w, phi>: the wavelet sees only the noise that lies under it."""


def operator_wavelet(operator: Whitening, shape: Shape, scale: int, step: float = 1.0) -> OperatorWavelet:
    """The operator-like wavelet psi = L* phi and its smoothing kernel phi, centred on a grid.

    phi is the autocorrelation of a B-spline `scale` samples wide. For L = D the wavelet is Haar's. For any
    other phi, psi is `operator.adjoint(phi)`.
    """
    sizes = as_shape(shape)
    check_count("scale", scale)
    if len(sizes) != operator.ndim or min(sizes) < 2 * (operator.lag + 1) * scale:
        least = 2 * (operator.lag + 1) * scale
        raise InputError(f"a scale of {scale} needs {operator.ndim} sizes of at least {least}, not {sizes}")
    return _operator_wavelet(operator, sizes, scale, step)


@eqx.filter_jit
def _operator_wavelet(
    operator: Whitening, sizes: tuple[int, ...], scale: int, step: float
) -> OperatorWavelet:
    axes = [step * (np.arange(size) - size // 2 + 0.5) for size in sizes]
    points = jnp.stack(jnp.meshgrid(*axes, indexing="ij"), axis=-1) if len(sizes) > 1 else axes[0]
    spectrum = jnp.fft.rfftn(operator.bspline(points, scale * step))
    smoothing = jnp.fft.fftshift(jnp.fft.irfftn(jnp.abs(spectrum / jnp.abs(spectrum).max()) ** 2, sizes))
    wavelet = operator.adjoint(smoothing, step)
    norm = jnp.linalg.norm(wavelet)
    return OperatorWavelet(wavelet / norm, smoothing / norm)
