"""Noisy samples of a process, some of them missing, as the estimators take them."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, ScalarLike

from jaxsct.core.checks import check_range, parameter, real_array
from jaxsct.core.errors import InputError
from jaxsct.core.tracing import is_concrete
from jaxsct.levy.noises.base import Noise
from jaxsct.levy.operators.derivative import Derivative
from jaxsct.levy.operators.differential import Differential
from jaxsct.levy.processes.process import Process


class Observations(NamedTuple):
    values: Float[Array, " n"]
    """A missing sample has the value of its neighbour `before`."""
    known: Bool[np.ndarray, " n"]
    before: Int[np.ndarray, " n"]
    """The last known sample up to each one; where there is none, the first."""
    after: Int[np.ndarray, " n"]
    """The next known sample from each one on; where there is none, the last."""
    noise_sd: Float[Array, ""]

    @staticmethod
    def of(samples: ArrayLike, noise_sd: ScalarLike | None, observed: ArrayLike | None) -> "Observations":
        """A `noise_sd` that is not known yet counts as infinite."""
        if isinstance(samples, np.ma.MaskedArray):
            samples = np.ma.filled(samples.astype(float), np.nan)
        values = real_array(samples)
        if values.ndim != 1 or len(values) < 2:
            raise InputError(f"samples must be a 1-D array of two or more, not of shape {values.shape}")
        noise_sd = real_array(np.inf) if noise_sd is None else parameter("noise_sd", noise_sd)
        known = _known(values, observed)
        before = after = index = np.arange(len(known), dtype=np.int32)
        if not known.all():
            first, last = index[known][[0, -1]]
            before = np.maximum.accumulate(np.where(known, index, first))
            after = np.minimum.accumulate(np.where(known, index, last)[::-1])[::-1]
            values = jnp.asarray(np.asarray(values)[before]) if is_concrete(values) else values[before]
        if is_concrete(values):
            _check_magnitude(np.asarray(values), noise_sd)
        return Observations(values, known, before, after, noise_sd)

    def interpolate(self, values: Float[Array, " n"], drift: Float[Array, ""]) -> Float[Array, " n"]:
        """The mean of a Lévy process, given its `values` at the known samples.

        Its increments are exchangeable, so between two samples that is a straight line, whatever the noise.
        """
        span = jnp.asarray(self.after - self.before)
        slope = jnp.where(span > 0, (values[self.after] - values[self.before]) / span.clip(1), drift)
        return values[self.before] + slope * (jax.lax.iota(int, len(values)) - self.before)


def as_process(prior: Noise | Process) -> Process:
    """A noise stands for its Lévy process."""
    process = prior if isinstance(prior, Process) else Process(prior)
    if process.operator.ndim != 1:
        raise InputError(
            "the estimators are for signals; for images, give a NoisePotential to jaxsct.inverse.admm"
        )
    return process


def is_levy(process: Process, forward: ArrayLike | None = None) -> bool:
    """Whether the samples are those of a Lévy process itself, which have simpler and exact estimates."""
    return forward is None and process.operator in (Derivative(), Differential(0))


def _known(values: Float[Array, " n"], observed: ArrayLike | None) -> Bool[np.ndarray, " n"]:
    if not is_concrete(observed):
        raise InputError("observed sets the size of the work, so it must be a NumPy array, not a traced one")
    known = ~np.isnan(np.asarray(values)) if is_concrete(values) else np.ones(values.shape, bool)
    if observed is not None:
        flags = np.asarray(observed)
        if flags.shape != values.shape or not (flags == flags.astype(bool)).all():
            raise InputError(f"observed needs one flag, true or false, for each of the {len(values)} samples")
        known &= flags.astype(bool)
    if not known.any():
        raise InputError("every sample is missing")
    return known


def _check_magnitude(values: Float[np.ndarray, " n"], noise_sd: Float[Array, ""]) -> None:
    ends = np.array([values.min(), values.max()])
    check_range("samples", ends, -math.inf)
    if is_concrete(noise_sd) and np.spacing(largest := np.abs(ends).max()) > np.asarray(noise_sd):
        raise InputError(
            f"samples as large as {largest:.3g} are rounded in {values.dtype} by more than noise_sd; "
            "subtract their offset, or work inside `with jax.enable_x64():`"
        )
