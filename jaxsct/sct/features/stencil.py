"""Where a voxel's context features are read: which map, and how far from the voxel.

Stored gates and trees were trained on exactly these columns, so a change needs a new model format.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

LEVELS_MM = (0.0, 1.5, 3.0, 6.0, 12.0)
"""The SD of the smoothing at each level of the pyramid."""
SHAPE_LEVEL = 2
"""That of the skin's normal and of the position in the body."""

# Radius in mm, points on a circle (a sphere has half as many again), level.
_NEAR_RINGS = (1.0, 8, 0), (2.0, 8, 0), (3.0, 12, 0)
_LOCAL_RINGS = (
    (4.5, 16, 1),
    (6.5, 20, 1),
    (9.0, 20, 1),
    (13.0, 20, 2),
    (19.0, 16, 2),
    (28.0, 16, 3),
    (42.0, 12, 3),
)
_WIDE_RINGS = *((radius, 12, level) for radius, _, level in _LOCAL_RINGS), (64.0, 12, 4)
_SHAPE_RINGS = (6.0, 8, 1), (16.0, 8, 2), (40.0, 8, 3)


class Columns(NamedTuple):
    maps: Int[np.ndarray, " features"]
    offsets: Float[np.ndarray, "6 features"]
    """In mm: along the scan's three axes, then across the skin and in two directions along it."""
    depth: Bool[np.ndarray, " features"]


def map_names(channels: int) -> list[tuple[str, int]]:
    """The name and the level of each map, in the order in which they are stored."""
    levels = range(len(LEVELS_MM))
    names = [(f"mr{channel}", level) for channel in range(channels) for level in levels]
    names += [("depth", level) for level in levels if level != 1]
    names += [("texture", level) for level in levels[1:]]
    return names + [(vector + axis, SHAPE_LEVEL) for vector in ("normal", "position") for axis in "xyz"]


@dataclasses.dataclass(frozen=True)
class Stencil:
    channels: int
    planar: bool
    """Trained on single slices, it stays within each axial slice of a volume."""
    wide: bool
    """Whether it takes in the body's shape. From a few patients, a network would learn theirs by heart."""

    def __len__(self) -> int:
        return len(self.columns().maps)

    def normal_maps(self) -> Int[np.ndarray, "3"]:
        return np.array([map_names(self.channels).index((f"normal{axis}", SHAPE_LEVEL)) for axis in "xyz"])

    def columns(self) -> Columns:
        stored = map_names(self.channels)
        names, levels, offsets = zip(*self._points(), strict=True)
        return Columns(
            np.array([stored.index(pair) for pair in zip(names, levels, strict=True)]),
            np.array(offsets, np.float32).T,
            np.char.equal(names, "depth"),
        )

    def _points(self) -> Iterator[tuple[str, int, tuple[float, ...]]]:
        """Near the voxel every channel is read at every point; further out, the channels take turns."""
        for name, level in map_names(self.channels):
            if not name.startswith(("normal", "position")) or (
                self.wide and not (self.planar and name[-1] == "z")
            ):
                yield name, level, (0,) * 6
        across_skin = [(0, (0, 0, 0, depth, 0, 0)) for depth in range(-14, 15) if depth]
        for level, offset in (*self._rings(_NEAR_RINGS), *across_skin):
            yield from ((f"mr{channel}", level, offset) for channel in range(self.channels))
        sides = [(5, 0), (-5, 0), (0, 5), (0, -5)][: 2 if self.planar else 4]
        beside = [(1, (0, 0, 0, depth, *side)) for side in sides for depth in range(-12, 13, 2)]
        further = [*self._rings(_WIDE_RINGS), *beside] if self.wide else self._rings(_LOCAL_RINGS)
        for index, (level, offset) in enumerate(further):
            yield f"mr{index % self.channels}", level, offset
        for level, offset in self._rings(_SHAPE_RINGS if self.wide else _SHAPE_RINGS[:1]):
            yield "texture", level, offset
            yield "depth", max(level, 2), offset

    def _rings(self, rings: tuple[tuple[float, int, int], ...]) -> Iterator[tuple[int, tuple[float, ...]]]:
        """Even circles or Fibonacci spheres, each turned against the last."""
        for ring, (radius, count, level) in enumerate(rings):
            count = count if self.planar else count * 3 // 2
            for point in range(count):
                height = 0 if self.planar else 1 - (2 * point + 1) / count
                angle = math.tau * (
                    (point + ring % 2 / 2) / count if self.planar else (point + ring) * 0.381966
                )
                flat = radius * math.sqrt(1 - height**2)
                yield level, (flat * math.cos(angle), flat * math.sin(angle), radius * height, 0, 0, 0)
