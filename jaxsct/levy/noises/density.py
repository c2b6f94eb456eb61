"""From a characteristic function to a density, and from a density to its distribution and quantiles."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact

from jaxsct.core.checks import real_array
from jaxsct.levy.noises import log_grid

DISTANCES = log_grid.decades(-10, 6)
"""Where densities are tabulated on either side of the centre, in widths."""
FREQUENCIES = log_grid.decades(-12, 12.2)
_PROBES = np.geomspace(1e-18, 1e18, 360)
_LOG_NOTHING = -80.0
_REFINEMENT = 8

Function = Callable[[Float[Array, " points"]], Inexact[Array, " points"]]


class Frame(eqx.Module):
    """Where a distribution has its finest detail, and a width that holds about 99% of it."""

    centre: Float[Array, ""]
    width: Float[Array, ""]
    drift: Float[Array, ""]
    """Where the atom lies, if there is one."""

    @staticmethod
    def of(exponent: Function) -> "Frame":
        omega = real_array(_PROBES)
        values = jax.lax.stop_gradient(exponent(omega))
        fall = -jnp.expm1(values.real)
        width = 1 / omega[jnp.argmax(fall >= 0.01 * jnp.nanmax(fall))]
        # The phase velocity where the function dies away: the mean if that is soon, the drift if never.
        last = jnp.argmax((values.real < -7).at[-1].set(True))
        velocity = values.imag / omega
        centre, drift = (jnp.where(jnp.abs(v) > 1e-12 * width, v, 0) for v in (velocity[last], velocity[-1]))
        return Frame(centre, width, drift)

    def points(self) -> Float[Array, "2 nodes"]:
        """The nodes of a table, to the left and to the right."""
        return self.centre + self.width * np.outer([-1, 1], log_grid.nodes(DISTANCES))

    def look_up(
        self, table: Float[Array, "*rows 2 nodes"], x: Float[Array, "*shape"], *row: Array
    ) -> Float[Array, "*shape"]:
        offset = (x - self.centre) / self.width
        return log_grid.interpolate(table, DISTANCES, jnp.abs(offset), *row, (offset > 0).astype(int))


def log_density(
    exponent: Function, log_atom: Float[Array, ""], x: Float[Array, "*shape"], sharp: bool
) -> Float[Array, "*shape"]:
    """The log of the inverse Fourier transform of exp(exponent), less its atom.

    The table resolves detail down to a twentieth of its distance from the centre. A `sharp` distribution may
    have edges or peaks anywhere, so its bulk comes from a uniform grid.
    """
    frame = Frame.of(exponent)

    def spectra(frequency: np.ndarray) -> Complex[Array, "2 frequencies"]:
        return _diffuse_spectra(exponent, log_atom, frame, jnp.divide(frequency, frame.width))

    values = frame.look_up(_tabulate(spectra(log_grid.nodes(FREQUENCIES))), x)
    if sharp:
        values = _sharpen(values, spectra, (x - frame.centre) / frame.width)
    return values - jnp.log(frame.width)


def _diffuse_spectra(
    exponent: Function, log_atom: Float[Array, ""], frame: Frame, omega: Float[Array, " frequencies"]
) -> Complex[Array, "2 frequencies"]:
    """The transform of the centred density, and the same less its value at 0.

    A constant only changes the density at the centre. The first form is small at high frequencies and so
    precise in the core; the second is small at low ones and precise in the tails.
    """
    values = exponent(omega)
    alive = values.real > _LOG_NOTHING
    centred = jnp.where(alive, values - 1j * omega * frame.centre, 2 * _LOG_NOTHING)
    atom = jnp.exp(log_atom)
    turn = atom * jnp.expm1(1j * omega * jnp.where(atom > 0, frame.drift - frame.centre, 0))
    tails = jnp.expm1(centred) - turn
    core = jnp.where(atom > 0.5, tails - jnp.expm1(log_atom), jnp.exp(centred) - atom - turn)
    return jnp.stack([core, tails])


def _tabulate(spectra: Complex[Array, "2 frequencies"]) -> Float[Array, "2 nodes"]:
    """The log density to the left and right, each node from the form of spectrum that errs less there."""

    def integrate(wave: Callable[[np.ndarray], np.ndarray], values: Array) -> Float[Array, "2 nodes"]:
        return log_grid.transform(
            lambda t: wave(t) * t * log_grid.taper(t) / np.pi, values, FREQUENCIES, DISTANCES
        )

    errors = integrate(np.ones_like, _uncertainty(jax.lax.stop_gradient(spectra)))
    even, odd, error = (
        jnp.where(errors[0] < errors[1], *forms)
        for forms in (integrate(np.cos, spectra.real), integrate(np.sin, spectra.imag), errors)
    )
    floor = jnp.maximum(4 * error, 1e-30)
    return jax.vmap(_continue_past_rounding, (0, None))(jnp.stack([even - odd, even + odd]), floor)


def _uncertainty(spectra: Complex[Array, "2 frequencies"]) -> Float[Array, "2 frequencies"]:
    """Rounding, plus whatever is not smooth from node to node, as its eighth difference shows."""
    roughness = jnp.abs(jnp.diff(spectra, 8)) / math.sqrt(math.comb(16, 8))
    precision = max(float(jnp.finfo(spectra.dtype).eps), 1e-11)
    return jnp.pad(roughness, ((0, 0), (4, 4))) + precision * jnp.abs(spectra)


def _continue_past_rounding(mass: Float[Array, " nodes"], floor: Float[Array, " nodes"]) -> Array:
    """log p from x p(x). Where a tail sinks below the `floor`, it goes on as a power law."""
    index = jnp.arange(len(mass))
    trusted = mass > floor
    values = jnp.log(jnp.where(trusted, mass, floor)) - log_grid.SPACING * np.asarray(DISTANCES)
    values = jnp.where(trusted, values, jnp.minimum(values, values[jnp.argmax(mass > 30 * floor)]))
    last = jnp.max(jnp.where(mass > 3 * floor, index, 0))
    # At most as far back as the density was 20 times higher, so that a steep tail stays steep.
    back = jnp.max(jnp.where((index < last) & (values > values[last] + 3), index, 0))
    slope = jnp.minimum((values[last] - values[back]) / jnp.maximum(last - back, 1), -1.01 * log_grid.SPACING)
    continued = jnp.where(index > last, values[last] + slope * (index - last), values)
    return jnp.where(last > 0, continued, _LOG_NOTHING - 3 * log_grid.SPACING * index)


def _sharpen(
    coarse: Float[Array, "*shape"], spectra: Callable[[np.ndarray], Array], offset: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Replace the log density within two widths by that from one FFT, whose period is eight."""
    size, period = 2**16, 8
    harmonic = np.arange(size // 2 + 1)
    filtered = spectra(2 * np.pi * harmonic / period)[0] * np.exp(-18 * (2 * harmonic / size) ** 4)
    density = jnp.fft.fftshift(jnp.fft.irfft(filtered.conj(), size)) * size / period
    fine = jax.scipy.ndimage.map_coordinates(density, [(offset / period + 0.5) * size], 1, "nearest")
    floor = 1e-5 * jax.lax.stop_gradient(density.max())
    bulk = jnp.where(fine > floor, jnp.log(jnp.maximum(fine, floor)), jnp.minimum(coarse, jnp.log(floor)))
    return jnp.where(jnp.abs(offset) < 2, bulk, coarse)


class Tails(eqx.Module):
    """The probability beyond each distance from the centre, on either side.

    It is summed from the outside in, so that far tails keep their relative precision. What the two sides
    leave over lies at the centre.
    """

    frame: Frame
    beyond: Float[Array, "2 edges"]

    @staticmethod
    def of(log_pdf: Callable[[Array], Array], frame: Frame) -> "Tails":
        spacing = log_grid.SPACING / _REFINEMENT
        distance = frame.width * jnp.exp(spacing * (0.5 + jnp.arange(*_fine_edges())))
        mass = jnp.exp(log_pdf(frame.centre + jnp.stack([-distance, distance])) + jnp.log(distance * spacing))
        rest = jnp.nan_to_num(log_grid.remainder(mass), posinf=0)
        return Tails(frame, jnp.cumsum(jnp.column_stack([mass, rest])[:, ::-1], axis=1)[:, ::-1])

    def cdf(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        offset = (x - self.frame.centre) / self.frame.width
        first, last = _fine_edges()
        edge = jnp.log(jnp.maximum(jnp.abs(offset), 1e-30)) * _REFINEMENT / log_grid.SPACING - first
        within = jnp.clip(edge, 0, last - first)
        left, right = (jax.scipy.ndimage.map_coordinates(side, [within], 1) for side in self.beyond)
        decay = jnp.exp((edge - within).clip(0) * self._outer_slope((offset >= 0).astype(int)))
        return jnp.where(offset >= 0, 1 - right * decay, left * decay)

    def quantile(self, tail: Float[Array, "*shape"], upper: Array) -> Float[Array, "*shape"]:
        """The point with probability `tail` above it where `upper` is true, and below it elsewhere."""
        side = upper.astype(int)
        crosses = tail > self.beyond[side, 0]  # the point is at the centre, or on its other side
        side, tail = jnp.where(crosses, 1 - side, side), jnp.where(crosses, 1 - tail, tail)
        logs = jnp.log(jnp.maximum(self.beyond, 1e-36))
        # One rising sequence holds both sides, so that one search serves.
        edges, target = logs.shape[1], jnp.log(tail)
        found = jnp.searchsorted(jnp.concatenate([-logs[0], 100 - logs[1]]), 100 * side - target)
        cell = jnp.clip(found - 1 - side * edges, 0, edges - 2)
        slope = jnp.minimum(logs[side, cell + 1] - logs[side, cell], -1e-9)
        edge = cell + jnp.clip((target - logs[side, cell]) / slope, 0, 1)
        edge += (target - logs[side, -1]).clip(max=0) / self._outer_slope(side)
        distance = self.frame.width * jnp.exp((edge + _fine_edges()[0]) * log_grid.SPACING / _REFINEMENT)
        return self.frame.centre + jnp.where(tail > self.beyond[side, 0], 0, (2 * side - 1) * distance)

    def _outer_slope(self, side: Array) -> Array:
        return jnp.minimum(log_grid.end_slope(jnp.log(jnp.maximum(self.beyond, 1e-36))), -1e-6)[side]


def _fine_edges() -> tuple[int, int]:
    return _REFINEMENT * DISTANCES[0], _REFINEMENT * DISTANCES[-1]
