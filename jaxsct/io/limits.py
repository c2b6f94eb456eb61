"""What is refused of any file, and how a reader's failure becomes one line."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.volumes.grids import MAX_VOXELS


def check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file" if path.is_dir() else f"{path} does not exist")


def check_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if not path.name.lower().endswith(tuple(suffixes)):
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuse a header that claims no voxels or too many, before anything is allocated."""
    if min(shape, default=0) < 1 or math.prod(map(int, shape)) > MAX_VOXELS:
        claim = " x ".join(map(str, shape))
        raise InputError(f"{path} claims {claim} voxels; a volume may have 1 to {MAX_VOXELS:,}")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever a format's library raises: on damaged files that can be anything."""
    try:
        yield
    except (InputError, Warning, MemoryError):
        raise
    except Exception as error:
        lines = [line for line in str(error).strip().splitlines() if not line.startswith(("Reason:", " - "))]
        lines = lines or [type(error).__name__]
        raise InputError(f"cannot read {path}, which may be truncated or damaged: {lines[-1]}") from error
