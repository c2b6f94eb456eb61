"""The phantom's head, drawn with signed distances: negative inside a shape, in mm.

Points are RAS, with the origin between the ears. Partial volume comes from the distances themselves, so a
skull thinner than a voxel still adds its share, and no finer grid is needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

Points = Float[np.ndarray, "3 points"]
Field = Float[np.ndarray, " points"]
Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Texture:
    """A smooth random field of unit variance: a sum of plane waves of about one wavelength."""

    wavevectors: Float[np.ndarray, "waves 3"]
    phases: Float[np.ndarray, "waves 1"]

    @classmethod
    def draw(cls, rng: np.random.Generator, wavelength_mm: float, waves: int = 8) -> Self:
        vectors = rng.normal(size=(waves, 3))
        wavenumbers = 2 * np.pi / wavelength_mm * rng.uniform(0.7, 1.3, (waves, 1))
        vectors *= wavenumbers / np.linalg.norm(vectors, axis=1, keepdims=True)
        return cls(vectors.astype(np.float32), rng.uniform(0, 2 * np.pi, (waves, 1)).astype(np.float32))

    def __call__(self, points: Points) -> Field:
        return np.sin(self.wavevectors @ points + self.phases).sum(0) * (2 / len(self.phases)) ** 0.5


@dataclass(frozen=True)
class Head:
    """What sets one head apart from the others."""

    pose: Float[np.ndarray, "3 4"]
    """From the scanner's coordinates to the standard head's: a turn, a stretch and a shift."""
    warp: tuple[Texture, ...]
    skull_mm: float
    fat_mm: float
    sinus_scale: float
    ventricle_scale: float
    coarse: Texture
    folds: Texture
    cells: Texture

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        turn = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * [7, 3, 4], degrees=True).as_matrix()
        stretch = rng.uniform(0.93, 1.01) * rng.uniform(0.96, 1.04, (3, 1))
        return cls(
            pose=np.hstack([turn / stretch, rng.uniform(-3, 3, (3, 1))]).astype(np.float32),
            warp=tuple(Texture.draw(rng, 140, waves=3) for _ in range(3)),
            skull_mm=rng.uniform(5.5, 8.5),
            fat_mm=rng.uniform(2.5, 5.0),
            sinus_scale=rng.uniform(0.75, 1.15),
            ventricle_scale=rng.uniform(0.75, 1.4),
            coarse=Texture.draw(rng, 55),
            folds=Texture.draw(rng, 22, waves=12),
            cells=Texture.draw(rng, 8),
        )

    def standardise(self, points: Points) -> Points:
        """Where the scanner's points lie in the standard head."""
        posed = self.pose[:, :3] @ points + self.pose[:, 3:]
        return posed + 1.3 * np.stack([texture(posed) for texture in self.warp])

    def skin(self, points: Points) -> Field:
        x, y, z = points = _mirrored(points)
        vault = _vault(points) - (self.skull_mm + self.fat_mm + 3)
        face = _ellipsoid(points, (0, 36, -32), (60, 56, 72))
        neck = _ellipsoid(np.stack([x, y, 0 * z]), (0, -14, 0), (52, 56, 56))
        head = _blend(_blend(vault, face, 14), np.maximum(neck, z), 18)
        nose = _ellipsoid(np.stack([x, y + 0.4 * (z + 24), z]), (0, 92, -20), (12, 15, 23))
        return _blend(_blend(head, nose, 6), _ellipsoid(points, (75, -8, -4), (6, 13, 24)), 4)

    def layers(self, points: Points, skin: Field) -> Iterator[tuple[str, Field]]:
        """Each tissue with the distance to its surface. A tissue fills what those before it have left."""
        coarse, folds, cells = self.coarse(points), self.folds(points), self.cells(points)
        points = _mirrored(points)
        cranium = np.maximum(_vault(points), _skull_base(points))
        canal = _spinal_canal(points)
        yield from self._brain(points, cranium, canal, folds)
        yield from _orbits(points)
        sinuses = self._sinuses(points, cranium, skin) + 0.5 * folds
        mastoid = np.maximum(_ellipsoid(points, (53, -20, -20), (11, 13, 14)), 2 - cranium)
        yield "air", reduce(np.minimum, [sinuses, _airway(points), np.maximum(mastoid, cells - 0.3)])
        thickness = self.skull_mm * (1 + 0.16 * coarse - 0.3 * np.clip(points[0] / 35 - 1, 0, 1))
        skull = np.maximum(cranium - thickness, -cranium)
        bone = reduce(np.minimum, [skull, _face_bones(points), _vertebrae(points, canal), mastoid - 2])
        bone = np.maximum(bone, skin + 3)
        yield "marrow", np.maximum(bone + 2.2 + 0.25 * cells, 2.5 - sinuses)
        yield "bone", np.minimum(bone, np.maximum(sinuses - 1.2, skin + 3))
        jowls = np.clip(-points[2] / 8, 0, 4) * (1 + 0.4 * coarse)
        streaks = np.maximum(3 * (1.2 - folds), points[2] + 10)
        yield "muscle", np.maximum(skin + 1.8 + self.fat_mm + jowls, -streaks)
        yield "fat", skin + 1.8
        yield "skin", skin

    def _brain(
        self, points: Points, cranium: Field, canal: Field, folds: Field
    ) -> Iterator[tuple[str, Field]]:
        x, y, z = points
        arched = np.stack([x - (y / 16) ** 2, y, z + (y / 10) ** 2])
        width = self.ventricle_scale
        ventricles = _ellipsoid(arched, (8, -6, 44), (6 * width, 36, 8 * width))
        sulci = np.maximum(2.5 * np.abs(folds) - 0.6, -cranium - 14)
        fissure = np.maximum(x - 0.8, 56 - z - (y / 9) ** 2)
        clefts = np.minimum(sulci, fissure)
        yield "csf", np.minimum(ventricles, np.maximum(clefts, cranium))
        yield "white matter", np.minimum(np.maximum(cranium + 6, 2 - clefts), canal + 4)
        yield "grey matter", cranium + 2.5
        yield "csf", np.minimum(cranium, canal)

    def _sinuses(self, points: Points, cranium: Field, skin: Field) -> Field:
        """Frontal, sphenoid and maxillary, kept clear of the brain and the skin."""
        shapes = ((9, 80, 20), (12, 6, 12)), ((5, 28, -12), (10, 13, 9)), ((26, 58, -33), (13, 17, 15))
        scale = self.sinus_scale
        sinuses = [_ellipsoid(points, at, (scale * a, scale * b, scale * c)) for at, (a, b, c) in shapes]
        return reduce(np.maximum, [reduce(np.minimum, sinuses), 1.5 - cranium, skin + 6])


