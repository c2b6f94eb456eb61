"""One image's inverse problem in units of its own intensity, so that no setting depends on the data's."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsct.inverse.arrays import ratio, squared, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.nufft import Nufft

NOISE_FLOOR = 1e-5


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
    """Where the image is measured. If x is larger, the image is its first rows and columns."""

    def image(self, x: ArrayLike) -> np.ndarray:
        frame = np.asarray(x)[tuple(map(slice, self.support.shape))]
        return frame * np.asarray(self.support) * np.asarray(self.scale)


def scaled_problem(
    operator: Operator,
    data: ArrayLike,
    observed: ArrayLike,
    support: ArrayLike,
    noise_sd: float,
    *,
    unit: float = 1.0,
    start: ArrayLike | None = None,
) -> Problem:
    """The problem whose image is `unit` times the x of data = operator(x) + noise.

    Without a `start`, that is the zero-filled or gridded image.
    """
    return _scaled(
        operator, *jax.device_put((data, observed, support, np.array([noise_sd, unit], np.float32), start))
    )


@eqx.filter_jit
def _scaled(
    operator: Operator, data: Array, observed: Array, support: Array, numbers: Array, start: Array | None
) -> Problem:
    sampling = operator.factors[0]
    gridded = isinstance(sampling, Nufft)
    back = operator.adjoint(times(data, sampling.areas) if gridded else data)
    form = operator.gram_form(back)
    gain = jnp.mean(form.values)
    if start is None:
        start = back if gridded else times(back, ratio(1.0, jnp.max(form.values)))
    # The intensity weighted by its own energy, which an empty background does not change.
    power = squared(start)
    scale = jnp.sqrt(ratio(jnp.sum(power**2), jnp.sum(power)))
    shrink = ratio(1.0, scale)
    noise_sd, scale = jnp.maximum(numbers[0] * shrink, NOISE_FLOOR), numbers[1] * scale
    return Problem(
        operator, times(data, shrink), observed, times(start, shrink), noise_sd, gain, scale, support
    )


def normalised(values: np.ndarray, dtype: type) -> tuple[np.ndarray, float]:
    """In single precision with a peak of 1, so that no square overflows, and the peak that it had."""
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    peak = float(np.abs(values).max()) or 1.0
    return np.multiply(values, 1 / peak, order="C").astype(dtype, copy=False), peak
