"""A synthetic CT as a DICOM CT series that a planning system imports beside the MR."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from jaxsct.core.errors import InputError, warn
from jaxsct.io.atomic import atomic_folder, check_outputs
from jaxsct.io.formats.dicom.context import context_of, new_context, set_text
from jaxsct.io.formats.dicom.datasets import decimals, opened, write_slices
from jaxsct.io.formats.dicom.roles import SYNTHETIC
from jaxsct.sct.patient import AIR_HU
from jaxsct.volumes.grids import Volume, to_axial

_MANUFACTURER = "jaxsct"


def write_ct_series(
    folder: str | os.PathLike[str],
    ct: Volume,
    mr: str | os.PathLike[str] | None = None,
    *,
    name: str = "patient",
    description: str = "Synthetic CT (research only)",
    flags: Sequence[str] = (),
    position: str | None = None,
    pixel: float | None = None,
    any_mr: bool = False,
) -> Volume:
    """Write a CT as a DICOM series of axial slices, and return them as a volume.

    They get new UIDs, and are marked as derived and synthetic.
    The folder appears only when it is complete. It must be new, empty or an earlier export.

    Args:
        mr: The DICOM series that the CT was made from, or a folder that holds it. It gives the patient, the
            study and the frame of reference. Without it these are new, and the patient is called `name`.
        flags: The guard's, which go into each slice's comments.
        position: Such as HFS. By default the MR's.
        pixel: Resample to square pixels of this many mm, for systems that take no others.
        any_mr: Accept an MR whose field of view or frame of reference is not the CT's.
    """
    folder = Path(folder).resolve()
    _check_replaceable(folder)
    if pixel is not None and not 0 < pixel < np.inf:
        raise InputError(f"the pixel size must be above 0 mm, not {pixel:g}")
    image = new_context(name) if mr is None else context_of(Path(mr), None if any_mr else ct)
    _describe(image, ct.kvp, position)
    set_text(image, SeriesDescription=description, ImageComments=" ".join(["Synthetic CT.", *flags]))
    axial = to_axial(ct, outside=AIR_HU, pixel=pixel)
    hu = np.empty(axial.data.shape[::-1], "<i2")
    for whole, plane in zip(hu, axial.data.T, strict=True):
        values = plane.astype(np.float32)
        values[np.isnan(values)] = AIR_HU
        whole[:] = np.rint(values.clip(-(2**15), 2**15 - 1))
    axial = Volume(hu.T, axial.affine, ct.kvp)
    with atomic_folder(folder) as partial:
        write_slices(partial, "sCT", image, axial)
    return axial


def _describe(image: Dataset, kvp: float | None, position: str | None) -> None:
    if position is not None:
        if not re.fullmatch(r"[HF]F(S|P|DR|DL)", position.upper()):
            raise InputError(f"{position} is no patient position; use HFS, HFP, FFS, FFP or the like")
        image.PatientPosition = position.upper()
    if not image.PatientPosition:
        message = "the patient's position is unknown; a planning system may need --position, such as HFS"
        warn(message, stacklevel=3)
    now = datetime.now()
    image.SOPClassUID, image.Modality = uid.CTImageStorage, "CT"
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL", SYNTHETIC]
    image.DerivationDescription = "Synthetic CT estimated from MR. Research software, not a medical device."
    image.Manufacturer, image.SoftwareVersions = _MANUFACTURER, version("jaxsct")
    image.ManufacturerModelName = "Synthetic CT"
    image.SeriesInstanceUID = uid.generate_uid(None)
    image.SeriesDate = image.ContentDate = image.InstanceCreationDate = f"{now:%Y%m%d}"
    image.SeriesTime = image.ContentTime = image.InstanceCreationTime = f"{now:%H%M%S}"
    image.KVP, image.AcquisitionNumber = decimals(np.array([kvp])) if kvp else None, 1
    image.RescaleIntercept, image.RescaleSlope, image.RescaleType = "0", "1", "HU"
    image.WindowCenter, image.WindowWidth = "40", "400"


def _check_replaceable(folder: Path) -> None:
    check_outputs([folder / "sCT0001.dcm"])
    for path in folder.iterdir() if folder.exists() else ():
        if not _is_exported(path) and path.name != ".DS_Store" and not path.name.startswith("._"):
            raise InputError(f"{folder} already holds {path.name}; a series needs a new or empty folder")


def _is_exported(path: Path) -> bool:
    if not re.fullmatch(r"sCT\d+\.dcm", path.name):
        return False
    with opened(path) as image:
        return image.get("Manufacturer") == _MANUFACTURER
