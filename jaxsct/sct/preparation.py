"""From an MR and a CT as they were scanned to a patient that can be trained on."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from jaxsct.core.errors import InputError
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.sct.scan import Scan
from jaxsct.volumes.grids import Grid, Volume, pad_edges, reorient, resample, respaced_grid, shrink
from jaxsct.volumes.registration import BODY_HU, like_ct, register_rigid, search_pose

_BIAS_VOXELS = 6000
_SKIN_BAND_MM = 8.0
_WIDEST_GAP_MM = 4.5
_LEAST_COVERED = 0.5
_LEAST_SHARED_BY_MRS = 0.1
_LEAST_SHARED = 0.02
"""Well registered real heads go down to 0.05, because a CT shows so little within the brain."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """How the CT was moved, and how well it then fits the MR."""

    transform: Float[np.ndarray, "4 4"]
    """From the CT's world to the MR's, in RAS mm."""
    shift_mm: float
    """Of the middle of the MR's field of view."""
    turn_degrees: float
    covered: float
    """The share of the MR's body that the CT reaches."""
    skin_gap_mm: float
    """The mean distance between the two outlines, up to 8 mm."""
    shared: float | None
    """The normalised mutual information, from 0 to 1; None if the CT was left where it was."""

    @property
    def flags(self) -> tuple[str, ...]:
        """Why the registration is poor, if it is."""
        flags = []
        if self.covered < _LEAST_COVERED:
            flags.append(f"the CT covers only {self.covered:.0%} of the body in the MR")
        if self.skin_gap_mm > _WIDEST_GAP_MM:
            flags.append(f"the outlines of CT and MR are {self.skin_gap_mm:.1f} mm apart")
        if self.shared is not None and self.shared < _LEAST_SHARED:
            flags.append(f"CT and MR show little of the same anatomy (mutual information {self.shared:.2f})")
        return tuple(flags)

    def after(self, motion: Float[np.ndarray, "4 4"], grid: Grid) -> "Alignment":
        """Of a CT that had been moved by `motion` already."""
        transform = self.transform @ motion
        return replace(self, transform=transform, **_motion(transform, grid))


def prepare_patient(
    patient: Patient,
    ct: Volume | None = None,
    *,
    ct_mask: Volume | None = None,
    register: bool = True,
    correct_bias: bool = False,
    spacing: float | None = None,
) -> tuple[Patient, Alignment | None]:
    """The patient with `ct` on the MR's grid and with a mask. The MR never moves.

    Unless the patient has a mask, or `ct_mask` was drawn on the CT and moves with it, the mask is the MR's
    outline, which has no couch because the MR shows none. Every mask ends where the CT does.

    Args:
        correct_bias: Divide the MR by its N4 bias field.
        spacing: Resample to cubic voxels of this many mm, with the same centre and axes.
    """
    if spacing is not None:
        patient = regridded(patient, respaced_grid(Grid(patient.mr.shape[:3], patient.affine), spacing))
    scan = Scan.of(patient)
    depth, brightness = scan.to_file(scan.depth), Volume(scan.to_file(scan.mr.mean(0)), patient.affine)
    mask = depth > 0 if patient.mask is None else patient.mask
    if correct_bias:
        field = bias_field(brightness, depth > 0)
        patient = replace(patient, mr=patient.mr / field[..., None], bias_corrected=True)
        brightness = Volume(brightness.data / field, patient.affine)
    if ct is None:
        return replace(patient, mask=mask), None

    known = Volume(np.nan_to_num(ct.data, nan=AIR_HU), ct.affine) if np.isnan(ct.data).any() else ct
    match = register_rigid(known, brightness, depth) if register else None
    transform = np.eye(4) if match is None else np.linalg.inv(match.pose)
    grid = brightness.grid
    hu = resample(_antialiased(Volume(ct.data, transform @ ct.affine), spacing), grid)
    if ct_mask is not None:
        mask = resample(Volume(ct_mask.data, transform @ ct_mask.affine), grid) >= 0.5
    mask = mask & ~np.isnan(hu)
    if not mask.any():
        raise InputError(f"patient {patient.name}: the CT ({ct.grid}) does not reach the MR's body ({grid})")
    alignment = _judge(transform, brightness, hu, depth, None if match is None else match.shared)
    return replace(patient, ct=np.nan_to_num(hu, nan=AIR_HU), mask=mask, kvp=ct.kvp), alignment


