"""A matrix as text, in any locale: from MATLAB, NumPy, pandas, R or a spreadsheet."""

import re
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, warn
from jaxsct.io.tables.spreadsheets import PADDING, Row, read_text, split_rows

MAX_BYTES = 2**28

_INDEX_TITLES = {"", "#", "id", "index", "row", "no", "no.", "nr", "unnamed: 0"}
_MISSING = {"NA", "N/A", "#N/A", "NULL", "NONE", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"}
_NO_DATA = re.compile(rf'\s*(%|```|#(?![,;\tA-Z]))|[{PADDING},;|"]*$')  # #N/A is a cell, and a lone # a title
_DECIMAL_COMMA = re.compile(r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?")
_NO_TWO_INTEGERS = re.compile(r"[-−]0,.*|.*,0\d.*|.*[eE].*|[^,]*")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[,.]\d{3}")


def read_number_table(path: Path, length: int | None = None) -> np.ndarray:
    """The block of numbers, without the titles above it, the labels to its left and the notes to its right.

    A first line of 0, 1, 2, ... is the titles that pandas writes. With fewer than three columns, it must
    also be one line more than the `length` that the caller expects.
    """
    lines = read_text(path, MAX_BYTES).splitlines()
    lines = ["" if _NO_DATA.match(line) else line.rstrip(PADDING + ",;|") for line in lines]
    separator = _separator(path, list(filter(None, lines)))
    rows = split_rows(path, "\n".join(map(str.strip, lines) if separator == " " else lines), separator)
    first = next((index for index, row in enumerate(rows) if _holds_data(row.cells)), None)
    if first is None:
        raise InputError(f"{path} holds no numbers")
    titles = rows[first - 1].cells if first else []
    rows = _without_notes(path, titles, rows[first:])
    middle, width = rows[len(rows) // 2].line, len(rows[len(rows) // 2].cells)
    if odd := next((row for row in rows if len(row.cells) != width), None):
        raise InputError(f"{path}: line {odd.line} has {len(odd.cells)} cells, but line {middle} has {width}")
    if width == 1 and len(titles) == 1 and len(rows) + 1 == length:
        raise InputError(f"{path} is one value short of {length}: {titles[0][:40]!r} is not a number")
    suspect = len(rows) > 1 and (width > 2 or len(rows) - 1 == length)
    if suspect and not titles and rows[0].cells == _counting(0, width):
        warn(f"{path}: line {rows.pop(0).line} counts from 0, so it is taken as titles")
    labels = int(width > 1 and _has_labels(path, titles, rows))
    rows = [Row(row.line, row.cells[labels:]) for row in rows]
    table = np.array([_numbers(path, row, labels) for row in rows])
    _check_decimal_marks(path, rows, separator)
    return table


def _number(cell: str) -> float | complex | None:
    """1.5, 1,5 and the complex numbers of NumPy and MATLAB; None for anything else."""
    text = cell.replace("−", "-").replace(",", ".").replace("_", "?")  # Python would read 1_0 as 10
    try:
        if text.endswith(("i", "j", ")")) and re.search(r"[\d.][ij]\)?$", text):
            return complex(text.replace("i", "j").replace(" ", "").replace("+-", "-"))
        return float(text)
    except ValueError:
        return None


def _separator(path: Path, lines: list[str]) -> str:
    """The one that splits a line in the middle into numbers; a tab if there is one column."""
    middle = lines[len(lines) // 2] if lines else ""
    splits = {each: row.cells for each in "\t;,| " for row in split_rows(path, middle, each) if row.cells[1:]}
    numeric = (each for each, cells in splits.items() if None not in map(_number, cells[1:]))
    separator = next(numeric, next(iter(splits), "\t"))
    if separator != "," or len(splits[","]) != 2:
        return separator
    # Lines such as 0,25 may be single numbers with a decimal comma.
    body = [
        lines[line - 1].strip()
        for line, cells in split_rows(path, "\n".join(lines), ",")
        if _has_number(cells)
    ]
    if not body or not all(map(_DECIMAL_COMMA.fullmatch, body)):
        return ","
    if not any(map(_NO_TWO_INTEGERS.fullmatch, body)):
        raise InputError(
            f"{path}: {body[0]} could be two whole numbers or one with a decimal comma; "
            "write decimal points, or separate the columns with semicolons"
        )
    return "\t"


def _has_number(cells: list[str]) -> bool:
    return any(_number(cell) is not None for cell in cells)


def _holds_data(cells: list[str]) -> bool:
    """pandas titles its columns 0, 1, ... beside the title of its index."""
    numbered = cells[0].lower() in _INDEX_TITLES and cells[1:] == _counting(0, len(cells) - 1)
    return not numbered and _has_number(cells)


def _without_notes(path: Path, titles: list[str], rows: list[Row]) -> list[Row]:
    """Titled columns at the right that hold only words are left out, with a warning."""
    used = max(
        next((n for n in range(len(cells), 0, -1) if not _is_word(cells[n - 1])), 0) for _, cells in rows
    )
    if len(titles) <= used or (used == 1 and all(len(row.cells) == 1 for row in rows)):
        return rows
    warn(f"{path}: there are no numbers under {titles[used][:40]!r}, so that column is left out")
    return [Row(row.line, row.cells[:used]) for row in rows]


def _is_word(cell: str) -> bool:
    return _number(cell) is None and cell.upper() not in _MISSING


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
        raise InputError(
            f"{path}: the first column counts the rows, so it may be no data; to skip it, title it 'index', "
            f"and to use it, write its first value as {column[0]}.0"
        )
    return False


def _numbers(path: Path, row: Row, labels: int) -> np.ndarray:
    numbers = list(map(_number, row.cells))
    if None in numbers:
        cell = row.cells[column := numbers.index(None)]
        found = f"holds {cell[:40]!r}, not a number" if cell else "is empty"
        raise InputError(f"{path}: line {row.line}, column {column + labels + 1} {found}")
    return np.array(numbers)


def _check_decimal_marks(path: Path, rows: list[Row], separator: str) -> None:
    """A comma or a point in a number is its decimal mark, unless it might group thousands."""
    commas, points = ([(at, cell) for at, cells in rows for cell in cells if mark in cell] for mark in ",.")
    # Where commas do not separate, 1.234 beside 567 is how much of Europe writes whole numbers.
    european = separator == ";" or (separator != "," and len(points) < len(rows) * len(rows[0].cells))
    marked = commas or (points if european else [])
    if marked and ((commas and points) or all(_GROUPED.fullmatch(cell) for _, cell in marked)):
        line, cell = marked[0]
        raise InputError(
            f"{path}: the mark in {cell} on line {line} could stand for decimals or for thousands; "
            "write no separator of thousands, and decimal points with four digits or more"
        )


def _counting(start: int, count: int) -> list[str]:
    return list(map(str, range(start, start + count)))
