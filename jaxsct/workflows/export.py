"""`jaxsct export`: a synthetic CT as a DICOM series, an attenuation map, electron density or a radiograph.

Each source is a patient's folder from `jaxsct predict`, or any volume in HU. A flagged one is exported only
with `accept_flags`, and another export is replaced only with `overwrite`. What speaks against the export
itself is a `FlagWarning`, and stands under `doubts` in the result's provenance.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.core.findings import Finding, warn_of
from jaxsct.io.cohort.images import read_ct
from jaxsct.io.cohort.lazy import read_cohort
from jaxsct.io.cohort.patients import to_grid
from jaxsct.io.cohort.prepared import read_record
from jaxsct.io.digests import digest, is_from_another
from jaxsct.io.formats.dicom.attenuation import write_attenuation_series
from jaxsct.io.formats.dicom.datasets import files_of
from jaxsct.io.formats.dicom.export import series_output, write_ct_series
from jaxsct.io.formats.dicom.files import dicom_files
from jaxsct.io.formats.dicom.structures import drawn_on, read_contours, write_structure_set
from jaxsct.io.formats.header import KEY
from jaxsct.io.formats.volumes import (
    Volume,
    check_writable,
    is_series,
    read_header,
    read_volume,
    write_volume,
)
from jaxsct.io.log import LOG, append_log, stamp
from jaxsct.io.outputs import check_unflagged, output_file
from jaxsct.io.predictions import Estimate, read_estimate, read_notes
from jaxsct.io.tables.calibration import read_calibration
from jaxsct.sct.patient import AIR_HU, BONE_HU
from jaxsct.sct.physics.bilinear import Bilinear
from jaxsct.sct.physics.pet import at_pet_resolution
from jaxsct.sct.radiograph import radiograph
from jaxsct.sct.synthetic import UNSURE_SD_HU
from jaxsct.volumes.grids import resample
from jaxsct.volumes.outline import fill_slices
from jaxsct.volumes.regions import few_regions
from jaxsct.volumes.registration import BODY_HU

File = str | os.PathLike[str]
_LOGGED = "map", "flags", "accepted", "edited", "overrides", "doubts"
_NOT_EXPORTED = ("kvp", "frame", "settings", "doubts", "findings", "voxels", "source", "planning_series")
_BONE_GAIN = 3
_LEAST_COVERED = 0.98
_MOST_ACTIVITY_OUTSIDE = 0.05


def export_dicom(
    source: File,
    out: File,
    mr: File | None = None,
    *,
    true_ct: File | None = None,
    structures: bool = False,
    contours: File | None = None,
    set_hu: Mapping[str, float] | None = None,
    accept_flags: bool | str = False,
    overwrite: bool = False,
    **options: Any,
) -> Volume:
    """Write an axial CT series into the folder `out`, and return it. The options are `write_ct_series`'s.

    `true_ct` is the patient's registered CT, or their folder from `prepare`. It becomes a second series in
    `<out>-true-ct`, on the same grid and in the same frame, so that one plan can be computed on both.
    `structures` adds an RTSTRUCT of the body, the bone and the region where the model is unsure.
    `contours` is the clinician's RTSTRUCT or its folder, by default any that lies in `mr`. It is carried on
    to the series, and `set_hu` gives the HU to set within some of its structures.
    """
    sct = _load(source, accept_flags)
    options["contours"] = _structure_sets(contours, mr, sct.volume)
    options["true_ct"] = truth = _true_ct(Path(true_ct), sct) if true_ct else None
    options["beside"] = partial(_write_structures, sct) if structures else None
    options |= {"name": sct.name, "accept_flags": accept_flags, "overwrite": overwrite}
    ct = _overridden(sct.volume, options["contours"], set_hu) if set_hu else sct.volume
    noted = {"source": sct.source, "doubts": truth.provenance["doubts"] if truth else []}
    written = write_ct_series(out, replace(ct, provenance=ct.provenance | noted), mr, **options)
    _log(sct, out, written)
    if mr is None:
        warn(f"without --mr the series is in a new study and frame of reference, of patient {sct.name}")
    return written


def _structure_sets(given: File | None, mr: File | None, ct: Volume) -> list[Path]:
    if given is None:
        return drawn_on(dicom_files(Path(mr)), ct.frame) if mr and ct.frame and Path(mr).is_dir() else []
    if mr is None:
        raise InputError("--contours needs --mr, as they belong to the MR's frame of reference")
    if not (found := drawn_on(files_of(Path(given), "RTSTRUCT"), ct.frame)):
        raise InputError(f"{given} was not drawn in the frame of reference of the synthetic CT's MR")
    return found


def _overridden(ct: Volume, sets: list[Path], set_hu: Mapping[str, float]) -> Volume:
    drawn, data = [each for path in sets for each in read_contours(path, ct).items()], ct.data.copy()
    for name, hu in set_hu.items():
        if len(found := [structure for each, structure in drawn if each == name]) != 1:
            names = ", ".join(each for each, _ in drawn) or "none, so give --contours"
            raise InputError(f"--set-hu needs one structure named {name}; the MR's are {names}")
        if not (-1024 <= hu < 2**15 and (inside := found[0].on(ct.grid)).any()):
            raise InputError(
                f"cannot set {name} to {hu:g} HU: it must hold voxels, and HU run from -1024 to 32767"
            )
        data[inside] = hu
    return replace(ct, data=data, provenance=ct.provenance | {"overrides": dict(set_hu)})


def _log(sct: Estimate, out: File, written: Volume) -> None:
    """In the log of the folder that the prediction lies in, if it has one."""
    if os.access((results := sct.files[0].resolve().parent.parent) / LOG, os.W_OK):
        noted = {key: written.provenance[key] for key in _LOGGED if key in written.provenance}
        append_log(results, "exported", patient=sct.name, to=Path(out).resolve(), **noted)


def _write_structures(sct: Estimate, folder: Path, image: Any, axial: Volume, instances: list[str]) -> None:
    masks = {"Body": fill_slices(axial.data > BODY_HU), "Bone": axial.data > BONE_HU}
    for path in sct.files:
        if read_notes(path).get("map") == "sd":
            unsure = resample(read_volume(path), axial.grid, outside=0) > UNSURE_SD_HU
            masks["Uncertain"] = few_regions(unsure, axial.grid.spacing)
    volumes = {name: Volume(mask, axial.affine) for name, mask in masks.items()}
    write_structure_set(folder / "structures.dcm", image, instances, volumes)


def _true_ct(path: Path, sct: Estimate) -> Volume:
    """On the synthetic CT's grid, once it is known to be the same patient's and registered."""
    synthetic, covered, doubts = sct.volume, 1.0, []
    if path.is_dir() and any(path.glob("[mM][rR]*")):
        cohort = read_cohort(path)
        if len(cohort) > 1:
            raise InputError(f"{path} holds {len(cohort)} patients; name one as the true CT")
        patient = cohort[0]
        assert patient.ct is not None
        ct = Volume(patient.ct, patient.affine, patient.kvp, patient.frame)
        if not (ct.frame and synthetic.frame) and is_from_another(synthetic, Volume(patient.mr, ct.affine)):
            raise InputError(f"the synthetic CT of {sct.name} was not made from the MR in {path}")
        covered = (read_record(path).get("alignment") or {}).get("covered", 1)
    else:
        ct = read_ct(path)
        if ct.provenance.get("map") == "estimate":
            doubts.append(Finding("The CT that is given as the true one is a synthetic CT."))
    if len({ct.frame, synthetic.frame} - {None}) > 1:
        raise InputError(
            f"{path} has another frame of reference than the synthetic CT of {sct.name}, so it is another "
            "patient's or is not registered; give that patient's folder from jaxsct prepare"
        )
    hu = to_grid(ct, synthetic.grid, path)
    if (covered := min(covered, np.isfinite(hu[synthetic.data > BODY_HU]).mean())) < _LEAST_COVERED:
        what = f"The true CT covers {covered:.0%} of the body, and the rest is air."
        doubts.append(Finding(what, "Keep the beams away from there."))
    warn_of(doubts)
    provenance = {"map": "true_ct", "run": synthetic.provenance["run"], "doubts": doubts}
    return Volume(np.nan_to_num(hu, nan=AIR_HU), synthetic.affine, ct.kvp, synthetic.frame, provenance)


def export_attenuation(
    source: File,
    out: File,
    *,
    kvp: float | None = None,
    like: File | None = None,
    fwhm: float = 5.0,
    any_pet: bool = False,
    accept_flags: bool | str = False,
    overwrite: bool = False,
) -> Volume:
    """Write and return the attenuation at 511 keV in 1/cm. By default `kvp` is what the model recorded.

    Args:
        like: A PET. The map is averaged over its voxels, and smoothed by a Gaussian of `fwhm` mm. If the PET
            is DICOM and `out` has no suffix, the map is written as a DICOM series too.
        any_pet: Accept a PET in another frame of reference.
    """
    as_dicom = like is not None and not Path(out).suffix and is_series(Path(like))
    if not as_dicom:
        check_writable(Path(out))
    sct = _load(source, accept_flags)
    ct = sct.volume
    kvp = ct.kvp if kvp is None else kvp
    if ct.kvp not in (None, kvp):
        warn(f"using {kvp:g} kVp, although {source} records {ct.kvp:g} kVp")
    if kvp is None:
        raise InputError(f"{source} does not record the tube voltage of the training CTs; give it as --kvp")
    attenuation = replace(_derived(ct, "attenuation", Bilinear.at(kvp)(ct.data)), kvp=kvp)
    if like is not None:
        attenuation = _like_pet(attenuation, Path(like), fwhm, any_pet)
    if as_dicom and like and (first := read_header(Path(like)).first):
        with series_output(Path(out).resolve(), _run(attenuation), overwrite) as staged:
            write_attenuation_series(staged, attenuation, first.path)
    else:
        _write(out, attenuation, overwrite, *sct.files, *filter(None, [like]))
    _log(sct, out, attenuation)
    return attenuation


def _like_pet(attenuation: Volume, path: Path, fwhm: float, any_pet: bool) -> Volume:
    if not 0 <= fwhm <= 100:
        raise InputError(f"the PET's resolution must be from 0 to 100 mm, not {fwhm:g}")
    pet = read_volume(path)
    if not any_pet and len({pet.frame, attenuation.frame} - {None}) > 1:
        raise InputError(
            f"{path} has another frame of reference than the MR, so it is another examination. If it is the "
            "right patient and lies in the MR's coordinates, use --any-pet"
        )
    reached = resample(Volume(np.ones(attenuation.grid.shape, np.int16), attenuation.affine), pet.grid) > 0
    if not reached.any():
        raise InputError(f"{path} ({pet.grid}) does not overlap the synthetic CT ({attenuation.grid})")
    activity = np.nan_to_num(np.abs(pet.data)).reshape(*pet.grid.shape, -1).sum(-1, float)
    if (outside := activity[~reached].sum() / (activity.sum() or 1)) > _MOST_ACTIVITY_OUTSIDE:
        what = f"{outside:.0%} of the activity lies beyond the synthetic CT, where the map is 0."
        attenuation = _doubted(attenuation, Finding(what, "Uptake there and nearby will be too low."))
    values = at_pet_resolution(attenuation, pet.grid, fwhm)
    return replace(attenuation, data=values, affine=pet.affine, frame=pet.frame or attenuation.frame)


def export_density(
    source: File, out: File, calibration: File, *, accept_flags: bool | str = False, overwrite: bool = False
) -> Volume:
    """Write and return the electron density relative to water, from a CT scanner's calibration table."""
    table = read_calibration(calibration)
    ct = (sct := _load(source, accept_flags)).volume
    highest, densest = table[-1]
    if beyond := np.count_nonzero(ct.data > highest):
        what = f"{beyond} voxels lie above the table's last point, {highest:g} HU, and get {densest:g}."
        ct = _doubted(ct, Finding(what, f"Extend the table to {np.ceil(ct.data.max()):g} HU."))
    relative = np.stack([np.interp(plane, *table.T).astype(np.float32) for plane in ct.data.T]).T
    density = _derived(ct, "density", relative)
    _write(out, density, overwrite, *sct.files, calibration)
    _log(sct, out, density)
    return density


