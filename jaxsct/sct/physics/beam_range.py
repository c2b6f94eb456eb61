"""The 90% band on a beam's range: the water-equivalent length of rays that enter the body."""

import math
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsct.sct.correlation import Correlation, curves
from jaxsct.sct.physics.path_length import relative_density
from jaxsct.volumes.grids import Volume, reorient
from jaxsct.volumes.memory_order import bounding_box

RAY_MM = 80.0
GANTRY_DEGREES = np.arange(0, 360, 15)
FEWEST_SAMPLES = 19
"""Fewer give no 90% band."""
NORMAL_90 = 1.645
_RAYS_AN_ANGLE = 256


class Rays(NamedTuple):
    """Parallel rays from each gantry angle, which begin at the body's edge and run 80 mm into it."""

    angles: Int[np.ndarray, " rays"]
    """In degrees: 0 is from the front, and 90 from the patient's left."""
    voxels: Int[np.ndarray, "3 rays steps"]
    step_mm: float

    @classmethod
    def into(cls, body: Bool[np.ndarray, "i j k"], affine: Float[np.ndarray, "4 4"]) -> Self:
        """They run in axial planes, or in the only plane of a single slice. Grazing rays are left out."""
        shape, spacing = np.array(body.shape), np.linalg.norm(affine[:3, :3], axis=0)
        steps = max(round(RAY_MM / max(spacing.min(), 1)), 2)
        ends = np.array([(span.start - 0.5, span.stop - 0.5) for span in bounding_box(body)])
        corners = np.array(np.meshgrid(*ends)).reshape(3, 8).T @ affine[:3, :3].T
        left, front, up = beam_axes(Volume(body, affine))
        to_index, found = np.linalg.inv(affine[:3, :3]), []

        def look(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            voxels = np.rint(points).astype(np.int32)
            clipped = np.minimum(np.maximum(voxels, 0), shape[:, None, None] - 1)
            return clipped, body[tuple(clipped)] & (clipped == voxels).all(0)

        for angle in GANTRY_DEGREES:
            sine, cosine = math.sin(math.radians(angle)), math.cos(math.radians(angle))
            beam = np.array([cosine * left - sine * front, up, -sine * left - cosine * front])
            low, size = (corners @ beam.T).min(0), np.ptp(corners @ beam.T, axis=0)
            # An even spread over the beam's cross-section, by the golden ratio.
            shares = (np.arange(_RAYS_AN_ANGLE) + 0.5) * np.array([[1 / _RAYS_AN_ANGLE], [0.618034], [0]]) % 1
            starts = to_index @ beam.T @ (low[:, None] + size[:, None] * shares)
            stride = (to_index @ beam[2] * RAY_MM / steps)[:, None, None]
            _, inside = look(starts[..., None] + stride * (np.arange(size[2] * steps / RAY_MM) + 0.5))
            voxels, inside = look(
                starts[..., None] + stride * (inside.argmax(1)[:, None] + np.arange(steps) + 0.5)
            )
            found.append(voxels[:, inside[:, 0] & inside[:, -1]])
        angles = np.repeat(GANTRY_DEGREES, [each.shape[1] for each in found])
        return cls(angles, np.concatenate(found, 1), RAY_MM / steps)

    def lengths(self, hu: Float[np.ndarray, "i j k"]) -> Float[np.ndarray, " rays"]:
        """In mm of water."""
        return relative_density(hu[tuple(self.voxels)]).sum(1) * self.step_mm

    def half_widths(
        self, estimate: Float[np.ndarray, "i j k"], sd: Float[np.ndarray, "i j k"], correlation: Correlation
    ) -> Float[np.ndarray, " rays"]:
        """Of the 90% band about `lengths(estimate)`."""
        variances = self.variances(estimate, sd) @ correlation.weights
        return NORMAL_90 * correlation.band_scale * np.sqrt(variances)

    def variances(
        self, estimate: Float[np.ndarray, "i j k"], sd: Float[np.ndarray, "i j k"]
    ) -> Float[np.ndarray, "rays scales"]:
        """Of the lengths, if the correlation were each one of its curves."""
        hu, spread = estimate[tuple(self.voxels)], sd[tuple(self.voxels)]
        sds = (relative_density(hu + spread) - relative_density(hu - spread)) * (self.step_mm / 2)
        depths = np.arange(sds.shape[1]) * self.step_mm
        kernels = np.moveaxis(curves(depths - depths[:, None]), -1, 0).astype(sds.dtype, "C")
        return np.stack([np.einsum("rs,rs->r", sds @ kernel, sds) for kernel in kernels], 1)


def band_of_samples(values: Float[np.ndarray, "samples *shape"]) -> Float[np.ndarray, "2 *shape"]:
    """The bounds between which one more sample falls nine times in ten."""
    return np.quantile(values, [0.05, 0.95], axis=0, method="weibull")


def beam_axes(body: Volume) -> Float[np.ndarray, "3 3"]:
    """Towards the left, the front and the head. In a single slice, the last is its normal."""
    if 1 not in body.data.shape:
        return np.diag([-1.0, 1, 1])
    upright = reorient(body, np.eye(4))
    normal = upright.data.shape.index(1)
    first, second = np.delete(upright.affine[:3, :3] / upright.grid.spacing, normal, 1).T
    return np.array([-first, second, np.cross(first, second)])
