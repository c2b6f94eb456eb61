"""The Fourier transform at arbitrary frequencies, its Toeplitz Gram operator and density compensation."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import by_rows, norm, power_iteration, ratio, root, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal
from jaxsct.inverse.operators.fourier import nearest_circulant, padded_filter
from jaxsct.inverse.operators.gridding import Gridding

_DENSITY_STEPS = 4
_POWER_STEPS = 15


class Nufft(Operator):
    """The Fourier transform at any frequencies, to about a relative `accuracy`.

    y(k) = √weights(k) · Σₙ x(n) exp(−2πi k · (n − N // 2) / N) / √(Π N), as in SigPy and, for even N, BART.
    `trajectory[..., d]` is the frequency along image axis d in cycles per field of view, so that on
    integers this is `Fourier`. Leading axes of x, such as coils, are kept. AᴴA is a convolution, which
    `gram` applies by two FFTs of twice the size, without gridding.
    """

    gridding: Gridding
    weights: Float[Array, " *samples"]
    response: Float[Array, " *doubled"]
    areas: Float[Array, " *samples"]
    """The area of k-space that each sample stands for, in grid cells, up to about 1."""
    areal_gain: Float[Array, ""]
    """The largest eigenvalue that AᴴA would have with the areas as its weights."""
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, trajectory: ArrayLike, shape: Sequence[int], weights: ArrayLike = 1.0, accuracy: float = 1e-5
    ) -> None:
        trajectory, self.shape = inexact(trajectory), tuple(shape)
        _check_axes(trajectory, self.shape)
        plan = _plan(trajectory, inexact(weights), self.shape, accuracy)
        self.gridding, self.weights, self.response, self.areas, self.areal_gain = plan

    def __call__(self, x: Array) -> Array:
        batch = x.shape[: -len(self.shape)]
        values = self.gridding(self._images(x))
        return times(values.reshape(batch + self.weights.shape), self._gain())

    def adjoint(self, y: Array) -> Array:
        batch = y.shape[: y.ndim - self.weights.ndim]
        if y.shape[len(batch) :] != self.weights.shape:
            raise InputError(f"this Nufft has samples of the shape {self.weights.shape}, not {y.shape}")
        values = times(y, self._gain()).reshape(-1, self.weights.size)
        return self.gridding.adjoint(values).reshape(batch + self.shape)

    def gram(self, x: Array) -> Array:
        images = self._images(x).astype(jnp.result_type(x.dtype, jnp.complex64))
        return by_rows(lambda rows: padded_filter(rows, self.response), images).reshape(x.shape)

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        values = nearest_circulant(jnp.fft.ifftn(self.response), self.shape)
        return Diagonal(values * jnp.mean(form.values), "fourier", exact=False)

    def levelling(self) -> Float[Array, " *samples"]:
        """Factors for the samples that bring the singular values close to 1, and none above it."""
        return root(ratio(self.areas, self.areal_gain * self.weights))

    def _images(self, x: Array) -> Array:
        if x.shape[-len(self.shape) :] != self.shape:
            raise InputError(f"this Nufft is for the shape {self.shape}, not {x.shape}")
        return x.reshape(-1, *self.shape)

    def _gain(self) -> Array:
        return root(self.weights / math.prod(self.shape))


def density_compensation(
    trajectory: Float[ArrayLike, "*samples axes"], shape: tuple[int, ...]
) -> Float[Array, " *samples"]:
    """The area of k-space that each sample stands for, in grid cells; a lone sample gets 1.

    `Nufft(trajectory, shape).adjoint(areas * y)` is the gridding reconstruction.
    """
    trajectory, shape = inexact(trajectory), tuple(shape)
    _check_axes(trajectory, shape)
    return _density(trajectory, shape)


def _check_axes(trajectory: Array, shape: tuple[int, ...]) -> None:
    if not 1 <= len(shape) <= 3 or trajectory.shape[-1:] != (len(shape),):
        raise InputError(
            f"a trajectory for the image shape {shape} needs a last axis of that many "
            f"frequencies (1 to 3), not the shape {trajectory.shape}"
        )


@eqx.filter_jit
def _density(trajectory: Array, shape: tuple[int, ...]) -> Array:
    points = trajectory.reshape(-1, len(shape))
    return _areas(_lagged(points, shape, 5e-4), jnp.ones(len(points), bool), shape).reshape(
        trajectory.shape[:-1]
    )


def _lagged(points: Array, shape: tuple[int, ...], accuracy: float) -> Gridding:
    """For a point-spread function, which spans lags from −N to N."""
    return Gridding(2 * points, [2 * size for size in shape], accuracy)


@eqx.filter_jit
def _plan(
    trajectory: Array, weights: Array, shape: tuple[int, ...], accuracy: float
) -> tuple[Gridding, Array, Array, Array, Array]:
    points, weights = trajectory.reshape(-1, len(shape)), jnp.broadcast_to(weights, trajectory.shape[:-1])
    gridding, lagged = Gridding(points, shape, accuracy), _lagged(points, shape, accuracy)
    spread = lagged.adjoint(weights.reshape(1, -1) / math.prod(shape))[0]
    areas = _areas(lagged, weights.ravel() > 0, shape)
    gain = _largest_gain(gridding, areas / math.prod(shape), shape)
    return gridding, weights, jnp.fft.fftn(jnp.fft.ifftshift(spread)).real, areas.reshape(weights.shape), gain


def _areas(lagged: Gridding, used: Array, shape: tuple[int, ...]) -> Float[Array, " samples"]:
    """Divide the areas by their own local average until that is 1 (Pipe and Menon, 1999).

    The average is under Fejér's kernel, which makes the first step the preconditioner of Ong et al. (2020).
    """
    ramps = ((1 - jnp.abs(jnp.arange(-size, size)) / size) / size for size in shape)
    window = math.prod(jnp.meshgrid(*ramps, indexing="ij", sparse=True))

    def divide(_: Array, areas: Array) -> Array:
        return ratio(areas, jnp.abs(lagged(times(lagged.adjoint(areas[None]), window))[0]))

    return jax.lax.fori_loop(0, _DENSITY_STEPS, divide, used.astype(float))


def _largest_gain(gridding: Gridding, weights: Array, shape: tuple[int, ...]) -> Float[Array, ""]:
    def multiply(x: Array) -> Array:
        return gridding.adjoint(times(gridding(x), weights))

    probe = np.exp(2j * np.pi * np.random.default_rng(0).random((1, *shape), np.float32))
    top = power_iteration(multiply, jnp.asarray(probe, complex), _POWER_STEPS)
    return 1.05 * norm(top)  # the iteration comes from below
