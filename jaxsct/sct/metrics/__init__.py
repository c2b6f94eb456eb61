"""Scores of a synthetic CT against the true one."""

from jaxsct.sct.metrics.scores import (
    TISSUES,
    add_up,
    ceiling_hu,
    evaluate,
    quick_score,
    score,
    scored_voxels,
    summarise,
)

__all__ = [
    "TISSUES",
    "add_up",
    "ceiling_hu",
    "evaluate",
    "quick_score",
    "score",
    "scored_voxels",
    "summarise",
]
