"""Reading a training cohort once, into all that any fit or fold needs of each patient."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsct.core.cluster import gather, is_mine
from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress
from jaxsct.core.workers import one_ahead
from jaxsct.sct.features.inputs import Inputs, is_spatial, uses_context
from jaxsct.sct.guard import Signature, signature
from jaxsct.sct.patient import CT_RANGE_HU, Patient
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.spill_cache import Shelf
from jaxsct.volumes.filters import Image, smooth
from jaxsct.volumes.outline import thinned

DEFAULT_MARGIN_MM = 3.0
_SHELL_EDGES_MM = np.arange(0.0, 11.0)
_GATE_VOXELS = 2**19
"""Of each patient; training never draws as many."""
_PLAIN_HU = 25.0
"""A voxel's odds are this plus how much the CT varies about it."""


class Sample(NamedTuple):
    """Some of a patient's voxels, with their CT."""

    inputs: Inputs
    ct: Float[np.ndarray, " voxels"]
    odds: Float[np.ndarray, " voxels+1"] | None
    """Of the gate drawing each voxel, summed from 0. It trains more often where the CT has detail."""


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A training patient. It holds no name."""

    channels: tuple[str, ...]
    planar: bool
    kvp: float | None
    signature: Signature
    shells: Float[np.ndarray, "3 shells"]
    """In each mm outside the outline: all voxels, those in the mask, and those of them that are air."""
    digest: bytes
    samples: dict[Hashable, Callable[[], Sample]]
    """Empty for a patient whom another process has read."""

    def sample(self, settings: Settings) -> Sample:
        return self.samples[_kind(settings)]()

    def summary(self) -> list[Any]:
        """All but the samples, as arrays for the other processes."""
        return [self.channels, self.planar, self.kvp or 0, self.signature, self.shells, list(self.digest)]

    @classmethod
    def from_summary(cls, *arrays: np.ndarray) -> "Case":
        channels, planar, kvp, signature, shells, digest = arrays
        return cls(
            tuple(channels.tolist()),
            bool(planar),
            float(kvp) or None,
            signature,
            shells,
            bytes(digest.tolist()),
            {},
        )


def read_cases(
    cohort: Sequence[Patient], candidates: Sequence[Settings], shelf: Shelf, progress: Progress
) -> list[Case]:
    """Each case depends on its own patient alone, so that folds can share them without a leak."""
    if not len(cohort):
        raise InputError("the cohort has no patients")
    if len({settings.bright_percentile for settings in candidates}) > 1:
        raise InputError("the settings that are compared must share one normalisation")
    if len(cohort) < jax.process_count():
        raise InputError(f"{jax.process_count()} processes need at least as many patients, not {len(cohort)}")
    if len({str(plan) for (plan,) in gather({jax.process_index(): [f"{len(cohort)} {candidates}"]})}) > 1:
        raise InputError("every process must be given the same cohort and the same settings")
    kinds = {_kind(settings): settings for settings in candidates}
    own = [*filter(is_mine, range(len(cohort)))]
    cases: dict[int, Case] = {}
    progress("Reading", 0, len(own))
    for index, loading in zip(own, one_ahead(cohort.__getitem__, own), strict=True):
        patient = loading.result()
        if cases and patient.channels != (channels := cases[own[0]].channels):
            raise InputError(f"patient {patient.name} has the channels {patient.channels}, not {channels}")
        cases[index] = _read_case(patient, index, len(cohort), kinds, shelf)
        progress("Reading", len(cases), len(own))
        del patient
    summaries = gather({index: case.summary() for index, case in cases.items()})
    return [cases.get(index) or Case.from_summary(*summary) for index, summary in enumerate(summaries)]


def from_each(
    cases: Sequence[Case], settings: Settings, work: Callable[[int, Sample], Sequence[np.ndarray]]
) -> list[list[np.ndarray]]:
    """`work(index, sample)` for every case, each done by the process that holds it."""
    return gather(
        {index: work(index, case.sample(settings)) for index, case in enumerate(cases) if case.samples}
    )


def hold_out(cases: Sequence[Case], seed: int) -> tuple[list[Case], list[Case]]:
    """The patients to train on, and about an eighth to calibrate on. A single patient does both."""
    shuffled = [cases[index] for index in np.random.default_rng(seed).permutation(len(cases))]
    count = min(-(-len(cases) // 8), 12)
    return shuffled[count:] or shuffled, shuffled[:count]


def margin_mm(cases: Sequence[Case]) -> float:
    """How far outside the MR's outline to predict, for a patient without a mask.

    It is as far as the model has seen fairly: where the training masks hold most voxels, or mostly air.
    A mask drawn on the CT shows only tissue out there, and a model would paint the air with it.
    """
    total, masked, air = np.sum([case.shells for case in cases], axis=0)
    seen = (masked >= total / 2) | ((masked > total / 20) & (air > masked * 2 / 3))
    return float(_SHELL_EDGES_MM[np.append(seen, False).argmin()])


def _kind(settings: Settings) -> Hashable:
    """The same for settings that train on the same sample."""
    local = None if settings.method == "gated" else (settings.features, settings.local_mm, settings.voxels)
    lattice = (settings.order, settings.neighbourhood) if is_spatial(settings) else None
    return local, lattice, uses_context(settings), settings.seed


def _read_case(
    patient: Patient, index: int, patients: int, kinds: dict[Hashable, Settings], shelf: Shelf
) -> Case:
    if patient.ct is None:
        raise InputError(f"patient {patient.name} has no CT to train on")
    scan = Scan.of(patient, next(iter(kinds.values())).bright_percentile)
    ct = np.clip(scan.from_file(patient.ct), *CT_RANGE_HU, dtype=np.float32, order="C")
    masked = scan.depth > -DEFAULT_MARGIN_MM if patient.mask is None else scan.from_file(patient.mask) > 0.5
    usable = masked & np.isfinite(ct)
    if not usable.any():
        raise InputError(f"patient {patient.name} has no voxel with a CT value inside the mask")
    np.nan_to_num(ct, copy=False)

    samples, digest = {}, hashlib.sha256()
    for kind, settings in kinds.items():
        gated = settings.method == "gated"
        quota = _GATE_VOXELS if gated else max(settings.voxels // patients, 1)
        region = _choose(usable, quota, is_spatial(settings), np.random.default_rng([settings.seed, index]))
        inputs = Inputs.of(scan, region, settings)
        sample = Sample(inputs, ct.take(inputs.sites), _odds(ct, scan, inputs.sites) if gated else None)
        for leaf in jax.tree.leaves(sample):
            digest.update(leaf.ravel()[:: max(leaf.size // 2**20, 1)].tobytes())
        samples[kind] = shelf.put(sample)

    outside, masked, air = (thinned(volume) for volume in (-scan.depth, masked, masked & (ct < -500)))
    shells = [np.histogram(each, _SHELL_EDGES_MM)[0] for each in (outside, outside[masked], outside[air])]
    planar = 1 in usable.shape
    return Case(
        patient.channels, planar, patient.kvp, signature(scan), np.array(shells), digest.digest(), samples
    )


def _choose(
    usable: Bool[np.ndarray, "x y z"], quota: int, in_tiles: bool, rng: np.random.Generator
) -> np.ndarray:
    """About `quota` random voxels. A spatial model gets whole tiles, since it learns from neighbours."""
    sites = np.flatnonzero(usable)
    if len(sites) <= quota:
        return usable
    if in_tiles:
        side = 32 if 1 in usable.shape else 16
        corners = [index // side for index in np.unravel_index(sites, usable.shape)]
        grid = [math.ceil(length / side) for length in usable.shape]
        ranks = rng.permutation(math.prod(grid))[np.ravel_multi_index(corners, grid)]
        chosen = sites[np.argpartition(ranks * usable.size + sites, quota)[:quota]]
    else:
        chosen = rng.choice(sites, quota, replace=False, shuffle=False)
    region = np.zeros(usable.shape, bool)
    region.flat[chosen] = True
    return region


def _odds(ct: Image, scan: Scan, sites: Int[np.ndarray, " voxels"]) -> Float[np.ndarray, " voxels+1"]:
    detail = smooth(np.abs(ct - smooth(ct, 2.0, scan.spacing)), 3.0, scan.spacing)
    return np.append(0, np.cumsum(detail.take(sites) + _PLAIN_HU, dtype=float))
