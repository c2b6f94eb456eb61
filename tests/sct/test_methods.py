"""Every method, from a simulated cohort to a prediction, through a model file."""

import dataclasses
import functools
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from jaxsct import FlagWarning, InputError
from jaxsct.core.tracing import NETWORK_OPTIONS
from jaxsct.io import read_model, write_model
from jaxsct.io.models import CheckpointFile
from jaxsct.mixtures.predictive import Normal, Predictive
from jaxsct.sct import METHODS, Method, Patient, Settings, cross_validate, quick_score, simulate_cohort, train
from jaxsct.sct.prediction.intervals import sd_factor

*TRAINING, NEW = simulate_cohort(4, size=32, seed=3)


@pytest.fixture(autouse=True)
def _small_network(monkeypatch):
    """The manual trains it at its full size. Here it runs for so long that optimising its code pays."""
    monkeypatch.setitem(NETWORK_OPTIONS, "xla_backend_optimization_level", 1)
    monkeypatch.setattr("jaxsct.sct.network.unet._WIDTHS", (16, 24, 32))


def settings_for(method):
    return Settings(
        method, classes=6, bone_classes=6, voxels=12_000, max_steps=64, rounds=4, align_training=False
    )


@functools.cache
def fitted(method):
    return train(TRAINING, settings_for(method))


def stored_otherwise(patient, gain=1.0):
    """The same head, with its axes in another order, two of them reversed, and its channels too."""
    to_old = np.array([[0, -1, 0, 31], [0, 0, 1, 0], [-1, 0, 0, 31], [0, 0, 0, 1]])
    mr = turned(patient.mr)[..., ::-1] * gain
    return Patient(mr, patient.affine @ to_old, patient.channels[::-1], mask=turned(patient.mask))


def turned(volume):
    return np.moveaxis(volume, 2, 0)[::-1, ::-1]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_learns_and_keeps_in_a_file(method, tmp_path):
    synthetic = fitted(method).predict(NEW, probabilities=True)
    scores = quick_score(synthetic, NEW)
    assert scores["mae"] < 0.75 * np.abs(NEW.ct[NEW.mask]).mean()  # the error of water everywhere
    assert 0.8 < scores["coverage"] < 0.97
    assert (synthetic.lower <= synthetic.estimate).all() and (synthetic.estimate <= synthetic.upper).all()
    assert (synthetic.estimate[~NEW.mask] == -1000).all() and (synthetic.sd[NEW.mask] > 0).all()
    np.testing.assert_allclose(synthetic.probabilities.sum(-1), 1, atol=1e-3)

    write_model(tmp_path / "model", fitted(method))
    assert b"simulated" not in (tmp_path / "model").read_bytes()  # the patients' names
    again = read_model(tmp_path / "model").predict(stored_otherwise(NEW, gain=1024), probabilities=True)
    for name in "estimate", "sd", "lower", "upper":
        np.testing.assert_allclose(getattr(again, name), turned(getattr(synthetic, name)), atol=0.01)


def test_the_maps_summarise_the_predictive_distribution():
    distribution, voxels = fitted("gmm").predictive(NEW)
    mean, median = (fitted("gmm").predict(NEW, estimate=each) for each in ("mean", "median"))
    same = np.isclose(mean.estimate[*voxels], np.clip(distribution.mean(), -1024, 3071), atol=0.01)
    assert same.mean() > 0.995 and (mean.estimate[*voxels][~same] == -1000).all()  # open air
    scales = sd_factor(distribution.mean(), fitted("gmm").sd_scales)
    np.testing.assert_allclose(mean.sd[*voxels], distribution.sd() * scales, atol=0.05)
    np.testing.assert_allclose(
        np.median(np.abs(distribution.cdf(median.estimate[*voxels]) - 0.5)), 0, atol=1e-3
    )


@pytest.mark.parametrize("method", ["gmm", "gated"])
def test_a_mask_only_chooses_voxels(method):
    masked = fitted(method).predict(NEW).estimate
    alone = fitted(method).predict(dataclasses.replace(NEW, mask=None, ct=None)).estimate
    assert np.mean(np.abs(alone - masked)[NEW.mask] < 0.01) > 0.98


