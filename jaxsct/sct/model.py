"""A trained model of CT given MR, and what it predicts for a patient."""

from collections import deque
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.errors import InputError
from jaxsct.mixtures import Predictive
from jaxsct.sct.features.inputs import Inputs
from jaxsct.sct.guard import Guard, signature
from jaxsct.sct.intervals import Tails, interval
from jaxsct.sct.metrics.voxel_sums import CAVITY_HU
from jaxsct.sct.patient import AIR_HU, BONE_HU, Patient
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Estimate, Settings
from jaxsct.sct.synthetic import SyntheticCT

if TYPE_CHECKING:
    from jaxsct.sct.methods.base import Method

_OUTPUT_RANGE_HU = (-1024.0, 3071.0)
"""What a 12-bit CT can hold."""
_BISECTIONS = 8
"""With the Newton step after them, these find a quantile to well under 1 HU."""
_OUTSIDE = (AIR_HU, 0.0, AIR_HU, AIR_HU, 1.0, 0.0, 0.0)


class Model(eqx.Module):
    """All that prediction needs. It holds nothing that names a training patient."""

    estimator: "Method"
    """The fitted method. Its own class predicts, whatever the method of that name trains today."""
    tails: Tails
    guard: Guard
    settings: Settings = eqx.field(static=True)
    channels: tuple[str, ...] = eqx.field(static=True)
    margin_mm: float = eqx.field(static=True)
    """Without a mask, the body is taken to reach this far outside the MR's outline."""
    patients: int = eqx.field(static=True)
    kvp: float | None = eqx.field(static=True)
    """Of the training CTs, if all state the same."""

    def predict(
        self, patient: Patient, *, estimate: Estimate = "mean", probabilities: bool = False
    ) -> SyntheticCT:
        """The synthetic CT, its SD and its calibrated 90% interval; air outside the mask or the body.

        `probabilities` adds those of air (up to -200 HU), soft tissue and bone (above 200 HU).
        """
        if estimate not in ("mean", "median"):
            raise InputError(f"the estimate must be mean or median, not {estimate!r}")
        scan, inputs = self._read(patient)
        outside = _OUTSIDE[: 7 if probabilities else 4]
        volumes = np.empty((len(outside), scan.depth.size), np.float32)
        volumes[:] = np.array(outside)[:, None]

        def collect(rows: slice, summary: Array) -> None:
            sites = inputs.sites[rows]
            volumes[:, sites] = np.asarray(summary)[:, : len(sites)]

        # A few chunks stay in flight, so that the cores are busy while the host prepares the next.
        pending, tails = deque[tuple[slice, Array]](), jnp.asarray(self.tails)
        for rows, distribution in self.estimator.distributions(inputs):
            pending.append((rows, _summarise(distribution, tails, estimate == "median", probabilities)))
            if len(pending) > 4:
                collect(*pending.popleft())
        while pending:
            collect(*pending.popleft())

        stack = scan.to_file(np.moveaxis(volumes.reshape(-1, *scan.depth.shape), 0, -1))
        sct, sd, lower, upper = (stack[..., index] for index in range(4))
        tissues, flags = stack[..., 4:] if probabilities else None, self.guard.flags(signature(scan))
        return SyntheticCT(patient.name, patient.affine, sct, sd, lower, upper, tissues, flags, patient.frame)

    def predictive(self, patient: Patient) -> tuple[Predictive, Int[np.ndarray, "3 voxels"]]:
        """The distribution of the CT in each voxel of the body, and the voxels' indices on the MR's grid.

        The calibration of the intervals is not applied to it.
        """
        scan, inputs = self._read(patient)
        rows, distributions = zip(*self.estimator.distributions(inputs), strict=True)

        def join(*parts: Array) -> np.ndarray | Array:
            unpadded = (
                np.asarray(part)[:, : len(inputs.sites[each])] for part, each in zip(parts, rows, strict=True)
            )
            return parts[0] if parts[0].shape[1] == 1 else np.concatenate(list(unpadded), 1)

        shape = patient.mr.shape[:3]
        flat = scan.from_file(np.arange(scan.depth.size).reshape(shape)).take(inputs.sites)
        return jax.device_put(jax.tree.map(join, *distributions)), np.array(np.unravel_index(flat, shape))

    def _read(self, patient: Patient) -> tuple[Scan, Inputs]:
        if missing := [name for name in self.channels if name not in patient.channels]:
            raise InputError(f"patient {patient.name} lacks the channel {missing[0]}, which the model needs")
        if patient.channels != self.channels:
            mr = patient.mr[..., [patient.channels.index(name) for name in self.channels]]
            patient = Patient(mr, patient.affine, self.channels, mask=patient.mask, name=patient.name)
        scan = Scan.of(patient, self.settings.bright_percentile)
        region = scan.region(patient.mask, self.margin_mm)
        if not region.any():
            raise InputError(f"patient {patient.name} has an empty mask")
        return scan, self.estimator.inputs(scan, region, self.settings)


@jax.jit(static_argnums=(2, 3))
def _summarise(
    distribution: Predictive, tails: Tails, median: bool, tissues: bool
) -> Float[Array, "maps voxels"]:
    estimate = distribution.quantile(0.5, _BISECTIONS) if median else distribution.mean()
    lower, upper = interval(distribution, tails, _BISECTIONS)
    estimate, lower, upper = (jnp.clip(each, *_OUTPUT_RANGE_HU) for each in (estimate, lower, upper))
    maps = [estimate, distribution.sd(), jnp.minimum(lower, estimate), jnp.maximum(upper, estimate)]
    if tissues:
        air, not_bone = jnp.clip(distribution.cdf(CAVITY_HU), 0, 1), jnp.clip(distribution.cdf(BONE_HU), 0, 1)
        maps += [air, jnp.maximum(not_bone - air, 0), 1 - not_bone]
    return jnp.stack(maps)
