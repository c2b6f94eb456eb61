"""Calibrating the 90% interval, so that it covers 90% within each kind of predicted tissue.

A model's own 5% and 95% quantiles are too wide where its variance floor holds, and too narrow where it
has overfitted. For each band of the predicted mean, the two levels are moved to where 5% of the
calibration voxels fall below and 5% above.

Bone is so rare that all of it could fall in those tails. So the upper bound also reaches into bone wherever
that is likely enough for 80% of the true bone to be covered.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import ndtri

from jaxsct.mixtures import Predictive
from jaxsct.sct.guard import sd_in_body
from jaxsct.sct.metrics.scores import error_scores
from jaxsct.sct.metrics.voxel_sums import Errors
from jaxsct.sct.patient import BONE_HU
from jaxsct.sct.prediction.estimator import Estimator
from jaxsct.sct.prediction.intervals import TAIL, Scales, Tails, band, nominal_tails, sd_factor
from jaxsct.sct.record import SCORES
from jaxsct.sct.training.alignment import Alignment
from jaxsct.sct.training.coherence import Coherence
from jaxsct.sct.training.samples import Sample, TrainingPatient

_PRIOR_VOXELS = 500
"""A band with few voxels keeps near to the nominal levels."""
_PRIOR_PATIENTS, _PRIOR_SD_PATIENTS = 0.1, 1
_VOXELS_A_PATIENT = 2**15
_VOXELS = 2**20
_RAREST = 1e-4
_BONE_COVERAGE = 0.8
_BONE_TAILS = 1.0, 0.05, 0.03, 0.02, 0.012, 0.007, 0.004

Observed = Float[np.ndarray | Array, "voxels 7"]
"""Each voxel's band, the largest tail on either side with which the interval would hold its CT, the
probability of bone, that CT, and the predicted mean and SD."""


class Calibration(NamedTuple):
    """What a fitted method's predictions of some patients showed, and what follows from that."""

    tails: Tails
    sd_scales: Scales
    coherence: tuple[Coherence, ...]
    scores: Float[np.ndarray, "patients scores"]
    """Each patient's `record.SCORES`."""
    sds_hu: Sequence[float]
    """Each patient's mean predicted SD in the body."""
    names: tuple[str, ...]
    mr_digests: tuple[str, ...]
    held_out: bool
    alignments: tuple[Alignment, ...]
    """Of all the CTs that the method was trained on, or that were left out."""
    curve: tuple[tuple[int, float], ...] = ()
    """What `TrainingSet.held_out_error` gave as the training went on."""

    @classmethod
    def of(
        cls,
        observed: Sequence[Sequence[np.ndarray]],
        sd_scales: Scales | None,
        patients: Sequence[TrainingPatient],
        held_out: bool,
        alignments: tuple[Alignment, ...],
    ) -> Self:
        """From what `observe` gave for each patient."""
        voxels, central, *places = zip(*observed, strict=True)
        sd_scales = choose_sd_scales(voxels) if sd_scales is None else sd_scales
        for each in *voxels, *central:
            each[:, -1] *= sd_factor(each[:, -2], sd_scales)
        coherence = map(_coherence, central, *places)
        cts, means, sds = zip(*(each[:, 4:].T for each in voxels), strict=True)
        scores = (error_scores(Errors.of(ct, mean, np.inf)) for ct, mean in zip(cts, means, strict=True))
        return cls(
            choose_tails(np.concatenate(voxels), len(patients)),
            sd_scales,
            (Coherence._make(map(np.concatenate, zip(*coherence, strict=True))),),
            np.array([[each[name] for name in SCORES] for each in scores]),
            [*map(sd_in_body, means, sds)],
            tuple(str(each.name) for each in patients),
            tuple(str(each.mr_digest) for each in patients),
            held_out,
            alignments,
        )

    def widened(self, other: Self) -> Self:
        """With intervals and bands that hold for the other's patients too."""
        return self._replace(
            tails=np.minimum(self.tails, other.tails), coherence=self.coherence + other.coherence
        )

    def by_patient(self) -> dict[str, dict[str, float]]:
        rows = (dict(zip(SCORES, row, strict=True)) for row in self.scores.tolist())
        return dict(zip(self.names, rows, strict=True))


