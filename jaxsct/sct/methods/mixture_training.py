"""Fitting the thesis's methods: one mixture of all voxels, or a router and a mixture for each part."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from jaxsct import boosting
from jaxsct.core.errors import InputError, InputWarning
from jaxsct.core.loop import Result
from jaxsct.core.progress import Progress
from jaxsct.lattice import Lattice
from jaxsct.mixtures import Mixture, Voxels, fit_shards, gmm, hmm, hmrf, sgmm
from jaxsct.sct.features.inputs import is_spatial
from jaxsct.sct.features.local import variance_floor
from jaxsct.sct.features.stencil import Stencil
from jaxsct.sct.methods.estimators import (
    Estimator,
    MixtureEstimator,
    PartitionedEstimator,
    SpatialEstimator,
    context_chunks,
)
from jaxsct.sct.methods.tempering import Evidence
from jaxsct.sct.settings import Settings
from jaxsct.sct.training.cases import Case, Sample, from_each, hold_out
from jaxsct.sct.training.checkpoint import Journal
from jaxsct.sct.training.spill_cache import Shelf

_STRONGEST_DEPENDENCE = 4.5
"""Left free, a field of real voxels freezes into regions that the sampler cannot move without the CT."""
_STARTS = {
    "gmm": gmm,
    "sgmm": sgmm,
    "hmm": hmm,
    "hmrf": functools.partial(hmrf, strongest=_STRONGEST_DEPENDENCE),
}
_EM_STEPS = 200
_EM_TOLERANCE = 3e-4
"""In nats a voxel and step. The error of the sCT has settled long before the likelihood does."""
_GLIMPSE_VOXELS = 2**18
_STRETCH = 512
_PIECE_VOXELS = 2**18
"""A patient's sample is cut into pieces no larger, so that shards can be filled evenly."""
_WIDE_FROM_PATIENTS = 10
_TREE_VALUES = 2**26
"""Rows times features."""

Choice = Callable[[Any], Bool[np.ndarray, " voxels"]]
"""The voxels that a mixture models, by their CT."""


def fit_mixtures(
    cases: Sequence[Case], settings: Settings, progress: Progress, journal: Journal
) -> Estimator:
    keys, steps = jax.random.split(jax.random.key(settings.seed), 3), settings.max_steps or _EM_STEPS
    glimpses, sampled_voxels = _glimpses(cases, settings)
    glimpse = Voxels.concatenate(glimpses)

    def run_em(stage: str, model: Mixture, parts: Sequence[Voxels], key: PRNGKeyArray) -> Result[Mixture]:
        def after_step(so_far: Result[Mixture]) -> None:
            journal.record(stage, so_far)
            progress(stage, int(so_far.steps), steps)

        progress(stage, 0, steps)
        result = fit_shards(
            model,
            parts,
            max_steps=steps,
            tol=_EM_TOLERANCE,
            key=key,
            keep=Shelf(0).put,
            callback=after_step,
            resume=journal.restore(stage, model),
        )
        progress(stage, int(result.steps), int(result.steps))
        return result

    def fit(stage: str, start: Callable[..., Mixture], classes: int, key: Any, choice: Choice) -> Mixture:
        floor = variance_floor(glimpse.values.shape[1], settings)
        model = start(glimpse.subset(choice(glimpse.values[:, 0])), classes, key=key, floor=floor)
        # Most of EM's steps only find where the classes lie, and the glimpse shows that as well.
        if sampled_voxels > 2 * len(glimpse.values):
            own = [
                (each, choice(each.values[:, 0]))
                for each, case in zip(glimpses, cases, strict=True)
                if case.samples
            ]
            model = run_em(
                f"{stage} roughly", model, [each.subset(kept) for each, kept in own if kept.any()], key
            ).value
        result = run_em(stage, model, _Pieces(cases, settings, choice), key)
        if not result.converged:
            message = f"EM was still improving after {steps} steps; allow more with --max-steps"
            warnings.warn(message, InputWarning, stacklevel=2)
        return result.value

    if not settings.is_partitioned:
        mixture = fit("Fitting", _STARTS[settings.method], settings.classes, keys[0], np.isfinite)
        if not is_spatial(settings):
            return MixtureEstimator(mixture)
        sampled = settings.method == "hmrf" and settings.field_inference == "gibbs"
        evidence = Evidence.fit(mixture, glimpse, keys[1] if sampled else None)
        return SpatialEstimator(mixture, evidence, settings.seed if sampled else None)

    below, above = settings.non_bone_below_hu, settings.bone_above_hu
    if not (glimpse.values[:, 0].min() < below and glimpse.values[:, 0].max() > above):
        raise InputError(
            f"the two parts need training voxels with a CT below {below:g} and above {above:g} HU"
        )
    start = sgmm if settings.method == "partitioned-sgmm" else gmm
    non_bone = fit("Fitting all but bone", start, settings.classes, keys[1], lambda ct: ct < below)
    bone = fit("Fitting bone", start, settings.bone_classes, keys[2], lambda ct: ct > above)
    if settings.method == "rgmm":
        stencil = stencil_for(cases, settings)
        router = _fit_trees(cases, stencil, settings, keys[0], progress)
    else:
        stencil, router = None, fit("Fitting the pilot", gmm, settings.classes, keys[0], np.isfinite)
    return PartitionedEstimator(
        router, non_bone, bone, stencil, settings.route_at_hu, settings.routing == "hard"
    )


