"""The imaging experiments of Unser's tutorial and of Bayisa's thesis, on simulated measurements.

Each of the tutorial's compares three priors on the gradient, at the weight that suits each best.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import _imaging as scenes
import matplotlib.pyplot as plt
import numpy as np

from jaxsct import inverse as inv

SNR_DB = 30.0
OCTAVES = {"gaussian": (-3, 7), "laplace": (-5, 2), "student": (-5, 1)}
"""Where to look for the best weight, about the one that the noise suggests."""


def spiral(image: np.ndarray) -> inv.Problem:
    points = inv.spiral_trajectory(len(image), 16, acceleration=3, density=1.5)
    samples = scenes.noisy(np.asarray(inv.Nufft(points, image.shape)(image)), image, SNR_DB)
    return inv.mri_problem(samples[None], trajectory=points, shape=image.shape)


def experiments(options: argparse.Namespace, t2: np.ndarray) -> Iterator[tuple[str, np.ndarray, inv.Problem]]:
    for path in options.blurred or [None]:
        image = scenes.grey(path) if path else scenes.cells(options.size)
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
    yield "Shepp-Logan, spiral", head, spiral(head)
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
    parser.add_argument("--size", type=int, default=256, help="of the built-in phantoms")
    parser.add_argument("--t2", type=Path, help="an image to take the place of a phantom")
    parser.add_argument("--angiogram", type=Path)
    parser.add_argument("--blurred", type=Path, nargs="+", help="sharp images to blur and deconvolve")
    options = parser.parse_args()
    options.size = 32 if options.quick else options.size
    options.out.mkdir(parents=True, exist_ok=True)

    t2 = scenes.grey(options.t2) if options.t2 else scenes.textured_head(options.size)
    priors = ["laplace"] if options.quick else ["gaussian", "laplace", "student"]
    print(
        f"| Signal to error, dB | {' | '.join(map(str.capitalize, priors))} |\n|{'---|' * (len(priors) + 1)}"
    )
    for index, (title, truth, problem) in enumerate(experiments(options, t2), 1):
        images = {"start": problem.image(problem.start)}
        for prior in priors:
            solver, near = inv.Solver(inv.Prior(prior)), float(problem.noise_sd * problem.gain**0.5)
            if "no noise" in title:  # the least weight is then the best
                best = inv.restore(problem, solver, near / 2**10)
            else:
                best = scenes.with_best_weight(problem, solver, truth, near, OCTAVES[prior], within=0.7)
            images[prior.capitalize()] = best.image
        scores = draw(options.out / f"reconstruction-{index}.png", title, truth, images)
        print(f"| {title} | {' | '.join(scores[1:])} |", flush=True)
    title = "T2 from a quarter of k-space"
    before, after = draw(options.out / "reconstruction-wavelet.png", title, t2, compressed_sensing(t2))
    print(f"\n{title}: {before} dB zero-filled, {after} dB with wavelets")


if __name__ == "__main__":
    main()
