"""What the commands print: notes, warnings, errors, tables and progress bars.

Names and paths come from users, so nothing here is read as markup.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from jaxsct.core.progress import Milestone

FLAGGED = 3
"""The exit status when everything was written, but something is flagged."""
FIRST_LINE_SECONDS = 1.0
"""Work that is refused or done sooner prints no line of progress."""
_LONGEST_SILENCE_SECONDS = 15.0

_Result = TypeVar("_Result")
_out = Console(markup=False, highlight=False, emoji=False)
_err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(message: str) -> None:
    _out.print(message, soft_wrap=True)


def news(message: str) -> None:
    say(f"{time.strftime('%H:%M:%S')} {_one_line(message)}")


def warn(message: str, label: str = "warning") -> None:
    _err.print(f"{label}: {_one_line(message)}", style="yellow", soft_wrap=True)


def error(message: str) -> None:
    _err.print(f"error: {_one_line(message)}", style="red", soft_wrap=True)


def _one_line(message: str) -> str:
    """With nothing in it that a terminal would obey."""
    return " ".join("".join(each if each.isprintable() else " " for each in message).split())


def conclude(findings: Sequence[str], failures: Mapping[str, str] | None = None, undone: str = "") -> None:
    """Name each patient who failed, and exit with the status that the failures and the findings call for."""
    for name, cause in (failures or {}).items():
        error(f"{name} was not {undone}: {cause}")
    raise typer.Exit(1 if failures else FLAGGED if findings else 0)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows whose first cell is a name and whose others are numbers."""
    grid = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        grid.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    _out.print(grid)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Gives `report(stage, done, total)`, which draws a bar for each stage, or prints lines into a pipe."""
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=_err, disable=not _err.is_terminal) as bars:
        tasks, start = {}, time.monotonic()
        due = start + FIRST_LINE_SECONDS

        def report(stage: str, done: int, total: int) -> None:
            nonlocal due
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)
            if bars.disable and ((now := time.monotonic()) >= due or isinstance(stage, Milestone)):
                _err.print(f"{stage}: {done} of {total}, after {now - start:.0f} s", soft_wrap=True)
                due = now + min(now - start, _LONGEST_SILENCE_SECONDS)

        yield report


def run(workflow: Callable[..., _Result], *arguments: Any, **options: Any) -> _Result:
    """Call a workflow, and show its progress."""
    with progress() as report:
        return workflow(*arguments, **options, progress=report)
