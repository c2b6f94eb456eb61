"""What the benchmarks share: their options, a stopwatch and a table printer."""

import argparse
import compileall
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

import jaxsct

_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode in (0, 3)  # 3 is a flag
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Timing(NamedTuple):
    first: float
    """Seconds of the first call, which includes compilation."""
    best: float
    """Seconds of the fastest later call."""
    value: Any


class Usage(NamedTuple):
    seconds: float
    peak_gb: float


def options(description: str | None, sections: Sequence[str], **lists: Sequence[str]) -> argparse.Namespace:
    return parser(description, sections, **lists).parse_args()


def parser(
    description: str | None, sections: Sequence[str], **lists: Sequence[str]
) -> argparse.ArgumentParser:
    """`--data DIR`, and the names of the sections to run (by default, all); likewise any other `lists`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections, dest="sections")
    parser.add_argument(
        "--data", type=Path, help="the folder of real data; sections that need it are skipped"
    )
    for name, choices in lists.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    return parser


def measure(run: Callable[[], Any], repeats: int = 3) -> Timing:
    seconds, value = [], None
    for _ in range(repeats + 1):
        start = time.perf_counter()
        value = jax.block_until_ready(run())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:] or seconds), value)


def measure_command(*command: object) -> Usage:
    """Wall time and peak memory of a program; `jaxsct` is the one of this Python."""
    words = [str(word) for word in command]
    if words[0] == "jaxsct":
        words = [sys.executable, "-m", *words]
        compileall.compile_dir(Path(jaxsct.__file__).parent, quiet=2)  # as an installation does
    # A child's peak counts its parent's, so a small process in between starts the program and measures it.
    printed = subprocess.run(
        [sys.executable, "-c", _MEASURE, *words], stdout=subprocess.PIPE, check=True
    ).stdout
    seconds, peak = map(float, printed.split())
    return Usage(seconds, gigabytes(peak))


def gigabytes(max_rss: float) -> float:
    return max_rss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table, each row printed as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
