"""A trained model of CT given MR, and what it predicts for a patient."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsct.core.errors import InputError
from jaxsct.core.workers import in_background
from jaxsct.mixtures import Predictive
from jaxsct.sct.acquisition import Acquisition
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.features.inputs import Inputs
from jaxsct.sct.guard import Guard, View, sd_in_body
from jaxsct.sct.intervals import Tails, interval
from jaxsct.sct.metrics.voxel_sums import CAVITY_HU
from jaxsct.sct.network.batch import Batch, Moments
from jaxsct.sct.patient import AIR_HU, BONE_HU, OUTPUT_RANGE_HU, Patient
from jaxsct.sct.record import Record, tissue_ml
from jaxsct.sct.sampling import KNOTS_HU, Sampler, tabulate
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Estimate, Settings
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.filters import Mask, within
from jaxsct.volumes.grids import Grid, Volume, nearest, pad_edges, resample, thinned
from jaxsct.volumes.outline import ways_out

if TYPE_CHECKING:
    from jaxsct.sct.methods.base import Method

_BISECTIONS = 8
"""With the Newton step after them, these find a quantile to well under 1 HU."""
_RIM_MM, _CUT_MM = 3.0, 6.0
_DARK = 0.3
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
    acquisition: Acquisition = eqx.field(static=True, default=Acquisition())
    record: Record | None = eqx.field(static=True, default=None)
    """None in a model from a file of version 1."""
    correlation: Correlation = eqx.field(static=True, default=Correlation())

    def was_trained_on(self, patient: Patient) -> bool:
        """Whether this very MR was in the training cohort. A model from a file of version 1 cannot tell."""
        known = set(self.channels) <= set(patient.channels)
        return known and self.record is not None and self.record.holds(patient, self.channels)

    def predict(
        self,
        patient: Patient,
        *,
        estimate: Estimate = "mean",
        probabilities: bool = False,
        samples: int = 0,
        seed: int = 0,
    ) -> SyntheticCT:
        """The synthetic CT, its SD and its calibrated 90% interval; air outside the mask or the body.

        `probabilities` adds those of air (up to -200 HU), soft tissue and bone (above 200 HU). `samples` adds
        so many whole plausible CTs, which are drawn as they are iterated over.
        """
        synthetic, sampler = self._predict(patient, estimate, probabilities, samples > 0)
        return replace(synthetic, samples=sampler.draws(samples, seed)) if sampler else synthetic

    def sampler(self, patient: Patient) -> Sampler:
        """A pure function from a key to one plausible CT of the patient."""
        sampler = self._predict(patient, "mean", False, True)[1]
        assert sampler is not None
        return sampler

    def _predict(
        self, patient: Patient, estimate: Estimate, probabilities: bool, sampling: bool
    ) -> tuple[SyntheticCT, Sampler | None]:
        if estimate not in ("mean", "median"):
            raise InputError(f"the estimate must be mean or median, not {estimate!r}")
        seen = self._prepared(patient)
        scan, region, inputs = self._read(seen, patient)
        # What needs only the MR is done while the method predicts.
        inspecting = in_background(lambda: self.guard.inspect(View.of(scan, self.channels, region), 0))
        opening = self.record and in_background(self._open_air, scan)
        outside = _OUTSIDE[: 7 if probabilities else 4]
        volumes = np.empty((len(outside), scan.depth.size), np.float32)
        volumes[:] = np.array(outside)[:, None]
        table = np.empty((len(inputs.sites) * sampling, len(KNOTS_HU)), np.int8)

        def collect(rows: slice, summary: Array, scores: Array | None) -> None:
            sites = inputs.sites[rows]
            volumes[:, sites] = np.asarray(summary)[:, : len(sites)]
            if scores is not None:
                table[rows] = np.asarray(scores)[: len(sites)]

        # A few chunks stay in flight, so that the cores are busy while the host prepares the next.
        pending, tails = deque[tuple[slice, Array, Array | None]](), jnp.asarray(self.tails)
        for rows, distribution in self.estimator.distributions(inputs):
            summary = _summarise(distribution, tails, estimate == "median", probabilities)
            pending.append((rows, summary, tabulate(distribution) if sampling else None))
            if len(pending) > 4:
                collect(*pending.popleft())
        while pending:
            collect(*pending.popleft())

        maps = volumes.reshape(-1, *scan.depth.shape)
        # A model of version 1 predicts as it always did.
        air = _false_tissue(maps[0], *opening.result()) if opening else np.zeros(scan.depth.shape, bool)
        for index in set(range(len(maps))) - {1, 3}:  # the SD and the upper bound still show the doubt
            maps[index, air] = outside[index]
        below_skin = thinned(scan.depth) > 0
        sd_hu = sd_in_body(*(thinned(each)[below_skin] for each in maps[:2]))
        flags = (*self.acquisition.flags(patient), *inspecting.result(), *self.guard.doubts(sd_hu))
        stack = _on_patients_grid(maps, scan, patient, outside)
        sct, sd, lower, upper = (stack[..., index] for index in range(4))
        tissues = stack[..., 4:] if probabilities else None
        trained_on = self.was_trained_on(patient) or self.was_trained_on(seen)
        sizes = tissue_ml(maps[0], scan.depth, region, scan.spacing)
        known = tissues, flags, patient.frame, trained_on, self.correlation
        synthetic = SyntheticCT(patient.name, patient.affine, sct, sd, lower, upper, *known, tissue_ml=sizes)
        if not sampling:
            return synthetic, None
        columns, voxels = _predicted_voxels(scan, inputs, patient)
        drawn = ~air.take(inputs.sites[columns])
        return synthetic, Sampler.of(
            table[columns[drawn]], voxels[:, drawn], Grid(sct.shape, patient.affine), self.correlation
        )

    def predictive(self, patient: Patient) -> tuple[Predictive, Int[np.ndarray, "3 voxels"]]:
        """The distribution of the CT in each voxel of the body, and the voxels' indices on the MR's grid.

        The calibration of the intervals is not applied to it.
        """
        scan, _, inputs = self._read(self._prepared(patient), patient)
        rows, distributions = zip(*self.estimator.distributions(inputs), strict=True)
        columns, voxels = _predicted_voxels(scan, inputs, patient)

        def join(*parts: Array) -> np.ndarray | Array:
            unpadded = (
                np.asarray(part)[:, : len(inputs.sites[each])] for part, each in zip(parts, rows, strict=True)
            )
            return parts[0] if parts[0].shape[1] == 1 else np.concatenate(list(unpadded), 1)[:, columns]

        return jax.device_put(jax.tree.map(join, *distributions)), voxels

    def inputs(self, patients: Sequence[Patient]) -> Batch:
        """What `apply` needs of some patients, as one pytree with the patients along its first axis."""
        if not len(patients):
            raise InputError("a batch needs at least one patient")
        scans, regions, _ = zip(*(self._read(self._prepared(each), each) for each in patients), strict=True)
        return self.estimator.batch(scans, regions)

    def apply(self, patient: Batch) -> Moments:
        """The mean and SD of one patient of `inputs`, as a pure function. Use `jax.vmap` for all of them.

        Only the default method has it. No guard checks the patient.
        """
        if patient.mask.ndim != 3:
            raise InputError("apply takes one patient of a batch; use jax.vmap(model.apply) for all of them")
        return self.estimator.apply(patient)

    def _prepared(self, patient: Patient) -> Patient:
        """With the channels, the voxels and the bias correction of the training cohort."""
        if missing := [name for name in self.channels if name not in patient.channels]:
            raise InputError(f"patient {patient.name} lacks the channel {missing[0]}, which the model needs")
        if patient.channels != self.channels:
            mr = patient.mr[..., [patient.channels.index(name) for name in self.channels]]
            patient = replace(patient, mr=mr, channels=self.channels)
        return self.acquisition.imitate(replace(patient, ct=None))

    def _read(self, seen: Patient, patient: Patient) -> tuple[Scan, Bool[np.ndarray, "x y z"], Inputs]:
        """The scan of the prepared patient, the voxels that the mask chooses, and the method's inputs."""
        scan = Scan.of(seen, self.settings.bright_percentile)
        predicted = region = scan.region(seen.mask, self.margin_mm)
        if not region.any():
            raise InputError(f"patient {patient.name} has an empty mask")
        if seen.affine is not patient.affine and seen.mask is not None:  # interpolation needs a rim
            predicted = within(region, 1.8 * scan.spacing.max(), scan.spacing)
        return scan, region, self.estimator.inputs(scan, predicted, self.settings)

    def _open_air(self, scan: Scan) -> tuple[Mask, Mask]:
        """The air that lies open to the room; and that in a gap through the body, or well outside it.

        Within the margin, the model has learned what lies outside the outline, and is believed.
        """
        brightness = scan.mr.mean(0)
        ways, blank = ways_out(brightness, scan.depth, scan.spacing), brightness == 0
        if blank.any():  # the body may go on there, so a bone that ends at the blank is not exposed
            measured = ~within(blank, _CUT_MM, scan.spacing)
            ways = np.where(blank, ways, ways_out(brightness, scan.depth, scan.spacing, measured))
        walls = within((ways > 1) & ~blank, 1.1 * scan.spacing[:2].max(), scan.spacing)
        exposed = (ways > 0) | walls | (scan.depth < -self.margin_mm)
        empty = (ways > 1) | ((scan.depth < -max(self.margin_mm, _RIM_MM)) & (brightness < _DARK))
        return exposed, empty


