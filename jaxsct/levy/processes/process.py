"""The innovation model s = inverse(L) w: its samples, and the distribution of any weighted sum of them."""

import functools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact, PRNGKeyArray

from jaxsct.core.checks import check_count, check_range, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.noises.base import Noise, Shape, as_shape
from jaxsct.levy.noises.stable import Gaussian, SymmetricStable
from jaxsct.levy.operators.base import Grid, Whitening, pinned_terms
from jaxsct.levy.operators.derivative import Derivative

MAX_CELLS = 2**30
_FAR_EDGES = 1.25 ** np.arange(97)


class _Layout(NamedTuple):
    """The fine grid of noise cells behind some samples."""

    shape: tuple[int, ...]
    oversample: int
    spacing: float
    origin: tuple[int, ...]
    cells: tuple[int, ...]

    @property
    def volume(self) -> float:
        return self.spacing ** len(self.shape)


class Process(eqx.Module):
    """The process s that solves L s = w, for a white `noise` w and a whitening `operator` L, by default D.

    Samples lie at 0, step, 2 step, ... along each axis. For D and DxDy their distribution is exact. For other
    operators the noise is drawn on a grid `oversample` times finer (by default the operator's choice),
    which reaches as far beyond the samples as they depend on it.

    `p` selects the inverse, by the space Lp in which it is stable. It is the noise's `tail_index` unless
    given, which it must be for a fractional operator if that index is being traced.
    """

    noise: Noise
    operator: Whitening = eqx.field(static=True)
    p: float = eqx.field(static=True)
    oversample: int | None = eqx.field(static=True)

    def __init__(
        self,
        noise: Noise,
        operator: Whitening | None = None,
        p: float | None = None,
        oversample: int | None = None,
    ) -> None:
        operator = Derivative() if operator is None else operator
        if not isinstance(noise, Noise) or not isinstance(operator, Whitening):
            raise InputError(
                f"a process needs a noise and a whitening operator, not {noise!r} and {operator!r}"
            )
        if oversample is not None:
            check_count("oversample", oversample)
        self.noise, self.operator, self.oversample = noise, operator, oversample
        self.p = _stability_index(noise, operator) if p is None else float(p)
        check_range("p", self.p, 0, 2, "(]")
        if operator.depends_on_p:
            pinned_terms(operator.order, operator.ndim, self.p)

    def sample(self, key: PRNGKeyArray, shape: Shape, step: float = 1.0) -> Grid:
        """Draw one signal, image or volume."""
        layout = self._layout(as_shape(shape), step)
        self.noise.check_size(layout.cells, layout.volume)
        return _sample(self, key, layout)

    def law(self, weights: ArrayLike, step: float = 1.0) -> Noise:
        """The distribution of <s, phi>, the sum of `weights` times the samples.

        It is that of <w, adjoint_inverse(phi)>. For the integral against a function phi, pass its samples
        times the volume of a step.
        """
        weights = real_array(weights)
        check_range("weights", weights, -math.inf)
        return _law(self, weights, self._layout(weights.shape, step))

    def characteristic_functional(self, weights: ArrayLike, step: float = 1.0) -> Inexact[Array, ""]:
        """E exp(j <s, phi>) = exp(integral of f(adjoint_inverse(phi)))."""
        return self.law(weights, step).characteristic(1.0)

    def increments(self, samples: ArrayLike, step: float = 1.0) -> Grid:
        """The generalised increments L_d s, without those that reach before the first sample."""
        return self.operator.discrete(samples, step)[(slice(self.operator.lag, None),) * self.operator.ndim]

    def _layout(self, shape: tuple[int, ...], step: float) -> _Layout:
        if not is_concrete(step):
            raise InputError("step sets the size of the grid, so it must be a plain number, not a traced one")
        check_range("step", step)
        if len(shape) != self.operator.ndim:
            raise InputError(f"this process has {self.operator.ndim} axes, but the shape is {shape}")
        oversample = self.oversample or self.operator.oversampling(float(step))
        spacing, windows = float(step) / oversample, [size * oversample for size in shape]
        margins = [self.operator.margins(window, spacing) for window in windows]
        cells = tuple(window + sum(margin) for window, margin in zip(windows, margins, strict=True))
        if math.prod(cells) > MAX_CELLS:
            raise InputError(
                f"the shape {shape} at a step of {step:g} needs {math.prod(cells):.3g} cells of noise, and "
                f"the limit is {MAX_CELLS:.3g}; a pole that is very slow or very fast for the step needs many"
            )
        return _Layout(shape, oversample, spacing, tuple(before for before, _ in margins), cells)

    def _far_cells(self, layout: _Layout) -> tuple[Float[np.ndarray, " far"], Float[np.ndarray, " far"]]:
        """The places and sizes of ever larger cells beyond the grid, for a fractional order's memory."""
        if not isinstance(self.operator, Derivative) or self.operator.is_local:
            return np.zeros(0), np.zeros(0)
        ends = np.array([-layout.origin[0], max(layout.cells[0] - layout.origin[0], layout.origin[0])])
        edges = np.outer(ends * layout.spacing, _FAR_EDGES)
        return (edges[:, 1:] / math.sqrt(_FAR_EDGES[1])).ravel(), np.abs(np.diff(edges)).ravel()

    def _far_noise(self) -> Noise:
        """The stable noise to which this one tends over large cells."""
        if self.p == 2:
            return Gaussian(jnp.sqrt(jnp.nan_to_num(self.noise.variance, posinf=0)))
        omega = 1e-4 / self.noise.frame().width
        return SymmetricStable(self.p, (-self.noise.exponent(omega).real) ** (1 / self.p) / omega)

    def _synthesise(self, near: Grid, far: Float[Array, " far"], layout: _Layout) -> Grid:
        """The samples, which are linear in the noise summed over each cell."""
        fine = self.operator.inverse(near / layout.volume, layout.spacing, layout.origin, self.p)
        spans = zip(layout.origin, layout.shape, strict=True)
        samples = fine[
            tuple(slice(at, at + size * layout.oversample, layout.oversample) for at, size in spans)
        ]
        if isinstance(self.operator, Derivative) and far.size:
            x = jnp.arange(layout.shape[0]) * (layout.spacing * layout.oversample)
            samples += self.operator.far_field(far, self._far_cells(layout)[0], x, self.p)
        return samples


