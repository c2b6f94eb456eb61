"""What every white noise has: samples, a density and the distribution under a window, from its exponent."""

import abc
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray, ScalarLike

from jaxsct.core.checks import check_range, parameter, real_array
from jaxsct.core.draws import bulk_key, fine_uniform
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.compiling import compiled
from jaxsct.levy.noises.density import Frame, Tails, log_density

Shape = int | Sequence[int]
Step = Float[Array, ""] | float
"""An array, or the plain number 1.0, for which some densities have a simpler form."""

_WINDOW_LEVELS = 128


class Law(eqx.Module):
    """The distribution of a real number. Subclass it to give a compound Poisson noise its amplitudes."""

    @abc.abstractmethod
    def characteristic(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        """E exp(j omega X)."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Float[Array, "..."]: ...

    @property
    @abc.abstractmethod
    def mean(self) -> Float[Array, ""]: ...

    @property
    @abc.abstractmethod
    def variance(self) -> Float[Array, ""]: ...

    @property
    def tail_index(self) -> ScalarLike:
        """The order from which moments are infinite, or 2 if that is less."""
        return 2.0

    @property
    def has_density(self) -> bool:
        """Whether there is a density apart from at most one atom."""
        return True

    @property
    def is_sharp(self) -> bool:
        """Whether the density may have edges or narrow peaks away from its centre."""
        return True

    def atom(self) -> Float[Array, ""]:
        """The probability of exactly zero."""
        return jnp.zeros(())

    def deficit(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        """1 - characteristic(omega). Heavy tails show in how it leaves 0, so precision there pays."""
        return 1 - self.characteristic(omega)


class Noise(Law):
    """A white noise w, defined by its Lévy exponent f: E exp(j <w, phi>) = exp(integral of f(phi(x)) dx).

    Samples and densities are those of the noise summed over a cell of length, area or volume `step`, whose
    characteristic function is exp(step f). A subclass needs only `exponent` and `variance`.
    """

    @abc.abstractmethod
    def exponent(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        """f(omega), real if the noise is symmetric."""

    @property
    def activity(self) -> ScalarLike:
        """The mean number of impulses in a unit cell: infinite unless the noise is compound Poisson."""
        return math.inf

    @property
    def is_never_zero(self) -> bool:
        """Whether `activity` is infinite, which must be known under `jit` too."""
        return isinstance(self.activity, float) and math.isinf(self.activity)

    @property
    @eqx.filter_jit
    def mean(self) -> Float[Array, ""]:
        """The mean over a unit cell; zero for a symmetric noise, even one too wild to have a mean."""
        omega = 1e-6 / self.frame().width
        return self.exponent(omega).imag / omega

    @property
    def is_sharp(self) -> bool:
        return False

    def characteristic(self, omega: ArrayLike, step: ScalarLike = 1.0) -> Inexact[Array, "..."]:
        """exp(step f(omega)), the characteristic function of a cell."""
        return jnp.exp(as_step(step) * self.exponent(omega))

    def deficit(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        return -jnp.expm1(self.exponent(omega))

    def atom(self, step: ScalarLike = 1.0) -> Float[Array, ""]:
        """The probability that a cell holds no impulse. `pdf` leaves it out, and `cdf` counts it."""
        return jnp.exp(self._log_atom(as_step(step)))

    def sample(self, key: PRNGKeyArray, shape: Shape = (), step: ScalarLike = 1.0) -> Float[Array, "..."]:
        """Draw independent cells."""
        self.check_size(as_shape(shape), step)
        return compiled(Noise._sample_in_bulk, self, key, as_shape(shape), as_step(step))

    def pdf(self, x: ArrayLike, step: ScalarLike = 1.0) -> Float[Array, "..."]:
        """The density, which integrates to 1 - atom(step)."""
        return jnp.exp(self.log_pdf(x, step))

    def log_pdf(self, x: ArrayLike, step: ScalarLike = 1.0) -> Float[Array, "..."]:
        """The logarithm of `pdf`, differentiable in x and in the parameters."""
        return compiled(Noise._log_pdf_anywhere, self, real_array(x), as_step(step))

    def cdf(self, x: ArrayLike, step: ScalarLike = 1.0) -> Float[Array, "..."]:
        """The distribution function, with the atom."""
        return compiled(Noise._cdf, self, real_array(x), as_step(step))

    def observe(self, window: ArrayLike, cell: ArrayLike = 1.0) -> "Noise":
        """The distribution of <w, phi>, where phi has the values `window` on cells of size `cell`.

        Its exponent is the sum of cell f(omega phi). That is again a Lévy exponent, so the result is a
        noise: call its `pdf`, `atom` or `sample`.
        """
        check_range("cell", cell)
        values, cells = jnp.broadcast_arrays(real_array(window), real_array(cell))
        return compiled(type(self)._observe, self, values.ravel(), cells.ravel())

    def check_size(self, shape: tuple[int, ...], step: ScalarLike) -> None:
        """Refuse a draw that is too large to make."""

    def frame(self, step: Step = 1.0) -> Frame:
        return Frame.of(lambda omega: step * self.exponent(omega))

    def __add__(self, other: "Noise") -> "Noise":
        return Sum(self, other)

    def _log_atom(self, step: Step) -> Float[Array, ""]:
        finite = jnp.isfinite(self.activity)
        return jnp.where(finite, -step * jnp.where(finite, self.activity, 0), -jnp.inf)

    def _log_pdf_anywhere(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        return jnp.where(jnp.isinf(x), -jnp.inf, self._log_pdf(jnp.where(jnp.isinf(x), 0, x), step))

    def _log_pdf(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        if not self.has_density:
            raise InputError("a noise of discrete impulses has no density; add a Gaussian noise to it")
        return log_density(lambda omega: step * self.exponent(omega), self._log_atom(step), x, self.is_sharp)

    def _tails(self, step: Step) -> Tails:
        return Tails.of(lambda x: self._log_pdf(x, step), self.frame(step))

    def _cdf(self, x: Float[Array, "*shape"], step: Step) -> Float[Array, "*shape"]:
        tails, atom = self._tails(step), jnp.exp(self._log_atom(step))
        # `Tails` puts the atom at the centre, which is elsewhere once impulses with a mean are many.
        moved = (x >= tails.frame.drift).astype(x.dtype) - (x >= tails.frame.centre)
        return jnp.clip(tails.cdf(x) + atom * moved, 0, 1)

    def _sample_in_bulk(self, key: PRNGKeyArray, shape: tuple[int, ...], step: Step) -> Float[Array, "..."]:
        return self._sample(bulk_key(key), shape, step)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...], step: Step) -> Float[Array, "..."]:
        uniform, upper = fine_uniform(key, shape)
        return self._tails(step).quantile(uniform / 2, upper)

    def _observe(self, values: Float[Array, " cells"], cells: Float[Array, " cells"]) -> "Noise":
        spare = 2 * _WINDOW_LEVELS + 1 - len(values)
        if spare < 0:
            return Windowed(self, *_merge_levels(values, cells))
        # Every window gets one length, so that all coefficients share their compilations.
        return Windowed(self, jnp.pad(values, (0, spare)), jnp.pad(cells, (0, spare)))


class Sum(Noise):
    """Independent noises added together, as `a + b` gives. Their exponents add."""

    parts: tuple[Noise, ...]

    def __init__(self, *parts: Noise) -> None:
        if not parts or not all(isinstance(part, Noise) for part in parts):
            raise InputError("a sum needs one or more noises, and nothing else")
        self.parts = parts

    def exponent(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        return _total([part.exponent(omega) for part in self.parts])

    @property
    def activity(self) -> ScalarLike:
        return _total([part.activity for part in self.parts])

    @property
    def variance(self) -> Float[Array, ""]:
        return _total([part.variance for part in self.parts])

    @property
    def tail_index(self) -> ScalarLike:
        indices: list[Any] = [part.tail_index for part in self.parts]
        return min(indices) if is_concrete(indices) else jnp.min(jnp.asarray(indices))

    @property
    def is_never_zero(self) -> bool:
        return any(part.is_never_zero for part in self.parts)

    @property
    def has_density(self) -> bool:
        return all(part.has_density for part in self.parts) or self.is_never_zero

    @property
    def is_sharp(self) -> bool:
        return any(part.is_sharp for part in self.parts)

    def check_size(self, shape: tuple[int, ...], step: ScalarLike) -> None:
        for part in self.parts:
            part.check_size(shape, step)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...], step: Step) -> Float[Array, "..."]:
        keys = jax.random.split(key, len(self.parts))
        return _total([part._sample(key, shape, step) for part, key in zip(self.parts, keys, strict=True)])

    def _observe(self, values: Float[Array, " cells"], cells: Float[Array, " cells"]) -> Noise:
        return Sum(*(part._observe(values, cells) for part in self.parts))


class Windowed(Noise):
    """What `Noise.observe` returns when the distribution has no closed form."""

    noise: Noise
    values: Float[Array, " cells"]
    cells: Float[Array, " cells"]

    def exponent(self, omega: ArrayLike) -> Inexact[Array, "..."]:
        return jnp.sum(self.cells * self.noise.exponent(real_array(omega)[..., None] * self.values), axis=-1)

    @property
    def activity(self) -> ScalarLike:
        rate = self.noise.activity
        return rate if isinstance(rate, float) else rate * jnp.sum(self.cells, where=self.values != 0)

    @property
    def is_never_zero(self) -> bool:
        return self.noise.is_never_zero

    @property
    def variance(self) -> Float[Array, ""]:
        return self.noise.variance * jnp.sum(self.cells * self.values**2)

    @property
    def tail_index(self) -> ScalarLike:
        return self.noise.tail_index

    @property
    def has_density(self) -> bool:
        return self.noise.has_density

    @property
    def is_sharp(self) -> bool:
        return self.noise.is_sharp


def as_shape(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if any(size < 1 for size in sizes):
        raise InputError(f"every size must be at least 1, but the shape is {sizes}")
    return sizes


def _merge_levels(values: Float[Array, " n"], cells: Float[Array, " n"]) -> tuple[Array, Array]:
    """Pool cells of like value, as only the window's histogram matters. The second moment is kept."""
    peak = jnp.maximum(jnp.abs(values).max(), 1e-30)
    relative = values / peak
    level = jnp.ceil(jnp.abs(jax.lax.stop_gradient(relative)) ** (1 / 3) * _WINDOW_LEVELS) * jnp.sign(values)
    bins = level.astype(int) + _WINDOW_LEVELS
    size, energy = (
        jnp.bincount(bins, w, length=2 * _WINDOW_LEVELS + 1) for w in (cells, cells * relative**2)
    )
    used = energy > 0
    rms = jnp.sqrt(jnp.where(used, energy, 1) / jnp.where(used, size, 1))
    return jnp.where(used, peak * rms, 0) * jnp.sign(jnp.arange(len(size)) - _WINDOW_LEVELS), size


def as_step(step: ScalarLike) -> Step:
    return 1.0 if isinstance(step, int | float) and step == 1 else parameter("step", step)


def _total(terms: Sequence[Any]) -> Any:
    return functools.reduce(operator.add, terms)
