"""A folder of synthetic CTs: those of jaxsct, with their uncertainty, or another tool's."""

import contextlib
import functools
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.core.findings import Finding, warn_of
from jaxsct.core.workers import in_threads
from jaxsct.io.atomic import writing
from jaxsct.io.cohort.images import check_map, read_scalar, why_not_hu
from jaxsct.io.cohort.patients import count_invalid, to_grid
from jaxsct.io.digests import digest, is_from_another
from jaxsct.io.formats.dicom.files import dicom_files, is_dicom
from jaxsct.io.formats.nifti import read_stack, write_stack
from jaxsct.io.formats.volumes import read_header, volume_stem, write_volume
from jaxsct.io.limits import reading
from jaxsct.io.log import stamp
from jaxsct.io.outputs import Run, is_finished, output_folder
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.sct.synthetic import Samples, SyntheticCT
from jaxsct.volumes.grids import Grid, Volume, resample

Format = Literal["nifti", "metaimage"]
_SUFFIXES = {"nifti": ".nii.gz", "metaimage": ".mha"}
_STEMS = {
    "estimate": "sct",
    "sd": "sct_sd",
    "lower": "sct_lower",
    "upper": "sct_upper",
    "probabilities": "sct_probabilities",
    "samples": "sct_samples",
}
_MAPS = [field for field in _STEMS if field != "samples"]
_FIELDS = {stem: field for field, stem in _STEMS.items()}
_NOTES, CHECK_PAGE, SERIES = "sct.json", "check.html", "dicom"
NOT_THEIRS = Finding("The sCT was not made from this patient's MR.", "Check that it is theirs.")


def prediction_files(
    folder: str | os.PathLike[str], name: str, *, format: Format = "nifti", probabilities: bool = False
) -> list[Path]:
    """The files that `write_prediction` writes for the patient of this name."""
    left_out = ("samples",) if probabilities else ("samples", "probabilities")
    stems = [stem for field, stem in _STEMS.items() if field not in left_out]
    return [*(Path(folder, name, stem + _SUFFIXES[format]) for stem in stems), Path(folder, name, _NOTES)]


def write_prediction(
    folder: str | os.PathLike[str],
    synthetic: SyntheticCT,
    *,
    format: Format = "nifti",
    kvp: float | None = None,
    settings: Mapping[str, Any] | None = None,
    origin: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    beside: Mapping[str, Callable[[Path], object]] | None = None,
) -> Path:
    """Write `folder/<patient>/sct*`, and return the estimate's path.

    Each volume's header says which map it is, and holds the flags and the `origin`. `sct.json` has these too,
    with the MR's frame, the training CTs' `kvp` and the model's `settings`.

    Args:
        origin: The digests of the `model`, of the `mr` and of the `run` as a whole.
        overwrite: Replace another prediction, or one that was edited.
        beside: For each further file's name, what writes it to a given path.
    """
    home = Path(folder, synthetic.name)
    run = {field: digest(data) for field in _MAPS if (data := getattr(synthetic, field)) is not None}
    with prediction_output(home, run | {"stack of samples": len(synthetic.samples) > 0}, overwrite) as staged:
        name = write_maps(staged, synthetic, format, kvp, settings or {}, origin or {}, stamp())
        for further, write in (beside or {}).items():
            write(staged / further)
    return home / name


def prediction_output(
    home: Path, run: Run, overwrite: bool, inputs: Iterable[Path] = ()
) -> contextlib.AbstractContextManager[Path]:
    """`output_folder` for a patient. No map of an earlier prediction stays beside the new ones."""
    names = [stem + suffix for stem in _STEMS.values() for suffix in _SUFFIXES.values()]
    files = [home / name for name in (*names, _NOTES, CHECK_PAGE)]
    return output_folder(home, "predict", files, run, overwrite, inputs)


def finished_flags(home: Path, run: Run) -> tuple[Finding, ...] | None:
    """The flags of the prediction that this run would make, if that lies there already."""
    return _findings(read_notes(_ours(home)["sct"])) if is_finished(home, "predict", run) else None


def write_maps(
    folder: Path,
    synthetic: SyntheticCT,
    format: Format,
    kvp: float | None,
    settings: Mapping[str, Any],
    origin: Mapping[str, Any],
    record: Mapping[str, Any],
) -> str:
    """The volumes, and `sct.json`, which alone holds the `record`. Returns the estimate's name."""
    flags = [each if isinstance(each, Finding) else Finding(each) for each in synthetic.flags]
    known = {"flags": flags, **origin, "trained_on": synthetic.trained_on, "version": record["version"]}
    known["voxels"] = digest(np.asarray(synthetic.estimate, np.float32))
    notes = known | {"kvp": kvp, "frame": synthetic.frame, "settings": dict(settings), **record}
    notes["findings"] = [{"what": each, "remedy": each.remedy, "place": each.place} for each in flags]
    if correlation := synthetic.correlation:
        notes |= {"correlation": correlation.weights, "band_scale": correlation.band_scale}

    def write(field: str) -> None:
        if (data := getattr(synthetic, field)) is not None:
            values, affine = np.asarray(data, np.float32), np.asarray(synthetic.affine)
            volume = Volume(values, affine, kvp, synthetic.frame, {"map": field, **known})
            write_volume(folder / (_STEMS[field] + _SUFFIXES[format]), volume)

    with writing(folder):
        in_threads(write, _MAPS)
        if len(synthetic.samples):
            _write_samples(folder, synthetic, kvp, known)
        text = json.dumps(notes, indent=2, ensure_ascii=False, default=float)
        (folder / _NOTES).write_text(text + "\n", "utf-8")
    return _STEMS["estimate"] + _SUFFIXES[format]


