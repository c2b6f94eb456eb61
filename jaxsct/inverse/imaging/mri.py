"""The inverse problem of an MRI scan, Cartesian or not, with its coil maps if none are given."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float

from jaxsct.core.errors import InputError
from jaxsct.inverse.imaging import coils, partial_fourier
from jaxsct.inverse.imaging.coils import Samples
from jaxsct.inverse.imaging.espirit import CALIBRATION_SIZE, calibration_region
from jaxsct.inverse.imaging.noise import kspace_noise
from jaxsct.inverse.imaging.problem import Problem, normalised, scaled_problem
from jaxsct.inverse.operators.base import Mask, Operator
from jaxsct.inverse.operators.fourier import Fourier
from jaxsct.inverse.operators.nufft import Nufft
from jaxsct.inverse.operators.scans import NufftSeries
from jaxsct.inverse.solvers.linear import tikhonov

_GRID_MARGIN = 8
_GRIDDING_ACCURACY = 5e-4


def mri_problem(
    kspace: Samples,
    maps: Complex[np.ndarray, "..."] | None = None,
    *,
    trajectory: Float[np.ndarray, "*samples axes"] | None = None,
    shape: tuple[int, ...] | None = None,
    calibration: Complex[np.ndarray, "coils *block"] | None = None,
    noise_sd: float | None = None,
    noise: Complex[np.ndarray, "coils *noise"] | None = None,
    temporal: bool = False,
) -> Problem:
    """The `Problem` of an MRI scan, Cartesian or not.

    `kspace` is centred and 0 where it was not measured, or else holds the samples along a `trajectory`.
    The trajectory is in cycles per field of view, and `shape` by default that of `image_shape`. Without a
    `shape` or maps, a partial echo whose peak is far from the centre is padded so as to be centred.

    `maps` are [coils, *image], or [sets, coils, *image]. Without them, they come by ESPIRiT from the centre
    of `calibration`, or else of the k-space itself; many coils are then first compressed to those
    combinations that hold 99.9% of the centre's energy.

    `noise` holds samples of each coil without a signal, with which all else is whitened first. With
    `temporal`, the axis after the coils counts the frames of a series, as does the first of the trajectory.
    """
    kspace, peak = normalised(np.asarray(kspace), np.complex64)
    if not np.isfinite(peak):
        raise InputError("the k-space holds NaN or infinity")
    if trajectory is None and shape is None and maps is None:
        power = np.sum(np.abs(kspace) ** 2, axis=tuple(range(1 + temporal)))
        kspace = partial_fourier.recentred(kspace, *partial_fourier.find_centre(power))
    empty = not kspace.any()
    observed = np.any(kspace, axis=0) | empty
    if trajectory is None:
        shape = kspace.shape[1 + temporal :]
        sampling, radius = _on_grid(shape, observed)
    else:
        trajectory = np.asarray(trajectory, np.float32)
        shape = shape or (image_shape(trajectory) if maps is None else maps.shape[-trajectory.shape[-1] :])
        sampling, radius = _along(trajectory, shape, observed, temporal)
    window = partial_fourier.phase_window(observed.reshape(-1, *shape)) if trajectory is None else None

    def noise_level(samples: Samples) -> float:
        return kspace_noise(samples, radius) if noise_sd is None else noise_sd / peak

    def problem(
        operator: Operator, data: np.ndarray, support: ArrayLike, level: float, unit: float
    ) -> Problem:
        support = np.broadcast_to(support, (*observed.shape[:temporal], *shape))
        return scaled_problem(
            operator, data, observed, support, level, unit=unit, window=window, temporal=temporal
        )

    if maps is None and (len(kspace) == 1 or empty):
        return problem(sampling, kspace[0], True, noise_level(kspace[:, observed]), peak)
    mixing = None if noise is None else coils.whitening(_checked_noise(np.asarray(noise), len(kspace)))
    kspace = coils.mixed(mixing, kspace)
    level = noise_level(samples := kspace[:, observed])
    if maps is None:
        if calibration is not None:
            centre = _centre(coils.mixed(mixing, calibration / peak))
        elif trajectory is None:
            centre = _centre(time_average(kspace) if temporal else kspace)
        else:
            centre = _gridded_centre(samples, trajectory[observed], shape)
        fewer, mixing, cartesian = coils.compression(centre), None, trajectory is None
        centre, kspace, samples = (coils.mixed(fewer, each) for each in (centre, kspace, samples))
        sets = coils.estimated_maps(centre, shape, level * cartesian, may_fold=cartesian)
    else:
        sets = coils.given_maps(np.asarray(maps), (len(kspace), *shape))
    # This only weights the misfit. As the maps are mixed too, the image keeps the shading of the real coils.
    if noise is None and (mixing := coils.whitening_from_data(samples, radius)) is not None:
        kspace, level = coils.mixed(mixing, kspace), noise_level(coils.mixed(mixing, samples))
    operator, support, strength = coils.sensitivities(sets, mixing, temporal)
    return problem(sampling @ operator, kspace, support, level, peak / strength)


def time_average(kspace: Complex[np.ndarray, "coils frames *grid"]) -> Complex[np.ndarray, "coils *grid"]:
    """The mean of each sample over the frames that measured it."""
    return kspace.sum(axis=1) / np.maximum(np.any(kspace, axis=0).sum(axis=0, dtype=np.float32), 1)


def _on_grid(shape: tuple[int, ...], observed: np.ndarray) -> tuple[Operator, np.ndarray]:
    """The sampling, and how far each observed sample lies from k = 0, in cycles per pixel."""
    radius = np.sqrt(sum(k**2 for k in np.ix_(*(np.fft.fftshift(np.fft.fftfreq(n)) for n in shape))))
    sampling = Mask(_compact(observed).astype(np.float32)) @ Fourier(len(shape))
    return sampling, np.broadcast_to(radius, observed.shape)[observed]


def _along(
    trajectory: np.ndarray, shape: tuple[int, ...], observed: np.ndarray, temporal: bool
) -> tuple[Operator, np.ndarray]:
    if trajectory.shape != (expected := (*observed.shape, len(shape))):
        raise InputError(f"the trajectory has the shape {trajectory.shape}, not {expected}")
    check_reach(trajectory, shape)
    kind = NufftSeries if temporal else Nufft
    sampling = kind(trajectory, shape, observed.astype(np.float32), accuracy=_GRIDDING_ACCURACY)
    return sampling, np.linalg.norm(trajectory[observed] / shape, axis=-1)


def _checked_noise(noise: np.ndarray, count: int) -> np.ndarray:
    if len(noise) != count or not np.isfinite(noise).all():
        raise InputError(f"the noise scan must be finite and have {count} coils first, not {noise.shape}")
    return noise


def image_shape(trajectory: Float[np.ndarray, "*samples axes"]) -> tuple[int, ...]:
    """The even number nearest to twice the largest |k|, over the axes that the samples fill as a ball.

    Any other axis, such as the third of a stack of stars, gets the even size that holds its own range.
    """
    points = np.reshape(trajectory, (-1, trajectory.shape[-1]))
    reach = np.abs(points).max(axis=0)
    for count in range(len(reach), 1, -1):
        radius = np.linalg.norm(points[:, :count], axis=1).max()
        if 0.85 * radius <= reach[:count].min():
            reach[:count] = radius
            break
    return tuple(2 * max(1, int(value + 0.5)) for value in reach)


def check_reach(trajectory: Float[np.ndarray, "*samples axes"], shape: Sequence[int]) -> None:
    reach = np.abs(trajectory).reshape(-1, len(shape)).max(axis=0)
    if not np.all(reach <= np.divide(shape, 2) + 1):
        raise InputError(
            f"the trajectory reaches {reach.max():.4g} cycles per field of view, more than one sample "
            f"beyond an image of {' x '.join(map(str, shape))}; check its units and the size"
        )


def _compact(observed: Bool[np.ndarray, " *image"]) -> np.ndarray:
    """Length 1 along the axes that are fully sampled, which then need no FFT in the iteration."""
    for axis in range(observed.ndim):
        first = observed.take([0], axis)
        observed = first if np.all(observed == first) else observed
    return observed


def _centre(kspace: Samples) -> Samples:
    return kspace[(slice(None), *calibration_region(np.any(kspace, axis=0)))].astype(np.complex64)


def _gridded_centre(samples: Samples, points: np.ndarray, shape: tuple[int, ...]) -> Samples:
    """The Cartesian centre of k-space, from coil images of low resolution that fit the samples there."""
    small = tuple(min(size, CALIBRATION_SIZE + _GRID_MARGIN) for size in shape)
    near = np.all(np.abs(points) <= np.divide(small, 2), axis=1)
    sampling = Nufft(points[near], small, accuracy=_GRIDDING_ACCURACY)
    images = tikhonov(sampling, samples[:, near], 1e-2, max_steps=30).value
    return _centre(np.asarray(_spectra(images)))


@eqx.filter_jit
def _spectra(images: Array) -> Array:
    return Fourier(images.ndim - 1)(images)
