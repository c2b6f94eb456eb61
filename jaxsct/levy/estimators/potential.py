"""The potential -log p of a noise, as a prior for the solvers of `jaxsct.inverse`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, ScalarLike

from jaxsct.core.checks import real_array
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import branch, is_concrete
from jaxsct.inverse.arrays import ratio
from jaxsct.inverse.potentials.base import Pointwise
from jaxsct.levy.compiling import compiled
from jaxsct.levy.noises import log_grid
from jaxsct.levy.noises.base import Noise, Step, as_step
from jaxsct.levy.noises.density import DISTANCES, Frame

_DISTANCES = log_grid.nodes(DISTANCES)
_NO_ATOM = 1e-6


class NoisePotential(Pointwise):
    """The potential `weight` times the sum of -log p(u), for the density p of `noise` in a cell of `step`.

    For a MAP estimate under Gaussian errors, the weight is their variance. The density is tabulated once,
    and `prox` interpolates between the nodes. Complex coefficients, and with
    `isotropic=True` the vectors along the first axis, count by their length.
    """

    frame: Frame = eqx.field(kw_only=True)
    log_density: Float[Array, "2 nodes"] = eqx.field(kw_only=True)
    slopes: Float[Array, " points"] = eqx.field(kw_only=True)
    is_convex: bool | Bool[Array, ""] = eqx.field(kw_only=True)

    def __init__(
        self, noise: Noise, weight: ArrayLike = 1.0, step: ScalarLike = 1.0, isotropic: bool = False
    ) -> None:
        if is_concrete(atom := compiled(type(noise).atom, noise, as_step(step))) and float(atom) > _NO_ATOM:
            raise InputError(
                f"this noise is exactly constant with probability {float(atom):.3g}, so it has no "
                "potential and its MAP estimate is degenerate; add a Gaussian noise to it, or use mmse"
            )
        self.weight, self.isotropic = real_array(weight), isotropic
        self.frame, self.log_density, self.slopes, convex = _tabulate(noise, as_step(step))
        self.is_convex = bool(convex) if is_concrete(convex) else convex

    @property
    def convex(self) -> bool | Array:
        return self.is_convex

    @property
    @eqx.filter_jit
    def concavity(self) -> Float[Array, ""]:
        """The most that the weighted potential curves down. ADMM settles at a penalty well above it.

        It is read over a few nodes at a time, and only where the slope falls by more than its rounding.
        """
        points, ahead = _line(self.frame), 8
        fall = self.slopes[:-ahead] - self.slopes[ahead:]
        real = fall > 1e-2 * (jnp.abs(self.slopes[ahead:]) + 1 / self.frame.width)
        return jnp.max(self.weight) * jnp.max(
            fall / (points[ahead:] - points[:-ahead]), where=real, initial=0
        )

    def profile(self, magnitude: ArrayLike) -> Float[Array, "..."]:
        """-log p, before the weight. It takes negative values too, as a noise need not be symmetric."""
        return -self.frame.look_up(self.log_density, real_array(magnitude))

    def slope(self, magnitude: Array) -> Array:
        return jnp.interp(magnitude - self.frame.centre, _line(self.frame), self.slopes)

    def value(self, u: Array) -> Float[Array, ""]:
        return jnp.sum(self.weight * self.profile(u)) if self._is_signed(u) else super().value(u)

    def prox(self, v: Array, step: ArrayLike) -> Array:
        strength = self.weight * step
        if self._is_signed(v) and not strength.ndim:
            return self._shrink(real_array(v), strength)
        return super().prox(v, step)

    def shrink(self, magnitude: Array, strength: Array) -> Array:
        """One table serves one strength; weights that vary take the general search."""
        return (
            super().shrink(magnitude, strength)
            if jnp.ndim(strength)
            else self._shrink(magnitude, strength).clip(0)
        )

    def _is_signed(self, u: Array) -> bool:
        return not (self.isotropic or jnp.iscomplexobj(u))

    def _shrink(self, v: Float[Array, "*shape"], strength: Float[Array, ""]) -> Float[Array, "*shape"]:
        return branch(self.is_convex, lambda: self._solved(v, strength), lambda: self._tabulated(v, strength))

    def _solved(self, v: Float[Array, "*shape"], strength: Float[Array, ""]) -> Float[Array, "*shape"]:
        """Exact for the interpolated slopes. A table's errors move with the strength and unsettle ADMM."""
        points, offset = _line(self.frame), v - self.frame.centre
        inputs = points + strength * self.slopes
        within = jnp.clip(offset, inputs[0], inputs[-1])
        envelope = jax.lax.cummax(jax.lax.stop_gradient(inputs))
        return self.frame.centre + _invert(points, envelope, inputs, within) + (offset - within)

    def _tabulated(self, v: Float[Array, "*shape"], strength: Float[Array, ""]) -> Float[Array, "*shape"]:
        """Between nodes the minimiser is interpolated, except across a jump, where it is the nearer one's."""
        points = _line(self.frame)
        table, offset = self._minimisers(strength), v - self.frame.centre
        distance = jnp.maximum(jnp.abs(offset) / self.frame.width, _DISTANCES[0])
        node = (jnp.log(distance) / log_grid.SPACING - DISTANCES[0]).astype(int).clip(0, len(DISTANCES) - 2)
        cell = jnp.where(offset < 0, len(DISTANCES) - 2 - node, len(DISTANCES) + node)
        gains = jnp.diff(table) / jnp.diff(points)
        beside = jnp.maximum(jnp.roll(gains, 1), jnp.roll(gains, -1))
        jumps = (gains > 4 * jnp.maximum(beside, 1))[cell]
        nearest = cell + (2 * offset > points[cell] + points[cell + 1])
        return (
            self.frame.centre + table[nearest] + jnp.where(jumps, 0, gains[cell]) * (offset - points[nearest])
        )

    def _minimisers(self, strength: Float[Array, ""]) -> Float[Array, " points"]:
        """The prox at each node. The cost is flat at u for the input u + strength slope(u); where that map
        folds back, the first and the last u to reach an input are both minima, and the cheaper wins."""
        points = _line(self.frame)
        inputs = points + strength * self.slopes
        envelopes = jax.lax.cummax(inputs), jax.lax.cummin(inputs, reverse=True)
        first, last = (_invert(points, envelope, inputs, points) for envelope in envelopes)
        saving = (last - first) * (2 * points - last - first) / 2
        saving += strength * (
            self.profile(self.frame.centre + first) - self.profile(self.frame.centre + last)
        )
        return jnp.where(saving > 0, last, first)


