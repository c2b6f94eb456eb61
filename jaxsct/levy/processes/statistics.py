"""The distributions of a process's coefficients in any transform, and how well a few approximate it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import check_count, real_array
from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import ratio, squared
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.fourier import Dct
from jaxsct.inverse.operators.wavelets import Wavelet
from jaxsct.levy.compiling import compiled
from jaxsct.levy.noises.base import Noise, Shape, as_shape
from jaxsct.levy.operators.base import accumulate, transpose
from jaxsct.levy.processes.process import Process


def increment_law(process: Process, step: float = 1.0) -> Noise:
    """The distribution of a generalised increment L_d s, which is the noise under the operator's B-spline."""
    ndim = process.operator.ndim
    size = 65 if ndim < 3 else 33
    weights = transpose(
        lambda s: process.operator.discrete(s, step), _unit((size,) * ndim, (size // 2,) * ndim)
    )
    return process.law(weights, step)


def coefficient_law(
    process: Process, transform: Operator, shape: Shape, index: Shape, step: float = 1.0
) -> Noise:
    """The distribution of `transform(samples)[index]`, for a real linear transform on that shape."""
    coefficients = eqx.filter_eval_shape(
        transform, jax.ShapeDtypeStruct(as_shape(shape), real_array(0).dtype)
    )
    return process.law(compiled(type(transform).adjoint, transform, _unit(coefficients.shape, index)), step)


def dct_law(process: Process, shape: Shape, index: Shape, step: float = 1.0) -> Noise:
    """The distribution of one coefficient of the orthonormal DCT."""
    return coefficient_law(process, Dct(), shape, index, step)


def wavelet_law(process: Process, level: int, wavelet: str = "haar", step: float = 1.0) -> Noise:
    """The distribution of a detail coefficient of `jaxsct.inverse.Wavelet`; level 1 is the finest.

    In more dimensions it is the diagonal band. The coefficients of a level share this distribution, away
    from the edges, if the wavelet has as many vanishing moments as the inverse has pinned terms.
    """
    import pywt

    check_count("level", level)
    transform, ndim = Wavelet(wavelet, level), process.operator.ndim
    count = 2 * pywt.Wavelet(wavelet).dec_len + 4  # pyright: ignore[reportAttributeAccessIssue]
    return coefficient_law(process, transform, (count * 2**level,) * ndim, (count + count // 2,) * ndim, step)


@eqx.filter_jit
def k_term_error(signal: ArrayLike, transform: Operator) -> Float[Array, " terms"]:
    """The share of the signal's energy that is lost by keeping its K largest coefficients, for K = 0, 1, ...

    The transform must be orthonormal, as `Wavelet` and `Dct` of `jaxsct.inverse` are.
    """
    energy = jnp.sort(squared(transform(real_array(signal))).ravel())
    lost = jnp.append(0, accumulate(energy))[::-1]
    return ratio(lost, lost[0])


def _unit(shape: tuple[int, ...], index: Shape) -> Float[Array, "..."]:
    place = np.atleast_1d(index)
    if len(place) != len(shape) or np.any((place < 0) | (place >= shape)):
        raise InputError(f"index must lie within the coefficients' shape {shape}, not at {index}")
    unit = np.zeros(shape, np.float32)
    unit[tuple(place)] = 1
    return real_array(unit)
