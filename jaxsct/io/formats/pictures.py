"""Images in PNG, TIFF and NIfTI, read and written without a change of bit depth."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.io.formats.arrays import read_array, write_array
from jaxsct.io.limits import check_file, check_size, reading

_FORMATS = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".npy": "npy",
}
_NOT_SPACE = "SCT"
"""tifffile's letters for colours, channels and time."""
_NARROWEST_COLOUR_ARRAY = 16
"""An array with fewer columns than this is sooner a volume, such as a 3 x 3 x 3 PSF, than a colour image."""


@dataclass(frozen=True, eq=False)
class Picture:
    """Values as stored, with a letter for each axis: Y and X span a plane, and S, C and T are not space."""

    data: np.ndarray
    axes: str
    alpha: np.ndarray | None = None
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    tiff_options: dict[str, Any] = field(default_factory=dict)

    @property
    def space(self) -> list[int]:
        """The axes that extend in space, in their stored order."""
        return [
            axis
            for axis, letter in enumerate(self.axes)
            if letter not in _NOT_SPACE and self.data.shape[axis] > 1
        ]

    def frames(self, ndim: int) -> np.ndarray:
        """The planes (for 2) or volumes (for 3) one after another."""
        moved = np.moveaxis(self.data, self._spanned(ndim), range(-ndim, 0))
        return moved.reshape(-1, *moved.shape[-ndim:])

    def with_frames(self, frames: Sequence[np.ndarray]) -> "Picture":
        """The same picture with new values, rounded and clipped if its type is an integer."""
        ndim, data = frames[0].ndim, np.empty_like(self.data)
        values = np.stack(frames)
        if data.dtype.kind in "iu":
            values = np.clip(
                np.round(values.astype(float)), np.iinfo(data.dtype).min, np.iinfo(data.dtype).max
            )
        moved = np.moveaxis(data, self._spanned(ndim), range(-ndim, 0))
        moved[...] = values.reshape(moved.shape)
        return replace(self, data=data)

    def _spanned(self, ndim: int) -> list[int]:
        return self.space if ndim == len(self.space) else sorted(self.axes.index(letter) for letter in "YX")


def read_picture(path: Path) -> Picture:
    kind = _format(path)
    check_file(path)
    with reading(path):
        picture = {"png": _read_png, "tiff": _read_tiff, "nifti": _read_nifti, "npy": _read_npy}[kind](path)
    data = picture.data
    if data.dtype.kind == "c" or not np.isfinite(data).all():
        raise InputError(f"{path} must hold real and finite values")
    if data.dtype == bool:
        return replace(picture, data=data * np.uint8(255))
    return replace(picture, data=data.astype(data.dtype.newbyteorder("=")))


def check_holds(path: Path, picture: Picture) -> None:
    """Refuse a format that would lose some of the picture's depth or axes."""
    kind, data = _format(path), picture.data
    flat = all(
        size == 1 for size, letter in zip(data.shape, picture.axes, strict=True) if letter not in "YXS"
    )
    if kind == "png" and not (flat and data.dtype in (np.uint8, np.uint16)):
        raise InputError(
            f"{path} cannot hold {data.dtype} values of shape {data.shape}; write a .tif or .nii"
        )


def write_picture(path: Path, picture: Picture) -> None:
    check_holds(path, picture)
    kind = _format(path)
    data = (
        picture.data
        if picture.alpha is None
        else np.concatenate([picture.data, picture.alpha], picture.axes.index("S"))
    )
    if kind == "png":
        data = np.moveaxis(data, picture.axes.index("S"), -1) if "S" in picture.axes else data[..., None]
        write_png(
            path,
            data.reshape(*(picture.data.shape[axis] for axis in sorted(map(picture.axes.index, "YX"))), -1),
        )
    elif kind == "tiff":
        _write_tiff(path, data, picture)
    elif kind == "npy":
        write_array(path, data)
    else:
        from jaxsct.io.formats.volumes import Volume, write_volume

        data = np.moveaxis(data, sorted(map(picture.axes.index, "YX")), (0, 1))
        data = data[:, :, None] if picture.axes in ("YX", "YXS") else data
        write_volume(path, Volume(data, picture.affine))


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
    return _without_alpha(Picture(data, "YXS"[: data.ndim]))


