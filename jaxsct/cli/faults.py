"""Faults of the machine: telling them from bugs, and mending those that can be mended."""

import contextlib
import glob
import re
import sys
from pathlib import Path

from jaxsct.core.errors import InputError, NumericalError

CACHE_WARNING = r"Error (?:reading|writing) persistent compilation cache entry for '([^']+)'"
_NO_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED|out of memory|(failed to|cannot|unable to) allocate|bad_alloc"
    r"|can't start new thread|failed to map segment",
    re.IGNORECASE,
)
"""How XLA, ITK, Python's threads and the loader of libraries each say it."""


def explain(error: Exception) -> str | None:
    """The line to print in place of a traceback, or None for a bug."""
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        detail = str(error).strip().rpartition("\n")[2][:200]
        advice = "close other programs, or use larger voxels or a machine with more memory"
        return f"out of memory{f' ({detail})' if detail else ''}; {advice}"
    return str(error) if isinstance(error, InputError | NumericalError | OSError) else None


def heal_cache(warning: str) -> bool:
    """Whether JAX warns of a damaged or half-written compiled program, which is then removed.

    JAX compiles the program again, but never replaces an entry. It names only the function, so that
    function's other entries go too.
    """
    if not (found := re.match(CACHE_WARNING, warning)):
        return False
    with contextlib.suppress(OSError):
        for entry in Path(sys.modules["jax"].config.jax_compilation_cache_dir).glob(
            f"{glob.escape(found[1])}-*"
        ):
            entry.unlink(missing_ok=True)
    return True
