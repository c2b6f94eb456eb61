import numpy as np

from benchmarks.gamma import beams
from jaxsct.io import Volume, write_model, write_volume
from jaxsct.sct import Settings, simulate_cohort, train
from jaxsct.workflows import write_simulated_cohort


def prepare(folder):
    model = train(
        simulate_cohort(2, size=24),
        Settings("gmm", classes=5, features="raw", voxels=4000, align_training=False),
    )
    write_model(folder / "head.safetensors", model)
    write_simulated_cohort(folder / "new", 1, size=24, seed=1)
    for name, shift in ("on-ct", 0), ("on-sct", 1):
        write_volume(folder / f"{name}.nii.gz", Volume(beams(12, 3, (shift, 0, 0)), np.diag([3, 3, 3, 1.0])))