def _vault(points: Points) -> Field:
    return _ellipsoid(points, (0, -6, 32), (65, 86, 68))


def _skull_base(points: Points) -> Field:
    """The floor of the cranium, which steps down from above the eyes to below the cerebellum."""
    _, y, z = points
    return 0.85 * (-11 + 13 * np.tanh((y - 36) / 14) + 11 * np.tanh((y + 8) / 14) - z)


def _spinal_canal(points: Points) -> Field:
    x, y, z = points
    return np.maximum(np.hypot(x, y + 24) - 9, z)


def _vertebrae(points: Points, canal: Field) -> Field:
    x, y, z = points
    bodies = np.hypot(0.8 * x, y + 6) - 9
    arches = np.minimum(canal - 5, np.maximum(x - 3.5, np.abs(y + 42) - 10))
    discs = np.abs(z % 18 - 9) - 7
    return reduce(np.maximum, [np.minimum(bodies, np.maximum(arches, discs + 2)), discs, z + 36])


def _orbits(points: Points) -> Iterator[tuple[str, Field]]:
    yield "csf", _ellipsoid(points, (31, 68, -3), (11.5, 11.5, 11.5))
    yield "fat", _ellipsoid(points, (29, 58, -3), (15, 22, 13))


def _airway(points: Points) -> Field:
    """The nasal passages, the pharynx and the ear canals."""
    x, y, z = points
    nose = _ellipsoid(points, (5.5, 62, -30), (3.5, 42, 16))
    throat = np.maximum(np.hypot(0.6 * x, y - 18) - 6.5, z + 30)
    ear = np.maximum(np.hypot(y + 2, z + 14) - 3.5, 48 - x)
    return reduce(np.minimum, [_blend(nose, throat, 6), ear])


def _face_bones(points: Points) -> Field:
    """The jaws, the palate, the clivus and the rims of the orbits."""
    x, y, z = points
    arch = np.abs(_ellipsoid(np.stack([x, y, 0 * z]), (0, 20, 0), (43, 55, 50)) - 0.12 * (z + 70)) - 5
    jaw = reduce(np.maximum, [arch, np.abs(z + 58 + 0.3 * y) - 12, 14 - y])
    palate = _ellipsoid(points, (0, 60, -51), (28, 25, 5))
    clivus = _ellipsoid(points, (0, 8, -20), (14, 16, 13))
    rims = np.maximum(_ellipsoid(points, (30, 58, -4), (20, 24, 17)), y - 68)
    return reduce(np.minimum, [jaw, palate, clivus, rims])


def _mirrored(points: Points) -> Points:
    """Folds left on to right, so that one shape draws both of a pair."""
    return np.stack([np.abs(points[0]), points[1], points[2]])


def _ellipsoid(points: Points, centre: Triple, radii: Triple) -> Field:
    """(r - 1) / |grad r| for the scaled radius r: the distance, exact to first order at the surface."""
    inverse = 1 / np.array(radii, np.float32)[:, None]
    squares = ((points - np.array(centre, np.float32)[:, None]) * inverse) ** 2 + 1e-12
    radius = np.sqrt(squares.sum(0))
    return (radius - 1) * radius / np.sqrt((squares * inverse**2).sum(0))


def _blend(first: Field, second: Field, fillet_mm: float) -> Field:
    """The union of two shapes, with the crease between them rounded."""
    overlap = np.maximum(fillet_mm - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap**2 / (4 * fillet_mm)
