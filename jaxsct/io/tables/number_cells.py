"""Lines of text as cells, and cells as real or complex numbers, in any locale."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.io.limits import reading
from jaxsct.io.tables.spreadsheets import Row, read_text

MAX_BYTES = 2**28

_PADDING = " \t\xa0\ufeff\u200b\x1a"
_BLANK = _PADDING + ",;|"
_COMMENT = re.compile(r"\s*(%|```|#(?![,;\tA-Z]))")  # but #N/A is a cell, and a lone # a title
_DECIMAL_COMMA = re.compile(r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?")
_NO_TWO_INTEGERS = re.compile(r"[-−]0,.*|.*,0\d.*|.*[eE].*|[^,]*")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[,.]\d{3}")
_IMAGINARY = re.compile(r"(?<=[\d.])[ij]\)?$")


def read_cells(path: Path) -> tuple[list[Row], str]:
    """The rows and their separator, without blank lines, comments and the empty cells that end a line."""
    trimmed = (line.rstrip(_BLANK) for line in read_text(path, MAX_BYTES).splitlines())
    lines = {
        at: line
        for at, line in enumerate(trimmed, 1)
        if line.strip(_BLANK + '"') and not _COMMENT.match(line)
    }
    with reading(path):
        separator = _separator(path, list(lines.values()))
        return [Row(at, _split(line, separator)) for at, line in lines.items()], separator


def number(cell: str) -> float | complex | None:
    """1.5, 1,5 and the complex numbers of NumPy and MATLAB; None for anything else."""
    text = cell.replace("−", "-").replace(",", ".").replace("_", "?")  # Python would read 1_0 as 10
    try:
        if text.endswith(("i", "j", ")")) and _IMAGINARY.search(text):
            return complex(text.replace("i", "j").replace(" ", "").replace("+-", "-"))
        return float(text)
    except ValueError:
        return None


def check_decimal_marks(path: Path, rows: Sequence[Row], separator: str) -> None:
    """A comma or a point in a number is its decimal mark, unless it might group thousands."""
    commas, points = (
        [(line, cell) for line, cells in rows for cell in cells if mark in cell] for mark in ",."
    )
    # Where commas do not separate, 1.234 beside 567 is how much of Europe writes whole numbers.
    european = separator == ";" or (separator != "," and len(points) < len(rows) * len(rows[0].cells))
    marked = commas or (points if european else [])
    if marked and ((commas and points) or all(_GROUPED.fullmatch(cell) for _, cell in marked)):
        line, cell = marked[0]
        raise InputError(
            f"{path}: the mark in {cell} on line {line} could stand for decimals or for thousands; "
            "write no separator of thousands, and decimal points with four digits or more"
        )


def _split(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip(_PADDING) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _separator(path: Path, lines: list[str]) -> str:
    """The one that splits a line in the middle into numbers; a tab if there is one column."""
    middle = lines[len(lines) // 2] if lines else ""
    splits = {each: cells for each in "\t;,| " if len(cells := _split(middle, each)) > 1}
    numeric = (each for each, cells in splits.items() if None not in map(number, cells[1:]))
    separator = next(numeric, next(iter(splits), "\t"))
    return "\t" if separator == "," and len(splits[","]) == 2 and _one_column(path, lines) else separator


def _one_column(path: Path, lines: list[str]) -> bool:
    """Whether lines such as 0,25 are single numbers with a decimal comma."""
    body = [line.strip() for line in lines if any(number(cell) is not None for cell in _split(line, ","))]
    if not body or not all(map(_DECIMAL_COMMA.fullmatch, body)):
        return False
    if not any(map(_NO_TWO_INTEGERS.fullmatch, body)):
        raise InputError(
            f"{path}: {body[0]} could be two whole numbers or one with a decimal comma; "
            "write decimal points, or separate the columns with semicolons"
        )
    return True
