"""The first steps of a fit: each patient is read, and becomes a normalised MR with a CT on the same axes."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxsct.core.cluster import is_mine
from jaxsct.core.errors import InputError
from jaxsct.core.progress import Progress
from jaxsct.core.workers import one_ahead
from jaxsct.sct.acquisition import describe_with_protocols
from jaxsct.sct.options import VoxelOptions
from jaxsct.sct.patient import CT_RANGE_HU, Patient
from jaxsct.sct.record import mr_digest
from jaxsct.sct.scan import Scan
from jaxsct.sct.training.spill_cache import SpillCache

DEFAULT_MARGIN_MM = 3.0
_DARK = 0.12


class Pair(NamedTuple):
    """A training patient's MR and CT, with the scan's axes."""

    scan: Scan
    ct: Float[np.ndarray, "x y z"]
    """In HU, clipped to the range of training, and 0 where it is unknown."""
    mask: Bool[np.ndarray, "x y z"]
    usable: Bool[np.ndarray, "x y z"]
    """The voxels of the mask whose CT is known."""
    channels: tuple[str, ...]
    kvp: float | None
    number: int
    """The patient's place in the cohort, from 0."""
    cohort_size: int
    name: str
    acquired: Float[np.ndarray, " figures"]
    """What `describe_with_protocols` says of the patient."""
    mr_digest: str

    @classmethod
    def of(cls, patient: Patient, percentile: float, number: int = 0, cohort_size: int = 1) -> "Pair":
        if patient.ct is None:
            raise InputError(f"patient {patient.name} has no CT to train on")
        scan = Scan.of(patient, percentile)
        for name, channel in zip(patient.channels, scan.mr, strict=True):
            if not channel.any():
                raise InputError(f"patient {patient.name}: the channel {name} is blank")
        ct = np.clip(scan.from_file(patient.ct), *CT_RANGE_HU, dtype=np.float32, order="C")
        mask = scan.region(patient.mask, DEFAULT_MARGIN_MM)
        usable = mask & np.isfinite(ct)
        if not usable.any():
            raise InputError(f"patient {patient.name} has no voxel with a CT value inside the mask")
        np.nan_to_num(ct, copy=False)
        return cls(
            scan,
            ct,
            mask,
            usable,
            patient.channels,
            patient.kvp,
            number,
            cohort_size,
            patient.name,
            describe_with_protocols(patient),
            mr_digest(patient, patient.channels),
        )

    def share(self, settings: VoxelOptions) -> int:
        """This patient's equal share of `settings.voxels`."""
        return max(settings.voxels // self.cohort_size, 1)

    def air_outside(self) -> Bool[np.ndarray, "x y z"]:
        """The voxels beyond the mask in which both scans show air. An MR of exactly 0 has been blanked.

        The MR's outline may close over a gap, such as that between two legs.
        """
        dark = (self.scan.depth < 0) | (self.scan.mr.max(0) < _DARK)
        return ~self.mask & dark & (self.ct < -900) & self.scan.mr.any(0)

    def some_slices(self, count: int) -> Bool[np.ndarray, "x y z"]:
        """The usable voxels of about so many axial slices, evenly spread; all those of a single plane."""
        if 1 in self.usable.shape:
            return self.usable
        kept, stride = (
            np.zeros(self.usable.shape[2], bool),
            max(round(self.usable.shape[2] / max(count, 1)), 1),
        )
        kept[np.flatnonzero(self.usable.any((0, 1)))[::stride]] = True
        return self.usable & kept

    def keep(self, cache: SpillCache) -> Callable[[], "Pair"]:
        """Put the volumes in the cache, and return the function that fetches the pair."""
        fetch = cache.put((self.scan.mr, self.scan.depth, self.ct, self.mask, self.usable))
        scan, rest = dataclasses.replace(self.scan, mr=np.empty(0), depth=np.empty(0)), self[4:]

        def pair() -> Pair:
            mr, depth, *volumes = fetch()
            return Pair._make([dataclasses.replace(scan, mr=mr, depth=depth), *volumes, *rest])

        return pair

    def draw(self, count: int, seed: int, *, in_tiles: bool = False) -> Bool[np.ndarray, "x y z"]:
        """At most `count` random usable voxels; in whole tiles for a model that learns from neighbours."""
        usable, sites = self.usable, np.flatnonzero(self.usable)
        if len(sites) <= count:
            return usable
        rng = np.random.default_rng([seed, self.number])
        if in_tiles:
            side = 32 if 1 in usable.shape else 16
            corners = [index // side for index in np.unravel_index(sites, usable.shape)]
            grid = [math.ceil(length / side) for length in usable.shape]
            ranks = rng.permutation(math.prod(grid))[np.ravel_multi_index(corners, grid)]
            chosen = sites[np.argpartition(ranks * usable.size + sites, count)[:count]]
        else:
            chosen = rng.choice(sites, count, replace=False, shuffle=False)
        region = np.zeros(usable.shape, bool)
        region.flat[chosen] = True
        return region


def read_pairs(cohort: Sequence[Patient], percentile: float, progress: Progress) -> Iterator[Pair]:
    """This process's share of the cohort, one patient at a time. The next is read meanwhile."""
    if not len(cohort):
        raise InputError("the cohort has no patients")
    if len(cohort) < jax.process_count():
        raise InputError(f"{jax.process_count()} processes need at least as many patients, not {len(cohort)}")
    own, channels = [*filter(is_mine, range(len(cohort)))], None
    for done, loading in enumerate(one_ahead(cohort.__getitem__, own)):
        progress("Reading", done, len(own))
        patient = loading.result()
        if patient.channels != (channels := channels or patient.channels):
            raise InputError(f"patient {patient.name} has the channels {patient.channels}, not {channels}")
        yield Pair.of(patient, percentile, own[done], len(cohort))
    progress("Reading", len(own), len(own))
