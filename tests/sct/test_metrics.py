import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from skimage.metrics import structural_similarity

from jaxsct import InputError
from jaxsct.sct.metrics import evaluate, quick_score, score, summarise
from jaxsct.sct.metrics.baselines import baselines
from jaxsct.sct.metrics.voxel_sums import LEVELS
from jaxsct.sct.patient import Patient
from jaxsct.sct.phantom import simulate_patient
from jaxsct.sct.synthetic import SyntheticCT


def pair(truth, estimate, mask=None, spacing=(1, 1, 1), **uncertainty):
    affine = np.diag([*spacing, 1.0])
    mask = np.ones(truth.shape, bool) if mask is None else mask
    patient = Patient(np.ones((*truth.shape, 1), np.float32), affine, ("mr",), truth, mask)
    return SyntheticCT("patient", affine, estimate, **uncertainty), patient


def random_images(shape, seed=0):
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), 1.5)
    truth = (900 * smooth / smooth.std()).round().astype(np.float32)
    estimate = 0.8 * truth + rng.normal(20, 250, shape).astype(np.float32)
    return truth, estimate, rng.random(shape) < 0.9


def challenge_ssim_map(x, y):
    return structural_similarity(x, y, data_range=4095, full=True)[1]


def shifted(image, mask):
    return np.where(mask, np.clip(image.astype(float), -1024, 3071) + 1024, 0)


def test_the_challenges_reference_values():
    radius = np.linalg.norm(np.moveaxis(np.indices((40, 36, 32)), 0, -1) - [19.5, 17.5, 15.5], axis=-1)
    truth = np.select([radius < 10, radius < 13], [40, 1000], -1000).astype(np.int16)
    truth[20, 18, 16] = 3500
    estimate = np.select([radius < 11, radius < 13], [20, 800], -990).astype(np.int16)
    old, new = (score(*pair(truth, estimate, radius < 15), synthrad=year) for year in (2023, 2025))
    found = old["mae"], old["psnr"], new["psnr"], old["ssim"], new["ms_ssim"]
    assert found == pytest.approx((156.651312, 21.904462, 22.055138, 0.825151, 0.955419), abs=2e-6)


