"""How the training MRs were sampled and corrected, so that a new patient can be made like them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxsct.core.findings import Finding
from jaxsct.sct.patient import Patient
from jaxsct.sct.preparation import prepare_patient, regridded
from jaxsct.sct.protocol import Protocol, Seen, as_numbers, differences, seen_in
from jaxsct.volumes.grids import Grid, Volume, covering_grid, reorient, respaced_grid

_SAME_SIZE = 1.1
"""Voxels within this factor of the training cohort's are not worth an interpolation."""
_SAME_TILT_DEGREES = 15.0
_TOO_DIFFERENT = 1.5
_FINE_MM = 1.5
"""A CT shows little that is smaller."""


def describe(patient: Patient) -> Float[np.ndarray, "5"]:
    """The voxel's size along the upright axes, their tilt in degrees, and whether the bias is corrected.

    The size across a single slice means nothing, and is 0.
    """
    grid = _upright(patient)
    tilt = np.degrees(np.arccos(np.clip(grid.affine.diagonal()[:3] / grid.spacing, -1, 1))).max()
    return np.array(
        [*np.where(np.array(grid.shape) > 1, grid.spacing, 0), tilt, patient.bias_corrected]
    ).round(3)


def describe_with_protocols(patient: Patient) -> Float[np.ndarray, " figures"]:
    return np.concatenate(
        [describe(patient), *(as_numbers(patient.protocol(each)) for each in patient.channels)]
    )


@dataclasses.dataclass(frozen=True)
class Acquisition:
    """The default changes no patient."""

    voxel_mm: tuple[tuple[float, ...], ...] = ((0.0,) * 3,) * 3
    """The least, the median and the greatest size along each axis; 0 along one that no patient extends in."""
    tilt_degrees: float = 180.0
    bias_corrected: bool = False
    protocols: tuple[Seen, ...] = ()
    """Those of each channel; none if no training file stated any."""

    @classmethod
    def of(cls, described: Float[np.ndarray, "patients figures"]) -> Self:
        """From the rows that `describe_with_protocols` gives."""
        channels = described[:, 5:].reshape(len(described), -1, len(Protocol._fields)).swapaxes(0, 1)
        protocols = tuple(map(seen_in, channels)) if np.isfinite(channels).any() else ()
        sizes = (each[each > 0] if each.any() else each for each in described[:, :3].T)
        ranges = np.transpose([np.percentile(each, [0, 50, 100]) for each in sizes]).tolist()
        tilt, corrected = float(described[:, 3].max()), bool(described[:, 4].all())
        return cls(tuple(map(tuple, ranges)), tilt, corrected, protocols)

    def imitate(self, patient: Patient) -> Patient:
        """The patient's MR as the training MRs were."""
        if (grid := self._grid_for(patient)) is not None:
            patient = regridded(patient, grid, cubic=True)
        if self.bias_corrected and not patient.bias_corrected:
            patient = dataclasses.replace(prepare_patient(patient, correct_bias=True)[0], mask=patient.mask)
        return patient

    def flags(self, patient: Patient) -> Iterator[Finding]:
        """Resampling cannot give a coarse MR its detail, nor a model the detail that its CTs lacked."""
        size, (least, usual, most) = describe(patient)[:3], np.array(self.voxel_mm)
        if not (shared := size * usual > 0).any():
            return
        own, finest = (each[shared].prod() ** (1 / shared.sum()) for each in (size, least))
        coarser = (size > _TOO_DIFFERENT * most)[shared].any()
        if coarser or finest > max(_SAME_SIZE * own, _FINE_MM):
            found, trained = (" x ".join(f"{mm:.3g}" for mm in each[shared]) for each in (size, usual))
            lacking = (
                "the MR lacks detail that the model needs" if coarser else "the sCT is coarser than its grid"
            )
            what = f"The voxels are {found} mm, against {trained} mm in training, so {lacking}."
            yield Finding(what, "Scan with the training protocol.")

    def protocol_flags(self, patient: Patient, channels: Sequence[str]) -> Iterator[Finding]:
        for channel, seen in zip(channels, self.protocols, strict=False):
            if found := "; ".join(each.text for each in differences(patient.protocol(channel), seen)):
                what = f"The protocol of {channel} is not that of training: {found}."
                yield Finding(
                    what, "Check that this is the right series, or scan with the training protocol."
                )

    def _grid_for(self, patient: Patient) -> Grid | None:
        grid, (*size, tilt, _) = _upright(patient), describe(patient)
        least, usual, most = np.array(self.voxel_mm)
        unusual = (size * usual > 0) & ((size < least / _SAME_SIZE) | (size > most * _SAME_SIZE))
        spacing = np.where(unusual, usual, grid.spacing)
        if tilt > self.tilt_degrees + _SAME_TILT_DEGREES and all(size):
            return covering_grid(grid, spacing)
        return respaced_grid(grid, spacing) if unusual.any() else None


def _upright(patient: Patient) -> Grid:
    return reorient(Volume(np.asarray(patient.mr), np.asarray(patient.affine)), np.eye(4)).grid
