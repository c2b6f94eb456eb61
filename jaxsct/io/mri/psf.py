"""A point-spread function from a file, or from a description such as `disk:7`."""

import re
from pathlib import Path

import numpy as np

from jaxsct.core.errors import InputError, about
from jaxsct.inverse.imaging.deconvolution import checked_psf
from jaxsct.inverse.imaging.psf import measured_psf
from jaxsct.inverse.phantoms import disk_psf, gaussian_psf
from jaxsct.io.formats.pictures import Picture, read_picture

_WIDEST = {"disk": 1000, "gaussian": 125}


def read_psf(source: str, picture: Picture, as_is: bool = False) -> np.ndarray:
    """A PSF with sum 1 and two or three axes that suits the picture. A colour file counts as its mean.

    A file loses its background and is centred, unless it is to be taken `as_is`.
    """
    if described := re.fullmatch(r"(disk|gaussian):(\d+\.?\d*|\.\d+)", source):
        kind, width = described[1], float(described[2])
        if not 0 < width <= _WIDEST[kind] or (kind == "disk" and width % 1):
            raise InputError(
                f"--psf {source}: the width must be above 0 and at most {_WIDEST[kind]}, and whole for a disk"
            )
        return disk_psf(int(width)) if kind == "disk" else gaussian_psf(width)
    if not Path(source).exists():
        raise InputError(f"--psf {source} is neither a file, nor disk:DIAMETER or gaussian:SD in pixels")
    stored = read_picture(Path(source))
    ndim = max(2, len(stored.space))
    if ndim > min(3, max(2, len(picture.space))):
        raise InputError(f"{source} extends along {ndim} axes, but the image only along {len(picture.space)}")
    psf = stored.frames(ndim).mean(axis=0, dtype=float)
    if ndim == 3:  # depth to depth
        psf = np.moveaxis(
            psf, *(each.space.index(each.axes.rindex(each.depth)) for each in (stored, picture))
        )
    with about(source):
        return checked_psf(psf if as_is else measured_psf(psf))
