"""Training CTs that do not lie on their MRs. The mixture is small, as every method is aligned alike."""

import functools
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from jaxsct.core.errors import FlagWarning
from jaxsct.io.models import CheckpointFile
from jaxsct.sct import Settings, SyntheticCT, quick_score, simulate_cohort, train
from jaxsct.sct.metrics.aligned import aligned_scores
from jaxsct.sct.prediction.intervals import band
from jaxsct.sct.training.calibration import choose_tails

pytestmark = pytest.mark.filterwarnings("ignore:EM was still improving")
*TRAINING, NEW = simulate_cohort(6, size=32, seed=3)
SETTINGS = Settings("gmm", classes=6, voxels=12_000, max_steps=12)


def shifted(patient, voxels):
    return replace(patient, ct=ndimage.shift(patient.ct, voxels, order=0, cval=-1000))


def fit(cohort, **options):
    found = []
    model = train(cohort, replace(SETTINGS, **options), on_alignment=found.extend)
    return quick_score(model.predict(NEW), NEW)["mae"], found


@functools.cache
def clean(**options):
    return fit(TRAINING, **options)


def test_a_well_aligned_cohort_is_not_made_worse():
    with warnings.catch_warnings(action="error", category=FlagWarning):
        mae, found = clean()
    assert mae < 1.02 * clean(align_training=False)[0]
    assert max(each.moved_mm for each in found) < 2


def test_shifted_cts_are_brought_back_and_their_distance_is_reported():
    cohort = [shifted(TRAINING[0], (1, 0, 0)), shifted(TRAINING[1], (0, -1, 1)), *TRAINING[2:]]
    (mae, found), best, given = fit(cohort), clean()[0], fit(cohort, align_training=False)[0]
    assert mae - best < 0.4 * (given - best)
    assert [each.patient for each in found] == [each.name for each in cohort]
    np.testing.assert_allclose(
        [each.moved_mm for each in found[:2]], NEW.spacing[0] * np.sqrt([1, 2]), rtol=0.3
    )


@pytest.mark.parametrize(
    "spoil", [lambda ct: np.roll(ct, 15, 0), lambda ct: np.roll(ct[:, :, ::-1], (10, 10), (0, 1))]
)
def test_a_hopeless_pair_is_left_out_named_and_flagged(spoil):
    cohort = [*TRAINING[:4], replace(TRAINING[4], ct=spoil(TRAINING[4].ct), name="P5")]
    with pytest.warns(FlagWarning, match="P5: .* The pair was left out"):
        mae, found = fit(cohort)
    assert [each.left_out for each in found] == [False] * 4 + [True]
    assert mae < 1.1 * clean()[0]


def test_a_resumed_fit_keeps_its_alignment(tmp_path):
    def interrupt(stage, done, total):
        if (tmp_path / "checkpoint").exists():
            raise KeyboardInterrupt

    cohort, seen = [shifted(TRAINING[0], (1, 0, 0)), *TRAINING[1:]], []
    checkpoint = CheckpointFile(tmp_path / "checkpoint", 0)
    with pytest.raises(KeyboardInterrupt):
        train(cohort, SETTINGS, progress=interrupt, checkpoint=checkpoint)
    resumed = train(cohort, SETTINGS, progress=lambda stage, *_: seen.append(stage), checkpoint=checkpoint)
    assert "Aligning" not in seen
    np.testing.assert_array_equal(resumed.predict(NEW).upper, train(cohort, SETTINGS).predict(NEW).upper)


def test_aligned_scores_forgive_a_shift_but_not_a_missed_bone():
    moved = shifted(NEW, (0, 1, 0))
    perfect, boneless = (SyntheticCT("P", NEW.affine, each) for each in (NEW.ct, np.minimum(NEW.ct, 50)))
    assert aligned_scores(perfect, moved)["optimistic_mae"] < 0.35 * quick_score(perfect, moved)["mae"]
    assert aligned_scores(boneless, NEW)["optimistic_mae"] > 0.9 * quick_score(boneless, NEW)["mae"]


def test_the_intervals_reach_into_rare_bone_where_it_is_likeliest():
    rng, count = np.random.default_rng(0), 100_000
    likely = np.where(np.arange(count) < 5000, 0.03, 1e-5)
    bone = np.arange(count) < 1500  # ten times as often as the model says
    rank = np.where(bone, 1 - 0.03 * rng.random(count), rng.random(count) * (1 - likely))
    tails = np.where(rank < 0.5, rank, 1), np.where(rank > 0.5, 1 - rank, 1)
    own = int(band(np.array([40.0]))[0])
    found = choose_tails(np.column_stack([np.full(count, own), *tails, likely, np.where(bone, 900, 40)]), 100)
    above = np.where(likely > found[-1, 1], found[-1, 1], found[own, 1])
    held = (rank >= found[own, 0]) & (1 - rank >= above)
    assert 0.895 < held.mean() < 0.92 and 0.8 < held[bone].mean() < 0.9
