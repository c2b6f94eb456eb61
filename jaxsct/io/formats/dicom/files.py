"""Finding DICOM files. Scanners name them freely, so their first bytes decide."""

from collections.abc import Collection, Iterator
from pathlib import Path

_SUFFIXES = (".dcm", ".dicom", ".ima")


def is_dicom(path: Path) -> bool:
    if path.name.startswith(".") or not path.is_file():
        return False
    if path.suffix.lower() in _SUFFIXES:
        return True
    with path.open("rb") as stream:
        start = stream.read(132)
    # Some planning systems leave out the preamble, and begin with a tag of group 8.
    return start[128:] == b"DICM" or start[:4] in (b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0")


def dicom_files(folder: Path, skip: Collection[Path] = ()) -> Iterator[Path]:
    """Those in a folder and below it, but for hidden ones."""
    for path in sorted(folder.iterdir()):
        if path in skip or path.name.startswith("."):
            continue
        if path.is_dir():
            yield from dicom_files(path, skip)
        elif is_dicom(path):
            yield path


def named_ct(path: Path) -> bool:
    """Whether a file or folder is the CT by its name, so that reading an MR must not open it."""
    return path.name.lower().partition(".")[0] == "ct"