@pytest.mark.parametrize("shape", [(23, 41, 270), (60, 1, 45), (30, 28, 4)])
def test_ssim_is_scikit_images_and_in_plane_for_thin_volumes(shape):
    truth, estimate, mask = random_images(shape)
    x, y = shifted(truth, mask), shifted(estimate, mask)
    if min(shape) >= 7:
        similarity = challenge_ssim_map(x, y)
    else:
        axis = np.argmin(shape)
        similarity = np.stack(list(map(challenge_ssim_map, x.swapaxes(0, axis), y.swapaxes(0, axis))))
        similarity = similarity.swapaxes(0, axis)
    whole = tuple(slice(3, -3) if length >= 7 else slice(None) for length in shape)
    expected = similarity[whole][mask[whole]].mean()
    assert score(*pair(truth, estimate, mask))["ssim"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("shape", [(98, 97, 102), (104, 50, 1)])
def test_ms_ssim_is_that_of_the_padded_pyramid(shape):
    truth, estimate, mask = random_images(shape)
    widths = [(max(97 - length, 0) // 2, max(98 - length, 0) // 2) for length in shape]
    x, y, inside = (
        np.pad(each, widths, "edge") for each in (shifted(truth, mask), shifted(estimate, mask), mask)
    )
    expected, whole, even = 1.0, (slice(3, -3),) * 3, (slice(None, None, 2),) * 3
    for weight in 0.0448, 0.2856, 0.3001, 0.2363, 0.1333:
        expected *= (challenge_ssim_map(x, y).clip(0) ** weight)[whole][inside[whole]].mean()
        x, y = (ndimage.uniform_filter(each, 2, mode="constant")[even] for each in (x, y))
        inside = inside[even]
    assert score(*pair(truth, estimate, mask))["ms_ssim"] == pytest.approx(expected, abs=1e-5)


def test_a_mask_that_misses_the_coarsest_scale_still_has_an_ms_ssim():
    truth, estimate, mask = random_images((20, 20, 1))
    mask[8:13] = False
    assert 0 < score(*pair(truth, estimate, mask))["ms_ssim"] < 1


@given(st.tuples(*[st.integers(2, 12)] * 3), st.integers(0, 99))
def test_voxel_scores_are_the_plain_definitions(shape, seed):
    truth, estimate, mask = random_images(shape, seed)
    truth.flat[:5], mask.flat[:6] = [-200, 200, 900, 4000, -2000], True
    lower, upper = estimate - 300, estimate + 200
    scores = quick_score(*pair(truth, estimate, mask, lower=lower, upper=upper))
    tissues = {
        "": mask,
        "_air": mask & (truth <= -200),
        "_soft": mask & (truth > -200) & (truth <= 200),
        "_bone": mask & (truth > 200),
        "_dense_bone": mask & (truth > 900),
    }
    for suffix, chosen in tissues.items():
        error = (estimate - truth)[chosen].astype(float)
        assert scores["mae" + suffix] == pytest.approx(np.abs(error).mean())
        assert scores["me" + suffix] == pytest.approx(error.mean())
    for name, found in ("_bone", mask & (estimate > 200)), ("_air", mask & (estimate <= -200)):
        true = tissues[name]
        assert scores["dice" + name] == pytest.approx(2 * (true & found).sum() / (true.sum() + found.sum()))
    covered = (lower <= truth) & (truth <= upper)
    assert scores["coverage"] == pytest.approx(covered[mask].mean())
    assert scores["coverage_bone"] == pytest.approx(covered[tissues["_bone"]].mean())
    assert scores["interval_width"] == pytest.approx(500)


def test_crps_is_the_integral_of_the_squared_error_in_the_cdf():
    truth, estimate, sd = (
        np.reshape(each, (3, 1, 1)) for each in ([0.0, 300, -50], [40.0, 0, 0], [100.0, 80, 0])
    )
    hu = np.arange(-1000, 1000, 0.05) + 0.025
    cdf = stats.norm.cdf(hu, estimate, np.maximum(sd, 1e-9))
    expected = ((cdf - (hu > truth)) ** 2).sum(-1).mean() * 0.05
    assert score(*pair(truth, estimate, sd=sd))["crps"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("understated", [1, 2])
def test_the_calibration_curve_shows_an_understated_sd(understated):
    rng = np.random.default_rng(0)
    sd = rng.uniform(10, 400, (300, 300, 1))
    spread = evaluate(*pair(rng.normal(0, sd), 0 * sd, sd=sd / understated)).spread
    expected = 2 * stats.norm.cdf(stats.norm.ppf((1 + LEVELS[1:]) / 2) / understated) - 1
    np.testing.assert_allclose(spread.within.cumsum() / sd.size, expected, atol=0.006)
    used = spread.voxels > 1000
    np.testing.assert_allclose(spread.squares[used] / spread.variances[used], understated**2, rtol=0.08)


def test_path_length_error_of_a_missed_plate_of_bone():
    """A plate of 1000 HU, 2 mm thick, taken for water, is 1 mm of water short."""
    truth = np.zeros((10, 8, 5), np.float32)
    truth[3] = 1000
    scores = score(*pair(truth, 0 * truth, spacing=(2, 3, 7)))
    across = 1 / 2  # Each voxel lies behind the plate for one of two opposed beams.
    along = 0.5 * (8 * 3 / 2) / 10  # A tenth of the voxels lie in it, on average at half its width.
    assert scores["wepl_mae_mm"] == pytest.approx((across + along) / 2)
    assert scores["wepl_me_mm"] == pytest.approx(-scores["wepl_mae_mm"])


def test_errors_along_a_beam_cancel():
    truth = np.zeros((40, 40, 1), np.float32)
    scores = score(*pair(truth, truth - 100 + 300 * (np.indices(truth.shape).sum(0) % 2)))
    assert scores["wepl_mae_mm"] == pytest.approx(0.05) and scores["mae"] == 150


def test_scores_do_not_depend_on_axis_order_or_memory_layout(count_compilations):
    truth, estimate, mask = random_images((20, 17, 9))
    synthetic, patient = pair(truth, estimate, mask, (1, 2, 3), sd=np.abs(estimate))
    affine = patient.affine[:, [2, 0, 1, 3]]
    truth, estimate, mask = (each.transpose(2, 0, 1) for each in (truth, estimate, mask))
    turned = (
        SyntheticCT("patient", affine, np.asfortranarray(estimate), np.abs(estimate)),
        Patient(np.ones((*truth.shape, 1)), affine, ("mr",), truth, np.ascontiguousarray(mask)),
    )
    with count_compilations() as compiled:
        assert score(*turned) == pytest.approx(score(synthetic, patient), rel=1e-5)
    assert not compiled


def test_unknown_ct_is_left_out_like_the_outside_of_the_mask():
    truth, estimate, mask = random_images((30, 30, 1))
    holed = pair(np.where(mask, truth, np.nan), np.where(mask, estimate, np.nan))
    assert quick_score(*holed) == pytest.approx(quick_score(*pair(truth, estimate, mask)))
    assert np.isfinite(list(score(*holed).values())).all()


def test_an_mr_that_is_cut_off_pays_for_the_tissue_that_it_lacks_but_not_for_the_couch():
    truth = np.full((60, 60, 1), -1000, np.float32)
    truth[10:50, 10:50], truth[:, 5:8] = 0, 300
    body, cut = truth == 0, (truth == 0) & (np.arange(60) >= 30)[:, None, None]
    whole, half = (score(*pair(truth, np.where(mask, 0.0, -1000), mask)) for mask in (body, cut))
    assert whole["wepl_mae_mm"] == 0 == half["mae"]
    assert half["wepl_me_mm"] == pytest.approx(-20 / 4, rel=0.03)  # one beam in four misses 20 mm


def test_bone_mass_and_the_mae_below_the_skin():
    body = np.pad(np.ones((40, 40, 1), bool), [(20, 20), (20, 20), (0, 0)])
    truth = np.where(body, 0, -1000).astype(np.float32)
    estimate = np.where(ndimage.binary_erosion(body, np.ones((3, 3, 1))), 0, -1000).astype(np.float32)
    truth[30:34, 30], estimate[40:42, 30] = 1100, 600
    synthetic, patient = pair(truth, estimate, body, (1.5, 1.5, 1.5))
    scores = quick_score(synthetic, replace(patient, mr=body[..., None] * 1.0))
    assert scores["bone_mass"] == 0.25 and scores["mae"] == (156 * 1000 + 5600) / 1600
    assert scores["mae_below_skin"] == pytest.approx(5600 / 38**2, rel=0.06)


def test_the_baselines_are_water_and_each_tissues_mean():
    truth = np.array([-900, -700, -50, 70, 400, 800, 500], np.float32).reshape(7, 1, 1)
    found = baselines(truth, truth != 500)
    assert found["water"].ravel().tolist() == [0] * 6 + [-1000]
    assert found["bulk density"].ravel().tolist() == [-800, -800, 10, 10, 600, 600, -1000]


def test_without_a_mask_the_body_is_scored():
    patient = simulate_patient(0, size=48)
    water = SyntheticCT("water", patient.affine, np.zeros_like(patient.ct))
    unmasked = evaluate(water, replace(patient, mask=None))
    assert (unmasked.voxels & patient.mask).sum() > 0.85 * (unmasked.voxels | patient.mask).sum()


def test_a_perfect_estimate_and_a_missing_tissue():
    truth = random_images((12, 12, 1))[0].clip(-100, 100)
    scores = score(*pair(truth, truth))
    assert (scores["mae"], scores["psnr"], scores["wepl_mae_mm"]) == (0, math.inf, 0)
    assert (scores["ssim"], scores["ms_ssim"]) == pytest.approx((1, 1))
    assert math.isnan(scores["mae_bone"]) and math.isnan(scores["dice_bone"]) and "crps" not in scores
    means, sds = summarise([scores, {"mae": 4.0, "mae_bone": 7.0}])
    assert (means["mae"], sds["mae"], means["mae_bone"]) == (2, pytest.approx(8**0.5), 7)


def test_what_cannot_be_scored_is_refused():
    truth, estimate, mask = random_images((8, 8, 8))
    synthetic, patient = pair(truth, estimate, mask)
    for arguments, cause in [
        ((synthetic, replace(patient, ct=None)), "no CT"),
        ((replace(synthetic, estimate=estimate[1:]), patient), "grid"),
        ((replace(synthetic, affine=np.diag([-1.0, 1, 1, 1])), patient), "grid"),
        ((replace(synthetic, estimate=estimate * np.nan), patient), "not finite"),
        (pair(truth, estimate, mask & False), "no voxel"),
    ]:
        with pytest.raises(InputError, match=cause):
            score(*arguments)


def test_invented_bone_lost_bone_and_stripes_whatever_the_axes():
    truth = np.zeros((60, 40, 20), np.float32)
    truth[5:10, 5:15, 2:8] = truth[45:50, 5:9, 2:7] = 800
    estimate = np.zeros_like(truth)
    estimate[9:14, 5:15, 2:8] = 800  # out of place, which is neither
    striped = estimate + 5 * (-1) ** np.arange(20)
    estimate[25:28, 30:35, 10:14] = 500
    scores = score(*pair(truth, estimate, spacing=(1, 1, 2)))
    assert (scores["invented_bone_ml"], scores["lost_bone_ml"]) == pytest.approx((0.12, 0.2))
    synthetic, patient = pair(truth.T, striped.T)
    affine = np.diag([1.0, 1, 2, 1])[:, [2, 1, 0, 3]]
    assert score(replace(synthetic, affine=affine), replace(patient, affine=affine))["stripes"] == 20
