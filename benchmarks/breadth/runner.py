"""Timing each feature in a new process, with nothing compiled."""

import multiprocessing
import os
import resource
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.breadth.features import Command, features
from benchmarks.timing import gigabytes, measure, measure_command

HEADER = "Feature", "Small", "Cold", "Warm", "Large", "Cold", "Warm", "GB", "Peer", "Times faster"


class Measured(NamedTuple):
    input: str
    cold: float
    warm: float
    peak_gb: float
    ratio: float | None


def timed(work: Callable[[], Any] | Command) -> tuple[float, float, float]:
    """The first run, the best later one, and the peak memory of the whole process."""
    if isinstance(work, Command):
        cold, warm = (measure_command(*work.words) for _ in range(2))
        return cold.seconds, warm.seconds, max(cold.peak_gb, warm.peak_gb)
    cold, warm, _ = measure(work, 1)
    if warm < 1:
        warm = min(warm, *measure(work, 2)[:2])
    return cold, warm, gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def run(table: str, index: int, large: bool, folder: Path) -> Measured:
    job = features(table)[index].job(large, folder)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache  # for commands; this process has read its settings
        cold, warm, peak_gb = timed(job.ours)
    return Measured(job.input, cold, warm, peak_gb, job.peer and min(timed(job.peer)[:2]) / warm)


def rows(table: str, words: Sequence[str], sizes: Sequence[str]) -> Iterator[Sequence[object]]:
    # A server that has only imported JAX forks each process, which saves importing it a few hundred times.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jax", "equinox", "benchmarks.timing"])
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for index, feature in enumerate(features(table)):
            if any(word in feature.label for word in words):
                found = [
                    pool.submit(run, table, index, each == "large", Path(folder)).result() for each in sizes
                ]
                ratios = ", ".join(f"{float(f'{each.ratio:.2g}'):g}" for each in found if each.ratio)
                yield feature.label, *found[0][:3], *found[-1][:4], feature.peer, ratios