@pytest.mark.parametrize("method", ["gmm", "gated"])
def test_patients_of_any_size_share_compiled_code(method, count_compilations):
    fitted(method).predict(NEW)
    with count_compilations() as compiled:
        for cut in range(1, 9):
            fitted(method).predict(dataclasses.replace(NEW, mr=NEW.mr[:, :, cut:], mask=None, ct=None))
    assert len(compiled) <= 1


def test_apply_gives_what_predict_does_for_patients_of_any_shape_and_axes():
    model = fitted("gated")
    mr = NEW.mr[3:, :, :27].copy()
    mr[12:14] *= 0.12
    cut = dataclasses.replace(NEW, mr=mr, mask=NEW.mask[3:, :, :27], ct=None)
    batch = model.inputs([stored_otherwise(NEW), cut])
    maps = jax.jit(jax.vmap(model.apply))(batch)
    assert maps.mean.shape == maps.sd.shape == batch.mask.shape == batch.mr.shape[:4]
    for index, patient in enumerate([stored_otherwise(NEW), cut]):
        synthetic, own = model.predict(patient), tuple(map(slice, patient.mask.shape))
        np.testing.assert_allclose(maps.mean[index][own], synthetic.estimate, atol=0.1)
        np.testing.assert_allclose(maps.sd[index][own], synthetic.sd, atol=0.1)
        untraced = model.apply(jax.tree.map(lambda leaf, index=index: leaf[index], batch), ["interval"])
        np.testing.assert_array_equal(untraced.upper[own], synthetic.upper)
    assert (np.asarray(maps.mean)[~batch.mask] == -1000).all()
    with pytest.raises(InputError, match="cannot trace"):
        fitted("gmm").inputs([NEW])


@pytest.mark.long
def test_the_gradient_of_apply_is_that_of_finite_differences():
    model, small = fitted("gated"), np.s_[:, :, 14:18]
    batch = model.inputs([dataclasses.replace(NEW, mr=NEW.mr[small], mask=NEW.mask[small], ct=None)])
    patient = jax.tree.map(lambda leaf: leaf[0], batch)

    def mean_sd(mr):
        return model.apply(dataclasses.replace(patient, mr=mr)).sd.mean()

    total = jax.jit(jax.value_and_grad(mean_sd))
    direction = patient.mr * np.arange(4, dtype=np.float32)
    above, below = (total(patient.mr + step * direction)[0] for step in (1e-3, -1e-3))
    assert np.vdot(total(patient.mr)[1], direction) == pytest.approx(float(above - below) / 2e-3, rel=0.03)
    _, slope = jax.jit(lambda mr: jax.jvp(mean_sd, (mr,), (direction,)))(patient.mr)
    assert slope == pytest.approx(float(above - below) / 2e-3, rel=0.03)


def test_slices_are_predicted_alike_in_any_company_and_frame(monkeypatch):
    region, whole = NEW.mask & (np.arange(32) % 5 == 2), fitted("gated").predict(NEW).sd
    monkeypatch.setattr("jaxsct.sct.network.prediction._CELLS_A_COMPILATION", 0)
    few = fitted("gated").predict(dataclasses.replace(NEW, mask=region)).sd
    np.testing.assert_allclose(few[region], whole[region], atol=0.05)


