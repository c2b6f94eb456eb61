"""Independent solves side by side, on the cores of a CPU and on all local devices."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

import jax
import numpy as np

Task = TypeVar("Task")
Value = TypeVar("Value")

_MOST_ENTRIES_AT_ONCE = 2**23


def side_by_side(
    solve: Callable[[Task], Value],
    tasks: Sequence[Task],
    entries: int,
    *,
    spread: bool = False,
    most_threads: int = 8,
) -> Iterator[Value]:
    """`map(solve, tasks)`, on the caller's device or, with `spread`, each on the next free local one.

    A task takes its own number of steps and may have its own shapes, so under `shard_map` all would wait
    for the slowest. One with few `entries` cannot keep a device busy, and shares it with others.
    """
    # The caller's setting stands for its device. Naming that would make JAX trace every function again.
    devices = [jax.config.values["jax_default_device"]]
    if spread and devices == [None]:
        devices += jax.local_devices()[1:]
    threads = min(os.cpu_count() or 1, most_threads, _MOST_ENTRIES_AT_ONCE // entries)
    places, double = SimpleQueue(), jax.dtypes.canonicalize_dtype(float) == np.float64
    for device in devices * max(1, threads // len(devices)):
        places.put(device)

    def run(task: Task) -> Value:
        device = places.get()
        try:
            with jax.default_device(device), jax.enable_x64(double):  # each thread has its own settings
                return solve(task)
        finally:
            places.put(device)

    with ThreadPoolExecutor(places.qsize()) as pool:
        yield from pool.map(run, tasks)
