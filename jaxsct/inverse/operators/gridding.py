"""The non-uniform Fourier sum by gridding, with the kernel of Barnett, Magland and af Klinteberg (2019)."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import root, times
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.fourier import fast_size

_IN_BOUNDS = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Gridding(Operator):
    """y(k) = Σₙ x(n) exp(−2πi k · (n − N // 2) / N) for a batch of images, to a relative `accuracy`.

    Each sample is a weighted sum of its neighbours on an oversampled FFT. The batch lies last in memory
    meanwhile, so that all coils share each index and weight.
    """

    points: Float[Array, "samples axes"]
    cells: Int[Array, "axes width samples"]
    """Along each axis, the neighbours' shares of their index in the flattened grid."""
    taps: Float[Array, "axes width samples"]
    corrections: tuple[Float[Array, " size"], ...]
    """Along each axis, the inverse of the shading that the kernel causes in the image."""
    grid: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, points: Float[Array, "samples axes"], shape: Sequence[int], accuracy: float) -> None:
        # The smaller grid needs a correction so uneven that single precision would spoil a finer accuracy.
        oversampling = 1.25 if accuracy > 1e-4 else 2.0
        width = max(2, math.ceil(-math.log(accuracy / 2) / (math.pi * math.sqrt(1 - 1 / oversampling))))
        steepness = 0.97 * math.pi * (1 - 0.5 / oversampling) * width
        self.grid = tuple(fast_size(math.ceil(oversampling * size)) for size in shape)
        if math.prod(self.grid) >= 2**31:
            raise InputError("the image is too large for the NUFFT, whose limit is 512³ or 18,000² pixels")
        self.points, points = points, jax.lax.stop_gradient(points)
        sizes = np.reshape(self.grid, (-1, 1, 1))
        places = (points * jnp.asarray(np.divide(self.grid, shape), points.dtype)).T[:, None]
        # Rounded before any addition, which XLA might fuse with the product for the taps but not the cells.
        nearest = jnp.round(places) if width % 2 else jnp.ceil(places)
        neighbours = nearest + jnp.arange(width)[:, None] - width // 2
        self.taps = jnp.exp(steepness * (root(1 - (2 * (neighbours - places) / width) ** 2) - 1))
        self.cells = neighbours.astype(int) % sizes * (sizes.prod() // sizes.cumprod().reshape(sizes.shape))
        nodes, shares = np.polynomial.legendre.leggauss(4 * width)
        kernel = width / 2 * shares * np.exp(steepness * (np.sqrt(1 - nodes**2) - 1))
        phases = (np.pi * width / g * (np.arange(n) - n // 2) for n, g in zip(shape, self.grid, strict=True))
        self.corrections = tuple(
            jnp.asarray(1 / (np.cos(np.outer(phase, nodes)) @ kernel), points.dtype) for phase in phases
        )

    def __call__(self, x: Complex[Array, "batch *image"]) -> Complex[Array, "batch samples"]:
        return _transform(self, x, adjoint=False)

    def adjoint(self, y: Complex[Array, "batch samples"]) -> Complex[Array, "batch *image"]:
        return _transform(self, y, adjoint=True)

    def _gather(self, x: Complex[Array, "batch *image"]) -> Complex[Array, "batch samples"]:
        axes, shape = range(1, x.ndim), np.array(x.shape[1:])
        padded = jnp.pad(self._corrected(x), [(0, 0), *((0, extra) for extra in self.grid - shape)])
        spectrum = jnp.fft.fftn(jnp.roll(padded, -(shape // 2), axes), axes=axes).reshape(len(x), -1).T
        rows = jnp.concatenate([spectrum.real, spectrum.imag], 1)

        def gather(line: Array, total: Array) -> Array:
            neighbours = zip(*self._line(line), strict=True)
            return total + sum(rows.at[cell].get(**_IN_BOUNDS) * tap[:, None] for cell, tap in neighbours)

        total = jnp.zeros((self.taps.shape[-1], rows.shape[1]), rows.dtype)
        return jax.lax.complex(*jnp.split(jax.lax.fori_loop(0, self._lines, gather, total).T, 2))

    def _scatter(self, y: Complex[Array, "batch samples"]) -> Complex[Array, "batch *image"]:
        values = jnp.concatenate([y.real, y.imag]).T

        def scatter(line: Array, rows: Array) -> Array:
            cells, taps = self._line(line)
            return rows.at[cells.T].add(taps.T[..., None] * values[:, None], **_IN_BOUNDS)

        rows = jnp.zeros((math.prod(self.grid), values.shape[1]), values.dtype)
        parts = jnp.split(jax.lax.fori_loop(0, self._lines, scatter, rows).T, 2)
        axes, shape = range(1, len(self.grid) + 1), np.array([len(each) for each in self.corrections])
        padded = jnp.fft.ifftn(jax.lax.complex(*parts).reshape(-1, *self.grid), axes=axes, norm="forward")
        return self._corrected(jnp.roll(padded, shape // 2, axes)[(..., *map(slice, shape))])

    @property
    def _lines(self) -> int:
        return self.taps.shape[1] ** (len(self.grid) - 1)

    def _line(self, line: Array) -> tuple[Int[Array, "width samples"], Float[Array, "width samples"]]:
        """One line of each sample's neighbours, along the last axis; all at once would not fit in memory."""
        cells, taps = self.cells[-1], self.taps[-1]
        for axis in range(len(self.grid) - 1):
            line, offset = jnp.divmod(line, len(cells))
            cells, taps = cells + self.cells[axis, offset], taps * self.taps[axis, offset]
        return cells, taps

    def _corrected(self, x: Array) -> Array:
        return times(x, math.prod(jnp.meshgrid(*self.corrections, indexing="ij", sparse=True)))


@eqx.filter_custom_jvp
def _transform(gridding: Gridding, values: Array, *, adjoint: bool) -> Array:
    return gridding._scatter(values) if adjoint else gridding._gather(values)


@_transform.def_jvp
def _tangent(primals: tuple[Gridding, Array], tangents: Any, *, adjoint: bool) -> tuple[Array, Array]:
    """That of the exact sum, which is again a Fourier sum. The kernel's own slope is infinite at its edge."""
    (gridding, values), moves, change = primals, tangents[0].points, tangents[1]
    transform = gridding.adjoint if adjoint else gridding
    result = transform(values)
    tangent = jnp.zeros_like(result) if change is None else transform(change)
    if moves is not None:
        positions = np.ix_(*((np.arange(n) - n // 2) / n for n in map(len, gridding.corrections)))
        for position, move in zip(positions, moves.T, strict=True):
            turn = jnp.asarray(2j * np.pi * position, result.dtype)
            tangent += turn * transform(move * values) if adjoint else -move * transform(turn * values)
    return result, tangent
