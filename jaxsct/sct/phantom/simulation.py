"""Imaging the simulated heads, with partial volume, a bias field and noise.

It is plain NumPy, a block of voxels at a time, so nothing compiles and memory is that of the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, overload

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.core.errors import InputError
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.sct.phantom.anatomy import Head, Points, Texture
from jaxsct.sct.phantom.tissues import SEQUENCES, draw_tissues

FIELD_OF_VIEW_MM = 256.0
SIZE_RANGE = (16, 512)
_MR_NOISE = 0.0024
"""Against 0.04 for brain in the first channel."""
_CT_NOISE_HU = 10.0
_SHARPEST_EDGE_MM = 1.5
_BLOCK_VOXELS = 2**15


def simulate_patient(seed: int | Sequence[int] = 0, *, size: int = 96, name: str = "simulated") -> Patient:
    """A simulated head on `size`³ voxels in a 256 mm cube. The seed fixes the anatomy, whatever the size.

    Values are whole numbers, as a scanner stores them.
    """
    _check(seed, size)
    rng = np.random.default_rng(seed)
    subject = _Subject(Head.draw(rng), draw_tissues(rng), Texture.draw(rng, 450), rng.uniform(0.6, 1.6))
    spacing = FIELD_OF_VIEW_MM / size
    affine = np.diag([spacing, spacing, spacing, 1.0])
    affine[:3, 3] = (spacing - FIELD_OF_VIEW_MM) / 2
    axis = (affine[0, 3] + spacing * np.arange(size)).astype(np.float32)

    shape, voxels = (size, size, size), size**3
    mr = np.empty((voxels, len(SEQUENCES)), np.float32)
    ct, mask = np.empty(voxels, np.float32), np.zeros(voxels, bool)
    edge_mm = max(spacing, _SHARPEST_EDGE_MM)
    for start in range(0, voxels, _BLOCK_VOXELS):
        block = slice(start, min(start + _BLOCK_VOXELS, voxels))
        points = axis.take(np.unravel_index(np.r_[block], shape))
        values, mask[block] = subject.image(points, edge_mm)
        mr[block] = np.rint(1e4 * subject.gain * _rician(rng, values[:-1])).T
        noise = _CT_NOISE_HU * rng.standard_normal(values.shape[1], np.float32)
        ct[block] = np.rint(values[-1] + AIR_HU + noise)
    np.maximum(ct, -1024, out=ct)
    return Patient(
        mr.reshape(*shape, -1), affine, tuple(SEQUENCES), ct.reshape(shape), mask.reshape(shape), name
    )


def simulate_cohort(patients: int, *, size: int = 96, seed: int = 0) -> Sequence[Patient]:
    """Simulated heads `simulated-001`, ..., each made when it is asked for. Two seeds share no head."""
    _check(seed, size)
    if patients < 1:
        raise InputError(f"a cohort needs at least one patient, not {patients}")
    return _Cohort(range(1, patients + 1), size, seed)


def patient_name(number: int) -> str:
    return f"simulated-{number:03}"


@dataclass(frozen=True)
class _Cohort(Sequence[Patient]):
    numbers: range
    size: int
    seed: int

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Patient: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Patient]: ...
    def __getitem__(self, index: int | slice) -> Patient | Sequence[Patient]:
        if isinstance(index, slice):
            return _Cohort(self.numbers[index], self.size, self.seed)
        number = self.numbers[index]
        return simulate_patient((self.seed, number), size=self.size, name=patient_name(number))


class _Subject(NamedTuple):
    head: Head
    tissues: dict[str, Float[np.ndarray, " values"]]
    """Each tissue's signal in every channel, then its HU above air."""
    bias: Texture
    gain: float

    def image(
        self, points: Points, edge_mm: float
    ) -> tuple[Float[np.ndarray, "values n"], Bool[np.ndarray, " n"]]:
        """The values at the points, with edges blurred over `edge_mm`, and which of them lie in the body."""
        standard = self.head.standardise(points)
        skin = self.head.skin(standard)
        near = skin < edge_mm / 2
        inside = self._mix(standard.compress(near, axis=1), skin[near], edge_mm)
        inside[:-1] *= np.exp(0.08 * self.bias(points.compress(near, axis=1)))
        values = np.zeros((len(inside), len(near)), np.float32)
        values[:, near] = inside
        return values, skin < 0

    def _mix(self, points: Points, skin: np.ndarray, edge_mm: float) -> Float[np.ndarray, "values n"]:
        """The tissues' values, weighted by the share of each voxel that they fill."""
        names, distances = zip(*self.head.layers(points, skin), strict=True)
        covered = np.clip(0.5 - np.maximum(distances, skin) / edge_mm, 0, 1)
        for before, layer in pairwise(covered):
            np.maximum(before, layer, out=layer)
        shares = np.diff(covered, axis=0, prepend=np.float32(0))
        table = np.stack([self.tissues[name] for name in names], axis=1)
        # In parts, since for a larger product BLAS starts threads that cost more than the whole head.
        return np.hstack([table @ part for part in np.array_split(shares, 4, axis=1)])


def _rician(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    """The magnitude of the signal plus complex Gaussian noise."""
    real, imaginary = _MR_NOISE * rng.standard_normal((2, *signal.shape), np.float32)
    return np.sqrt((signal + real) ** 2 + imaginary**2)


def _check(seed: int | Sequence[int], size: int) -> None:
    if not SIZE_RANGE[0] <= size <= SIZE_RANGE[1]:
        raise InputError(f"size must be from {SIZE_RANGE[0]} to {SIZE_RANGE[1]} voxels a side, not {size}")
    if np.min(seed) < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
