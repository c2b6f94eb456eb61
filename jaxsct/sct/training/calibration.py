"""Calibrating the 90% interval, so that it covers 90% within each kind of predicted tissue.

A model's own 5% and 95% quantiles are too wide where its variance floor holds, and too narrow where it
has overfitted. For each band of the predicted mean, the two levels are moved to where 5% of the
calibration voxels fall below and 5% above.
"""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.mixtures import Predictive
from jaxsct.sct.guard import sd_in_body
from jaxsct.sct.intervals import TAIL, Tails, band, nominal_tails
from jaxsct.sct.metrics.scores import error_scores
from jaxsct.sct.metrics.voxel_sums import Errors
from jaxsct.sct.record import SCORES
from jaxsct.sct.training.samples import Sample

if TYPE_CHECKING:
    from jaxsct.sct.methods.base import Method

_PRIOR_VOXELS = 500
"""A band with few voxels keeps near to the nominal levels."""
_PRIOR_PATIENTS = 0.1
_VOXELS_A_PATIENT = 2**15
_VOXELS = 2**20

Observed = Float[np.ndarray | Array, "voxels 6"]
"""Each voxel's band, the largest tail on either side with which the interval would hold its CT, that CT,
and the predicted mean and SD."""


def observe(fitted: "Method", sample: Sample, patients: int) -> np.ndarray:
    """What is `Observed` of one of so many calibration patients."""
    inputs, ct, _ = sample
    if inputs.local is None or inputs.local.lattice is None:  # voxels without neighbours can be skipped
        stride = -(-len(ct) // min(_VOXELS_A_PATIENT, -(-_VOXELS // patients)))
        sites, local, ct = jax.tree.map(lambda rows: rows[::stride], (inputs.sites, inputs.local, ct))
        inputs = inputs._replace(sites=sites, local=local)
    found = [
        (_tail_probabilities(distribution, np.resize(ct[rows], distribution.probabilities.shape[1])), rows)
        for rows, distribution in fitted.distributions(inputs)
    ]
    return np.concatenate([np.asarray(padded)[: len(ct[rows])] for padded, rows in found])


def choose_tails(observed: Observed, patients: int) -> Tails:
    # Patients differ far more than voxels do, so a few patients move the levels only part of the way.
    tails, trust = np.array(nominal_tails()), patients / (patients + _PRIOR_PATIENTS)
    for index, tail in enumerate(tails):
        if len(members := observed[observed[:, 0] == index, 1:3]):
            wanted = np.clip(np.quantile(members, TAIL, axis=0), 1e-4, 0.45)
            tail += (wanted - TAIL) * trust * len(members) / (len(members) + _PRIOR_VOXELS)
    return tails


def assess(observed: Observed) -> list[float]:
    """One patient's `record.SCORES`, and then their mean predicted SD in the body."""
    ct, mean, sd = np.asarray(observed[:, 3:]).T
    scores = error_scores(Errors.of(ct, mean, np.inf))
    return [*(scores[name] for name in SCORES), sd_in_body(mean, sd)]


@jax.jit
def _tail_probabilities(distribution: Predictive, ct: Float[np.ndarray, " voxels"]) -> Observed:
    mean, below = distribution.mean(), distribution.cdf(ct)
    tails = jnp.where(ct < mean, below, 1), jnp.where(ct > mean, 1 - below, 1)
    return jnp.stack([band(mean), *tails, ct, mean, distribution.sd()], 1)
