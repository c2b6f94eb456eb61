"""Reconstructing MR images and deconvolving pictures, from files to files."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from jaxsct.core.checks import check_range
from jaxsct.core.errors import InputError, about, warn
from jaxsct.core.progress import Progress, silently
from jaxsct.inverse.imaging.deconvolution import deconvolution_problem
from jaxsct.inverse.imaging.priors import Solver
from jaxsct.inverse.imaging.problem import Problem
from jaxsct.inverse.imaging.restore import Restored, restore_series
from jaxsct.inverse.imaging.weight import linked, residual_noise_sd
from jaxsct.io.digests import input_digest
from jaxsct.io.formats.arrays import array_files
from jaxsct.io.formats.pictures import check_holds, read_picture, write_picture
from jaxsct.io.mri.images import image_files, nifti_affine, write_images
from jaxsct.io.mri.psf import read_psf
from jaxsct.io.mri.scans import read_scan
from jaxsct.io.outputs import output_file

File = str | os.PathLike[str]
_FEW_SAMPLES = 10


class Restoration(NamedTuple):
    """Each frame's most probable image, and which frame the weight was chosen on."""

    frames: Sequence[Restored]
    typical: int
    independent_samples: float | None
    """What the sampler's steps were worth on the worst frame, if there was any sampling."""
    temporal_ratio: float | None = None


class ImagingSettings(NamedTuple):
    """What `reconstruct` and `deconvolve` share. The names are those of the commands' options."""

    solver: Solver = Solver()
    weight: float | None = None
    noise_sd: float | None = None
    estimate: str = "map"
    sd: File | None = None
    samples: int = 2000
    seed: int = 0
    progress: Progress = silently
    overwrite: bool = False


def reconstruct_scan(
    kspace: File,
    out: File,
    settings: ImagingSettings | None = None,
    *,
    trajectory: File | None = None,
    maps: File | None = None,
    noise: File | None = None,
    temporal: bool = False,
    temporal_ratio: float | None = None,
    **layout: Any,
) -> Restoration:
    """Do what `jaxsct reconstruct` does. `layout` holds its `size`, `units`, `centring` and `axes`."""
    settings = settings or ImagingSettings()
    kspace, outputs = Path(kspace), _outputs(Path(out), settings)
    trajectory, maps, noise = (Path(each) if each else None for each in (trajectory, maps, noise))
    files = [image_files(path) for path in outputs]
    inputs = [file for path in (kspace, trajectory, maps, noise) if path for file in array_files(path)]
    if temporal_ratio is not None:
        check_range("--temporal-ratio", temporal_ratio)
    if not temporal and (temporal_ratio or getattr(settings.solver.prior, "temporal", "") == "low-rank"):
        raise InputError("--temporal-ratio and --temporal-prior go with --temporal")
    scan = read_scan(kspace, trajectory, maps, noise, temporal=temporal, noise_sd=settings.noise_sd, **layout)
    for path in outputs:
        nifti_affine(path, scan)
    # The matrices of a plane are small, and BLAS's threads would spin on the cores that the solver needs.
    with (
        _staged(files, array_files(kspace), inputs, settings) as staged,
        threadpool_limits(1 if min(scan.grid) == 1 else None, "blas"),
    ):
        typical = scan.problem(scan.strongest)
        if temporal and temporal_ratio is None:
            temporal_ratio = np.asarray(linked(typical, settings.solver).temporal_ratio).item()

        def problem(index: int) -> Problem:
            own = typical if index == scan.strongest else scan.problem(index)
            return own.with_temporal_ratio(temporal_ratio) if temporal_ratio else own

        restoration, *images = _restore(problem, len(scan), scan.strongest, settings)
        for path, frames in zip(staged, images, strict=False):
            write_images(path, scan, scan.assemble(frames))
    return restoration._replace(temporal_ratio=temporal_ratio)


