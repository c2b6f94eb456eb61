"""Scores of a synthetic CT against the true one."""

from jaxsct.sct.metrics.scores import TISSUES as TISSUES
from jaxsct.sct.metrics.scores import add_up as add_up
from jaxsct.sct.metrics.scores import ceiling_hu as ceiling_hu
from jaxsct.sct.metrics.scores import evaluate as evaluate
from jaxsct.sct.metrics.scores import quick_score as quick_score
from jaxsct.sct.metrics.scores import score as score
from jaxsct.sct.metrics.scores import scored_voxels as scored_voxels
from jaxsct.sct.metrics.scores import summarise as summarise
