"""`jaxsct reconstruct` on simulated scans of an odd, oblong image. They share shapes, and so programs."""

import re

import nibabel
import numpy as np
import pytest
from PIL import Image

from jaxsct import inverse as inv
from jaxsct.io.formats.arrays import read_array, write_array

SHAPE = (31, 36)
RANDOM = np.random.default_rng(0)
TRUTH = np.zeros(SHAPE, complex)
TRUTH[5:26, 7:28], TRUTH[8:13, 10:20], TRUTH[18:22, 20:25] = 1, 0.4, 2 * np.exp(0.5j)
MAPS = np.moveaxis(inv.coil_maps(SHAPE, 4), 0, -1)[:, :, None]
MASK = inv.variable_density_mask(SHAPE, 2.5, centre=14)[..., None, None]


def transform(images):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, (0, 1)), axes=(0, 1), norm="ortho"), (0, 1))


def noisy(values):
    return values + 0.02 * (RANDOM.normal(size=values.shape) + 1j * RANDOM.normal(size=values.shape))


def error(image, truth=TRUTH):
    return np.linalg.norm(image.squeeze() - truth) / np.linalg.norm(truth)


KSPACE = (MASK * noisy(transform(MAPS * TRUTH[..., None, None]))).astype(np.complex64)


@pytest.fixture
def reconstruct(cli, tmp_path):
    """Saves the arrays, runs the command on them, and gives the run and the image."""

    def run(kspace=KSPACE, *options, out="out.npy", suffix=".npy", **files):
        arguments = []
        for name, array in ({"kspace": kspace, "maps": MAPS} | files).items():
            if array is not None:
                write_array(path := tmp_path / f"{name}{suffix}", array)
                arguments += [path] if name == "kspace" else [f"--{name}", path]
        done = cli("reconstruct", *arguments, "--out", tmp_path / out, "--overwrite", *options)
        readable = done.status == 0 and out.endswith((".npy", ".cfl"))
        return done, np.array(read_array(tmp_path / out)) if readable else None

    return run


def test_the_defaults_recover_the_complex_image_in_place(reconstruct):
    done, image = reconstruct(suffix=".cfl", out="out.cfl")
    assert (done.err, image.shape) == ("", SHAPE)
    assert "(chosen)" in done.out
    assert error(image) < 0.03


def test_the_chosen_weight_is_about_the_best():
    problem = inv.mri_problem(*(np.moveaxis(array[:, :, 0], -1, 0) for array in (KSPACE, MAPS)))
    errors = [error(inv.restore(problem, weight=weight).image) for weight in np.geomspace(1e-4, 0.1, 14)]
    assert error(inv.restore(problem).image) < min(errors) * 10 ** (1 / 20) < max(errors) / 3


def test_without_maps_the_magnitude_is_right(reconstruct):
    assert error(np.abs(reconstruct(maps=None)[1]), np.abs(TRUTH)) < 0.05


@pytest.mark.parametrize("factor", [np.float32(1e-9), np.float32(1e9), np.float64(1)])
def test_scale_and_precision_change_nothing(reconstruct, factor):
    np.testing.assert_allclose(reconstruct(KSPACE * factor)[1] / factor, reconstruct()[1], atol=2e-3)


@pytest.mark.parametrize("centring", ["uncentred", "fft"])
def test_uncentred_k_space_is_noticed_and_has_a_switch(reconstruct, centring):
    kspace = np.fft.ifftshift(KSPACE, (0, 1))
    if centring == "fft":
        images = np.fft.fftshift(np.fft.ifft2(kspace, axes=(0, 1), norm="ortho"), (0, 1))
        kspace = np.fft.fft2(images, axes=(0, 1)) * (kspace != 0)
    assert "energy in the corners" in reconstruct(kspace)[0].err
    done, image = reconstruct(kspace, "--centring", centring)
    assert done.err == ""
    np.testing.assert_allclose(image, reconstruct()[1], atol=2e-3)


