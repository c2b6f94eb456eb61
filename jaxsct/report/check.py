"""`check.html`: what a physicist looks at before using one patient's synthetic CT. It needs no true CT."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxsct.report.angles import advise_on_angles
from jaxsct.report.planes import Outline, Views
from jaxsct.report.rendering import write_page
from jaxsct.report.slices import encode_slices
from jaxsct.report.tables import Table, format_cell
from jaxsct.sct.patient import BONE_HU, Patient
from jaxsct.sct.scan import Scan
from jaxsct.sct.synthetic import UNSURE_SD_HU, SyntheticCT
from jaxsct.volumes.cuts import Cut
from jaxsct.volumes.memory_order import slice_sums
from jaxsct.volumes.registration import BODY_HU

Span = tuple[float, ...]
"""The least, the median and the most."""


class Heading(NamedTuple):
    """What every printed sheet says of the sCT. What is not known is empty."""

    patient_id: str = ""
    patient_name: str = ""
    scan: str = ""
    position: str = ""
    """DICOM's, such as HFS."""
    model: str = ""
    date: str = ""


def write_check(
    path: Path,
    synthetic: SyntheticCT,
    patient: Patient,
    cohort_ml: Mapping[str, Span] | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    heading: Heading = Heading(),  # noqa: B008
    contours: Mapping[str, Bool[np.ndarray, "i j k"]] | None = None,
) -> None:
    """`cohort_ml` has the training cohort's volumes of body, bone and air, if the model recorded them."""
    assert synthetic.sd is not None and synthetic.tissue_ml
    # The whole field of view is shown, since a flag can lie outside the body.
    views = Views.of(synthetic, replace(patient, ct=None), np.ones(synthetic.sd.shape, bool))
    cuts = Scan.of(patient).cuts if synthetic.cuts is None else synthetic.cuts
    angles = advise_on_angles(synthetic, cuts, heading.position)
    skin, bone = views.skin_and_bone("sCT")
    structures = views.structures(contours or {}, ("MR", "sCT"))
    doubt, predicted = views.volumes["SD"], np.count_nonzero(synthetic.sd)
    least_sure = views.peak(doubt, doubt > 0)
    most_bone = [int(sums.argmax()) for sums in slice_sums(bone.mask)]
    write_page(
        path,
        "check.html",
        title=f"Synthetic CT of {synthetic.name}",
        name=synthetic.name,
        heading=heading,
        flags=synthetic.flags,
        unsure=f"with an SD above {UNSURE_SD_HU:g} HU, in {(doubt > UNSURE_SD_HU).sum() / predicted:.0%}",
        least_sure=views.place(least_sure),
        has_bone=bone.mask.any(),
        cuts=cuts,
        angles=angles,
        images=encode_slices(
            views,
            most_bone if bone.mask.any() else least_sure,
            [skin, bone, *_cut_outline(views, cuts), *structures],
        ),
        structures=_structures(views, structures),
        places=[views.middle(each.mask) for each in structures],
        volumes=_volumes(synthetic.tissue_ml, cohort_ml),
        settings=settings or {},
    )


def _cut_outline(views: Views, cuts: Sequence[Cut]) -> list[Outline]:
    mask = np.zeros(views.voxels.shape, bool)
    for cut in cuts:
        voxels = np.linalg.solve(views.affine[:3, :3], (cut.points - views.affine[:3, 3]).T)
        mask[*np.rint(voxels.T).astype(int).clip(0, np.array(mask.shape) - 1).T] = True
    return [Outline("cut", "#ff3b3b", mask, ("MR", "sCT"))] if cuts else []


def _structures(views: Views, structures: Sequence[Outline]) -> Table:
    rows, voxel_cm3 = [], abs(np.linalg.det(views.affine)) / 1000
    for each in structures:
        hu, sd = (views.volumes[name][each.mask] for name in ("sCT", "SD"))
        values = hu, 100.0 * (hu > BONE_HU), 100.0 * (hu <= BODY_HU), sd, 100.0 * (sd > UNSURE_SD_HU)
        means = [format_cell(own.mean(dtype=float) if own.size else np.nan, 0) for own in values]
        rows.append([each.name, format_cell(hu.size * voxel_cm3, 1), *means])
    note = (
        f"Bone is above {BONE_HU:g} HU, air is up to {BODY_HU:g} HU, and unsure is an SD above "
        f"{UNSURE_SD_HU:g} HU. Only the part of a structure that lies within the MR is counted."
    )
    header = ["Structure", "Volume (cm³)", "Mean HU", "Bone (%)", "Air (%)", "Mean SD (HU)", "Unsure (%)"]
    return Table("The sCT in each structure", header, rows, note)


def _volumes(tissue_ml: Mapping[str, float], cohort_ml: Mapping[str, Span] | None) -> Table:
    rows = []
    for name, own in tissue_ml.items():
        least, median, most = cohort_ml[name] if cohort_ml else (np.nan,) * 3
        remark = " (less than any)" if own < least else " (more than any)" if own > most else ""
        rows.append([name + remark, *(format_cell(ml, 0) for ml in (own, least, median, most))])
    note = (
        "The last three columns are of the training CTs."
        if cohort_ml
        else "The model does not record its cohort's."
    )
    return Table("Volumes in ml", ["Tissue", "This sCT", "Least", "Median", "Most"], rows, note)
