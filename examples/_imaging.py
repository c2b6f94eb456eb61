"""What the imaging examples and benchmarks share: test images, simulated scans and the best weight."""

import functools
from pathlib import Path

import numpy as np
import scipy.ndimage
import scipy.optimize

from jaxsct import inverse as inv
from jaxsct.io.formats.pictures import read_picture


def grey(path: Path) -> np.ndarray:
    image = read_picture(path).frames(2).mean(axis=0, dtype=np.float32)
    return image / image.max()


def textured_head(size: int) -> np.ndarray:
    folds = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(size, size)), size / 60)
    return (np.sqrt(inv.shepp_logan(size)) * (0.75 + 0.25 * np.tanh(2 * folds / folds.std()))).astype("f")


def vessels(size: int) -> np.ndarray:
    random, image = np.random.default_rng(0), np.zeros((size, size), np.float32)
    for _ in range(14):
        angles = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, size**-0.5, size))
        path = size / 2 + np.cumsum([np.cos(angles), np.sin(angles)], axis=1) * 0.48
        image[tuple(path.astype(int))] = np.linspace(1, 0.3, size)
    image = scipy.ndimage.gaussian_filter(image, 0.8)
    return image / image.max()


def cells(size: int) -> np.ndarray:
    random, grid = np.random.default_rng(0), np.indices((size, size)).T / size
    distances = np.linalg.norm(grid - random.random((25, 1, 1, 2)), axis=-1) / random.uniform(
        0.03, 0.09, (25, 1, 1)
    )
    image = np.sum(np.sqrt(np.maximum(1.3 - distances**2, 0)) * (distances < 1), axis=0)
    return (image / image.max()).astype(np.float32)


def noisy(values: np.ndarray, image: np.ndarray, snr_db: float) -> np.ndarray:
    """With white noise that lies `snr_db` below the image's root mean square."""
    real, imaginary = np.random.default_rng(0).normal(size=(2, *values.shape))
    noise = (real + 1j * imaginary) / np.sqrt(2) if np.iscomplexobj(values) else real
    return values + noise * np.sqrt(np.mean(image**2)) * 10 ** (-snr_db / 20)


def spectrum(images: np.ndarray, ndim: int = 2) -> np.ndarray:
    axes = range(-ndim, 0)
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(images, axes), axes=axes, norm="ortho"), axes)


def lines(image: np.ndarray, snr_db: float, count: int = 40) -> inv.Problem:
    return inv.mri_problem(inv.radial_mask(image.shape, count) * noisy(spectrum(image), image, snr_db)[None])


def defocus(image: np.ndarray, snr_db: float) -> inv.Problem:
    psf = inv.disk_psf(7)
    return inv.deconvolution_problem(noisy(scipy.ndimage.convolve(image, psf), image, snr_db), psf)


def decibels(truth: np.ndarray, estimate: np.ndarray) -> float:
    return float(inv.signal_to_error(truth, estimate))


def with_best_weight(
    problem: inv.Problem,
    solver: inv.Solver,
    truth: np.ndarray,
    near: float,
    octaves: tuple[int, int] = (-4, 4),
    within: float = 0.3,
) -> inv.Restored:
    """The result of least error, which only a simulation can know, to `within` that many octaves."""

    @functools.cache
    def run(octave: float) -> inv.Restored:
        return inv.restore(problem, solver, near * 2**octave)

    best = scipy.optimize.minimize_scalar(
        lambda octave: -decibels(truth, run(octave).image), bounds=octaves, options={"xatol": within}
    )
    return run(best.x)


def moving_series(image: np.ndarray, frames: int, motion: str = "beating") -> np.ndarray:
    """One cycle of an image that is `beating` in its middle, or `breathing` as a whole."""
    offsets = np.indices(image.shape) - len(image) / 2
    if motion == "beating":
        field = offsets / 4 * np.exp(-np.sum(offsets**2, axis=0) / (2 * (len(image) / 8) ** 2))
    else:
        field = np.reshape([len(image) / 32, 0], (2, 1, 1))
    swings = np.sin(2 * np.pi * np.arange(frames) / frames)
    places = (offsets + len(image) / 2 + swing * field for swing in swings)
    return np.stack([scipy.ndimage.map_coordinates(image, place, order=1) for place in places])


def sixfold(series: np.ndarray, coils: int) -> tuple[np.ndarray, np.ndarray]:
    """K-space with other random lines in each frame, as coils x frames x image, and its maps."""
    frames, *shape = series.shape
    maps = inv.coil_maps(tuple(shape), coils)
    masks = [inv.variable_density_mask((1, shape[1]), 6, centre=4, decay=1, seed=t) for t in range(frames)]
    return (np.stack(masks) * noisy(spectrum(maps[:, None] * series), series, 30)).astype(np.complex64), maps
