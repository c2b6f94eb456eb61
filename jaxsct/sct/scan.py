"""A patient's MR as every method sees it: in one orientation and on one scale, whatever the file's."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxsct.core.errors import InputError
from jaxsct.sct.options import Options
from jaxsct.sct.patient import Patient
from jaxsct.volumes.cuts import Cut, find_cuts
from jaxsct.volumes.grids import Volume, reorient, thinned
from jaxsct.volumes.outline import depth_below_outline

_BRIGHTEST = 4.0


@dataclass(frozen=True, eq=False)
class Scan:
    """A patient's normalised MR and depth. Its axes run most nearly to the right, the front and the head."""

    mr: Float[np.ndarray, "channels x y z"]
    """Normalised, from 0 to 4."""
    depth: Float[np.ndarray, "x y z"]
    """Below the MR's own outline, in mm; negative outside."""
    affine: Float[np.ndarray, "4 4"]
    file_affine: Float[np.ndarray, "4 4"]

    @classmethod
    def of(cls, patient: Patient, percentile: float = Options.bright_percentile) -> "Scan":
        mr, affine = _upright(patient)
        depth = depth_below_outline(mr.mean(0), _spacing(affine))
        if depth.max() <= 0:
            raise InputError(f"patient {patient.name}: the MR is blank")
        for channel in mr:
            _scale(channel, thinned(channel)[thinned(depth) > 0], percentile)
        return cls(mr, depth, affine, np.asarray(patient.affine))

    @property
    def spacing(self) -> Float[np.ndarray, "3"]:
        return _spacing(self.affine)

    @functools.cached_property
    def cuts(self) -> list[Cut]:
        """Where the field of view cuts the body."""
        return find_cuts(self.mr.max(0), self.depth > 0, self.affine)

    def region(self, mask: Shaped[Any, "i j k"] | None, margin_mm: float) -> Bool[np.ndarray, "x y z"]:
        """A mask on the patient's grid, with the scan's axes; without one, the outline and a margin."""
        return self.depth > -margin_mm if mask is None else self.from_file(mask) > 0.5

    def from_file(self, volume: Shaped[Any, "i j k *rest"]) -> Shaped[np.ndarray, "x y z *rest"]:
        """A view, with the scan's axes, of a volume on the patient's grid."""
        return reorient(Volume(np.asarray(volume), self.file_affine), np.eye(4)).data

    def to_file(self, volume: Shaped[np.ndarray, "x y z *rest"]) -> Shaped[np.ndarray, "i j k *rest"]:
        return reorient(Volume(volume, self.affine), self.file_affine).data


def _upright(patient: Patient) -> tuple[Float[np.ndarray, "channels x y z"], Float[np.ndarray, "4 4"]]:
    """The MR on a first, rough scale, and its affine."""
    upright = reorient(Volume(np.asarray(patient.mr), np.asarray(patient.affine)), np.eye(4))
    mr = np.array(np.moveaxis(upright.data, -1, 0), np.float32, order="C")
    if not np.isfinite(mr).all():
        raise InputError(f"patient {patient.name}: the MR holds NaN or infinity")
    for channel in mr:
        # Magnitudes start at 0; an image that was standardised has its background below that.
        channel -= min(np.percentile(thinned(channel), 1), 0)
        _scale(channel, thinned(channel)[thinned(channel) > 0], 99)
    return mr, upright.affine


def _spacing(affine: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "3"]:
    """Rounded, so that a header's last digits decide no tie between voxels."""
    return np.linalg.norm(affine[:3, :3], axis=0).round(3)


def _scale(channel: Float[np.ndarray, "x y z"], reference: np.ndarray, percentile: float) -> None:
    if reference.size and (level := np.percentile(reference, percentile)) > 0:
        channel /= level
    np.clip(channel, 0, _BRIGHTEST, out=channel)
