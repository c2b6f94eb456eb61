"""The gamma index of two doses (Low et al., 1998).

As is usual, the evaluated dose is interpolated linearly on spheres about each reference voxel, a tenth of the
distance criterion apart. Rather than trying hundreds of points on each sphere, it climbs to the direction in
which the dose comes nearest to the voxel's, and a few neighbouring spheres share that direction.
"""

import itertools
import math

import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError
from jaxsct.core.workers import in_threads
from jaxsct.volumes.grids import Volume, resample
from jaxsct.volumes.interpolation import interpolate

LARGEST_GAMMA = 2.0
_SPHERES = (0.2, 0.1, 0.3), (0.5, 0.4, 0.6), (0.7, 0.8), (0.9,), (1.4, 1.0, 1.1, 1.25, 1.6, 1.8)
"""Radii in units of the distance criterion. The direction is found on the first sphere of each group."""
_STARTS = np.array([way for way in itertools.product((-1, 0, 1), repeat=3) if any(way)], np.float32)
_STARTS /= np.linalg.norm(_STARTS, axis=1, keepdims=True)
_TURNS = np.multiply.outer([0.4, -0.4, 0.2, -0.2, 0.1, -0.1], np.eye(3)).reshape(-1, 3).astype(np.float32)
_CHUNK = 2**15


def gamma_index(
    reference: Volume,
    evaluated: Volume,
    percent: float = 2.0,
    distance_mm: float = 2.0,
    *,
    threshold_percent: float = 10.0,
    local: bool = False,
    normalisation: float | None = None,
) -> Float[np.ndarray, "i j k"]:
    """The gamma index in each voxel of the reference dose, up to 2. A voxel passes if it is below 1.

    It is NaN where the reference is below the threshold, or beyond the evaluated dose's grid.

    Args:
        percent: The dose criterion, as a share of `normalisation` or, if `local`, of the voxel's own dose.
        threshold_percent: Of `normalisation`.
        normalisation: By default the reference's maximum.
    """
    full = float(np.nanmax(reference.data)) if normalisation is None else normalisation
    if not all(0 < each < math.inf for each in (percent, distance_mm, full)) or not threshold_percent >= 0:
        raise InputError("gamma needs criteria and a normalisation above 0, and a threshold of at least 0")
    gaps = reference.data - resample(evaluated, reference.grid)
    counted = (reference.data >= full * threshold_percent / 100) & (reference.data > 0) & np.isfinite(gaps)
    targets, gaps = reference.data[counted], gaps[counted]
    tolerances = (targets if local else np.full_like(gaps, full)) * percent / 100
    to_evaluated = np.linalg.solve(evaluated.affine, reference.affine)[:3]
    places = to_evaluated[:, :3] @ np.nonzero(counted) + to_evaluated[:, 3:]
    voxels = np.vstack([places, targets, np.sign(gaps) / tolerances], dtype=np.float32)
    # Directions are taken along the evaluated grid's own axes, so that some lie in a single plane.
    reach = (distance_mm * np.linalg.inv(np.linalg.qr(evaluated.affine[:3, :3]).R)).astype(np.float32)
    dose = np.ascontiguousarray(evaluated.data, np.float32)
    gamma = np.minimum(np.abs(gaps) / tolerances, LARGEST_GAMMA)

    def search(start: int) -> None:
        chosen = np.arange(start, min(start + _CHUNK, len(gamma)))
        for radii in _SPHERES:
            if len(chosen := chosen[gamma[chosen] > min(radii)]):
                found = _on_spheres(dose, reach, radii, voxels.take(chosen, 1))
                gamma[chosen] = np.minimum(gamma[chosen], found)

    in_threads(search, range(0, len(gamma), _CHUNK))
    volume = np.full(counted.shape, np.nan, np.float32)
    volume[counted] = gamma
    return volume


def _on_spheres(
    dose: np.ndarray, reach: np.ndarray, radii: tuple[float, ...], voxels: Float[np.ndarray, "5 n"]
) -> Float[np.ndarray, " n"]:
    """A sphere on which the dose overshoots the voxel's also holds a point where the two are equal."""
    places, targets, weights = voxels[:3], voxels[3], voxels[4]

    def shortfall(direction: np.ndarray, radius: float) -> Float[np.ndarray, " n"]:
        return (targets - interpolate(dose[None], places + radius * reach @ direction)[0][0]) * weights

    tried = np.array([shortfall(start[:, None], radii[0]) for start in _STARTS])
    best, least = _STARTS.T.take(tried.argmin(0), 1), tried.min(0)
    for turn in _TURNS:
        direction = best + turn[:, None]
        direction /= np.sqrt(np.square(direction).sum(0))
        found = shortfall(direction, radii[0])
        best += (found < least) * (direction - best)
        least = np.minimum(least, found)
    return np.min([np.hypot(shortfall(best, radius).clip(0), radius) for radius in radii], 0)
