"""The accuracy of registration on real limbs, against SimpleITK's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.breadth._scans import itk_registration
from benchmarks.timing import measure, options, print_table
from jaxsct.io import Volume, read_cohort
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.sct.preparation import prepare_patient
from jaxsct.volumes.grids import Grid, centred_grid, resample

MOTIONS_A_LIMB = 3


def displaced(limb: Patient, rng: np.random.Generator) -> tuple[Volume, np.ndarray]:
    """The CT moved by 10 mm and 5°, on a new grid so that its header does not give the motion away."""
    assert limb.ct is not None
    grid = Grid(limb.ct.shape, limb.affine)
    shift, axis = (each / np.linalg.norm(each) for each in rng.normal(size=(2, 3)))
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(5 * axis, degrees=True).as_matrix()
    motion[:3, 3] = grid.centre + 10 * shift - motion[:3, :3] @ grid.centre
    shape = np.add(grid.shape, 2 * np.ceil(20 / grid.spacing).astype(int))
    larger = centred_grid(shape, limb.affine[:3, :3], grid.centre)
    return Volume(
        resample(Volume(limb.ct, motion @ limb.affine), larger, outside=AIR_HU), larger.affine
    ), motion


def our_registration(limb: Patient, ct: Volume) -> np.ndarray:
    """All of `prepare` but its files: the outline, the resampling and the verdict are in the time."""
    _, alignment = prepare_patient(replace(limb, ct=None, mask=None), ct)
    assert alignment is not None
    return alignment.transform


def registration(data: Path) -> Iterator[list[object]]:
    """Distances are over the voxels of the mask.

    MR and CT are of two examinations, so no pose is the true one. A moved CT has to end where the same method
    puts the unmoved one; how far that lies from the pose in which the data set stores it is given apart.
    """
    rng = np.random.default_rng(0)
    for limb in read_cohort(data / "limbs"):
        assert limb.ct is not None and limb.mask is not None
        points = limb.affine @ np.vstack([*np.nonzero(limb.mask), np.ones(limb.mask.sum())])
        cases = [(Volume(limb.ct, limb.affine), np.eye(4))]
        cases += [displaced(limb, rng) for _ in range(MOTIONS_A_LIMB)]
        for method, register in ("jaxsct", our_registration), ("SimpleITK", itk_registration):
            runs = [measure(partial(register, limb, ct), 0) for ct, _ in cases]
            still, *moved = (
                run.value @ motion @ points for run, (_, motion) in zip(runs, cases, strict=True)
            )
            errors, stored = np.linalg.norm(moved - still, axis=1), np.linalg.norm(still - points, axis=0)
            seconds = np.median([run.first for run in runs])
            yield [limb.name, method, errors.mean(), errors.max(), stored.mean(), seconds]


def main() -> None:
    chosen = options(__doc__, ["registration"])
    if chosen.data:
        header = "limb", "method", "mean error, mm", "largest, mm", "from the stored pose, mm", "seconds"
        print_table("Undoing 10 mm and 5°", header, registration(chosen.data))


if __name__ == "__main__":
    main()
