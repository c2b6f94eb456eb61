"""Scores against a true CT that has been bent on to the synthetic one."""

from dataclasses import replace

import numpy as np

from jaxsct.sct.metrics.scores import quick_score
from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.deformable import register_deformable, tissue_shares, warp

OPTIMISTIC = "optimistic_mae", "optimistic_mae_bone", "optimistic_dice_bone", "moved_mm"


def aligned_scores(synthetic: SyntheticCT, patient: Patient) -> dict[str, float]:
    """They are optimistic: bending removes the error of the registration, and some of the model's with it."""
    ct, estimate = (np.asarray(each, np.float32) for each in (patient.ct, synthetic.estimate))
    if patient.mask is not None:  # beyond it, only air can be compared
        estimate = np.where(patient.mask | (ct < -900), estimate, np.nan)
    bending = register_deformable(tissue_shares(estimate), ct, patient.spacing)
    bent = warp([ct], bending.knots, patient.spacing)[0]
    found = quick_score(synthetic, replace(patient, ct=np.where(np.isfinite(bent), bent, ct)))
    return dict(
        zip(OPTIMISTIC, (found["mae"], found["mae_bone"], found["dice_bone"], bending.moved_mm), strict=True)
    )
