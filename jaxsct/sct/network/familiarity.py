"""How far the network's early features of a patient lie from those of its training cohort."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from jaxsct.core.findings import Finding
from jaxsct.sct.guard import Norm
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.prediction import early_features
from jaxsct.sct.network.views import Slices, slicing_axis
from jaxsct.sct.scan import Scan

_SLICES, _PROBES = 8, 8192
_RIND_MM = 14.0
_RIDGE, _LEAST_RIDGE = 0.3, 0.002
"""Patients are too few to show every way in which they vary, so some of the voxels' scatter is added."""
_FEWEST_PATIENTS, _ORDINARY, _LEAST_LIMIT = 3, 0.99, 1.0

Probes = Int[np.ndarray, "probes 4"]
"""The z, x and y of some voxels of the body, and whether each lies below its rind."""
Portrait = tuple[Float[np.ndarray, " 2*features"], Float[np.ndarray, "features features"]]
"""A patient's mean features in the rind and below it, and their covariance over voxels."""


def probes(scan: Scan) -> Probes:
    depth = np.moveaxis(scan.depth, slicing_axis(scan.depth.shape), 0)
    filled = np.flatnonzero((depth > 0).any((1, 2)))
    chosen = np.unique(filled[((np.arange(_SLICES) + 0.5) / _SLICES * len(filled)).astype(int)])
    places = np.argwhere(depth[chosen] > 0)
    places = places[np.sort(np.random.default_rng(0).permutation(len(places))[:_PROBES])]
    places[:, 0] = chosen[places[:, 0]]
    return np.c_[places, depth[*places.T] > _RIND_MM].astype(np.int32)


def portrait(network: Network, slices: Slices, probes: Probes) -> Portrait:
    features, deep = early_features(network, slices, probes[:, :3]).astype(float), probes[:, 3] > 0
    means = [features[part if part.any() else ~part].mean(0) for part in (~deep, deep)]
    return np.concatenate(means), np.atleast_2d(np.cov(features.T, ddof=0))


class Familiarity(eqx.Module):
    usual: Norm
    limit: float = eqx.field(static=True)

    @classmethod
    def of(cls, portraits: Sequence[Sequence[np.ndarray]]) -> Self | None:
        """The limit comes from each training patient's distance from the others."""
        if (count := len(portraits)) < _FEWEST_PATIENTS:
            return None
        means, scatters = map(np.stack, zip(*portraits, strict=True))
        voxels = np.kron(np.eye(2), scatters.mean(0))
        voxels += np.eye(len(voxels)) * (1e-3 * voxels.diagonal().mean() + 1e-9)
        ridge = max(_RIDGE * np.linalg.solve(voxels, np.cov(means.T)).diagonal().mean(), _LEAST_RIDGE)

        def norm(means: np.ndarray) -> Norm:
            covariance = np.cov(means.T, ddof=0) + ridge * voxels
            return Norm(means.mean(0)[None].astype(np.float32), covariance[None].astype(np.float32))

        apart = np.log([norm(np.delete(means, out, 0)).distance(means[[out]]) + 1e-6 for out in range(count)])
        usual = apart.mean() + stdtrit(count - 1, _ORDINARY) * apart.std(ddof=1) * (1 + 1 / count) ** 0.5
        return cls(norm(means), float(max(np.exp(usual), _LEAST_LIMIT)))

    def flags(self, network: Network, scan: Scan) -> tuple[Finding, ...]:
        distance = self.usual.distance(portrait(network, Slices.of(scan), probes(scan))[0][None]).item()
        what = (
            f"The network finds this MR unlike those that it learned from (distance {distance:.1f}, where "
            f"up to {self.limit:.1f} is ordinary): it may be another sequence, or have its fat suppressed."
        )
        return (Finding(what, "Check the sequence, the scanner and the body part."),) * (
            distance > self.limit
        )
