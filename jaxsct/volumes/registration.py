"""Rigid registration of a CT to an MR of the same patient."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from jaxsct.volumes.filters import smooth, within
from jaxsct.volumes.grids import Grid, Volume, centred_grid, reorient, resample, shrink
from jaxsct.volumes.mutual_information import BINS, Match, Samples, lookup, match_at, maximise
from jaxsct.volumes.outline import fill_slices, signed_distance

BODY_HU = -400.0
"""Wherever a CT is divided into the body and the air, this is the threshold."""
_BLUR_MM = 1.5
_CT_VOXELS = 2**23
_PEAKS = 5
_CT_DEPTH_MM = 7.0
_BONE_HU, _CORTEX_HU = 200.0, 400.0
_FEWEST_SAMPLES = 20
_CLEARLY_BETTER = 1.15
_NEAR_BONE_MM = 5.0
_HEADERS_WITHIN_MM = 30.0
"""Headers that are further from the best pose are simply wrong."""


class _Level(NamedTuple):
    mm: float
    samples: int
    depth: float
    """Samples lie at least this far below the MR's skin, in mm."""
    tolerance: float
    """Tight at the end, because a limb slides along its own axis at very little loss."""


_LEVELS = _Level(6.0, 2**12, -6.0, 2e-5), _Level(3.0, 2**15, 2.0, 2e-5), _Level(1.5, 2**15, 2.0, 1e-6)
"""The skin guides the search. It is then left out, because it yields to couches and coils."""


def register_rigid(ct: Volume, mr: Volume, depth: Float[np.ndarray, "i j k"]) -> Match:
    """The turn and shift that maximise the normalised mutual information of a CT in HU and an MR.

    `depth` is below the MR's outline, in mm. The result's `pose` maps the MR's world to the CT's. The two
    may have unrelated origins and fields of view. A volume one slice thick moves only within its plane.

    If the bones fit better where the headers put them, that pose is kept: soft tissue deforms between two
    examinations, and there is enough of it to pull the bones apart.
    """
    found, body = search_pose(ct, mr, depth), _body(mr, depth)
    ct, frame, level = reorient(ct, np.eye(4)), _frame(body), _LEVELS[-1]._replace(samples=2**17)
    poses = frame, found.pose @ frame
    if np.linalg.norm((poses[1] - poses[0])[:, 3]) > _HEADERS_WITHIN_MM:
        return found
    samples = _samples(_blurred(reorient(mr, np.eye(4)), level.mm), body, frame, level)
    small = _blurred(_crop(ct, samples, poses[1]), level.mm)
    given, searched = _fits_of_bones(samples, small, poses)
    if given > _CLEARLY_BETTER * searched:
        return match_at(frame, samples, lookup(small))._replace(pose=np.eye(4))
    return found


def search_pose(ct: Volume, mr: Volume, depth: Float[np.ndarray, "i j k"]) -> Match:
    """Climb from the headers and from the best overlaps of the two silhouettes, on ever finer grids."""
    body = _body(mr, depth)
    ct, mr = reorient(ct, np.eye(4)), reorient(mr, np.eye(4))
    frame = _frame(body)
    flat, free = np.array(mr.grid.shape) == 1, _freedom(mr.grid)

    best = None
    for level in _LEVELS:
        samples = _samples(_blurred(mr, level.mm), body, frame, level)
        if best is None:
            small = _blurred(ct, level.mm)
            starts = [frame, *_overlaps(small, body, frame, flat, level.mm)]
        else:
            small, starts = _blurred(_crop(ct, samples, best.pose), level.mm), [best.pose]
            samples = _deep_in_ct(samples, shrink(small, 3.0), best.pose)
        table = lookup(small)
        matches = [maximise(start, samples, table, free, level.mm / 2, level.tolerance) for start in starts]
        best = max(matches, key=lambda match: match.merit)
    assert best is not None
    return best._replace(pose=best.pose @ np.linalg.inv(frame))


