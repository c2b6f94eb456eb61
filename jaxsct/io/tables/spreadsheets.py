"""Small text tables, as spreadsheets and people save them."""

import csv
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from jaxsct.core.errors import InputError
from jaxsct.io.limits import reading

MAX_BYTES = 2**24
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of preference, since in a short table the library's own guess at the language goes wrong."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes // 2**20} MB, so it is not a table")
    found = charset_normalizer.from_path(
        path, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not found:
        raise InputError(f"{path} is not text; save it as CSV in UTF-8")
    return str(min(found, key=lambda text: _ENCODINGS.index(text.encoding)))


def readings(path: Path, separators: str = "\t;,|") -> Iterator[list[Row]]:
    """The rows as each separator splits them, for the caller to take the first that makes sense.

    Cells are stripped. Blank rows, comments and the empty cells that end a row are dropped.
    """
    text = read_text(path)
    for separator in separators:
        with reading(path):
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
            rows = [Row(reader.line_num, _trim(cells)) for cells in reader]
        yield [row for row in rows if row.cells and not row.cells[0].startswith(("# ", "```"))]


def _trim(cells: list[str]) -> list[str]:
    cells = [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
