"""Images in PNG, TIFF and NIfTI, read and written without a change of bit depth."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.io.formats.arrays import read_array, write_array
from jaxsct.io.formats.volumes import Volume, read_volume, write_volume
from jaxsct.io.limits import check_file, check_size, reading

_FORMATS = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".npy": "npy",
}
_NARROWEST_COLOUR_ARRAY = 16
"""An array with fewer columns than this is sooner a volume, such as a 3 x 3 x 3 PSF, than a colour image."""


@dataclass(frozen=True, eq=False)
class Picture:
    """Values as stored, with tifffile's letter for each axis: Y and X span a plane, and S is colours."""

    data: np.ndarray
    axes: str
    alpha: np.ndarray | None = None
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    spacing_mm: dict[str, float] = field(default_factory=dict)
    """Along those of X, Y and Z for which a TIFF states it."""
    tiff: dict[str, Any] = field(default_factory=dict)
    """What else a TIFF said of itself."""
    from_volume: bool = False
    """Whether the first three axes are those of the `affine`, in any order of their letters."""

    @property
    def depth(self) -> str:
        """The letter of the third axis of space, if any: Z, or else that of the last unnamed sequence."""
        return "Z" if "Z" in self.axes else re.sub("[^IQ]", "", self.axes)[-1:]

    @property
    def space(self) -> list[int]:
        """The axes that extend in space, in their stored order."""
        axes = sorted(map(self.axes.rindex, self.depth + "YX"))
        return [axis for axis in axes if self.data.shape[axis] > 1]

    @property
    def with_alpha(self) -> np.ndarray:
        if self.alpha is None:
            return self.data
        return np.concatenate([self.data, self.alpha], self.axes.index("S"))

    def with_alpha_apart(self) -> "Picture":
        axis = self.axes.find("S")
        if axis < 0 or self.data.shape[axis] not in (2, 4):
            return self
        colours, alpha = np.split(self.data, [-1], axis)
        return replace(self, data=colours, alpha=alpha)

    def frames(self, ndim: int) -> np.ndarray:
        """The planes (for 2) or volumes (for 3) one after another."""
        moved = np.moveaxis(self.data, self._spanned(ndim), range(-ndim, 0))
        return moved.reshape(-1, *moved.shape[-ndim:])

    def with_frames(self, frames: Sequence[np.ndarray]) -> "Picture":
        """The same picture with new values, rounded and clipped if its type is an integer."""
        ndim, data = frames[0].ndim, np.empty_like(self.data)
        values = np.stack(frames)
        if data.dtype.kind in "iu":
            values = values.astype(float).round().clip(np.iinfo(data.dtype).min, np.iinfo(data.dtype).max)
        moved = np.moveaxis(data, self._spanned(ndim), range(-ndim, 0))
        moved[...] = values.reshape(moved.shape)
        return replace(self, data=data)

    def _spanned(self, ndim: int) -> list[int]:
        return self.space if ndim == len(self.space) else sorted(self.axes.index(letter) for letter in "YX")


def read_picture(path: Path) -> Picture:
    from jaxsct.io.formats import tiff  # which imports `Picture`

    kind = _format(path)
    check_file(path)
    with reading(path):
        picture = {"png": _read_png, "tiff": tiff.read, "nifti": _read_nifti, "npy": _read_npy}[kind](path)
    data = picture.data
    if data.dtype.kind == "c" or not np.isfinite(data).all():
        raise InputError(f"{path} must hold real and finite values")
    if data.dtype == bool:
        return replace(picture, data=data * np.uint8(255))
    return replace(picture, data=data.astype(data.dtype.newbyteorder("=")))


def check_holds(path: Path, picture: Picture) -> None:
    """Refuse a format that would lose some of the picture's depth or axes."""
    kind, data = _format(path), picture.data
    flat = all(data.shape[axis] == 1 for axis, letter in enumerate(picture.axes) if letter not in "YXS")
    if kind != "tiff" and "extratags" in picture.tiff:
        raise InputError(f"{path} cannot say, as the TIFF does, that it is shown turned; write a .tif")
    if kind == "png" and not (flat and data.dtype in (np.uint8, np.uint16)):
        raise InputError(
            f"{path} cannot hold {data.dtype} values of shape {data.shape}; write a .tif or .nii"
        )


