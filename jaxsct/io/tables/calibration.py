"""A CT scanner's table from HU to relative electron density."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError
from jaxsct.io.tables.spreadsheets import Row, read_text, split_rows

_HU = re.compile(r"(?<![a-z])(hu|ct)(?![a-z])|hounsfield|ct.?(n|val)")
_ELECTRONS = "r?ed|(rho|ρ)e|e(l|lectrons?)?dens(ity)?|elektronendichte|densit[ée][ée]lectronique"
_QUALIFIER = "rel(ative)?|ratio|(to|of)?(water|ho)|w|unitless|kvp?|at|measured|nominal|mean"
_ELECTRON_DENSITY = re.compile(f"({_QUALIFIER})*({_ELECTRONS})({_QUALIFIER}|{_ELECTRONS})*")
"""All the letters of a title: "electron" and "red" also occur in those of other quantities."""
_SPREAD = re.compile(r"\bsd\b|std|dev")
_COMMENTS_ABOVE = re.compile(r"\A(\s*# +[^-+−\d\s].*\n)+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


def read_calibration(path: str | os.PathLike[str]) -> Float[np.ndarray, "points 2"]:
    """A scanner's calibration table, as rows of (HU, electron density relative to water) in rising order.

    The two columns are found by their titles, which must say that the density is that of electrons.
    A table of just two columns of numbers needs none.
    """
    path = Path(path)
    # NumPy writes its titles as a comment.
    text = _COMMENTS_ABOVE.sub(lambda comments: comments[0].replace("# ", ""), read_text(path))
    readings = [split_rows(path, text, separator) for separator in "\t;,| "]
    for rows in readings:
        if found := _by_titles(path, rows) or _untitled(rows):
            return _checked(path, _points(path, *found))
    for rows in readings:
        for row, _, _ in _headers(rows):
            raise InputError(
                f"{path}, line {row.line}: no column is electron density relative to water by its title "
                f"({', '.join(row.cells)}). Mass density and stopping power will not do; "
                "if a column does hold electron density, title it RED"
            )
    raise InputError(
        f"{path} has no columns of HU and of relative electron density: expected the titles HU and RED, "
        "and below them rows of plain numbers such as -1000,0.001"
    )


def _headers(rows: list[Row]) -> Iterator[tuple[Row, list[int], list[Row]]]:
    """Each row that titles a column of HU, with the columns that it titles so, and the rows below it."""
    for index, row in enumerate(rows):
        titles = [cell.lower() for cell in row.cells]
        hu = [at for at, title in enumerate(titles) if _HU.search(title) and not _SPREAD.search(title)]
        near = rows[index + 1 : index + 4]
        if hu and len(titles) > 1 and _has_numbers(near, hu[0]) and len(near[:2][-1].cells) > 1:
            yield row, hu, rows[index + 1 :]


def _by_titles(path: Path, rows: list[Row]) -> tuple[list[Row], int, int] | None:
    for row, hu, below in _headers(rows):
        density = [at for at, title in enumerate(row.cells) if _is_electron_density(title)]
        if density and hu != density and _has_numbers(below[:3], density[0]):
            if len(hu) > 1 or len(density) > 1:
                names = ", ".join(row.cells[column] for column in (hu if len(hu) > 1 else density))
                raise InputError(f"{path}, line {row.line}: keep only one of the columns {names}")
            _check_one_table(path, row, below, hu[0])
            return below, hu[0], density[0]
    return None


def _check_one_table(path: Path, header: Row, rows: list[Row], hu: int) -> None:
    """The same titles may begin a new page, but a curve has one voltage and comes to air only once."""
    points = [row for row in rows if _has_numbers([row], hu)]
    air = [bool(re.match(r"[-−](9\d\d|1\D?0\d\d)", _cell(row, hu))) for row in points]
    starts = [row for row, now, before in zip(points, air, [False, *air], strict=False) if now > before][1:]
    starts += [row for row, *_ in _headers(rows) if row.line > points[0].line and row.cells != header.cells]
    for at in (at for at, title in enumerate(header.cells) if re.fullmatch(r"\W*kvp?\W*", title.lower())):
        starts += [row for row in points if _cell(row, at) not in ("", _cell(points[0], at))]
    if starts:
        raise InputError(f"{path}, line {min(starts).line}: a second table begins; keep only one")


def _is_electron_density(title: str) -> bool:
    return bool(_ELECTRON_DENSITY.fullmatch(re.sub(r"[\W\d_]", "", title.lower())))


def _untitled(rows: list[Row]) -> tuple[list[Row], int, int] | None:
    """Two columns of numbers, below no text that may mean another quantity. The HU go far below zero."""
    rows = rows[1:] if rows and _is_electron_density("".join(rows[0].cells)) else rows
    if not (rows and len(rows[0].cells) == 2 and _has_numbers(rows[:1], 0) and _has_numbers(rows[:1], 1)):
        return None
    hu = int(any(each.cells[-1].startswith(("-", "−")) for each in rows))
    return rows, hu, 1 - hu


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
            continue  # units, a footnote, or the titles again on a new page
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
