"""Operators of MRI scans that have several sets of coil maps, or other samples in each frame."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact

from jaxsct.core.checks import inexact
from jaxsct.core.errors import InputError
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.diagonal import Diagonal
from jaxsct.inverse.operators.nufft import Nufft
from jaxsct.inverse.operators.pointwise import Coils


class MapSets(Operator):
    """Coil images from several sets of maps, each with an image of its own: x ↦ Σ maps[set] · x[set].

    Where a body folds over, two places with different sensitivities share a pixel, and one set cannot
    describe both. Solvers are faster if the sets are `orthogonal` at each pixel, as those of ESPIRiT are.
    """

    maps: Inexact[Array, "sets coils *image"] = eqx.field(converter=inexact)
    orthogonal: bool = eqx.field(static=True, default=False)

    def __call__(self, x: Array) -> Array:
        return jnp.asarray(sum(Coils(maps)(part) for maps, part in zip(self.maps, x, strict=True)))

    def adjoint(self, y: Array) -> Array:
        return jnp.stack([Coils(maps).adjoint(y) for maps in self.maps])

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        one = jax.ShapeDtypeStruct(like.shape[1:], like.dtype)
        forms = [Coils(maps).pull_back(form, one) for maps in self.maps]  # pyright: ignore[reportArgumentType]
        if not form.fits("pixel"):
            return forms[0]
        values = jnp.stack([jnp.array(each.values, ndmin=one.ndim) for each in forms])
        return Diagonal(values, exact=self.orthogonal and forms[0].exact)


class NufftSeries(Nufft):
    """A `Nufft` for each frame of a series, along that frame's own trajectory.

    The frames are the first axis of `trajectories`, and the axis before the image's in x.
    """

    def __init__(
        self, trajectories: ArrayLike, shape: Sequence[int], weights: ArrayLike = 1.0, accuracy: float = 1e-5
    ) -> None:
        plans = _plans(inexact(trajectories), inexact(weights), tuple(shape), accuracy)
        self.gridding, self.weights, self.response = plans.gridding, plans.weights, plans.response
        self.areas, self.areal_gain, self.shape = plans.areas, plans.areal_gain, plans.shape

    def __call__(self, x: Array) -> Array:
        return self._by_frames(Nufft.__call__, x, len(self.shape) + 1)

    def adjoint(self, y: Array) -> Array:
        return self._by_frames(Nufft.adjoint, y, self.weights.ndim)

    def gram(self, x: Array) -> Array:
        return self._by_frames(Nufft.gram, x, len(self.shape) + 1)

    def pull_back(self, form: Diagonal, like: Array) -> Diagonal:
        mean = eqx.tree_at(lambda own: own.response, self, jnp.mean(self.response, axis=0))
        return Nufft.pull_back(mean, form, like)

    def levelling(self) -> Float[Array, "frames *samples"]:
        return jax.vmap(Nufft.levelling)(self)

    def _by_frames(self, method: Callable[[Nufft, Array], Array], values: Array, trailing: int) -> Array:
        axis = values.ndim - trailing
        if axis < 0 or values.shape[axis] != len(self.weights):
            raise InputError(f"this NufftSeries has {len(self.weights)} frames, but not so {values.shape}")
        done = jax.lax.map(lambda frame: method(*frame), (self, jnp.moveaxis(values, axis, 0)))
        return jnp.moveaxis(done, 0, axis)


@eqx.filter_jit
def _plans(trajectories: Array, weights: Array, shape: tuple[int, ...], accuracy: float) -> Nufft:
    given = trajectories, jnp.broadcast_to(weights, trajectories.shape[:-1])
    return jax.lax.map(lambda frame: Nufft(frame[0], shape, frame[1], accuracy), given)