def test_frames_keep_their_dimensions_and_units(reconstruct, tmp_path):
    factors = np.array([[1, 2j], [0, -3]]).reshape(2, 1, 2)
    series = KSPACE[..., None, None, None] * factors
    image = reconstruct(series, suffix=".cfl", out="out.cfl")[1]
    np.testing.assert_allclose(image, reconstruct()[1][..., None, None, None, None] * factors, atol=0.02)
    reconstruct(series, out="out.nii.gz")
    volumes = nibabel.load(tmp_path / "out.nii.gz").get_fdata()
    np.testing.assert_allclose(volumes, np.abs(image).reshape((*SHAPE, 1, 4), order="F"), atol=1e-4)
    reconstruct(series, out="out.png")
    sheet = np.asarray(Image.open(tmp_path / "out.png"))
    assert sheet.shape == (62, 72)
    assert error(sheet[31:, 36:] / 255, np.abs(TRUTH) / 2) < 0.08


def test_stopping_short_is_said(reconstruct):
    assert "stopped at --max-steps 200" in reconstruct(KSPACE, "--tol", 0, "--weight", 0.01)[0].err


def test_a_trajectory_gives_the_same_image_in_every_unit(reconstruct):
    points = np.moveaxis(inv.radial_trajectory(30, 24), -1, 0) * np.reshape([1, 1.2], (2, 1, 1))
    pixels = (np.indices(SHAPE).reshape(2, -1).T - np.floor_divide(SHAPE, 2)) / SHAPE
    waves = np.exp(-2j * np.pi * np.tensordot(points, pixels, (0, 1))) / TRUTH.size**0.5
    samples = noisy(waves @ (MAPS * TRUTH[..., None, None]).reshape(-1, 4))[None]
    done, image = reconstruct(samples, trajectory=points)
    assert error(image) < 0.05
    weight = re.search(r"weight (\S+)", done.out)[1]
    for units, width in (("pixel", 1), ("radians", 2 * np.pi)):
        scaled = points * width / np.reshape(SHAPE, (2, 1, 1))
        np.testing.assert_allclose(
            reconstruct(samples, "--units", units, "--weight", weight, trajectory=scaled)[1], image, atol=5e-3
        )
        assert "state its unit" in reconstruct(samples, trajectory=scaled)[0].err
    assert "more than one sample beyond" in reconstruct(samples, trajectory=points * 1.15)[0].err


@pytest.mark.parametrize(
    ("kspace", "options", "files", "message"),
    [
        (KSPACE * np.nan, [], {}, "kspace.npy holds NaN"),
        (KSPACE * 0, [], {}, "only zeros"),
        (KSPACE.real, [], {}, "k-space is complex"),
        (KSPACE, [], {"maps": MAPS[1:]}, "maps.npy is 30 x 36 x 1 x 4"),
        (KSPACE, [], {"maps": MAPS * np.nan}, "maps hold NaN"),
        (KSPACE * (np.arange(36) % 2 == 0)[:, None, None], [], {"maps": None}, "give the maps"),
        (KSPACE, [], {"trajectory": np.ones((3, 5, 5))}, "1 x samples x readouts x coils"),
        (KSPACE, ["--size", 32], {}, "go with a --trajectory"),
        (KSPACE, ["--size", "3.5"], {}, "whole numbers"),
        (KSPACE, ["--weight", "nan"], {}, "--weight must lie in (0, inf)"),
        (KSPACE, ["--transform", "wavelet", "--wavelet", "db0"], {}, "not an orthogonal wavelet"),
        (KSPACE, [], {"out": "out.jpg"}, "must end in one of"),
        (KSPACE, [], {"out": "maps.npy"}, "is an input"),
    ],
)
def test_bad_input_is_refused_in_one_line(reconstruct, tmp_path, kspace, options, files, message):
    done, _ = reconstruct(kspace, *options, **files)
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert message in done.err
    assert not list(tmp_path.glob("out*"))


def test_a_real_brain_slice_is_as_good_as_barts(cli, data_dir, tmp_path):
    """BART's total variation, with its own maps and a tuned weight, gives 0.0753 by `bart nrmse -s`."""
    folder = data_dir / "recon" / "brain8"
    assert cli("reconstruct", folder / "und2x2.cfl", "--out", tmp_path / "out.cfl").status == 0
    coils = np.fft.fftshift(
        np.fft.ifft2(read_array(folder / "full.cfl")[0], axes=(0, 1), norm="ortho"), (0, 1)
    )
    ours, reference = np.abs(read_array(tmp_path / "out.cfl")), np.linalg.norm(coils, axis=-1)
    assert error(ours * np.vdot(reference, reference) / np.vdot(reference, ours), reference) < 0.0753
