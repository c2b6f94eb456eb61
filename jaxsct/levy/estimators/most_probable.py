"""The most probable path of a process in one variable, given noisy samples."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, ScalarLike

from jaxsct.core.errors import InputError
from jaxsct.core.loop import Result
from jaxsct.core.tracing import branch
from jaxsct.inverse.operators.base import Identity, Operator
from jaxsct.inverse.operators.differences import Gradient
from jaxsct.inverse.operators.pointwise import Mask
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.solvers.admm import admm
from jaxsct.levy.estimators.observations import Observations, is_levy
from jaxsct.levy.estimators.potential import NoisePotential
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.operators.base import Whitening, transpose
from jaxsct.levy.processes.process import Process
from jaxsct.levy.processes.statistics import increment_law

_PENALTIES = 0.1, 1e4
"""A cusp is infinitely concave, and above this range rounding would swamp the samples."""


class Increments(Operator):
    """The generalised increments L_d as an operator for `Term`; 0 where they reach before the start."""

    operator: Whitening = eqx.field(static=True)
    step: float = eqx.field(static=True, default=1.0)

    def __call__(self, x: Array) -> Array:
        inside = self.operator.discrete(x, self.step)[(slice(self.operator.lag, None),) * x.ndim]
        return jnp.pad(inside, (self.operator.lag, 0))

    def adjoint(self, y: Array) -> Array:
        return transpose(self, y)


def map_estimate(
    prior: Noise | Process,
    samples: ArrayLike,
    noise_sd: ScalarLike,
    *,
    step: float = 1.0,
    observed: ArrayLike | None = None,
    max_steps: int = 2000,
    tol: float = 1e-4,
) -> Result[Array]:
    """The most probable path of a process in one variable, given samples with Gaussian errors.

    ADMM minimises |y - s|² / 2 + noise_sd² times the sum of -log p(L_d s), for the increments' density p.
    The operator may be any in one variable; for other than D, its increments are treated as independent.
    If the potential is not convex the minimum is a local one. The other arguments are those of `mmse`.
    """
    process = Process(prior) if isinstance(prior, Noise) else prior
    if process.operator.ndim != 1:
        raise InputError(
            "map_estimate is for signals; for images, give a NoisePotential to jaxsct.inverse.admm"
        )
    seen = Observations.of(samples, noise_sd, observed)
    if is_levy(process):
        operator, potential = Gradient(periodic=False), NoisePotential(process.noise, seen.noise_sd**2, step)
    else:
        operator = Increments(process.operator, step)
        potential = NoisePotential(increment_law(process, step), seen.noise_sd**2)
    sampling = Identity() if seen.known.all() else Mask(np.asarray(seen.known))
    solve = functools.partial(admm, sampling, sampling(seen.values), Term(operator, potential), tol=tol)

    def from_continuation() -> Result[Array]:
        # This fixed penalty mostly ends lower than one that grows until ADMM settles.
        start, penalty = solve(max_steps=1).value, jnp.clip(3 * potential.concavity, *_PENALTIES)
        return solve(start=start, penalty=penalty, balance=False, relaxation=1.0, max_steps=max_steps)

    return branch(potential.convex, lambda: solve(max_steps=max_steps), from_continuation)
