"""Loading the next thing while the caller works on this one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")
Loaded = TypeVar("Loaded")


def one_ahead(load: Callable[[Key], Loaded], keys: Iterable[Key]) -> Iterator[Future[Loaded]]:
    """`load` of each key in turn, from one thread. A failure is raised by its own `result()` alone."""
    with ThreadPoolExecutor(1) as loader:
        waiting: list[Future[Loaded]] = []
        for key in keys:
            waiting.append(loader.submit(load, key))
            if len(waiting) > 1:
                yield waiting.pop(0)
        yield from waiting
