"""The mixture of patches against SciPy's densities and known covariances, and the images that it restores."""

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.ndimage
from scipy.stats import multivariate_normal

from examples import _imaging as scenes
from jaxsct import InputError
from jaxsct import inverse as inv

PATCHES = inv.Solver(inv.Prior("patches"))


@pytest.mark.parametrize(("patch", "sides"), [((2, 3), (5, 7)), ((2, 2, 2), (3, 2, 4))])
def test_value_and_prox_are_those_of_every_patch_in_turn(patch, sides):
    rng, size, variance = np.random.default_rng(0), np.prod(patch), 0.5 * 0.4
    shares, means, roots = np.array([0.3, 0.7]), rng.normal(size=(2, size)), rng.normal(size=(2, size, size))
    covariances, image = roots @ roots.mT / size + 0.1 * np.eye(size), rng.normal(size=sides)
    margins = [(side - 1, side - 1) for side in patch]
    padded = np.pad(image, margins, "symmetric")
    total, sums = 0.0, np.zeros_like(padded)
    for corner in np.ndindex(*np.add(sides, patch) - 1):
        window = tuple(slice(at, at + side) for at, side in zip(corner, patch, strict=True))
        values, noisy = padded[window].ravel(), covariances + variance * np.eye(size)
        total += np.log(shares @ [multivariate_normal.pdf(values, means[k], covariances[k]) for k in (0, 1)])
        odds = shares * [multivariate_normal.pdf(values, means[k], noisy[k]) for k in (0, 1)]
        each = [means[k] + covariances[k] @ np.linalg.solve(noisy[k], values - means[k]) for k in (0, 1)]
        sums[window] += (odds @ each / odds.sum()).reshape(patch)
    potential = inv.Patches(0.5, shares, means.reshape(2, *patch), covariances)
    value, prox = eqx.filter_jit(lambda own, u: (own.value(u), own.prox(u, 0.4)))(
        potential, image.astype("f")
    )
    inside = tuple(slice(side - 1, 1 - side) for side in patch)
    np.testing.assert_allclose(prox, sums[inside] / size, atol=1e-4)
    assert value == pytest.approx(-0.5 * total / size, rel=1e-4)


def test_the_fit_finds_two_known_textures_and_survives_a_file(tmp_path):
    rng = np.random.default_rng(0)
    found = inv.fit_patches(
        [50 + rng.normal(size=(90, 90)), 20 + 4 * rng.normal(size=(90, 90))], 2, 2, steps=12
    )
    np.savez(tmp_path / "patches.npz", **vars(found))
    found = inv.Patches(**np.load(tmp_path / "patches.npz"))
    np.testing.assert_allclose(found.shares, 0.5, atol=0.02)
    np.testing.assert_allclose(found.means.mean((1, 2)), [50, 20], atol=0.3)
    np.testing.assert_allclose(
        found.covariances / np.array([1, 16])[:, None, None], [np.eye(4)] * 2, atol=0.1
    )


@pytest.mark.parametrize(
    "images", [[], np.ones((9, 9, 3)), [np.ones((9, 9), complex)], [np.full((9, 9), np.nan)]]
)
def test_images_that_cannot_be_fitted_are_refused(images):
    with pytest.raises(InputError, match="images"):
        inv.fit_patches(images)


def scan(kind):
    truth, psf, rng = scenes.vessels(64), inv.disk_psf(5), np.random.default_rng(0)
    if kind == "counts":
        counts = rng.poisson(300 * scipy.ndimage.convolve(truth, psf)) / 300
        return truth, inv.deconvolution_problem(counts, psf, noise_model="poisson")
    if kind == "volume":
        truth = np.stack([np.roll(truth[16:48, 16:48], depth // 2, 0) for depth in range(12)])
        kspace = inv.variable_density_mask((32, 32), 3, centre=8) * scenes.noisy(
            scenes.spectrum(truth, 3), truth, 25
        )
        return truth, inv.mri_problem(kspace[None])
    maps, points = inv.coil_maps((64, 64), 2), inv.radial_trajectory(64, 16)
    samples = inv.Nufft(points, (64, 64))(maps * truth * np.exp(2j * np.linspace(-1, 1, 64) ** 2))
    return truth, inv.mri_problem(scenes.noisy(np.asarray(samples), truth, 30), maps, trajectory=points)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["counts", "volume", "radial coils"])
def test_patches_beat_total_variation(kind):
    truth, problem = scan(kind)
    plain, ours = (scenes.decibels(truth, abs(inv.restore(problem, each).image)) for each in (None, PATCHES))
    assert ours > plain + 0.7


@pytest.mark.long
def test_patches_of_other_images_are_used_in_the_images_units():
    truth = 1000 * scenes.vessels(64)
    problem, fitted = scenes.defocus(truth, 30), inv.fit_patches([truth[::-1], truth.T], steps=10)
    plain = scenes.decibels(truth, inv.restore(problem).image)
    image = inv.restore(problem, inv.Solver(inv.Prior(fitted, nonnegative=True))).image
    assert scenes.decibels(truth, image) > plain + 1.5 and image.min() >= 0
    assert not inv.restore(scenes.defocus(0 * truth, 30), PATCHES).image.any()


@pytest.mark.long
def test_admm_takes_patches_as_a_term():
    truth = scenes.vessels(64)
    noisy = truth + 0.05 * jax.random.normal(jax.random.key(0), truth.shape)
    fitted = inv.fit_patches([truth.T], 4, 8, steps=10)
    term = inv.Term(inv.Identity(), inv.Patches(0.05**2 / 2, fitted.shares, fitted.means, fitted.covariances))
    found = inv.admm(
        inv.Identity(), noisy, term, start=noisy, penalty=0.5, balance=False, max_steps=10, tol=0
    )
    assert scenes.decibels(truth, found.value) > scenes.decibels(truth, noisy) + 5
