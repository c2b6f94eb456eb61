"""The one pool of threads. NumPy, JAX and the inflating of files all release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from typing import TypeVar

Task = TypeVar("Task")
Value = TypeVar("Value")

CORES = os.cpu_count() or 1
THREADS = min(CORES, 8)
"""Beyond a few threads, the speed of the memory is the limit."""
_MOST_ENTRIES_AT_ONCE = 2**23


def in_threads(work: Callable[..., Value], *arguments: Iterable) -> list[Value]:
    """`list(map(work, *arguments))`, on every core."""
    with closing(_started(work, zip(*arguments, strict=True), THREADS)) as calls:
        return [call.result() for call in calls]


def in_background(work: Callable[..., Value], *arguments: object) -> Future[Value]:
    """Start one call, and go on with other work."""
    pool = ThreadPoolExecutor(1)
    started = pool.submit(work, *arguments)
    pool.shutdown(wait=False)
    return started


def one_ahead(load: Callable[[Task], Value], tasks: Iterable[Task]) -> Iterator[Future[Value]]:
    """Load the next task while the caller works on this one. Only its own `result()` raises a failure."""
    return _started(load, zip(tasks), threads=1, ahead=1)


def side_by_side(
    solve: Callable[[Task], Value],
    tasks: Sequence[Task],
    entries: int,
    *,
    spread: bool = False,
    most_threads: int = THREADS,
    lazily: bool = False,
) -> Iterator[Value]:
    """`map(solve, tasks)`, on the caller's JAX device or, with `spread`, each on the next free local one.

    A task takes its own number of steps and may have its own shapes, so under `shard_map` all would wait
    for the slowest. One with few `entries` cannot keep a device busy, and shares it with others.
    `lazily`, each thread keeps only one task ahead of the caller.
    """
    import jax  # here, so that files can be read while JAX loads

    # The caller's setting stands for its device. Naming that would make JAX trace every function again.
    devices = [jax.config.values["jax_default_device"]]
    if spread and devices == [None]:
        devices += jax.local_devices()[1:]
    threads = min(CORES, most_threads, _MOST_ENTRIES_AT_ONCE // entries)
    places, double = SimpleQueue(), jax.dtypes.canonicalize_dtype(float) == "float64"
    for device in devices * max(1, threads // len(devices)):
        places.put(device)

    def run(task: Task) -> Value:
        device = places.get()
        try:
            with jax.default_device(device), jax.enable_x64(double):  # each thread has its own settings
                return solve(task)
        finally:
            places.put(device)

    with closing(_started(run, zip(tasks), places.qsize(), places.qsize() if lazily else None)) as calls:
        yield from (call.result() for call in calls)


def _started(
    work: Callable[..., Value], calls: Iterable[tuple], threads: int, ahead: int | None = None
) -> Generator[Future[Value], None, None]:
    """The calls in order, with all of them, or the next `ahead`, under way."""
    pool, waiting = ThreadPoolExecutor(threads), deque()
    try:
        for arguments in calls:
            waiting.append(pool.submit(work, *arguments))
            if ahead is not None and len(waiting) > ahead:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()
    finally:
        for abandoned in waiting:
            abandoned.cancel()
        pool.shutdown()
