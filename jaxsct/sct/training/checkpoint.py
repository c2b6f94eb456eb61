"""What an unfinished fit has done so far, so that it can go on after an interruption."""

import hashlib
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, Protocol, TypeVar

import jax
import numpy as np

from jaxsct.core.cluster import gather
from jaxsct.core.loop import Result

_Tree = TypeVar("_Tree")


class Checkpoint(Protocol):
    """Where an unfinished fit is kept. The fingerprint tells one cohort and settings from any other."""

    def load(self, fingerprint: str) -> dict[str, np.ndarray]: ...
    def save(self, arrays: dict[str, np.ndarray], fingerprint: str) -> None: ...


class Checkpointer:
    """Each stage's state, and no result. Of several processes, only the first touches the checkpoint."""

    def __init__(self, checkpoint: Checkpoint | None, settings: object, digests: Sequence[bytes]) -> None:
        plan = f"{version('jaxsct')} {settings}".encode()
        self.fingerprint = hashlib.sha256(plan + b"".join(digests)).hexdigest()
        self._checkpoint = checkpoint if jax.process_index() == 0 else None
        saved = self._checkpoint.load(self.fingerprint) if self._checkpoint else {}
        names, *arrays = gather({jax.process_index(): [np.array(list(saved), str), *saved.values()]})[0]
        self._arrays = dict(zip(names.tolist(), arrays, strict=True))

    def restore(self, stage: str, like: _Tree) -> Result[_Tree] | None:
        """The stage's result so far. Its value has the structure of `like`."""
        leaf: Any = 0
        structure = jax.tree.structure(Result(like, leaf, leaf, leaf))
        if f"{stage} 0" not in self._arrays:
            return None
        leaves = [self._arrays[f"{stage} {index}"] for index in range(structure.num_leaves)]
        return jax.tree.unflatten(structure, jax.device_put(leaves))

    def remember(self, stage: str, work: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """The arrays of a stage that is done in one piece. They are saved with the next `record`."""
        if f"{stage} 0" not in self._arrays:
            self._arrays |= {
                f"{stage} {index}": np.asarray(each, order="C") for index, each in enumerate(work())
            }
        count = sum(name.rpartition(" ")[0] == stage for name in self._arrays)
        return [self._arrays[f"{stage} {index}"] for index in range(count)]

    def record(self, stage: str, result: Result) -> None:
        if self._checkpoint is not None:
            for index, leaf in enumerate(jax.tree.leaves(result)):
                self._arrays[f"{stage} {index}"] = np.asarray(leaf, order="C")
            self._checkpoint.save(self._arrays, self.fingerprint)
