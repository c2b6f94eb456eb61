"""Where the slices of a scan lie in the scanner."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError
from jaxsct.volumes.grids import RAS_TO_LPS

_TOLERANCE = 0.02
"""Of a direction cosine, and of a position as a share of the distance between planes."""


class Placement(NamedTuple):
    """For each slice or slab, in LPS: its centre in mm, and its directions of readout, phase and slice."""

    centres: Float[np.ndarray, "slices 3"]
    directions: Float[np.ndarray, "slices 3 3"]

    @staticmethod
    def of(heads: np.ndarray) -> "Placement":
        """From one acquisition header of each slice."""
        read, phase, normal = (heads[f"{name}_dir"].astype(float) for name in ("read", "phase", "slice"))
        normal = normal if normal.any() else np.cross(read, phase)
        return Placement(heads["position"].astype(float), np.stack([read, phase, normal], 1))

    @property
    def oriented(self) -> bool:
        """Simulators, and some converters, leave the directions at 0, or put all slices in one place."""
        square = np.allclose(self.directions @ self.directions.mT, np.eye(3), atol=_TOLERANCE)
        return square and (self._spread or not self._parallel)

    def depths(self) -> Float[np.ndarray, " slices"]:
        """How far along the stack each slice lies. All are 0 if the slices are not parallel."""
        normal = self.directions[0, 2]
        normal = normal if normal.any() else np.eye(3)[np.ptp(self.centres, axis=0).argmax()]
        return self.centres @ normal * self._parallel

    def affine(self, voxel_mm: Sequence[float], shape: Sequence[int]) -> Float[np.ndarray, "4 4"]:
        """To RAS, for the slices of this `shape` one after another. Each has its centre at index N // 2."""
        if not self._parallel:
            raise InputError("its slices are not parallel, which NIfTI cannot hold; write a .cfl or .npy")
        steps = (self.directions[0].T if self.oriented else np.eye(3)) * voxel_mm
        if len(self.centres) > 1 and self._spread:
            gaps = np.diff(self.centres, axis=0)
            gap = gaps.mean(axis=0) if shape[2] == 1 else steps[:, 2] * shape[2]
            if np.abs(np.cumsum(gaps - gap, axis=0)).max() > _TOLERANCE * np.linalg.norm(gap) / shape[2]:
                apart = ", ".join(f"{each:.4g}" for each in np.unique(np.linalg.norm(gaps, axis=1).round(2)))
                raise InputError(
                    f"its slices or slabs lie {apart} mm apart, and so do not make the even grid that NIfTI "
                    "needs; write a .cfl or .npy"
                )
            steps[:, 2] = gap / shape[2] if self.oriented else [0, 0, np.linalg.norm(gap) / shape[2]]
        affine = np.eye(4)
        affine[:3, :3] = steps
        if not self.oriented:
            return affine
        affine[:3, 3] = self.centres[0] - steps @ np.floor_divide(shape, 2)
        return RAS_TO_LPS @ affine

    @property
    def _parallel(self) -> bool:
        return np.allclose(self.directions, self.directions[0], atol=_TOLERANCE)

    @property
    def _spread(self) -> bool:
        return len(self.centres) == 1 or bool(np.ptp(self.depths()) > 0)


NOWHERE = Placement(np.zeros((1, 3)), np.zeros((1, 3, 3)))