def _write_samples(folder: Path, synthetic: SyntheticCT, kvp: float | None, known: dict[str, Any]) -> None:
    """Always as NIfTI, and in whole HU, which halves their size."""
    blank, provenance = np.zeros(synthetic.estimate.shape, np.int16, "F"), {"map": "samples", **known}
    like = Volume(blank, synthetic.affine, kvp, synthetic.frame, provenance)
    whole = (np.rint(each).astype(np.int16) for each in synthetic.samples)
    write_stack(folder / f"{_STEMS['samples']}.nii.gz", like, len(synthetic.samples), whole)


def _read_samples(path: Path, grid: Grid, run: str | None) -> Samples:
    header = read_header(path)
    if header.provenance.get("run", run) != run:
        raise InputError(f"{path} does not belong to the synthetic CT beside it")
    count = math.prod(header.shape[3:])
    return Samples(count, lambda: (resample(each, grid, outside=AIR_HU) for each in read_stack(path)))


def _findings(notes: Mapping[str, Any]) -> tuple[Finding, ...]:
    found = {flag: Finding(flag) for flag in notes.get("flags", ())}
    for each in notes.get("findings", ()):
        found[each["what"]] = Finding(each["what"], each["remedy"], each["place"] and tuple(each["place"]))
    return tuple(found[flag] for flag in notes.get("flags", ()))


def prediction_finder(folder: str | os.PathLike[str]) -> Callable[[str], Path]:
    """From a patient's name to their synthetic CT. The folder is listed at most once, however many are asked.

    That is `name/sct.*`, the only volume or DICOM series in `name/`, or `*name*.*`.
    """
    folder = Path(folder)
    if not folder.exists():
        raise InputError(f"{folder} does not exist")
    is_series = functools.cache(lambda: any(map(is_dicom, folder.iterdir())))
    volumes = functools.cache(lambda: _volumes(folder))

    def find(name: str) -> Path:
        if folder.is_file():
            return folder
        home, lower = folder / name, name.lower()
        if home.is_dir() or folder.resolve().name == name or is_series():
            found = _estimates(home if home.is_dir() else folder)
        else:
            found = [path for path, stem in volumes().items() if lower in stem and names_patient(stem, name)]
        if len(found) != 1:
            cause = (
                f"{found[0]} and {found[1]} could both be it" if found else f"expected {home / 'sct.nii.gz'}"
            )
            raise InputError(f"cannot find the synthetic CT of patient {name}: {cause}")
        return found[0]

    return find


