"""A CSV that lists each patient's files, for a cohort in any layout."""

import contextlib
import itertools
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from jaxsct.core.errors import InputError, warn
from jaxsct.io.cohort.layout import PatientFiles, role_of
from jaxsct.io.formats.dicom.files import dicom_files, is_dicom
from jaxsct.io.tables.spreadsheets import Row, readings

_CODE = re.compile(r"(patient|subject|participant|case)(_?id)?|id")
_IDENTITY = re.compile(f"{_CODE.pattern}|((patient|subject|case)_?)?name|mrn")
_PSEUDONYM = re.compile(r"^patient$|pseudo|alias|anon(\w*(id|name|code))?$")
_ANY_CODE = re.compile(rf"{_PSEUDONYM.pattern}|^({_CODE.pattern})$|(study_?|_)(id|no)$|code|number|label|key")
_IMAGE_FILE = re.compile(r".*\.(nii|gz|hdr|img|mha|mhd|nrrd|nhdr|dcm|tfm|h5|mat)", re.IGNORECASE)
_DATE = re.compile(r"[\W\d]*|\d+\W\w+\W\d+\b.*|\w+ \d+,? \d{4}.*")
_ABSENT = ("", "-", "na", "n/a", "none", "null", "nan")


def read_manifest(path: Path) -> list[PatientFiles]:
    """A row for each patient, under the columns `patient`, `ct`, `mask` and one `mr*` for each channel."""
    header, rows = _table(path)
    rows = [row for row in rows if row.cells != header.cells]
    roles = _roles(path, header, rows)
    patients = [_patient(path, row, roles) for row in rows]
    lines = {}
    for row, patient in zip(rows, patients, strict=True):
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
            words = list(map(_word, row.cells))
            if any(map(_IDENTITY.fullmatch, words)) and any(_role(word).startswith("mr") for word in words):
                return row, rows[index + 1 :]
    raise InputError(f"{path} is no manifest: it needs a header such as patient,mr_t1,ct,mask and rows below")


def _word(title: str) -> str:
    return re.sub(r"_(path|file|filename|folder)$", "", re.sub(r"[\s_-]+", "_", title.lower().strip("# ")))


def _role(word: str) -> str:
    """What the title says that the column is, or nothing."""
    if word in ("patient", "transform"):
        return word
    return (re.fullmatch(r"[\w.+]+", word) and word != "mrn" and role_of(word)) or ""


def _roles(path: Path, header: Row, rows: list[Row]) -> list[str]:
    """The cells decide between images and notes: to ignore images would drop a mask or a channel."""
    words = list(map(_word, header.cells))
    roles = list(map(_role, words))
    table = [[*row.cells, *[""] * len(words)][: len(words)] for row in rows]
    columns = [
        [row[index] for row in table if row[index].lower() not in _ABSENT] for index in range(len(words))
    ]
    titled = (cell for role, cells in zip(roles, columns, strict=True) if role for cell in cells)
    above = {folder for cell in titled for folder in _located(path, cell).absolute().parents}

    def lists_images(cells: list[str]) -> bool:
        return any(_is_image(_located(path, cell).absolute(), above) for cell in cells)

    for index, cells in enumerate(columns):
        if roles[index].startswith("mr") and not lists_images(cells):
            text = [cell for cell in cells if not _DATE.fullmatch(cell)]
            # A lost folder stays a channel, to be refused by its name.
            if not any(re.search(r"[/\\]", cell) or " " not in header.cells[index] for cell in text):
                roles[index] = ""
            if text and not roles[index]:
                warn(f"{path}: the column '{header.cells[index]}' lists no images, so it is taken as notes")
    others = {index: words[index] for index, role in enumerate(roles) if role in ("", "patient")}
    roles[_naming_column(path, header, others)] = "patient"
    for title, role, cells in zip(header.cells, roles, columns, strict=True):
        if role and roles.count(role) > 1:
            raise InputError(f"{path}, line {header.line}: two columns are named {role}")
        if not role and lists_images(cells):
            raise InputError(
                f"{path}: the column '{title}' lists images or registrations; name it ct, mask, transform or "
                "mr_<channel>, or remove it"
            )
    return roles


def _naming_column(path: Path, header: Row, words: dict[int, str]) -> int:
    """Its text goes into every output, so it is never a name, nor a code beside what may be the pseudonym."""
    rivals = _PSEUDONYM if "patient" in words.values() else _ANY_CODE
    codes = [index for index, word in words.items() if rivals.search(word)]
    if len(codes) != 1 or not _CODE.fullmatch(words[codes[0]]):
        raise InputError(
            f"{path}, line {header.line}: patients' names go into every output, so give the title 'patient' "
            f"to one column of pseudonyms; the titles are {', '.join(header.cells[index] for index in words)}"
        )
    return codes[0]


def _located(manifest: Path, cell: str) -> Path:
    return manifest.parent / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111, "~5 mm" is no home


def _is_image(path: Path, above: set[Path]) -> bool:
    """A folder `above` the listed images is a patient's or a site's."""
    if _IMAGE_FILE.fullmatch(path.name):
        return True
    with contextlib.suppress(OSError, ValueError):  # a note may be no legal name
        if path.is_dir():
            return path.name != ".." and path not in above and any(dicom_files(path))
        return is_dicom(path)
    return False


def _patient(path: Path, row: Row, roles: list[str]) -> PatientFiles:
    if len(row.cells) > len(roles):
        raise InputError(f"{path}, line {row.line} has {len(row.cells)} cells under {len(roles)} titles")
    cells = list(zip(roles, row.cells, strict=False))
    name = next((cell for role, cell in cells if role == "patient"), "")
    if not name:
        raise InputError(f"{path}, line {row.line} names no patient")
    if name.startswith(".") or re.search(r"[/\\\0-\x1f]", name):
        raise InputError(f"{path}, line {row.line}: {name!r} cannot be the name of a patient's folder")
    volumes = [
        (role, _located(path, cell))
        for role, cell in cells
        if role and role != "patient" and cell.lower() not in _ABSENT
    ]
    return PatientFiles(name, tuple(volumes))
