"""The rows of the sparse processes and of spike-and-slab recovery. All inputs are simulated."""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.breadth.features import Command, Job, Table
from benchmarks.sparse_problems import Batch, batch
from jaxsct import inverse, levy

FEATURES = Table()
PASSIVE = (
    "inverse.Recovery",
    "levy.FittedSpline",
    *(f"levy.{name}" for name in ("Candidate", "Estimate", "Law", "Noise", "PosteriorImage", "Whitening")),
)

_OMP_SCRIPT = """
import sys, numpy as np
from sklearn.linear_model import orthogonal_mp
matrix, y = (np.loadtxt(file, delimiter=",") for file in sys.argv[1:3])
np.savetxt(sys.argv[3], orthogonal_mp(matrix, y, n_nonzero_coefs=20, precompute=True), "%.15g", ",")
"""


def _row(label: str, names: str, peer: str = "") -> Any:
    return FEATURES.row(label, *(f"levy.{name}" for name in names.split()), peer=peer)


def _key() -> jax.Array:
    return jax.random.key(0)


def _flight(count: int) -> np.ndarray:
    """A Cauchy process of scale 0.02, in noise of SD 0.2."""
    rng = np.random.default_rng(7)
    return np.cumsum(0.02 * rng.standard_cauchy(count)) + 0.2 * rng.normal(size=count)


def _signals(large: bool, count: int) -> tuple[str, Batch]:
    rows, columns, nonzeros = (300, 1000, 60) if large else (100, 300, 20)
    return f"{count} of {rows} × {columns}", batch(7, count, rows, columns, nonzeros)


@FEATURES.row("`aadmm`, parameters given", "inverse.aadmm", peer="scikit-learn's OMP, told the count")
def aadmm_given(large: bool, _: Path) -> Job:
    from benchmarks.spike_slab import omp

    size, problem = _signals(large, 96)
    return Job(size, lambda: inverse.aadmm(problem.matrix, problem.y, **problem.model), lambda: omp(problem))


@FEATURES.row("`aadmm`, parameters estimated", "inverse.aadmm", peer="scikit-learn's cross-validated OMP")
def aadmm_estimated(large: bool, _: Path) -> Job:
    from benchmarks.spike_slab import cross_validated_omp

    size, problem = _signals(large, 32)
    return Job(size, lambda: inverse.aadmm(problem.matrix, problem.y), lambda: cross_validated_omp(problem))


@FEATURES.row(
    "`spike_slab_posterior`",
    "inverse.spike_slab_posterior",
    "inverse.SpikeSlabPosterior",
    "inverse.inclusion_probabilities",
)
def inclusion(large: bool, _: Path) -> Job:
    matrix, _x, y, model = batch(7, 1, *((128, 512, 30) if large else (24, 12, 4)))
    fit = inverse.aadmm(matrix, y, **model)
    return Job(
        " × ".join(map(str, matrix.shape)),
        lambda: inverse.spike_slab_posterior(matrix, y, fit, key=_key()),
    )


@FEATURES.row("`aadmm` on an operator", "inverse.aadmm")
def aadmm_operator(large: bool, _: Path) -> Job:
    shape, rng = (320, 320) if large else (96, 96), np.random.default_rng(7)
    observed, x = rng.random(shape) < 0.3, rng.laplace(size=shape) * (rng.random(shape) < 0.04)
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x), norm="ortho"))
    y = observed * (spectrum + 0.01 * rng.normal(size=(*shape, 2)) @ [1, 1j])
    return Job(f"{shape[0]}²", lambda: inverse.aadmm(inverse.Mask(observed) @ inverse.Fourier(), y))


@FEATURES.row("`icr`, with `thesis_gamma`", "inverse.icr", "inverse.thesis_gamma")
def icr(large: bool, _: Path) -> Job:
    size, (matrix, _x, y, model) = _signals(False, 20 if large else 2)
    return Job(size, lambda: inverse.icr(matrix, y, lam=model["lam"], gamma=inverse.thesis_gamma(**model)))


@FEATURES.row("`jaxsct recover`, from CSV", "jaxsct recover", peer="a script of NumPy and OMP")
def recover(large: bool, folder: Path) -> Job:
    problem, files = batch(7, 2000 if large else 10, 100, 300, 20), [folder / f"{n}.csv" for n in "Ayx"]
    for file, array in zip(files, (problem.matrix, problem.y), strict=False):
        np.savetxt(file, array, delimiter=",")
    ours = Command(["jaxsct", "recover", *files[:2], "--out", files[2], "--overwrite"])
    return Job(
        f"{len(problem.y.T):,} of 100 × 300", ours, Command([sys.executable, "-c", _OMP_SCRIPT, *files])
    )


@_row("The stable density", "SymmetricStable", "SciPy")
def stable_density(large: bool, _: Path) -> Job:
    from scipy import stats

    x = np.linspace(-40, 40, 1000 if large else 100)
    return Job(
        f"{len(x):,}", lambda: levy.SymmetricStable(1.35).pdf(x), lambda: stats.levy_stable.pdf(x, 1.35, 0)
    )


