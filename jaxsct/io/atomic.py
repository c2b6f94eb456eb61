"""Writing files so that a killed process leaves no partial file, and no input is ever replaced."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxsct.core.errors import InputError


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden path to write to, with the same suffixes, that becomes `path` when the block succeeds.

    What a killed process left behind while it wrote the same path is removed.
    """
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    for stale in final.parent.glob(f".partial-*-{glob.escape(final.name)}"):
        if re.fullmatch(rf"(\.partial-\d+-)+{re.escape(final.name)}", stale.name):
            _remove(stale)
    partial = final.with_name(f".partial-{os.getpid()}-{final.name}")
    try:
        with writing(final):
            yield partial
            partial.replace(final)
    finally:
        _remove(partial)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which takes the place of `path` and all in it when the block succeeds."""
    with atomic_path(path) as partial:
        partial.mkdir()
        yield partial
        if path.exists():  # moved aside first, so that it is never half deleted under its own name
            _remove(path.replace(partial.with_name(f".partial-0-{path.name}")))


@contextlib.contextmanager
def atomic_files(folder: Path, main: str, replaced: Iterable[Path]) -> Iterator[Path]:
    """A hidden folder to fill, whose files take the place of `replaced` in `folder` when the block succeeds.

    The earlier `main` file must be the first of `replaced`, and the new one appears last, so the files
    beside it always belong to it. The caller holds the folder's lock.
    """
    partial = folder / ".partial-files"
    _remove(partial)
    try:
        with writing(folder):
            partial.mkdir()
            yield partial
            for path in replaced:
                path.unlink(missing_ok=True)
            for path in sorted(partial.iterdir(), key=lambda path: path.name == main):
                path.replace(folder / path.name)
    finally:
        _remove(partial)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder, and keep other runs waiting while this one looks at what is there and replaces it."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        with contextlib.suppress(ImportError, OSError):  # Windows and some network drives have no such locks
            import fcntl

            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the output, not its hidden stand-in, when the disk is full."""
    try:
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        raise OSError(f"cannot write {path}: {cause.strerror or cause}") from cause


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before long work starts, output files that cannot be written or that are inputs."""
    protected = {_identity(path) for path in inputs if path.exists()}
    for output in outputs:
        if output.is_dir():
            raise InputError(f"{output} is a folder; the output must be a file")
        if output.exists() and _identity(output) in protected:
            raise InputError(f"{output} is an input and would be overwritten; choose another output")
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise InputError(f"cannot write {output}: {folder} is a file, not a folder")
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {output}: no permission to write in {folder}")


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name of one file: links, relative paths and changes of case."""
    status = path.stat()
    return status.st_dev, status.st_ino