def _false_tissue(hu: Float[np.ndarray, "x y z"], exposed: Mask, empty: Mask) -> Mask:
    return (exposed & (hu > BONE_HU)) | (empty & (hu > CAVITY_HU))


def _predicted_voxels(
    scan: Scan, inputs: Inputs, patient: Patient
) -> tuple[Int[np.ndarray, " voxels"], Int[np.ndarray, "3 voxels"]]:
    """For the body's voxels on the MR's grid: the nearest of the inputs' sites, and their own indices."""
    columns = np.full(scan.depth.shape, -1, np.int32)
    columns.flat[inputs.sites] = np.arange(len(inputs.sites))
    columns = nearest(Volume(columns, scan.affine), Grid(patient.mr.shape[:3], patient.affine), outside=-1)
    chosen = columns >= 0 if patient.mask is None else (columns >= 0) & (patient.mask > 0.5)
    return columns[chosen], np.array(np.nonzero(chosen))


def _on_patients_grid(
    maps: Float[np.ndarray, "maps x y z"], scan: Scan, patient: Patient, outside: tuple[float, ...]
) -> Float[np.ndarray, "i j k maps"]:
    stack, grid = scan.to_file(np.moveaxis(maps, 0, -1)), Grid(patient.mr.shape[:3], patient.affine)
    if Grid(stack.shape[:3], scan.file_affine).matches(grid):
        return stack
    padded = (pad_edges(Volume(each, scan.affine)) for each in maps)
    stack = np.stack(
        [resample(each, grid, outside=fill) for each, fill in zip(padded, outside, strict=True)], -1
    )
    if patient.mask is not None:
        stack[np.asarray(patient.mask) <= 0.5] = outside
    return stack


@eqx.filter_jit
def _summarise(
    distribution: Predictive, tails: Tails, median: bool, tissues: bool
) -> Float[Array, "maps voxels"]:
    estimate = distribution.quantile(0.5, _BISECTIONS) if median else distribution.mean()
    lower, upper = interval(distribution, tails, _BISECTIONS)
    estimate, lower, upper = (jnp.clip(each, *OUTPUT_RANGE_HU) for each in (estimate, lower, upper))
    maps = [estimate, distribution.sd(), jnp.minimum(lower, estimate), jnp.maximum(upper, estimate)]
    if tissues:
        air, not_bone = jnp.clip(distribution.cdf(CAVITY_HU), 0, 1), jnp.clip(distribution.cdf(BONE_HU), 0, 1)
        maps += [air, jnp.maximum(not_bone - air, 0), 1 - not_bone]
    return jnp.stack(maps)