def stencil_for(cases: Sequence[Case], settings: Settings) -> Stencil:
    wide = len(cases) >= _WIDE_FROM_PATIENTS if settings.context == "auto" else settings.context == "wide"
    return Stencil(len(cases[0].channels), all(case.planar for case in cases), wide)


def _with_ct(sample: Sample) -> Voxels:
    assert sample.inputs.local is not None
    return Voxels(np.column_stack([sample.ct, sample.inputs.local.values]), None, sample.inputs.local.lattice)


def _glimpses(cases: Sequence[Case], settings: Settings) -> tuple[list[Voxels], int]:
    """A few voxels of each patient, in every process, and the count of all. Spatial ones lie in stretches."""
    stretch = _STRETCH if is_spatial(settings) else 1

    def some(index: int, sample: Sample) -> list[np.ndarray]:
        stretches = np.arange(len(sample.ct)) // stretch
        ranks = np.random.default_rng([settings.seed, index]).permutation(stretches[-1] + 1)
        wanted = max(_GLIMPSE_VOXELS // (len(cases) * stretch), 1)
        leaves = jax.tree.leaves(_with_ct(sample).subset(ranks[stretches] < wanted))
        return [np.array(each) for each in (len(sample.ct), *leaves)]  # copies, which let go of the shelf

    found = from_each(cases, settings, some)
    glimpses = [Voxels(x, w, Lattice(*rest) if rest else None) for _, x, w, *rest in found]
    return glimpses, sum(int(count) for count, *_ in found)


class _Pieces(Sequence[Voxels]):
    """The chosen voxels of this process's patients, read one patient at a time."""

    def __init__(self, cases: Sequence[Case], settings: Settings, choice: Choice) -> None:
        @functools.lru_cache(1)
        def chosen(case: Case) -> Voxels:
            return _with_ct(sample := case.sample(settings)).subset(choice(sample.ct))

        counts = {case: np.count_nonzero(choice(case.sample(settings).ct)) for case in cases if case.samples}
        self._chosen = chosen
        self._pieces = [
            (case, piece) for case in counts for piece in range(-(-counts[case] // _PIECE_VOXELS))
        ]

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, index: Any) -> Any:
        case, piece = self._pieces[index]
        voxels = self._chosen(case)
        return voxels.subset(np.arange(len(voxels.values)) // _PIECE_VOXELS == piece)


def _fit_trees(
    cases: Sequence[Case], stencil: Stencil, settings: Settings, key: PRNGKeyArray, progress: Progress
) -> boosting.Ensemble:
    def rows(cases: Sequence[Case], count: int) -> tuple[np.ndarray, np.ndarray]:
        def some(_: int, sample: Sample) -> list[np.ndarray]:
            inputs, ct, _odds = sample
            chosen = np.linspace(0, len(ct) - 1, min(-(-count // len(cases)), len(ct))).astype(int)
            found = context_chunks(inputs._replace(sites=inputs.sites[chosen]), stencil)
            return [np.concatenate(list(found))[: len(chosen)], ct[chosen] > settings.route_at_hu]

        features, labels = zip(*from_each(cases, settings, some), strict=True)
        return np.concatenate(features), np.concatenate(labels)

    training, calibration = hold_out(cases, settings.seed)
    count = min(_TREE_VALUES // len(stencil), settings.voxels)
    trees = boosting.rusboost(
        *rows(training, count),
        key=key,
        rounds=settings.rounds,
        depth=int(np.clip(np.log2(count / 512), 2, 8)),
        progress=lambda done, total: progress("Boosting", done, total),
    )
    return boosting.calibrate(trees.value, *rows(calibration, count // 4))
