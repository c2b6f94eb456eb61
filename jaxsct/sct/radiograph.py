"""A digitally reconstructed radiograph (DRR)."""

import math
from collections.abc import Sequence

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.sct.patient import AIR_HU
from jaxsct.volumes.grids import Volume, centred_grid, to_axial
from jaxsct.volumes.interpolation import interpolate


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

    # A rim of air, since the interpolation is level beyond the edges.
    water = np.pad(np.maximum(1 + np.nan_to_num(ct.data, nan=AIR_HU) / 1000, 0).astype(np.float32, "C"), 1)
    to_index, offsets = np.linalg.inv(ct.affine)[:3], across[:, None, None] * right + along[:, None] * down
    offsets = (to_index[:, :3] @ offsets.reshape(-1, 3).T).astype(np.float32)
    thickness = np.zeros(offsets.shape[1])
    for depth in np.arange(near, far, step).tolist():
        middle = (to_index @ [*(centre + depth * forward), 1] + 1).astype(np.float32)[:, None]
        thickness += interpolate(water[None], middle + (1 + depth / source_distance) * offsets)[0][0]
    lengths = step * np.sqrt(1 + (across[:, None] ** 2 + along**2) / source_distance**2)
    return Volume((thickness.reshape(shape) * lengths[..., None]).astype(np.float32), grid.affine)
