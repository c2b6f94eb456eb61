"""A patient as a model sees them, and the way back to their own grid."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsct.sct.patient import Patient
from jaxsct.sct.prediction.estimator import Batch
from jaxsct.sct.prediction.maps import OUTSIDE, Maps
from jaxsct.sct.scan import Scan
from jaxsct.volumes.grids import Grid, Volume, nearest, pad_edges, resample


class Prepared(NamedTuple):
    patient: Patient
    seen: Patient
    """With the channels, the voxels and the bias correction of the training cohort."""
    scan: Scan
    region: Bool[np.ndarray, "x y z"]
    """The voxels of the scan that the mask, or else the outline, chooses."""
    batch: Batch

    @property
    def grid(self) -> Grid:
        return Grid(self.patient.mr.shape[:3], self.patient.affine)

    def on_own_grid(self, maps: Maps) -> Maps:
        if Grid(self.batch.mask.shape, self.seen.affine).matches(self.grid):
            return maps
        present = (name for name in OUTSIDE if getattr(maps, name) is not None)
        return maps._replace(
            **{name: self._resampled(getattr(maps, name), OUTSIDE[name]) for name in present}
        )

    def nearest(
        self, rows: Int[np.ndarray, "i j k"]
    ) -> tuple[Int[np.ndarray, " voxels"], Int[np.ndarray, "3 voxels"]]:
        """For the body's voxels on the patient's own grid: the nearest of these rows, and their own indices.

        A row of -1 is none.
        """
        rows, mask = nearest(Volume(rows, self.seen.affine), self.grid, outside=-1), self.patient.mask
        chosen = rows >= 0 if mask is None else (rows >= 0) & (mask > 0.5)
        return rows[chosen], np.array(np.nonzero(chosen))

    def _resampled(self, values: Float[np.ndarray, "i j k"], outside: float) -> Float[np.ndarray, "i j k"]:
        values = resample(pad_edges(Volume(values, self.seen.affine)), self.grid, outside=outside)
        return values if self.patient.mask is None else np.where(self.patient.mask > 0.5, values, outside)
