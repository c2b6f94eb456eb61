import nibabel
import numpy as np
import pytest
import scipy.ndimage
import tifffile
from PIL import Image

from jaxsct import inverse as inv
from jaxsct.io.formats.pictures import read_picture
from jaxsct.io.mri.psf import read_psf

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
        (BLURRED, np.fft.ifftshift(np.pad(PSF, 8)), "out.npy", "origin must be near its centre"),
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


def bead(offset=0, shift=(0, 0), noise=0):
    """The lopsided PSF as a camera would see it, in a frame of 24 x 25."""
    frame = np.roll(np.pad(1000.0 * PSF, [(10, 9), (10, 10)]), shift, (0, 1)) + offset
    return np.uint16(np.round(frame + noise * np.random.default_rng(1).normal(size=frame.shape)))


@pytest.mark.parametrize(
    "measured",
    [bead(offset=100), bead(shift=(5, -5)), bead(100, (-3, 5), noise=5)],
    ids=["on an offset", "off centre", "both, with noise"],
)
def test_a_measured_psf_gives_what_the_clean_one_gives(cli, tmp_path, psf, measured):
    np.save(tmp_path / "in.npy", BLURRED)
    tifffile.imwrite(tmp_path / "bead.tif", measured)
    for name, kernel in ("clean", psf), ("measured", tmp_path / "bead.tif"):
        assert (
            cli("deconvolve", tmp_path / "in.npy", "--psf", kernel, "--out", tmp_path / f"{name}.npy").err
            == ""
        )
    clean, found = np.load(tmp_path / "clean.npy"), np.load(tmp_path / "measured.npy")
    # A noisy PSF may change the result by less than the noise of the picture.
    assert np.sqrt(np.mean((found - clean) ** 2)) < (0.003 if len(np.unique(measured)) > 4 else 1e-6)


@pytest.mark.parametrize(
    "kernel",
    [
        inv.disk_psf(7),
        inv.gaussian_psf(2),
        inv.gaussian_psf(4)[12:-12, 12:-12],
        inv.gaussian_psf(1, 3),
        np.ones((9, 9)),
        np.ones((8, 8)),
        np.eye(15),
        1 / (1 + np.sum((np.indices((15, 15)) - 7) ** 2, axis=0)),
    ],
    ids=["disk", "gaussian", "cut gaussian", "volume", "box", "even box", "motion", "heavy tail"],
)
def test_a_kernel_from_a_formula_is_left_as_it_is(kernel):
    np.testing.assert_allclose(inv.measured_psf(kernel), kernel, atol=1e-4 * kernel.max())


def test_a_psf_can_be_taken_as_it_is(tmp_path):
    np.save(path := tmp_path / "bead.npy", bead(shift=(5, 0)))
    kernel = read_psf(str(path), read_picture(path), as_is=True)
    assert scipy.ndimage.center_of_mass(kernel)[0] - len(kernel) // 2 == pytest.approx(5, abs=0.2)


def test_photon_counts_are_restored_better_by_their_own_noise_model(cli, tmp_path, psf):
    scene = 60 * (SCENE - 0.2) ** 3 / 0.6**3  # from darkness to 60 photons
    counts = np.random.default_rng(0).poisson(scipy.ndimage.convolve(scene, PSF / PSF.sum()))[5:42, 5:50]
    np.save(tmp_path / "in.npy", np.float32(counts))
    errors = {}
    for model in "gaussian", "poisson":
        done = cli(
            "deconvolve",
            tmp_path / "in.npy",
            "--psf",
            psf,
            "--noise-model",
            model,
            "--out",
            tmp_path / "out.npy",
        )
        assert (done.status, done.err) == (0, "")
        errors[model] = np.linalg.norm(np.load(tmp_path / "out.npy") - scene[5:42, 5:50])
    assert errors["poisson"] < min(errors["gaussian"], np.linalg.norm(counts - scene[5:42, 5:50]) / 2)
    np.save(tmp_path / "in.npy", counts - 1.0)
    done = cli(
        "deconvolve",
        tmp_path / "in.npy",
        "--psf",
        psf,
        "--noise-model",
        "poisson",
        "--out",
        tmp_path / "other.npy",
    )
    assert done.status == 1 and "in.npy: photon counts cannot be negative" in done.err


def test_a_term_of_ones_own_gets_its_weight_from_the_data():
    problem = inv.deconvolution_problem(BLURRED, PSF)
    own = inv.restore(problem, inv.Term(inv.Gradient(), inv.Laplace(2.0, isotropic=True)))
    assert own.weight == pytest.approx(inv.restore(problem).weight / 2, rel=0.2)
    assert gain_db(own.image) > 15
