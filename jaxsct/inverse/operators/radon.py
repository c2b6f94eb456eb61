"""Tomography with parallel beams: the Radon transform and filtered back-projection."""

import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxsct.core.checks import check_count, check_range, inexact, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal
from jaxsct.inverse.operators.fourier import fast_size, padded_filter

Images = Inexact[Array, "*batch rows columns"]
Sinograms = Inexact[Array, "*batch bins angles"]


class Radon(Operator):
    """The line integrals, in pixels, of images of this `shape` along parallel beams at `angles` in radians.

    The sinogram is [bins, angles], as scikit-image's with `circle=False`: ⌈√2 max(shape)⌉ bins lie one pixel
    apart, at the distances column · cos(angle) − row · sin(angle). Every origin is at index N // 2. Leading
    axes of x, such as slices, are kept. Rays are interpolated as by Joseph (1982), so no weight is negative.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    angles: Float[Array, " angles"]

    def __init__(self, shape: Sequence[int], angles: Float[ArrayLike, " angles"]) -> None:
        self.shape, self.angles = tuple(shape), real_array(angles)
        if len(self.shape) != 2 or self.angles.ndim != 1 or not self.angles.size:
            raise InputError("Radon needs a shape of two axes, and a list of one or more angles")
        check_count("each side of the shape", min(self.shape))
        check_range("each angle", self.angles, -math.inf)
        if is_concrete(self.angles) and (count := len(self.angles)) > 2:
            turns = np.ptp(np.asarray(self.angles)) * np.array([1, count / (count - 1)])
            if np.isclose(turns[:, None], [180, 360]).any():
                raise InputError("these angles are in degrees; give numpy.radians(angles)")

    @property
    def bins(self) -> int:
        """The number of rays at each angle."""
        return math.ceil(math.sqrt(2) * max(self.shape))

    @eqx.filter_jit
    def __call__(self, x: Images) -> Sinograms:
        # A ray takes a value from each row or, if it runs more nearly along the rows, from each column.
        side, sine, cosine = max(self.shape), jnp.sin(self.angles), jnp.cos(self.angles)
        before = [side // 2 - size // 2 for size in self.shape]
        margins = [(start, side - size - start) for start, size in zip(before, self.shape, strict=True)]
        square = jnp.pad(_batch_last(x, self.shape), [*margins, (0, 0)])
        turned = jnp.abs(sine) > jnp.abs(cosine)
        stride = 1 / jnp.where(turned, -sine, cosine)
        slope, offsets = stride * jnp.where(turned, -cosine, sine), _centred(self.bins)[:, None] * stride

        def crossings(line: Array) -> tuple[ArrayLike, ...]:
            return turned, offsets + slope * (line - side // 2), 1.0

        sums = _sum_of_readings(jnp.stack([square, square.swapaxes(0, 1)], 1), crossings)
        return _batch_first(sums * jnp.abs(stride)[:, None], x)

    @eqx.filter_jit
    def adjoint(self, y: Sinograms) -> Images:
        return self._spread(y, jnp.maximum(jnp.abs(jnp.sin(self.angles)), jnp.abs(jnp.cos(self.angles))))

    @eqx.filter_jit
    def filtered_back_projection(self, y: Sinograms) -> Images:
        """The image of a sinogram, by the ramp filter. Each angle counts for the gaps to its neighbours."""
        lags = np.fft.ifftshift(_centred(fast_size(2 * self.bins)))
        ramp = np.fft.fft(np.where(lags == 0, 0.25, -(lags % 2) / (np.pi * np.maximum(abs(lags), 1)) ** 2))
        folded = self.angles % math.pi
        order = jnp.argsort(folded)
        gaps = jnp.diff(folded[order], append=folded.min(keepdims=True) + math.pi)
        # A wedge that was not measured is no one's share.
        gaps = jnp.minimum(gaps, 2 * jnp.sort(gaps)[-min(2, len(gaps))])
        shares = jnp.zeros_like(gaps).at[order].set((gaps + jnp.roll(gaps, 1)) / 2)
        views = _batch_last(y, (self.bins, len(self.angles))).T * shares[:, None]
        filtered = padded_filter(views, jnp.asarray(ramp.real, views.real.dtype)).T
        return self._spread(_batch_first(filtered, y), jnp.ones_like(shares))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        # AᴴA is close to a blur by 1 / distance, which the image's edges cut off.
        frequency = np.hypot(*np.ix_(*map(np.fft.fftfreq, self.shape)))
        gain = len(self.angles) / np.pi / np.maximum(frequency, 1 / (3 * max(self.shape)))
        gain = jnp.asarray(gain * np.sinc(frequency) ** 2, jnp.finfo(like.dtype).dtype)
        return Diagonal(gain * jnp.mean(form.values), "fourier", exact=False)

    def _spread(self, y: Sinograms, widths: Float[Array, " angles"]) -> Images:
        """Each pixel takes the rays that pass it within a width, by their nearness."""
        rows, columns = np.ix_(*map(_centred, self.shape))
        sine, cosine = jnp.sin(self.angles), jnp.cos(self.angles)

        def shadows(angle: Array) -> tuple[ArrayLike, ...]:
            return 0, columns * cosine[angle] - rows * sine[angle], widths[angle]

        views = _batch_last(y, (self.bins, len(self.angles))) / widths[:, None]
        return _batch_first(_sum_of_readings(views.swapaxes(0, 1)[:, None], shadows), y)


def _sum_of_readings(
    tables: Inexact[Array, "count lines length batch"], places: Callable[[Array], tuple]
) -> Inexact[Array, "a b batch"]:
    """`places(index)` gives the line, the positions from its centre and the width at which to read a table.

    Both directions thus only gather, which is several times as fast as a gather's transpose.
    """
    count, _, length, batch = tables.shape
    padded = jnp.pad(tables, [(0, 0), (0, 0), (1, 2), (0, 0)]).reshape(count, -1, batch)

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def reading(index: Array, table: Array) -> Array:
        line, position, width = places(index)
        position = jnp.clip(position + (length // 2 + 1), 0, length + 1)
        below = jnp.floor(position)
        first, share = below.astype(jnp.int32) + line * (length + 3), (position - below)[..., None]
        low, high = (
            table.at[first + step].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for step in (0, 1)
        )
        return low * jnp.maximum(1 - share / width, 0) + high * jnp.maximum(1 - (1 - share) / width, 0)

    indices = jnp.arange(count)
    empty = jnp.zeros_like(jax.eval_shape(reading, indices[0], padded[0]))
    return jax.lax.scan(lambda total, each: (total + reading(*each), None), empty, (indices, padded))[0]


def _centred(size: int) -> np.ndarray:
    return np.arange(size, dtype=np.float32) - size // 2


def _batch_last(values: Array, shape: tuple[int, ...]) -> Inexact[Array, "a b batch"]:
    """So that all the slices share each index and weight."""
    if values.shape[-2:] != shape:
        raise InputError(f"this Radon needs arrays that end in the shape {shape}, not {values.shape}")
    return jnp.moveaxis(inexact(values).reshape(-1, *shape), 0, -1)


def _batch_first(values: Inexact[Array, "a b batch"], like: Array) -> Array:
    return jnp.moveaxis(values, -1, 0).reshape(*like.shape[:-2], *values.shape[:2])