def _read_tiff(path: Path) -> Picture:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        check_size(path, series.shape)
        # Programs that save a stack page by page leave one series for each.
        pages = [each for each in file.series if (each.shape, each.dtype) == (series.shape, series.dtype)]
        check_size(path, (len(pages), *series.shape))
        kinds = tifffile.PHOTOMETRIC
        # ImageJ's palettes, inverted ones too, only tint the values that were measured.
        if page.photometric not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB) and not file.is_imagej:
            return _as_colours(path, series.dtype, len(file.pages) > 1)
        data, axes = np.stack([each.asarray() for each in pages]), "Q" + series.axes
        data, axes = (data, axes) if len(pages) > 1 else (data[0], series.axes)
        kept = {
            key: value
            for key, value in (file.imagej_metadata or {}).items()
            if key in ("spacing", "unit", "finterval")
        }
        options = {
            "resolution": page.resolution,
            "resolutionunit": page.resolutionunit,
            "imagej": file.is_imagej,
            "metadata": kept,
        }
        picture = Picture(data, axes, tiff_options=options)
        if page.photometric == kinds.RGB or any(page.extrasamples):
            picture = _without_alpha(picture)
        # By the tag itself, as tifffile reports the same for a file that has none.
        inverted = page.tags.valueof("PhotometricInterpretation") == kinds.MINISWHITE and not file.is_imagej
        return replace(picture, data=~picture.data) if inverted and data.dtype.kind in "bu" else picture


def _as_colours(path: Path, dtype: np.dtype, stack: bool) -> Picture:
    """A TIFF whose numbers are not intensities, such as a palette's indices or inks, as it is shown."""
    import SimpleITK as sitk

    data = sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="TIFFImageIO"))
    data = (data >> 8).astype(dtype) if (data.dtype, dtype) == (np.uint16, np.uint8) else data
    return _without_alpha(Picture(data, ("Q" * stack + "YXS")[: data.ndim]))


def _write_tiff(path: Path, data: np.ndarray, picture: Picture) -> None:
    import tifffile

    axes = picture.axes
    if "S" in axes and data.shape[axes.index("S")] == 1:
        data, axes = data.squeeze(axes.index("S")), axes.replace("S", "")
    if axes.replace("S", "")[-2:] != "YX":  # from NIfTI, whose first two axes are the plane
        data, axes = np.moveaxis(data, (0, 1), (-2, -1)), axes[2:] + "YX"
    colour = "S" in axes and data.shape[axes.index("S")] in (3, 4)
    options = picture.tiff_options | {"metadata": picture.tiff_options.get("metadata", {}) | {"axes": axes}}
    planar = None if "S" not in axes else "contig" if axes.endswith("S") else "separate"
    options |= {} if picture.alpha is None else {"extrasamples": ["unassalpha"]}
    with atomic_path(path) as partial:
        tifffile.imwrite(
            partial, data, photometric="rgb" if colour else "minisblack", planarconfig=planar, **options
        )


def _read_nifti(path: Path) -> Picture:
    from jaxsct.io.formats.volumes import read_volume

    volume = read_volume(path)
    # A single slice may lie along any axis.
    thin = next((axis for axis in (2, 1, 0) if volume.data.shape[axis] == 1), 2)
    return Picture(
        volume.data, "XY"[:thin] + "Z" + "XY"[thin:] + "T" * (volume.data.ndim - 3), affine=volume.affine
    )


def _read_npy(path: Path) -> Picture:
    data = np.atleast_2d(read_array(path))
    check_size(path, data.shape)
    if data.ndim > 2 and data.shape[-1] in (1, 3, 4) and data.shape[-2] >= _NARROWEST_COLOUR_ARRAY:
        return _without_alpha(Picture(data, ("T" * data.ndim + "ZYXS")[-data.ndim :]))
    return Picture(data, ("T" * data.ndim + "ZYX")[-data.ndim :])


def _without_alpha(picture: Picture) -> Picture:
    axis = picture.axes.find("S")
    if axis < 0 or picture.data.shape[axis] not in (2, 4):
        return picture
    colours, alpha = np.split(picture.data, [-1], axis)
    return replace(picture, data=colours, alpha=alpha)
