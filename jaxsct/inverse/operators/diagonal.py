"""The diagonal form of a Gram operator AᴴA, from which solvers learn what they can invert directly."""

from collections.abc import Callable, Sequence
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
import jax.scipy.fft
from jaxtyping import Array, Float

from jaxsct.inverse.arrays import times

Basis = Literal["pixel", "fourier", "cosine"]


class Diagonal(eqx.Module):
    """A positive semi-definite operator that multiplies by `values` in some orthonormal basis.

    `values` broadcasts against the trailing axes of its argument; Fourier values are in the order of
    `fftfreq`. A single value is a multiple of the identity, in every basis. A form that is not `exact`
    only resembles the operator, and serves as a preconditioner.
    """

    values: Float[Array, " *shape"] = eqx.field(converter=jnp.asarray)
    basis: Basis = eqx.field(static=True, default="pixel")
    exact: bool = eqx.field(static=True, default=True)

    def __call__(self, x: Array) -> Array:
        # Along an axis where the values do not vary, the transform and its inverse cancel.
        axes = [axis for axis in range(-self.values.ndim, 0) if self.values.shape[axis] > 1]
        if self.basis == "pixel" or not axes:
            return times(x, self.values)
        if self.basis == "cosine":
            return cosine_transform(times(cosine_transform(x, axes), self.values), axes, inverse=True)
        return filtered(x, self.values, axes)

    def fits(self, basis: Basis) -> bool:
        return self.basis == basis or self.values.size == 1

    def map(self, function: Callable[[Array], Array]) -> "Diagonal":
        """A function of the operator, such as its inverse: the same function of its values."""
        return Diagonal(function(self.values), self.basis, self.exact)

    def approximate(self) -> "Diagonal":
        return Diagonal(self.values, self.basis, exact=False)

    def within(self, basis: Basis) -> "Diagonal":
        """The form itself if it is diagonal in `basis`, and otherwise its mean as an approximation."""
        if self.fits(basis):
            return Diagonal(self.values, basis, self.exact)
        return Diagonal(jnp.mean(self.values), basis, exact=False)

    def scaled(self, values: Array, basis: Basis) -> "Diagonal":
        """The product with an operator that multiplies by `values` in `basis`."""
        return self.within(basis).map(lambda own: own * values)


def common_basis(forms: Sequence[Diagonal]) -> Basis:
    """The basis in which to add `forms`. Frequencies come first, as they cause most ill-conditioning."""
    needed = {form.basis for form in forms if form.values.size > 1}
    return "fourier" if "fourier" in needed else "cosine" if "cosine" in needed else "pixel"


def add_forms(forms: Sequence[Diagonal], factors: Sequence[Array | float]) -> Diagonal:
    basis = common_basis(forms)
    forms = [form.within(basis) for form in forms]
    values = sum(factor * form.values for form, factor in zip(forms, factors, strict=True))
    return Diagonal(values, basis, all(form.exact for form in forms))


def filtered(x: Array, response: Array, axes: Sequence[int]) -> Array:
    """Multiply the DFT of x along the negative `axes`. A real x needs a response that keeps it real."""
    multiply = jnp.multiply if jnp.iscomplexobj(response) else times
    if jnp.iscomplexobj(x):
        return jnp.fft.ifftn(multiply(jnp.fft.fftn(x, axes=axes), response), axes=axes)
    half = jax.lax.slice_in_dim(response, 0, x.shape[axes[-1]] // 2 + 1, axis=response.ndim + axes[-1])
    return jnp.fft.irfftn(multiply(jnp.fft.rfftn(x, axes=axes), half), [x.shape[a] for a in axes], axes)


def by_parts(transform: Callable[[Array], Array], x: Array) -> Array:
    """Apply a real transform of the last axes to the real and the imaginary part, compiling it once."""
    return jax.lax.complex(*transform(jnp.stack([x.real, x.imag]))) if jnp.iscomplexobj(x) else transform(x)


def cosine_transform(x: Array, axes: Sequence[int], inverse: bool = False) -> Array:
    """The orthonormal DCT-II along the negative `axes`."""
    transform = jax.scipy.fft.idctn if inverse else jax.scipy.fft.dctn
    return by_parts(lambda part: transform(part, axes=[part.ndim + a for a in axes], norm="ortho"), x)