def write_picture(path: Path, picture: Picture) -> None:
    check_holds(path, picture)
    kind = _format(path)
    data = picture.with_alpha
    if kind == "png":
        data = np.moveaxis(data, picture.axes.index("S"), -1) if "S" in picture.axes else data[..., None]
        plane = (picture.data.shape[axis] for axis in sorted(map(picture.axes.index, "YX")))
        write_png(path, data.reshape(*plane, -1))
    elif kind == "npy":
        write_array(path, data)
    else:
        (_write_tiff if kind == "tiff" else _write_nifti)(path, picture)


def write_png(path: Path, data: np.ndarray) -> None:
    """Rows x columns, or those x 1 to 4 channels, of 8 or 16 bits."""
    from imagecodecs import png_encode

    with atomic_path(path) as partial:
        partial.write_bytes(png_encode(np.ascontiguousarray(data)))


def _format(path: Path) -> str:
    kind = next((kind for suffix, kind in _FORMATS.items() if path.name.lower().endswith(suffix)), None)
    if kind is None:
        raise InputError(f"the name of {path} must end in one of {', '.join(_FORMATS)}")
    return kind


def _read_png(path: Path) -> Picture:
    from imagecodecs import png_decode
    from PIL import PngImagePlugin

    with PngImagePlugin.PngImageFile(path) as header:
        check_size(path, header.size)
        header.verify()
    data = png_decode(path.read_bytes())  # Pillow would cut 16-bit colour to 8 bits
    return Picture(data, "YXS"[: data.ndim]).with_alpha_apart()


def _write_tiff(path: Path, picture: Picture) -> None:
    from jaxsct.io.formats import tiff

    if picture.from_volume:  # whose first axis becomes the rows
        plane = [picture.axes.index(letter) for letter in "XY"]
        data, axes = np.moveaxis(picture.data, plane, (-2, -1)), re.sub("[XY]", "", picture.axes) + "YX"
        sizes = np.linalg.norm(picture.affine[:3, [*plane, picture.axes.index("Z")]], axis=0).tolist()
        picture = Picture(data, axes, spacing_mm=dict(zip("YXZ", sizes, strict=True)))
    tiff.write(path, picture)


def _write_nifti(path: Path, picture: Picture) -> None:
    """Rows, columns and depth come first, unless the picture was a volume."""
    data, affine = picture.with_alpha, picture.affine
    if not picture.from_volume:
        space = [picture.axes.rindex(letter) for letter in "YX" + picture.depth]
        data = np.moveaxis(data, space, range(len(space)))
        data = data if picture.depth else data[:, :, None]
        unstated = picture.spacing_mm.get("X", 1)
        affine = affine * [*(picture.spacing_mm.get(letter, unstated) for letter in "YXZ"), 1]
    write_volume(path, Volume(data.astype(np.float32) if data.dtype == np.float16 else data, affine))


def _read_nifti(path: Path) -> Picture:
    volume = read_volume(path)
    # A single slice may lie along any axis.
    thin = next((axis for axis in (2, 1, 0) if volume.data.shape[axis] == 1), 2)
    axes = "XY"[:thin] + "Z" + "XY"[thin:] + "T" * (volume.data.ndim - 3)
    return Picture(volume.data, axes, affine=volume.affine, from_volume=True)


def _read_npy(path: Path) -> Picture:
    data = np.atleast_2d(read_array(path))
    check_size(path, data.shape)
    if data.ndim > 2 and data.shape[-1] in (1, 3, 4) and data.shape[-2] >= _NARROWEST_COLOUR_ARRAY:
        return Picture(data, ("T" * data.ndim + "ZYXS")[-data.ndim :]).with_alpha_apart()
    return Picture(data, ("T" * data.ndim + "ZYX")[-data.ndim :])
