"""A synthetic CT as a DICOM CT series that a planning system imports beside the MR."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from jaxsct.core.errors import InputError, warn
from jaxsct.io.atomic import writing
from jaxsct.io.digests import digest, file_digest
from jaxsct.io.formats.dicom.context import (
    IDENTITY,
    context_of,
    describe_series,
    matching_file,
    new_context,
    relate,
)
from jaxsct.io.formats.dicom.datasets import decimals, uid_of, write_slices
from jaxsct.io.formats.dicom.files import is_dicom
from jaxsct.io.formats.dicom.roles import ON_SCT_GRID, SYNTHETIC
from jaxsct.io.formats.dicom.structures import carry_structure_set
from jaxsct.io.outputs import Run, check_unflagged, output_folder
from jaxsct.sct.patient import AIR_HU
from jaxsct.volumes.grids import Volume, to_axial

_DESCRIPTION = "Synthetic CT (research only)"
_EXPORTED = re.compile(r"(sCT|CT|MU)\d{4,}\.dcm|(structures|contours\d+)\.dcm")


def write_ct_series(
    folder: str | os.PathLike[str],
    ct: Volume,
    mr: str | os.PathLike[str] | None = None,
    *,
    name: str = "patient",
    description: str = _DESCRIPTION,
    flags: Sequence[str] = (),
    position: str | None = None,
    pixel: float | None = None,
    any_mr: bool = False,
    true_ct: Volume | None = None,
    contours: Sequence[str | os.PathLike[str]] = (),
    accept_flags: bool | str = False,
    overwrite: bool = False,
    beside: Callable[[Path, Dataset, Volume, list[str]], object] | None = None,
) -> Volume:
    """Write a CT as a DICOM series of axial slices, and return them as a volume.

    They get new UIDs, and are marked as derived and synthetic.
    The folder appears only when it is complete. It may hold no other DICOM files.

    Args:
        mr: The DICOM series that the CT was made from, or a folder that holds it. It gives the patient, the
            study and the frame of reference. Without it these are new, and the patient is called `name`.
        flags: They go into each slice's comments. By default they are those in the CT's header.
        position: Such as HFS. By default the MR's.
        pixel: Resample to square pixels of this many mm, for systems that take no others.
        any_mr: Accept an MR whose field of view or frame of reference is not the CT's.
        true_ct: A true CT on the same grid, which becomes a second series in `true_ct_folder(folder)`.
        contours: RTSTRUCT files of the MR, each of which is copied to refer to the new series.
        accept_flags: Export a CT that has flags. It may be the reason, which is then recorded.
        overwrite: Replace an export that was edited, or is of another CT or other options.
        beside: Writes further files, given the folder, the attributes, the axial volume and its slices' UIDs.
    """
    folder, flags = Path(folder).resolve(), list(flags or ct.provenance.get("flags", ()))
    provenance: dict[str, Any] = {"map": "estimate", **ct.provenance, "flags": flags}
    provenance |= {"accepted": accept_flags} if flags else {}
    uids = [each.get("uid") for each in provenance.pop("source", ())]
    ct = replace(ct, provenance=provenance)
    check_unflagged(name, flags, accept_flags)
    if pixel is not None and not 0 < pixel < np.inf:
        raise InputError(f"the pixel size must be above 0 mm, not {pixel:g}")
    sources = [] if mr is None else [matching_file(Path(mr), None if any_mr else ct, uids)]
    image = _synthetic_image(ct, name, sources, description, position)
    axial = _in_whole_hu(ct, pixel)
    run = {
        "synthetic CT": digest(ct.data, ct.affine, pixel),
        "MR": mr and (image.StudyInstanceUID, image.FrameOfReferenceUID),
        "description": description,
        "patient position": position,
        "true CT": true_ct and digest(true_ct.data),
        "structure set": beside and True,
    } | {f"set of contours {file_digest(Path(each))[:8]}": True for each in contours}
    twins = [true_ct_folder(folder)] if true_ct else []
    with series_output(folder, run, overwrite, *twins) as staged:
        instances = _write_series(staged, image, axial, [*map(Path, contours)])
        if beside:
            beside(staged, image, axial, instances)
        if true_ct:
            _write_true_ct(true_ct_folder(staged), true_ct, staged, pixel)
    return axial


def write_predicted_series(
    folder: Path, ct: Volume, name: str, sources: list[Path], contours: list[Path]
) -> str:
    """Into a staged folder, given one file of each DICOM series that `ct` was made from. Returns its UID.

    The same sCT of the same patient gets the same UIDs, so contours that come later join the series.
    """
    image = _synthetic_image(ct, name, sources, _DESCRIPTION, None)
    if not sources:
        warn(f"the MR of {name} is not DICOM, so the series is in a new study and frame of reference")
    identity = [str(image.get(keyword)) for keyword in IDENTITY]
    image.SeriesInstanceUID = uid_of(digest(ct.data, ct.affine), ct.provenance["run"], identity)
    with writing(folder):
        _write_series(folder, image, _in_whole_hu(ct, None), contours if sources else [])
    return image.SeriesInstanceUID


def _synthetic_image(
    ct: Volume, name: str, sources: list[Path], description: str, position: str | None
) -> Dataset:
    image, noted = context_of(sources[0]) if sources else new_context(name), ct.provenance
    comments = ["Synthetic CT.", *["It was edited after it was predicted."] * bool(noted.get("edited"))]
    comments += [f"{each} was set to {hu:g} HU." for each, hu in noted.get("overrides", {}).items()]
    comments += noted["flags"]
    if isinstance(reason := noted.get("accepted"), str):
        comments.append(f"The flags were accepted: {reason}")
    describe_series(image, description, " ".join(comments))
    _describe_ct(image, ct.kvp, position)
    if sources:
        relate(image, sources)
    return image


def _write_series(folder: Path, image: Dataset, axial: Volume, contours: list[Path]) -> list[str]:
    instances = write_slices(folder, "sCT", image, axial)
    for number, source in enumerate(contours, 1):
        carry_structure_set(source, folder / f"contours{number}.dcm", image, instances, axial)
    return instances


def true_ct_folder(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}-true-ct")


@contextlib.contextmanager
def series_output(folder: Path, run: Run, overwrite: bool, *twins: Path) -> Iterator[Path]:
    """`output_folder` for a series. Its record lies beside it, as a planning system imports all within."""
    held = [path for each in (folder, *twins) for path in sorted(each.glob("*")) if is_dicom(path)]
    if other := next((path for path in held if not _EXPORTED.fullmatch(path.name)), None):
        raise InputError(f"{other.parent} already holds {other.name}; a series needs a new or empty folder")
    files = [folder / "sCT0001.dcm", *held]
    with (
        output_folder(folder.parent, folder.name, files, run, overwrite) as staged,
        writing(staged),
    ):
        yield staged / folder.name


def _write_true_ct(folder: Path, ct: Volume, synthetic: Path, pixel: float | None) -> None:
    image = context_of(synthetic / "sCT0001.dcm")
    comments = "The true CT, resampled to the synthetic CT's grid.", *ct.provenance.get("doubts", ())
    describe_series(image, "True CT on the sCT's grid", " ".join(comments))
    _describe_ct(image, ct.kvp, None)
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL", ON_SCT_GRID]
    image.DerivationDescription = "A true CT, registered to the MR and resampled."
    write_slices(folder, "CT", image, _in_whole_hu(ct, pixel))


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
