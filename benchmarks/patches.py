"""The mixture of patches beside total variation, BART's priors and, if `bm3d` is installed, BM3D."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.reconstruction import Rows, bart, bart_maps, brain, coils_first, keep, load, spokes
from benchmarks.timing import measure_command, options, print_table
from examples import _imaging as scenes
from jaxsct import inverse as inv

PATCHES = inv.Solver(inv.Prior("patches"))
BART_PRIORS = {
    "total variation": "-m -i 100 -R T:6:0:{}",
    "wavelets": "-i 100 -R W:6:0:{}",
    "generalised total variation": "-m -i 200 -R G:6:0:{}",
}


def random_quarter(image: np.ndarray, snr_db: float) -> inv.Problem:
    mask = inv.variable_density_mask(image.shape, 4)
    return inv.mri_problem(mask * scenes.noisy(scenes.spectrum(image), image, snr_db)[None])


SCANS = {"40 lines": scenes.lines, "a random quarter": random_quarter, "7 x 7 disk": scenes.defocus}


def pictures(*names: str) -> list[tuple[str, np.ndarray, inv.Problem]]:
    truths = {name: scenes.grey(Path(f"data/images/{name}.png")) for name in names}
    return [
        (f"{name}, {label}", truth, simulate(truth, 30))
        for name, truth in truths.items()
        for label, simulate in SCANS.items()
    ]


def picture_rows() -> Rows:
    gains = []
    for name, truth, problem in pictures("t2", "angiogram", "cell", "tissue"):
        best = scenes.with_best_weight(problem, inv.Solver(), truth, inv.restore(problem).weight, (-3, 3))
        plain, ours = (scenes.decibels(truth, each.image) for each in (best, inv.restore(problem, PATCHES)))
        gains.append(ours - plain)
        yield name, f"{plain:.2f}", f"{ours:.2f}", f"{gains[-1]:.2f}"
    yield "Mean", "", "", f"{np.mean(gains):.2f}"


def with_bm3d(problem: inv.Problem, strength: float) -> np.ndarray:
    """Twelve sweeps of plug-and-play ADMM from total variation, told that the image is real."""
    from bm3d import bm3d

    first = inv.Solver()(problem, inv.choose_weight(problem, inv.Solver())).value
    x = np.asarray(first)
    z, u = x, 0 * x
    for level in np.geomspace(0.08, 0.04, 12):
        rest, penalty = problem.data - problem.operator(z - u), strength * (problem.noise_sd / level) ** 2
        x = z - u + np.asarray(inv.tikhonov(problem.operator, rest, penalty, max_steps=10).value)
        target = u + z + 1.6 * (x - z)
        z = bm3d(target.real, level).astype(x.dtype)
        u = target - z
    return problem.image(z)


def bm3d_rows() -> Rows:
    def scored(truth: np.ndarray, solve: Callable[[], np.ndarray]) -> tuple[float, float]:
        start = time.process_time()
        return round(scenes.decibels(truth, solve()), 2), time.process_time() - start

    for name, truth, problem in pictures("t2")[::2]:
        inv.restore(problem, PATCHES)
        ours = scored(truth, lambda own=problem: inv.restore(own, PATCHES).image)
        peer = max(scored(truth, lambda own=problem, each=each: with_bm3d(own, each)) for each in (0.5, 1))
        yield name, f"{peer[0]:.2f}", peer[1], f"{ours[0]:.2f}", ours[1]


def decibels(image: np.ndarray, reference: np.ndarray) -> str:
    """After the complex factor that `bart nrmse -s` fits."""
    return (
        f"{scenes.decibels(reference, image * np.vdot(reference, reference) / np.vdot(reference, image)):.2f}"
    )


def both(line: str, score: Callable[[np.ndarray], str]) -> list[str]:
    scores = []
    for prior in ("laplace", "patches"):
        measure_command(
            "jaxsct", "reconstruct", *line.split(), "--prior", prior, "--out", f"{prior}.cfl", "--overwrite"
        )
        scores.append(score(load(prior)))
        for file in Path().glob(f"{prior}.*"):
            file.unlink()
    return scores


def scan_rows() -> Rows:
    reference = brain()
    yield "Brain, BART's maps: the complex image", *both("k --maps sens", lambda x: decibels(x, reference))
    yield "Brain, no maps: the magnitude", *both("k", lambda x: decibels(abs(x), abs(reference)))
    for scan, size, every in ("data/radial16", 192, 7), ("data/spiral", 176, 3):
        count = spokes(scan).shape[1]
        kept = np.arange(count) % 7 != 3 if every == 7 else np.arange(count) % 3 == 0
        keep(scan, kept)
        bart_maps("part" if every == 7 else scan, size)
        predict = inv.Nufft(spokes(scan)[:, ~kept], (size, size)) @ inv.Coils(coils_first("maps"))
        unseen = coils_first(f"{scan}/ksp")[..., ~kept]
        yield (
            f"{Path(scan).name}, from {kept.sum()} of {count} readouts: the others",
            *both(
                "part/ksp --trajectory part/traj --maps maps",
                lambda x, predict=predict, unseen=unseen: decibels(np.asarray(predict(x)), unseen),
            ),
        )


def bart_rows() -> Rows:
    reference = brain()
    for name, flags in BART_PRIORS.items():
        results = []
        for weight in (0.0025, 0.005, 0.01):
            seconds = bart(f"pics -S {flags.format(weight)} k sens out")
            image = load("out").reshape(*reference.shape, -1)[..., 0]
            results.append((decibels(image, reference), decibels(abs(image), abs(reference)), seconds))
        yield name, *max(results)


def time_rows() -> Rows:
    brain()
    truth = scenes.grey(Path("data/images/tissue.png"))
    np.save("blurred.npy", scenes.defocus(truth, 30).data[: len(truth), : len(truth)])
    for line in (
        "reconstruct k",
        "reconstruct data/radial16/ksp --trajectory data/radial16/traj",
        "deconvolve blurred.npy --psf disk:7",
    ):
        plain, ours = (
            min(
                measure_command(
                    "jaxsct", *line.split(), "--prior", prior, "--out", "a.npy", "--overwrite"
                ).seconds
                for _ in range(2)
            )
            for prior in ("laplace", "patches")
        )
        yield f"`{line}`", plain, ours, ours / plain


SECTIONS = {
    "pictures": ("dB, simulated at an SNR of 30 dB", ("", "Best TV", "Patches", "Gain"), picture_rows),
    "scans": ("dB on real scans", ("", "Default", "Patches"), scan_rows),
    "bart": ("BART on the brain, at its best of three weights", ("", "dB", "Magnitude", "s"), bart_rows),
    "bm3d": ("BM3D at its better of two strengths", ("", "dB", "CPU s", "Patches", "CPU s"), bm3d_rows),
    "time": ("Whole commands, a later run", ("", "Default, s", "Patches, s", "Ratio"), time_rows),
}


def main() -> None:
    chosen = options(__doc__, list(SECTIONS))
    with tempfile.TemporaryDirectory() as folder:
        if chosen.data:
            Path(folder, "data").symlink_to(chosen.data.absolute() / "recon")
            with contextlib.chdir(folder):
                for name in chosen.sections:
                    title, header, rows = SECTIONS[name]
                    print_table(title, header, rows())


if __name__ == "__main__":
    main()
