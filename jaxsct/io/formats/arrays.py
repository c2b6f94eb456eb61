"""Arrays without geometry: BART's `.cfl` and `.hdr` pair, and NumPy's `.npy`."""

import math
import os
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.io.limits import check_file, reading

MAX_ENTRIES = 2**33
_CFL_TYPE = np.dtype("<c8")
_CFL_AXES = 16


def array_files(path: Path) -> list[Path]:
    """The files that hold an array. As in BART, a pair may be named by either file or without a suffix."""
    if path.suffix.lower() in (".cfl", ".hdr"):
        case = str.upper if path.suffix.isupper() else str.lower
        return [path.with_suffix(case(suffix)) for suffix in (".cfl", ".hdr")]
    pair = [path.with_name(path.name + suffix) for suffix in (".cfl", ".hdr")] if path.name else [path]
    return pair if not path.is_file() and pair[0].is_file() else [path]


def read_array(path: str | os.PathLike[str]) -> np.ndarray:
    """A read-only view of a `.cfl` or `.npy` file, which is read from disk as it is used."""
    files = array_files(Path(path))
    for file in files:
        check_file(file)
    if len(files) == 1 and files[0].suffix.lower() != ".npy":
        raise InputError(f"{path} is neither a .cfl nor a .npy file")
    with reading(files[0]):
        array = _read_cfl(*files) if len(files) == 2 else np.lib.format.open_memmap(files[0], "r")
    check_entries(files[0], array.shape)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{path} holds {array.dtype}, not numbers")
    return np.asarray(array)


def write_array(path: str | os.PathLike[str], array: np.ndarray) -> None:
    """Write `.npy`, or `.cfl` with its `.hdr`."""
    path = Path(path)
    if path.suffix.lower() == ".npy":
        with atomic_path(path) as partial, partial.open("wb") as stream:
            np.save(stream, array)
        return
    if path.suffix.lower() != ".cfl":
        raise InputError(f"cannot write {path}: its name must end in .cfl or .npy")
    with atomic_path(array_files(path)[1]) as header, atomic_path(path) as values:
        np.ascontiguousarray(array.T, _CFL_TYPE).tofile(values)
        sizes = array.shape + (1,) * (_CFL_AXES - array.ndim)
        header.write_text(f"# Dimensions\n{' '.join(map(str, sizes))}\n")


def check_entries(path: Path, shape: tuple[int, ...]) -> None:
    if min(shape, default=0) < 1 or math.prod(shape) > MAX_ENTRIES:
        raise InputError(f"{path} claims the shape {shape}; an array may have 1 to {MAX_ENTRIES:,} entries")


def _read_cfl(values: Path, header: Path) -> np.ndarray:
    """Without the trailing axes of length 1."""
    lines = [line.strip() for line in header.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    after = lines[lines.index("# Dimensions") + 1 :] if "# Dimensions" in lines else lines
    words = next((line for line in after if not line.startswith("#")), "").split()
    if not words or not all(word.isdecimal() for word in words):
        raise InputError(f"{header} is not a BART header: it has no line of dimensions")
    shape = tuple(map(int, words))
    check_entries(header, shape)
    expected, found = math.prod(shape) * _CFL_TYPE.itemsize, values.stat().st_size
    if found != expected:
        raise InputError(
            f"{values} has {found:,} bytes, but the dimensions in {header.name} need {expected:,}"
        )
    used = max((axis for axis, size in enumerate(shape) if size > 1), default=0) + 1
    return np.memmap(values, _CFL_TYPE, "r", shape=shape[:used], order="F")
