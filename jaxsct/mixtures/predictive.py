"""The distribution of CT given MR: class probabilities times each class's conditional distribution."""

import abc
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsct.core.blocks import matmul
from jaxsct.core.checks import check_range
from jaxsct.mixtures.emissions.truncated import LOG_ROOT_TAU, truncated_normal
from jaxsct.mixtures.probabilities import normalise

PerClass = Float[Array, "classes #voxels"]
PerVoxel = Float[Array, " voxels"]


class ClassDistributions(eqx.Module):
    """A distribution on the real line for each class and voxel."""

    @abc.abstractmethod
    def moments(self) -> tuple[PerClass, PerClass]:
        """The means and the variances."""

    @abc.abstractmethod
    def cdf(self, value: Float[Array, "#voxels"]) -> PerClass:
        """The probability of a value at or below this one, as `[classes, voxels]`."""

    @abc.abstractmethod
    def log_prob(self, value: Float[Array, "#voxels"]) -> PerClass:
        """The logarithm of the density at this value, as `[classes, voxels]`."""


class Normal(ClassDistributions):
    """A normal distribution for each class and voxel. Either array may have one column for all voxels."""

    means: PerClass
    sds: PerClass

    def moments(self) -> tuple[PerClass, PerClass]:
        return self.means, self.sds**2

    def cdf(self, value: Float[Array, "#voxels"]) -> PerClass:
        return (1 + jax.lax.erf((value - self.means) * (math.sqrt(0.5) / self.sds))) / 2

    def log_prob(self, value: Float[Array, "#voxels"]) -> PerClass:
        return -(((value - self.means) / self.sds) ** 2) / 2 - jnp.log(self.sds) - LOG_ROOT_TAU


class SkewedNormal(ClassDistributions):
    """`base` plus `loadings` times a unit normal about `shifts` that is truncated to positive values."""

    base: Normal
    loadings: PerClass
    shifts: PerClass

    def moments(self) -> tuple[PerClass, PerClass]:
        latent = truncated_normal(self.shifts)
        means = self.base.means + self.loadings * latent.mean
        return means, self.base.sds**2 + self.loadings**2 * latent.variance

    def _untruncated(self) -> Normal:
        return Normal(self.base.means + self.loadings * self.shifts, jnp.hypot(self.base.sds, self.loadings))

    def cdf(self, value: Float[Array, "#voxels"]) -> PerClass:
        """Plackett's integral for a bivariate normal probability, over the angle of the correlation."""
        whole = self._untruncated()
        score = (value - whole.means) / whole.sds
        angle = -jnp.arctan2(self.loadings, self.base.sds)
        integral = jnp.zeros_like(score)
        for node, weight in np.transpose(np.polynomial.legendre.leggauss(12)).tolist():
            sine = jnp.sin(angle * (node + 1) / 2)
            integral += weight * jnp.exp((score - self.shifts * sine) ** 2 * (-0.5 / (1 - sine**2)))
        mills = truncated_normal(self.shifts).mean - self.shifts
        exact = whole.cdf(value) + mills * integral * angle / math.sqrt(8 * math.pi)
        # Where a class has a likelihood under 1e-9, the latent's spread vanishes, and with it the skew.
        means, variances = self.moments()
        return jnp.where(self.shifts > -6, jnp.clip(exact, 0, 1), Normal(means, variances**0.5).cdf(value))

    def log_prob(self, value: Float[Array, "#voxels"]) -> PerClass:
        whole = self._untruncated()
        informed = (
            self.shifts * whole.sds + self.loadings * (value - whole.means) / whole.sds
        ) / self.base.sds
        gain = truncated_normal(informed).log_mass - truncated_normal(self.shifts).log_mass
        return whole.log_prob(value) + gain


class Predictive(eqx.Module):
    """A mixture distribution for each voxel: the class probabilities, and the distribution in each class."""

    probabilities: Float[Array, "classes voxels"]
    laws: ClassDistributions

    @classmethod
    def from_logits(cls, logits: Float[Array, "classes voxels"], laws: ClassDistributions) -> "Predictive":
        """From a network's class logits, and each class's distribution, such as `Normal(means, sds)`."""
        return cls(normalise(logits)[0], laws)

    @staticmethod
    def mix(parts: Sequence["Predictive"], shares: Float[Array, "parts voxels"]) -> "Predictive":
        """The mixture of several predictions of the same voxels."""
        weighted = [
            Predictive(part.probabilities * shares[index], part.laws) for index, part in enumerate(parts)
        ]
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *weighted)

    @eqx.filter_jit
    def mean(self) -> PerVoxel:
        return self._average(self.laws.moments()[0])

    @eqx.filter_jit
    def variance(self) -> PerVoxel:
        """The variance within the classes, plus that between them."""
        means, variances = self.laws.moments()
        return self._average(variances + (means - self.mean()) ** 2)

    def sd(self) -> PerVoxel:
        return jnp.sqrt(self.variance())

    @jax.jit
    def cdf(self, value: Float[ArrayLike, "#voxels"]) -> PerVoxel:
        """The probability of a value at or below this one."""
        terms = self.probabilities * self.laws.cdf(jnp.asarray(value))
        # XLA does not vectorise the error function inside a sum, which then takes eight times as long.
        return matmul(jnp.ones(len(terms), terms.dtype), terms)

    @jax.jit
    def log_prob(self, value: Float[ArrayLike, "#voxels"]) -> PerVoxel:
        """The logarithm of the density at this value."""
        smallest = jnp.finfo(self.probabilities.dtype).tiny
        log_probabilities = jnp.log(jnp.maximum(self.probabilities, smallest))
        return jax.nn.logsumexp(log_probabilities + self.laws.log_prob(jnp.asarray(value)), axis=0)

    def quantile(self, level: Float[ArrayLike, "#voxels"], bisections: int = 20) -> PerVoxel:
        """The value below which the share `level` of the distribution lies. It is differentiable.

        Cantelli's inequality brackets it for any distribution. Bisection cannot be misled by the gap
        between air and bone, as Newton's method can. One Newton step in the last bracket finishes it.
        """
        check_range("a quantile's level", level, 0, 1)
        return self._quantile(jnp.asarray(level, self.probabilities.dtype), bisections)

    @eqx.filter_jit
    def _quantile(self, level: Float[Array, "#voxels"], bisections: int) -> PerVoxel:
        fixed, target = jax.lax.stop_gradient((self, level))
        odds = jnp.sqrt(target / (1 - target))
        half = fixed.sd() * (odds + 1 / odds) / 2

        def halve(_: int, bracket: tuple[PerVoxel, PerVoxel]) -> tuple[PerVoxel, PerVoxel]:
            middle, half = bracket
            return middle + jnp.where(fixed.cdf(middle) < target, half, -half) / 2, half / 2

        middle, half = jax.lax.fori_loop(
            0, bisections, halve, (fixed.mean() + fixed.sd() * odds - half, half)
        )
        step = (level - self.cdf(middle)) / jnp.maximum(jnp.exp(fixed.log_prob(middle)), 1e-12 / fixed.sd())
        size = jax.lax.stop_gradient(step)
        return middle + jnp.clip(size, -half, half) + (step - size)

    def _average(self, per_class: PerClass) -> PerVoxel:
        return (self.probabilities * per_class).sum(0)
