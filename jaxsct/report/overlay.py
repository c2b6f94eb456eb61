"""The picture by which to judge a registration and a mask."""

import os

from jaxsct.io.atomic import atomic_path
from jaxsct.report.planes import Views
from jaxsct.report.sections import Sections
from jaxsct.sct.metrics import scored_voxels
from jaxsct.sct.patient import BONE_HU, Patient
from jaxsct.volumes.registration import BODY_HU


def write_overlay(path: str | os.PathLike[str], patient: Patient, title: str) -> None:
    """The CT's skin and bone drawn on the MR and, below, the mask drawn on the CT, in three planes."""
    views = Views.of(None, patient, scored_voxels(patient))
    sections = Sections(views, views.centre, [(name, name) for name in views.volumes])
    if "CT" in views.volumes:
        sections.outline(0, views.volumes["CT"], BODY_HU, "deepskyblue", "the CT's skin and air")
        sections.outline(0, views.volumes["CT"], BONE_HU, "orange", "the CT's bone")
    sections.outline(-1, views.voxels, 0.5, "lime", "the mask")
    with atomic_path(path) as partial:
        sections.finished(title).save(partial, compress_level=1)
