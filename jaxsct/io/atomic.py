"""Writing one file so that a killed process leaves no part of it."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden path to write to, with the same suffixes, that becomes `path` when the block succeeds.

    What a killed process left behind while it wrote the same path is removed.
    """
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    for stale in final.parent.glob(f".partial-*-{glob.escape(final.name)}"):
        if re.fullmatch(rf"(\.partial-\d+-)+{re.escape(final.name)}", stale.name) and stale.is_file():
            stale.unlink(missing_ok=True)
    partial = final.with_name(f".partial-{os.getpid()}-{final.name}")
    try:
        with writing(final):
            yield partial
            partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the output, not its hidden stand-in, when the disk is full."""
    try:
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        raise OSError(f"cannot write {path}: {cause.strerror or cause}") from cause
