"""From a first image to a better one, by plug-and-play ADMM with a mixture of its own patches.

Learning the mixture from the image that it restores follows Teodoro, Bioucas-Dias and Figueiredo (2016).
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.errors import InputError
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.inverse.operators.base import Identity, Mask, Product
from jaxsct.inverse.potentials import patches
from jaxsct.inverse.potentials.base import Potential, Term
from jaxsct.inverse.potentials.patches import Patches
from jaxsct.inverse.solvers.admm_step import AdmmState, advance
from jaxsct.inverse.solvers.linear_steps import IterativeSolve
from jaxsct.inverse.solvers.splitting import WithData, split

_SWEEPS, _AVERAGED = 32, 4
_TILINGS = 6
_SIDES = {1: 16, 2: 6, 3: 4}
_STRENGTH = 0.5
"""The patches' weight over the variance of the noise."""
_LEAST_PENALTY = 1e-4
"""Below this, single precision loses what the data do not see."""
_DARKEST = 0.1
_RELAXATION, _INNER_STEPS = 1.8, 3


def patch_image(
    problem: Problem, x: ArrayLike, noise_sd: float, others: list[Term], given: Patches | None = None
) -> np.ndarray:
    """The image under the mixture that is `given`, or else learned, and the `others` of the prior's terms.

    Each sweep takes a step of EM on the patches of the current image, and denoises a few other tilings.
    """
    x, random, last = np.asarray(x), np.random.default_rng(0), []
    sides = x.shape[-problem.ndim :]
    shape = given.shape if given else tuple(min(_SIDES.get(len(sides), 2), side) for side in sides)
    if len(shape) > len(sides) or any(np.greater(shape, sides[-len(shape) :])):
        raise InputError(f"patches of the shape {shape} do not fit an image of the shape {sides}")

    def sample(aligned: np.ndarray) -> patches.Rows:
        # Little is left in the imaginary part, so it gets fewer of the patches.
        parts = [np.real(aligned)] * 3 + [np.imag(aligned)] * np.iscomplexobj(aligned)
        return patches.some_patches(parts, shape, random)

    rows = sample(x * np.conj(problem.smooth_phase(x)))
    if not (contrast := patches.contrast(rows)):
        return x
    mixture = patches.first_mixture(rows, patches.CLASSES)
    offsets = random.permutation(patches.all_offsets(shape))
    splits, real = tuple(term.operator(jnp.asarray(x)) for term in others), problem.scale.dtype
    splits = (jnp.asarray(x), *splits)
    state = AdmmState(splits[0], splits, tuple(map(jnp.zeros_like, splits)), jnp.ones(len(splits), real))
    for sweep, level in enumerate(_levels(contrast, noise_sd, float(problem.gain))):
        phase = problem.smooth_phase(x)
        chosen = offsets.take(range(sweep * _TILINGS, (sweep + 1) * _TILINGS), axis=0, mode="wrap")
        if given is None:
            mixture = patches.refitted(mixture, sample(x * np.conj(phase)))
            own = patches.as_patches(mixture, shape, chosen)
        else:
            own = Patches(
                1.0, given.shares, given.means / problem.scale, given.covariances / problem.scale**2, chosen
            )
        penalty = max(_STRENGTH * (noise_sd / level) ** 2, _LEAST_PENALTY)
        state = state._replace(penalties=np.full(len(splits), penalty, real))
        denoiser = _InPhase(own, phase, np.asarray(level**2, real))
        state = _sweep(problem, [Term(Identity(), denoiser), *others], state)
        x = np.asarray(state.x)
        last = [x, *last[: _AVERAGED - 1]]
    return np.mean(last, axis=0)


def _levels(contrast: float, noise_sd: float, gain: float) -> Float[np.ndarray, " sweeps"]:
    """The noise that the denoiser expects. It does best near the error of the first image, and then below.

    That error grows with the patches' contrast, but is less if the data are clean and nearly complete.
    """
    usual = np.sqrt(contrast) / 4
    first = max(np.clip(2 * noise_sd / gain, usual / 3, usual), noise_sd / 4)
    return np.geomspace(first, first / 2, _SWEEPS)


class _InPhase(Potential):
    """The denoiser at one level of noise, on the image less its smooth phase.

    It passes for convex, as it is smooth enough for ADMM to over-relax it.
    """

    patches: Patches
    phase: np.ndarray
    variance: Float[np.ndarray, ""]

    def value(self, u: Array) -> Float[Array, ""]:
        return self.patches.value(u * jnp.conj(self.phase))

    def prox(self, v: Array, step: ArrayLike) -> Array:
        return self.patches.prox(v * jnp.conj(self.phase), self.variance) * self.phase


@eqx.filter_jit
def _sweep(problem: Problem, terms: list[Term], state: AdmmState) -> AdmmState:
    """With conjugate gradients for the linear step, as splitting off the data would take more sweeps."""
    operator, y = problem.operator, problem.data
    if problem.poisson:  # Fisher scoring: each count has the variance that the current image gives it
        _, blur = Product(operator.factors).cut(1)
        weights = problem.observed / jnp.sqrt(jnp.maximum(blur(state.x) / problem.mean_count, _DARKEST))
        operator, y = Mask(weights) @ blur, weights * y
    operators = operator, *(term.operator for term in terms)
    solve = IterativeSolve(operators, tuple(each.gram_form(state.x) for each in operators), _INNER_STEPS)
    return advance(state, split(operator, y, terms, WithData(solve), 0), _RELAXATION)
