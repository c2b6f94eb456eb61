"""Calibrating the 90% interval, so that it covers 90% within each kind of predicted tissue.

A model's own 5% and 95% quantiles are too wide where its variance floor holds, and too narrow where it
has overfitted. For each band of the predicted mean, the two levels are moved to where 5% of the
calibration voxels fall below and 5% above.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.mixtures import Predictive
from jaxsct.sct.features.inputs import chunks
from jaxsct.sct.methods.estimators import Estimator
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.cases import Case, Sample, from_each

TAIL = 0.05
_BAND_EDGES_HU = (-900.0, -500.0, -200.0, -30.0, 80.0, 200.0, 700.0)
_PRIOR_VOXELS = 500
"""A band with few voxels keeps near to the nominal levels."""
_PRIOR_PATIENTS = 0.1
_VOXELS_A_PATIENT = 2**15
_VOXELS = 2**20

Tails = Float[np.ndarray | Array, "bands 2"]
"""The probability that the model's law has below the lower bound, and above the upper."""


def nominal_tails() -> Tails:
    return np.full((len(_BAND_EDGES_HU) + 1, 2), TAIL, np.float32)


def interval(law: Predictive, tails: Tails, bisections: int) -> Float[Array, "2 voxels"]:
    """The bounds, widened where need be to hold the mean."""
    mean = law.mean()
    below, above = jnp.asarray(tails)[_band(mean)].T
    lower, upper = jax.lax.map(lambda level: law.quantile(level, bisections), jnp.stack([below, 1 - above]))
    return jnp.stack([jnp.minimum(lower, mean), jnp.maximum(upper, mean)])


def calibrate(estimator: Estimator, cases: Sequence[Case], settings: Settings) -> Tails:
    def observe(_: int, sample: Sample) -> list[np.ndarray]:
        sample = _thin(sample, min(_VOXELS_A_PATIENT, -(-_VOXELS // len(cases))))
        pairs = zip(estimator.laws(sample.inputs), chunks(sample.ct), strict=True)
        return [np.concatenate([_tail_probabilities(law, ct) for law, ct in pairs])[: len(sample.ct)]]

    rows = np.concatenate([found for (found,) in from_each(cases, settings, observe)])
    # Patients differ far more than voxels do, so a few patients move the levels only part of the way.
    tails, trust = np.array(nominal_tails()), len(cases) / (len(cases) + _PRIOR_PATIENTS)
    for band, tail in enumerate(tails):
        if len(members := rows[rows[:, 0] == band, 1:]):
            observed = np.clip(np.quantile(members, TAIL, axis=0), 1e-4, 0.45)
            tail += (observed - TAIL) * trust * len(members) / (len(members) + _PRIOR_VOXELS)
    return tails


def _thin(sample: Sample, count: int) -> Sample:
    """Voxels that are predicted one by one need not all be."""
    if sample.inputs.local is not None and sample.inputs.local.lattice is not None:
        return sample
    stride = -(-len(sample.ct) // count)
    sites, local, ct = jax.tree.map(lambda rows: rows[::stride], (*sample.inputs[:2], sample.ct))
    return Sample(sample.inputs._replace(sites=sites, local=local), ct, None)


def _band(mean: Float[Array, " voxels"]) -> Int[Array, " voxels"]:
    return (mean > np.array(_BAND_EDGES_HU, np.float32)[:, None]).sum(0)


@jax.jit
def _tail_probabilities(law: Predictive, ct: Float[Array, " voxels"]) -> Float[Array, "voxels 3"]:
    """Each voxel's band, and the largest tail on either side with which the interval would hold its CT."""
    mean, below = law.mean(), law.cdf(ct)
    return jnp.stack([_band(mean), jnp.where(ct < mean, below, 1), jnp.where(ct > mean, 1 - below, 1)], 1)
