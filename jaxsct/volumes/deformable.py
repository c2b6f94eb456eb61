"""Deformable registration of a CT to an estimate of it on the same grid, such as a synthetic CT.

The displacement is a quadratic B-spline. It maximises the correlation of soft tissue and, with a vote of
its own, of bone. Strain is penalised everywhere and far more in the CT's bones, so a bone may move, but is
not squeezed away where the estimate has missed it.

It is NumPy with a gradient in closed form, as every patient's shape would compile again in JAX.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads a part when it is first used: prediction needs none of these
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

from jaxsct.volumes.filters import Image, Mask, Spacing, smooth
from jaxsct.volumes.interpolation import interpolate

_KNOT_MM, _KNOT_VOXELS = 24.0, 6
"""The knots lie about as far apart as the larger of these."""
_TISSUES_HU = (-200.0, 100.0), (100.0, 900.0)
"""Soft tissue and bone."""
_LEVELS = (7.0, 3.0, 14), (3.5, 1.5, 14), (1.5, 1.0, 20)
"""From coarse to fine: the blur in mm, a factor on the stiffness, and the steps of L-BFGS."""
_STIFFNESS = 2.5
_BONE_STIFFNESS = 8.0
_VOLUME_STIFFNESS = 50.0
"""The body and its bone resist a change of volume, so that a model's bias is not bent into the CT."""
_FAR_MM = 50.0
"""A move of this length costs as much as a good match gains."""
_MISFIT_FLOOR = 0.15
_POINTS = 12_000
_LEAST_VOLUME = 0.3
"""No tissue is squeezed to less than this share of its volume, so none folds."""

Knots = Float[np.ndarray, "3 a b c"]


class Deformation(NamedTuple):
    """What a deformable registration finds."""

    knots: Knots
    """Of the spline of how far away each voxel's matching point lies: in mm, along the axes of the array."""
    moved_mm: float
    """The mean distance over the voxels that were compared."""
    before: Float[np.ndarray, "2"]
    """The correlation of soft tissue and of bone, as the CT was given."""
    after: Float[np.ndarray, "2"]


