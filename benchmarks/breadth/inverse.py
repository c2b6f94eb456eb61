"""The rows of operators, potentials, solvers, `reconstruct` and `deconvolve`. All inputs are simulated."""

import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import scipy.fft
import scipy.ndimage

from benchmarks.breadth.features import Command, Job, Table
from examples import _imaging as scenes
from jaxsct import inverse as inv
from jaxsct.io.formats.arrays import write_array
from jaxsct.io.formats.pictures import write_png

FEATURES = Table()


def names(words: str) -> list[str]:
    return [f"inverse.{word}" for word in words.split()]


PASSIVE = tuple(names("Operator Potential Pointwise Problem Restored AdmmResult AdmmState"))


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def scan(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A mask that keeps a quarter, the maps of 8 coils, and their k-space."""
    truth = scenes.textured_head(size)
    mask, maps = inv.variable_density_mask(truth.shape, 4), inv.coil_maps(truth.shape, 8)
    return mask, maps, (mask * scenes.noisy(scenes.spectrum(maps * truth), truth, 35)).astype(np.complex64)


def blurred(size: int) -> np.ndarray:
    truth = scenes.textured_head(size)
    return scenes.noisy(scipy.ndimage.convolve(truth, inv.disk_psf(7)), truth, 30).astype(np.float32)


def bart(folder: Path, line: str, **arrays: np.ndarray) -> Callable[[], object]:
    """Runs a command on arrays that have their coils first."""
    for name, array in arrays.items():
        write_array(folder / f"{name}.cfl", np.moveaxis(array, 0, -1)[:, :, None])
    return lambda: subprocess.run(["bart", *line.split()], cwd=folder, check=True, capture_output=True)


@FEATURES.row(
    "Phantoms and sampling patterns",
    *names("shepp_logan coil_maps disk_psf gaussian_psf signal_to_error"),
    *names("radial_mask variable_density_mask radial_trajectory spiral_trajectory"),
)
def patterns(large: bool, _: Path) -> Job:
    size = 1024 if large else 256

    def make() -> object:
        head, shape = inv.shepp_logan(size), (size, size)
        return (
            inv.signal_to_error(head, head * inv.coil_maps(shape, 8)[0]),
            (inv.disk_psf(size // 16), inv.gaussian_psf(size / 64)),
            (inv.radial_mask(shape, 40), inv.variable_density_mask(shape, 4)),
            (inv.radial_trajectory(size, size), inv.spiral_trajectory(size, 16)),
        )

    return Job(f"{size}²", make)


@FEATURES.row("`Fourier`, `Dct`, `Convolution`", *names("Fourier Dct Convolution Real Stack"), peer="SciPy")
def transforms(large: bool, _: Path) -> Job:
    from scipy.signal import fftconvolve

    x, psf = noise(*[1500 if large else 300] * 2), inv.disk_psf(15)
    every = inv.Stack(inv.Fourier() @ inv.Real(), inv.Dct(), inv.Convolution(psf, x.shape, periodic=False))
    ours = jax.jit(lambda operator, x: operator(x))

    def peer() -> object:
        with scipy.fft.set_workers(-1):
            spectrum = scipy.fft.fftshift(scipy.fft.fftn(scipy.fft.ifftshift(x), norm="ortho"))
            return spectrum, scipy.fft.dctn(x, norm="ortho"), fftconvolve(x, psf, "same")

    return Job(f"{len(x)}²", lambda: ours(every, x), peer)


@FEATURES.row(
    "`Gradient` and the Laplacians", *names("Gradient Laplacian FractionalLaplacian"), peer="NumPy, SciPy"
)
def differences(large: bool, _: Path) -> Job:
    x = noise(*[160 if large else 48] * 3)
    ours = jax.jit(lambda x: (inv.Gradient()(x), inv.Laplacian()(x), inv.FractionalLaplacian(1.0)(x)))
    halves = np.ix_(*[np.pi * np.arange(len(x), dtype=np.float32) / len(x)] * 3)
    response = np.sqrt(sum(4 * np.sin(half) ** 2 for half in halves))[..., : len(x) // 2 + 1]

    def peer() -> object:
        fractional = scipy.fft.irfftn(scipy.fft.rfftn(x, workers=-1) * response, workers=-1)
        return [np.roll(x, -1, a) - x for a in range(3)], scipy.ndimage.laplace(x, mode="wrap"), fractional

    return Job(f"{len(x)}³", lambda: ours(x), peer)


@FEATURES.row("`Wavelet`, db4, there and back", "inverse.Wavelet", peer="PyWavelets")
def wavelet(large: bool, _: Path) -> Job:
    import pywt

    x, operator, name = noise(*[2048 if large else 256] * 2), inv.Wavelet("db4"), ("db4", "periodization")
    ours = jax.jit(lambda x: operator.adjoint(operator(x)))
    return Job(f"{len(x)}²", lambda: ours(x), lambda: pywt.waverec2(pywt.wavedec2(x, *name, 4), *name))


@FEATURES.row("`Nufft` to 0.5%, there and back", "inverse.Nufft", peer="SigPy")
def nufft(large: bool, _: Path) -> Job:
    sys.modules["mpi4py"] = None  # optional for SigPy, and it fails to import where there is no MPI
    import sigpy

    size = 400 if large else 128
    points, x = inv.radial_trajectory(size, size // 2).astype(np.float32), noise(8, size, size) * (1 + 1j)
    operator = inv.Nufft(points, (size, size), accuracy=5e-3)
    ours = jax.jit(lambda operator, x: operator.adjoint(operator(x)))
    return Job(
        f"{size}², 8 coils",
        lambda: ours(operator, x),
        lambda: sigpy.nufft_adjoint(sigpy.nufft(x, points), points, x.shape),
    )


@FEATURES.row("`Radon`, and filtered back-projection", "inverse.Radon", peer="scikit-image")
def tomography(large: bool, _: Path) -> Job:
    from skimage.transform import iradon, radon

    x, degrees = noise(*[512 if large else 256] * 2), np.arange(0, 180, 0.5 if large else 1.0)
    operator = inv.Radon(x.shape, np.radians(degrees))
    return Job(
        f"{len(x)}², {len(degrees)} angles",
        lambda: operator.filtered_back_projection(operator(x)),
        lambda: iradon(radon(x, degrees, circle=False), degrees, circle=False),
    )


@FEATURES.row("`density_compensation`", "inverse.density_compensation")
def density(large: bool, _: Path) -> Job:
    size = 400 if large else 128
    points = inv.spiral_trajectory(size, 16)
    return Job(f"{size}², spiral", lambda: inv.density_compensation(points, (size, size)))


@FEATURES.row(
    "The prox of all nine potentials",
    *names("Gaussian Laplace Student Cauchy Lp SpikeSlab Custom NonNegative Ball"),
)
def potentials(large: bool, _: Path) -> Job:
    v = noise(2_000_000 if large else 65_000)
    every = [inv.Gaussian(0.3), inv.Laplace(0.3), inv.Student(0.3, 0.1), inv.Cauchy(0.3, 0.1), inv.Lp(0.3)]
    every += [inv.SpikeSlab(0.3, 0.1), inv.Custom(0.3, jax.numpy.log1p), inv.NonNegative(), inv.Ball(1.0)]
    ours = jax.jit(lambda v: [potential.prox(v, 1.0) for potential in every])
    return Job(f"{v.size:,}", lambda: ours(v))


def _lasso(large: bool, solve: Callable[..., object]) -> Job:
    from sklearn.linear_model import Lasso

    rows = 800 if large else 200
    matrix = noise(rows, 3 * rows) / rows**0.5
    y = matrix[:, ::15].sum(1) + 0.05 * np.random.default_rng(1).standard_normal(rows, np.float32)
    term = inv.Term(inv.Identity(), inv.Laplace(0.05))
    peer = Lasso(0.05 / rows, fit_intercept=False, tol=1e-4)
    return Job(
        f"{rows} x {3 * rows}", lambda: solve(inv.Matrix(matrix), y, term), lambda: peer.fit(matrix, y)
    )


@FEATURES.row("`admm`, a lasso to 0.1%", *names("admm Matrix Identity Term"), peer="scikit-learn")
def lasso(large: bool, _: Path) -> Job:
    return _lasso(large, functools.partial(inv.admm, tol=1e-3))


@FEATURES.row("`fista`, the same lasso", "inverse.fista", peer="scikit-learn")
def lasso_by_fista(large: bool, _: Path) -> Job:
    return _lasso(large, functools.partial(inv.fista, tol=1e-4))


@FEATURES.row("`fista`, 30 steps of ℓ1-wavelet SENSE", *names("fista Coils Mask"), peer="BART")
def fista(large: bool, folder: Path) -> Job:
    mask, maps, kspace = scan(400 if large else 128)
    given = inv.Mask(mask) @ inv.Fourier(2) @ inv.Coils(maps), kspace
    term = inv.Term(inv.Wavelet(levels=3), inv.Laplace(0.003))
    peer = bart(folder, "pics -w 1 -n -i 30 -R W:3:0:0.003 k maps out", k=kspace, maps=maps)
    return Job(f"{len(mask)}², 8 coils", lambda: inv.fista(*given, term, max_steps=30, tol=0), peer)


@FEATURES.row("`ista` and `fwista`, 50 steps each", *names("ista fwista"))
def shrinkage(large: bool, _: Path) -> Job:
    y = blurred(800 if large else 256)
    given = inv.Convolution(inv.disk_psf(7), y.shape), y, inv.Term(inv.Wavelet("haar", 2), inv.Laplace(1e-3))
    return Job(f"{len(y)}²", lambda: [run(*given, max_steps=50, tol=0) for run in (inv.ista, inv.fwista)])


@FEATURES.row("`wiener`", *names("wiener tikhonov"), peer="scikit-image")
def wiener(large: bool, _: Path) -> Job:
    from skimage.restoration import wiener

    y, psf = blurred(1500 if large else 300), inv.disk_psf(7)
    halves = np.ix_(*(np.pi * np.fft.fftshift(np.fft.fftfreq(size)) for size in y.shape))
    spectrum = (1e-9 + sum(4 * np.sin(half) ** 2 for half in halves)) ** -2  # the peer's Laplacian prior
    spectrum = np.minimum(spectrum, 1e8).astype(np.float32)
    return Job(
        f"{len(y)}²",
        lambda: inv.wiener(inv.Convolution(psf, y.shape), y, 0.1, spectrum),
        lambda: wiener(y, psf, 0.01, clip=False),
    )


@FEATURES.row("`irls` and `irwl1`, 10 steps each", *names("irls irwl1"))
def reweighted(large: bool, _: Path) -> Job:
    y = blurred(400 if large else 128)
    given = inv.Convolution(inv.disk_psf(7), y.shape), y, inv.Term(inv.Gradient(), inv.Lp(3e-4))
    options = {"start": y, "max_steps": 10, "tol": 0}
    return Job(f"{len(y)}²", lambda: [run(*given, **options) for run in (inv.irls, inv.irwl1)])


@FEATURES.row("`espirit`", *names("espirit calibration_region"), peer="BART")
def espirit(large: bool, folder: Path) -> Job:
    mask, _, kspace = scan(512 if large else 160)
    return Job(
        f"{len(mask)}², 8 coils",
        lambda: inv.espirit(kspace[:, *inv.calibration_region(mask)], mask.shape),
        bart(folder, "ecalib -m1 k maps", k=kspace),
    )


@FEATURES.row(
    "`restore`, weight and noise level chosen",
    *names("restore choose_weight residual_noise_sd mri_problem Prior Solver"),
)
def restore(large: bool, _: Path) -> Job:
    size, solver = 512 if large else 160, inv.Solver(inv.Prior())
    kspace = inv.radial_mask((size, size), size // 4) * scenes.spectrum(scenes.textured_head(size))
    kspace = (scenes.noisy(kspace, kspace.real, 25) * (kspace != 0))[None]

    def run() -> object:
        problem = inv.mri_problem(kspace)
        return inv.residual_noise_sd(problem, solver, inv.restore(problem, solver).weight)

    return Job(f"{size}², 1 coil", run)


@FEATURES.row("`fit_patches`, then `restore` with them", *names("Patches fit_patches"))
def patches(large: bool, _: Path) -> Job:
    image = scenes.textured_head(size := 512 if large else 160)
    problem = scenes.defocus(image, 30)
    return Job(f"{size}²", lambda: inv.restore(problem, inv.Solver(inv.Prior(inv.fit_patches([image.T])))))


@FEATURES.row("`error_bars`", *names("error_bars ErrorBars log_posterior"))
def error_bars(large: bool, _: Path) -> Job:
    problem = scenes.lines(scenes.textured_head(size := 256 if large else 64), 30)
    return Job(f"{size}², 1 coil", lambda: inv.error_bars(problem, key=jax.random.key(0)))


@FEATURES.row("`restore`, a folded body with two sets of maps", "inverse.MapSets")
def folded(large: bool, _: Path) -> Job:
    size = 400 if large else 160
    wide = inv.coil_maps((size, size), 8) * scenes.textured_head(size)
    coils = wide[..., : size // 2] + wide[..., size // 2 :]
    kspace = inv.variable_density_mask((1, size // 2), 2) * scenes.noisy(
        scenes.spectrum(coils), abs(coils), 30
    )
    return Job(f"{size} x {size // 2}, 8 coils", lambda: inv.restore(inv.mri_problem(kspace), weight=0.003))


@FEATURES.row("`restore`, a radial series of low rank", *names("NufftSeries LocallyLowRank"))
def radial_series(large: bool, _: Path) -> Job:
    size, frames = (128, 16) if large else (48, 8)
    spokes = inv.radial_trajectory(size, frames * size // 8, golden=True).reshape(frames, size // 8, -1, 2)
    series = scenes.moving_series(scenes.textured_head(size), frames)
    samples = np.asarray(jax.jit(lambda x: inv.NufftSeries(spokes, (size, size))(x))(series))[None]
    problem = inv.mri_problem(samples, trajectory=spokes, temporal=True).with_temporal_ratio(20)
    solver = inv.Solver(inv.Prior(temporal="low-rank"))
    return Job(f"{frames} x {size}²", lambda: inv.restore(problem, solver, 0.001))


@FEATURES.row("`restore`, photon counts and a measured PSF", *names("Poisson measured_psf"))
def photons(large: bool, _: Path) -> Job:
    random, size = np.random.default_rng(0), 800 if large else 256
    counts = random.poisson(30 * blurred(size).clip(0))
    bead = random.poisson(100 + 1e5 * np.pad(inv.disk_psf(7), [(20, 30), (28, 22)]))

    def run() -> object:
        return inv.restore(inv.deconvolution_problem(counts, inv.measured_psf(bead), noise_model="poisson"))

    return Job(f"{size}²", run)


@FEATURES.row(
    "`jaxsct reconstruct`",
    "jaxsct reconstruct",
    "inverse.restore_series",
    "workflows.reconstruct_scan",
    peer="BART",
)
def reconstruct(large: bool, folder: Path) -> Job:
    """With no maps and no weight. BART is given the weight that suits it best."""
    count, kspace = 16 if large else 1, np.moveaxis(scan(200)[2], 0, -1)[:, :, None]
    write_array(folder / "slice.cfl", kspace)
    write_array(folder / "series.cfl", np.stack([kspace[:, :, :, :, None]] * count, -1))
    each = "bart ecalib -m1 slice maps && bart pics -S -m -u 0.03 -C 4 -i 16 -R T:3:0:0.005 slice maps out"
    script = f'cd "$0" && for _ in $(seq {count}); do {each} || exit; done'
    return Job(
        f"{count} x 200², 8 coils",
        Command(
            ["jaxsct", "reconstruct", folder / "series.cfl", "--out", folder / "ours.cfl", "--overwrite"]
        ),
        Command(["sh", "-c", script, folder]),
    )


@FEATURES.row(
    "`jaxsct deconvolve`",
    "jaxsct deconvolve",
    "inverse.deconvolution_problem",
    "workflows.deconvolve_picture",
    "workflows.ImagingSettings",
)
def deconvolve(large: bool, folder: Path) -> Job:
    image = np.round(255 * blurred(800 if large else 256).clip(0, 1)).astype(np.uint8)
    write_png(path := folder / "blurred.png", image)
    words = ["jaxsct", "deconvolve", path, "--psf", "disk:7", "--out", folder / "sharp.png", "--overwrite"]
    return Job(f"{len(image)}²", Command(words))
