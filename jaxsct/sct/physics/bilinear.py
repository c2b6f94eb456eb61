"""The rule of Carney et al. (2006) from HU to attenuation at 511 keV, for NumPy's arrays as for JAX's."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxsct.core.errors import InputError

_WATER_PER_HU = 9.6e-5
_KVP = (80, 100, 110, 120, 130, 140)
_BONE_SLOPE = (3.64e-5, 4.43e-5, 4.92e-5, 5.10e-5, 5.51e-5, 5.64e-5)
_BONE_INTERCEPT = (6.26e-2, 5.44e-2, 4.88e-2, 4.71e-2, 4.24e-2, 4.08e-2)
_BREAK_HU = (50, 52, 43, 47, 37, 30)


class Bilinear(NamedTuple):
    slope: float
    intercept: float
    break_hu: float

    @classmethod
    def at(cls, kvp: float) -> Self:
        if not _KVP[0] <= kvp <= _KVP[-1]:
            raise InputError(f"attenuation is known for CTs at {_KVP[0]} to {_KVP[-1]} kVp, not at {kvp:g}")
        return cls(*(float(np.interp(kvp, _KVP, each)) for each in (_BONE_SLOPE, _BONE_INTERCEPT, _BREAK_HU)))

    def __call__(self, hu: Float[Any, "*voxels"]) -> Float[Any, "*voxels"]:
        """In 1/cm."""
        arrays = hu.__array_namespace__()
        above_air = arrays.maximum(hu + 1000.0, 0)
        return arrays.where(
            hu < self.break_hu, _WATER_PER_HU * above_air, self.slope * above_air + self.intercept
        )
