"""A trained model of CT given MR. It predicts in four stages: prepare, apply, finish and assess."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Int

from jaxsct.core.errors import InputError
from jaxsct.core.findings import Finding, warn_of
from jaxsct.core.workers import in_background
from jaxsct.mixtures import Predictive
from jaxsct.sct.acquisition import Acquisition
from jaxsct.sct.correlation import Correlation
from jaxsct.sct.guard import Guard, View, sd_in_body
from jaxsct.sct.methods.base import Method
from jaxsct.sct.options import Estimate
from jaxsct.sct.patient import AIR_HU, Patient, stack_volumes
from jaxsct.sct.prediction.disputes import disputes
from jaxsct.sct.prediction.estimator import Batch
from jaxsct.sct.prediction.intervals import Scales, Tails
from jaxsct.sct.prediction.maps import Maps, summarise
from jaxsct.sct.prediction.open_air import OpenAir
from jaxsct.sct.prediction.prepared import Prepared
from jaxsct.sct.prediction.sampling import Sampler
from jaxsct.sct.record import Record, tissue_ml
from jaxsct.sct.scan import Scan
from jaxsct.sct.settings import Settings
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.filters import within
from jaxsct.volumes.grids import thinned

_SKIN_MM = 2.0


class Model(eqx.Module):
    """All that prediction needs. It holds nothing that names a training patient."""

    estimator: Method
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
    sd_scales: Scales | None = None
    """None in a model from a file of version 1 or 2."""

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
        warn: bool = True,
    ) -> SyntheticCT:
        """The synthetic CT, its SD and its calibrated 90% interval; air outside the mask or the body.

        `probabilities` adds those of air (up to -200 HU), soft tissue and bone (above 200 HU). `samples` adds
        so many whole plausible CTs, which are drawn as they are iterated over. Each of the result's flags is
        also a `FlagWarning`, unless `warn` is off.
        """
        if estimate not in ("mean", "median"):
            raise InputError(f"the estimate must be mean or median, not {estimate!r}")
        wanted = (
            ["interval", "planes", estimate] + ["probabilities"] * probabilities + ["table"] * (samples > 0)
        )
        prepared = self._prepare(patient)
        inspecting = in_background(self._inspect, prepared)
        maps = self.apply(prepared.batch, wanted)
        synthetic = self._finish(prepared, maps, samples, seed)
        flags = tuple(
            each.about(patient.name) for each in (*inspecting.result(), *self._assess(prepared, maps))
        )
        warn_of(flags * warn, 3)  # Equinox wraps each method
        return replace(synthetic, flags=flags)

    def sampler(self, patient: Patient) -> Sampler:
        """A pure function from a key to one plausible CT of the patient."""
        prepared = self._prepare(patient)
        return self._sampler(prepared, self.apply(prepared.batch, ["table"]))

    def predictive(self, patient: Patient) -> tuple[Predictive, Int[np.ndarray, "3 voxels"]]:
        """The distribution of the CT in each voxel of the body, and the voxels' indices on the MR's grid.

        The calibration of the intervals and of the SD is not applied to it.
        """
        prepared = self._prepare(patient)
        scan = prepared.scan
        inputs = self.estimator.inputs(scan, scan.from_file(prepared.batch.mask), self.settings.options)
        rows, distributions = zip(*self.estimator.distributions(inputs), strict=True)
        places = np.full(scan.depth.shape, -1, np.int32)
        places.flat[inputs.sites] = np.arange(len(inputs.sites))
        columns, voxels = prepared.nearest(scan.to_file(places))

        def join(*parts: jax.Array) -> np.ndarray | jax.Array:
            unpadded = (
                np.asarray(part)[:, : len(inputs.sites[each])] for part, each in zip(parts, rows, strict=True)
            )
            return parts[0] if parts[0].shape[1] == 1 else np.concatenate(list(unpadded), 1)[:, columns]

        return jax.device_put(jax.tree.map(join, *distributions)), voxels

    def inputs(self, patients: Sequence[Patient]) -> Batch:
        """What `apply` needs of some patients, as one pytree with the patients along its first axis."""
        if not len(patients):
            raise InputError("a batch needs at least one patient")
        batches = [self._prepare(each).batch for each in patients]
        layout = self.estimator.stack([each.layout for each in batches])
        volumes = (replace(each, mr=each.mr.astype(np.float32), layout=None) for each in batches)
        return replace(jax.tree.map(lambda *each: stack_volumes(each, 0), *volumes), layout=layout)

    def apply(self, patient: Batch, wanted: Collection[str] = ()) -> Maps:
        """The mean and SD of one patient of `inputs`, as a pure function. Use `jax.vmap` for all of them.

        `wanted` may also name the median, the interval and the probabilities. No guard checks the patient.
        """
        if patient.mask.ndim != 3:
            raise InputError("apply takes one patient of a batch; use jax.vmap(model.apply) for all of them")
        tails, sd_scales = jax.device_put((self.tails, self.sd_scales))
        summary = functools.partial(summarise, tails=tails, sd_scales=sd_scales, wanted=frozenset(wanted))
        maps: Maps = self.estimator.apply(patient, summary)
        outside = ~patient.mask
        return maps.cleared(
            outside, patient.open_air.rules_out(maps.estimate) if patient.open_air else outside
        )

    def _prepare(self, patient: Patient) -> Prepared:
        seen = self.acquisition.imitate(replace(patient.with_channels(self.channels), ct=None))
        scan = Scan.of(seen, self.settings.bright_percentile)
        predicted = region = scan.region(seen.mask, self.margin_mm)
        if not region.any():
            raise InputError(f"patient {patient.name} has an empty mask")
        if seen.affine is not patient.affine and seen.mask is not None:  # interpolation needs a rim
            predicted = within(region, 1.8 * scan.spacing.max(), scan.spacing)
        layout = in_background(self.estimator.layout, scan, predicted, self.settings.options)
        # A model of version 1 predicts as it always did.
        repaired = self.record and not self.estimator.knows_open_air
        open_air = OpenAir.of(scan, self.margin_mm) if repaired else None
        volumes = scan.to_file(np.moveaxis(scan.mr, 0, -1)).astype(np.float16, "C"), scan.to_file(predicted)
        return Prepared(patient, seen, scan, region, Batch(*volumes, open_air, layout.result()))

    def _finish(self, prepared: Prepared, maps: Maps, samples: int, seed: int) -> SyntheticCT:
        patient, scan, own = prepared.patient, prepared.scan, prepared.on_own_grid(maps)
        tissues = [own.air, own.soft, own.bone]
        return SyntheticCT(
            patient.name,
            patient.affine,
            *map(np.asarray, (own.estimate, own.sd, own.lower, own.upper)),
            probabilities=None if own.air is None else np.stack([*map(np.asarray, tissues)], -1),
            frame=patient.frame,
            trained_on=self.was_trained_on(patient) or self.was_trained_on(prepared.seen),
            correlation=self.correlation,
            samples=self._sampler(prepared, maps).draws(samples, seed) if samples else (),
            tissue_ml=tissue_ml(scan.from_file(maps.estimate), scan.depth, prepared.region, scan.spacing),
            cuts=scan.cuts,
        )

    def _sampler(self, prepared: Prepared, maps: Maps) -> Sampler:
        table, drawn = np.asarray(maps.table), np.asarray(maps.estimate != AIR_HU)
        sites = np.arange(drawn.size, dtype=np.int32).reshape(drawn.shape)
        rows, voxels = prepared.nearest(np.where(drawn, sites, -1))
        return Sampler.of(table.reshape(drawn.size, -1)[rows], voxels, prepared.grid, self.correlation)

    def _inspect(self, prepared: Prepared) -> tuple[Finding, ...]:
        """The part of the assessment that needs only the MR."""
        view = View.of(prepared.scan, self.channels, prepared.region)
        protocols = self.acquisition.protocol_flags(prepared.patient, self.channels)
        return *protocols, *self.acquisition.flags(prepared.patient), *self.guard.inspect(view)

    def _assess(self, prepared: Prepared, maps: Maps) -> tuple[Finding, ...]:
        scan = prepared.scan
        hu, sd = (thinned(scan.from_file(each))[thinned(scan.depth) > 0] for each in (maps.estimate, maps.sd))
        flags = *self.estimator.doubts(scan), *self.guard.doubts(sd_in_body(hu, sd))
        if maps.planes is None:
            return flags
        body = prepared.region & (scan.depth > _SKIN_MM)
        estimate, planes = map(scan.from_file, (maps.estimate, maps.planes))
        return *disputes(estimate, planes, body, scan.affine), *flags
