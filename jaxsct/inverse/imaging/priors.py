"""The priors that the commands offer, each with one free weight, and the solve that uses them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxsct.core.errors import InputError
from jaxsct.core.loop import Result, finish
from jaxsct.inverse.imaging.own_prior import OwnPrior
from jaxsct.inverse.imaging.partial_fourier import KnownPhase
from jaxsct.inverse.imaging.patches import patch_image
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.inverse.operators.base import Identity, Mask, Operator, Product
from jaxsct.inverse.operators.differences import Gradient, Laplacian
from jaxsct.inverse.operators.fourier import Dct
from jaxsct.inverse.operators.nufft import Nufft
from jaxsct.inverse.operators.wavelets import Wavelet
from jaxsct.inverse.potentials.base import Potential, Term
from jaxsct.inverse.potentials.convex import Gaussian, Laplace, NonNegative
from jaxsct.inverse.potentials.low_rank import LocallyLowRank
from jaxsct.inverse.potentials.nonconvex import Cauchy, Lp, SpikeSlab, Student
from jaxsct.inverse.potentials.patches import Patches
from jaxsct.inverse.potentials.poisson import Poisson
from jaxsct.inverse.solvers.admm import admm
from jaxsct.inverse.solvers.problem import as_terms

POTENTIALS = ("laplace", "gaussian", "student", "cauchy", "lp", "spike-slab", "patches")
_PLAIN_TRANSFORMS = {"gradient": Gradient, "laplacian": Laplacian, "dct": Dct}
TRANSFORMS = (*_PLAIN_TRANSFORMS, "wavelet", "identity")
TEMPORAL = ("gradient", "low-rank")
SWEEPS = 5
_LEAST_PHASE_WEIGHT = 0.007
"""Enough to fill in the missing side, yet where the phase is wrong it costs under 1% of the intensity."""


@dataclass(frozen=True)
class Prior:
    """A potential on a transform of the image. The default is isotropic total variation.

    The weight of every sparse potential is its pull on small coefficients, so that one value suits all.
    "patches" is a mixture that is learned from the image itself, starting from the Laplace prior's image.
    The result of `fit_patches` may take its place.
    """

    potential: str | Patches = "laplace"
    transform: str = "gradient"
    wavelet: str = "db2"
    spins: int = 4
    nonnegative: bool = False
    temporal: str = "gradient"
    """What links the frames of a series: their differences, or the low rank of each block of pixels."""

    def __post_init__(self) -> None:
        for name, known in (
            ("patches" if self.patches else self.potential, POTENTIALS),
            (self.transform, TRANSFORMS),
            (self.temporal, TEMPORAL),
        ):
            if name not in known:
                raise InputError(f"{name!r} is none of {', '.join(known)}")
        self.operator()

    @property
    def patches(self) -> bool:
        return isinstance(self.potential, Patches) or self.potential == "patches"

    @property
    def convex(self) -> bool:
        return self.potential in ("laplace", "gaussian")

    def operator(self, ndim: int | None = None) -> Operator:
        """The transform of the last `ndim` axes, by default all."""
        if self.transform == "wavelet":
            return Wavelet(self.wavelet, ndim=ndim, spins=self.spins)
        return Identity() if self.transform == "identity" else _PLAIN_TRANSFORMS[self.transform](ndim)

    def terms(self, problem: Problem, weight: ArrayLike) -> list[Term]:
        """All that is added to the problem's misfit at this weight."""
        terms = [self._spatial(problem, weight)]
        if problem.temporal_ratio is not None:
            terms.append(self.across_frames(problem, weight * problem.temporal_ratio))
        if problem.smooth is not None:
            terms.append(
                Term(Identity(), KnownPhase(jnp.maximum(weight, _LEAST_PHASE_WEIGHT), problem.smooth))
            )
        return [*terms, Term(Identity(), NonNegative())] if self.nonnegative else terms

    def across_frames(self, problem: Problem, weight: ArrayLike) -> Term:
        """The term that links the frames of a series."""
        if self.temporal == "low-rank":
            return Term(Identity(), LocallyLowRank(weight, 8 if problem.ndim < 3 else 4, problem.ndim))
        # The differences wrap round, to keep the linear step direct. That across the ends costs nothing.
        linked = np.arange(len(problem.support)) < len(problem.support) - 1
        weights = weight * linked.reshape(-1, *[1] * problem.ndim).astype(problem.scale.dtype)
        return Term(Gradient(axes=-problem.ndim - 1), Laplace(weights))

    def _spatial(self, problem: Problem, weight: ArrayLike) -> Term:
        # A MAP estimate's Student prior has the weight σ², and so with this pull, about this scale.
        knee = 4 * weight / problem.gain
        operator = self.operator(problem.ndim)
        if isinstance(operator, Wavelet):
            share = 1.0 if self.potential == "gaussian" else operator.spins**-0.5
            weight, knee = weight * share * (operator.bands(problem.start.shape) > 0), knee * share
        return Term(operator, self._potential(jnp.asarray(weight), jnp.asarray(knee)))

    def _potential(self, weight: Array, knee: Array) -> Potential:
        grouped = self.transform == "gradient"
        match self.potential:
            case "gaussian":
                return Gaussian(weight)
            case "student":
                return Student(weight * knee / 2, knee, isotropic=grouped)
            case "cauchy":
                return Cauchy(weight * knee / 2, knee / 2, isotropic=grouped)
            case "lp":
                return Lp(weight * jnp.sqrt(knee), 0.5, isotropic=grouped)
            case "spike-slab":
                return SpikeSlab(weight / 2, weight * knee / 8, isotropic=grouped)
        return Laplace(weight, isotropic=grouped)


