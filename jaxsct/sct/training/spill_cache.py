"""Keeping a cohort's arrays within a memory budget: what does not fit waits on disk."""

import mmap
import tempfile
import weakref
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

DEFAULT_BUDGET_BYTES = 250_000_000
_PIECE_BYTES = 2**20
_Tree = TypeVar("_Tree")


class SpillCache:
    """Its file has no name, so no other user can read it, and it goes even if the process is killed."""

    def __init__(self, budget_bytes: int = DEFAULT_BUDGET_BYTES) -> None:
        self._free_bytes = budget_bytes
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, tree: _Tree) -> Callable[[], _Tree]:
        """Keep a pytree of NumPy arrays, and return the function that fetches it.

        What is fetched from disk is mapped and not copied, so it costs only the pages that are then read.
        """
        leaves, structure = jax.tree.flatten(tree)
        if (size := sum(leaf.nbytes for leaf in leaves)) <= self._free_bytes:
            self._free_bytes -= size
            return lambda: tree
        places = [(leaf.shape, leaf.dtype, self._append(leaf)) for leaf in leaves]
        self._file.write(b"\0")  # so that the file does not end in a hole
        self._file.flush()
        start, end = places[0][2], self._file.tell()

        def fetch() -> _Tree:
            pages = mmap.mmap(self._file.fileno(), end - start, access=mmap.ACCESS_READ, offset=start)
            return structure.unflatten(
                np.ndarray(shape, dtype, pages, at - start) for shape, dtype, at in places
            )

        return fetch

    def _append(self, array: np.ndarray) -> int:
        """Gives where the array begins. Stretches of zeros, such as padding, become holes in the file."""
        start = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
        raw = array.ravel().view(np.uint8)
        for piece in np.split(raw, range(_PIECE_BYTES, len(raw), _PIECE_BYTES)):
            if piece.max(initial=0):
                self._file.write(piece.data)
            else:
                self._file.seek(len(piece), 1)
        return start