@_row("Four densities in closed form", "Gaussian Laplace Student Cauchy", "SciPy")
def closed_densities(large: bool, _: Path) -> Job:
    from scipy import stats

    x = np.linspace(-8, 8, 3_000_000 if large else 30_000, dtype=np.float32)
    ours = levy.Gaussian(2.0), levy.Laplace(2.0), levy.Student(3.5, 2.0), levy.Cauchy(2.0)
    theirs = stats.norm(0, 2), stats.laplace(0, 2), stats.t(3.5, 0, 2), stats.cauchy(0, 2)
    return Job(f"{len(x):,}", lambda: [law.pdf(x) for law in ours], lambda: [law.pdf(x) for law in theirs])


@_row(
    "The density of a sum, and the test of its exponent",
    "Sum LevyKhintchine CompoundPoisson Uniform Discrete is_levy_exponent",
)
def inverted_density(large: bool, _: Path) -> Job:
    x = np.linspace(-8, 8, 1_000_000 if large else 1000)
    noise = levy.Sum(
        levy.LevyKhintchine(lambda size: np.exp(-np.abs(size)) / np.abs(size) ** 1.5),
        levy.CompoundPoisson(0.5, levy.Uniform(0, 2)),
        levy.CompoundPoisson(0.2, levy.Discrete([-3, 1])),
    )
    return Job(f"{len(x):,}", lambda: (noise.pdf(x), levy.is_levy_exponent(noise.exponent)))


@_row("Three Lévy processes", "brownian_motion compound_poisson_process levy_flight", "NumPy and SciPy")
def levy_processes(large: bool, _: Path) -> Job:
    from scipy import stats

    count, rng = 3_000_000 if large else 30_000, np.random.default_rng(0)
    processes = levy.brownian_motion(), levy.compound_poisson_process(0.01), levy.levy_flight(1.35)

    def peer() -> list[np.ndarray]:
        jumps = rng.poisson(0.01 * count)
        impulses = np.bincount(rng.integers(count, size=jumps), rng.normal(size=jumps), count)
        stable = stats.levy_stable.rvs(1.35, 0, size=count, random_state=rng)
        return [each.cumsum() for each in (rng.standard_normal(count, np.float32), impulses, stable)]

    return Job(f"{count:,}", lambda: [process.sample(_key(), count) for process in processes], peer)


@_row(
    "fBm, its sparse counterpart and Mondrian",
    "FractionalBrownianMotion fractional_motion mondrian_process MixedDerivative",
)
def other_processes(large: bool, _: Path) -> Job:
    side = 400 if large else 100
    draws = [
        (levy.FractionalBrownianMotion(0.35), side**2),
        (levy.fractional_motion(0.85, levy.CompoundPoisson(0.01)), side**2),
        (levy.mondrian_process(0.001), (side, side)),
    ]
    return Job(f"{side**2:,}", lambda: [process.sample(_key(), shape) for process, shape in draws])


@_row("A Gaussian field", "self_similar_field Process FractionalLaplacian", "SciPy's FFT")
def field(large: bool, _: Path) -> Job:
    from benchmarks.levy import scipy_field

    side, process = 3000 if large else 500, levy.self_similar_field(1.25)
    return Job(f"{side}²", lambda: process.sample(_key(), (side, side)), lambda: scipy_field(side, 1.25))


@_row("The inverses of two operators", "Derivative Differential", "NumPy and SciPy")
def inverses(large: bool, _: Path) -> Job:
    from scipy import signal

    noise = np.random.default_rng(7).standard_normal(3_000_000 if large else 30_000, np.float32)
    operators, feedback = (levy.Derivative(), levy.Differential(-0.1)), np.float32([1, -np.exp(-0.1)])
    return Job(
        f"{len(noise):,}",
        lambda: [operator.inverse(noise) for operator in operators],
        lambda: (noise.cumsum(), signal.lfilter(np.float32([-np.expm1(-0.1) / 0.1]), feedback, noise)),
    )


@_row("`Spline` of 50 knots, and `operator_wavelet`", "Spline operator_wavelet")
def splines(large: bool, _: Path) -> Job:
    x, operator = np.linspace(0, 100, 100_000 if large else 1000), levy.Differential(-0.3, -1)
    spline = levy.Spline(operator, *np.random.default_rng(7).uniform(0, 100, (2, 50)))
    return Job(f"{len(x):,}", lambda: (spline(x), levy.operator_wavelet(operator, len(x), 16)))


@_row("The distributions of four coefficients", "increment_law wavelet_law dct_law coefficient_law")
def laws(large: bool, _: Path) -> Job:
    count, process = 300_000 if large else 3000, levy.compound_poisson_process(0.05)
    return Job(
        f"{count:,}",
        lambda: (
            levy.increment_law(process),
            levy.wavelet_law(process, 3, "db2"),
            levy.dct_law(process, count, 7),
            levy.coefficient_law(process, inverse.Gradient(), count, (0, 7)),
        ),
    )


