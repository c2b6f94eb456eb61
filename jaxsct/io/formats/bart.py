"""BART's `.cfl` as a volume, although it has no geometry."""

from pathlib import Path

import numpy as np

from jaxsct.core.errors import warn
from jaxsct.io.formats.arrays import read_array
from jaxsct.io.limits import check_size
from jaxsct.volumes.grids import Volume


def read_shape(path: Path) -> tuple[int, ...]:
    shape = read_array(path).shape
    check_size(path, shape)
    return shape


def read(path: Path) -> Volume:
    read_shape(path)
    warn(f"{path} states no voxel size, orientation or position")
    return Volume(np.array(read_array(path)), np.eye(4))
