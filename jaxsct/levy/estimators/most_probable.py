"""The most probable path of a process in one variable, given noisy samples."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, ScalarLike

from jaxsct.core.loop import Result
from jaxsct.core.tracing import branch
from jaxsct.inverse.operators.base import Identity, Mask, Operator
from jaxsct.inverse.operators.differences import Gradient
from jaxsct.inverse.operators.fourier import Convolution
from jaxsct.inverse.potentials.base import Term
from jaxsct.inverse.solvers.admm import admm
from jaxsct.levy.estimators.observations import Observations, as_process, is_levy
from jaxsct.levy.estimators.potential import NoisePotential
from jaxsct.levy.estimators.state_space import filter_taps
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.operators.base import Whitening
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


def map_estimate(
    prior: Noise | Process,
    samples: ArrayLike,
    noise_sd: ScalarLike,
    *,
    step: float = 1.0,
    observed: ArrayLike | None = None,
    forward: ArrayLike | None = None,
    max_steps: int = 2000,
    tol: float = 1e-4,
) -> Result[Array]:
    """The most probable path of a process in one variable, given samples with Gaussian errors.

    ADMM minimises |y - Hs|² / 2 + noise_sd² times the sum of -log p(L_d s), for the increments' density p.
    The operator may be any in one variable; for other than D, its increments are treated as independent.
    If the potential is not convex the minimum is a local one. The other arguments are those of `mmse`.
    """
    process, seen = as_process(prior), Observations.of(samples, noise_sd, observed)
    if is_levy(process):
        operator, potential = Gradient(periodic=False), NoisePotential(process.noise, seen.noise_sd**2, step)
    else:
        operator = Increments(process.operator, step)
        potential = NoisePotential(increment_law(process, step), seen.noise_sd**2)
    # The samples at the ends also see a margin of the signal, which is estimated and then dropped.
    reach = len(taps := filter_taps(forward)) // 2
    known = np.pad(seen.known, reach)
    sampling = Identity() if known.all() else Mask(known)
    y = sampling(jnp.pad(seen.values, reach))
    measure = sampling @ Convolution(taps, known.shape) if reach else sampling
    solve = functools.partial(admm, measure, y, Term(operator, potential), tol=tol)

    def from_continuation() -> Result[Array]:
        # This fixed penalty mostly ends lower than one that grows until ADMM settles.
        start, penalty = solve(max_steps=1).value, jnp.clip(3 * potential.concavity, *_PENALTIES)
        return solve(start=start, penalty=penalty, balance=False, relaxation=1.0, max_steps=max_steps)

    result = branch(potential.convex, lambda: solve(max_steps=max_steps), from_continuation)
    return result.with_value(result.value[reach:-reach]) if reach else result