def test_a_model_adapts_to_another_scanner_and_still_knows_its_first_patients():
    def other_scanner(patient):
        return dataclasses.replace(patient, mr=patient.mr[..., [1, 0, 3, 2]])

    first, new, found = fitted("gated"), other_scanner(NEW), []
    settings = dataclasses.replace(settings_for("gated"), classes=24, align_training=True)
    adapted = train([*map(other_scanner, TRAINING[:2])], settings, start=first, on_alignment=found.extend)
    before, after = (quick_score(model.predict(new), new) for model in (first, adapted))
    assert after["mae"] < 0.8 * before["mae"] and 0.8 < after["coverage"] < 0.98
    assert len(found) == 2 and adapted.settings.classes == 6 and adapted.was_trained_on(TRAINING[2])
    assert adapted.was_trained_on(other_scanner(TRAINING[0])) and adapted.record.parent
    assert set(adapted.record.digests).isdisjoint(first.record.digests)
    with pytest.warns(FlagWarning, match=f"{new.name}: .*Check the names of the files"):
        assert len(adapted.predict(new).flags) < len(first.predict(new).flags)
    with warnings.catch_warnings(action="error", category=FlagWarning):
        assert first.predict(new, warn=False).flags
    with pytest.raises(InputError, match="cannot be adapted"):
        train(TRAINING, settings, start=fitted("gmm"))


class Window(eqx.Module):
    """A user's gate: one convolution."""

    layer: eqx.nn.Conv2d

    def __init__(self, features, key):
        self.layer = eqx.nn.Conv2d(features, 8, 3, padding=1, key=key)

    def __call__(self, image, inside):
        return jax.nn.relu(self.layer(image.T).T) * inside


def test_a_users_gate_is_trained_and_keeps_in_a_file(tmp_path):
    model = train(TRAINING, settings_for("gated"), gate=Window)
    assert quick_score(model.predict(NEW), NEW)["mae"] < 0.75 * np.abs(NEW.ct[NEW.mask]).mean()
    begun = Window(20, jax.random.key(0)).layer.weight
    assert np.abs(model.estimator.network.trunk.layer.weight - begun).mean() > 0.005
    write_model(tmp_path / "model", model)
    again = read_model(tmp_path / "model", Window, eqx.nn.Conv2d)
    np.testing.assert_array_equal(again.predict(NEW).upper, model.predict(NEW).upper)


class Level(Method):
    """A user's method, which predicts the mean of all the CT that it is given."""

    hu: np.ndarray

    name = "level"
    tolerates = {"noise": 90.0}  # noqa: RUF012

    @classmethod
    def train(cls, cohort):
        fitted = cls(np.array([[cohort.rows()[:, 0].mean()]], np.float32))
        return fitted, cohort.calibrate(fitted)

    def regress(self, features):
        ones = jnp.ones((1, len(features)))
        return Predictive(ones, Normal(self.hu * ones, 300 * ones))


@pytest.mark.parametrize("noise_hu", [100, 600])
def test_the_sd_is_brought_to_the_size_of_the_errors(noise_hu):
    cts = np.random.default_rng(0).normal(1200, noise_hu, (20, *NEW.ct.shape))
    model = train([dataclasses.replace(NEW, ct=ct) for ct in cts], Settings(Level, align_training=False))
    assert np.median(model.predict(NEW).sd[NEW.mask]) == pytest.approx(noise_hu, rel=0.07)


def test_a_method_is_given_no_voxel_of_the_patients_left_out():
    cohort = [dataclasses.replace(NEW, ct=np.full_like(NEW.ct, hu)) for hu in (0, 100, 500)]
    comparison = cross_validate(cohort, [Settings(Level, voxels=3000)])
    np.testing.assert_allclose([model.estimator.hu.item() for model in comparison.models[0]], [300, 250, 50])
    np.testing.assert_allclose(comparison.values(0), [300, 150, 450], rtol=0.03)
    assert comparison.refitted.settings.summary()["method"] == "level"


def test_a_users_model_opens_only_with_its_class(tmp_path):
    write_model(tmp_path / "model", model := train(TRAINING, Settings(Level)))
    with pytest.raises(InputError, match="needs your Level"):
        read_model(tmp_path / "model")
    again = read_model(tmp_path / "model", Level)
    assert again.settings == model.settings and set(dict(again.guard.limits)["noise"]) == {90}
    np.testing.assert_array_equal(again.predict(NEW).upper, model.predict(NEW).upper)


