"""The parts of the default method's training, each of which its accuracy rests on."""

import functools
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from jaxsct.core.tracing import NETWORK_OPTIONS
from jaxsct.io import read_model, write_model
from jaxsct.io.models import CheckpointFile
from jaxsct.sct import Settings, TrainingSet, quick_score, run_training, simulate_cohort
from jaxsct.sct.methods.gated import GatedNetwork
from jaxsct.sct.network import course
from jaxsct.sct.network.crops import Variety, Window, vary
from jaxsct.sct.network.decoys import with_decoys
from jaxsct.sct.network.gate import Network
from jaxsct.sct.network.schedule import Schedule
from jaxsct.sct.network.step import Lesson, NetworkStep
from jaxsct.sct.network.views import View
from jaxsct.sct.options import Options
from jaxsct.sct.training.pairs import Pair

VIEW, SIDE, WIDTH = View(2.0, 1, (0.0,)), 16, 32
X, Y = np.indices((WIDTH, WIDTH), np.float32)
*TRAINING, NEW = simulate_cohort(6, size=32, seed=3)


@pytest.fixture(autouse=True)
def _optimised(monkeypatch):
    monkeypatch.setitem(NETWORK_OPTIONS, "xla_backend_optimization_level", 1)
    monkeypatch.setattr("jaxsct.sct.network.schedule._LEAST_PILOT_STEPS", 80)


class Plain(eqx.Module):
    """No trunk at all, which leaves the gate of each voxel, and compiles quickly."""

    def __init__(self, *_):
        pass

    def __call__(self, image, inside):
        return image


def windows(mr, ct):
    bounds = np.float32([[0, WIDTH], [0, WIDTH]])
    return Window(*(jnp.stack([each] * 2) for each in (mr[None, None], ct, bounds, np.ones(2, "f4"))))


@jax.jit
def _varied(windows, variety):
    keys = jax.random.split(jax.random.key(0), 300)
    return jax.lax.map(lambda key: vary(windows, key, VIEW, SIDE, variety), keys)


def varied(mr, ct=X, pose=0.0):
    """600 crops: the MR on its first scale, and the CT."""
    crops = _varied(windows(mr, ct), Variety(np.float32(pose), np.float32(1)))
    return ((np.reshape(crops.image, (-1, SIDE, SIDE)) + 2) / 3) ** 2, np.reshape(crops.ct, (-1, SIDE, SIDE))


def test_crops_are_mirrored_stretched_and_turned():
    def slopes(pose):
        ramps = [varied(X + 1, ct, pose)[1] for ct in (X, Y)]
        return np.transpose(
            [[np.diff(each, axis=axis).mean((1, 2)) for axis in (1, 2)] for each in ramps], (2, 0, 1)
        )

    alike, unlike = slopes(0), slopes(1)
    assert 0.4 < np.mean(np.linalg.det(alike) < 0) < 0.6
    assert 0.15 < np.log(np.abs(np.linalg.det(alike))).std() < 0.3
    little, much = (np.abs(np.arctan2(each[:, 0, 1], each[:, 1, 1])) for each in (alike, unlike))
    assert 0.05 < little.mean() < 0.1 and 1.4 < much.mean() < 1.75


def test_decoys_come_only_where_bone_may_lie_anywhere():
    halves = np.float32(X > 15)
    alike, unlike = (varied(1 - 0.6 * halves, 130 * halves - 90, pose)[1] for pose in (0, 1))
    assert set(np.unique(alike)) == {-90, 0, 40}  # 0 where a pixel is not scored
    assert 0.05 < np.mean(~np.isin(unlike, [-90, 0, 40]).all((1, 2))) < 0.5


def test_a_decoy_is_a_tissue_of_the_crop_with_its_own_hu_or_a_dark_arc_and_spares_bone():
    x, y = np.meshgrid(mm := np.arange(-63, 64, 2, dtype="f4"), mm, indexing="ij")
    bone, fat, muscle = np.hypot(x - 30, y) < 9, x < -10, (x > 0) & (np.hypot(x - 30, y) > 15)
    mr, ct = np.select([bone, fat], [0.1, 1], 0.4).astype("f4"), np.select([bone, fat], [900.0, -90], 40)
    decoyed = jax.vmap(lambda key: with_decoys(mr[None, None], ct, key, mm, (0.0,), jnp.ones(())))
    seen, change = map(np.squeeze, jax.device_get(jax.jit(decoyed)(jax.random.split(jax.random.key(0), 200))))
    assert not change[:, bone].any() and (ct + change)[:, ~bone].max() < 100
    assert np.median(seen[(change < -110) & muscle]) > 0.85 > 0.55 > np.median(seen[(change > 110) & fat])
    folded = (seen / mr).min((1, 2))[~change.any((1, 2))] < 0.5
    assert 0.15 < folded.mean() < 0.35


