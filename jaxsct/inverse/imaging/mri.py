"""The inverse problem of an MRI scan, Cartesian or not, with its coil maps if none are given."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxsct.core.errors import InputError
from jaxsct.inverse.imaging.espirit import CALIBRATION_SIZE, calibration_region, espirit
from jaxsct.inverse.imaging.noise import kspace_noise
from jaxsct.inverse.imaging.problem import Problem, normalised, scaled_problem
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.fourier import Fourier
from jaxsct.inverse.operators.nufft import Nufft
from jaxsct.inverse.operators.pointwise import Coils, Mask
from jaxsct.inverse.solvers.linear import tikhonov

_FEWEST_VIRTUAL_COILS = 8
_LOST_ENERGY = 1e-3
_GRID_MARGIN = 8
_GRIDDING_ACCURACY = 5e-4

Samples = Complex[np.ndarray, "coils *samples"]


def mri_problem(
    kspace: Samples,
    maps: Complex[np.ndarray, "coils *image"] | None = None,
    *,
    trajectory: Float[np.ndarray, "*samples axes"] | None = None,
    shape: tuple[int, ...] | None = None,
    calibration: Complex[np.ndarray, "coils *image"] | None = None,
    noise_sd: float | None = None,
) -> Problem:
    """The `Problem` of an MRI scan, Cartesian or not.

    `kspace` is centred and 0 where it was not measured, or else holds the samples along a `trajectory`.
    The trajectory is in cycles per field of view, and `shape` by default that of `image_shape`. Without
    `maps`, they come by ESPIRiT from the centre of `calibration`, or else of the k-space itself; many
    coils are then first compressed to those combinations that hold 99.9% of the centre's energy.
    """
    kspace, peak = normalised(np.asarray(kspace), np.complex64)
    if not np.isfinite(peak):
        raise InputError("the k-space holds NaN or infinity")
    observed = np.any(kspace, axis=0)
    empty = not observed.any()
    observed |= empty
    if trajectory is None:
        shape = kspace.shape[1:]
        radius = np.sqrt(sum(k**2 for k in np.ix_(*(np.fft.fftshift(np.fft.fftfreq(n)) for n in shape))))
        sampling = Mask(_compact(observed).astype(np.float32)) @ Fourier(len(shape))
    else:
        trajectory = np.asarray(trajectory, np.float32)
        shape = shape or (image_shape(trajectory) if maps is None else maps.shape[1:])
        if trajectory.shape != (expected := (*observed.shape, len(shape))):
            raise InputError(f"the trajectory has the shape {trajectory.shape}, not {expected}")
        check_reach(trajectory, shape)
        radius = np.linalg.norm(trajectory / shape, axis=-1)
        sampling = Nufft(trajectory, shape, observed.astype(np.float32), accuracy=_GRIDDING_ACCURACY)
    noise_sd = kspace_noise(kspace[:, observed], radius[observed]) if noise_sd is None else noise_sd / peak
    support = np.ones(shape, bool)
    if maps is not None:
        coils, support, strength = _given_coils(np.asarray(maps), (len(kspace), *shape))
        return scaled_problem(sampling @ coils, kspace, observed, support, noise_sd, unit=peak / strength)
    if len(kspace) == 1 or empty:
        return scaled_problem(sampling, kspace[0], observed, support, noise_sd, unit=peak)
    if trajectory is None:
        centre = _centre(kspace if calibration is None else calibration / peak)
    else:
        centre = _gridded_centre(kspace[:, observed], trajectory[observed], shape)
    centre, kspace = _compressed(centre, kspace)
    coils = Coils(espirit(centre, shape, noise_sd=np.float32(noise_sd if trajectory is None else 0)))
    return scaled_problem(
        sampling @ coils, kspace, observed, np.any(np.asarray(coils.maps), 0), noise_sd, unit=peak
    )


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


def _given_coils(maps: np.ndarray, shape: tuple[int, ...]) -> tuple[Operator, np.ndarray, float]:
    """Maps whose length is at most 1, where they are not 0, and the length that they had."""
    if maps.shape != shape:
        raise InputError(f"the maps have the shape {maps.shape}, but the coils and the image make {shape}")
    maps, peak = normalised(maps, np.complex64)
    length = np.sqrt(np.sum(np.abs(maps) ** 2, axis=0))
    if not np.isfinite(peak):
        raise InputError("the maps hold NaN or infinity")
    longest = float(length.max()) or 1.0
    maps *= 1 / longest
    return Coils(maps), length > 0, peak * longest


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
    return _centre(np.asarray(eqx.filter_jit(Fourier(len(small)))(images)))


def _compressed(centre: Samples, kspace: Samples) -> tuple[Samples, Samples]:
    rows = centre.reshape(len(centre), -1)
    directions, singular, _ = np.linalg.svd(rows, full_matrices=False)
    lost = np.cumsum(singular[::-1] ** 2) / np.sum(singular**2)
    # In fours, so that the slices of a scan share few compiled shapes.
    count = max(_FEWEST_VIRTUAL_COILS, 4 * -(-int(np.sum(lost > _LOST_ENERGY)) // 4))
    if count >= len(centre):
        return centre, kspace
    peaks = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    mixing = np.conj(directions * np.exp(-1j * np.angle(peaks)))[:, :count].T.astype(np.complex64)
    return np.tensordot(mixing, centre, 1), np.tensordot(mixing, kspace, 1)
