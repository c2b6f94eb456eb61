import nibabel
import numpy as np
import pytest
import scipy.ndimage
import tifffile
from PIL import Image

from jaxsct import inverse as inv

RANDOM = np.random.default_rng(0)
# The scene goes on beyond the frame, as a real one does, and the blur is lopsided, so that a flip shows.
SCENE = np.kron(RANDOM.uniform(0.2, 0.8, (6, 7)), np.ones((8, 8)))
PSF = np.array(
    [[0, 0, 0, 1, 2], [0, 1, 2, 2, 1], [2, 2, 2, 0, 0], [2, 1, 0, 0, 0], [3, 0, 0, 0, 0]], np.uint8
)
TRUTH = SCENE[5:42, 5:50]
BLURRED = scipy.ndimage.convolve(SCENE, PSF / PSF.sum())[5:42, 5:50] + 0.003 * RANDOM.normal(size=TRUTH.shape)


def gain_db(image):
    return 20 * np.log10(np.linalg.norm(BLURRED - TRUTH) / np.linalg.norm(image - TRUTH))


@pytest.fixture
def psf(tmp_path):
    Image.fromarray(PSF).save(tmp_path / "psf.png")
    return tmp_path / "psf.png"


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_is_sharpened_up_to_its_edges_at_its_own_depth(cli, tmp_path, psf, dtype):
    white = np.iinfo(dtype).max
    Image.fromarray(np.round(BLURRED * white).astype(dtype)).save(tmp_path / "Blür 1.PNG")
    done = cli("deconvolve", tmp_path / "Blür 1.PNG", "--psf", psf, "--out", tmp_path / "sharp.png")
    sharp = np.asarray(Image.open(tmp_path / "sharp.png"))
    assert (done.err, sharp.dtype) == ("", dtype)
    assert gain_db(sharp / white) > 15


def test_each_plane_of_a_stack_keeps_its_units(cli, tmp_path, psf):
    factors = np.float32([1e-9, 1e9]).reshape(2, 1, 1)
    tifffile.imwrite(tmp_path / "stack.tif", np.float32(BLURRED) * factors)
    cli("deconvolve", tmp_path / "stack.tif", "--psf", psf, "--out", tmp_path / "sharp.tif")
    dim, bright = tifffile.imread(tmp_path / "sharp.tif") / factors
    np.testing.assert_allclose(dim, bright, atol=1e-3)
    assert gain_db(dim) > 15


def test_a_colour_array_is_sharpened_colour_by_colour(cli, tmp_path, psf):
    np.save(tmp_path / "in.npy", BLURRED[..., None] * [1, 2, 3])
    cli("deconvolve", tmp_path / "in.npy", "--psf", psf, "--out", tmp_path / "out.npy")
    assert gain_db(np.load(tmp_path / "out.npy")[..., 1] / 2) > 15


@pytest.mark.parametrize("diameter", [4, 7])
def test_a_disk_is_centred_on_its_origin(diameter):
    disk = inv.disk_psf(diameter)
    assert scipy.ndimage.center_of_mass(disk) == pytest.approx(np.floor_divide(disk.shape, 2))
    assert np.count_nonzero(disk) == pytest.approx(np.pi * diameter**2 / 4, rel=0.05)


def test_a_nifti_keeps_its_grid_and_type(cli, tmp_path, psf):
    affine = np.diag([-2.0, 1.5, 3, 1])
    nibabel.Nifti1Image(np.int16(BLURRED[..., None] * 3000), affine).to_filename(tmp_path / "in.nii.gz")
    cli("deconvolve", tmp_path / "in.nii.gz", "--psf", psf, "--out", tmp_path / "out.nii.gz")
    sharp = nibabel.load(tmp_path / "out.nii.gz")
    np.testing.assert_array_equal(sharp.affine, affine)
    assert sharp.get_data_dtype() == np.int16
    assert gain_db(sharp.get_fdata()[..., 0] / 3000) > 15


def test_the_student_prior_beats_total_variation_on_flat_patches():
    problem = inv.deconvolution_problem(BLURRED, PSF)
    assert problem.noise_sd * problem.scale == pytest.approx(0.003, rel=0.5)
    weight = inv.choose_weight(problem, inv.Solver())
    # At the default tolerance, where each happens to stop matters as much as its prior.
    solvers = (inv.Solver(inv.Prior(name), tol=1e-3) for name in ("laplace", "student"))
    laplace, student = (inv.restore(problem, solver, weight) for solver in solvers)
    assert student.converged
    assert gain_db(student.image) > gain_db(laplace.image) + 1


@pytest.mark.parametrize(
    ("image", "kernel", "out", "message"),
    [
        (BLURRED, "disk:2.5", "out.npy", "whole for a disk"),
        (BLURRED, "airy", "out.npy", "neither a file"),
        (BLURRED, PSF * 0, "out.npy", "positive sum"),
        (BLURRED, np.fft.ifftshift(np.pad(PSF, 8)), "out.npy", "origin must be at its centre"),
        (BLURRED, np.ones((3, 3, 3)), "out.npy", "extends along 3 axes"),
        (BLURRED * np.nan, "disk:3", "out.npy", "real and finite"),
        (BLURRED * 1j, "disk:3", "out.npy", "real and finite"),
        (BLURRED, "disk:3", "out.png", "cannot hold float64"),
        (BLURRED, "disk:3", "in.npy", "is an input"),
    ],
)
def test_bad_input_is_refused_in_one_line(cli, tmp_path, image, kernel, out, message):
    np.save(tmp_path / "in.npy", image)
    np.save(tmp_path / "psf.npy", kernel)
    source = kernel if isinstance(kernel, str) else tmp_path / "psf.npy"
    done = cli("deconvolve", tmp_path / "in.npy", "--psf", source, "--out", tmp_path / out)
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert message in done.err
