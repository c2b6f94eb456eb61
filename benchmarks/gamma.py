"""Gamma pass rates and times against PyMedPhys and a brute-force search, on simulated pairs of doses."""

import argparse
import time
from collections.abc import Iterator

import numpy as np
from scipy import ndimage, special

from jaxsct.sct import Volume, gamma_index

CRITERIA = 3, 2, 1


def beams(size: int, mm: float, shift: tuple[float, ...] = (0, 0, 0), penumbra: float = 4.0) -> np.ndarray:
    """Three attenuated beams that cross in the middle of a cube, in Gy."""
    x, y, z = (mm * (axis - size / 2) - by for axis, by in zip(np.indices((size,) * 3), shift, strict=True))
    dose, half = 0, size * mm / 5
    for angle in 0.2, 2.3, 4.4:
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        edges = [special.ndtr((half - np.abs(side)) / penumbra) for side in (across, z)]
        dose = dose + 20 * np.exp(-along / 200) * edges[0] * edges[1]
    return np.asarray(dose, np.float32)


def pairs(size: int) -> Iterator[tuple[str, float, np.ndarray, np.ndarray]]:
    noise = np.random.default_rng(0).normal(size=(2, size, size, size)).astype(np.float32)
    waves = ndimage.gaussian_filter(noise[0], 4)
    plain, coarse = beams(size, 2), beams(size, 3)
    yield "2.5% higher", 2, plain, 1.025 * plain
    yield "6% lower", 2, plain, 0.94 * plain
    yield "Moved by 1 mm", 2, plain, beams(size, 2, (0.6, 0.6, 0.5))
    yield "Moved by 2.4 mm", 2, plain, beams(size, 2, (2, 0.5, 1.2))
    yield "Moved by 4 mm, 3 mm voxels", 3, coarse, beams(size, 3, (0, 4, 0))
    yield "Moved and 2% higher, 1 mm voxels", 1, beams(size, 1), 1.02 * beams(size, 1, (1, 0, 1.5))
    yield "A sharper penumbra", 2, plain, beams(size, 2, penumbra=2)
    yield "Smooth errors of 3%", 2, plain, plain * (1 + 0.03 * waves / waves.std())
    yield "Noise of 2% in both", 2, plain * (1 + 0.02 * noise[0]), plain * (1 + 0.02 * noise[1])
    yield "Noise of 1%, and 6% higher", 2, plain, plain * (1.06 + 0.01 * noise[1])
    yield "A penumbra of 1 mm, moved by 1.95 mm", 1, *(beams(size, 1, (0, 0, by), 1) for by in (0, 1.95))
    spots = np.zeros((size,) * 3, np.float32)
    spots[5::10, 5::10, 5::10] = 1000
    spots = ndimage.gaussian_filter(spots, 1.7)
    yield "Spots of SD 1.7 mm, moved by 2.4 mm", 1, spots, np.roll(spots, (2, 1, 1), (0, 1, 2))


def searched(evaluated: Volume, place: np.ndarray, target: float, tolerance: float, mm: float) -> float:
    """Gamma by walking out along many rays, and then along ever closer ones around the best few."""
    to_index, last = np.linalg.inv(evaluated.affine)[:3], np.array(evaluated.data.shape)[:, None] - 1

    def misfits(offsets: np.ndarray) -> np.ndarray:
        indices = to_index[:, :3] @ (place[:, None] + mm * offsets.reshape(3, -1)) + to_index[:, 3:]
        doses = ndimage.map_coordinates(evaluated.data, indices.clip(0, last), order=1)
        return (doses.reshape(offsets.shape[1:]) - target) / tolerance

    random, (radii, step) = np.random.default_rng(0), np.linspace(0, 2, 51, retstep=True)
    rays, least = random.normal(size=(3, 1000)), 2.0
    for spread in 0.2 * 0.5 ** np.arange(8):
        rays /= np.linalg.norm(rays, axis=0)
        along = misfits(rays[..., None] * radii)
        rise = np.diff(along)  # between two steps, a steep dose can cross the target
        best = radii[:-1] - step * ((radii[:-1] * step + along[:, :-1] * rise) / (step**2 + rise**2)).clip(
            -1, 0
        )
        gammas = np.hypot(best, misfits(rays[..., None] * best)).min(1)
        least, rays = min(least, gammas.min()), rays[:, np.argsort(gammas)[:10], None]
        rays = (rays + spread * random.normal(size=(3, 10, 12)) * (np.arange(12) > 0)).reshape(3, -1)
    return least


def main() -> None:
    import pymedphys

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=40)
    size = parser.parse_args().size
    for scale in 1, 1.1:  # it compiles at its first calls
        axes, flat = (np.arange(3.0),) * 3, np.ones((3, 3, 3), np.float32)
        pymedphys.gamma(axes, flat, axes, scale * flat, 3, 3, max_gamma=1.01)
    print("| Pair | 3%/3 mm | 2%/2 mm | 1%/1 mm | CPU seconds |\n|---|---|---|---|---|")
    random, checks = np.random.default_rng(0), []
    for name, mm, reference, evaluated in pairs(size):
        cells, seconds, axes = [], np.zeros(2), (mm * np.arange(size),) * 3
        volumes = [Volume(dose, np.diag([mm, mm, mm, 1.0])) for dose in (reference, evaluated)]
        for criterion in CRITERIA:
            times = [time.process_time()]
            own = gamma_index(*volumes, criterion, criterion)
            times.append(time.process_time())
            options = {"max_gamma": 1.01, "skip_once_passed": True}  # its quickest way to a pass rate
            peer = pymedphys.gamma(axes, reference, axes, evaluated, criterion, criterion, 10, **options)
            seconds += np.diff([*times, time.process_time()])
            disputed = np.argwhere(np.isfinite(own) & np.isfinite(peer) & ((own < 1) != (peer <= 1)))
            for voxel in (
                each for kind in (disputed, np.argwhere(own > 0)) for each in random.permutation(kind)[:10]
            ):
                tolerance = criterion / 100 * reference.max()
                truth = searched(volumes[1], mm * voxel, reference[*voxel], tolerance, criterion)
                checks.append((own[*voxel], peer[*voxel], truth))
            own, peer = own[np.isfinite(own)], peer[np.isfinite(peer)]
            cells.append(f"{100 * np.mean(own < 1):.2f} / {100 * np.mean(peer <= 1):.2f}")
        print(f"| {name} | {' | '.join(cells)} | {seconds[0]:.2f} / {seconds[1]:.2f} |", flush=True)
    own, peer, truth = np.transpose(checks)
    print(
        f"\nOf {len(truth)} voxels, the search gives another verdict than jaxsct for "
        f"{np.sum((own < 1) != (truth < 1))}, and than PyMedPhys for {np.sum((peer <= 1) != (truth < 1))}. "
        f"jaxsct's gamma less the search's is from {np.min(own - truth):.4f} to {np.max(own - truth):.4f}."
    )


if __name__ == "__main__":
    main()
