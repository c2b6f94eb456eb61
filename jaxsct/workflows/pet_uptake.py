"""`evaluate --pet`: what the errors of each synthetic CT, and of the baselines, do to a PET image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.report.tables import Table, write_csv
from jaxsct.sct.metrics import scored_voxels, summarise
from jaxsct.sct.metrics.baselines import baselines
from jaxsct.sct.metrics.scores import whole_body
from jaxsct.sct.patient import BONE_HU, Patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.filters import within
from jaxsct.volumes.grids import Volume
from jaxsct.volumes.registration import BODY_HU

_SCT, _NEAR_BONE_MM = "sCT", 10.0
_WHOLE, _NEAR_BONE = _REGIONS = "whole volume", "near bone"
_FIGURES = {"mean_percent": "Mean", "absolute_percent": "Absolute", "maximum_percent": "Maximum"}
_SHOWN = {
    f"{label}{where}": (region, name)
    for region, where in zip(_REGIONS, ("", " near bone"), strict=True)
    for name, label in list(_FIGURES.items())[:2]
}


class Uptake(NamedTuple):
    activity: str
    trained_on: bool
    errors: dict[str, dict[str, dict[str, float]]]
    """By image, region and name."""


def simulate_uptake(
    synthetic: SyntheticCT, patient: Patient, structures: Mapping[str, np.ndarray], pet: Volume | None
) -> Uptake:
    """Without a `pet`, the activity is the same in all tissue."""
    from jaxsct.sct.physics.uptake import PetScan, uptake_errors  # only this part of `evaluate` needs JAX

    if pet and len({pet.frame, patient.frame} - {None}) > 1:
        raise InputError("the PET has another frame of reference than the MR; run jaxsct prepare first")
    truth, voxels = np.asarray(patient.ct), scored_voxels(patient)
    body = whole_body(patient, voxels)
    activity = pet or Volume(body & (truth > BODY_HU), patient.affine)
    scan = PetScan(Volume(truth, patient.affine, patient.kvp), body, activity)
    near_bone = voxels & within(body & (truth > BONE_HU), _NEAR_BONE_MM, patient.spacing)
    regions = {_WHOLE: voxels, _NEAR_BONE: near_bone}
    regions |= {name + " (structure)" * (name in _REGIONS): mask for name, mask in structures.items()}
    images = {_SCT: synthetic.estimate} | baselines(truth, voxels)
    errors = {name: uptake_errors(scan.uptake(hu), scan.reference, regions) for name, hu in images.items()}
    return Uptake("PET" if pet else "uniform", synthetic.trained_on, errors)


def write_uptakes(path: Path, uptakes: Mapping[str, Uptake]) -> list[Table]:
    """Write every figure as CSV, and return the means over the patients and the sCT's own figures."""
    rows = [
        [patient, image, region, each.activity, *figures.values()]
        for patient, each in uptakes.items()
        for image, regions in each.errors.items()
        for region, figures in regions.items()
    ]
    write_csv(path, ["patient", "image", "structure", "activity", *_FIGURES], rows)
    counted = [each for each in uptakes.values() if not each.trained_on] or list(uptakes.values())
    means = [[image, *_means(counted, image)] for image in counted[0].errors]
    patients = [[name, each.activity, *_means([each], _SCT)] for name, each in uptakes.items()]
    drawn = [[f"{row[0]}: {row[2]}", *row[4:]] for row in rows if row[1] == _SCT and row[2] not in _REGIONS]
    note = (
        "Errors of a simulated PET image against that with the true CT's attenuation, in percent of the "
        f"region's uptake. Near bone is within {_NEAR_BONE_MM:g} mm of it."
    )
    own = "The sCT's errors, in percent."
    tables = [
        Table("PET uptake", ["Image", *_SHOWN], means, note),
        Table("PET uptake of each patient", ["Patient", "Activity", *_SHOWN], patients, own),
        Table("PET uptake in structures", ["Patient and structure", *_FIGURES.values()], drawn, own),
    ]
    return [table for table in tables if table.rows]


def _means(uptakes: Sequence[Uptake], image: str) -> list[float]:
    return [
        summarise([each.errors[image][region] for each in uptakes])[0][name]
        for region, name in _SHOWN.values()
    ]
