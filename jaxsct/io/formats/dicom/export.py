"""A synthetic CT as a DICOM CT series that a planning system imports beside the MR."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from jaxsct.core.errors import InputError, warn
from jaxsct.io.formats.dicom.context import context_of, describe_series, matching_file, new_context
from jaxsct.io.formats.dicom.datasets import decimals, write_slices
from jaxsct.io.formats.dicom.folders import check_series_folder, series_folder
from jaxsct.io.formats.dicom.roles import ON_SCT_GRID, SYNTHETIC
from jaxsct.sct.patient import AIR_HU
from jaxsct.volumes.grids import Volume, to_axial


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
    overwrite: bool = True,
    beside: Callable[[Path, Dataset, Volume, list[str]], object] | None = None,
) -> Volume:
    """Write a CT as a DICOM series of axial slices, and return them as a volume.

    They get new UIDs, and are marked as derived and synthetic.
    The folder appears only when it is complete. It must be new, empty or an earlier export.

    Args:
        mr: The DICOM series that the CT was made from, or a folder that holds it. It gives the patient, the
            study and the frame of reference. Without it these are new, and the patient is called `name`.
        flags: They go into each slice's comments. By default they are those in the CT's header.
        position: Such as HFS. By default the MR's.
        pixel: Resample to square pixels of this many mm, for systems that take no others.
        any_mr: Accept an MR whose field of view or frame of reference is not the CT's.
        overwrite: If false, an earlier export is replaced only if it is of the same synthetic CT.
        beside: Writes further files, given the folder, the attributes, the axial volume and its slices' UIDs.
    """
    folder, flags = Path(folder).resolve(), list(flags or ct.provenance.get("flags", ()))
    ct = replace(ct, provenance={"map": "estimate", **ct.provenance, "flags": flags})
    check_series_folder(folder, None if overwrite else ct.provenance)
    if pixel is not None and not 0 < pixel < np.inf:
        raise InputError(f"the pixel size must be above 0 mm, not {pixel:g}")
    image = new_context(name) if mr is None else context_of(matching_file(Path(mr), None if any_mr else ct))
    describe_series(image, description, " ".join(["Synthetic CT.", *flags]))
    _describe_ct(image, ct.kvp, position)
    axial = _in_whole_hu(ct, pixel)
    with series_folder(folder, None if overwrite else ct.provenance) as partial:
        instances = write_slices(partial, "sCT", image, axial)
        if beside:
            beside(partial, image, axial, instances)
    return axial


def write_true_ct(folder: Path, ct: Volume, synthetic: Path, *, pixel: float | None, overwrite: bool) -> None:
    """A true CT that lies on a synthetic one's grid, as the twin of the series in the folder `synthetic`."""
    image = context_of(synthetic / "sCT0001.dcm")
    describe_series(image, "True CT on the sCT's grid", "The true CT, resampled to the synthetic CT's grid.")
    _describe_ct(image, ct.kvp, None)
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL", ON_SCT_GRID]
    image.DerivationDescription = "A true CT, registered to the MR and resampled."
    with series_folder(folder.resolve(), None if overwrite else ct.provenance) as partial:
        write_slices(partial, "CT", image, _in_whole_hu(ct, pixel))


def _in_whole_hu(ct: Volume, pixel: float | None) -> Volume:
    axial = to_axial(ct, outside=AIR_HU, pixel=pixel)
    hu = np.nan_to_num(axial.data.astype(np.float32), copy=False, nan=AIR_HU).clip(-(2**15), 2**15 - 1)
    return replace(axial, data=np.rint(hu, out=hu).astype("<i2", "F"))


def _describe_ct(image: Dataset, kvp: float | None, position: str | None) -> None:
    if position is not None:
        if not re.fullmatch(r"[HF]F(S|P|DR|DL)", position.upper()):
            raise InputError(f"{position} is no patient position; use HFS, HFP, FFS, FFP or the like")
        image.PatientPosition = position.upper()
    if not image.PatientPosition:
        message = "the patient's position is unknown; a planning system may need --position, such as HFS"
        warn(message, stacklevel=3)
    image.SOPClassUID, image.Modality = uid.CTImageStorage, "CT"
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL", SYNTHETIC]
    image.KVP, image.AcquisitionNumber = decimals(np.array([kvp])) if kvp else None, 1
    image.RescaleIntercept, image.RescaleSlope, image.RescaleType = "0", "1", "HU"
    image.WindowCenter, image.WindowWidth = "40", "400"
