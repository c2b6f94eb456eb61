"""Which files make up each patient of a folder."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from jaxsct.core.errors import InputError, warn
from jaxsct.io.formats.dicom.files import dicom_files, is_dicom
from jaxsct.io.formats.dicom.roles import same_patient, sort_series
from jaxsct.io.formats.header import Among
from jaxsct.io.formats.volumes import volume_stem

Roles = tuple[tuple[str, Path], ...]
"""Volumes, each with its role: `ct`, `mask`, `pet`, `transform` or the name of an MR channel."""
_NOT_PATIENTS = ("overview", "overviews", "__macosx", "__pycache__", "@eadir", "lost+found")


@dataclass(frozen=True)
class PatientFiles:
    name: str
    volumes: Roles
    folder: Path | None = None
    """Where to look for DICOM series, by their headers, for the roles that no name fills."""
    homes: frozenset[Path] = frozenset()
    """For a manifest: the folders that directly hold this patient's volumes, and no one else's."""
    loose: tuple[Path, ...] = ()
    """Where a folder was sorted by its headers: this patient's MR images and structure sets."""

    def find(self, role: str) -> Path | None:
        paths = [path for each, path in self._candidates(role[:2]) if each == role]
        if len(paths) > 1:
            raise InputError(
                f"patient {self.name}: {paths[0]} and {paths[1]} are both {role}; keep one, or use a manifest"
            )
        if paths and not paths[0].exists():
            raise InputError(f"patient {self.name}: {paths[0]} does not exist")
        return paths[0] if paths else None

    @property
    def among(self) -> Among:
        return Among(self.folder, tuple(path for _, path in self.volumes), self.homes, self.loose)

    @property
    def mr_names(self) -> list[str]:
        return sorted({role for role, _ in self._candidates("mr")}, key=natural_order)

    def _candidates(self, prefix: str) -> Roles:
        named = tuple(each for each in self.volumes if each[0].startswith(prefix))
        if named or self.folder is None or prefix not in ("mr", "ct"):
            return named
        known = {path for role, path in self.volumes if role != "pet"}  # which may hold a whole PET/CT
        if loose := list(dicom_files(self.folder, skip=known)):
            return sort_series(self.folder, loose, prefix)
        return ()


def find_patients(path: Path) -> list[PatientFiles]:
    """The patients in a cohort's folder, or the one patient whose folder or MR this is."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return [_lone_mr(path)]
    alone = PatientFiles(path.resolve().name, _named_volumes(path), path)
    if _is_one_patient(path, alone.volumes):
        return [alone]
    patients = _patients_below(path)
    if not patients and not alone.volumes:
        raise InputError(f"{path} holds no patient: expected folders with mr*, ct.* and mask.* volumes")
    return _distinct_names(path, patients) or [alone]


def role_of(name: str) -> str | None:
    name = unicodedata.normalize("NFC", name).lower()
    return name if name in ("ct", "mask", "pet") or name.startswith("mr") else None


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts echo 2 before echo 10."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"(\d+)|(\D+)", name)]


def _lone_mr(path: Path) -> PatientFiles:
    """`anna.nii.gz` and `anna/mr_t1.nii.gz` are both the MR of a patient named anna."""
    stem = volume_stem(path)
    role = role_of(stem) if stem else "mr"
    name = stem if stem and not role else path.resolve().parent.name
    return PatientFiles(name, ((role or "mr", path),))


def _named_volumes(folder: Path) -> Roles:
    """Files and DICOM folders whose names give their role."""
    stems = ((path.name if path.is_dir() else volume_stem(path), path) for path in sorted(folder.iterdir()))
    stems = (("mask" if path.name.lower() == "mask.dcm" else stem, path) for stem, path in stems)
    named = ((role, path) for stem, path in stems if stem and (role := role_of(stem)))
    return tuple(
        (role, path)
        for role, path in named
        if not path.is_dir() or (not _named_volumes(path) and any(dicom_files(path)))
    )


def _is_one_patient(folder: Path, named: Roles) -> bool:
    """Folders of DICOM are either one patient's series or several patients, and only headers can tell."""
    if any(role.startswith("mr") and not path.is_dir() for role, path in named):
        return True
    if {"ct", "mr"} <= {role[:2] for role, _ in named} or any(map(is_dicom, folder.iterdir())):
        return True
    children = _subfolders(folder)
    if any(_named_volumes(child) for child in children) or not any(dicom_files(folder)):
        return False
    return (bool(named) or len(children) > 1) and same_patient(children)


def _patients_below(folder: Path) -> list[PatientFiles]:
    """Looks deeper where a folder only groups patients, as SynthRAD's `Task1/brain` does."""
    patients, groups = [], []
    for child in _subfolders(folder):
        named = _named_volumes(child)
        if named or any(dicom_files(child)):
            patients.append(PatientFiles(child.name, named, child))
        elif any(map(volume_stem, child.iterdir())):
            warn(f"{child} is skipped: none of its volumes is named mr*, ct or mask")
        elif below := _patients_below(child):
            patients += below
            groups.append(child.name)
    if len(groups) > 1 and len(patients) > len(groups):
        warn(f"{folder}: taking {', '.join(groups)} together")
    return patients


def _distinct_names(root: Path, patients: list[PatientFiles]) -> list[PatientFiles]:
    """Where folders share a name, as in `anna/visit1` and `bo/visit1`, their whole paths name them."""
    if max(Counter(patient.name for patient in patients).values(), default=1) == 1:
        return patients
    return [replace(each, name="_".join((each.folder or root).relative_to(root).parts)) for each in patients]


def _subfolders(folder: Path) -> list[Path]:
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return [path for path in visible if path.name.lower() not in _NOT_PATIENTS and path.is_dir()]
