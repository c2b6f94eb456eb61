"""What a synthetic CT has to beat: water, and one density for each tissue."""

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.sct.metrics.voxel_sums import CAVITY_HU
from jaxsct.sct.patient import AIR_HU, BONE_HU


def baselines(
    truth: Float[np.ndarray, "x y z"], voxels: Bool[np.ndarray, "x y z"]
) -> dict[str, Float[np.ndarray, "x y z"]]:
    """Water in all the voxels; and the patient's own mean HU in the true CT's air, soft tissue and bone.

    The second is the best that bulk densities could do, since a real one has to find the tissues in the MR.
    """
    tissues = ((truth > CAVITY_HU).view(np.uint8) + (truth > BONE_HU) + 1) * voxels
    inside = tissues[voxels]
    means = np.bincount(inside, truth[voxels], 4) / np.maximum(np.bincount(inside, minlength=4), 1)
    levels = {"water": [AIR_HU, 0, 0, 0], "bulk density": [AIR_HU, *means[1:]]}
    return {name: np.array(hu, np.float32)[tissues] for name, hu in levels.items()}
