"""A matrix as text: from MATLAB, NumPy, pandas, R or a spreadsheet."""

import warnings
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, InputWarning
from jaxsct.io.tables.number_cells import check_decimal_marks, number, read_cells
from jaxsct.io.tables.spreadsheets import Row

_INDEX_TITLES = {"", "#", "id", "index", "row", "no", "no.", "nr", "unnamed: 0"}
_MISSING = {"NA", "N/A", "#N/A", "NULL", "NONE", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"}


def read_number_table(path: Path, length: int | None = None) -> np.ndarray:
    """The block of numbers, without the titles above it, the labels to its left and the notes to its right.

    A first line of 0, 1, 2, ... is the titles that pandas writes. With fewer than three columns, it must
    also be one line more than the `length` that the caller expects.
    """
    rows, separator = read_cells(path)
    first = next((index for index, row in enumerate(rows) if _holds_data(row.cells)), None)
    if first is None:
        raise InputError(f"{path} holds no numbers")
    titles, rows = rows[first - 1].cells if first else [], rows[first:]
    rows = _without_notes(path, titles, rows)
    width = _width(path, rows)
    if width == 1 and len(titles) == 1 and len(rows) + 1 == length:
        raise InputError(f"{path} is one value short of {length}: {titles[0][:40]!r} is not a number")
    suspect = len(rows) > 1 and (width > 2 or len(rows) - 1 == length)
    if suspect and not titles and rows[0].cells == _counting(0, width):
        _warn(f"{path}: line {rows[0].line} counts from 0, so it is taken as titles")
        rows = rows[1:]
    labels = int(width > 1 and _has_labels(path, titles, rows))
    rows = [Row(row.line, row.cells[labels:]) for row in rows]
    table = np.array([_numbers(path, row, labels) for row in rows])
    check_decimal_marks(path, rows, separator)
    return table


def _holds_data(cells: list[str]) -> bool:
    """pandas titles its columns 0, 1, ... beside the title of its index."""
    if not cells or (cells[0].lower() in _INDEX_TITLES and cells[1:] == _counting(0, len(cells) - 1)):
        return False
    return any(number(cell) is not None for cell in cells)


def _without_notes(path: Path, titles: list[str], rows: list[Row]) -> list[Row]:
    """Titled columns at the right that hold only words are left out, with a warning."""
    used = max(_count_to_last_value(row.cells) for row in rows)
    if len(titles) <= used or (used == 1 and all(len(row.cells) == 1 for row in rows)):
        return rows
    _warn(f"{path}: there are no numbers under {titles[used][:40]!r}, so that column is left out")
    return [Row(row.line, row.cells[:used]) for row in rows]


def _count_to_last_value(cells: list[str]) -> int:
    return next((count for count in range(len(cells), 0, -1) if not _is_word(cells[count - 1])), 0)


def _is_word(cell: str) -> bool:
    return number(cell) is None and cell.upper() not in _MISSING


def _width(path: Path, rows: list[Row]) -> int:
    usual = rows[len(rows) // 2]
    width = len(usual.cells)
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(f"{path}: line {line} has {len(cells)} cells, but line {usual.line} has {width}")
    return width


def _has_labels(path: Path, titles: list[str], rows: list[Row]) -> bool:
    """Whether the first column names the rows, or numbers them under a title that says so."""
    column, width = [row.cells[0] for row in rows], len(rows[0].cells)
    title = titles[0].lower() if len(titles) >= width else None
    if title in _INDEX_TITLES or (all(map(_is_word, column)) and (any(column) or title is None)):
        return True
    counts = column in (_counting(0, len(rows)), _counting(1, len(rows)))
    if counts and len(titles) == width - 1:  # as R writes its row names
        return True
    if counts and len(rows) > 3:
        _warn(f"{path}: the first column counts the rows but is used as data; to skip it, title it 'index'")
    return False


def _numbers(path: Path, row: Row, labels: int) -> np.ndarray:
    numbers = list(map(number, row.cells))
    if None in numbers:
        cell = row.cells[column := numbers.index(None)]
        found = f"holds {cell[:40]!r}, not a number" if cell else "is empty"
        raise InputError(f"{path}: line {row.line}, column {column + labels + 1} {found}")
    return np.array(numbers)


def _counting(start: int, count: int) -> list[str]:
    return list(map(str, range(start, start + count)))


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, 3)
