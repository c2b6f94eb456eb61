"""The folder that `jaxsct prepare` writes for a patient, with a record of how it was made."""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.core.workers import in_threads
from jaxsct.io.atomic import atomic_folder, check_outputs
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.digests import share_a_scan
from jaxsct.io.formats.volumes import Volume, write_volume
from jaxsct.io.limits import reading
from jaxsct.sct.patient import Patient

RECORD = "prepare.json"
CORRECTED_MR = "n4"


def read_record(folder: Path) -> dict[str, Any]:
    """Empty for a folder that was not prepared."""
    if not (folder / RECORD).exists():
        return {}
    with reading(folder / RECORD):
        return dict(json.loads((folder / RECORD).read_bytes()))


def fingerprints(patients: Iterable[PatientFiles]) -> Iterator[str]:
    """Each changes when an input does, without reading one. A header's data or other slices lie beside it."""

    @functools.lru_cache(maxsize=1)  # a manifest's patients may all share one folder
    def states(folders: frozenset[Path], trees: frozenset[Path]) -> list[tuple[str, int, int]]:
        found = {path for folder in folders for path in folder.glob("*")}
        found |= {path for tree in trees for path in tree.rglob("*")}
        statuses = ((path.name, path.stat()) for path in sorted(found) if path.is_file())
        return [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]

    for files in patients:
        folders = frozenset(path if path.is_dir() else path.parent for _, path in files.volumes)
        below = [files.folder] if files.folder else [path for _, path in files.volumes]
        roles = [(role, path.name) for role, path in files.volumes]
        listed = ascii([roles, states(folders, frozenset(filter(Path.is_dir, below)))])
        yield hashlib.sha256(listed.encode()).hexdigest()


def check_replaceable(folders: Iterable[Path], inputs: Iterable[Path]) -> None:
    """A patient's folder is replaced whole, so it may hold only what an earlier run wrote, unchanged."""
    protected = {each for path in map(Path.resolve, inputs) for each in (path, *path.parents)}
    for folder in folders:
        check_outputs([folder / RECORD])
        if folder.exists():
            if folder.resolve() in protected:
                raise InputError(f"{folder} holds inputs and would be overwritten; choose another output")
            _check_unchanged(folder)


def _check_unchanged(folder: Path) -> None:
    written = read_record(folder).get("files", {})
    for path in folder.iterdir():
        ignored = path.name in (RECORD, ".DS_Store") or path.name.startswith("._")
        if not ignored and (path.name not in written or written[path.name] != _digest(path)):
            raise InputError(
                f"{path} is not as prepare wrote it, and would be lost; move it, or choose another output"
            )


def check_same_patient(folder: Path, source: Mapping[str, Any], scans: list[str]) -> None:
    """Refuse to replace a prepared patient unless one of the MR's channels is as it was."""
    record = read_record(folder)
    same = (
        share_a_scan(record.get("scans", ()), scans)
        or record.get("source", {}).get("inputs") == source["inputs"]
    )
    if record and not same:
        raise InputError(f"{folder} was prepared from another MR; choose another output, or use --overwrite")


def is_complete(folder: Path, source: Mapping[str, Any]) -> bool:
    """Whether an earlier run made the folder from the same inputs and settings."""
    record = read_record(folder)
    return record.get("source") == source and all((folder / name).exists() for name in record["files"])


def write_prepared(folder: Path, patient: Patient, record: Mapping[str, Any], picture: Path) -> None:
    """The folder appears with all its files or not at all, and the `picture` of the earlier one goes."""
    provenance = {"map": CORRECTED_MR} if patient.bias_corrected else {}  # so that a copy is still known
    volumes = {
        name: Volume(patient.mr[..., index], patient.affine, frame=patient.frame, provenance=provenance)
        for index, name in enumerate(patient.channels)
    }
    if patient.mask is not None:
        volumes["mask"] = Volume(patient.mask, patient.affine)
    if patient.ct is not None:
        volumes["ct"] = Volume(
            np.rint(patient.ct).astype(np.int16), patient.affine, patient.kvp, patient.frame
        )
    with atomic_folder(folder) as partial:

        def write(name: str) -> tuple[str, str]:
            path = partial / f"{name}.nii.gz"
            write_volume(path, volumes[name])
            return path.name, _digest(path)

        files = dict(sorted(in_threads(write, volumes)))
        (partial / RECORD).write_text(json.dumps({**record, "files": files}, indent=2) + "\n")
        picture.unlink(missing_ok=True)


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