def _fits_of_bones(samples: Samples, ct: Volume, poses: Sequence[np.ndarray]) -> list[float]:
    """At each pose, the mutual information around the bones over the MR's brightness in their cortex.

    Cortical bone is dark in every sequence. Either measure alone is misled in some real limbs.
    """
    indices = [_indices(ct, samples, pose).T for pose in poses]
    near = within(ct.data > _BONE_HU, _NEAR_BONE_MM, ct.grid.spacing)
    chosen = np.any([ndimage.map_coordinates(near, each, order=0) for each in indices], axis=0)
    cortices = [ndimage.map_coordinates(ct.data, each, order=1) > _CORTEX_HU for each in indices]
    if min(map(np.count_nonzero, cortices)) < _FEWEST_SAMPLES:
        return [0.0] * len(poses)
    around, table = Samples(samples.points.compress(chosen, 1), samples.values[chosen]), lookup(ct)
    return [
        match_at(pose, around, table).merit / float(samples.values[cortex].mean())
        for pose, cortex in zip(poses, cortices, strict=True)
    ]


def channel_motions(channels: Sequence[Volume], depth: Float[np.ndarray, "i j k"]) -> Iterator[float]:
    """How far each further MR channel must move to fit the first, in mm: the root mean square over the body.

    All share the grid of `depth`, with axes in RAS order. Motions beyond about 20 mm are understated.
    """
    if len(channels) < 2:
        return
    body, level = Volume(depth, channels[0].affine), _LEVELS[0]
    frame, free = _frame(body), _freedom(body.grid)
    samples = _samples(_blurred(channels[0], 3.0), body, frame, level._replace(samples=2**13))
    for channel in channels[1:]:
        pose = maximise(
            frame, samples, lookup(like_ct(_blurred(channel, 3.0))), free, 2.0, level.tolerance
        ).pose
        motion = np.linalg.solve(frame, pose)[:3] - np.eye(4)[:3]
        yield float(np.sqrt(np.square(motion[:, :3] @ samples.points + motion[:, 3:]).sum(0).mean()))


def like_ct(mr: Volume) -> Volume:
    """A normalised MR on the scale of a CT, with its background as air, so that it is registered as one."""
    return Volume(
        np.interp(mr.data, [0, 0.2, 0.75, 1.4], [-1000, -200, 200, 1200]).astype(np.float32), mr.affine
    )


def _freedom(grid: Grid) -> Bool[np.ndarray, "6"]:
    """Which of the three shifts and three turns are free."""
    flat = np.array(grid.shape) == 1
    return np.concatenate([~flat, flat if flat.any() else ~flat])


def _body(mr: Volume, depth: Float[np.ndarray, "i j k"]) -> Volume:
    return shrink(reorient(Volume(depth, mr.affine), np.eye(4)), 3.0)


def _frame(body: Volume) -> Float[np.ndarray, "4 4"]:
    """Orthonormal axes along the MR's own, centred on the body."""
    left, _, right = np.linalg.svd(body.affine[:3, :3] / body.grid.spacing)
    frame = np.eye(4)
    frame[:3, :3], frame[:, 3] = left @ right, body.affine @ [*_deeper(body, 0).mean(0), 1]
    return frame


def _deeper(body: Volume, depth: float) -> Int[np.ndarray, "voxels 3"]:
    return np.argwhere(body.data >= min(depth, body.data.max()))


def _blurred(volume: Volume, mm: float) -> Volume:
    """Without the noise and the steps between slices, which would give the measure false peaks."""
    small = shrink(volume, mm)
    if small.data.size > _CT_VOXELS:
        return _blurred(volume, 1.2 * mm)
    return Volume(smooth(small.data, _BLUR_MM, small.grid.spacing), small.affine)


