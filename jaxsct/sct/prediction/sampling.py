"""Whole plausible CTs, by a Gaussian copula.

A stationary Gaussian field with the errors' correlation gives each voxel a normal score, and the voxel's
predictive distribution turns that into HU.
"""

import functools
import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int, Int8, PRNGKeyArray
from threadpoolctl import threadpool_limits

from jaxsct.core.workers import one_ahead
from jaxsct.mixtures import Predictive
from jaxsct.sct.correlation import SCALES_MM, Correlation
from jaxsct.sct.patient import AIR_HU
from jaxsct.sct.synthetic import Samples
from jaxsct.volumes.grids import Grid

KNOTS_HU = np.r_[
    -1024, -1024, -1012, -1003, -997, -988, -970, -940, -900:-200:80, -200, -160, -130:130:15, 150:400:50,
    400:1700:100, 1750, 1900, 2100, 2300, 2500, 2750, 2950, 3071, 3071,
].astype(np.float32)  # fmt: skip
"""Where each voxel's distribution is tabulated: closely in air and soft tissue, where it is narrow."""
_STEPS, _LAST_STEP = 32, 127
"""A normal score is stored in one byte, in steps of 1/32."""


@jax.jit
def tabulate(distribution: Predictive) -> Int8[Array, "voxels knots"]:
    """A chunk of a `Sampler`'s table: Φ⁻¹ of each voxel's distribution function at the knots.

    Its ends take all that lies beyond the range of a CT.
    """
    scores = jnp.rint(_STEPS * ndtri(jnp.clip(jax.lax.map(distribution.cdf, KNOTS_HU[:, None]), 0, 1)))
    scores = jnp.clip(scores, -_LAST_STEP, _LAST_STEP).at[0].set(-_LAST_STEP).at[-1].set(_LAST_STEP)
    return scores.astype(jnp.int8).T


class Sampler(eqx.Module):
    """`sampler(key)` is one plausible CT, in HU on the MR's grid. It is pure, so `jit` and `vmap` apply.

    Its voxels follow the predictive distributions, and its errors are correlated as the model's are.
    """

    table: Int8[Array, "voxels knots"]
    sites: Int[Array, " voxels"]
    """Flat indices into the box around the body."""
    noise_sd: Float[Array, ""]
    factors: list[tuple[Float[Array, "side rank"], ...]]
    """For each scale and axis, a square root of the correlation along that axis of the box."""
    margins: tuple[tuple[int, int], ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        table: Int8[np.ndarray, "voxels knots"],
        indices: Int[np.ndarray, "3 voxels"],
        grid: Grid,
        correlation: Correlation,
    ) -> Self:
        first, stop = indices.min(1), indices.max(1) + 1
        factors = [
            tuple(
                _root(int(side), scale / mm) * (weight * correlation.score_sd**2) ** (1 / 6)
                for side, mm in zip(stop - first, grid.spacing, strict=True)
            )
            for scale, weight in zip(SCALES_MM[1:].tolist(), correlation.weights[1:], strict=True)
        ]
        sites = np.ravel_multi_index(tuple(indices - first[:, None]), stop - first).astype(np.int32)
        margins = tuple(zip(first.tolist(), (grid.shape - stop).tolist(), strict=True))
        noise_sd = jnp.float32(correlation.weights[0] ** 0.5 * correlation.score_sd)
        return cls(jax.device_put(table), jnp.asarray(sites), noise_sd, jax.device_put(factors), margins)

    @eqx.filter_jit
    def __call__(self, key: PRNGKeyArray) -> Float[Array, "i j k"]:
        first, *keys = jax.random.split(key, len(self.factors) + 1)
        product = functools.partial(jnp.matmul, precision="highest")
        planes = [
            product(y, product(_noise(each, (x.shape[1], y.shape[1], z.shape[1])), z.T))
            for each, (x, y, z) in zip(keys, self.factors, strict=True)
        ]
        along_x = jnp.concatenate([x for x, _, _ in self.factors], 1)
        field = jnp.tensordot(along_x, jnp.concatenate(planes), 1, precision="highest")
        hu = self._invert(field.ravel()[self.sites] + self.noise_sd * _noise(first, self.sites.shape))
        box = jnp.full(field.size, AIR_HU, hu.dtype).at[self.sites].set(hu, unique_indices=True)
        return jnp.pad(box.reshape(field.shape), self.margins, constant_values=AIR_HU)

    def draws(self, count: int, seed: int) -> Samples:
        """The next one is drawn while the caller works on this one."""

        def draw(index: int) -> np.ndarray:
            return np.asarray(self(jax.random.fold_in(jax.random.key(seed), index)))

        return Samples(count, lambda: (each.result() for each in one_ahead(draw, range(count))))

    def _invert(self, scores: Float[Array, " voxels"]) -> Float[Array, " voxels"]:
        """Bisection of each voxel's row of the table, and a straight line between two knots."""
        steps = jnp.clip(_STEPS * scores, -_LAST_STEP, _LAST_STEP - 0.01)

        def at(knot: Array) -> Array:
            return jnp.take_along_axis(self.table, knot[:, None], 1, mode="clip")[:, 0].astype(steps.dtype)

        def halve(knot: Array, half: Array) -> tuple[Array, None]:
            return jnp.where(at(knot + half) <= steps, knot + half, knot), None

        knot = jax.lax.scan(halve, jnp.zeros_like(self.sites), 2 ** jnp.arange(5, -1, -1, "int32"))[0]
        share = (steps - at(knot)) / (at(knot + 1) - at(knot))
        return jnp.asarray(KNOTS_HU)[knot] + share * jnp.diff(KNOTS_HU)[knot]


def _noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Unit normal numbers from a byte each, which is several times faster. The field sums many of them."""
    levels = ndtri((jnp.arange(256, dtype="float32") + 0.5) / 256)
    words = jax.random.bits(key, (-(-math.prod(shape) // 4),), "uint32")
    chosen = jax.lax.bitcast_convert_type(words, "uint8").ravel()[: math.prod(shape)]
    return (levels / levels.std())[chosen].reshape(shape)


@threadpool_limits.wrap(limits=1, user_api="blas")  # beside other work, its threads only spin
def _root(side: int, width: float) -> Float[np.ndarray, "side rank"]:
    """F with F Fᵀ = exp(-distance² / 2 width²). A wide curve needs few columns, and so few random numbers."""
    values, vectors = np.linalg.eigh(np.exp(-((np.subtract(*np.ogrid[:side, :side]) / width) ** 2) / 2))
    root = (vectors * np.sqrt(values.clip(0)))[:, values > 0.01 * values[-1]]
    return (root / np.linalg.norm(root, axis=1, keepdims=True)).astype(np.float32)
