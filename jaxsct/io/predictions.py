"""A folder of synthetic CTs: those of jaxsct, with their uncertainty, or another tool's."""

import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.core.workers import in_threads
from jaxsct.io.atomic import atomic_path
from jaxsct.io.cohort.patients import count_invalid, lacks_air, read_scalar, to_grid
from jaxsct.io.formats.dicom.files import dicom_files, is_dicom
from jaxsct.io.formats.volumes import volume_stem, write_volume
from jaxsct.io.limits import reading
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.grids import Grid, Volume

Format = Literal["nifti", "metaimage"]
_SUFFIXES = {"nifti": ".nii.gz", "metaimage": ".mha"}
_STEMS = {
    "estimate": "sct",
    "sd": "sct_sd",
    "lower": "sct_lower",
    "upper": "sct_upper",
    "probabilities": "sct_probabilities",
}
_NOTES = "sct.json"


def prediction_files(
    folder: str | os.PathLike[str], name: str, *, format: Format = "nifti", probabilities: bool = False
) -> list[Path]:
    """The files that `write_prediction` writes for the patient of this name."""
    stems = [stem for field, stem in _STEMS.items() if probabilities or field != "probabilities"]
    return [*(Path(folder, name, stem + _SUFFIXES[format]) for stem in stems), Path(folder, name, _NOTES)]


def write_prediction(
    folder: str | os.PathLike[str],
    synthetic: SyntheticCT,
    *,
    format: Format = "nifti",
    kvp: float | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write `folder/<patient>/sct*` in place of any earlier prediction, and return the estimate's path.

    `sct.json` keeps the flags, the MR's frame, the training CTs' `kvp` and the model's `settings`. The
    estimate is removed first and appears last, so that the files beside an estimate always belong to it.
    """
    home = Path(folder, synthetic.name)
    for stem in _STEMS.values():
        for suffix in _SUFFIXES.values():
            (home / (stem + suffix)).unlink(missing_ok=True)

    def write(path: Path, data: np.ndarray | None) -> None:
        if data is not None:
            values, affine = np.asarray(data, np.float32), np.asarray(synthetic.affine)
            write_volume(path, Volume(values, affine, kvp, synthetic.frame))

    paths = {field: home / (stem + _SUFFIXES[format]) for field, stem in _STEMS.items()}
    with atomic_path(paths["estimate"]) as partial:
        targets = paths | {"estimate": partial}
        in_threads(write, targets.values(), [getattr(synthetic, field) for field in targets])
        notes = {"flags": list(synthetic.flags), "kvp": kvp, "frame": synthetic.frame}
        notes["settings"] = dict(settings or {})
        with atomic_path(home / _NOTES) as text:
            text.write_text(json.dumps(notes, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return paths["estimate"]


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
            word = re.compile(rf"(?<![^\W_]){re.escape(lower)}(?![^\W_])")
            found = [path for path, stem in volumes().items() if lower in stem and word.search(stem)]
        if len(found) != 1:
            cause = (
                f"{found[0]} and {found[1]} could both be it" if found else f"expected {home / 'sct.nii.gz'}"
            )
            raise InputError(f"cannot find the synthetic CT of patient {name}: {cause}")
        return found[0]

    return find


def _estimates(home: Path) -> list[Path]:
    """An interrupted prediction can leave its SD or a bound alone in the folder, and that is no estimate."""
    volumes = _volumes(home)
    ours = [path for path, stem in volumes.items() if stem == "sct"]
    others = [path for path, stem in volumes.items() if stem not in _STEMS.values()]
    return ours or others or ([home] if any(dicom_files(home)) else [])


def read_notes(estimate: Path) -> dict[str, Any]:
    """The `flags`, `kvp`, `frame` and `settings` beside an estimate's file. Empty for another tool's."""
    path = estimate.parent / _NOTES
    if volume_stem(estimate) != "sct" or not path.exists():
        return {}
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def read_prediction(folder: str | os.PathLike[str], patient: Patient) -> SyntheticCT:
    """A patient's synthetic CT on the patient's grid, with whatever uncertainty lies beside it."""
    return read_found(prediction_finder(folder)(patient.name), patient)


def read_found(path: Path, patient: Patient) -> SyntheticCT:
    """`read_prediction` of what `prediction_finder` gave."""
    grid = Grid(patient.mr.shape[:3], patient.affine)
    beside = _ours(path.parent) if (volume_stem(path) or "").lower() == "sct" else {}

    def read(path: Path | None, outside: float) -> np.ndarray | None:
        return (
            None
            if path is None
            else _filled(to_grid(read_scalar(path), grid, path), outside, path, patient.mask)
        )

    paths = path, beside.get("sct_sd"), beside.get("sct_lower"), beside.get("sct_upper")
    estimate, sd, lower, upper = in_threads(read, paths, (AIR_HU, 0.0, AIR_HU, AIR_HU))
    assert estimate is not None
    notes = read_notes(path)
    if not notes and lacks_air(estimate):  # not refused: water everywhere is a baseline that people score
        warn(f"{path} has no air near -1000, so it may not be in HU")
    flags = tuple(notes.get("flags", ()))
    return SyntheticCT(patient.name, patient.affine, estimate, sd, lower, upper, flags=flags)


class Estimate(NamedTuple):
    name: str
    volume: Volume
    flags: tuple[str, ...]
    files: list[Path]
    """All that belong to the prediction."""


def read_estimate(path: Path) -> Estimate:
    """The synthetic CT in a patient's folder, in a folder of one patient's prediction, or in any volume."""
    ours = [] if not path.is_dir() else [home for home in (path, *sorted(path.iterdir())) if _ours(home)]
    if len(ours) > 1 and path not in ours:
        raise InputError(f"{path} holds {len(ours)} patients; name one, such as {ours[0]}")
    file = _ours(ours[0])["sct"] if ours else path
    volume, notes = read_scalar(file), read_notes(file)
    hu = volume.data.astype(np.float32, copy=False)
    if not notes and lacks_air(hu):
        raise InputError(f"{file} is not in HU: it has no air near -1000")
    kvp, frame = notes.get("kvp") or volume.kvp, notes.get("frame") or volume.frame
    volume = Volume(_filled(hu, AIR_HU, file), volume.affine, kvp, frame)
    beside = list(_ours(file.parent).values()) if file in _ours(file.parent).values() else []
    name = file.resolve().parent.name if beside else volume_stem(file) or file.resolve().name
    return Estimate(name, volume, tuple(notes.get("flags", ())), [file, *beside])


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
