"""Simulated data for the benchmarks of the mixtures and of boosting."""

import numpy as np

import jaxsct
from jaxsct import Voxels


def simulate(voxels: int, channels: int, classes: int) -> np.ndarray:
    """Overlapping classes, in runs of eight voxels."""
    rng = np.random.default_rng(0)
    labels = np.repeat(rng.integers(classes, size=-(-voxels // 8)), 8)[:voxels]
    means, sds = rng.normal(0, 2, (classes, channels)), rng.uniform(0.5, 1.5, (classes, channels))
    noise = rng.standard_normal((voxels, channels), np.float32)
    return means.astype(np.float32)[labels] + noise * sds.astype(np.float32)[labels]


def head_shaped(values: np.ndarray) -> Voxels:
    """The values along the Hilbert curve of an ellipsoid that holds as many voxels."""
    side = int((len(values) / 0.3) ** (1 / 3))
    x, y, z = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j, -1 : 1 : side * 1j]
    radius = (x / 0.75) ** 2 + y**2 + (z / 0.9) ** 2
    mask = np.zeros(radius.shape, bool)
    mask.flat[np.argpartition(radius, len(values), axis=None)[: len(values)]] = True
    return Voxels(values, None, jaxsct.lattice.build_lattice(mask))


def simulate_rows(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """A table whose labels are 15% of the rare class."""
    from sklearn.datasets import make_classification

    table, labels = make_classification(
        rows,
        features,
        n_informative=14,
        n_redundant=6,
        n_clusters_per_class=4,
        weights=[0.85],
        random_state=1,
    )
    return table.astype(np.float32), labels
