"""The priors that the commands offer, each with one free weight, and the solve that uses them."""

from dataclasses import dataclass, field, replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxsct.core.errors import InputError
from jaxsct.core.loop import Result, finish
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.inverse.operators.base import Identity, Operator
from jaxsct.inverse.operators.differences import Gradient, Laplacian
from jaxsct.inverse.operators.fourier import Dct
from jaxsct.inverse.operators.nufft import Nufft
from jaxsct.inverse.operators.wavelets import Wavelet
from jaxsct.inverse.potentials.base import Potential, Term
from jaxsct.inverse.potentials.convex import Gaussian, Laplace, NonNegative
from jaxsct.inverse.potentials.nonconvex import Cauchy, Lp, SpikeSlab, Student
from jaxsct.inverse.solvers.admm import admm

POTENTIALS = ("laplace", "gaussian", "student", "cauchy", "lp", "spike-slab")
_PLAIN_TRANSFORMS = {"gradient": Gradient, "laplacian": Laplacian, "dct": Dct, "identity": Identity}
TRANSFORMS = (*_PLAIN_TRANSFORMS, "wavelet")
SWEEPS = 5


@dataclass(frozen=True)
class Prior:
    """A potential on a transform of the image. The default is isotropic total variation.

    The weight of every sparse potential is its pull on small coefficients, so that one value suits all.
    """

    potential: str = "laplace"
    transform: str = "gradient"
    wavelet: str = "db2"
    spins: int = 4
    nonnegative: bool = False

    def __post_init__(self) -> None:
        for name, known in ((self.potential, POTENTIALS), (self.transform, TRANSFORMS)):
            if name not in known:
                raise InputError(f"{name!r} is none of {', '.join(known)}")
        self.operator()

    @property
    def convex(self) -> bool:
        return self.potential in ("laplace", "gaussian")

    def operator(self) -> Operator:
        if self.transform == "wavelet":
            return Wavelet(self.wavelet, spins=self.spins)
        return _PLAIN_TRANSFORMS[self.transform]()

    def terms(self, problem: Problem, weight: ArrayLike) -> list[Term]:
        # A MAP estimate's Student prior has the weight σ², and so with this pull, about this scale.
        knee = 4 * weight / problem.gain
        operator = self.operator()
        if isinstance(operator, Wavelet):
            share = 1.0 if self.potential == "gaussian" else operator.spins**-0.5
            weight, knee = weight * share * (operator.bands(problem.start.shape) > 0), knee * share
        term = Term(operator, self._potential(jnp.asarray(weight), jnp.asarray(knee)))
        return [term, Term(Identity(), NonNegative())] if self.nonnegative else [term]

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


@dataclass(frozen=True)
class Solver:
    """A prior and when to stop: after `max_steps` of five ADMM sweeps, or at the relative residual `tol`."""

    prior: Prior = field(default_factory=Prior)
    max_steps: int = 200
    tol: float = 0.04

    @property
    def first_stage(self) -> "Solver":
        """This solver, except that a spike and slab on wavelets is AADMM from the ℓ1 image of that weight."""
        searches = (self.prior.potential, self.prior.transform) == ("spike-slab", "wavelet")
        return replace(self, prior=replace(self.prior, potential="laplace")) if searches else self

    def __call__(self, problem: Problem, weight: float) -> Result[Array]:
        numbers, first = np.asarray([weight, self.tol], problem.scale.dtype), self.first_stage.prior
        result = finish(_solve(problem, first, numbers, self.max_steps), "ADMM")
        if first == self.prior:
            return result
        from jaxsct.inverse.spike_slab.imaging import spike_slab_image  # slow to import

        # The slab pulls half as hard as ℓ1 did, and the spike takes what ℓ1 had barely let through.
        penalty = {"lam": weight, "gamma": 6 * weight**2 / (float(problem.gain) or 1)}
        wavelet = Wavelet(first.wavelet, spins=first.spins)
        result = spike_slab_image(
            problem.operator, problem.data, wavelet, result.value, **penalty, max_steps=self.max_steps
        )
        return result.with_value(jnp.maximum(result.value, 0)) if first.nonnegative else result


@eqx.filter_jit
def _solve(problem: Problem, prior: Prior, numbers: Array | np.ndarray, max_steps: int) -> Result[Array]:
    weight, tol = numbers
    # Cleaner data call for a smaller weight, and can give an image that is exact to more digits. But a
    # non-Cartesian misfit falls for long after the image has settled, which would pass for a better weight.
    if not isinstance(problem.operator.factors[0], Nufft):
        tol *= jnp.clip(100 * weight * jax.lax.rsqrt(problem.gain), 0.01, 1)
    start = problem.start if prior.convex else None
    limits = {"sweeps": SWEEPS, "max_steps": max_steps, "tol": tol}
    result = admm(problem.operator, problem.data, prior.terms(problem, weight), start=start, **limits)
    return result.with_value(result.value)  # without the state of ADMM
