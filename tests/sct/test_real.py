"""Small fits to the real cohorts. `benchmarks/accuracy.py` has the full ones."""

import dataclasses

import numpy as np
import pytest

from jaxsct.core.tracing import NETWORK_OPTIONS
from jaxsct.io import read_cohort
from jaxsct.sct import Settings, quick_score, train


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "training", "new"), [("heads", np.s_[::12], np.s_[7::40]), ("limbs", np.s_[22::3], np.s_[19:20])]
)
def test_a_small_gmm_is_well_ahead_of_water(data_dir, name, training, new):
    cohort = read_cohort(data_dir / name)
    model = train(cohort[training], Settings("gmm", classes=16, voxels=60_000, align_training=False))
    for patient in cohort[new]:
        masked = quick_score(model.predict(patient), patient)["mae"]
        assert masked < (0.7 if name == "heads" else 0.95) * np.abs(patient.ct[patient.mask]).mean()
        if name == "heads":
            assert (
                quick_score(model.predict(dataclasses.replace(patient, mask=None)), patient)["mae"]
                < 1.05 * masked
            )


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "score", "most", "least_dice"),
    [("heads", "mae", 120, 0.73), ("limbs", "mae_below_skin", 64, 0.33)],
)
def test_a_brief_default_fit_keeps_its_accuracy(data_dir, name, score, most, least_dice, monkeypatch):
    """Both halves are of the training split, so the floors owe nothing to the validation patients."""
    monkeypatch.setitem(NETWORK_OPTIONS, "xla_backend_optimization_level", 2)
    cohort = read_cohort(data_dir / name)
    model = train(cohort[::4] if name == "heads" else cohort[::2], Settings(max_steps=600))
    scores = [quick_score(model.predict(each), each) for each in cohort[1::4][:10]]
    means = {key: np.mean([each[key] for each in scores]) for key in scores[0]}
    assert means[score] < most and means["dice_bone"] > least_dice
    assert 0.85 < means["coverage"] < 0.96 and 0.6 < means["bone_mass"] < 1.2