def test_the_ct_of_a_crop_lies_on_its_mr():
    disc = np.float32(np.hypot(X - 19, Y - 14) < 5)
    mr, ct = varied(0.1 + disc, 1000 * disc, pose=1)
    assert np.median([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(mr, ct, strict=True)]) > 0.9


def test_crops_get_another_contrast_and_a_bias_field():
    dark, bright = (np.log(varied(np.full_like(X, level))[0]) for level in (0.4, 1))
    clean = (np.abs(np.diff(bright, 2)).mean((1, 2)) < 1e-3) & (bright.min((1, 2)) > -5)
    assert 0.1 < bright[clean].mean((1, 2)).std() < 0.25  # the gain
    assert 0.08 < (bright - dark)[clean].mean((1, 2)).std() < 0.2  # the power
    assert 0.015 < np.abs(bright[clean, -1] - bright[clean, 0]).mean() < 0.1


def test_some_crops_are_noisy_and_some_blurred():
    flat = varied(np.ones_like(X))[0]
    noisy = np.abs(np.diff(flat, 2)).mean((1, 2)) > 0.01
    assert 0.1 < noisy.mean() < 0.3
    stripes = varied(np.float32(1 + 0.5 * (X // 2 % 2)))[0][~noisy]
    contrasts = np.abs(np.diff(stripes, axis=1)).mean((1, 2)) / stripes.mean((1, 2))
    assert 0.01 < np.mean(contrasts < 0.5 * np.median(contrasts)) < 0.2


def test_a_step_varies_its_crops_and_weighs_bone_as_the_lesson_says():
    step = NetworkStep(SIDE)
    state = step.begin(Network.start(Plain(), VIEW, 1, 6, jax.random.key(0)))

    @eqx.filter_jit
    def loss(ct, seed, weight):
        variety = Variety(jnp.float32(0), jnp.float32(0))
        return step(state, Lesson(windows(X / WIDTH, ct), seed, jnp.float32(1), variety, weight))[1].objective

    def losses(ct, weight=1, seed=0):
        return float(loss(np.float32(ct), np.uint32([0, seed]), np.array(weight, "f4")))

    half = np.where(Y < WIDTH / 2, 1800, 0)
    soft, bone, even = losses(0 * X), losses(1800 + 0 * X), losses(half)
    share = (even - soft) / (bone - soft)
    assert bone > 2 * soft and losses(half, seed=1) != even
    assert losses(half, 3) == pytest.approx(soft + (bone - soft) * 3 * share / (1 + 2 * share), rel=0.03)


def lessons_of(cohort, monkeypatch, steps=100):
    """What a fit would be taught, without the teaching."""
    seen = []

    def listen(step, state, source, *, max_steps, resume, **_):
        for done in range(int(resume.steps), max_steps, 20):
            seen.extend(source(replace(resume, steps=done)))
        return replace(resume, steps=np.int32(max_steps))

    monkeypatch.setattr(course, "drive", listen)
    training = run_training(cohort, Settings(classes=6, max_steps=steps, align_training=False), gate=Plain)
    return seen, training


@pytest.mark.parametrize(("above_hu", "weight"), [(200, 1), (700, 3)])
def test_rare_bone_counts_for_more_and_half_of_the_crops_lie_on_it(monkeypatch, above_hu, weight):
    cohort = [
        replace(each, ct=np.where(each.ct > above_hu, each.ct, each.ct.clip(max=50))) for each in TRAINING
    ]
    lessons, _ = lessons_of(cohort, monkeypatch, 40)
    assert [float(each.bone_weight) for each in lessons] == pytest.approx([weight] * 40, abs=0.3)
    assert np.mean([(each.windows.ct > 200).any((1, 2)) for each in lessons]) > 0.5


def test_the_held_out_patients_join_only_after_they_have_calibrated(monkeypatch):
    marked = [replace(each, ct=each.ct.clip(max=300 + 20 * index)) for index, each in enumerate(TRAINING)]
    lessons, training = lessons_of(marked, monkeypatch)
    (index,) = (index for index, each in enumerate(marked) if each.name in training.held_out)
    drawn = [(np.nanmax(each.windows.ct, (1, 2)) == 300 + 20 * index).any() for each in lessons]
    assert not any(drawn[:80]) and any(drawn[80:]) and training.model.record.left_out


def test_half_of_the_centres_of_crops_lie_in_bone_and_the_air_beside_the_mask_is_learned():
    patient = replace(NEW, mask=NEW.ct > -500)
    target = GatedNetwork.sample(Pair.of(patient, 90), Options()).extra
    assert np.mean(target.ct[*target.centres.T] > 200) == pytest.approx(0.5 + target.bone_share() / 2)
    assert np.count_nonzero(target.ct < -900) > 0.5 * np.count_nonzero(NEW.ct < -900)


def test_crops_turn_freely_only_if_the_patients_bones_lie_differently():
    assert Variety.suiting(np.eye(100)[:20]).pose == 1
    assert Variety.suiting(np.eye(100)[:20] + 10 * np.eye(100)[50]) == (0, 0.25)


def test_the_loss_is_the_crps_with_the_error_of_the_mean_and_the_likelihood():
    step, hu = NetworkStep(SIDE), 900.0
    network = Network.start(Plain(), VIEW, 1, 6, jax.random.key(0))
    lesson = Lesson(windows(0 * X, hu + 0 * X), np.uint32([0, 1]), 0.0, Variety(0.0, 0.0), 1.0)
    crop = _varied(lesson.windows, lesson.variety)
    voxel = network.read(network.scan(crop.image[0], crop.inside[0]), jnp.array([0]), *jnp.full((2, 1), 8.0))
    shares, levels = np.asarray(voxel.probabilities), np.asarray(voxel.laws.means)
    crps = (shares * np.abs(levels - hu)).sum() - (shares * shares.T * np.abs(levels - levels.T)).sum() / 2
    expected = crps + np.abs(voxel.mean() - hu) / 4 - 5 * voxel.log_prob(hu)
    found = eqx.filter_jit(step)(step.begin(network), lesson)[1].objective
    assert found == pytest.approx(expected.item(), rel=0.02)


def test_the_rate_rises_dips_where_the_network_is_consulted_and_fades():
    plan = Schedule.of(None, [1] * 90, align=True)
    assert (plan.steps, plan.aligning, plan.calibrating) == (5400, (740, 1820, 3020), 4320)
    assert plan.rate(400) == 1 and max(map(plan.rate, (0, 739, 1819, 3019, 4319, 5399))) < 0.01
    adapting = Schedule.of(None, [1] * 4, align=True, adapted=2)
    assert (*adapting[:2], adapting.aligning[0], adapting.rate(300)) == (2, 1200, 0, 0.4)


@pytest.mark.parametrize(
    ("planes", "patients", "effort", "plan"),
    [
        (1, 90, 2, (1, 10800)),
        (1, 90, 4, (2, 10800)),
        (1, 2, 1, (1, 1800)),
        (1, 18, 1, (2, 2700)),
        (3, 18, 1, (1, 5400)),
        (1, 8, 4, (4, 5400)),
    ],
)
def test_effort_buys_steps_while_the_cohort_can_fill_them_and_then_networks(planes, patients, effort, plan):
    assert Schedule.of(None, [planes] * patients, align=True, effort=effort)[:2] == plan


def test_several_networks_are_averaged_and_the_held_out_error_is_shown_and_kept(tmp_path):
    seen = []
    with mock.patch.multiple("jaxsct.sct.network.schedule", _STEPS_A_PATIENT=20, _MOST_STEPS=480):
        settings = Settings(classes=6, effort=2, align_training=False)
        model = run_training(TRAINING, settings, gate=Plain, progress=lambda *each: seen.append(each)).model
    steps, errors = zip(*model.record.curve, strict=True)
    assert steps == (80, 180, 420) and errors[-1] < errors[0]
    assert [each for each in seen if "MAE" in each[0]] == [
        (f"Held-out MAE of {error} HU at step", step, 480) for step, error in model.record.curve
    ]
    plane = replace(NEW, mr=NEW.mr[:, :, 16:17], mask=NEW.mask[:, :, 16:17], ct=None)
    write_model(tmp_path / "model", model)
    first, second = model.estimator.networks

    def read_by(plain, mirrored):
        estimator = replace(model.estimator, network=plain, others=(mirrored,))
        return replace(model, estimator=estimator).predict(plane).estimate

    both = read_model(tmp_path / "model", Plain).predict(plane).estimate
    alone = read_by(first, first), read_by(second, second)
    assert np.abs(np.subtract(*alone)).max() > 20
    np.testing.assert_allclose(both + read_by(second, first), np.add(*alone), atol=0.2)


def test_an_accelerator_gets_the_effort_that_its_speed_affords(monkeypatch):
    clock = SimpleNamespace(monotonic=iter([0, 80 * 540 / 4.4 / 3600]).__next__)  # 4.4 times the usual steps
    monkeypatch.setattr(course, "time", clock)
    monkeypatch.setattr("jaxsct.sct.methods.gated._accelerated", lambda: True)
    monkeypatch.setattr(
        course, "drive", lambda *_, max_steps, resume, **__: replace(resume, steps=np.int32(max_steps))
    )
    assert (
        len(
            run_training(
                TRAINING, Settings(classes=6, align_training=False), gate=Plain
            ).model.estimator.networks
        )
        == 4
    )


def test_a_few_crops_are_blanked_beyond_a_line_and_still_teach_what_lies_just_behind_it():
    crops = _varied(windows(np.ones_like(X), X), Variety(np.float32(0), np.float32(1)))
    blank = np.reshape(crops.image, (-1, SIDE**2)) < -1.96
    assert 0.02 < blank.any(1).mean() < 0.1 and np.reshape(crops.weights, blank.shape)[blank].mean() > 0.8


SHIFTS = (1, 0, 0), (0, -1, 0), (0, 0, 0), (-1, 0, 0), (0, 1, 0)
ALIGNING = Settings(classes=6, max_steps=160)


@functools.cache
def misaligned():
    """The last CT lies too far off to be bent back, and in such large voxels only a model can tell."""
    moved = (
        ndimage.shift(each.ct, by, order=0, cval=-1000) for each, by in zip(TRAINING, SHIFTS, strict=True)
    )
    cohort = [replace(each, ct=ct) for each, ct in zip(TRAINING, moved, strict=True)]
    return [*cohort, replace(NEW, ct=np.roll(NEW.ct, 15, 0), name="hopeless")]


@functools.cache
def aligned_fit():
    """And for each step, how well the body in its CTs lies on that in its MRs."""
    fits, lessons = [], course.Course._lessons

    def watched(*arguments):
        for lesson in lessons(*arguments):
            mr, ct = lesson.windows.mr[:, 2].mean(1), lesson.windows.ct
            fits.append(np.corrcoef(mr[np.isfinite(ct)] > 0.25, ct[np.isfinite(ct)] > -500)[0, 1])
            yield lesson

    with mock.patch.object(course.Course, "_lessons", watched):
        return run_training(misaligned(), ALIGNING, gate=Plain), fits


def test_the_network_aligns_its_cts_and_learns_from_the_aligned_ones():
    training, fits = aligned_fit()
    *moved, hopeless = training.alignments
    np.testing.assert_allclose([each.moved_mm for each in moved], 8 * np.abs(SHIFTS).sum(1), atol=3)
    assert hopeless.left_out and np.isfinite(hopeless.after)
    assert np.median(fits[-40:]) > 0.96 > np.percentile(fits[:40], 75)


def test_the_held_out_calibrate_an_earlier_network_on_their_cts_as_given_and_the_others_widen_that():
    calls, calibrate = [], TrainingSet.calibrate

    def watched(cohort, fitted, *scales):
        calls.append((cohort, fitted, calibrate(cohort, fitted, *scales)))
        return calls[-1][2]

    with mock.patch.object(TrainingSet, "calibrate", watched):
        model = run_training(misaligned(), ALIGNING, gate=Plain).model
    (held_out, earlier, first), (_, last, second) = calls
    assert held_out.held_out and eqx.tree_equal(last, model.estimator) and not eqx.tree_equal(earlier, last)
    np.testing.assert_array_equal(model.tails, np.minimum(first.tails, second.tails))
    np.testing.assert_array_equal(model.sd_scales, first.sd_scales)
    assert (second.tails < first.tails).any()
    given = {each.name: each for each in misaligned()}
    for name, scores in second.by_patient().items():
        assert scores["mae"] == pytest.approx(
            quick_score(model.predict(given[name]), given[name])["mae"], rel=0.15
        )


def test_a_fit_that_is_killed_in_its_last_calibration_resumes_to_the_same_results(tmp_path):
    def kill(stage, done, total):
        if (stage, done) == ("Training", total):
            raise KeyboardInterrupt

    options = {"gate": Plain, "checkpoint": CheckpointFile(tmp_path / "checkpoint", 0)}
    with pytest.raises(KeyboardInterrupt):
        run_training(misaligned(), ALIGNING, progress=kill, **options)
    seen = []
    resumed = run_training(misaligned(), ALIGNING, progress=lambda *report: seen.append(report), **options)
    assert [each for each in seen if each[0] in ("Aligning", "Training")] == [("Training", 160, 160)]
    assert [each.patient for each in resumed.findings] == ["hopeless"]
    assert resumed[1:] == aligned_fit()[0][1:] and eqx.tree_equal(resumed.model, aligned_fit()[0].model)


def test_a_fit_that_is_too_short_to_align_says_so_and_still_judges_its_pairs():
    cohort = [TRAINING[0], replace(TRAINING[1], ct=TRAINING[1].ct[::-1, ::-1])]
    with pytest.warns(UserWarning, match="too short to align"):
        training = run_training(cohort, replace(ALIGNING, max_steps=2), gate=Plain)
    assert [each.left_out for each in training.alignments] == [False, True] and training.held_out == ()
