"""Writing the images of a scan, which come in BART's dimensions."""

import math
from pathlib import Path

import numpy as np

from jaxsct.core.errors import about
from jaxsct.io.formats.arrays import array_files, write_array
from jaxsct.io.formats.pictures import write_png
from jaxsct.io.formats.volumes import Volume, write_volume
from jaxsct.io.limits import check_suffix
from jaxsct.io.mri.layout import DIMENSIONS
from jaxsct.io.mri.scans import Scan

_SUFFIXES = (".cfl", ".npy", ".nii", ".nii.gz", ".png")


def image_files(path: Path) -> list[Path]:
    """The files that `write_images` would make, or a refusal of the name."""
    check_suffix(path, _SUFFIXES)
    return array_files(path) if path.suffix.lower() == ".cfl" else [path]


def nifti_affine(path: Path, scan: Scan) -> np.ndarray | None:
    """None for other formats. Slices that make no even grid are refused."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        return None
    with about(scan.path):
        return scan.raw.placement.affine(scan.voxel_mm, scan.view)


def write_images(path: Path, scan: Scan, whole: np.ndarray) -> None:
    """Complex for `.cfl` and `.npy`. NIfTI and PNG hold the magnitude; a PNG tiles all planes."""
    if (affine := nifti_affine(path, scan)) is not None:
        write_volume(path, Volume(as_volumes(scan, whole), affine, oriented=scan.raw.placement.oriented))
    elif path.suffix.lower() == ".png":
        write_png(path, _tiled(np.abs(whole)))
    else:
        used = max(scan.stored_axes, *(axis + 1 for axis, size in enumerate(whole.shape) if size > 1), 1)
        write_array(path, whole.reshape(whole.shape[:used]))


def as_volumes(scan: Scan, whole: np.ndarray) -> np.ndarray:
    """The magnitude, with any echoes or frames on a fourth axis."""
    planes, depth = np.abs(whole), whole.shape[2]
    if depth == 1 or len(scan.raw.placement.centres) > 1:  # slices and slabs continue the third axis
        planes = np.moveaxis(planes, DIMENSIONS["slices"], 3)
        depth *= whole.shape[DIMENSIONS["slices"]]
    volumes = planes.reshape((*planes.shape[:2], depth, -1), order="F")
    return volumes if np.size(volumes, 3) > 1 else volumes[..., 0]


def _tiled(magnitude: np.ndarray) -> np.ndarray:
    """8-bit planes on one grey scale, in rows."""
    magnitude = np.atleast_2d(magnitude.squeeze())
    planes = np.moveaxis(magnitude.reshape((*magnitude.shape[:2], -1), order="F"), 2, 0)
    columns = math.ceil(math.sqrt(len(planes)))
    planes = np.pad(planes, [(0, -len(planes) % columns), (0, 0), (0, 0)])
    sheet = np.concatenate([np.hstack(list(row)) for row in planes.reshape(-1, columns, *planes.shape[1:])])
    return np.round(sheet / (sheet.max() or 1) * 255).astype(np.uint8)
