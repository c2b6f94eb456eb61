"""Doses from a planning system (RTDOSE), or in any other format of volumes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.datasets import files_of, opened, stored_values
from jaxsct.io.formats.dicom.frames import frame_digest
from jaxsct.io.formats.volumes import read_volume, volume_stem
from jaxsct.io.limits import check_size
from jaxsct.volumes.grids import RAS_TO_LPS, Volume


class Dose(NamedTuple):
    """What `read_dose` returns: the dose as a `Volume`, and what its files say of it."""

    volume: Volume
    unit: str
    """Gy, or relative; empty where the file does not say."""
    patient: str
    """DICOM's PatientID, if any."""


class _Part(NamedTuple):
    dose: Dose
    is_beam: bool
    plan: str
    beams: str
    """Which of the plan's beams it is of."""


def read_dose(path: str | os.PathLike[str]) -> Dose:
    """The dose in an RTDOSE file, in a folder of them, or in any volume.

    From a folder it takes the dose of the whole plan or, if there is none, the sum of the beams' doses.
    """
    path = Path(path)
    if volume_stem(path):
        volume = read_volume(path)
        if volume.data.ndim > 3 or np.iscomplexobj(volume.data) or not np.isfinite(volume.data).all():
            raise InputError(f"{path} must hold one finite, real dose for each voxel")
        return Dose(replace(volume, data=volume.data.astype(np.float32, copy=False)), "", "")
    parts = list(dict(map(_read, files_of(path, "RTDOSE"))).values())  # a copy of a file counts once
    if len({part.plan for part in parts}) > 1:
        raise InputError(f"{path} holds the doses of several plans; name one file, or give each a folder")
    parts = [part for part in parts if not part.is_beam] or parts
    first, named = parts[0].dose, [part.beams for part in parts if part.beams]
    if len(parts) > 1 and (not parts[0].is_beam or len(set(named)) < len(named)):
        raise InputError(
            f"{path} holds several doses of one plan or beam; name one file, or keep one of each"
        )
    if not all(part.dose.volume.grid.matches(first.volume.grid) for part in parts):
        raise InputError(f"the beams' doses in {path} lie on different grids; export the dose of the plan")
    return first._replace(volume=replace(first.volume, data=sum(part.dose.volume.data for part in parts)))


def _read(path: Path) -> tuple[str, _Part]:
    with opened(path) as image:
        if image.get("DoseType") == "ERROR":
            raise InputError(f"{path} holds the difference of two doses, not a dose")
        check_size(path, (image.Columns, image.Rows, int(image.get("NumberOfFrames") or 1)))
        data = (stored_values(path) * float(image.get("DoseGridScaling") or 1)).astype(np.float32)
        # These are either relative to the first plane or coordinates; their differences are the same.
        heights = np.array(image.get("GridFrameOffsetVector") or 0, float, ndmin=1)[: len(data)]
        if len(heights) < len(data):
            raise InputError(f"{path} has {len(data)} planes but does not give the position of each")
        heights, step = heights - heights[0], float(image.get("SliceThickness") or 1)
        if len(data) > 1:
            count = round(abs(heights[-1]) / np.abs(np.diff(heights)).min()) + 1
            check_size(path, (*data.shape[1:], count))
            step = heights[-1] / (count - 1)
            if not np.allclose(heights / step, np.arange(len(data)), atol=0.02):
                data = make_interp_spline(heights / step, data, 1)(np.arange(count)).astype(np.float32)
        affine, directions = np.eye(4), np.array(image.ImageOrientationPatient, float).reshape(2, 3)
        affine[:3, :2] = directions.T * np.array(image.PixelSpacing, float)[::-1]
        affine[:3, 2], affine[:3, 3] = (
            np.cross(directions[0], directions[1]) * step,
            image.ImagePositionPatient,
        )
        volume = Volume(data.T, RAS_TO_LPS @ affine, frame=frame_digest(image.get("FrameOfReferenceUID", "")))
        dose = Dose(
            volume, "Gy" if image.get("DoseUnits") == "GY" else "relative", image.get("PatientID") or ""
        )
        plans = image.get("ReferencedRTPlanSequence", ())
        plan = " ".join(each.get("ReferencedSOPInstanceUID", "") for each in plans)
        beams = " ".join(
            f"{group.get('ReferencedFractionGroupNumber')}.{beam.ReferencedBeamNumber}"
            for each in plans
            for group in each.get("ReferencedFractionGroupSequence", ())
            for beam in group.get("ReferencedBeamSequence", ())
        )
        is_beam = str(image.get("DoseSummationType")).startswith("BEAM")
        return image.get("SOPInstanceUID") or str(path), _Part(dose, is_beam, plan, beams)
