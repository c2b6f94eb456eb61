"""Where a field of view cuts through the body, and over what area."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from jaxsct.volumes.filters import Image, Mask
from jaxsct.volumes.grids import thinned

SIDES = "left", "right", "back", "front", "foot", "head"
_NARROWEST_MM = 20.0
_GRAZING = 0.25
"""The cosine below which a beam runs along a cut, as it does along the ends of a slightly tilted scan."""
_SHARP = 0.65
"""The share of the surface near a plane that must lie in it. For a cylinder's side it is 0.58."""
_FITTED_FACES = 4000


class Cut(NamedTuple):
    """All that is cut on one side of the body."""

    side: str
    facets: Float[np.ndarray, "planes 3"]
    """The outward normal of each flat part in RAS, times its area in mm²."""
    points: Float[np.ndarray, "points 3"]
    """The centres of its voxels, in RAS mm."""
    width_mm: float
    """The side of a square of the same area or, in a single slice, the length."""
    least_mm2: float
    """The area below which a cut is ignored."""

    @property
    def place(self) -> tuple[float, float, float]:
        """The point nearest to its middle."""
        x, y, z = self.points[np.linalg.norm(self.points - self.points.mean(0), axis=1).argmin()].tolist()
        return x, y, z

    @property
    def area_cm2(self) -> float:
        return float(np.linalg.norm(self.facets, axis=1).sum() / 100)

    def entry_cm2(self, source: Float[np.ndarray, "3"]) -> float:
        """The section of a broad beam that enters through the cut, if it comes from this unit vector."""
        seen = self.facets @ source
        area = seen[seen > _GRAZING * np.linalg.norm(self.facets, axis=1)].sum()
        return float(area / 100 * (area >= self.least_mm2))


def find_cuts(brightness: Image, body: Mask, affine: Float[np.ndarray, "4 4"]) -> list[Cut]:
    """Where the body meets the volume's edge, or zeros that stand for no data.

    The voxels' faces there are gathered into planes and projected on to them, so that the steps of an oblique
    cut add nothing. If the air is zero too, all the skin meets zeros. Only a large plane with a sharp rim
    then counts.
    """
    axes, solid = affine[:3, :3], np.array(body.shape) > 1
    thickness, power = np.linalg.norm(axes[:, ~solid], axis=0).prod(), max(solid.sum() - 1, 1)
    air, least = ~body & (brightness > 0), float(thickness * _NARROWEST_MM**power)
    noise = thinned(brightness)[thinned(air)]
    voxels, steps = _faces(brightness, body, 2 * np.median(noise) if noise.size else 0)
    points = (voxels + steps / 2) @ axes.T
    areas = steps @ np.linalg.inv(axes) * abs(np.linalg.det(axes))
    air_is_measured = np.count_nonzero(air) > np.count_nonzero(body) / 6  # more than a mask's margin
    at_edge = ((voxels + steps < 0) | (voxels + steps >= body.shape)).any(1)
    certain = np.where(air_is_measured, True, at_edge)
    found: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for normal, own in _planes(points, areas, certain, axes[:, solid], 4 * least):
        axis = np.abs(normal).argmax()
        facet = normal * (areas[own] @ normal).sum()
        found.setdefault(2 * axis + (normal[axis] > 0), []).append((facet, np.flatnonzero(own)))
    cuts = []
    for side, parts in sorted(found.items()):
        facets, own = np.array([facet for facet, _ in parts]), np.concatenate([own for _, own in parts])
        if (area := np.linalg.norm(facets, axis=1).sum()) >= least:
            width = float((area / thickness) ** (1 / power))
            cuts.append(Cut(SIDES[side], facets, voxels[own] @ axes.T + affine[:3, 3], width, least))
    return cuts


def _faces(
    brightness: Image, body: Mask, noise: float
) -> tuple[Int[np.ndarray, "faces 3"], Int[np.ndarray, "faces 3"]]:
    """The body's voxels at which the data ends, each with the step that leads out of it."""
    ways = [(axis, sign) for axis, sign in itertools.product(range(3), (-1, 1)) if body.shape[axis] > 1]
    blank = brightness == 0
    beyond, voxels, steps = np.zeros_like(blank), [np.zeros((0, 3), int)], [np.zeros((0, 3), int)]

    def inwards(volume: Mask, axis: int, sign: int) -> Mask:
        return np.moveaxis(volume, axis, 0)[::-sign]

    for way in ways:
        # Zeros with data on every side are a void, and narrow runs of them from the edge are noise.
        own, found = inwards(blank, *way), inwards(beyond, *way)
        runs = ndimage.grey_opening(np.where(own.all(0), len(own), own.argmin(0)), 5, mode="nearest")
        found[: runs.max()] |= np.arange(runs.max())[:, None, None] < runs
        found[own.all((1, 2))] = True
    for axis, sign in ways:
        last = ~beyond
        inwards(last, axis, sign)[1:] &= inwards(beyond, axis, sign)[:-1]
        found = np.transpose(np.unravel_index(np.flatnonzero(last), last.shape))
        step = sign * np.eye(3, dtype=int)[axis]
        # Interpolation can leave the last voxel too dark for the outline.
        dimmed = (brightness[*found.T] > noise) & body[*(found - step).clip(0, np.array(body.shape) - 1).T]
        found = found[body[*found.T] | dimmed]
        voxels.append(found)
        steps.append(np.tile(step, (len(found), 1)))
    return np.concatenate(voxels), np.concatenate(steps)


def _planes(
    points: Float[np.ndarray, "faces 3"],
    areas: Float[np.ndarray, "faces 3"],
    certain: Bool[np.ndarray, " faces"],
    axes: Float[np.ndarray, "3 axes"],
    large_mm2: float,
) -> Iterator[tuple[Float[np.ndarray, "3"], Bool[np.ndarray, " faces"]]]:
    """The normal and the faces of each cut plane. One is grown from every face that none has yet tried."""
    sample = np.random.default_rng(0).permutation(len(points))[:_FITTED_FACES]
    free, untried, basis = np.ones(len(points), bool), np.ones(len(sample), bool), np.linalg.qr(axes)[0]
    some, their_areas = points[sample], areas[sample]

    def near(points: np.ndarray, areas: np.ndarray, voxels: float) -> np.ndarray:
        reach = voxels * np.abs(normal @ axes).max()
        return (np.abs(points @ normal - centre @ normal) <= reach) & (areas @ normal > 0)

    while untried.any():
        centre = some[untried.argmax()]
        patch = free[sample] & (np.linalg.norm(some - centre, axis=1) < _NARROWEST_MM / 2)
        untried &= ~patch
        normal = their_areas[patch & (their_areas @ their_areas[patch.argmax()] >= 0)].sum(0)
        normal /= np.linalg.norm(normal)
        for voxels in 3, 2, 1.5, 1, 1, 1, 0.8, 0.6, 0.6:
            if (own := some[free[sample] & near(some, their_areas, voxels)]).size:
                centre = own.mean(0)
                flattest = basis @ np.linalg.svd((own - centre) @ basis, full_matrices=False)[2][-1]
                normal = flattest * np.sign(flattest @ normal) if abs(flattest @ normal) > 0.5 else normal
        own, nearby = (near(some, their_areas, voxels) for voxels in (0.6, 2.6))
        untried &= ~own
        seen = their_areas @ normal * len(points) / len(sample)
        sharp = seen[own].sum() > max(_SHARP * seen[nearby].sum(), large_mm2)
        if (own & free[sample]).any() and (sharp or certain[sample][own].mean() > 0.5):
            yield normal, (whole := free & near(points, areas, 0.6))
            free &= ~whole