def names_patient(text: str, name: str) -> bool:
    """Whether a file's name holds the patient's, and not as part of a longer word or number."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(name.lower())}(?![^\W_])", text.lower()))


def _estimates(home: Path) -> list[Path]:
    """An interrupted prediction can leave its SD or a bound alone in the folder, and that is no estimate."""
    volumes = _volumes(home)
    ours = [path for path, stem in volumes.items() if stem == "sct"]
    others = [path for path, stem in volumes.items() if stem not in _STEMS.values()]
    return ours or others or ([home] if any(dicom_files(home)) else [])


def read_notes(path: Path) -> dict[str, Any]:
    """What a volume's header says, and what `sct.json` adds for an estimate. Empty for another tool's."""
    own, beside = read_header(path).provenance, path.parent / _NOTES
    stem = (volume_stem(path) or "").lower()
    if not own and stem in _FIELDS and stem != "sct":
        return {"map": _FIELDS[stem]}
    if stem != "sct" or not beside.exists():
        return own
    with reading(beside):
        notes = dict(json.loads(beside.read_bytes()))
    if "run" in own and notes.get("run") != own["run"]:
        return own
    return own | notes | {"flags": notes.get("flags") or own.get("flags", [])}


def check_one_model(paths: Iterable[Path]) -> None:
    """Refuse synthetic CTs whose mean score would describe no one model."""
    made_by = {}
    for path in paths:
        with contextlib.suppress(InputError):  # such a file fails alone, when it is read
            notes = read_notes(path)
            made_by.setdefault((notes.get("model"), notes.get("estimate")), path)
    if len(made_by) > 1:
        (one, first), (other, second) = list(made_by.items())[:2]
        cause = (
            "come from different models"
            if one[0] != other[0]
            else "are different estimates, a mean and a median"
        )
        raise InputError(f"{first} and {second} {cause}; give each its own folder, and score them apart")


def read_prediction(folder: str | os.PathLike[str], patient: Patient) -> SyntheticCT:
    """A patient's synthetic CT on the patient's grid, with whatever uncertainty lies beside it."""
    return read_found(prediction_finder(folder)(patient.name), patient)


def read_found(path: Path, patient: Patient) -> SyntheticCT:
    """`read_prediction` of what `prediction_finder` gave."""
    grid, notes = Grid(patient.mr.shape[:3], patient.affine), read_notes(path)
    beside = _ours(path.parent) if (volume_stem(path) or "").lower() == "sct" else {}
    estimate = _read_hu(path, notes, constant=True)  # water everywhere is a baseline that people score
    if "run" in estimate.provenance and len({estimate.frame, patient.frame} - {None}) > 1:
        raise InputError(f"{path} was made from another examination than the MR of patient {patient.name}")
    # Only a finding, since people alter an MR on purpose to test a model.
    doubts = (NOT_THEIRS.about(patient.name),) * is_from_another(estimate, Volume(patient.mr, patient.affine))
    warn_of(doubts)

    def read(field: str, outside: float) -> np.ndarray | None:
        file = path if field == "estimate" else beside.get(_STEMS[field])
        if file is None:
            return None
        volume = estimate if field == "estimate" else read_scalar(file)
        wanted = estimate.provenance.get("run"), field
        if "run" in volume.provenance and (volume.provenance["run"], volume.provenance["map"]) != wanted:
            raise InputError(f"{file} does not belong to the synthetic CT beside it, {path.name}")
        return _filled(to_grid(volume, grid, file), outside, file, patient.mask)

    hu, sd, lower, upper = in_threads(
        read, ("estimate", "sd", "lower", "upper"), (AIR_HU, 0.0, AIR_HU, AIR_HU)
    )
    assert hu is not None
    drawn, weights = beside.get(_STEMS["samples"]), notes.get("correlation")
    return SyntheticCT(
        patient.name,
        patient.affine,
        hu,
        sd,
        lower,
        upper,
        flags=doubts + _findings(notes),
        trained_on=bool(notes.get("trained_on")),
        correlation=Correlation(tuple(weights), band_scale=notes.get("band_scale", 1)) if weights else None,
        samples=_read_samples(drawn, grid, estimate.provenance.get("run")) if drawn else (),
    )


def _read_hu(path: Path, notes: dict[str, Any], *, constant: bool) -> Volume:
    """A synthetic CT in float32, with all that `notes` add to its header."""
    check_map(path, notes.get("map"))
    volume = read_scalar(path)
    hu = volume.data.astype(np.float32, copy=False)
    if (cause := why_not_hu(hu)) and not (constant and np.nanmin(hu) == np.nanmax(hu)):
        raise InputError(f"{path} is not in HU: {cause}")
    return Volume(
        hu, volume.affine, notes.get("kvp") or volume.kvp, notes.get("frame") or volume.frame, notes
    )


class Estimate(NamedTuple):
    name: str
    volume: Volume
    flags: tuple[Finding, ...]
    files: list[Path]
    """All that belong to the prediction."""
    source: list[dict[str, str]]
    """The series that it was made from."""


def read_estimate(path: Path) -> Estimate:
    """The synthetic CT in a patient's folder, in a folder of one patient's prediction, or in any volume."""
    ours = [] if not path.is_dir() else [home for home in (path, *sorted(path.iterdir())) if _ours(home)]
    if len(ours) > 1 and path not in ours:
        raise InputError(f"{path} holds {len(ours)} patients; name one, such as {ours[0]}")
    file = _ours(ours[0])["sct"] if ours else path
    notes = read_notes(file)
    volume = _read_hu(file, notes, constant=bool(notes))
    _filled(volume.data, AIR_HU, file)
    beside = list(_ours(file.parent).values()) if file in _ours(file.parent).values() else []
    name = file.resolve().parent.name if beside else volume_stem(file) or file.resolve().name
    return Estimate(name, volume, _findings(notes), [file, *beside], notes.get("source", []))


def _filled(values: np.ndarray, fill: float, path: Path, mask: np.ndarray | None = None) -> np.ndarray:
    invalid = ~np.isfinite(values)
    if invalid.any():
        values[invalid] = fill
        count_invalid(str(path), f"have no finite value and are taken as {fill:g} HU", invalid, mask)
    return values


def _ours(folder: Path) -> dict[str, Path]:
    """The volumes of a prediction in a folder, by stem; none unless its estimate is there."""
    found = {stem: path for path, stem in _volumes(folder).items()} if folder.is_dir() else {}
    return {stem: path for stem, path in found.items() if stem in _STEMS.values()} if "sct" in found else {}


def _volumes(folder: Path) -> dict[Path, str]:
    return {path: stem.lower() for path in sorted(folder.iterdir()) if (stem := volume_stem(path))}