@_row("`k_term_error` in the DCT", "k_term_error", "SciPy and NumPy")
def k_terms(large: bool, _: Path) -> Job:
    import scipy.fft

    signal = _flight(1_000_000 if large else 10_000).astype(np.float32)

    def peer() -> np.ndarray:
        lost = np.sort(scipy.fft.dct(signal, norm="ortho") ** 2).cumsum()[::-1]
        return lost / lost[0]

    return Job(f"{len(signal):,}", lambda: levy.k_term_error(signal, inverse.Dct()), peer)


@_row("`rank_noises`: Student or Cauchy", "rank_noises fit_noise log_likelihood", "SciPy")
def fits(large: bool, _: Path) -> Job:
    from scipy import stats

    increments = 0.4 * np.random.default_rng(7).standard_t(2.5, 100_000 if large else 3000)
    return Job(
        f"{len(increments):,}",
        lambda: levy.rank_noises(increments, candidates={"t": levy.Student(5.0), "cauchy": levy.Cauchy()}),
        lambda: [family.fit(increments, floc=0) for family in (stats.t, stats.cauchy)],
    )


@_row("`mmse`", "mmse")
def mmse(large: bool, _: Path) -> Job:
    y = _flight(50_000 if large else 2000)
    return Job(f"{len(y):,}", lambda: levy.mmse(levy.Cauchy(0.02), y, 0.2))


@_row("`BSplines`, sampled and evaluated", "BSplines Aperture")
def bsplines(large: bool, _: Path) -> Job:
    x = np.random.default_rng(7).uniform(1, 999, 1_000_000 if large else 10_000)
    basis = levy.BSplines(levy.Derivative(4), 0, 1000)
    return Job(
        f"{len(x):,}", lambda: basis.evaluate(basis.sampling(x, levy.Aperture(1.0)).adjoint(np.sin(x)), x)
    )


@_row("`fit_spline`, 8 knots", "fit_spline")
def fit_spline(large: bool, _: Path) -> Job:
    rng, x = np.random.default_rng(7), np.linspace(0, 1, 2000 if large else 200)
    y = np.interp(x, np.linspace(0, 1, 10), rng.normal(size=10)) + 0.01 * rng.normal(size=len(x))
    return Job(f"{len(y):,}", lambda: levy.fit_spline(levy.Derivative(2), y, x=x).knots)


@_row("`fit_process`", "fit_process FittedProcess")
def fit_process(large: bool, _: Path) -> Job:
    y = _flight(20_000 if large else 2000)
    return Job(f"{len(y):,}", lambda: levy.fit_process(levy.Cauchy(), y))


@_row("`lmmse`", "lmmse", "SciPy's banded solver")
def lmmse(large: bool, _: Path) -> Job:
    from scipy.linalg import solveh_banded

    rng = np.random.default_rng(7)
    y = np.cumsum(0.1 * rng.normal(size=3_000_000 if large else 30_000))
    y += 0.2 * rng.normal(size=len(y))

    def peer() -> np.ndarray:
        bands = np.repeat([[-4.0], [9.0]], len(y), axis=1)
        bands[1, [0, -1]] = 5
        return solveh_banded(bands, y)

    return Job(f"{len(y):,}", lambda: levy.lmmse(levy.Gaussian(0.1), y, 0.2), peer)


@_row("`map_estimate`, first-order Cauchy process", "map_estimate NoisePotential Increments")
def map_estimate(large: bool, _: Path) -> Job:
    from scipy import signal

    rng = np.random.default_rng(7)
    y = signal.lfilter([1], [1, -np.exp(-0.05)], 0.05 * rng.standard_cauchy(20_000 if large else 2000))
    y += 0.2 * rng.normal(size=len(y))
    process = levy.Process(levy.Cauchy(0.05), levy.Differential(-0.05))
    return Job(f"{len(y):,}", lambda: levy.map_estimate(process, y, 0.2))


@_row("`sample_posterior`, 500 steps", "sample_posterior")
def posterior(large: bool, _: Path) -> Job:
    side = 300 if large else 100
    y = inverse.shepp_logan(side) + 0.05 * np.random.default_rng(7).normal(size=(side, side))
    problem = inverse.Identity(), y, inverse.Term(inverse.Gradient(), inverse.Laplace(0.03, isotropic=True))
    return Job(f"{side}²", lambda: levy.sample_posterior(*problem, 0.05, start=y, key=_key(), samples=500))


@FEATURES.row("`jaxsct simulate process field`", "jaxsct simulate process")
def simulate(large: bool, folder: Path) -> Job:
    side = 3000 if large else 300
    words = "simulate", "process", "field", "--size", side, "--out", folder / "field.npy"
    return Job(f"{side}²", Command(["jaxsct", *words]))
