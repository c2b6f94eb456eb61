"""How a row of the breadth benchmark is declared. The other modules here each hold one table's rows."""

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

TABLES = ("mixtures", "sct", "files", "inverse", "levy")


class Command(NamedTuple):
    """A program to run as a process of its own, so that its start-up counts."""

    words: Sequence[object]


class Job(NamedTuple):
    input: str
    """A few words for the table, such as `256², 8 coils`."""
    ours: Callable[[], Any] | Command
    peer: Callable[[], Any] | Command | None = None
    """The same work, to the same accuracy."""


class Feature(NamedTuple):
    label: str
    covers: Sequence[str]
    """The public names, less `jaxsct.`, and the commands, with `jaxsct `, that this row times."""
    peer: str
    job: Callable[[bool, Path], Job]
    """From whether the input is the large one, and a folder that the table's jobs share."""


def features(table: str) -> list[Feature]:
    return importlib.import_module(f"benchmarks.breadth.{table}").FEATURES


class Table(list[Feature]):
    def row(self, label: str, *covers: str, peer: str = "") -> Callable[[Callable[..., Job]], Any]:
        """Decorates a function that makes the row's `Job`. It imports the peer itself."""

        def add(job: Callable[..., Job]) -> Callable[..., Job]:
            self.append(Feature(label, covers, peer, job))
            return job

        return add
