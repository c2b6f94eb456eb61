"""The inverse problem of a blurred image, with nothing assumed about what lies beyond its frame."""

from dataclasses import replace
from typing import Literal

import numpy as np
from jaxtyping import Float, Real

from jaxsct.core.errors import InputError
from jaxsct.inverse.imaging.noise import image_noise, photon_noise
from jaxsct.inverse.imaging.problem import Problem, normalised, scaled_problem
from jaxsct.inverse.operators.base import Mask
from jaxsct.inverse.operators.fourier import Convolution, fast_size

_ROUNDING_SD = 12**-0.5


def deconvolution_problem(
    image: Real[np.ndarray, " *shape"],
    psf: Real[np.ndarray, " *kernel"],
    *,
    noise_sd: float | None = None,
    noise_model: Literal["gaussian", "poisson"] = "gaussian",
) -> Problem:
    """The `Problem` of a blurred image.

    The point-spread function has its origin at index size // 2, and is scaled to sum to 1.
    Light from beyond the frame is blurred into it, so the unknown is larger than the image, and only the
    frame is observed (Almeida and Figueiredo, 2013). That leaves no ringing at the edges.

    With the `noise_model` "poisson", the values are photon counts, or a multiple of them. `noise_sd` is
    then the root mean square of the noise over the image.
    """
    image, psf = np.asarray(image), checked_psf(psf)
    if psf.ndim != image.ndim:
        raise InputError(f"the PSF has {psf.ndim} axes, but the image has {image.ndim}")
    values, peak = normalised(image, np.float32)
    if not np.isfinite(peak):
        raise InputError("the image holds NaN or infinity")
    if noise_model not in ("gaussian", "poisson"):
        raise InputError(f"the noise model {noise_model!r} is neither gaussian nor poisson")
    poisson = noise_model == "poisson" and bool(values.any())
    if poisson and values.min() < 0:
        raise InputError(f"photon counts cannot be negative, but the image goes down to {image.min():g}")
    if noise_sd is None and poisson:
        noise_sd = photon_noise(values) * peak
    elif noise_sd is None:
        noise_sd = max(image_noise(values) * peak, _ROUNDING_SD if image.dtype.kind in "iu" else 0.0)
    # The transforms are periodic, so a margin at the end of each axis serves both of its edges.
    grid = tuple(fast_size(size + width + 1) for size, width in zip(image.shape, psf.shape, strict=True))
    margins = [(0, total - size) for total, size in zip(grid, image.shape, strict=True)]
    frame = np.ones(image.shape, bool)
    observed = np.pad(frame, margins)
    operator = Mask(observed.astype(np.float32)) @ Convolution(psf, grid)
    start = _bridged(values, grid)
    problem = scaled_problem(
        operator, start * observed, observed, frame, noise_sd / peak, unit=peak, start=start
    )
    return replace(problem, poisson=poisson)


def checked_psf(psf: Real[np.ndarray, " *kernel"]) -> Float[np.ndarray, " *kernel"]:
    """With sum 1, and without the rim of zeros that would only enlarge the problem."""
    psf = np.asarray(psf)
    if psf.dtype.kind not in "biuf" or not 0 < (total := psf.sum(dtype=float)) < np.inf:
        raise InputError("the PSF must be real and finite, with a positive sum")
    centre = np.floor_divide(psf.shape, 2)
    reach = np.abs(np.argwhere(psf) - centre).max(axis=0)
    window = tuple(slice(middle - far, middle + far + 1) for middle, far in zip(centre, reach, strict=True))
    return (psf[window] / total).astype(np.float32)


def _bridged(values: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """Each margin filled with a ramp from the last row back to the first."""
    for axis, total in enumerate(grid):
        rows = np.moveaxis(values, axis, 0)
        ramp = np.linspace(rows[-1], rows[0], total - len(rows), dtype=np.float32)
        values = np.moveaxis(np.concatenate([rows, ramp]), 0, axis)
    return np.ascontiguousarray(values)
