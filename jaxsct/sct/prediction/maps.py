"""What a prediction says of each voxel."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int8

from jaxsct.core.tracing import array_module, network_jit
from jaxsct.mixtures import Predictive
from jaxsct.sct.metrics.voxel_sums import CAVITY_HU
from jaxsct.sct.patient import AIR_HU, BONE_HU, OUTPUT_RANGE_HU
from jaxsct.sct.prediction.intervals import Scales, Tails, interval, sd_factor
from jaxsct.sct.prediction.sampling import tabulate

_BISECTIONS = 8
"""With the Newton step after them, these find a quantile to well under 1 HU."""
OUTSIDE = {"mean": AIR_HU, "sd": 0.0, "median": AIR_HU, "lower": AIR_HU, "upper": AIR_HU}
OUTSIDE |= {"air": 1.0, "soft": 0.0, "bone": 0.0}
"""Each map's value outside the mask."""
_DOUBT = "sd", "upper"

Map = Float[Array | np.ndarray, "*voxels"]


class Witnessed(Predictive):
    """A prediction that was fused from the axial, the coronal and the sagittal reading."""

    readings: Float[Array, "3 voxels"]
    """The mean of each, in HU."""
    shares: Float[Array, "3 voxels"]


class Maps(NamedTuple):
    """The mean and the SD of the CT in HU, and whatever else was asked for."""

    mean: Map
    sd: Map
    median: Map | None = None
    lower: Map | None = None
    upper: Map | None = None
    """The calibrated 90% interval."""
    air: Map | None = None
    soft: Map | None = None
    bone: Map | None = None
    """The probabilities of the three tissues."""
    table: Int8[Array | np.ndarray, "*voxels knots"] | None = None
    """For a `Sampler`."""
    planes: Float[Array | np.ndarray, "*voxels 2 3"] | None = None
    """For the guard: what was `Witnessed`."""

    @property
    def estimate(self) -> Map:
        return self.mean if self.median is None else self.median

    def cleared(
        self, outside: Bool[Array | np.ndarray, "*voxels"], air: Bool[Array | np.ndarray, "*voxels"]
    ) -> "Maps":
        """With air in both regions. In the second, the SD and the upper bound still show the doubt."""
        where, either = array_module(self, outside).where, outside | air
        filled = {
            name: where(outside if name in _DOUBT else either, fill, getattr(self, name))
            for name, fill in OUTSIDE.items()
            if getattr(self, name) is not None
        }
        return self._replace(**filled)


@network_jit
def summarise(
    distribution: Predictive, tails: Tails, sd_scales: Scales | None, wanted: frozenset[str]
) -> Maps:
    """The `wanted` are any of median, interval, probabilities, planes and table."""
    maps = Maps(jnp.clip(distribution.mean(), *OUTPUT_RANGE_HU), distribution.sd())
    if sd_scales is not None:
        maps = maps._replace(sd=maps.sd * sd_factor(maps.mean, sd_scales))
    if "median" in wanted:
        maps = maps._replace(median=jnp.clip(distribution.quantile(0.5, _BISECTIONS), *OUTPUT_RANGE_HU))
    if "interval" in wanted:
        lower, upper = jnp.clip(interval(distribution, tails, _BISECTIONS), *OUTPUT_RANGE_HU)
        maps = maps._replace(lower=jnp.minimum(lower, maps.estimate), upper=jnp.maximum(upper, maps.estimate))
    if "probabilities" in wanted:
        air, not_bone = (jnp.clip(distribution.cdf(hu), 0, 1) for hu in (CAVITY_HU, BONE_HU))
        maps = maps._replace(air=air, soft=jnp.maximum(not_bone - air, 0), bone=1 - not_bone)
    if "planes" in wanted and isinstance(distribution, Witnessed):
        maps = maps._replace(
            planes=jnp.stack([distribution.readings.T, distribution.shares.T], 1).astype("f2")
        )
    return maps._replace(table=tabulate(distribution)) if "table" in wanted else maps
