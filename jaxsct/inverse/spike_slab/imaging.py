"""Images with a spike-and-slab prior on their wavelet coefficients: the aim of the thesis's Paper IV."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact, Int

from jaxsct.core.loop import Result, Status, finish
from jaxsct.inverse.arrays import squared
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.wavelets import Wavelet
from jaxsct.inverse.solvers.problem import as_arrays
from jaxsct.inverse.spike_slab.interface import aadmm
from jaxsct.inverse.spike_slab.recovery import probe


class _Shift(Operator):
    """A circular shift of the last axes. It is an array, so that every shift runs the same program."""

    pixels: Int[Array, " axes"]

    def __call__(self, x: Array) -> Array:
        return jnp.roll(x, self.pixels, tuple(range(-len(self.pixels), 0)))

    def adjoint(self, y: Array) -> Array:
        return _Shift(-self.pixels)(y)


def spike_slab_image(
    operator: Operator,
    y: Any,
    wavelet: Wavelet,
    start: ArrayLike,
    *,
    lam: ArrayLike,
    gamma: ArrayLike,
    max_steps: int = 50,
    tol: float = 3e-3,
) -> Result[Array]:
    """The image Wᴴx, for the x that `aadmm` finds with the operator AWᴴ from the image `start`.

    The approximation band is free. With `spins`, each shifted basis has its own search, and the value is
    the mean of their images: each support leaves other artefacts. The steps and history are the first's.
    The best start is the ℓ1 reconstruction, as a greedy search finds the small coefficients last.
    """
    return finish(_image(operator, wavelet, max_steps, *as_arrays(y, start, lam, gamma, tol)), "AADMM")


@eqx.filter_jit
def _image(
    operator: Operator,
    wavelet: Wavelet,
    max_steps: int,
    y: Any,
    start: Array,
    lam: Array,
    gamma: Array,
    tol: Any,
) -> Result[Array]:
    basis, bands = dataclasses.replace(wavelet, spins=1), wavelet.bands(start.shape)
    detail = jnp.broadcast_to(bands > 0, start.shape)
    shifts = jnp.asarray(wavelet._shifts(bands.ndim))
    # In one loop, as each use of the transform compiles by itself.
    images = (
        jax.vmap(lambda pixels: _Shift(pixels)(start))(shifts),
        probe(operator, y, jax.random.key(0))[None],
    )
    analysed = jax.lax.map(basis, jnp.concatenate(images))
    norms = _band_norms(analysed[-1], jnp.broadcast_to(bands, start.shape), int(bands.max()) + 1)

    def search(spin: tuple[Int[Array, " axes"], Array]) -> Result[Array]:
        analysis = basis @ _Shift(spin[0])
        options = {"start": spin[1], "column_norms": norms, "max_steps": max_steps, "tol": tol}
        found = aadmm(operator @ analysis.H, y, lam=lam * detail, gamma=gamma * detail, **options)
        return found.with_value(analysis.adjoint(found.value))

    each = jax.lax.map(search, (shifts, analysed[:-1]))
    # An image is only nearly sparse, so no one support of it is meant to stand out.
    status = jnp.where(each.status == Status.AMBIGUOUS, Status.CONVERGED, each.status).max()
    return Result(each.value.mean(0), status, each.steps[0], each.history[0])


def _band_norms(
    probed: Inexact[Array, " *shape"], bands: Int[Array, " *shape"], count: int
) -> Float[Array, " *shape"]:
    """Columns of one band are shifts of each other, so a single white probe measures their length."""
    power = jnp.bincount(bands.ravel(), squared(probed).ravel(), length=count)
    return jnp.sqrt(power / jnp.bincount(bands.ravel(), length=count))[bands]