def warp(images: Sequence[Image], knots: Knots, spacing: Spacing) -> Float[np.ndarray, "images x y z"]:
    """The images at the matching points. Those that lie beyond the grid are NaN."""
    stack, shape = np.array(images, np.float32, order="C"), images[0].shape
    warped, step = np.empty_like(stack), max(2**15 // math.prod(shape[1:]), 1)
    along_x, *others = _voxel_bases(shape, spacing)
    planes = _expand(knots / spacing[:, None, None, None], [np.eye(along_x.shape[1]), *others])
    for start in range(0, shape[0], step):
        moves = along_x[start : start + step] @ planes.reshape(3, along_x.shape[1], -1)
        index = moves.reshape(3, -1) + np.indices((moves.shape[1], *shape[1:]), "f4").reshape(3, -1)
        index[0] += start
        values = interpolate(stack, index)[0]
        values[:, ((index < -0.5) | (index > np.array(shape)[:, None] - 0.5)).any(0)] = np.nan
        warped[:, start : start + step] = values.reshape(len(stack), -1, *shape[1:])
    return warped


def tissue_shares(hu: Any) -> list[Any]:
    """Soft tissue and bone, each from 0 to 1, of NumPy's arrays or JAX's."""
    return [((hu - low) / (high - low)).clip(0, 1) for low, high in _TISSUES_HU]


@threadpool_limits.wrap(limits=1, user_api="blas")  # its products are so small that threads only spin
def register_deformable(expected: Sequence[Image], ct: Image, spacing: Spacing) -> Deformation:
    """Bend `ct` on to the `tissue_shares` that are expected of it. Both are NaN where they are unknown.

    An uncertain prediction must give its mean shares. Those of its mean CT would put every edge too far in.
    """
    spacing, rng = np.asarray(spacing, float), np.random.default_rng(0)
    fixed, moving = _with_known(expected), _with_known(tissue_shares(ct))
    voxels = _choose_voxels(fixed, fixed[2] * moving[2] > 0, spacing, rng)
    bases, strain = _voxel_bases(ct.shape, spacing), _Strain(ct.shape, spacing, 2)
    at_voxels, bone = _tensor_rows(bases, voxels), strain.share_near(moving[1], bases)
    swelling = _swelling(moving[:2], spacing)
    scales = _mode_scales([basis.shape[1] for basis in bases], ct.shape)
    modes = np.zeros(scales.shape)

    def knots_of(modes: np.ndarray) -> Knots:
        return np.asarray(
            scipy.fft.idctn(scales * modes.reshape(scales.shape), axes=(1, 2, 3), norm="ortho"), "f4"
        )

    def moves_of(knots: Knots) -> Float[np.ndarray, "3 points"]:
        return np.ascontiguousarray((at_voxels @ knots.reshape(3, -1).T).T)

    def loss(modes: np.ndarray, match: _Match, stiffness: float) -> tuple[float, np.ndarray]:
        knots = knots_of(modes)
        moves = moves_of(knots)
        correlations, by_move = match(moves)
        # The likelihood of a linear fit: a tissue that the estimate gets wrong has little pull.
        agreement = np.maximum(correlations, 0)
        unexplained, pull = _MISFIT_FLOOR + 1 - agreement**2, moves / (_FAR_MM**2 * moves.shape[1])
        by_move = 2 * pull - np.tensordot(agreement / unexplained, by_move, (0, 1))
        energy, by_knot = strain.energy(knots, stiffness * _STIFFNESS, _BONE_STIFFNESS * bone)
        swollen = np.tensordot(swelling, knots, 4)
        energy += _VOLUME_STIFFNESS * float(swollen @ swollen)
        by_knot += np.tensordot(2 * _VOLUME_STIFFNESS * swollen, swelling, 1)
        by_knot += (at_voxels.T @ by_move.T).T.reshape(knots.shape)
        by_mode = scales * scipy.fft.dctn(by_knot, axes=(1, 2, 3), norm="ortho")
        return energy + float(np.log(unexplained).sum() / 2 + (pull * moves).sum()), by_mode.ravel()

    matches = [_Match(fixed, moving, voxels, spacing, blur_mm) for blur_mm, _, _ in _LEVELS]
    for match, (_, stiffness, steps) in zip(matches, _LEVELS, strict=True):
        options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-5}
        modes = scipy.optimize.minimize(
            loss, modes.ravel(), (match, stiffness), "L-BFGS-B", jac=True, options=options
        ).x

    knots, fine = knots_of(modes), _Strain(ct.shape, spacing, 4)
    while np.linalg.det(fine.gradient(knots).T + np.eye(3)).min() < _LEAST_VOLUME:
        knots = 0.9 * knots
    moves = moves_of(knots)
    moved_mm = float(np.linalg.norm(moves[:, : moves.shape[1] // 2 + 1], axis=0).mean())
    return Deformation(knots, moved_mm, matches[-1](0 * moves)[0], matches[-1](moves)[0])


def _with_known(shares: Sequence[Image]) -> Float[np.ndarray, "3 x y z"]:
    """Soft tissue and bone; then 1 where they are known."""
    known = np.isfinite(shares[0])
    return np.stack([*(np.where(known, each, 0) for each in shares), known], dtype=np.float32)


def _choose_voxels(
    fixed: Float[np.ndarray, "3 x y z"], known: Mask, spacing: Spacing, rng: np.random.Generator
) -> Int[np.ndarray, "3 points"]:
    """The first half lie anywhere in the body, and the rest in and near the estimate's bones."""
    sites = np.flatnonzero(known)
    sites = sites[rng.integers(len(sites), size=16 * _POINTS)]
    body, bone = (smooth(tissue, 4.0, spacing).take(sites) for tissue in fixed[:2])
    body /= smooth(fixed[2], 4.0, spacing).take(sites)
    odds = np.minimum(body, 0.1).astype(float) + 1e-6, np.sqrt(np.abs(bone), dtype=float) + 1e-6
    count = min(_POINTS, int(known.sum()) // 4 + 2) // 2
    chosen = [np.sort(rng.choice(sites, count, p=each / each.sum())) for each in odds]
    return np.array(np.unravel_index(np.concatenate(chosen), known.shape))


class _Match:
    """The correlation of each tissue between two blurred images, at some voxels of the fixed one."""

    def __init__(
        self, fixed: np.ndarray, moving: np.ndarray, voxels: np.ndarray, spacing: Spacing, blur_mm: float
    ) -> None:
        strides = np.maximum(blur_mm // spacing, 1).astype(int)

        def blurred(tissues: np.ndarray) -> np.ndarray:
            stack = np.stack([smooth(each, blur_mm, spacing, strides) for each in tissues])
            return stack[:2] / np.maximum(stack[2], 1e-3)

        self.moving, self.index = blurred(moving), (voxels / strides[:, None]).astype(np.float32)
        self.per_mm = (1 / (strides * spacing))[:, None].astype(np.float32)
        self.fixed = _standardised(interpolate(blurred(fixed), self.index)[0])[0]

    def __call__(self, moves: Float[np.ndarray, "3 points"]) -> tuple[np.ndarray, np.ndarray]:
        """The two correlations, and the gradient of each with respect to the moves."""
        values, slopes = interpolate(self.moving, self.index + moves * self.per_mm, slopes=True)
        values, lengths = _standardised(values)
        correlations = (values * self.fixed).sum(1, keepdims=True)
        by_value = (self.fixed - correlations * values) / lengths
        return correlations[:, 0], slopes * by_value * self.per_mm[:, None]


def _standardised(values: Float[np.ndarray, "2 points"]) -> tuple[np.ndarray, np.ndarray]:
    """Of length 1, or shorter for a tissue that is all but absent, which thus gets no vote."""
    centred = values - values.mean(1, keepdims=True)
    lengths = np.sqrt((centred**2).sum(1, keepdims=True) + values.shape[1] * 0.01**2)
    return centred / lengths, lengths


class _Strain:
    """The displacement's gradient on an even grid of points, and the energy that it costs."""

    def __init__(self, shape: tuple[int, ...], spacing: Spacing, points_a_knot: int) -> None:
        self.values, slopes = [], []
        for side, mm in zip(shape, spacing, strict=True):
            count = max(points_a_knot * _cells(side, mm), 1)
            places = (np.arange(count) + 0.5) / count * (side - 1)
            self.values.append(_basis(places, side, mm))
            slopes.append(_basis(places, side, mm, derivative=1))
        self.derivatives = [
            [*self.values[:axis], slopes[axis], *self.values[axis + 1 :]] for axis in range(3)
        ]

    def gradient(self, knots: Knots) -> Float[np.ndarray, "3 3 a b c"]:
        return np.stack([_expand(knots, bases) for bases in self.derivatives])

    def share_near(self, amount: Image, voxel_bases: Sequence[np.ndarray]) -> Float[np.ndarray, "a b c"]:
        """How an amount in the voxels is shared among the points."""
        near = _expand(_expand(amount[None], [basis.T for basis in voxel_bases]), self.values)[0]
        return near / max(near.sum(), 1e-6)

    def energy(self, knots: Knots, stiffness: float, bone_stiffness: np.ndarray) -> tuple[float, Knots]:
        """Any uneven motion costs, and in bone all but a rigid one. Returns the gradient too."""
        gradient = self.gradient(knots)
        stress = gradient * (stiffness / bone_stiffness.size)
        stress += (gradient + gradient.swapaxes(0, 1)) * (bone_stiffness / 2)
        by_knot = [_expand(2 * stress[axis], [b.T for b in self.derivatives[axis]]) for axis in range(3)]
        return float((stress * gradient).sum()), np.sum(by_knot, 0)


def _swelling(tissues: Float[np.ndarray, "2 x y z"], spacing: Spacing) -> Float[np.ndarray, "2 3 a b c"]:
    """How much each knot's displacement changes the whole volume of each tissue, as a share of it."""
    values, slopes = (_voxel_bases(tissues.shape[1:], spacing, derivative) for derivative in (0, 1))
    along = ([each.T for each in (*values[:axis], slopes[axis], *values[axis + 1 :])] for axis in range(3))
    totals = tissues.sum((1, 2, 3)) + 1
    return np.stack([_expand(tissues, matrices) for matrices in along], 1) / totals.reshape(2, 1, 1, 1, 1)


def _cells(side: int, mm: float) -> int:
    return math.ceil((side - 1) / max(_KNOT_MM / mm, _KNOT_VOXELS))


def _basis(index: np.ndarray, side: int, mm: float, derivative: int = 0) -> Float[np.ndarray, "places knots"]:
    """The B-splines along one axis. An axis of one voxel has a single one, which is constant."""
    if not (cells := _cells(side, mm)):
        return np.full((len(index), 1), 1 - derivative, np.float32)
    splines = scipy.interpolate.BSpline(
        np.arange(-2, cells + 3) * (side - 1) * mm / cells, np.eye(cells + 2), 2
    )
    return splines(index * mm, derivative).astype(np.float32)


def _voxel_bases(shape: tuple[int, ...], spacing: Spacing, derivative: int = 0) -> list[np.ndarray]:
    return [_basis(np.arange(side), side, mm, derivative) for side, mm in zip(shape, spacing, strict=True)]


def _expand(values: Float[np.ndarray, "n a b c"], matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Each spatial axis multiplied by its matrix."""
    along_x, along_y, along_z = (matrix.astype(np.float32, copy=False) for matrix in matrices)
    planes = along_y @ (values.astype(np.float32, copy=False) @ along_z.T)
    return (along_x @ planes.reshape(*planes.shape[:2], -1)).reshape(len(values), -1, *planes.shape[2:])


def _tensor_rows(
    bases: Sequence[np.ndarray], voxels: Int[np.ndarray, "3 points"]
) -> "scipy.sparse.csr_array":
    """The weight of every knot at each of the voxels."""
    weights, columns = np.ones((voxels.shape[1], 1), np.float32), np.zeros((voxels.shape[1], 1), np.int32)
    for basis, index in zip(bases, voxels, strict=True):
        nearest = np.argsort(-basis, 1)[index, :3].astype(np.int32)
        weights = (weights[:, :, None] * basis[index[:, None], nearest][:, None]).reshape(len(index), -1)
        columns = (columns[:, :, None] * basis.shape[1] + nearest[:, None]).reshape(len(index), -1)
    starts = np.arange(0, weights.size + 1, weights.shape[1], dtype=np.int32)
    shape = len(weights), math.prod(basis.shape[1] for basis in bases)
    return scipy.sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape)


def _mode_scales(counts: Sequence[int], shape: tuple[int, ...]) -> Knots:
    """The search is over cosine modes, scaled to cost alike in strain, so that broad moves come first."""
    waves = np.meshgrid(*(np.linspace(0, np.pi, count, endpoint=False) for count in counts), indexing="ij")
    scales = math.prod(counts) ** 0.5 / np.sqrt(np.square(waves).sum(0) + 0.4**2)
    return scales * (np.array(shape) > 1)[:, None, None, None]