def export_radiograph(
    source: File,
    out: File,
    angle: float = 0,
    *,
    accept_flags: bool | str = False,
    overwrite: bool = False,
    **options: Any,
) -> Volume:
    """Write and return the beam's-eye view in mm of water, or draw a `.png` in which bone shows.

    The options are those of `jaxsct.sct.radiograph.radiograph`.
    """
    is_picture = Path(out).suffix.lower() == ".png"
    if not is_picture:
        check_writable(Path(out))
    ct = (sct := _load(source, accept_flags)).volume
    if is_picture:  # as at the low energies of diagnostic X-rays
        ct = replace(ct, data=ct.data + _BONE_GAIN * np.maximum(ct.data - 100, 0))
    image = radiograph(ct, angle, **options)
    image = replace(_derived(ct, "radiograph", image.data), affine=image.affine)
    with output_file(Path(out), _run(image), overwrite, sct.files) as staged:
        (_draw if is_picture else write_volume)(staged, image)
    _log(sct, out, image)
    return image


def _load(source: File, accept_flags: bool | str) -> Estimate:
    """The synthetic CT, with the provenance for its exports."""
    estimate = read_estimate(Path(source))
    check_unflagged(source, estimate.flags, accept_flags)
    for flag in estimate.flags:
        warn(f"{estimate.name}: {flag}")
    ct = estimate.volume
    kept = {key: value for key, value in ct.provenance.items() if key not in _NOT_EXPORTED}
    if ct.provenance.get("voxels") not in (None, digest(ct.data)):
        warn(f"the synthetic CT of {estimate.name} was edited after it was predicted, as the export records")
        kept["edited"] = True
    provenance = {"map": "estimate", "flags": [], "doubts": [], **kept, **stamp()}
    provenance["run"] = digest(ct.data, ct.affine)
    provenance |= {"accepted": accept_flags} if estimate.flags else {}
    return estimate._replace(volume=replace(ct, provenance=provenance))


