"""A digitally reconstructed radiograph (DRR)."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.core.errors import InputError
from jaxsct.sct.patient import AIR_HU
from jaxsct.volumes.grids import Volume, centred_grid, to_axial


def radiograph(
    ct: Volume,
    angle: float = 0.0,
    *,
    isocentre: Sequence[float] | None = None,
    source_distance: float = 1000.0,
    pixel: float | None = None,
) -> Volume:
    """A radiograph of a CT: the integral of 1 + HU / 1000 along each ray, in mm of water.

    The image is the beam's-eye view, one slice thick, in the plane through the isocentre. Its first
    axis runs to the viewer's right and its second towards the feet.

    Args:
        angle: Of the source, in degrees: 0 is in front of the patient and 90 to their left, which are the
            IEC 61217 gantry angles of a patient who lies head first and supine.
        isocentre: In RAS mm. By default the centre of the volume.
        source_distance: From the source to the isocentre, in mm. `math.inf` gives parallel rays.
        pixel: In mm at the isocentre. By default the volume's finest spacing.
    """
    ct = to_axial(ct, outside=AIR_HU)
    centre = ct.grid.centre if isocentre is None else np.asarray(isocentre, float)
    if not np.isfinite([angle, *centre]).all() or not 0 < (1 if pixel is None else pixel) < math.inf:
        raise InputError("a radiograph needs a finite angle and isocentre, and a pixel size above 0")
    pixel, step = pixel or ct.grid.spacing.min(), ct.grid.spacing[:2].min()
    sine, cosine = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    right, down, forward = beam = np.array([[-cosine, -sine, 0], [0, 0, -1], [sine, -cosine, 0]])

    corners = (ct.grid.corners - centre) @ beam.T
    near, far = corners[:, 2].min() - 2 * step, corners[:, 2].max() + 2 * step
    if not source_distance > -near:
        raise InputError(f"a source {source_distance:g} mm from the isocentre is not outside the volume")
    reach = np.abs(corners[:, :2] / (1 + corners[:, 2:] / source_distance)).max(0)
    shape = np.array([*(2 * np.ceil(reach / pixel).astype(int) + 1), 1])
    grid = centred_grid(shape, beam.T * pixel, centre)
    across, along = (pixel * (np.arange(length) - length // 2) for length in shape[:2])

    depths = np.arange(near, far, step)
    spread = (1 + depths / source_distance)[:, None, None]
    to_index = np.linalg.inv(ct.affine)[:3]
    axis = (centre + depths[:, None] * forward)[:, None] @ to_index[:, :3].T + to_index[:, 3]
    columns = (axis + spread * across[:, None] * (to_index[:, :3] @ right))[..., :2]
    heights = (axis + spread * along[:, None] * (to_index[:, :3] @ down))[..., 2]
    obliquity = np.sqrt(1 + (across[:, None] ** 2 + along**2) / source_distance**2)
    thickness = np.asarray(_sum_planes(ct.data.astype(np.float32, copy=False), columns, heights))
    return Volume((thickness * step * obliquity).astype(np.float32)[..., None], grid.affine)


@jax.jit
def _sum_planes(
    hu: Float[Array, "x y z"], columns: Float[Array, "depths u 2"], heights: Float[Array, "depths v"]
) -> Float[Array, "u v"]:
    """The source circles the z axis, so trilinear sampling splits in two: whole columns, then heights."""
    water = jnp.pad(jnp.maximum(1 + jnp.nan_to_num(hu, nan=AIR_HU) / 1000, 0), 1)

    def neighbours(index: Array, axis: int) -> tuple[tuple[Array, Array], ...]:
        padded = jnp.clip(index + 1, 0, water.shape[axis] - 1)
        below = jnp.minimum(padded.astype(int), water.shape[axis] - 2)
        return (below, (below + 1 - padded)[:, None]), (below + 1, (padded - below)[:, None])

    def add_plane(total: Array, plane: tuple[Array, Array]) -> tuple[Array, None]:
        column, height = plane
        xs, ys = neighbours(column[:, 0], 0), neighbours(column[:, 1], 1)
        sheet = jnp.asarray(sum(water[x, y] * (wx * wy) for x, wx in xs for y, wy in ys)).T
        return total + sum(sheet[z] * weight for z, weight in neighbours(height, 2)), None

    empty = jnp.zeros((heights.shape[1], columns.shape[1]), jnp.result_type(water, heights))
    return jax.lax.scan(add_plane, empty, (columns, heights))[0].T
