"""The rows of the mixtures, the lattice and boosting."""

from pathlib import Path

import jax
import numpy as np

import jaxsct
from benchmarks.breadth.features import Job, Table

FEATURES = Table()


@FEATURES.row("`viterbi`", "viterbi", peer="hmmlearn")
def viterbi(large: bool, _: Path) -> Job:
    from hmmlearn import _hmmc

    count = 3_000_000 if large else 30_000
    rng = np.random.default_rng(0)
    initial, transition = np.full(6, 1 / 6), (np.eye(6) * 10 + 1) / 16
    scores = rng.normal(size=(count, 6))
    single = [each.astype(np.float32) for each in (initial, transition, scores)]
    return Job(
        f"{count:,}", lambda: jaxsct.viterbi(*single), lambda: _hmmc.viterbi(initial, transition, scores)
    )