def _doubted(volume: Volume, finding: Finding) -> Volume:
    warn_of([finding])
    return replace(volume, provenance=volume.provenance | {"doubts": [finding]})


def _derived(ct: Volume, kind: str, data: np.ndarray) -> Volume:
    return Volume(data, ct.affine, frame=ct.frame, provenance=ct.provenance | {"map": kind})


def _run(derived: Volume) -> dict[str, str]:
    return {"synthetic CT": derived.provenance["run"], "setting": digest(derived.data, derived.affine)}


def _write(out: File, volume: Volume, overwrite: bool, *inputs: File) -> None:
    with output_file(Path(out), _run(volume), overwrite, map(Path, inputs)) as staged:
        write_volume(staged, volume)


def _draw(path: Path, image: Volume) -> None:
    from PIL import Image, PngImagePlugin

    rays = image.data[..., 0].T
    low, high = np.percentile(rays[rays >= 0.05 * rays.max()], [5, 99.8])
    grey = np.rint(np.interp(rays, [min(low, high / 2), high or 1], [0, 255])).astype(np.uint8)
    notes = PngImagePlugin.PngInfo()
    notes.add_text(KEY, json.dumps(image.provenance))
    Image.fromarray(grey).save(path, dpi=(25.4 / image.grid.spacing[0],) * 2, pnginfo=notes)
