"""Each training pair is judged by itself, so the smallest cohort and the shortest fit are safe too."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from jaxsct import InputError
from jaxsct.io import read_cohort, write_model
from jaxsct.sct import Settings, quick_score, run_training, simulate_cohort
from jaxsct.sct.training.kinship import mismatch
from jaxsct.sct.training.pairs import Pair
from tests.io.test_models import ringed_head

pytestmark = pytest.mark.filterwarnings("ignore:EM was still improving")
SETTINGS = Settings("gmm", classes=6, voxels=12_000, max_steps=12)
*COARSE, NEW = simulate_cohort(5, size=32, seed=3)


def turned(patient):
    return replace(patient, ct=patient.ct[::-1, ::-1])


def judged(patient, ct=None):
    return mismatch(Pair.of(patient if ct is None else replace(patient, ct=ct), 90))


@pytest.mark.parametrize("count", [2, 4])
def test_half_of_a_cohort_whose_cts_are_turned_is_left_out_and_named(count):
    sound, wrong = COARSE[: count // 2], COARSE[count // 2 : count]
    training = run_training([*sound, *map(turned, wrong)], SETTINGS)
    assert [each.patient for each in training.findings] == [each.name for each in wrong]
    assert [each.left_out for each in training.alignments] == [False] * len(sound) + [True] * len(wrong)
    assert training.model.patients == len(sound) and not training.model.was_trained_on(wrong[0])
    with_them, alone = (
        quick_score(each.model.predict(NEW), NEW)["mae"] for each in (training, run_training(sound, SETTINGS))
    )
    assert with_them < 1.1 * alone


def test_a_wrong_pair_is_flagged_even_where_it_cannot_be_left_out():
    for cohort, align in ([COARSE[0], turned(COARSE[1])], False), ([turned(COARSE[1])], True):
        training = run_training(cohort, replace(SETTINGS, align_training=align))
        (finding,) = training.findings
        assert "trained on all the same" in finding and finding.patient == COARSE[1].name
        assert training.model.patients == len(cohort)


def test_info_tells_the_truth_about_a_cohort_with_a_pair_left_out(cli, tmp_path):
    training = run_training([*COARSE, turned(NEW)], SETTINGS)
    write_model(tmp_path / "model", training.model)
    shown = " ".join(cli("info", tmp_path / "model").out.split())
    assert "Patients: 4, and 1 more" in shown and "4 patients whom it was trained on" in shown
    assert training.held_out == () and list(training.scores) == [each.name for each in COARSE]


def test_a_blank_channel_is_refused_by_name():
    blank = replace(COARSE[1], mr=COARSE[1].mr * [1, 1, 0, 1])
    with pytest.raises(InputError, match=f"{blank.name}: the channel {blank.channels[2]} is blank"):
        run_training([COARSE[0], blank], SETTINGS)


def test_a_strangers_ct_is_told_from_the_patients_own_even_if_that_is_out_of_place():
    first, second = simulate_cohort(2, size=64, seed=8)
    assert not judged(first) and not judged(first, ndimage.shift(first.ct, (2, -1, 2), order=0, cval=-1000))
    assert judged(first, second.ct) and judged(second, first.ct)
    assert "mirrored" in judged(first, first.ct[::-1])


def test_a_symmetric_object_is_no_stranger_to_itself():
    assert not judged(replace(ringed_head(), affine=np.diag([2.0, 2, 2, 1])))


@pytest.mark.long
@pytest.mark.parametrize(("name", "least_caught"), [("heads", 0.75), ("limbs", 0.8)])
def test_real_pairs_are_sound_and_strangers_are_not(data_dir, name, least_caught):
    cohort = read_cohort(data_dir / name)[3::4]
    patients = list(cohort)
    assert [each.name for each in patients if judged(each)] == []
    assert all(judged(turned(each)) for each in patients)
    stretched = (
        ndimage.zoom(other.ct, np.divide(each.ct.shape, other.ct.shape), order=0)
        for each, other in zip(patients, [*patients[1:], patients[0]], strict=True)
    )
    caught = [bool(judged(each, ct)) for each, ct in zip(patients, stretched, strict=True)]
    assert np.mean(caught) >= least_caught
