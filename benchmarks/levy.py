"""Stable densities, drawing processes, and denoising them. The signals are simulated, but for one."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import scipy.fft
from PIL import Image
from scipy import linalg, optimize, sparse, stats

from benchmarks.timing import measure, options, print_table
from jaxsct import levy
from jaxsct.inverse import Gradient, Identity, Laplace, Term, admm

KEY = jax.random.key(0)
BLUR = np.hanning(11)[1:-1] / 5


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
    second, decaying = (levy.Process(cauchy, each) for each in (levy.Derivative(2), levy.Differential(-0.2)))
    cases |= {f"mmse, Cauchy, D², {size:,}": (levy.mmse, second, y[:size]) for size in (10_000, 100_000)} | {
        "mmse, Cauchy, D + 0.2, 10,000": (levy.mmse, decaying, y[:10_000]),
        "mmse, Cauchy, 9 taps, 10,000": (partial(levy.mmse, forward=BLUR), cauchy, y[:10_000]),
        "lmmse, D², 100,000": (levy.lmmse, levy.Process(levy.Gaussian(), second.operator), y),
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


def _total_variation(
    y: np.ndarray, forward: sparse.sparray, rough: sparse.sparray, weight: float
) -> np.ndarray:
    """The least |y - forward s|² / 2 + weight |rough s|₁, by reweighted banded solves."""
    gram, sizes = forward.T @ forward, np.full(rough.shape[0], weight)
    for _ in range(60):
        system = gram + rough.T @ (rough * (weight / sizes)[:, None])
        reach = 2 + forward.shape[1] - forward.shape[0]
        bands = [np.pad(system.diagonal(k), (0, k)) for k in range(reach + 1)]
        s = linalg.solveh_banded(bands, forward.T @ y, lower=True)
        sizes = np.abs(rough @ s) + 1e-7 * weight
    return s


def _convolution(taps: np.ndarray, size: int) -> sparse.sparray:
    shape = size - len(taps) + 1, size
    return sparse.diags_array(list(taps[::-1]), offsets=range(len(taps)), shape=shape, format="csr")


def _rivals(process: levy.Process, taps: np.ndarray | None, signal: np.ndarray, sd: float) -> list[object]:
    forward = _convolution(np.ones(1) if taps is None else taps, len(signal))
    y = forward @ signal + sd * np.random.default_rng(1).normal(size=forward.shape[0])
    inner = slice((len(signal) - len(y)) // 2, (len(signal) + len(y)) // 2)
    gain, operator = partial(_gain, signal[inner], y), process.operator

    def tuned(estimate: Callable[[float], jax.Array | np.ndarray], low: float, high: float) -> float:
        limits = {"bounds": np.log([low * sd, high * sd]), "options": {"xatol": 0.15}}
        return -optimize.minimize_scalar(lambda log: -gain(estimate(np.exp(log))), **limits).fun

    stencil = operator.stencil()[0] if operator.order.is_integer() else np.array([1.0, -1])
    rough = _convolution(stencil, len(signal))
    linear = tuned(
        lambda q: levy.lmmse(levy.Process(levy.Gaussian(q), operator), y, sd, forward=taps), 0.01, 1e3
    )
    flat = tuned(lambda weight: _total_variation(y, forward, rough, weight)[inner], 0.02, 50)
    mode = "" if process.noise.atom() else gain(levy.map_estimate(process, y, sd, forward=taps).value)
    found = jax.device_get(levy.mmse(process, y, sd, forward=taps))
    covered = np.mean((found.lower < signal[inner]) & (signal[inner] < found.upper))
    return [linear, flat, mode, gain(found.mean), float(100 * covered)]


def operators() -> Iterator[list[object]]:
    """The gain in dB. LMMSE and total variation get the best weight for the very signal."""
    impulses, cauchy = levy.CompoundPoisson(0.05), levy.Cauchy(0.05)
    cases = [
        ("D²", levy.Derivative(2), None, (impulses, cauchy, levy.Laplace(0.1)), (0.1, 1.0)),
        ("D + 0.2", levy.Differential(-0.2), None, (impulses, cauchy), (0.1, 0.5)),
        ("D^1.25", levy.Derivative(1.25), None, (impulses,), (0.3,)),
        ("D, blurred", levy.Derivative(), BLUR, (impulses, cauchy), (0.03,)),
    ]
    with jax.enable_x64():  # under D², the signals outgrow float32
        for name, operator, taps, noises, levels in cases:
            for process, sd in itertools.product([levy.Process(each, operator) for each in noises], levels):
                signal = np.asarray(process.sample(KEY, 8000))
                yield [name, type(process.noise).__name__, sd, *_rivals(process, taps, signal, sd)]


def knots() -> Iterator[list[object]]:
    """Four knots among 100 samples. The bound is from the true spline's slopes, by finite differences."""
    x, rng, sd = np.arange(100.0), np.random.default_rng(0), 0.05
    true = np.array([17.3, 40.62, 58.15, 81.9, 1.0, -1.4, 0.8, -1.1])
    splines = {
        "D, through a box": (levy.Derivative(), 1.0, lambda lag: (lag + 0.5).clip(0, 1)),
        "D²": (levy.Derivative(2), 0.0, lambda lag: lag.clip(0)),
        "D³": (levy.Derivative(3), 0.0, lambda lag: lag.clip(0) ** 2 / 2),
        "D² + 0.04": (levy.Differential(0.2j, -0.2j), 0.0, lambda lag: np.sin(0.2 * lag.clip(0)) / 0.2),
    }
    for name, (operator, width, green) in splines.items():

        def samples(point: np.ndarray, green: Callable[[np.ndarray], np.ndarray] = green) -> np.ndarray:
            return green(x[:, None] - point[:4]) @ point[4:]

        free = green(x[:, None] + 1 + np.arange(operator.lag))
        slopes = np.column_stack([optimize.approx_fprime(true, samples, 1e-6), free])
        bound = sd * np.linalg.norm(np.linalg.pinv(slopes)[:4], axis=1)
        fit = partial(levy.fit_spline, operator, aperture=levy.Aperture(width))
        exact = float(np.abs(fit(samples(true)).knots - true[:4]).max())
        found = [fit(samples(true) + sd * rng.normal(size=len(x))).knots for _ in range(50)]
        errors = np.array([each - true[:4] for each in found if len(each) == 4])
        yield [name, exact, len(errors), float(bound.mean()), float(np.sqrt(np.mean((errors / bound) ** 2)))]


SECTIONS = {
    "density": (density, ["alpha", "first call, s", "ms", "SciPy, ms", "times faster", "relative error"]),
    "draws": (draws, ["process", "first call, s", "s", "SciPy, s"]),
    "denoise": (denoise, ["estimator and samples", "first call, s", "s", "µs a sample"]),
    "learning": (learning, ["signal", "noise SD", "found", "learned prior, dB", "true prior", "best TV"]),
    "operators": (operators, ["L", "noise", "noise SD", "LMMSE", "TV", "MAP", "MMSE", "% covered"]),
    "knots": (knots, ["L", "error without noise", "right count, of 50", "bound", "RMS error over bound"]),
}

if __name__ == "__main__":
    chosen = options(__doc__, list(SECTIONS))
    for section in chosen.sections:
        rows, header = SECTIONS[section]
        print_table(section, header, learning(chosen.data) if rows is learning else rows())
