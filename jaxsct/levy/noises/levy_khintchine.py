"""A user's own noise, from its Lévy-Khintchine triplet; and a test of whether a function is an exponent."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, ScalarLike

from jaxsct.core.checks import check_range, parameter, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.compiling import compiled
from jaxsct.levy.noises import log_grid
from jaxsct.levy.noises.base import Noise

_JUMPS = log_grid.decades(-12, 12)
_FREQUENCIES = log_grid.decades(-13, 13)
_HALF_STEP = math.exp(log_grid.SPACING / 2)
_SIZES = log_grid.nodes(_JUMPS) * _HALF_STEP  # so that the compensator ends, at 1, between two nodes


class LevyKhintchine(Noise):
    """The white noise of a Lévy-Khintchine triplet: a density of jumps, a drift and a Gaussian part.

    f(omega) = j drift omega - (sd omega)² / 2 + ∫ (exp(j a omega) - 1 - j a omega [|a| < 1]) v(a) da.

    `jump_density` is v, a function of an array of jump sizes a. It is read at sizes from 1e-12 to 1e12, 2%
    apart, and taken to go on as a power law beyond. So it should be smooth away from 0: for jumps with
    edges or atoms, add a `CompoundPoisson` noise.
    """

    drift: Float[Array, ""]
    sd: Float[Array, ""]
    jump_rates: Float[Array, "2 sizes"]
    """The rate of jumps down and up at each size."""
    endless: float = eqx.field(repr=False)
    """1.0 if the activity is known to be infinite. It is a leaf, so that any two triplets can be stacked, and
    a plain number, so that `filter_jit` still sees it."""

    def __init__(
        self, jump_density: Callable[[Any], Any], drift: ScalarLike = 0.0, sd: ScalarLike = 0.0
    ) -> None:
        with np.errstate(all="ignore"):
            rates = real_array(jump_density(np.outer([-1, 1], _SIZES)) * (_SIZES * log_grid.SPACING))
        check_range("jump_density", rates, ends="[)")
        self.drift, self.sd = parameter("drift", drift, -math.inf), parameter("sd", sd, ends="[)")
        self.jump_rates = jnp.broadcast_to(rates, (2, len(_SIZES)))
        findings = _examine(self.jump_rates, self.sd)
        integrable, self.endless = map(float, findings) if is_concrete(findings) else (1.0, 0.0)
        if not integrable:
            raise InputError(
                "jump_density must make min(a², 1) integrable: it must grow more slowly than |a| ** -3 "
                "towards 0, and fall faster than 1 / |a| towards infinity"
            )

    def exponent(self, omega: ArrayLike) -> Complex[Array, "..."]:
        return compiled(LevyKhintchine._exponent, self, real_array(omega))

    def _exponent(self, omega: Float[Array, "*shape"]) -> Complex[Array, "*shape"]:
        damping, velocity = self._tables()
        real = -jnp.abs(omega) * jnp.exp(log_grid.interpolate(damping, _FREQUENCIES, jnp.abs(omega)))
        velocity = log_grid.interpolate(velocity, _FREQUENCIES, jnp.minimum(jnp.abs(omega), 1e12))
        return real - (self.sd * omega) ** 2 / 2 + 1j * omega * (self.drift + velocity)

    @property
    def activity(self) -> ScalarLike:
        return _activity(self._rates, self.sd)

    @property
    def is_never_zero(self) -> bool:
        return isinstance(self.endless, float) and self.endless == 1

    @property
    def variance(self) -> Float[Array, ""]:
        energy = self._rates * _SIZES**2
        return self.sd**2 + energy.sum() + _variance_below(self._rates) + log_grid.remainder(energy)

    @property
    def tail_index(self) -> ScalarLike:
        rates = self._rates
        index = -log_grid.end_slope(jnp.log(jnp.maximum(rates, 1e-37))) / log_grid.SPACING
        return jnp.where(rates[-1] > 1e-37, jnp.minimum(jnp.round(index, 3), 2), 2)

    @property
    def _rates(self) -> Float[Array, " sizes"]:
        return self.jump_rates.sum(axis=0)

    def _tables(self) -> tuple[Float[Array, " frequencies"], Float[Array, " frequencies"]]:
        """The jumps' share of log(-Re f / omega) and of Im f / omega.

        The compensator is moved to end at a = 1 / omega, where it cancels nothing large. `between` is the
        drift that this moves.
        """

        def integrate(kernel: Callable[[np.ndarray], np.ndarray], rates: Array) -> Array:
            weights = rates * (_SIZES / log_grid.SPACING)
            return log_grid.transform(lambda t: kernel(t * _HALF_STEP), weights, _JUMPS, _FREQUENCIES)

        rates = self._rates.at[-1].add(log_grid.remainder(self._rates))
        skew = self.jump_rates[1] - self.jump_rates[0]
        damping = integrate(
            lambda t: (1 - log_grid.taper(t) + 2 * np.sin(t / 2) ** 2 * log_grid.taper(t)) / t, rates
        )
        damping += _variance_below(self._rates) * log_grid.nodes(_FREQUENCIES) / 2
        velocity = integrate(lambda t: np.sin(t) * log_grid.taper(t) / t - (t < 1), skew)
        small, large = jnp.split(skew * real_array(_SIZES), [-_JUMPS.start])
        between = jnp.concatenate([jnp.cumsum(large)[::-1], jnp.zeros(1), -jnp.cumsum(small[::-1])])
        between = between[np.clip(np.asarray(_FREQUENCIES) + len(large), 0, len(between) - 1)]
        return jnp.log(jnp.maximum(damping, 1e-36)), velocity + between


def _variance_below(rates: Float[Array, " sizes"]) -> Float[Array, ""]:
    return log_grid.remainder((rates * _SIZES**2)[::-1])


@jax.jit
def _activity(rates: Float[Array, " sizes"], sd: Float[Array, ""]) -> Float[Array, ""]:
    total = rates.sum() + log_grid.remainder(rates) + log_grid.remainder(rates[::-1])
    return jnp.where(sd > 0, jnp.inf, total)


@jax.jit
def _examine(jump_rates: Float[Array, "2 sizes"], sd: Float[Array, ""]) -> tuple[Bool[Array, ""], ...]:
    """Whether min(a², 1) is integrable, and whether the activity is infinite."""
    rates = jump_rates.sum(axis=0)
    return jnp.isfinite(log_grid.remainder(rates) + _variance_below(rates)), jnp.isinf(_activity(rates, sd))


def is_levy_exponent(function: Callable[[Any], Any], tol: float = 1e-5) -> bool:
    """Whether `function`, of an array of frequencies, passes Schoenberg's test of a Lévy exponent.

    f is one if f(0) = 0, f(-omega) is the conjugate of f(omega), and every matrix
    f(omega_m - omega_n) - f(omega_m) - f(-omega_n) is positive semi-definite. This tries 48 even
    frequencies at each of 61 spacings from 1e-5 to 1e5, and allows errors of `tol` relative to f. So False
    is a proof, and True is strong evidence.
    """
    count = 48
    omega = np.geomspace(1e-5, 1e5, 61)[:, None] * np.arange(-count, count + 1)
    with jax.enable_x64(), np.errstate(all="ignore"):
        values = np.broadcast_to(np.asarray(function(omega), complex), omega.shape)
    if not np.isfinite(values).all():
        return False
    size = np.abs(values).max(axis=1)
    slack = tol * size + 1e-13 * size[len(size) // 2 :].min()  # rounding in forms such as cos(omega) - 1
    m, n = np.ogrid[1 : count + 1, 1 : count + 1]
    matrices = values[:, count + m - n] - values[:, count + m] - values[:, count - n]
    asymmetry = np.abs(values - values[:, ::-1].conj()).max(axis=1)
    faults = np.abs(values[:, count]), asymmetry, -np.linalg.eigvalsh(matrices)[:, 0] / count
    return bool(np.all(np.asarray(faults) <= slack))