_TOTAL_VARIATION = Prior()


@dataclass(frozen=True, init=False)
class Solver:
    """A prior and when to stop: after `max_steps` of five ADMM sweeps, or at the relative residual `tol`.

    The prior may also be a `Term` of your own, or several. The weight then multiplies their potentials,
    which see an image that is about 1 where it is bright.
    """

    prior: Prior | OwnPrior
    max_steps: int
    tol: float

    def __init__(
        self,
        prior: Prior | OwnPrior | Term | Sequence[Term] = _TOTAL_VARIATION,
        max_steps: int = 200,
        tol: float = 0.04,
    ) -> None:
        prior = prior if isinstance(prior, Prior | OwnPrior) else OwnPrior(as_terms(prior))
        vars(self).update(prior=prior, max_steps=max_steps, tol=tol)

    @property
    def first_stage(self) -> "Solver":
        """This solver, except that patches, and a spike and slab on wavelets, start from the ℓ1 image."""
        prior = self.prior
        if isinstance(prior, Prior) and (
            prior.patches or (prior.potential, prior.transform) == ("spike-slab", "wavelet")
        ):
            return replace(self, prior=replace(prior, potential="laplace"))
        return self

    @property
    def patches(self) -> bool:
        return isinstance(self.prior, Prior) and self.prior.patches

    def __call__(self, problem: Problem, weight: float) -> Result[Array]:
        numbers, first = np.asarray([weight, self.tol], problem.scale.dtype), self.first_stage.prior
        searches = first is not self.prior and not self.patches
        if searches and (problem.poisson or problem.temporal_ratio is not None):
            raise InputError(
                "a spike-and-slab prior on wavelets takes neither photon counts nor linked frames"
            )
        result = finish(_solve(problem, first, numbers, self.max_steps), "ADMM")
        if first is self.prior or not isinstance(first, Prior):
            return result
        if self.patches:
            given = own if isinstance(own := getattr(self.prior, "potential", None), Patches) else None
            others = first.terms(problem, weight)[1:]
            x = patch_image(problem, result.value, weight / problem.weight_per_noise, others, given)
            return result.with_value(jax.device_put(np.maximum(np.real(x), 0) if first.nonnegative else x))
        from jaxsct.inverse.spike_slab.imaging import spike_slab_image  # slow to import

        # The slab pulls half as hard as ℓ1 did, and the spike takes what ℓ1 had barely let through.
        penalty = {"lam": weight, "gamma": 6 * weight**2 / (float(problem.gain) or 1)}
        wavelet = Wavelet(first.wavelet, ndim=problem.ndim, spins=first.spins)
        result = spike_slab_image(
            problem.operator, problem.data, wavelet, result.value, **penalty, max_steps=self.max_steps
        )
        return result.with_value(jnp.maximum(result.value, 0)) if first.nonnegative else result


@eqx.filter_jit
def _solve(
    problem: Problem, prior: Prior | OwnPrior, numbers: Array | np.ndarray, max_steps: int
) -> Result[Array]:
    weight, tol = numbers
    # Cleaner data call for a smaller weight, and can give an image that is exact to more digits. But a
    # non-Cartesian misfit falls for long after the image has settled, which would pass for a better weight.
    if not isinstance(problem.operator.factors[0], Nufft):
        tol *= jnp.clip(100 * weight * jax.lax.rsqrt(problem.gain), 0.01, 1)
    terms, limits = prior.terms(problem, weight), {"sweeps": SWEEPS, "max_steps": max_steps, "tol": tol}
    if problem.poisson:
        result = _solve_for_counts(problem, terms, limits)
    else:
        start = problem.start if prior.convex else None
        result = admm(problem.operator, problem.data, terms, start=start, **limits)
    return result.with_value(result.value)  # without the state of ADMM


def _solve_for_counts(problem: Problem, terms: list[Term], limits: dict[str, Any]) -> Result[Array]:
    """The counts are one more term, and the quadratic misfit is left empty."""
    _, blur = Product(problem.operator.factors).cut(1)
    # With this weight, the term is as curved at the mean count as the quadratic misfit would be.
    counts = Poisson(problem.data, problem.mean_count * problem.observed)
    # Noisy counts are a poor start, from which the first residuals would pass for convergence.
    start = blur.adjoint(problem.start)
    return admm(Mask(0.0), jnp.zeros_like(start), [Term(blur, counts), *terms], start=start, **limits)
