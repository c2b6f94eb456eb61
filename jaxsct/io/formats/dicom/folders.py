"""The folder of an exported series, which is replaced whole and so may hold nothing else."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_folder, check_outputs, locked
from jaxsct.io.formats.dicom.datasets import opened, read_provenance
from jaxsct.io.formats.header import check_same_origin

MANUFACTURER = "jaxsct"
_SLICE = re.compile(r"(sCT|CT|MU)\d+\.dcm")


@contextlib.contextmanager
def series_folder(folder: Path, provenance: Mapping[str, Any] | None) -> Iterator[Path]:
    """`atomic_folder`, checked again while no other run can write there."""
    with locked(folder.parent):
        check_series_folder(folder, provenance)
        with atomic_folder(folder) as partial:
            yield partial


def check_series_folder(folder: Path, provenance: Mapping[str, Any] | None) -> None:
    """It must be new, empty or an earlier export; with a `provenance`, one of the same origin."""
    check_outputs([folder / "sCT0001.dcm"])
    held = sorted(folder.iterdir()) if folder.exists() else []
    held = [path for path in held if path.name != ".DS_Store" and not path.name.startswith("._")]
    for path in held:
        if not _is_exported(path):
            raise InputError(f"{folder} already holds {path.name}; a series needs a new or empty folder")
    slices = [path for path in held if _SLICE.fullmatch(path.name)]
    if slices and provenance is not None:
        check_same_origin(folder, read_provenance(slices[0]), provenance)


def _is_exported(path: Path) -> bool:
    if path.suffix != ".dcm":
        return False
    with opened(path) as image:
        return image.get("Manufacturer") == MANUFACTURER