def deconvolve_picture(
    image: File,
    psf: File,
    out: File,
    settings: ImagingSettings | None = None,
    *,
    noise_model: Literal["gaussian", "poisson"] = "gaussian",
    psf_as_is: bool = False,
) -> Restoration:
    """Do what `jaxsct deconvolve` does. `psf` is a file, or a description such as `"disk:7"`."""
    settings = settings or ImagingSettings()
    if noise_model == "poisson" and (settings.sd or settings.estimate == "mean"):
        raise InputError("--sd and --estimate mean are for Gaussian noise, not for --noise-model poisson")
    image, out = Path(image), Path(out)
    files = [[path] for path in _outputs(out, settings)]
    picture = read_picture(image)
    spread = replace(picture, data=picture.data.astype("float32"), alpha=None) if settings.sd else picture
    check_holds(out, picture)
    check_holds(Path(settings.sd or out), spread)
    kernel = read_psf(os.fspath(psf), picture, psf_as_is)
    frames = picture.frames(kernel.ndim)

    def problem(index: int) -> Problem:
        with about(image):
            return deconvolution_problem(
                frames[index], kernel, noise_sd=settings.noise_sd, noise_model=noise_model
            )

    typical = max(range(len(frames)), key=lambda index: frames[index].std(dtype=float))
    with _staged(files, [image], [image, Path(psf)], settings) as staged:
        restoration, images, sds = _restore(problem, len(frames), typical, settings)
        write_picture(staged[0], picture.with_frames(images))
        if settings.sd:
            write_picture(staged[1], spread.with_frames(sds))
    return restoration


def _outputs(out: Path, settings: ImagingSettings) -> list[Path]:
    """The files to be written, once the settings are found to go together."""
    for name, value in ("--weight", settings.weight), ("--noise-sd", settings.noise_sd):
        check_range(name, 1 if value is None else value)
    if (settings.sd or settings.estimate == "mean") and getattr(
        settings.solver.prior, "potential", ""
    ) == "spike-slab":
        raise InputError("--sd and --estimate mean need a prior with a density, which spike-slab is not")
    if settings.sd and str(Path(settings.sd).resolve()).lower() == str(out.resolve()).lower():
        raise InputError(f"--sd and --out both name {out}")
    return [out, Path(settings.sd)] if settings.sd else [out]


@contextlib.contextmanager
def _staged(
    outputs: list[list[Path]], measured: list[Path], inputs: list[Path], settings: ImagingSettings
) -> Iterator[list[Path]]:
    """Priors and weights are found by trial, so only what was measured tells one run from another."""
    with contextlib.ExitStack() as stack:
        runs = ({"input": input_digest(*measured), "map": kind} for kind in ("image", "sd"))
        yield [
            stack.enter_context(output_file(path, run, settings.overwrite, inputs, beside))
            for (path, *beside), run in zip(outputs, runs, strict=False)
        ]


def _restore(
    problem: Callable[[int], Problem], count: int, typical: int, settings: ImagingSettings
) -> tuple[Restoration, list[np.ndarray], list[np.ndarray]]:
    """Also gives each frame's estimate, and its SD if there was any sampling."""
    solver, frames, images, sds, worth = settings.solver, [], [], [], []
    settings.progress("Images", 0, count)
    for index, frame in enumerate(restore_series(problem, count, typical, solver, settings.weight)):
        frames.append(frame)
        images.append(frame.image)
        if settings.sd or settings.estimate == "mean":
            mean, sd, effective = _sampled(problem(index), frame.weight, settings, index)
            images[-1] = mean if settings.estimate == "mean" else frame.image
            sds.append(sd)
            worth.append(effective if sd.any() else settings.samples)
        settings.progress("Images", index + 1, count)
    if short := sum(not frame.converged for frame in frames):
        limits = f"--max-steps {solver.max_steps}, short of --tol {solver.tol:g}"
        warn(f"{short} of {count} images stopped at {limits}", stacklevel=3)
    if worth and min(worth) < _FEW_SAMPLES:
        warn("the sampler has hardly moved, so the SD is too small; raise --samples", stacklevel=3)
    return Restoration(frames, typical, min(worth, default=None)), images, sds


def _sampled(
    problem: Problem, weight: float, settings: ImagingSettings, index: int
) -> tuple[np.ndarray, np.ndarray, float]:
    from jaxsct.inverse.solvers.langevin import sample_posterior

    solver = settings.solver
    # The problem's own estimate can take fine detail for noise, and the SD may grow with its square.
    mean, sd, effective = sample_posterior(
        problem.operator,
        problem.data,
        solver.prior.terms(problem, weight),
        problem.noise_sd if settings.noise_sd else residual_noise_sd(problem, solver, weight),
        start=solver(problem, weight).value,
        key=jax.random.fold_in(jax.random.key(settings.seed), index),
        samples=settings.samples,
    )
    return problem.image(mean), problem.image(sd), float(effective)
