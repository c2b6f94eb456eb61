"""Stable densities, drawing processes, and denoising them. The signals are simulated, but for one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import scipy.fft
from PIL import Image
from scipy import stats

from benchmarks.timing import measure, options, print_table
from jaxsct import levy
from jaxsct.inverse import Convolution, Gradient, Identity, Laplace, Term, admm, disk_psf, shepp_logan

KEY = jax.random.key(0)


def density() -> Iterator[list[object]]:
    """Each of our calls builds its noise and its table anew."""
    x = np.concatenate([np.linspace(-10, 10, 1000), np.geomspace(10, 300, 1000)])
    for alpha in (0.6, 0.9, 1.2, 1.5, 1.9):
        ours = measure(lambda alpha=alpha: levy.SymmetricStable(alpha, 1.0).pdf(x), repeats=20)
        theirs = measure(partial(stats.levy_stable.pdf, x, alpha, 0), repeats=0)
        error = float(np.abs(np.asarray(ours.value) / theirs.value - 1).max())
        yield [alpha, ours.first, ours.best * 1e3, theirs.best * 1e3, theirs.best / ours.best, error]


def scipy_field(size: int, hurst: float) -> np.ndarray:
    """The same spectral synthesis, in single precision on all cores."""
    squared = np.add.outer(*(np.float32(2 * np.pi * f(size)) ** 2 for f in (np.fft.fftfreq, np.fft.rfftfreq)))
    squared[0, 0] = np.inf
    spectrum = scipy.fft.rfft2(np.random.default_rng(0).standard_normal((size, size), np.float32), workers=-1)
    return scipy.fft.irfft2(spectrum * squared ** (-(hurst + 1) / 2), workers=-1)


def draws() -> Iterator[list[object]]:
    sparse, image = levy.CompoundPoisson(1e-3), (2048, 2048)
    cases = {
        "Gaussian field, 2048²": (levy.self_similar_field(0.75), image, partial(scipy_field, 2048, 0.75)),
        "sparse field, 2048²": (levy.self_similar_field(0.75, noise=sparse), image, None),
        "Gaussian field, 128³": (levy.self_similar_field(0.75, 3), (128,) * 3, None),
        "Mondrian, 2048²": (levy.mondrian_process(1e-5), image, None),
        "fBm, 10⁶": (levy.FractionalBrownianMotion(0.75), 10**6, None),
        "Lévy flight, 10⁶": (
            levy.levy_flight(1.5),
            10**6,
            lambda: stats.levy_stable.rvs(1.5, 0, size=10**6, random_state=0).cumsum(),
        ),
    }
    for name, (process, shape, peer) in cases.items():
        ours = measure(partial(process.sample, KEY, shape))
        yield [name, ours.first, ours.best, measure(peer, repeats=2).best if peer else ""]


def denoise() -> Iterator[list[object]]:
    rng, cauchy = np.random.default_rng(0), levy.Cauchy(0.05)
    y = np.cumsum(0.05 * rng.standard_cauchy(100_000)) + 0.3 * rng.normal(size=100_000)
    holes = np.where(rng.random(10_000) < 0.3, np.nan, y[:10_000])
    cases = {f"mmse, Cauchy, {size:,}": (levy.mmse, cauchy, y[:size]) for size in (1000, 10_000, 100_000)} | {
        "mmse, compound Poisson, 10,000": (levy.mmse, levy.CompoundPoisson(0.1, cauchy), y[:10_000]),
        "mmse, Cauchy, 10,000 with 30% missing": (levy.mmse, cauchy, holes),
        "map_estimate, Cauchy, 10,000": (levy.map_estimate, cauchy, y[:10_000]),
        "lmmse, 100,000": (levy.lmmse, levy.Gaussian(), y),
    }
    for name, (estimator, noise, samples) in cases.items():
        timing = measure(partial(estimator, noise, samples, 0.3), repeats=2)
        yield [name, timing.first, timing.best, timing.best / len(samples) * 1e6]


def _gain(signal: np.ndarray, samples: np.ndarray, estimate: jax.Array) -> float:
    return float(20 * np.log10(np.linalg.norm(samples - signal) / np.linalg.norm(estimate - signal)))


def learning(data: Path | None = None) -> Iterator[list[object]]:
    """The gain in dB with the learned prior, the true one, and the best weight of total variation.

    The real signal is every tenth row of a T2 image, to which noise of 5% of its peak is added.
    """
    rng, count = np.random.default_rng(0), 5000
    impulses, flight = (
        rng.poisson(0.1, count) ** 0.5 * rng.normal(size=count),
        0.05 * rng.standard_cauchy(count),
    )
    cases = [
        (name, start, true, np.cumsum(jumps), sd)
        for name, start, true, jumps in (
            ("Cauchy", levy.Cauchy(), levy.Cauchy(0.05), flight),
            ("compound Poisson", levy.CompoundPoisson(), levy.CompoundPoisson(0.1), impulses),
        )
        for sd in (0.03, 0.3, 1.0)
    ]
    if data is not None:
        rows = np.asarray(Image.open(data / "recon/images/t2.png"), float)[::10].ravel()
        starts = {"Gaussian": levy.Gaussian(), "compound Poisson": levy.CompoundPoisson()}
        cases += [
            (f"T2 rows, {name}", start, None, rows / rows.max(), 0.05) for name, start in starts.items()
        ]
    for name, start, true, signal, sd in cases:
        y = signal + sd * np.random.default_rng(1).normal(size=len(signal))
        fit = levy.fit_process(start, y).value
        terms = (Term(Gradient(periodic=False), Laplace(weight)) for weight in sd * np.geomspace(0.1, 6, 13))
        flat = max(_gain(signal, y, admm(Identity(), y, term, tol=1e-4).value) for term in terms)
        known = "" if true is None else _gain(signal, y, levy.mmse(true, y, sd).mean)
        yield [
            name,
            sd,
            float(fit.noise_sd),
            _gain(signal, y, levy.mmse(fit.noise, y, fit.noise_sd).mean),
            known,
            flat,
        ]


def posterior() -> Iterator[list[object]]:
    for size in (64, 256):
        blur, term = Convolution(disk_psf(7), (size, size)), Term(Gradient(), Laplace(2e-3, isotropic=True))
        truth = shepp_logan(size)
        y = blur(truth) + 0.01 * jax.random.normal(KEY, (size, size))
        start = admm(blur, y, term, tol=1e-3).value
        timing = measure(partial(levy.sample_posterior, blur, y, term, 0.01, start=start, key=KEY), repeats=1)
        mean, sd, effective = jax.device_get(timing.value)
        errors = [float(np.sqrt(np.mean((np.asarray(each) - truth) ** 2))) for each in (start, mean)]
        covered = float(100 * np.mean(np.abs(mean - truth) < 1.645 * sd))
        yield [f"{size}²", timing.first, timing.best, float(effective), *errors, covered]


SECTIONS = {
    "density": (density, ["alpha", "first call, s", "ms", "SciPy, ms", "times faster", "relative error"]),
    "draws": (draws, ["process", "first call, s", "s", "SciPy, s"]),
    "denoise": (denoise, ["estimator and samples", "first call, s", "s", "µs a sample"]),
    "learning": (learning, ["signal", "noise SD", "found", "learned prior, dB", "true prior", "best TV"]),
    "posterior": (
        posterior,
        ["image", "first call, s", "s", "effective samples", "MAP RMSE", "mean RMSE", "% covered"],
    ),
}

if __name__ == "__main__":
    chosen = options(__doc__, list(SECTIONS))
    for section in chosen.sections:
        rows, header = SECTIONS[section]
        print_table(section, header, learning(chosen.data) if rows is learning else rows())