def _samples(mr: Volume, body: Volume, frame: np.ndarray, level: _Level) -> Samples:
    """Points off the voxels' centres, since interpolation would else favour poses that align the grids."""
    voxels, count = _deeper(body, level.depth), level.samples
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (count, 3)) * (np.array(body.grid.shape) > 1)
    chosen = voxels[np.linspace(0, len(voxels) - 1, count).astype(int)] + jitter
    world = body.affine @ np.vstack([chosen.T, np.ones(count)])
    values = ndimage.map_coordinates(mr.data, np.linalg.solve(mr.affine, world)[:3], order=1, mode="nearest")
    position = np.interp(values, np.percentile(values, [0.5, 99.5]), [1.5, BINS - 2.5])
    return Samples(np.linalg.solve(frame, world)[:3].astype(np.float32), position.astype(np.float32))


def _deep_in_ct(samples: Samples, ct: Volume, pose: np.ndarray) -> Samples:
    """Without those near the CT's skin, edge or padding: where its body ends would pull on the pose."""
    rim = (np.array(ct.grid.shape) > 1).astype(int)
    depth = signed_distance(np.pad(fill_slices(ct.data > BODY_HU), np.c_[rim, rim]), ct.grid.spacing)
    depths = ndimage.map_coordinates(depth, (_indices(ct, samples, pose) + rim).T, order=1, mode="nearest")
    deep = depths >= min(_CT_DEPTH_MM, depths.max() / 2)
    return Samples(samples.points.compress(deep, 1), samples.values[deep])


def _indices(ct: Volume, samples: Samples, pose: np.ndarray) -> Float[np.ndarray, "n 3"]:
    to_index = np.linalg.solve(ct.affine, pose)
    return samples.points.T @ to_index[:3, :3].T + to_index[:3, 3]


def _crop(ct: Volume, samples: Samples, pose: np.ndarray) -> Volume:
    index = _indices(ct, samples, pose)
    margin, last = 15 / ct.grid.spacing, np.array(ct.grid.shape) - 1
    low, high = (np.clip(end, 0, last).astype(int) for end in (index.min(0) - margin, index.max(0) + margin))
    affine = ct.affine.copy()
    affine[:, 3] = ct.affine @ [*low, 1]
    return Volume(ct.data[tuple(map(slice, low, high + 1))], affine)


def _overlaps(ct: Volume, body: Volume, frame: np.ndarray, flat: np.ndarray, mm: float) -> list[np.ndarray]:
    """Poses at the peaks of the two silhouettes' agreement, for all shifts at once by FFT.

    The agreement is the volume where both show body, less twice that where one shows body and the other air.
    What lies beyond either field of view counts for nothing.
    """
    silhouettes = []
    for volume in Volume(ct.data > BODY_HU, ct.affine), Volume(body.data > 0, body.affine):
        extent = np.ptp(volume.grid.corners @ frame[:3, :3], axis=0)
        shape = np.where(flat, 1, extent // mm + 1).astype(int)
        grid = centred_grid(shape, frame[:3, :3] * mm, volume.grid.centre)
        values = resample(volume, grid)
        silhouettes.append((np.nan_to_num(values), np.nan_to_num(1 - values), grid))
    (ct_body, ct_air, ct_grid), (mr_body, mr_air, mr_grid) = silhouettes
    agreement = _correlate(ct_body - 2 * ct_air, mr_body) - 2 * _correlate(ct_body, mr_air)
    peaks = np.argwhere(agreement == ndimage.maximum_filter(agreement, 5))
    best = peaks[np.argsort(-agreement[tuple(peaks.T)])[:_PEAKS]]
    return [_shifted(frame, peak - mr_grid.shape + 1, ct_grid, mr_grid) for peak in best]


def _correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    full = np.add(first.shape, second.shape) - 1
    shape = [scipy.fft.next_fast_len(length, True) for length in full]
    spectrum = np.asarray(scipy.fft.rfftn(first, shape)) * np.asarray(scipy.fft.rfftn(np.flip(second), shape))
    return np.asarray(scipy.fft.irfftn(spectrum, shape))[tuple(map(slice, full))]


def _shifted(frame: np.ndarray, offset: np.ndarray, ct: Grid, mr: Grid) -> np.ndarray:
    pose = frame.copy()
    pose[:, 3] += ct.affine @ [*offset, 1] - mr.affine[:, 3]
    return pose
