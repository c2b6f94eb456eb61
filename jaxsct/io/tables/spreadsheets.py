"""Small text tables, as spreadsheets and people save them."""

import csv
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from jaxsct.core.errors import InputError
from jaxsct.io.limits import check_file, reading

MAX_BYTES = 2**24
PADDING = " \t\n\xa0\u2009\u202f\u3000\ufeff\u200b\x1a"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of preference, since in a short table the library's own guess at the language goes wrong."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    check_file(path)
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes // 2**20} MB, so it is not a table")
    found = charset_normalizer.from_path(
        path, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not found:
        raise InputError(f"{path} is not text; save it as CSV in UTF-8")
    return str(min(found, key=lambda text: _ENCODINGS.index(text.encoding)))


def split_rows(path: Path, text: str, separator: str) -> list[Row]:
    """With the cells stripped, and without blank rows, comments and the empty cells that end a row."""
    with reading(path):
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        rows = [Row(reader.line_num, _trim(cells)) for cells in reader]
    return [row for row in rows if row.cells and not row.cells[0].startswith(("# ", "```"))]


def readings(path: Path) -> Iterator[list[Row]]:
    """The rows as each separator splits them, for the caller to take the first that makes sense."""
    text = read_text(path)
    return (split_rows(path, text, separator) for separator in "\t;,|")


def _trim(cells: list[str]) -> list[str]:
    cells = [cell.strip(PADDING) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