@eqx.filter_jit
def _sample(process: Process, key: PRNGKeyArray, layout: _Layout) -> Grid:
    near_key, far_key = jax.random.split(key)
    far = jnp.asarray(process._far_cells(layout)[1] ** (1 / process.p))
    if far.size:
        far *= process._far_noise().sample(far_key, far.shape)
    return process._synthesise(process.noise.sample(near_key, layout.cells, layout.volume), far, layout)


@eqx.filter_jit
def _law(process: Process, weights: Grid, layout: _Layout) -> Noise:
    sizes = process._far_cells(layout)[1]
    synthesise = functools.partial(process._synthesise, layout=layout)
    near, far = jax.vjp(synthesise, jnp.zeros(layout.cells), jnp.zeros(len(sizes)))[1](weights)
    # What rounding leaves outside a window's support would count as support, and shrink the atom.
    near = jnp.where(jnp.abs(near) > 1e-5 * jnp.abs(near).max(), near, 0)
    law = process.noise.observe(near, layout.volume)
    return law + process._far_noise().observe(far, sizes) if far.size else law


def _stability_index(noise: Noise, operator: Whitening) -> float:
    """It is 2 for operators whose inverse does not depend on it, so one compilation serves all noises."""
    if not operator.depends_on_p:
        return 2.0
    if not is_concrete(noise.tail_index):
        raise InputError("the noise's tail index is being traced, and it selects the inverse: give p")
    return round(float(np.asarray(noise.tail_index)), 6)