def observe(fitted: Estimator, sample: Sample, patients: int, middle: bool = True) -> list[np.ndarray]:
    """Of one of so many calibration patients: voxels all over, and those of the middle with their places."""
    count, half = len(sample.ct), _VOXELS // patients * (middle and sample.grid is not None)
    spread = np.arange(0, count, -(-count // min(_VOXELS_A_PATIENT, -(-_VOXELS // patients))))
    together = np.arange(max(count // 2 - half, 0), min(count // 2 + half, count))
    observed = _observe(fitted, sample, some := np.union1d(spread, together))
    spread, central = (observed[np.searchsorted(some, each)] for each in (spread, together))
    return [
        spread,
        central,
        sample.inputs.sites[together],
        np.empty(0) if sample.grid is None else sample.grid,
    ]


def _coherence(observed: np.ndarray, sites: np.ndarray, grid: np.ndarray) -> Coherence:
    if not len(sites):
        return Coherence.none()
    below, above, _, *hu = observed.T[1:]
    scores = ndtri(np.where(below < 1, below, 1 - above).clip(_RAREST, 1 - _RAREST))
    volumes = np.full((4, int(grid[0].prod())), np.nan, np.float32)
    volumes[:, sites] = scores, *hu
    scores, ct, mean, sd = volumes.reshape(4, *grid[0].astype(int))
    return Coherence.of(scores, ct, mean, sd, grid[1])


def _observe(fitted: Estimator, sample: Sample, some: Int[np.ndarray, " voxels"]) -> np.ndarray:
    inputs, ct = sample.inputs, sample.ct
    if inputs.local is None or inputs.local.lattice is None:  # voxels without neighbours can be skipped
        sites, local, ct = jax.tree.map(lambda rows: rows[some], (inputs.sites, inputs.local, ct))
        inputs, some = inputs._replace(sites=sites, local=local), np.arange(len(some))
    found = [
        (_tail_probabilities(distribution, np.resize(ct[rows], distribution.probabilities.shape[1])), rows)
        for rows, distribution in fitted.distributions(inputs)
    ]
    return np.concatenate([np.asarray(padded)[: len(ct[rows])] for padded, rows in found])[some]


def choose_sd_scales(voxels: Sequence[Observed]) -> Scales:
    """In each band, the root mean square of the errors over that of the SDs. A few outliers decide it."""
    bands, *_, ct, mean, sd = np.concatenate(voxels).T
    counts, errors, variances = (
        np.bincount(bands.astype(int), each, len(nominal_tails()) - 1)
        for each in (None, (ct - mean) ** 2, sd**2)
    )
    trust = len(voxels) / (len(voxels) + _PRIOR_SD_PATIENTS) * counts / (counts + _PRIOR_VOXELS)
    return (((errors + 1) / (variances + 1)) ** (trust / 2)).astype(np.float32)


def choose_tails(observed: Observed, patients: int) -> Tails:
    """With the largest tail for bone at which the intervals hold enough of the true bone."""
    bands, below, above, likely_bone, ct = np.asarray(observed).T[:5]
    # Patients differ far more than voxels do, so a few patients move the levels only part of the way.
    tails, trust = nominal_tails(), patients / (patients + _PRIOR_PATIENTS)
    for index, tail in enumerate(tails[:-1]):
        if len(members := observed[bands == index, 1:3]):
            wanted = np.clip(np.quantile(members, TAIL, axis=0), 1e-4, 0.45)
            tail += (wanted - TAIL) * trust * len(members) / (len(members) + _PRIOR_VOXELS)
    (least_below, least_above), bone = tails[bands.astype(int)].T, ct > BONE_HU
    for for_bone in _BONE_TAILS:
        reach = np.where(likely_bone > for_bone, np.minimum(least_above, for_bone), least_above)
        tails[-1, 1] = for_bone
        if ((below >= least_below) & (above >= reach))[bone].sum() >= _BONE_COVERAGE * bone.sum():
            break
    return tails


@jax.jit
def _tail_probabilities(distribution: Predictive, ct: Float[np.ndarray, " voxels"]) -> Observed:
    mean, below = distribution.mean(), distribution.cdf(ct)
    tails = jnp.where(ct < mean, below, 1), jnp.where(ct > mean, 1 - below, 1)
    return jnp.stack([band(mean), *tails, 1 - distribution.cdf(BONE_HU), ct, mean, distribution.sd()], 1)
