"""A calibration curve from HU to electron density, for NumPy's arrays as for JAX's."""

from typing import Any

from jaxtyping import Float


def on_curve(
    hu: Float[Any, "*voxels"], table: Float[Any, "points 2"], **search: str
) -> Float[Any, "*voxels"]:
    """Linear between the table's points and level beyond its ends. `search` goes to `searchsorted`."""
    arrays, (knots, densities) = hu.__array_namespace__(), table.T
    widths = arrays.diff(knots)
    slopes = arrays.diff(densities) / arrays.where(widths > 0, widths, 1)
    piece = arrays.searchsorted(knots[1:-1], hu, side="right", **search)
    within = densities[piece] + slopes[piece] * (arrays.clip(hu, knots[0], knots[-1]) - knots[piece])
    return arrays.where(hu >= knots[-1], densities[-1], within)  # a table may end in a step
