"""Where every pixel is measured, a Gaussian prior of weight 3 quarters it and halves the noise."""

import numpy as np
import pytest
import scipy.ndimage

from examples import _imaging as scenes
from jaxsct.inverse import disk_psf

PRIOR = "--prior", "gaussian", "--transform", "identity", "--weight", 3, "--noise-sd", 8


@pytest.mark.parametrize("command", ["deconvolve", "reconstruct"])
def test_mean_and_sd_are_in_the_images_units(command, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = 200 + 20 * np.random.default_rng(0).normal(size=(8, 8))
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image), norm="ortho"))
    np.save("data.npy", image if command == "deconvolve" else kspace)
    np.save("psf.npy", np.pad([[1.0]], 1))
    blur = ("--psf", "psf.npy") * (command == "deconvolve")
    run = cli(command, "data.npy", *blur, *PRIOR, "--estimate", "mean", "--sd", "sd.npy", "--out", "mean.npy")
    assert run.status == 0 and "independent samples" in run.out, run.err
    errors = np.abs(np.load("mean.npy").squeeze() - image / 4)
    assert 0.01 < errors.mean() < 0.3
    assert np.abs(np.load("sd.npy")).mean() == pytest.approx(4, rel=0.03)


@pytest.mark.long
def test_the_sd_is_that_of_the_image_beside_it_and_a_short_run_is_flagged(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = scenes.vessels(48)
    np.save("data.npy", scenes.noisy(scipy.ndimage.convolve(truth, disk_psf(5)), truth, 25))
    given = "deconvolve", "data.npy", "--psf", "disk:5", "--nonnegative"
    for estimate in "map", "mean":
        run = cli(*given, "--estimate", estimate, "--sd", f"{estimate}-sd.npy", "--out", f"{estimate}.npy")
        assert run.status == 0 and "fitted to the data" in run.out, run.err
    best, mean, best_sd, sd = (np.load(f"{name}.npy") for name in ("map", "mean", "map-sd", "mean-sd"))
    assert mean.min() >= 0
    np.testing.assert_allclose(best_sd, np.hypot(sd, best - mean), atol=1e-5)
    run = cli(*given, "--samples", 10, "--sd", "short-sd.npy", "--out", "short.npy")
    assert run.status == 3 and "has not mixed" in run.err


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--sd", "a.npy"), "both name"), (("--estimate", "mean", "--prior", "spike-slab"), "a density")],
)
def test_refusals_come_before_any_reading(cli, options, message):
    run = cli("reconstruct", "absent.npy", "--out", "a.npy", *options)
    assert run.status == 1 and message in run.err
