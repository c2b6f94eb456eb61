"""Samples of a signal, an image or a volume on an even grid, written as numbers or as a picture."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import atomic_path
from jaxsct.io.formats.pictures import Picture, write_picture
from jaxsct.io.tables.matrices import write_matrix

_TABLES, _IMAGES = (".npy", ".mat", ".csv"), (".tif", ".tiff", ".nii", ".nii.gz")
_SUFFIXES = {1: (*_TABLES, ".png"), 2: (*_TABLES, *_IMAGES, ".png"), 3: (".npy", ".mat", *_IMAGES)}
_MOST_MATLAB_BYTES = 2**31
_MOST_PLOTTED = 10**6


def check_samples_file(path: Path, shape: tuple[int, ...]) -> None:
    name, suffixes, count = path.name.lower(), _SUFFIXES[len(shape)], np.prod(shape, dtype=float)
    if not name.endswith(suffixes):
        raise InputError(f"cannot write {len(shape)}-D samples to {path}: use one of {', '.join(suffixes)}")
    if (name.endswith(".mat") and 4 * count >= _MOST_MATLAB_BYTES) or (
        name.endswith(".png") and len(shape) == 1 and count > _MOST_PLOTTED
    ):
        raise InputError(f"{count:.3g} samples are too many for {path}; write a .npy")


def write_samples(path: Path, samples: Float[np.ndarray, " *shape"], step: float) -> None:
    """A PNG is for looking at: a signal's graph, or an image in grey from its least to its largest value."""
    name = path.name.lower()
    if name.endswith(_TABLES):
        write_matrix(path, samples, "s")
    elif name.endswith(_IMAGES):
        affine = np.diag([step, step, step, 1.0])
        write_picture(path, Picture(samples, "ZYX"[-samples.ndim :], affine=affine))
    else:
        from matplotlib.figure import Figure
        from matplotlib.image import imsave

        with atomic_path(path) as partial:
            if samples.ndim == 2:
                imsave(partial, samples, cmap="gray", format="png")
            else:
                figure = Figure((9, 3), layout="constrained")
                figure.add_subplot(xlabel="t", ylabel="s(t)").plot(
                    step * np.arange(len(samples)), samples, lw=1
                )
                figure.savefig(partial, format="png")
