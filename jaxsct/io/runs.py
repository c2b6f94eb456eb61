"""Telling whether a run would replace another's work.

A run is a set of digests, one for each thing that its outputs hold. It may replace the outputs of any run
that is a part of it, so a second run can add a patient or a table, but not drop or change one.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.io.cohort.lazy import Cohort
from jaxsct.io.digests import digest
from jaxsct.io.formats.dicom.files import dicom_files

Run = set[str]
_RECORD = ".jaxsct-run"
_SAMPLED_BYTES = 2**15
_DETACHED_VOXELS = ".raw", ".zraw", ".img"


def check_run(outputs: Iterable[Path], earlier: Run, run: Run) -> None:
    """Refuse to replace outputs, unless all of the `earlier` run that wrote them is part of this one."""
    for path in outputs:
        if path.exists() and path.stat().st_size and not (earlier and earlier <= run):
            raise InputError(f"{path} is the work of another run; choose another output, or use --overwrite")


def read_run(folder: Path) -> Run:
    """Empty if the folder has no record of one."""
    record = folder / _RECORD
    return set(record.read_text(errors="replace").split()) if record.is_file() else set()


def write_run(folder: Path, run: Run) -> None:
    """Call this just before the outputs are written, so that a run which is killed can be repeated."""
    with atomic_path(folder / _RECORD) as partial:
        partial.write_text("\n".join(sorted(run)))


def patient_digests(cohort: Cohort) -> dict[str, str]:
    """By their names, which do not enter the digests."""
    found = {}
    for patient in cohort.patients:
        digests = [(role, file_digest(path)) for role, path in patient.volumes]
        if patient.folder and not {"mr", "ct"} <= {role[:2] for role, _ in patient.volumes}:
            digests += sorted(map(_sampled, dicom_files(patient.folder)))  # known only by their headers
        found[patient.name] = digest(cohort.ct_offset, digests)
    return found


def file_digest(path: str | os.PathLike[str] | None) -> str | None:
    """Of the size, the middle and the end of a file, or of each in a folder. All would take too long."""
    if path is None:
        return None
    path = Path(path)
    files = path.rglob("[!.]*") if path.is_dir() else [path, *map(path.with_suffix, _DETACHED_VOXELS)]
    return digest(sorted(_sampled(file) for file in files if file.is_file()))


def _sampled(path: Path) -> tuple[int, str]:
    size, total = path.stat().st_size, hashlib.sha256()
    if os.access(path, os.R_OK):  # or else the reader names the fault, and goes on to the next patient
        with path.open("rb") as file:
            for start in (size - _SAMPLED_BYTES) // 2, size - _SAMPLED_BYTES:
                file.seek(max(start, 0))
                total.update(file.read(_SAMPLED_BYTES))
    return size, total.hexdigest()
