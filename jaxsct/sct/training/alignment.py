"""Bending a training CT on to a model's prediction of it.

A few mm between the MR and the CT teach any model to blur thin bone away. A first model's synthetic CT
lies where the MR does, and registering two CTs is far easier than registering a CT to an MR.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsct.mixtures import Predictive
from jaxsct.sct.options import Options
from jaxsct.sct.prediction.estimator import Estimator, as_volumes
from jaxsct.sct.training.pairs import Pair
from jaxsct.volumes.deformable import Knots, register_deformable, tissue_shares, warp
from jaxsct.volumes.filters import Image
from jaxsct.volumes.registration import BODY_HU

_COMPARED_MM, _COMPARED_SLICE_MM = 2.9, 6.9
_SKIN_MM = 3.0
_NEAR_SKIN_MM = 15.0
_LEAST_GAIN = 0.2
"""A CT stays as it was given unless bending explains this share of what its tissues' match left open."""
_POOR_MATCH, _GOOD_MATCH = 0.4, 0.88

Tissues = Float[np.ndarray, "2 x y z"]
"""The shares of soft tissue and of bone."""


class Alignment(NamedTuple):
    """What a fit did with one patient's CT."""

    patient: str
    moved_mm: float
    """The mean distance over the body; 0 for a CT that was used as it was given."""
    before: float
    after: float
    """The match with the model's prediction: the correlations of soft tissue and of bone, weighted 2 to 1."""
    left_out: bool

    @property
    def settled(self) -> bool:
        """Whether the CT fitted so well as it was given that a better model need not look at it again."""
        return not self.moved_mm and self.after > _GOOD_MATCH


def expected_tissues(fitted: Estimator, pair: Pair, settings: Options) -> Tissues:
    """At voxels a few mm apart, with air where both scans show air; elsewhere NaN."""
    grid = np.zeros(pair.ct.shape, bool)
    apart_mm = np.array([_COMPARED_MM, _COMPARED_MM, _COMPARED_MM if 1 in grid.shape else _COMPARED_SLICE_MM])
    grid[*(np.s_[:: max(int(stride), 1)] for stride in apart_mm / pair.scan.spacing)] = True
    region = pair.usable & grid if (pair.usable & grid).any() else pair.usable
    inputs = fitted.inputs(pair.scan, region, settings)
    shares = as_volumes(fitted.distributions(inputs), _mean_shares, inputs.sites, region.shape)
    return np.where(
        region, np.moveaxis(shares, -1, 0), np.where(pair.air_outside() & grid, 0, np.float32("nan"))
    )


@eqx.filter_jit
def _mean_shares(predictive: Predictive) -> Float[Array, "voxels 2"]:
    """Each class counts as two points, one SD to either side of its mean."""
    means, variances = predictive.laws.moments()
    low, high = (jnp.stack(tissue_shares(means + side * jnp.sqrt(variances))) for side in (-1, 1))
    return (predictive.probabilities * (low + high) / 2).sum(1).T


def register(expected: Tissues, pair: Pair) -> tuple[Float[np.ndarray, "3"], Knots]:
    """The distance moved and the match before and after; and the deformation's knots."""
    knots, moved_mm, *matches = register_deformable(list(expected), _trusted_ct(pair), pair.scan.spacing)
    open_before, open_after = np.sqrt(np.prod(1.1 - np.maximum(matches, 0) ** 2, 1))
    before, after = np.average(matches, 1, [2, 1])
    if open_after < (1 - _LEAST_GAIN) * open_before:
        return np.array([moved_mm, before, after]), knots
    return np.array([0, before, before]), 0 * knots


def bend(pair: Pair, knots: Knots) -> Pair:
    """The pair with its CT moved. Air from beyond the mask may come as far as the MR's skin."""
    ct, from_mask = warp([_trusted_ct(pair), pair.usable], knots, pair.scan.spacing)
    usable = pair.mask & np.isfinite(ct) & ((from_mask > 0.5) | (pair.scan.depth < _SKIN_MM))
    return pair._replace(ct=np.nan_to_num(ct), usable=usable) if usable.any() else pair


def reports(names: Sequence[str], figures: Float[np.ndarray, "patients 3"]) -> list[Alignment]:
    """A pair is left out if it matches poorly, and far worse than the best."""
    moved_mm, before, after = figures.T
    poor = (after < _POOR_MATCH) & (1 - after > 2 * np.min(1 - after))
    columns = (each.tolist() for each in (moved_mm, before, after, poor))
    return [Alignment(*row) for row in zip(names, *columns, strict=True)]


def _trusted_ct(pair: Pair) -> Image:
    """Beyond the mask only air near the skin counts, since a CT may be blanked there."""
    return np.where(pair.usable | ((pair.ct < BODY_HU) & (pair.scan.depth < _NEAR_SKIN_MM)), pair.ct, np.nan)