def _line(frame: Frame) -> Float[Array, " points"]:
    """The nodes in rising order, as offsets from the centre."""
    return frame.width * np.concatenate([-_DISTANCES[::-1], _DISTANCES])


def _invert(
    points: Float[Array, " n"], envelope: Float[Array, " n"], inputs: Float[Array, " n"], at: Array
) -> Array:
    cell = jnp.clip(jnp.searchsorted(envelope, at) - 1, 0, len(points) - 2)
    share = ratio(at - inputs[cell], inputs[cell + 1] - inputs[cell]).clip(0, 1)
    return points[cell] + share * (points[cell + 1] - points[cell])


@eqx.filter_jit
def _tabulate(noise: Noise, step: Step) -> tuple[Frame, Array, Array, Bool[Array, ""]]:
    frame = noise.frame(step)
    points = frame.points()
    table, slopes = jax.jvp(lambda x: noise.log_pdf(x, step), (points,), (jnp.ones_like(points),))
    slopes = jnp.where(
        noise.atom(step) > _NO_ATOM, jnp.nan, -_calm_core(slopes, table)
    )  # no refusal under `jit`
    slopes = jnp.concatenate([slopes[0, ::-1], slopes[1]])
    convex = jnp.all(jax.lax.cummax(slopes) - slopes <= 1e-3 * jnp.abs(slopes) + 1e-2 / frame.width)
    return frame, table, slopes, convex


def _calm_core(slopes: Float[Array, "2 nodes"], table: Float[Array, "2 nodes"]) -> Array:
    """Near the centre a tabulated density is flat to rounding, and its slope is noise. Where it is noisy,
    the slope is interpolated between the two sides instead."""
    moved = jnp.abs(table - table[:, :1]) > 3e-3
    edge = jnp.argmax(moved, axis=1)
    inside = np.arange(len(DISTANCES)) < edge[:, None]
    ends = jnp.take_along_axis(slopes, edge[:, None], axis=1)[:, 0]
    offsets = np.outer([-1, 1], _DISTANCES)
    line = jnp.interp(offsets, real_array(_DISTANCES)[edge] * np.array([-1, 1]), ends)
    noisy = (
        jnp.abs(jnp.diff(slopes, 2, axis=1)).max(where=inside[:, 2:], initial=0) > 0.1 * jnp.abs(ends).max()
    )
    return jnp.where(inside & noisy, line, slopes)
