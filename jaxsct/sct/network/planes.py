"""Fusing the axial, coronal and sagittal readings of a volume, each by what it can see.

A slice is blind to bone that lies in its plane, and it can take a tumour for bone that no other plane shows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsct.core.tracing import stored
from jaxsct.mixtures import Predictive
from jaxsct.sct.network.views import PLANES, Slices, View, bilinear, count_planes
from jaxsct.sct.prediction.maps import Witnessed
from jaxsct.volumes.filters import smooth

KNOTS_HU = np.array([-1000, -500, -110, 40, 200, 600, 1500], np.float32)
"""The planes are compared on these few tissues, between which each class is shared out."""
_IS_BONE = np.interp(KNOTS_HU, [40, 360], [0, 1]).astype(np.float32)
_APART_MM = 3.1
_EDGE_MM = 4.0
_DOUBT = 0.15
"""The share of the planes' plain mixture, which is as wide as they disagree, beside their product."""

Shares = Float[Array | np.ndarray, "*z coarse_x coarse_y 3"]


class Fusion(NamedTuple):
    sight: float
    """The power of the share of the MR's edges that a plane cuts across, by which it is weighted."""
    certainty: float
    """The power of the planes' product. It is 1 if they are all one witness, and would be 3 for three."""
    bone: float
    """This is added to the log odds of bone, since a product thins whatever any plane places otherwise."""

    @classmethod
    def of(cls, view: View) -> "Fusion":
        """A network that was trained on single planes is blinder, since most slices are new to it."""
        return cls(0.5, 1.2, 0.3) if len(view.neighbours_mm) > 1 else cls(2.0, 1.0, 1.2)


class Sides(NamedTuple):
    """The `tissues` that the other two planes found, in slices a few mm apart."""

    coronal: Float[Array | np.ndarray, "*z x coarse_y knots"]
    sagittal: Float[Array | np.ndarray, "*z coarse_x y knots"]
    shares: Shares


def strides(spacing: Float[Array | np.ndarray, "3"]) -> Int[Array | np.ndarray, "3"]:
    """Along z, x and y, from one slice that is read to the next."""
    return (np.array([0, _APART_MM, _APART_MM], np.float32) // spacing).clip(1).astype(np.int32)


def kept_slices(slices: Slices) -> list[Int[np.ndarray, " slices"]]:
    """Along z, x and y. The last is always among them."""
    steps = zip(slices.size, strides(slices.spacing), strict=True)
    return [np.arange(0, size + stride - 1, stride).clip(max=size - 1) for size, stride in steps]


def plane_shares(slices: Slices, view: View) -> Shares:
    """A plane counts for less where the MR's edges lie in it."""
    kept, step_mm = kept_slices(slices), np.multiply(strides(slices.spacing), slices.spacing)
    if count_planes(slices.size, slices.spacing) == 1:
        return np.broadcast_to(np.array([1, 0, 0], np.float16), (*map(len, kept), 3))
    image = np.sqrt(slices.mr[:, :, kept[1][:, None], kept[2]].mean(1, np.float32))
    edges = np.empty((3, *image.shape), np.float32)
    for plane, (normal, *_) in enumerate(PLANES):
        jumps = np.diff(image, axis=normal, prepend=image.take([0], normal), append=image.take([-1], normal))
        either_side = np.delete(jumps, 0, normal) ** 2 + np.delete(jumps, -1, normal) ** 2
        edges[plane] = smooth(either_side / step_mm[normal], _EDGE_MM, step_mm) + 1e-4
    weights = np.moveaxis(1 - edges / edges.sum(0), 0, -1) ** Fusion.of(view).sight
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float16)


def tissues(predictive: Predictive) -> Float[Array, "voxels knots"]:
    return stored((_memberships(predictive) * predictive.probabilities).sum(1)).T.astype("f2")


def _memberships(predictive: Predictive) -> Float[Array, "knots classes voxels"]:
    means, gaps = predictive.laws.moments()[0], np.diff(KNOTS_HU)
    above = [jnp.clip((means - knot) / gap, 0, 1) for knot, gap in zip(KNOTS_HU, gaps, strict=False)]
    return stored(jnp.stack([lower - upper for lower, upper in zip([1, *above], [*above, 0], strict=True)]))


def fuse(
    axial: Predictive, sides: Sides, places: Int[Array, "voxels 3"], spacing: Array, view: View
) -> Witnessed:
    """The axial reading, with its classes weighted anew so that its tissues are those of all three planes."""
    (z, x, y), (_, coarse_x, coarse_y) = places.T, (places / strides(spacing)).astype("f4").T
    at = (x, coarse_y), (coarse_x, y), (coarse_x, coarse_y)
    *others, shares = (bilinear(table, z, *where).T for table, where in zip(sides, at, strict=True))
    members, classes = _memberships(axial), axial.probabilities + 1e-8
    own = (members * classes).sum(1) + 1e-12
    readings, weights = jnp.stack([own, *(each + 1e-4 for each in others)]), shares[:, None]
    _, certainty, bone = Fusion.of(view)
    agreed = jax.nn.softmax(certainty * (weights * jnp.log(readings)).sum(0) + bone * _IS_BONE[:, None], 0)
    wanted = (1 - _DOUBT) * agreed + _DOUBT * (weights * readings).sum(0)
    classes *= (members * (wanted / own)[:, None]).sum(0)
    return Witnessed(classes / classes.sum(0), axial.laws, (readings * KNOTS_HU[:, None]).sum(1), shares)