def align_channel(reference: Volume, moving: Volume) -> Volume:
    """An MR from another examination of the patient, with the affine that lays it rigidly on `reference`."""
    fixed, other = (
        Scan.of(Patient(np.nan_to_num(np.abs(each.data)).reshape(*each.grid.shape, -1), each.affine, ()))
        for each in (reference, moving)
    )
    image, target = like_ct(Volume(other.mr.mean(0), other.affine)), Volume(fixed.mr.mean(0), fixed.affine)
    match = search_pose(image, target, fixed.depth)
    moved = resample(Volume(image.data, np.linalg.solve(match.pose, image.affine)), target.grid)
    if match.shared < _LEAST_SHARED_BY_MRS or _judge(match.pose, target, moved, fixed.depth, None).flags:
        raise InputError("they show too little of the same anatomy to be registered to each other")
    return replace(moving, affine=np.linalg.solve(match.pose, moving.affine), frame=reference.frame)


def bias_field(mr: Volume, body: Bool[np.ndarray, "i j k"]) -> Float[np.ndarray, "i j k"]:
    """The smooth factor by which the coils scale the MR, by N4 (Tustison et al., 2010); about 1 in the body.

    One field serves all channels, which keeps the ratios between echoes that tell bone from air.
    """
    import SimpleITK as sitk

    steps = mr.grid.spacing[np.array(body.shape) > 1]
    mm = (np.count_nonzero(body) * steps.prod() / _BIAS_VOXELS) ** (1 / len(steps))
    small = shrink(mr, mm)
    inside = (shrink(Volume(body, mr.affine), mm).data > 0.9) & (small.data > 0.1 * small.data.mean())
    if np.count_nonzero(inside) < 100:
        raise InputError("the body in the MR is too small for a bias field to be estimated")
    image, mask = (sitk.GetImageFromArray(each.squeeze()) for each in (small.data, inside.astype(np.uint8)))
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([50, 30])
    n4.SetConvergenceThreshold(1e-4)
    n4.SetBiasFieldFullWidthAtHalfMaximum(0.5)  # ITK's 0.15 leaves a third or more of a strong field
    n4.Execute(image, mask)
    logarithm = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image)).reshape(inside.shape)
    field = Volume(np.exp(logarithm - logarithm[inside].mean()), small.affine)
    return resample(pad_edges(field, 2), mr.grid, outside=1)


def regridded(patient: Patient, grid: Grid, *, cubic: bool = False) -> Patient:
    """The MR and the mask on another grid, as if they had been scanned with its voxels."""
    turned = reorient(Volume(patient.mr, patient.affine), grid.affine)
    channels = (
        _antialiased(Volume(each, turned.affine), grid.spacing) for each in np.moveaxis(turned.data, -1, 0)
    )
    mr = np.stack([resample(channel, grid, outside=0, cubic=cubic) for channel in channels], -1)
    np.maximum(mr, min(patient.mr.min(), 0), out=mr)  # a cubic overshoots at the skin
    mask = None if patient.mask is None else resample(Volume(patient.mask, patient.affine), grid) >= 0.5
    return replace(patient, mr=mr, affine=grid.affine, mask=mask)


def _antialiased(volume: Volume, mm: float | np.ndarray | None) -> Volume:
    """Blurred as if it had been scanned with voxels of `mm`: a box of width w has the variance w² / 12."""
    if mm is None:
        return volume
    sds = np.sqrt(np.maximum((mm / volume.grid.spacing) ** 2 - 1, 0) / 12)
    return Volume(ndimage.gaussian_filter(volume.data, sds, mode="nearest"), volume.affine)


def _motion(transform: np.ndarray, grid: Grid) -> dict[str, float]:
    left, _, right = np.linalg.svd(transform[:3, :3])  # the nearest rotation, should it also scale
    return {
        "shift_mm": float(np.linalg.norm(transform[:3] @ [*grid.centre, 1] - grid.centre)),
        "turn_degrees": float(np.degrees(np.arccos(np.clip((np.trace(left @ right) - 1) / 2, -1, 1)))),
    }


def _judge(
    transform: np.ndarray, mr: Volume, hu: np.ndarray, depth: np.ndarray, shared: float | None
) -> Alignment:
    """Outlines g mm apart disagree in g mm of a band on one side of the skin or the other.

    Where the MR is exactly zero it has no data, and the CT may rightly show tissue. If that is so nearly all
    round, as in an MR whose background was removed, the inner side of the band speaks for both.
    """
    reached = ~np.isnan(hu)
    near = reached & (np.abs(depth) < _SKIN_BAND_MM)
    within, solid, blank = depth[near] > 0, hu[near] > BODY_HU, mr.data[near] == 0
    inner, outer, unseen = (
        each.mean() if each.size else 0
        for each in (~solid[within], (solid & ~blank)[~within], blank[~within])
    )
    disagree = inner + (max(inner, outer) if unseen > 0.5 else outer)
    return Alignment(
        transform,
        **_motion(transform, mr.grid),
        covered=float(reached[depth > 0].mean()),
        skin_gap_mm=_SKIN_BAND_MM * min(float(disagree), 1),
        shared=shared,
    )
