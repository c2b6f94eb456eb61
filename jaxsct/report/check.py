"""`check.html`: what a physicist looks at before using one patient's synthetic CT. It needs no true CT."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsct.report.planes import Views
from jaxsct.report.rendering import write_page
from jaxsct.report.slices import encode_slices
from jaxsct.report.tables import Table, format_cell
from jaxsct.sct.patient import Patient
from jaxsct.sct.physics.beam_range import RAY_MM, Rays
from jaxsct.sct.synthetic import UNSURE_SD_HU, SyntheticCT
from jaxsct.volumes.grids import Volume, reorient
from jaxsct.volumes.registration import BODY_HU

_SIDES = ("left", "right"), ("back", "front"), ("bottom", "top")
_WIDE = 1.2
"""A band this many times the median one is worth avoiding."""

Span = tuple[float, ...]
"""The least, the median and the most."""


class Heading(NamedTuple):
    """What a chart needs to know of an sCT. What is not known is empty."""

    patient_id: str = ""
    patient_name: str = ""
    scan: str = ""
    position: str = ""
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
    contours: Mapping[str, np.ndarray] | None = None,
) -> None:
    """`cohort_ml` has the training cohort's volumes of body, bone and air, if the model recorded them."""
    assert synthetic.sd is not None and synthetic.correlation is not None and synthetic.tissue_ml
    predicted = synthetic.sd > 0
    views, rays = (
        Views.of(synthetic, patient, np.ones_like(predicted)),
        Rays.into(predicted, synthetic.affine),
    )
    widths = 2 * rays.half_widths(synthetic.estimate, synthetic.sd, synthetic.correlation)
    angles = np.unique(rays.angles)
    by_angle = np.array(
        [[(own := widths[rays.angles == each]).mean(), np.percentile(own, 90)] for each in angles]
    )
    cuts = _cuts(Volume(synthetic.estimate > BODY_HU, synthetic.affine))
    unsure = np.mean(synthetic.sd[predicted] > UNSURE_SD_HU)
    write_page(
        path,
        "check.html",
        title=f"Synthetic CT of {synthetic.name}",
        name=synthetic.name,
        flags=synthetic.flags,
        conclusions=[
            f"The model is unsure, with an SD above {UNSURE_SD_HU:g} HU, in {unsure:.0%} of the voxels.",
            _advice(angles, by_angle[:, 0]) if len(angles) else "The body is too small for bands on range.",
            _describe_cuts(cuts),
        ],
        images=encode_slices(views, views.peak(views.volumes["SD"]), views.skin_and_bone("sCT")),
        tables=[
            _bands(angles, by_angle),
            _volumes(synthetic.tissue_ml, cohort_ml),
            *([_cut_table(cuts)] if cuts else []),
        ],
        settings=settings,
    )


def _bands(angles: np.ndarray, widths: Float[np.ndarray, "angles 2"]) -> Table:
    note = (
        f"Parallel rays cover the whole body and run {RAY_MM:g} mm into it. The band is meant to hold a "
        "ray's true water-equivalent length nine times in ten. 0° is from the front and 90° from the "
        "patient's left, as for a patient who lies head first and supine."
    )
    rows = [[f"{angle}°", *each] for angle, each in zip(angles, widths, strict=True)]
    return Table("The 90% band on range", ["Gantry", "Mean (mm)", "One ray in ten above"], rows, note)


def _advice(angles: np.ndarray, widths: np.ndarray) -> str:
    span = (
        f"The 90% band on range is from {widths.min():.1f} mm wide, at a gantry angle of "
        f"{angles[widths.argmin()]}°, to {widths.max():.1f} mm at {angles[widths.argmax()]}°."
    )
    wide = ", ".join(f"{angle}°" for angle in angles[widths > _WIDE * np.median(widths)])
    return f"{span} Beams from {wide} are clearly less certain than the others." if wide else span


def _cuts(body: Volume) -> dict[str, tuple[float, float]]:
    """For each side at which the body meets the edge: the cm², and their share of its widest section."""
    upright, cuts = reorient(body, np.eye(4)), {}
    for axis, sides in enumerate(_SIDES):
        sections = np.moveaxis(upright.data, axis, 0).sum((1, 2))
        for side, voxels in zip(sides, sections[[0, -1]], strict=True):
            if voxels and len(sections) > 1:
                cuts[side] = (
                    voxels * np.delete(upright.grid.spacing, axis).prod() / 100,
                    voxels / sections.max(),
                )
    return cuts


def _describe_cuts(cuts: Mapping[str, tuple[float, float]]) -> str:
    if not cuts:
        return "The body does not reach the edge of the volume."
    return f"The field of view cuts the body at the {', '.join(cuts)}. Beyond it, the sCT has no tissue."


def _cut_table(cuts: Mapping[str, tuple[float, float]]) -> Table:
    rows = [[side, format_cell(area, 1), f"{share:.0%}"] for side, (area, share) in cuts.items()]
    return Table("Cut by the field of view", ["Side", "Area (cm²)", "Of the body's widest section"], rows)


def _volumes(tissue_ml: Mapping[str, float], cohort_ml: Mapping[str, Span] | None) -> Table:
    rows = []
    for name, own in tissue_ml.items():
        least, median, most = cohort_ml[name] if cohort_ml else (np.nan,) * 3
        remark = " (less than any)" if own < least else " (more than any)" if own > most else ""
        rows.append([name + remark, own, least, median, most])
    note = (
        "The last three columns are of the training CTs."
        if cohort_ml
        else "The model does not record its cohort's."
    )
    return Table("Volumes in ml", ["Tissue", "This sCT", "Least", "Median", "Most"], rows, note)
