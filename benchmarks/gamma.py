"""Gamma pass rates and times against PyMedPhys, on ten simulated pairs of doses."""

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


def main() -> None:
    import pymedphys

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=40)
    size = parser.parse_args().size
    pymedphys.gamma(*[(np.arange(3.0),) * 3, np.ones((3, 3, 3))] * 2, 3, 3)  # it compiles at its first call
    print("| Pair | 3%/3 mm | 2%/2 mm | 1%/1 mm | CPU seconds |\n|---|---|---|---|---|")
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
            own, peer = own[np.isfinite(own)], peer[np.isfinite(peer)]
            cells.append(f"{100 * np.mean(own < 1):.2f} / {100 * np.mean(peer <= 1):.2f}")
        print(f"| {name} | {' | '.join(cells)} | {seconds[0]:.2f} / {seconds[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
