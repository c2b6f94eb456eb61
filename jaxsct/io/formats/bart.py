"""BART's `.cfl` as a volume, although it has no geometry."""

from pathlib import Path

import numpy as np

from jaxsct.core.errors import warn
from jaxsct.io.formats.arrays import read_array
from jaxsct.io.formats.header import Header
from jaxsct.io.limits import check_size
from jaxsct.volumes.grids import Volume


def read_header(path: Path) -> Header:
    shape = read_array(path).shape
    check_size(path, shape)
    return Header(shape, {})


def read(path: Path) -> Volume:
    read_header(path)
    warn(f"{path} states no voxel size, orientation or position")
    return Volume(np.array(read_array(path)), np.eye(4))
