"""A Lévy process on a lattice of values: the probability of each move over a gap between samples."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.blocks import matmul
from jaxsct.levy.noises import log_grid
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.noises.density import DISTANCES, Frame


class Transitions(eqx.Module):
    """The distributions of an increment over several durations, in cells of the lattice.

    A move's probability is the density there. The three moves nearest the centre are set instead so that the
    mass, mean and variance around them come out right. That holds an atom, and a peak narrower than a cell,
    and leaves a wide smooth density as it is.
    """

    frames: Frame
    log_densities: Float[Array, "durations 2 nodes"]
    log_nearest: Float[Array, "durations 3"]

    @staticmethod
    def of(noise: Noise, durations: Float[Array, " durations"], cell: Float[Array, ""]) -> "Transitions":
        def tabulate(duration: Float[Array, ""]) -> Transitions:
            frame = noise.frame(duration)
            table = noise.log_pdf(frame.points(), duration) + jnp.log(cell)
            frame = jax.tree.map(lambda length: length / cell, frame)
            return Transitions(
                frame, table, jnp.log(_nearest_moves(frame, table, noise.atom(duration)).clip(1e-36))
            )

        return jax.lax.map(tabulate, durations)

    def frame(self, duration: Int[Array, ""]) -> Frame:
        return jax.tree.map(lambda each: each[duration], self.frames)

    def log_density(self, duration: Int[Array, ""], move: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """`duration` is an index, and `move` a number of cells."""
        return self.frame(duration).look_up(self.log_densities, move, duration)

    def log_kernel(
        self, duration: Int[Array, ""], shift: Float[Array, ""], points: int, sign: Array | int = 1
    ) -> Float[Array, " moves"]:
        """All moves from a window of `points` cells to one `shift` cells higher, ordered by `sign`."""
        move = shift + sign * jnp.arange(1 - points, points)
        near = move - jnp.round(self.frame(duration).centre)
        down, stay, up = self.log_nearest[duration]
        return jnp.select(
            [near == -1, near == 0, near == 1], [down, stay, up], self.log_density(duration, move)
        )


def convolve(
    kernel: Float[Array, " moves"], probabilities: Float[Array, " points"]
) -> Float[Array, " points"]:
    """The sum over i of probabilities[i] kernel[j - i], directly: FFT rounding would swamp rare jumps."""
    points = len(probabilities)
    # A product with the Toeplitz matrix is far faster than XLA's convolution. In rows one shorter than the
    # repeated kernel, each is the last one shifted, which unlike a gather is quick to differentiate.
    rows = jnp.tile(jnp.append(kernel, 0), points)[:-points].reshape(points, -1)
    return matmul(probabilities, rows[:, points - 1 :])


def _nearest_moves(
    frame: Frame, table: Float[Array, "2 nodes"], atom: Float[Array, ""]
) -> Float[Array, " 3"]:
    """Match three moments under a smooth taper, whose sum over a lattice equals its integral."""

    def moments(z: Array, mass: Array) -> Float[Array, " 3"]:
        weights = mass * jnp.exp(-(z**2) / 18)
        return jnp.stack([weights.sum(), (weights * z).sum(), (weights * z * z).sum()])

    anchor, distance = jnp.round(frame.centre), frame.width * log_grid.nodes(DISTANCES)
    offset, mass = frame.centre - anchor, jnp.exp(table) * distance * log_grid.SPACING
    # A density may be so peaked that it has much of its mass inside the first node.
    core = jnp.where(1 - mass.sum() > atom + 0.02, 1 - mass.sum(), atom)
    others = np.concatenate([np.arange(-24.0, -1), np.arange(2.0, 25)])
    total, mean, energy = (
        moments(offset + jnp.stack([-distance, distance]).clip(-100, 100), mass)
        + moments(offset, core)
        - moments(jnp.asarray(others), jnp.exp(frame.look_up(table, anchor + others)))
    )
    energy = jnp.maximum(energy, jnp.abs(mean))  # a drift of part of a cell needs that much spread
    untaper = np.exp(1 / 18) / 2
    return jnp.stack([(energy - mean) * untaper, total - energy, (energy + mean) * untaper])
