"""Reading a mask, and telling it from an image that was saved under its name."""

from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.cohort.images import read_scalar
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.formats.dicom.datasets import modality
from jaxsct.io.formats.dicom.files import dicom_files
from jaxsct.io.formats.dicom.structures import read_body
from jaxsct.io.formats.volumes import is_series
from jaxsct.volumes.grids import Volume

_MOST_TEXTURE = 0.1
"""In a map of labels, hardly any voxel differs from both of its neighbours."""


def is_structure_set(path: Path) -> bool:
    if not is_series(path):
        return False
    first = next(dicom_files(path), None) if path.is_dir() else path
    return first is not None and modality(first) == "RTSTRUCT"


def read_mask(files: PatientFiles, path: Path, *images: Volume | None) -> Volume:
    """True for the voxels above 0, or above 0.5 if they are not whole numbers.

    A structure set gives its body contour, on the first of the `images` in whose frame it was drawn.
    """
    if is_structure_set(path):
        return read_body(path, [each for each in images if each])
    mask = read_scalar(path, files.among)
    if _is_image(mask.data):
        span = f"{np.nanmin(mask.data):g} to {np.nanmax(mask.data):g}"
        raise InputError(
            f"patient {files.name}: {path} is not a mask but an image, with values from {span}; "
            "a mask is 1 inside the body and 0 outside"
        )
    inside = mask.data > (0.5 if mask.data.dtype.kind == "f" else 0)
    if not inside.any():
        raise InputError(f"patient {files.name}: the mask {path} is empty")
    return Volume(inside, mask.affine)


def _is_image(values: np.ndarray) -> bool:
    """A mask may have any value inside, a soft edge, a little ringing from interpolation, or many labels."""
    longest = np.moveaxis(values, int(np.argmax(values.shape)), 0)
    lines = longest[:, :: longest.shape[1] // 32 + 1, :: longest.shape[2] // 32 + 1].astype(np.float32)
    lines = np.nan_to_num(lines, posinf=0, neginf=0)
    top = lines.max()
    if lines.min() < -max(1, 0.3 * top):
        return True
    if np.count_nonzero(lines > 0.8 * top) >= 0.4 * np.count_nonzero(lines > 0.1 * top):
        return False
    changes = np.abs(np.diff(lines, axis=0)) > 1e-3 * top
    textured = np.count_nonzero(changes[1:] & changes[:-1])
    return bool(textured > _MOST_TEXTURE * np.count_nonzero(lines > 0.02 * top) and len(np.unique(lines)) > 4)
