"""One image's inverse problem in units of its own intensity, so that no setting depends on the data's."""

import math
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsct.inverse.arrays import ratio, squared, times
from jaxsct.inverse.operators.base import Mask, Operator, Product
from jaxsct.inverse.operators.nufft import Nufft

NOISE_FLOOR = 1e-5
_PHASE_WIDTH = 4.0


class Problem(eqx.Module):
    """One image's inverse problem, scaled so that x is about 1 where it is bright.

    data = operator(x) + noise at the `observed` entries.
    `noise_sd` is the root mean square of the noise, complex or real, in the units of `data`. `start` is a
    rough x, and `gain` the mean eigenvalue of AᴴA. `image` turns x into the user's image.
    """

    operator: Operator
    data: Array
    observed: Bool[Array, " *broadcast"]
    start: Array
    noise_sd: Float[Array, ""]
    gain: Float[Array, ""]
    scale: Float[Array, ""]
    """The image's units in one of x."""
    support: Bool[Array, " *image"]
    """Where the image is measured. If x is larger, the image is its first rows and columns.

    If x has one more axis, the first holds an image for each set of coil maps.
    """
    smooth: Array | None = None
    """For a partial Fourier scan, x at a low resolution, whose phase x is expected to keep."""
    temporal_ratio: Float[Array, ""] | None = None
    """For a series, whose frames are the image's first axis: the temporal weight over the spatial one.

    It is NaN until it has been chosen.
    """
    poisson: bool = eqx.field(static=True, default=False)
    """Whether the noise is that of photon counts. `noise_sd` is then its root mean square."""

    @property
    def ndim(self) -> int:
        """How many of the last axes of x are space."""
        return self.support.ndim - (self.temporal_ratio is not None)

    @property
    def mean_count(self) -> Float[Array, ""]:
        """The mean of real data over the observed entries."""
        return ratio(jnp.mean(self.data), jnp.mean(self.observed, dtype=float))

    @property
    def weight_per_noise(self) -> float:
        """The usual weight of a sparse prior, over the noise level."""
        linked = 1.0 if self.temporal_ratio is None else max(1.0, float(self.temporal_ratio))
        return math.sqrt(float(self.gain) or 1) / 2 / linked

    def smooth_phase(self, x: np.ndarray) -> np.ndarray:
        """The phase of x over a few pixels, as numbers of length 1. Divided by it, an MR is nearly real."""
        if not np.iscomplexobj(x):
            return np.ones((), x.dtype)
        from scipy.ndimage import gaussian_filter  # slow to import

        smooth = gaussian_filter(x, _PHASE_WIDTH, mode="wrap", truncate=3, axes=range(-self.ndim, 0))
        return np.divide(smooth, np.abs(smooth), out=np.ones_like(x), where=np.abs(smooth) > 1e-20)

    def image(self, x: ArrayLike) -> np.ndarray:
        found = np.asarray(x)
        if found.ndim > self.support.ndim:  # the root of the sum of squares, with the phase of the first set
            phase = np.exp(1j * np.angle(found[0])) if np.iscomplexobj(found) else 1
            found = np.linalg.norm(found, axis=0) * phase
        frame = found[tuple(map(slice, self.support.shape))]
        return frame * np.asarray(self.support) * np.asarray(self.scale)

    def with_temporal_ratio(self, ratio: float) -> "Problem":
        """The same series, with the temporal weight at this multiple of the spatial one."""
        return replace(self, temporal_ratio=jax.device_put(np.asarray(ratio, self.scale.dtype)))


def scaled_problem(
    operator: Operator,
    data: ArrayLike,
    observed: ArrayLike,
    support: ArrayLike,
    noise_sd: float,
    *,
    unit: float = 1.0,
    start: ArrayLike | None = None,
    window: ArrayLike | None = None,
    temporal: bool = False,
) -> Problem:
    """The problem whose image is `unit` times the x of data = operator(x) + noise.

    Without a `start`, that is the zero-filled or gridded image. `window` picks the data of `Problem.smooth`.
    """
    numbers = np.array([noise_sd, unit], np.float32)
    given, masks = jax.device_put(((data, numbers, start, window), (observed, support)))
    scaled, first, noise, gain, scale, smooth = _scaled(
        operator, *given, time_axis=-np.ndim(support) * temporal
    )
    problem = Problem(operator, scaled, masks[0], first, noise, gain, scale, masks[1], smooth)
    return problem.with_temporal_ratio(np.nan) if temporal else problem


@eqx.filter_jit
def _scaled(
    operator: Operator, data: Array, numbers: Array, start: Array | None, window: Array | None, time_axis: int
) -> tuple[Any, ...]:
    sampling = operator.factors[0]
    gridded = isinstance(sampling, Nufft)
    if time_axis and isinstance(sampling, Mask):  # each frame borrows what it lacks from the others
        counts = jnp.sum(jnp.broadcast_to(sampling.weights, data.shape[time_axis:]), 0)
        borrowed = times(jnp.sum(data, time_axis, keepdims=True), ratio(1 - sampling.weights, counts))
        back = Product(operator.factors[1:]).adjoint(data + borrowed)
    else:
        back = operator.adjoint(times(data, sampling.areas) if gridded else data)
    form = operator.gram_form(back)
    gain = jnp.mean(form.values)
    if start is None:
        start = back if gridded else times(back, ratio(1.0, jnp.max(form.values)))
    # The intensity weighted by its own energy, which an empty background does not change.
    power = squared(start)
    scale = jnp.sqrt(ratio(jnp.sum(power**2), jnp.sum(power)))
    shrink = ratio(1.0, scale)
    data, noise_sd = times(data, shrink), jnp.maximum(numbers[0] * shrink, NOISE_FLOOR)
    smooth = None if window is None else operator.adjoint(times(data, window))
    return data, times(start, shrink), noise_sd, gain, numbers[1] * scale, smooth


def normalised(values: np.ndarray, dtype: type) -> tuple[np.ndarray, float]:
    """In single precision with a peak of 1, so that no square overflows, and the peak that it had."""
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    peak = float(np.abs(values).max()) or 1.0
    return np.multiply(values, 1 / peak, order="C").astype(dtype, copy=False), peak
