"""Fitting a mixture to a cohort of any size by EM, resumably."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from jaxsct.core.errors import warn
from jaxsct.core.loop import Result
from jaxsct.lattice import Lattice
from jaxsct.mixtures import Mixture, Voxels, fit_shards
from jaxsct.sct.features.local import variance_floor
from jaxsct.sct.training.samples import Sample
from jaxsct.sct.training.spill_cache import SpillCache
from jaxsct.sct.training.training_set import TrainingSet

_STEPS = 200
_TOLERANCE = 3e-4
"""In nats a voxel and step. The error of the sCT has settled long before the likelihood does."""
_SUBSAMPLE_VOXELS = 2**18
_PIECE_VOXELS = 2**18
"""A patient's sample is cut into pieces no larger, so that shards can be filled evenly."""

Choice = Callable[[Any], Bool[np.ndarray, " voxels"]]
"""The voxels that a mixture models, by their CT."""


class MixtureFitter:
    """Fits mixtures to a cohort. Each starts on a `subsample`, made of runs of `run` consecutive voxels."""

    def __init__(self, cohort: TrainingSet, run: int = 1) -> None:
        def draw(index: int, sample: Sample) -> list[np.ndarray]:
            runs = np.arange(len(sample.ct)) // run
            ranks = np.random.default_rng([cohort.settings.seed, index]).permutation(runs[-1] + 1)
            wanted = max(_SUBSAMPLE_VOXELS // (len(cohort) * run), 1)
            leaves = jax.tree.leaves(sample.voxels().subset(ranks[runs] < wanted))
            return [np.array(each) for each in (len(sample.ct), *leaves)]  # copies, which let go of the cache

        found = cohort.collect(draw)
        self.cohort, self.keys = cohort, jax.random.split(jax.random.key(cohort.settings.seed), 3)
        self._sampled_voxels = sum(int(count) for count, *_ in found)
        self._subsamples = [Voxels(x, w, Lattice(*rest) if rest else None) for _, x, w, *rest in found]
        self.subsample = Voxels.concatenate(self._subsamples)

    def fit(
        self,
        stage: str,
        start: Callable[..., Mixture],
        classes: int,
        key: PRNGKeyArray,
        choice: Choice = np.isfinite,
    ) -> Mixture:
        values = self.subsample.values
        floor = variance_floor(values.shape[1], self.cohort.settings)
        model = start(self.subsample.subset(choice(values[:, 0])), classes, key=key, floor=floor)
        # Most of EM's steps only find where the classes lie, and the subsample shows that as well.
        if self._sampled_voxels > 2 * len(values):
            own = (self._subsamples[index] for index in self.cohort.own)
            parts = [each.subset(kept) for each in own if (kept := choice(each.values[:, 0])).any()]
            model = self._run(f"{stage} roughly", model, parts, key).value
        result = self._run(stage, model, _Pieces(self.cohort, choice), key)
        if not result.converged:
            warn(f"EM was still improving after {int(result.steps)} steps; allow more with --max-steps")
        return result.value

    def _run(self, stage: str, model: Mixture, parts: Sequence[Voxels], key: PRNGKeyArray) -> Result[Mixture]:
        cohort, steps = self.cohort, self.cohort.settings.max_steps or _STEPS

        def after_step(so_far: Result[Mixture]) -> None:
            cohort.checkpoint.record(stage, so_far)
            cohort.progress(stage, int(so_far.steps), steps)

        cohort.progress(stage, 0, steps)
        result = fit_shards(
            model,
            parts,
            max_steps=steps,
            tol=_TOLERANCE,
            key=key,
            keep=SpillCache(0).put,
            callback=after_step,
            resume=cohort.checkpoint.restore(stage, model),
        )
        cohort.progress(stage, int(result.steps), int(result.steps))
        return result


class _Pieces(Sequence[Voxels]):
    """The chosen voxels of this process's patients, read one patient at a time."""

    def __init__(self, cohort: TrainingSet, choice: Choice) -> None:
        @functools.lru_cache(1)
        def chosen(index: int) -> Voxels:
            return (sample := cohort.sample(index)).voxels().subset(choice(sample.ct))

        self._chosen = chosen
        self._pieces = [
            (index, piece)
            for index in cohort.own
            for piece in range(-(-np.count_nonzero(choice(cohort.sample(index).ct)) // _PIECE_VOXELS))
        ]

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, index: Any) -> Any:
        patient, piece = self._pieces[index]
        voxels = self._chosen(patient)
        return voxels.subset(np.arange(len(voxels.values)) // _PIECE_VOXELS == piece)
