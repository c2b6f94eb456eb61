import jax
import numpy as np
import pytest
from scipy import special

from jaxsct.io import read_prediction, write_prediction
from jaxsct.mixtures.predictive import Normal, Predictive
from jaxsct.sct import Patient, Settings, SyntheticCT, score, train
from jaxsct.sct.correlation import Correlation, lag_sums
from jaxsct.sct.physics.beam_range import Rays
from jaxsct.sct.prediction.sampling import Sampler, tabulate
from jaxsct.sct.training.coherence import Coherence, fit_correlation
from jaxsct.volumes.grids import Grid

GRID = Grid((56, 56, 12), np.diag([2, 2, 3, 1.0]))
BODY = np.pad(np.ones((50, 50, 12), bool), [(2, 4), (3, 3), (0, 0)])
CORRELATION = Correlation((0.2, 0, 0.4, 0.3, 0.1, 0, 0))


def sampler(shares, means, sds, correlation=CORRELATION):
    shares, means, sds = (np.array(each, np.float32)[:, None] for each in (shares, means, sds))
    row = tabulate(Predictive(shares, Normal(means, sds)))
    return Sampler.of(np.repeat(row, BODY.sum(), 0), np.array(np.nonzero(BODY)), GRID, correlation)


def draw(made):
    return np.asarray(jax.vmap(made)(jax.random.split(jax.random.key(0), 40)))


@pytest.fixture(scope="module")
def normal():
    return draw(sampler([0.5, 0.5], [700, 700], [150, 150]))


def test_voxels_follow_a_distribution_of_two_peaks_and_the_outside_is_air():
    samples = draw(sampler([0.3, 0.7], [-980, 700], [12, 200]))
    assert (samples[:, ~BODY] == -1000).all()

    def cdf(hu):
        return 0.3 * special.ndtr((hu + 980) / 12) + 0.7 * special.ndtr((hu - 700) / 200)

    levels = np.array([-1000, -980, -900, 0, 400, 700, 1000])
    shares = np.array([np.mean(samples[:, BODY] < hu) for hu in levels])
    # The table is straight between its knots, which moves a narrow peak by a few HU.
    assert (cdf(levels - 3) - 0.01 < shares).all() and (shares < cdf(levels + 3) + 0.01).all()


def test_the_correlation_that_was_sampled_is_fitted_back(normal):
    sums = [lag_sums(np.where(BODY, (each - 700) / 150, np.nan), GRID.spacing) for each in normal]
    fitted = Correlation.fit(np.concatenate(sums))
    distances = np.array([2, 4, 8, 16, 32])
    assert fitted(distances) == pytest.approx(CORRELATION(distances), abs=0.03)
    along_z = np.corrcoef(normal[:, 5:50, 5:50, :-1].ravel(), normal[:, 5:50, 5:50, 1:].ravel())[0, 1]
    assert along_z == pytest.approx(
        0.4 * np.exp(-1 / 2) + 0.3 * np.exp(-1 / 8) + 0.1 * np.exp(-1 / 32), abs=0.02
    )


def test_training_measures_the_correlation_of_its_errors(normal):
    """The MR shows only the body, so all of the CT's variation is error."""
    mr = BODY[..., None] * np.random.default_rng(0).normal(100, 3, (*BODY.shape, 1)).astype(np.float32)
    cohort = [Patient(mr + index, GRID.affine, ("mr",), ct, BODY) for index, ct in enumerate(normal[:8])]
    model = train(cohort, Settings("gmm", classes=1, features="raw", voxels=2**16, align_training=False))
    distances = np.array([2, 4, 8, 16])
    assert model.correlation(distances) == pytest.approx(CORRELATION(distances), abs=0.04)


def test_both_bands_on_range_hold_nine_rays_in_ten(normal):
    mean, sd = np.where(BODY, 700.0, -1000), np.where(BODY, 150.0, 0)
    synthetic = SyntheticCT("a", GRID.affine, mean, sd, correlation=CORRELATION, samples=normal[8:])
    found = [
        score(synthetic, Patient(BODY[..., None] * 1.0, GRID.affine, ("mr",), ct, BODY)) for ct in normal[:8]
    ]
    for name in "range", "sampled_range":
        assert np.mean([each[f"{name}_coverage"] for each in found]) == pytest.approx(0.9, abs=0.035)
    assert found[0]["range_width_mm"] == pytest.approx(found[0]["sampled_range_width_mm"], rel=0.12)


@pytest.mark.parametrize("predicted_sd", [100, 200])
def test_calibration_mends_the_bands_of_a_model_whose_sd_is_wrong(normal, predicted_sd, tmp_path):
    mean, sd = np.where(BODY, 700.0, -1000), np.where(BODY, predicted_sd, 0.0)
    scores = np.where(BODY, (normal - 700) / predicted_sd, np.nan)
    seen = [Coherence.of(scores[index], normal[index], mean, sd, GRID.spacing) for index in range(12)]
    correlation = fit_correlation([Coherence(*map(np.concatenate, zip(*seen, strict=True)))])
    assert correlation.band_scale == pytest.approx(150 / predicted_sd, rel=0.12)
    drawn = draw(sampler([0.5, 0.5], [700, 700], [predicted_sd] * 2, correlation))
    assert drawn[:, BODY].std() == pytest.approx(max(predicted_sd, 150), rel=0.04)

    patients = [Patient(BODY[..., None] * 1.0, GRID.affine, ("mr",), ct, BODY, "a") for ct in normal[12:18]]
    path = write_prediction(tmp_path, SyntheticCT("a", GRID.affine, mean, sd, correlation=correlation))
    stored = read_prediction(path, patients[0])
    covered = [score(stored, each)["range_coverage"] for each in patients]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("axes", [np.eye(3), [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]])
def test_rays_enter_from_their_gantry_angle_however_the_volume_is_stored(axes):
    affine = np.eye(4)
    affine[:3, :3] = np.array(axes) * [2, 2, 3]
    rays = Rays.into(BODY, affine)
    assert rays.lengths(np.zeros(BODY.shape)) == pytest.approx(80)
    for angle, towards in {0: [0, -78, 0], 90: [78, 0, 0], 180: [0, 78, 0]}.items():
        voxels = rays.voxels[:, rays.angles == angle]
        assert affine[:3, :3] @ (voxels[..., -1] - voxels[..., 0]).mean(1) == pytest.approx(towards, abs=0.1)
