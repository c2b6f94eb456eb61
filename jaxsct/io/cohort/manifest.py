"""A CSV that lists each patient's files, for a cohort in any layout."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.io.cohort.layout import PatientFiles, role_of
from jaxsct.io.tables.spreadsheets import Row, readings

_NAME = re.compile(r"(patient|subject|case)?_?(id|name)?|mrn")
_ABSENT = ("", "-", "na", "n/a", "none", "null", "nan")


def read_manifest(path: Path) -> list[PatientFiles]:
    """A row for each patient, under the columns `patient`, `ct`, `mask` and one `mr*` for each channel."""
    header, rows = _table(path)
    roles = [_role(title) for title in header.cells]
    for role in set(roles) - {None, "patient"}:
        if roles.count(role) > 1:
            raise InputError(f"{path}, line {header.line}: two columns are named {role}")
    _check_other_columns(path, header, rows[0])
    patients = [_patient(path, row, roles) for row in rows if row.cells != header.cells]
    lines = {}
    for row, patient in zip((row for row in rows if row.cells != header.cells), patients, strict=True):
        if (first := lines.setdefault(patient.name.casefold(), row.line)) != row.line:
            raise InputError(f"{path}: lines {first} and {row.line} are both patient {patient.name}")
    return _with_homes(patients, path)


def _with_homes(patients: list[PatientFiles], manifest: Path) -> list[PatientFiles]:
    above = ({folder for _, path in each.volumes for folder in path.parents} for each in patients)
    holders = Counter(itertools.chain(manifest.parents, *above))
    return [
        replace(each, homes=frozenset(path.parent for _, path in each.volumes if holders[path.parent] == 1))
        for each in patients
    ]


def _table(path: Path) -> tuple[Row, list[Row]]:
    for rows in readings(path):
        for index, row in enumerate(rows[:-1]):
            roles = {_role(cell) for cell in row.cells}
            if "patient" in roles and any(role and role.startswith("mr") for role in roles):
                return row, rows[index + 1 :]
    raise InputError(f"{path} is no manifest: it needs a header such as patient,mr_t1,ct,mask and rows below")


def _role(title: str) -> str | None:
    word = re.sub(r"[\s_-]+", "_", title.lower().strip("# "))
    word = re.sub(r"_(path|file|filename|folder)$", "", word)
    if word and _NAME.fullmatch(word):
        return "patient"
    if word == "transform":
        return word
    return role_of(word) if re.fullmatch(r"[\w.+]+", word) else None


def _check_other_columns(path: Path, header: Row, row: Row) -> None:
    """Notes are ignored, but to ignore a column of images would silently drop a mask or channel."""
    for title, cell in zip(header.cells, row.cells, strict=False):
        if _role(title) is None and re.search(r"\.(nii|gz|hdr|mha|mhd|nrrd|nhdr|dcm)$", cell.lower()):
            raise InputError(
                f"{path}: the column '{title}' lists images, so name it ct, mask or mr_<channel>"
            )


def _patient(path: Path, row: Row, roles: list[str | None]) -> PatientFiles:
    if len(row.cells) > len(roles):
        raise InputError(f"{path}, line {row.line} has {len(row.cells)} cells under {len(roles)} titles")
    cells = list(zip(roles, row.cells, strict=False))
    name = next((cell for role, cell in cells if role == "patient"), "")
    if not name:
        raise InputError(f"{path}, line {row.line} names no patient")
    if name.startswith(".") or re.search(r"[/\\\0-\x1f]", name):
        raise InputError(f"{path}, line {row.line}: {name!r} cannot be the name of a patient's folder")
    volumes = [
        (role, path.parent / Path(cell.replace("\\", "/")).expanduser())
        for role, cell in cells
        if role and role != "patient" and cell.lower() not in _ABSENT
    ]
    return PatientFiles(name, tuple(volumes))
