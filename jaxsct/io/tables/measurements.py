"""The files of `jaxsct recover`: a matrix and its measurements in, signals and their supports out."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Inexact

from jaxsct.core.errors import InputError, warn
from jaxsct.io.atomic import atomic_path
from jaxsct.io.limits import check_suffix
from jaxsct.io.tables.matrices import MAX_ENTRIES, SUFFIXES, file_and_variable, read_matrix, write_matrix

Layout = Literal["columns", "rows"]
Source = str | os.PathLike[str]


class Measurements(NamedTuple):
    matrix: Inexact[np.ndarray, "measurements coefficients"]
    vectors: Inexact[np.ndarray, "measurements signals"]
    layout: Layout | None
    """How the file held its vectors, and so how the signals are written; None for a single axis."""


def read_measurements(
    matrix_file: Source, vectors_file: Source, layout: Layout | None = None
) -> Measurements:
    """The vectors are the columns or the rows of their file, whichever are as long as the matrix is tall."""
    matrix = read_matrix(matrix_file, "A")
    if matrix.ndim != 2:
        raise InputError(f"{matrix_file} is not a matrix: it has the shape {matrix.shape}")
    rows, columns = matrix.shape
    vectors = read_matrix(vectors_file, "y", rows)
    table, layout = vectors.reshape(len(vectors), -1), layout if vectors.ndim == 2 else None
    ways: dict[Layout, np.ndarray] = {"columns": table, "rows": table.T}
    fits: list[Layout] = [way for way in ways if len(ways[way]) == rows and layout in (None, way)]
    if not fits:
        where = f" with vectors in {layout}" if layout else ""
        hint = "; the matrix may be transposed" if columns in table.shape else ""
        raise InputError(
            f"{matrix_file} is {_size(matrix)}, so a measurement vector has {rows} values, "
            f"but {vectors_file} is {_size(table)}{where}{hint}"
        )
    if len(fits) > 1 and rows > 1:
        raise InputError(f"{vectors_file} is {_size(table)}: say --vectors columns or --vectors rows")
    if (count := table.size // rows) > (most := MAX_ENTRIES // columns):
        raise InputError(f"{vectors_file} holds {count:,} vectors; split it into files of at most {most:,}")
    _check_columns(matrix_file, matrix)
    return Measurements(matrix, ways[fits[0]], fits[0] if vectors.ndim == 2 else None)


def read_per_coefficient(option: str, text: str, count: int) -> np.ndarray:
    """An option that is one number, or a file with a number for each column of the matrix."""
    try:
        return np.array(float(text))
    except ValueError:
        if not file_and_variable(text)[0].is_file():
            raise InputError(f"--{option} {text} is neither a number nor a file") from None
    values = read_matrix(text, option, count).squeeze()
    if values.shape != (count,) or values.dtype.kind == "c":
        raise InputError(f"--{option} {text} must hold {count} real numbers, not the shape {values.shape}")
    return values


def recovery_tables(probabilities: bool, posterior: bool) -> list[str]:
    """What is written beside the signals."""
    return ["support", *["probability"] * (probabilities or posterior), *["mean", "sd"] * posterior]


def recovery_files(out: Path, tables: Sequence[str]) -> list[Path]:
    """Those of the signals, of the other tables, and of a line about each signal."""
    check_suffix(out, SUFFIXES)
    return [
        out,
        *(out.with_stem(f"{out.stem}_{name}") for name in tables),
        out.with_name(f"{out.stem}_summary.csv"),
    ]


def write_recovery(
    out: Path,
    tables: Mapping[str, Inexact[np.ndarray, "coefficients signals"]],
    layout: Layout | None,
    lines: Sequence[Mapping[str, str]],
) -> None:
    """The first of the `tables` is the signals."""
    *files, summary_file = recovery_files(out, list(tables)[1:])
    for file, (name, table) in zip(files, tables.items(), strict=True):
        write_matrix(file, table[:, 0] if layout is None else table.T if layout == "rows" else table, name)
    with atomic_path(summary_file) as partial, partial.open("w", newline="") as stream:
        csv.writer(stream).writerows([lines[0], *(line.values() for line in lines)])


def _check_columns(source: Source, matrix: np.ndarray) -> None:
    zero = np.flatnonzero(~matrix.any(0)) + 1
    if len(zero) == matrix.shape[1]:
        raise InputError(f"{source} holds only zeros")
    if len(zero):
        listed = ", ".join(map(str, zero[:10])) + ", ..." * (len(zero) > 10)
        warn(f"{source} does not measure its zero columns ({listed}); their coefficients are 0", stacklevel=3)


def _size(array: np.ndarray) -> str:
    return " x ".join(map(str, array.shape))
