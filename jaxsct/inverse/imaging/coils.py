"""The coils of a scan: making their noise white, compressing them, and their maps as an operator."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxsct.core.errors import InputError
from jaxsct.inverse.imaging.espirit import Kernels
from jaxsct.inverse.imaging.noise import outermost
from jaxsct.inverse.imaging.problem import normalised
from jaxsct.inverse.operators.base import Operator
from jaxsct.inverse.operators.pointwise import Coils
from jaxsct.inverse.operators.scans import MapSets

_FEWEST_VIRTUAL_COILS = 8
_LOST_ENERGY = 1e-3
_WEAKEST_NOISE = 1e-6
_WORTH_WHITENING = 6.0
"""Below this ratio of the strongest to the weakest noise power, the gain does not repay a slower solve."""
_MOST_RISE = 2.0
_FOLDED_SHARE = 0.008
_FEWEST_TO_UNFOLD = 4

Samples = Complex[np.ndarray, "coils *samples"]
Mixing = Complex[np.ndarray, "virtual coils"]
Maps = Complex[np.ndarray, "sets coils *image"]


class Sensitivities(NamedTuple):
    operator: Operator
    """With maps whose length is at most 1."""
    support: Bool[np.ndarray, " *image"]
    strength: float
    """The length that the maps had."""


def whitening(noise: Samples, least_spread: float = 1.2) -> Mixing | None:
    """The mixing of the coils that makes this noise white and keeps its power, or None if it is white.

    It counts as white while its powers differ by less than `least_spread` times what chance would give.
    """
    noise, _ = normalised(noise.reshape(len(noise), -1), np.complex128)
    powers, directions = np.linalg.eigh(_covariance(noise))
    if (share := np.sqrt(len(noise) / noise.shape[1])) >= 1:
        return None
    by_chance = ((1 + share) / (1 - share)) ** 2  # of Marchenko and Pastur
    if powers[-1] <= least_spread * by_chance * powers[0]:
        return None
    # A direction with no noise is that of a dead or repeated coil, and must not be amplified.
    gains = np.sqrt(powers.mean() / np.where(powers > _WEAKEST_NOISE * powers[-1], powers, powers[-1]))
    return ((directions * gains) @ np.conj(directions.T)).astype(np.complex64)


def whitening_from_data(
    samples: Complex[np.ndarray, "coils samples"], radius: Float[np.ndarray, " samples"]
) -> Mixing | None:
    """`whitening` of the outermost samples, if they are noise: signal would be stronger further in."""
    mixing = whitening(outermost(samples, radius), _WORTH_WHITENING)
    if mixing is None:
        return None
    further_in = radius <= np.quantile(radius, 0.4)
    outer, inner = outermost(samples, radius), outermost(samples[:, further_in], radius[further_in])
    loudest = np.linalg.eigh(_covariance(outer))[1][:, -1]
    before, after = (np.mean(np.abs(np.conj(loudest) @ ring) ** 2) for ring in (outer, inner))
    return mixing if after < _MOST_RISE * before else None


def compression(centre: Samples) -> Mixing | None:
    """The combinations of many coils that hold 99.9% of the centre's energy, or None if all are needed."""
    if len(centre) <= _FEWEST_VIRTUAL_COILS:
        return None
    directions, singular, _ = np.linalg.svd(centre.reshape(len(centre), -1), full_matrices=False)
    lost = np.cumsum(singular[::-1] ** 2) / np.sum(singular**2)
    # In fours, so that the slices of a scan share few compiled shapes.
    count = max(_FEWEST_VIRTUAL_COILS, 4 * -(-int(np.sum(lost > _LOST_ENERGY)) // 4))
    if count >= len(centre):
        return None
    peaks = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    return np.conj(directions * np.exp(-1j * np.angle(peaks)))[:, :count].T.astype(np.complex64)


def mixed(mixing: Mixing | None, values: Samples) -> Samples:
    return values if mixing is None else np.tensordot(mixing, values, 1)


def estimated_maps(centre: Samples, shape: tuple[int, ...], noise_sd: float, may_fold: bool) -> Maps:
    """One set by ESPIRiT, or two if the second has the eigenvalue of a signal in part of the body."""
    kernels = Kernels.of(centre, noise_sd)
    folded = may_fold and len(centre) >= _FEWEST_TO_UNFOLD and kernels.folded_share() > _FOLDED_SHARE
    return np.asarray(kernels.maps(shape, 2 if folded else 1))


def given_maps(maps: np.ndarray, shape: tuple[int, ...]) -> Maps:
    """With an axis of sets, and without any set that is empty. `shape` is that of one set."""
    if shape not in (maps.shape, maps.shape[1:]):
        raise InputError(f"the maps have the shape {maps.shape}, but the coils and the image make {shape}")
    if maps.shape == shape:
        return maps[None]
    return maps[[index == 0 or each.any() for index, each in enumerate(maps)]]


def sensitivities(maps: Maps, mixing: Mixing | None, frames: bool) -> Sensitivities:
    """The maps of the mixed coils as an operator, on an image or on its `frames`."""
    maps = maps if mixing is None else np.stack([mixed(mixing, each) for each in maps])
    maps, peak = normalised(maps, np.complex64)
    if not np.isfinite(peak):
        raise InputError("the maps hold NaN or infinity")
    length = np.sqrt(np.sum(np.abs(maps) ** 2, axis=1).max(axis=0))
    longest = float(length.max()) or 1.0
    maps *= 1 / longest
    maps = maps[:, :, None] if frames else maps
    if len(maps) == 1:
        return Sensitivities(Coils(maps[0]), length > 0, peak * longest)
    overlaps = (np.sum(np.conj(maps[a]) * maps[b], 0) for a in range(len(maps)) for b in range(a))
    orthogonal = all(np.abs(overlap).max() < 1e-2 for overlap in overlaps)
    return Sensitivities(MapSets(maps, orthogonal), length > 0, peak * longest)


def _covariance(samples: Complex[np.ndarray, "coils samples"]) -> Complex[np.ndarray, "coils coils"]:
    return samples @ np.conj(samples.T) / samples.shape[1]
