"""The mutual information of an MR and a CT as a smooth function of the CT's pose, and its maximum.

It is NumPy with a gradient in closed form: a whole registration takes less time than JAX needs to compile it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsct.volumes.grids import Volume
from jaxsct.volumes.interpolation import interpolate

BINS = 32
_LEVER_MM = 60.0
"""A turn is measured as the distance that it moves a point this far out, so all six numbers are alike."""
_GENERATORS = np.cross(np.eye(3), np.eye(3)[:, None])
"""The matrices of the cross product with each axis."""
_NEIGHBOURS = (BINS * np.arange(-1, 2)[:, None] + np.arange(-1, 2)).ravel()
"""The nine cells of the joint histogram that a sample adds to, from the nearest one."""

Values = Float[np.ndarray, " n"]
Vectors = Float[np.ndarray, "3 n"]


class Samples(NamedTuple):
    points: Vectors
    """In mm, in a frame whose origin is the centre of rotation."""
    values: Values
    """The MR at each point, in units of bins."""


class Lookup(NamedTuple):
    values: Float[np.ndarray, "x y z"]
    """A CT in units of bins."""
    to_index: Float[np.ndarray, "3 4"]


class Match(NamedTuple):
    """A pose of the CT, and how well it fits the MR."""

    pose: Float[np.ndarray, "4 4"]
    """From the samples' frame to the CT's world."""
    shared: float
    """The mutual information as a share of the mean of the two entropies: 0 if unrelated, 1 at most."""
    overlap: float
    """The share of the samples that lie within the CT."""

    @property
    def merit(self) -> float:
        """A small overlap can match well by chance, so it counts for less."""
        return self.shared * self.overlap**0.5


def lookup(ct: Volume) -> Lookup:
    """Soft tissue gets most of the bins: fat and muscle differ little, but their borders are everywhere."""
    knots = np.array([-1000, -200, 200, 1200]), (BINS - 4) * np.array([0, 0.1, 0.55, 1]) + 1.5
    values = np.interp(ct.data, *knots).astype(np.float32, "C")
    return Lookup(values, np.linalg.inv(ct.affine)[:3])


def maximise(
    pose: Float[np.ndarray, "4 4"],
    samples: Samples,
    ct: Lookup,
    free: Bool[np.ndarray, "6"],
    mm: float,
    tolerance: float,
) -> Match:
    """Climb from `pose` by L-BFGS, in first steps of about `mm`, moving only the `free` shifts and turns."""
    start, scale = ct._replace(to_index=ct.to_index @ pose), mm * free

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        match, slope = match_and_slope(steps * scale, samples, start)
        return -100 * match.shared, -100 * slope * scale

    options = {"maxfun": 60, "ftol": tolerance, "gtol": 1e-3}
    bounds = [(-10, 10)] * 6  # a sliver of overlap scores well by chance, so the climb must stay near
    from scipy.optimize import minimize  # slow to import, and prediction seldom needs it

    step = minimize(loss, np.zeros(6), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x * scale
    match, _ = match_and_slope(step, samples, start)
    return match._replace(pose=pose @ match.pose)


def match_at(pose: Float[np.ndarray, "4 4"], samples: Samples, ct: Lookup) -> Match:
    return match_and_slope(np.zeros(6), samples, ct._replace(to_index=ct.to_index @ pose))[0]._replace(
        pose=pose
    )


def match_and_slope(
    step: Float[np.ndarray, "6"], samples: Samples, ct: Lookup
) -> tuple[Match, Float[np.ndarray, "6"]]:
    """The match after three shifts and a turn, and the gradient of its `shared` with respect to those.

    The turn is the Cayley map R = (I - C)⁻¹ (I + C), which is smooth at zero: dR = (I - C)⁻¹ dC (I + R).
    """
    cross, motion = np.tensordot(step[3:] / (2 * _LEVER_MM), _GENERATORS, 1), np.eye(4)
    inverse = np.linalg.inv(np.eye(3) - cross)
    motion[:3, :3], motion[:3, 3] = inverse @ (np.eye(3) + cross), step[:3]
    to_index = (ct.to_index @ motion).astype(np.float32)
    index = to_index[:, :3] @ samples.points + to_index[:, 3:]
    last = np.array(ct.values.shape, np.float32)[:, None] - 1
    (values,), value_slopes = interpolate(ct.values[None], index, slopes=True)
    weights, weight_slopes = _fade(index, last)
    shared, by_value, by_weight = _shared(samples.values, values, weights)
    by_index = by_value * value_slopes[:, 0] + by_weight * weight_slopes
    by_turn, by_shift = (
        ct.to_index[:, :3].T @ each for each in (by_index @ samples.points.T, by_index.sum(1))
    )
    turns = inverse @ _GENERATORS @ (np.eye(3) + motion[:3, :3]) / (2 * _LEVER_MM)
    match = Match(motion, shared, float(weights.sum()) / max(len(weights), 1))
    return match, np.concatenate([by_shift, np.tensordot(turns, by_turn)])


def _shared(mr: Values, ct: Values, weights: Values) -> tuple[float, Values, Values]:
    """2 (1 - H(MR, CT) / (H(MR) + H(CT))), and its derivatives by each sample's CT value and weight."""
    (mr_bins, mr_shares, _), (ct_bins, ct_shares, ct_slopes) = _window(mr), _window(ct)
    cells = BINS * mr_bins + ct_bins + _NEIGHBOURS[:, None]
    counts = np.bincount(cells.ravel(), ((mr_shares * weights)[:, None] * ct_shares).ravel(), BINS**2) + 1e-3
    joint = counts.reshape(BINS, BINS) / counts.sum()
    surprise, apart = -np.log(joint), -np.log(joint.sum(0)) - np.log(joint.sum(1))[:, None]
    entropy, entropies = (joint * surprise).sum(), (joint * apart).sum()
    by_count = 2 * (entropy * apart / entropies - surprise) / (entropies * counts.sum())
    by_share = (by_count.astype(np.float32).take(cells).reshape(3, 3, len(mr)) * mr_shares[:, None]).sum(0)
    by_value, by_weight = (by_share * ct_slopes).sum(0) * weights, (by_share * ct_shares).sum(0)
    return float(2 * (1 - entropy / entropies)), by_value, by_weight


def _window(position: Values) -> tuple[Int[np.ndarray, " n"], Vectors, Vectors]:
    """The nearest bin, and the values and slopes there and on either side of a quadratic B-spline."""
    nearest = np.rint(position)
    offset = position - nearest
    before, after = offset - 0.5, offset + 0.5
    shares = np.stack([0.5 * before**2, 0.75 - offset**2, 0.5 * after**2])
    return nearest.astype(np.intp), shares, np.stack([before, -2 * offset, after])


def _fade(index: Vectors, last: Float[np.ndarray, "3 1"]) -> tuple[Values, Vectors]:
    """Weights that fade over the CT's outermost voxel, so that no sample jumps out, and their slopes."""
    fades = np.clip(1 + np.minimum(index, last - index), 0, 1)
    slopes = np.sign(last - 2 * index) * ((fades > 0) & (fades < 1))
    return fades.prod(0), slopes * fades[[1, 2, 0]] * fades[[2, 0, 1]]
