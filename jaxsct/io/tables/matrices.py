"""Matrices and vectors in `.npy`, MATLAB and text files."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.io.formats.arrays import read_array, write_array
from jaxsct.io.limits import check_file, reading
from jaxsct.io.tables.number_tables import read_number_table

MAX_ENTRIES = 2**28
SUFFIXES = (".npy", ".mat", ".csv")

_TEXT = (".csv", ".tsv", ".txt", ".dat")
_NUMBERS = re.compile(r"double|single|logical|sparse|u?int\d+")
"""MATLAB's classes of numbers. Objects such as tables are stored as integers too."""


def file_and_variable(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`data.mat:A` is the variable A of data.mat."""
    file, _, variable = str(source).rpartition(":")
    return (Path(file), variable) if file.lower().endswith(".mat") else (Path(source), None)


def read_matrix(
    source: str | os.PathLike[str], usual_name: str | None = None, length: int | None = None
) -> np.ndarray:
    """A finite real or complex array of one or two axes.

    Of a MATLAB file it is the variable that `source` names, the one called `usual_name`, or the only array.
    In a text file, the expected `length` tells a line of numbered titles from one of data.
    """
    path, variable = file_and_variable(source)
    suffix = path.suffix.lower()
    if suffix not in (*SUFFIXES, *_TEXT):
        raise InputError(f"{path} is not a .npy, .mat or .csv file")
    check_file(path)
    if suffix == ".mat":
        with reading(path):
            array = _read_matlab(path, variable, usual_name)
    else:
        array = read_array(path) if suffix == ".npy" else read_number_table(path, length)
    array = array if array.ndim == 2 else np.atleast_1d(array.squeeze())
    _check_shape(source, array.shape)
    array = array.astype(complex if array.dtype.kind == "c" else float)
    if not (finite := np.isfinite(array)).all():
        place = ", column ".join(str(index + 1) for index in np.unravel_index(finite.argmin(), array.shape))
        raise InputError(f"{source} holds {np.sum(~finite)} NaN or infinite values, the first in row {place}")
    return array


def write_matrix(path: Path, array: np.ndarray, name: str) -> None:
    """In the format of the suffix; `name` is that of the variable in a MATLAB file."""
    if path.suffix.lower() == ".npy":
        return write_array(path, array)
    with atomic_path(path) as partial:
        if path.suffix.lower() == ".mat":
            scipy.io.savemat(partial, {name: array}, appendmat=False, oned_as="column")
        else:
            form = "%.15g%+.15gj" if array.dtype.kind == "c" else "%.15g"
            np.savetxt(partial, array + 0, [form] * math.prod(array.shape[1:]), ",")  # + 0 turns -0 into 0


def _read_matlab(path: Path, variable: str | None, usual_name: str | None) -> np.ndarray:
    import h5py

    if not h5py.is_hdf5(path):
        shapes = {name: shape for name, shape, kind in scipy.io.whosmat(path) if _NUMBERS.fullmatch(kind)}
        name = _chosen(path, shapes, variable, usual_name)
        array = scipy.io.loadmat(path, variable_names=[name], spmatrix=False)[name]
        return array.toarray() if scipy.sparse.issparse(array) else array
    with h5py.File(path) as file:
        shapes = {name: shape for name, item in file.items() if (shape := _stored_shape(item))}
        name = _chosen(path, shapes, variable, usual_name)
        item: Any = file[name]
        if isinstance(item, h5py.Dataset):
            return _stored_values(item).T
        _check_shape(path, (max(item[part].size for part in item),))
        if "data" not in item:  # it has only zeros
            return np.zeros(shapes[name])
        parts = _stored_values(item["data"]), item["ir"][()].astype(int), item["jc"][()].astype(int)
        array = scipy.sparse.csc_array(parts, shapes[name])
        array.check_format()
        return array.toarray()


def _stored_shape(item: Any) -> tuple[int, ...] | None:
    """Of a numeric variable of version 7.3, which reverses the axes and keeps a sparse matrix as a group."""
    if not _NUMBERS.fullmatch(np.bytes_(item.attrs.get("MATLAB_class", "double")).decode()):
        return None
    if "MATLAB_sparse" in item.attrs:
        return int(item.attrs["MATLAB_sparse"]), item["jc"].size - 1
    return (0, 0) if item.attrs.get("MATLAB_empty") else getattr(item, "shape", ())[::-1]


def _stored_values(dataset: Any) -> np.ndarray:
    array = np.asarray(dataset)
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def _chosen(
    path: Path, shapes: dict[str, tuple[int, ...]], variable: str | None, usual_name: str | None
) -> str:
    arrays = [name for name, shape in shapes.items() if math.prod(shape) > 1]
    usual = [name for name in arrays if name.lower() == str(usual_name).lower()]
    choices = [variable] if variable else usual or arrays
    if len(choices) != 1 or choices[0] not in shapes:
        held = ", ".join(f"{name} ({' x '.join(map(str, shape))})" for name, shape in shapes.items())
        raise InputError(f"{path} holds {held or 'no numeric array'}; name one as {path.name}:NAME")
    _check_shape(path, tuple(size for size in shapes[choices[0]] if size != 1))
    return choices[0]


def _check_shape(source: str | os.PathLike[str], shape: tuple[int, ...]) -> None:
    if len(shape) > 2 or not 0 < math.prod(shape) <= MAX_ENTRIES:
        raise InputError(
            f"{source} has the shape {shape}; a matrix has two axes and 1 to {MAX_ENTRIES:,} entries"
        )
