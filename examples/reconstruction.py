"""The imaging experiments of Unser's tutorial and of Bayisa's thesis, on simulated measurements.

Each of the tutorial's compares three priors on the gradient, at the weight that suits each best. The
tutorial's own figures, where it has any, are printed in brackets.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import _imaging as scenes
import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage

from jaxsct import inverse as inv

SNR_DB = 30.0
FIXED_STUDENT = inv.Term(inv.Gradient(), inv.Student(0.03, scale=0.03, isotropic=True))
TRIALS = {
    "gaussian": [(inv.Prior("gaussian"), (-3, 7))],
    "laplace": [(inv.Prior("laplace"), (-5, 2))],
    "student": [(inv.Prior("student"), (-5, 1)), (FIXED_STUDENT, (-4, 3))],
}
"""The forms of each prior, and the octaves about the noise's weight in which to look for their best."""
SLIDES = {
    "folded phantom, spiral": (17.69, 21.37, 27.22),
    "T2, 40 lines": (8.71, 16.08, 15.79),
    "angiogram, 40 lines": (6.31, 14.48, 14.97),
}


def folded_phantom(size: int) -> np.ndarray:
    """Like the tutorial's, it is a brain of a few flat greys with many winding edges."""
    folds = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(size, size)), size / 60)
    head = inv.shepp_logan(size)
    return ((head > 0.01) * np.where((folds > 0) & (head < 0.9), 0.6, 1)).astype(np.float32)


def spiral(image: np.ndarray, snr_db: float) -> inv.Problem:
    """The tutorial does not give its sampling. This one gives about its figure for the Gaussian prior."""
    points = inv.spiral_trajectory(len(image), 16, acceleration=1.4, density=1.5)
    samples = scenes.noisy(np.asarray(inv.Nufft(points, image.shape)(image)), image, snr_db)
    return inv.mri_problem(samples[None], trajectory=points, shape=image.shape)


def experiments(options: argparse.Namespace, t2: np.ndarray) -> Iterator[tuple[str, np.ndarray, inv.Problem]]:
    for path in options.blurred or [None]:
        image = scenes.grey(path)[: options.size, : options.size] if path else scenes.cells(options.size)
        yield (
            f"{path.stem if path else 'cells'}, blurred by a 7 x 7 disk",
            image,
            scenes.defocus(image, SNR_DB),
        )
    if options.quick:
        return
    head = inv.shepp_logan(options.size)
    angiogram = scenes.grey(options.angiogram) if options.angiogram else scenes.vessels(options.size)
    yield "Shepp-Logan, 12 lines, no noise", head, scenes.lines(head, np.inf, 12)
    yield (
        "folded phantom, spiral",
        (folded := folded_phantom(options.size)),
        spiral(folded, options.spiral_snr),
    )
    yield "T2, 40 lines", t2, scenes.lines(t2, SNR_DB)
    yield "angiogram, 40 lines", angiogram, scenes.lines(angiogram, SNR_DB)


def compressed_sensing(image: np.ndarray) -> dict[str, np.ndarray]:
    """The thesis's problem: the least ‖Wx‖₁ for which ‖y − Ax‖ is no more than the noise."""
    mask = inv.variable_density_mask(image.shape, 4, centre=len(image) // 10)
    clean = mask * scenes.spectrum(image)
    y, operator = mask * scenes.noisy(clean, image, SNR_DB), inv.Mask(mask) @ inv.Fourier()
    term = inv.Term(inv.Wavelet("db2", levels=3, spins=4), inv.Laplace(1.0))
    result = inv.admm(operator, y, term, radius=np.linalg.norm(y - clean), tol=1e-3)
    return {"zero-filled": np.asarray(operator.adjoint(y)), "wavelet ℓ1": np.asarray(result.value)}


def draw(path: Path, title: str, truth: np.ndarray, images: dict[str, np.ndarray]) -> list[str]:
    scores = [f"{scenes.decibels(truth, image):.1f}" for image in images.values()]
    labels = ["truth", *(f"{name}: {score} dB" for name, score in zip(images, scores, strict=True))]
    figure, panels = plt.subplots(1, len(labels), figsize=(3 * len(labels), 3.6), layout="constrained")
    for panel, label, image in zip(panels, labels, [truth, *images.values()], strict=True):
        panel.imshow(np.abs(image), cmap="gray", vmin=0, vmax=np.quantile(truth, 0.998))
        panel.set_title(label)
        panel.set_axis_off()
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=110)
    plt.close(figure)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("figures"))
    parser.add_argument("--quick", action="store_true", help="tiny, and only some of the experiments")
    parser.add_argument("--size", type=int, default=256, help="of the phantoms, and of the images to blur")
    parser.add_argument("--t2", type=Path, help="an image to take the place of a phantom")
    parser.add_argument("--angiogram", type=Path)
    parser.add_argument("--blurred", type=Path, nargs="+", help="sharp images to blur and deconvolve")
    parser.add_argument("--spiral-snr", type=float, default=SNR_DB, help="of the spiral's samples, in dB")
    options = parser.parse_args()
    options.size = 32 if options.quick else options.size
    options.out.mkdir(parents=True, exist_ok=True)

    t2 = scenes.grey(options.t2) if options.t2 else scenes.textured_head(options.size)
    priors = ["laplace"] if options.quick else ["gaussian", "laplace", "student"]
    columns = ["Signal to error, dB", "Start", *map(str.capitalize, priors)]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for index, (title, truth, problem) in enumerate(experiments(options, t2), 1):
        images, near = {"start": problem.image(problem.start)}, float(problem.noise_sd * problem.gain**0.5)
        for prior in priors:
            if "no noise" in title:  # the least weight is then the best
                found = [inv.restore(problem, inv.Solver(inv.Prior(prior), tol=0.01), near / 2**10)]
            else:
                found = [
                    scenes.with_best_weight(problem, inv.Solver(form, tol=0.01), truth, near, octaves, 0.7)
                    for form, octaves in TRIALS[prior]
                ]
            images[prior.capitalize()] = max(
                (each.image for each in found), key=lambda image: scenes.decibels(truth, image)
            )
        scores = draw(options.out / f"reconstruction-{index}.png", title, truth, images)
        theirs = [f" ({each})" for each in SLIDES.get(title, ())] or [""] * len(priors)
        print(f"| {title} | {scores[0]} | {' | '.join(map(str.__add__, scores[1:], theirs))} |", flush=True)
    title = "T2 from a quarter of k-space"
    before, after = draw(options.out / "reconstruction-wavelet.png", title, t2, compressed_sensing(t2))
    print(f"\n{title}: {before} dB zero-filled, {after} dB with wavelets")


if __name__ == "__main__":
    main()