def test_a_left_out_patients_ct_changes_nothing_in_their_fold():
    def predictions(cohort):
        comparison = cross_validate(cohort, [settings_for("gmm")], folds=2, refit=False)
        return [comparison.predict(0, index, cohort[index]) for index in (0, 1)]

    altered = dataclasses.replace(TRAINING[0], ct=np.roll(TRAINING[0].ct, 3, axis=0) + 100)
    (own, other), (own_after, other_after) = map(predictions, (TRAINING[:2], [altered, TRAINING[1]]))
    for name in "estimate", "sd", "lower", "upper":
        np.testing.assert_array_equal(getattr(own, name), getattr(own_after, name))
    assert np.abs(other.estimate - other_after.estimate).max() > 100


def test_an_interrupted_fit_resumes_to_the_same_model_with_its_cohort_on_disk(tmp_path):
    def interrupt(stage, done, total):
        if stage == "Training" and done:
            raise KeyboardInterrupt

    settings, checkpoint, seen = settings_for("gated"), CheckpointFile(tmp_path / "checkpoint"), []
    with pytest.raises(KeyboardInterrupt):
        train(TRAINING, settings, progress=interrupt, checkpoint=checkpoint)
    resumed = train(
        TRAINING, settings, progress=lambda *report: seen.append(report), checkpoint=checkpoint, cache_bytes=0
    )
    assert ("Training", 20, 64) in seen and ("Training", 0, 64) not in seen
    np.testing.assert_array_equal(resumed.predict(NEW).upper, fitted("gated").predict(NEW).upper)

    with pytest.warns(UserWarning, match="another fit"):
        train(TRAINING, settings_for("gmm"), checkpoint=checkpoint)


def test_a_large_sample_is_first_fitted_roughly_and_resumes_after_that(tmp_path, monkeypatch):
    def interrupt(stage, done, total):
        if stage == "Fitting" and done:
            raise KeyboardInterrupt

    direct = quick_score(fitted("gmm").predict(NEW), NEW)["mae"]
    monkeypatch.setattr("jaxsct.sct.methods.em._SUBSAMPLE_VOXELS", 4000)
    settings, checkpoint, seen = settings_for("gmm"), CheckpointFile(tmp_path / "checkpoint", 0), []
    whole = train(TRAINING, settings, progress=lambda *report: seen.append(report)).predict(NEW)
    steps = {stage: done for stage, done, _ in seen}
    assert steps["Fitting"] < steps["Fitting roughly"]
    assert quick_score(whole, NEW)["mae"] < 1.1 * direct

    with pytest.raises(KeyboardInterrupt):
        train(TRAINING, settings, progress=interrupt, checkpoint=checkpoint)
    resumed = train(TRAINING, settings, checkpoint=checkpoint).predict(NEW)
    np.testing.assert_array_equal(resumed.estimate, whole.estimate)


def test_a_constant_and_a_repeated_channel_give_a_finite_fit():
    def spoiled(patient):
        mr = patient.mr.copy()
        mr[..., 2], mr[..., 3] = mr[..., 0], 7
        return dataclasses.replace(patient, mr=mr)

    model = train([spoiled(patient) for patient in TRAINING], settings_for("gmm"))
    assert quick_score(model.predict(spoiled(NEW)), NEW)["mae"] < np.abs(NEW.ct[NEW.mask]).mean()


def test_a_patient_without_a_mask_gets_the_margin_of_air_that_the_training_masks_had():
    def margin(mask):
        patient = dataclasses.replace(NEW, affine=np.diag([2.0, 2, 2, 1]), mask=mask)
        return train([patient], Settings(Level, voxels=3000, align_training=False)).margin_mm

    assert margin(np.ones_like(NEW.mask)) == 10 and margin(ndimage.binary_erosion(NEW.ct > -500)) < 3


def test_a_missing_channel_is_named():
    patient = Patient(NEW.mr[..., :3], NEW.affine, NEW.channels[:3], name="P7")
    with pytest.raises(InputError, match=f"P7 lacks the channel {NEW.channels[3]}"):
        fitted("gmm").predict(patient)
