"""Operators that multiply: by a matrix, by a mask, by coil maps."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Inexact

from jaxsct.core.blocks import matmul
from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.inverse.arrays import squared
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal


class Matrix(Operator):
    """A dense matrix, applied to a vector or to each column of a matrix."""

    matrix: Inexact[Array, "rows columns"] = eqx.field(converter=inexact)

    def __check_init__(self) -> None:
        if self.matrix.ndim != 2:
            raise InputError(f"a Matrix needs two axes, not the shape {self.matrix.shape}")

    def __call__(self, x: Array) -> Array:
        return matmul(self.matrix, x)

    def adjoint(self, y: Array) -> Array:
        if y.shape[:1] != self.matrix.shape[:1]:
            raise InputError(f"the matrix has {len(self.matrix)} rows, but the data have the shape {y.shape}")
        return matmul(y.T, jnp.conj(self.matrix)).T

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        columns = jnp.sum(squared(self.matrix), axis=0) * jnp.mean(form.values)
        return Diagonal(columns.reshape(-1, *[1] * (like.ndim - 1)), exact=False)


class Coils(Operator):
    """The image as each receive coil sees it: x ↦ maps · x, with the coils on a new first axis.

    Leading axes of x, such as frames, are kept, and every coil sees every frame.
    """

    maps: Inexact[Array, "coils *image"] = eqx.field(converter=inexact)

    def __call__(self, x: Array) -> Array:
        return jnp.expand_dims(self.maps, range(1, x.ndim - self.maps.ndim + 2)) * x

    def adjoint(self, y: Array) -> Array:
        # Unrolled: XLA fuses this with what made y, but not a reduction.
        return jnp.asarray(sum(jnp.conj(each) * part for each, part in zip(self.maps, y, strict=True)))

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        if form.values.ndim > like.ndim:  # the coils are weighted differently
            form = form.map(lambda values: jnp.mean(values, axis=0)).approximate()
        return form.windowed(jnp.asarray(sum(map(squared, self.maps))))


class Real(Operator):
    """Makes the unknown real: `Fourier() @ Real()` measures a real image, and solvers return one."""

    def __call__(self, x: Array) -> Array:
        return x.astype(jnp.result_type(x.dtype, jnp.complex64))

    def adjoint(self, y: Array) -> Array:
        return y.real

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        if form.basis != "fourier":
            return form
        # A real image has the same energy at k and −k, so measuring either measures both.
        axes = tuple(range(form.values.ndim))
        return form.map(lambda values: (values + jnp.roll(jnp.flip(values), 1, axes)) / 2)
