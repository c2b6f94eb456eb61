"""An MR that is spoilt, or sampled unlike the training cohort's, gives the right sCT or a flag."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks import spoiling
from jaxsct.sct import Patient, Scan, Settings, prepare_patient, quick_score, simulate_cohort, train
from jaxsct.sct.acquisition import Acquisition, describe
from jaxsct.sct.guard import View, measure
from jaxsct.sct.guard.limits import Rule, exceeded, fit_limits
from jaxsct.sct.prediction.open_air import OpenAir
from jaxsct.sct.preparation import regridded
from jaxsct.volumes.grids import Grid, Volume, resample
from tests.io.scanner import positions, rigid, turned

SIZE = 56
SETTINGS = Settings("gmm", classes=12, voxels=12_000, align_training=False)


@pytest.fixture(scope="module")
def cohort():
    return list(simulate_cohort(3, size=SIZE, seed=4))


@pytest.fixture(scope="module")
def model(cohort):
    return train(cohort, SETTINGS)


@pytest.fixture(scope="module")
def new():
    return simulate_cohort(1, size=SIZE, seed=5)[0]


@pytest.fixture(scope="module")
def clean(model, new):
    return model.predict(new)


def mae(synthetic, patient):
    return quick_score(synthetic, patient)["mae"]


def flag_with(words, synthetic):
    found = [flag for flag in synthetic.flags if words in flag]
    assert found, synthetic.flags
    return found[0]


def test_an_ordinary_patient_is_not_flagged_with_any_whole_mask(model, new, clean):
    assert clean.flags == ()
    for mask in None, np.ones_like(new.mask):
        assert model.predict(replace(new, mask=mask)).flags == ()


@pytest.mark.parametrize(
    ("spoil", "strength", "words"),
    [
        (spoiling.noise, 15, "noise of mr_"),
        (spoiling.bias, 45, "bias field"),
        (spoiling.blur, 4, "blurred"),
        (spoiling.dark_band, 6, "band"),
        (spoiling.moved, 11, "may have moved"),
        (spoiling.fewer_slices, 14, "mr_flip30_echo1 has no data"),
    ],
)
def test_a_spoilt_mr_is_flagged_with_its_cause(model, new, spoil, strength, words):
    flag_with(words, model.predict(spoil(new, strength, np.random.default_rng(0))))


@pytest.mark.parametrize(
    ("spoil", "strength", "words"),
    [(spoiling.void, 22, "void"), (spoiling.marker, 7, "marker"), (spoiling.cut, 15, "cuts off")],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_local_flag_says_where_whatever_the_files_axes(model, new, spoil, strength, words, seed):
    spoilt = spoil(new, strength, np.random.default_rng(seed))
    changed = positions(new.mask.shape, new.affine)[(np.abs(spoilt.mr - new.mr) > 150).any(-1)]
    mr, affine = turned(spoilt.mr, new.affine)
    flag = flag_with(words, model.predict(Patient(mr, affine, new.channels)))
    assert np.linalg.norm(flag.place - changed.mean(0)) < (30 if words == "cuts off" else 15)
    assert f"({flag.place[0]:z.0f}, " in flag


def test_a_volume_that_ends_inside_the_body_is_flagged_where_training_was_whole(model, new):
    top = np.flatnonzero(new.mask.any((0, 1)))[-1] - 3
    cropped = Patient(new.mr[:, :, :top], new.affine, new.channels)
    flag_with("head side", model.predict(cropped))


@pytest.mark.parametrize("normal", [(0, 1, 0), (0.6, 0.7, 0.4)])
def test_a_cuts_flag_states_its_true_area(model, new, normal):
    heights = positions(new.mask.shape, new.affine) @ np.divide(normal, np.linalg.norm(normal))
    heights -= np.percentile(heights[new.mask], 85)
    slab = 3 * new.spacing[1]
    section = (
        np.count_nonzero((new.ct > -400) & (np.abs(heights - 0.01) < slab / 2)) * new.spacing.prod() / slab
    )
    synthetic = model.predict(Patient(new.mr * (heights < 0)[..., None], new.affine, new.channels))
    stated = float(re.search(r"front side over (\S+) cm²", flag_with("cuts off", synthetic))[1])
    assert stated == pytest.approx(section / 100, rel=0.2)
    assert stated == round(next(cut for cut in synthetic.cuts if cut.side == "front").area_cm2, 1)


def flags_of(checks, training, patient):
    """Of a guard that knows only these patients, which needs no model."""
    views = []
    for each in *training, patient:
        scan = Scan.of(replace(each, mr=each.mr[..., :1], channels=("mr",)))
        views.append(View.of(scan, ("mr",), scan.region(each.mask, 0)))
    limits = fit_limits([measure(view) for view in views[:-1]])
    return list(exceeded(views[-1], tuple(each for each in limits if each[0] in checks)))


cut_flags = partial(flags_of, ("cut areas", "ends", "unseen"))


def test_ghosts_are_told_from_noise_that_makes_the_air_as_bright():
    rng, body = np.random.default_rng(0), np.hypot(*np.ogrid[-80:80, -80:80])[..., None] < 45
    disc = spoiling.noise(Patient(body[..., None] * 100.0, np.eye(4), ("mr",), mask=body), 1, rng)
    assert flags_of(["ghosts"], [disc], spoiling.noise(disc, 4, rng)) == []
    (flag,) = flags_of(["ghosts"], [disc], spoiling.ghosts(disc, 20, rng))
    assert "ghosts" in flag


def test_a_cut_is_flagged_though_the_training_patients_were_defaced_on_that_side(cohort, new):
    def blanked(patient, part):
        return replace(patient, mr=patient.mr * ~part[..., None], mask=patient.mask & ~part)

    _, y, z = np.moveaxis(positions(new.mask.shape, new.affine), -1, 0)
    face, front = (y > 20) & (z < np.median(z[new.mask]) + 30), y > y[new.mask].max() - 20
    defaced = [blanked(cohort[0], face)]
    assert cut_flags(defaced, blanked(new, face)) == []
    (flag,) = cut_flags(defaced, blanked(new, front))
    assert "front side" in flag


def test_a_mask_that_goes_on_beyond_the_mr_is_flagged_though_training_was_cut_there(cohort, new):
    low = np.arange(SIZE) < np.flatnonzero(new.mask.any((0, 1)))[0] + 8
    cut = [replace(each, mr=each.mr * ~low[:, None], mask=each.mask & ~low) for each in (cohort[0], new)]
    assert cut_flags(cut[:1], cut[1]) == []
    (flag,) = cut_flags(cut[:1], replace(cut[1], mask=new.mask))
    assert "foot side" in flag and "mask goes on" in flag


def test_a_mask_that_goes_on_behind_an_oblique_cut_is_flagged(cohort, new):
    cut = spoiling.oblique_cut(new, 12, np.random.default_rng(0))
    (flag,) = flags_of(["unseen"], cohort[:1], cut)
    assert float(re.search(r"for (\S+)% of the body", flag)[1]) > 8
    assert flags_of(["unseen"], cohort[:1], replace(cut, mask=cut.mask & cut.mr.any(-1))) == []


def test_a_mask_may_go_on_over_a_face_that_was_removed(cohort, new):
    _, y, z = np.moveaxis(positions(new.mask.shape, new.affine), -1, 0)
    face = (y > 20) & (z < np.median(z[new.mask])) & (z > np.percentile(z[new.mask], 10))
    assert flags_of(["unseen"], cohort[:1], replace(new, mr=new.mr * ~face[..., None])) == []


def test_muscle_between_fat_is_no_dark_band():
    def limb(middle):
        mr = np.full((60, 60), 100.0)
        mr[24:36] *= middle
        return Patient(np.pad(mr, 12)[..., None, None] + 1, np.diag([2.5, 2.5, 2.5, 1]), ("mr",))

    assert flags_of(["bands"], [limb(1)], limb(np.where(np.arange(60) < 40, 0.3, 0.85))) == []
    assert len(flags_of(["bands"], [limb(1)], limb(0.2))) == 1


def test_zeros_in_the_body_are_a_void_and_a_slice_of_them_is_a_cut(model, new):
    cube, gap = new.mr.copy(), new.mr.copy()
    cube[24:32, 24:32, 32:40] = gap[:, :, 35] = 0
    assert not any("cuts off" in flag for flag in model.predict(replace(new, mr=cube)).flags)
    flag_with("void", model.predict(replace(new, mr=cube)))
    flag_with("cuts off", model.predict(replace(new, mr=gap)))


def test_a_mask_of_part_of_the_body_is_flagged(model, new):
    front = positions(new.mask.shape, new.affine)[..., 1] > 50
    flag = flag_with("leaves out", model.predict(replace(new, mask=new.mask & ~front)))
    assert flag.place[1] > 50


def test_an_unsure_model_says_so(model, new):
    strict = replace(model, guard=replace(model.guard, most_sd_hu=model.guard.most_sd_hu / 2))
    flag_with("unsure", strict.predict(new))


def test_what_a_method_tolerates_is_not_flagged(model, new):
    blurred = spoiling.blur(new, 4, None)
    flags = replace(model, guard=model.guard.tolerating({"blur": 9})).predict(blurred).flags
    assert set(model.predict(blurred).flags) - set(flags) == {flag_with("blurred", model.predict(blurred))}


def test_a_gap_between_two_limbs_is_air(model, new):
    """Two halves of a head lie two voxels apart, and the outline closes over the gap."""
    half, air = SIZE // 2, new.mr[:2]
    pair = Patient(np.concatenate([new.mr[:half], air, new.mr[half:]]), new.affine, new.channels)
    pair = replace(pair, mask=np.ones(pair.mr.shape[:3], bool))
    depth = Scan.of(pair).depth
    assert (depth[half : half + 2] > 10).any()
    assert (replace(model, record=None).predict(pair).estimate[half : half + 2] > 200).any()
    synthetic = model.predict(pair, samples=1)
    estimate, (sample,) = synthetic.estimate, synthetic.samples
    assert (sample[estimate == -1000] < -900).all()
    assert estimate[half : half + 2][depth[half : half + 2] > 0].max() <= -200
    assert estimate[depth < -10].max() <= -200


def test_a_bone_that_ends_where_the_mr_is_blanked_stays_bone(model, new):
    mr = new.mr.copy()
    mr[:, SIZE // 2 :] = 0
    mr *= 1 - 0.9 * (new.ct > 200)[..., None]  # as dark as bone is in a T1
    patient, near = replace(new, mr=mr), np.s_[:, SIZE // 2 - 3 : SIZE // 2 - 1]
    scan = Scan.of(patient)
    hu, inner = (
        scan.from_file(new.ct),
        scan.from_file(
            np.pad(np.ones_like(new.mask[near]), [(0, 0), (SIZE // 2 - 3, SIZE // 2 + 1), (0, 0)])
        ),
    )
    bone = inner & (hu > 600) & (scan.depth > 0)
    assert bone.sum() > 20 and scan.from_file(OpenAir.of(scan, model.margin_mm).exposed)[bone].mean() < 0.1


def test_a_patient_gets_the_bias_correction_of_the_training_cohort(cohort, new, rough_n4):
    model = train([prepare_patient(each, correct_bias=True)[0] for each in cohort], SETTINGS)
    corrected = model.predict(prepare_patient(new, correct_bias=True)[0])
    np.testing.assert_allclose(model.predict(new).estimate, corrected.estimate, atol=0.01)
    forgetful = replace(model, acquisition=Acquisition())
    assert np.abs(forgetful.predict(new).estimate - corrected.estimate).max() > 100


@pytest.mark.parametrize(
    ("size", "words"), [(SIZE // 2, "lacks detail"), (2 * SIZE, "coarser than its grid")]
)
def test_twice_or_half_the_voxel_size_is_flagged(model, size, words):
    flag_with(words, model.predict(simulate_cohort(1, size=size, seed=5)[0]))


def test_another_voxel_size_is_resampled_and_comes_back_on_its_own_grid(model):
    finer = simulate_cohort(1, size=70, seed=5)[0]
    synthetic = model.predict(finer)
    assert synthetic.estimate.shape == finer.ct.shape and (synthetic.estimate[~finer.mask] == -1000).all()
    assert mae(synthetic, finer) < 0.6 * np.abs(finer.ct[finer.mask]).mean()
    distribution, voxels = model.predictive(finer)
    assert voxels.shape[1] == finer.mask.sum()
    assert np.corrcoef(distribution.mean(), synthetic.estimate[*voxels])[0, 1] > 0.8


def test_a_tilted_scan_is_turned_upright(model, new):
    grid = Grid(new.mask.shape, rigid([30, 0, 0], [0, 0, 0]) @ new.affine)
    tilted = regridded(replace(new, ct=None), grid, cubic=True)
    assert describe(tilted)[3] == pytest.approx(30)
    seen = model.acquisition.imitate(tilted)
    assert describe(seen)[3] == 0
    truth = resample(Volume(new.mr[..., 1], new.affine), Grid(seen.mask.shape, seen.affine), outside=0)
    assert np.corrcoef(seen.mr[seen.mask][:, 1], truth[seen.mask])[0, 1] > 0.9


@pytest.mark.parametrize("patients", [1, 5, 90])
def test_a_limit_is_seldom_passed_by_ordinary_patients(patients):
    rng, rule = np.random.default_rng(0), Rule(1.0, 0.1)
    values = 5 * rng.lognormal(0, 0.1, (500, patients + 10)) - 1
    limits = np.array([rule.limit(each[:patients]) for each in values])
    assert (values[:, patients:] > limits[:, None]).mean() < 0.003
    assert np.median(limits) < 8
