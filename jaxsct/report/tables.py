"""Tables of names and numbers, for the terminal, the report and CSV files."""

import csv
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

from jaxsct.io.atomic import atomic_path

Cell = str | float

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Table(NamedTuple):
    """A titled table of names and numbers, for the terminal or the report."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def text(self) -> list[list[str]]:
        """The rows, with numbers rounded for reading."""
        return [[format_cell(cell) for cell in row] for row in self.rows]


def format_cell(cell: Cell, decimals: int | None = None) -> str:
    if isinstance(cell, str | Integral):
        return str(cell)
    if math.isnan(cell):
        return "–"
    if decimals is None:
        decimals = 3 if abs(cell) < 1 else 2 if abs(cell) < 10 else 1
    return f"{cell:z.{decimals}f}"


def write_csv(path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write a table as CSV in UTF-8, with numbers in full and an empty cell for NaN.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows([_stored(cell) for cell in row] for row in (header, *rows))


def write_records(path: str | os.PathLike[str], records: Sequence[Mapping[str, Cell]]) -> None:
    """`write_csv`, with a column for each key of any record."""
    header = list(dict.fromkeys(key for record in records for key in record))
    write_csv(path, header, ([record.get(key, math.nan) for key in header] for record in records))


def _stored(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
    return "" if math.isnan(cell) else cell
