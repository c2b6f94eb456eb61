"""The wavelet spike-and-slab prior beside wavelet ℓ1, each with the weight that it chooses by itself."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import measure, measure_command, options, print_table
from jaxsct.inverse import Fourier, Prior, Solver, mri_problem, restore, shepp_logan, variable_density_mask
from jaxsct.io.formats.arrays import read_array

SIZE, ACCELERATION, NOISE = 256, 4.0, 0.01
SOLVERS = [Solver(Prior(potential, "wavelet")) for potential in ("laplace", "spike-slab")]


def simulated_kspace(image: np.ndarray) -> np.ndarray:
    """Of one coil, with complex noise of 1% of the image's peak."""
    noise = np.random.default_rng(1).normal(scale=NOISE / np.sqrt(2), size=(*image.shape, 2)) @ [1, 1j]
    mask = variable_density_mask(image.shape, ACCELERATION, seed=1)
    return (mask * (np.asarray(Fourier()(image.astype(np.complex64))) + noise)).astype(np.complex64)


def cases(data: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The name, the k-space of each coil, and the true magnitude."""
    images = {"Shepp-Logan": shepp_logan(SIZE)}
    for name in ("angiogram", "t2", "cell") if data else ():
        picture = np.asarray(Image.open(data / "recon" / "images" / f"{name}.png"), float)
        step = len(picture) // SIZE or 1
        picture = picture.reshape(len(picture) // step, step, -1, step).mean((1, 3))
        images[name] = np.pad(picture, [((SIZE - size) // 2,) * 2 for size in picture.shape]) / picture.max()
    for name, image in images.items():
        yield name, simulated_kspace(image)[None], image
    if data:
        full, part = (
            read_array(data / "recon/brain8" / name)[0].transpose(2, 0, 1) for name in ("full", "und2x2")
        )
        yield "brain8", part, np.linalg.norm(np.asarray(Fourier(2).adjoint(full)), axis=0)


def errors(data: Path | None) -> Iterator[list[object]]:
    for name, kspace, truth in cases(data):
        problem = mri_problem(kspace)
        images = (restore(problem, solver).image for solver in SOLVERS)
        yield [
            name,
            *(float(np.linalg.norm(np.abs(image) - truth) / np.linalg.norm(truth)) for image in images),
        ]


def times(_: Path | None) -> Iterator[list[object]]:
    kspace = simulated_kspace(shepp_logan(SIZE))
    for solver in SOLVERS:
        with tempfile.TemporaryDirectory() as name:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{name}/cache"
            np.save(f"{name}/k.npy", kspace)
            prior = "--prior", solver.prior.potential, "--transform", "wavelet"
            words = (
                "jaxsct",
                "reconstruct",
                f"{name}/k.npy",
                *prior,
                "--out",
                f"{name}/image.npy",
                "--overwrite",
            )
            runs = [measure_command(*words).seconds for _ in range(2)]
        call = measure(lambda solver=solver: restore(mri_problem(kspace[None]), solver).image, 1)
        yield [solver.prior.potential, call.best, *runs[::-1]]


def main() -> None:
    given = options(__doc__, ["errors", "times"])
    if "errors" in given.sections:
        print_table("NRMSE of the magnitude", ["image", "wavelet ℓ1", "spike and slab"], errors(given.data))
    if "times" in given.sections:
        header = ["prior", "restore", "command", "command, first run"]
        print_table("Seconds for 256², with the choice of weight", header, times(given.data))


if __name__ == "__main__":
    main()
