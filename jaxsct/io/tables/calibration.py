"""A CT scanner's table from HU to relative electron density."""

import os
import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError
from jaxsct.io.tables.spreadsheets import Row, readings

_HU = re.compile(r"(?<![a-z])(hu|ct)(?![a-z])|hounsfield|ct.?(n|val)")
_ELECTRON_DENSITY = re.compile(r"ele[ck]tr|(?<![a-z])(r?ed|rho_?e|ρ_?e)(?![a-z])")
_ANY_DENSITY = re.compile(r"dens|rho|ρ")
_OTHER_DENSITY = re.compile(r"mass|phys|g ?/ ?(c|m)|g ?cm|/ ?c[mc]|\bsd\b|std|stopping")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


def read_calibration(path: str | os.PathLike[str]) -> Float[np.ndarray, "points 2"]:
    """A scanner's calibration table, as rows of (HU, electron density relative to water) in rising order.

    The two columns are found by their titles. A table of just two columns of numbers needs none.
    """
    path = Path(path)
    for rows in readings(path, "\t;,| "):
        if found := _by_titles(path, rows) or _untitled(rows):
            return _checked(path, _points(path, *found))
    raise InputError(
        f"{path} has no columns of HU and of relative electron density: expected the titles HU and RED, "
        "and below them rows of plain numbers such as -1000,0.001"
    )


def _by_titles(path: Path, rows: list[Row]) -> tuple[list[Row], int, int] | None:
    for index, row in enumerate(rows):
        titles = [cell.lower() for cell in row.cells]
        hu = [column for column, title in enumerate(titles) if _HU.search(title)]
        hu = [column for column in hu if not re.search(r"\bsd\b|std|dev", titles[column])]
        relative = [column for column, title in enumerate(titles) if not _OTHER_DENSITY.search(title)]
        density = [column for column in relative if _ELECTRON_DENSITY.search(titles[column])]
        density = density or [column for column in relative if _ANY_DENSITY.search(titles[column])]
        below = rows[index + 1 :]
        if not hu or not _has_numbers(below[:3], hu[0]) or len(below[min(1, len(below) - 1)].cells) < 2:
            continue
        if len(titles) > 1 and not density and any(map(_OTHER_DENSITY.search, titles)):
            raise InputError(f"{path}, line {row.line}: no column is electron density relative to water")
        if density and hu != density and _has_numbers(below[:3], density[0]):
            if len(hu) > 1 or len(density) > 1:
                names = ", ".join(row.cells[column] for column in (hu if len(hu) > 1 else density))
                raise InputError(f"{path}, line {row.line}: keep only one of the columns {names}")
            return [each for each in below if each.cells != row.cells], hu[0], density[0]
    return None


def _untitled(rows: list[Row]) -> tuple[list[Row], int, int] | None:
    """Two columns of numbers below any lines of text. The HU are the ones that go far below zero."""
    for index, row in enumerate(rows):
        if len(row.cells) == 2 and _has_numbers([row], 0) and _has_numbers([row], 1):
            hu = int(any(each.cells[-1].startswith(("-", "−")) for each in rows[index:]))
            return rows[index:], hu, 1 - hu
        if (
            _OTHER_DENSITY.search(" ".join(row.cells).lower())
            or _has_numbers([row], 0)
            or _has_numbers([row], 1)
        ):
            return None
    return None


def _has_numbers(rows: list[Row], column: int) -> bool:
    return any(_number(_cell(row, column), mark) is not None for row in rows for mark in ".,")


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _number(cell: str, decimal_mark: str) -> float | None:
    text = re.sub(r"\s*hu$", "", cell.lower().lstrip("'").replace("−", "-").replace("–", "-"))
    grouping = "[\\s'’" + ("," if decimal_mark == "." else ".") + "]"
    if re.fullmatch(rf"[-+]?[1-9]\d?{grouping}\d{{3}}(\{decimal_mark}\d*)?", text):
        text = re.sub(grouping, "", text)
    text = text.replace(decimal_mark, ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def _points(path: Path, rows: list[Row], hu: int, density: int) -> np.ndarray:
    """Densities are near 1, so their mark is the decimal one, and the other mark can only group HU."""
    mark = "," if any(re.fullmatch(r"\d*,\d+(e.*)?", _cell(row, density).lower()) for row in rows) else "."
    width = max(len(row.cells) for row in rows[:2])
    points = []
    for row in rows:
        cells = _cell(row, hu), _cell(row, density)
        point = [_number(cell, mark) for cell in cells]
        if point == [None, None] and not any(re.match(r"[-+−]?\d", cell) for cell in cells):
            continue  # units or a footnote
        if row.cells[0].lower() in ("total", "sum", "mean", "average"):
            continue
        if None in point or (len(row.cells) > width and _has_numbers([row], width)):
            raise InputError(
                f"{path}, line {row.line}: expected HU and a density, not {' | '.join(row.cells)}"
            )
        points.append(point)
    return np.unique(np.reshape(points, (-1, 2)), axis=0)


def _checked(path: Path, points: np.ndarray) -> np.ndarray:
    """What every scanner's curve has in common. It shows up other units, offsets and slips of the hand."""
    hu, density = points.T
    if len(points) < 2 or hu[0] > -900 or hu[-1] < 0:
        span = f"; it has {hu[0]:g} to {hu[-1]:g}" if len(points) else ""
        raise InputError(f"{path} must run from air, near -1000 HU, to beyond water at 0 HU{span}")
    if not 0.9 < (water := np.interp(0, hu, density)) < 1.1:
        raise InputError(f"{path} gives water (0 HU) a density of {water:.3g}; relative to water it is 1")
    wrong = (np.diff(density) < -0.1) | ((np.diff(hu) == 0) & (np.diff(density) > 0.02))
    wrong |= (np.diff(density) > 0.2 + np.diff(hu) / 200) | (density[:-1] < 0)
    if wrong.any():
        first, second = (f"{each[1]:g} at {each[0]:g} HU" for each in points[wrong.argmax() :][:2])
        raise InputError(f"{path}: density must rise steadily with HU, but is {first} and {second}")
    return points
